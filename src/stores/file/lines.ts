// The lines after the header. Each is an entry or a large value; docs/log-format.md describes them.
import { isUtf8 } from 'node:buffer'
import { randomUUID } from 'node:crypto'
import type { LogEntry } from '../../protocol/entries.js'
import type { LogPosition, SessionSummary } from '../../protocol/store.js'
import { clone, isRecord, isSameJson } from '../../support/objects.js'
import { messageOf } from '../../support/text.js'
import { parseEntry, ShapeError } from '../shared/entry-shape.js'
import { extractLargeValues, restoreLargeValues, type StoredEntry } from '../shared/large-values.js'
import { digest } from '../shared/leases.js'
import type { Fields } from './columns.js'
import { beforeFence, corrupt, endOfLine, lineAt, NEWLINE } from './format.js'
import { expand, impliedState, shorten, type Turn, turnAfter } from './short-form.js'
import { isValueLine, parseValueLine, type ValueFinder, valueLine, valueReference } from './values.js'

/** The summary is repeated after this many bytes, so that it is always near the end of the file. */
const BOOKMARK_INTERVAL = 16 * 1024
const TAIL_BYTES = 256
const ENDS_WITH_TAG = /"\$tag": ?"\w+"\}\s*$/
const ROW_KEY = '"$":'
const ENDS_WITH_ROW = /^"\$": ?\[.*\]\}\s*$/
const STATES: unknown[] = ['idle', 'running', 'paused']

export const CHECKPOINT_START = '\n{"type":"checkpoint"'
/** `JSON.stringify` never writes a space between a comma and a key, so the user's data cannot contain these bytes. */
export const NOTE_START = ', "$store":'

/** All that is needed to read or append from one line on, without the lines before it. */
interface Bookmark {
  summary: SessionSummary
  /** Where the line was written. If it is somewhere else now, the file was edited or the write came after a fence. */
  offset: number
  index: number
  lastValue?: number
}

/** The field `$store`: a bookmark, or just the state if only that changed and the line does not imply it. */
export type Note = Bookmark | SessionSummary['state']

interface PlacedLine {
  offset: number
  end: number
  line: string
}

/** A position, with what a writer needs to continue from it. */
export interface FilePosition extends LogPosition {
  /** The bytes just before this position. They reveal whether an editor or a restored backup has changed the lines. */
  tail: string
  /** Set within a turn. */
  turn?: Turn
  /** That turn's first line. The others hold only relative times, so `tail` alone could be that of another turn. */
  turnStart?: PlacedLine
  /** Missing in a file that only 0.1.0 has written. */
  summary?: SessionSummary
  /** The end of the last line with a bookmark. */
  bookmarked?: number
  /** The offset of the last large value. */
  lastValue?: number
}

/** The parsed lines of part of a file. */
export interface Lines {
  /** Their large values are not yet restored. */
  entries: StoredEntry[]
  values: Map<string, string>
  /** The end of the valid lines. Only a torn line or a fence can follow it. */
  position: FilePosition
  /** The bookmark of the first entry. */
  bookmark?: Bookmark
  torn: boolean
  fenced: boolean
}

export function isNote(value: unknown): value is Note {
  if (!isRecord(value)) return STATES.includes(value)
  const { summary, offset, index } = value
  if (!isRecord(summary) || !Number.isInteger(offset) || !Number.isInteger(index)) return false
  return STATES.includes(summary.state) && typeof summary.title === 'string' && Array.isArray(summary.pending)
}

function tailOf(bytes: Buffer, end = bytes.length): string {
  return bytes.toString('latin1', Math.max(0, end - TAIL_BYTES), end)
}

function passEntry(position: FilePosition, entry: StoredEntry, short: Fields | undefined, placed: PlacedLine): void {
  position.turn = turnAfter(entry, short, position.turn)
  if (!position.turn) position.turnStart = undefined
  else if (short && position.turn.lines === 1) position.turnStart = placed
}

/**
 * Parses the lines from `from` on. `stretch` starts at the file offset `base`, and `path` and the line number in an
 * error are right only if that is 0. Only a last line that lacks its line break can count as torn.
 */
export function parseLines(stretch: Buffer, base: number, from: FilePosition, path: string): Lines {
  const bytes = beforeFence(stretch)
  const position = { ...from }
  const lines: Lines = { entries: [], values: new Map(), position, torn: false, fenced: bytes !== stretch }
  const textOf = (reference: string): string | undefined => lines.values.get(reference.slice(0, 32))

  const take = (line: string, start: number, end: number): void => {
    if (isValueLine(line)) {
      lines.values.set(...parseValueLine(line))
      position.lastValue = base + start
      return
    }
    let short: Fields | undefined
    let note: unknown
    const entry: StoredEntry = parseEntry(line, (fields) => {
      const { $: row, $store, $tag: _, ...named } = fields
      note = $store
      if (row === undefined) return named
      short = fields
      return expand(named, row, position.turn)
    })
    if (note === undefined) note = impliedState(short)
    if (note !== undefined) {
      if (!isNote(note)) throw new ShapeError('its "$store" is invalid')
      if (typeof note === 'string') position.summary &&= { ...position.summary, state: note }
      else {
        if (lines.entries.length === 0) lines.bookmark = note
        position.summary = note.summary
        position.bookmarked = base + end
        position.lastValue ??= note.lastValue
      }
    }
    passEntry(position, entry, short, { offset: base + start, end: base + end, line })
    // The whole file has every value before its first use, so a missing one is damage at this line.
    lines.entries.push(base === 0 ? restoreLargeValues(entry, textOf) : entry)
  }

  let start = from.bytes - base
  const isAllUtf8 = isUtf8(bytes.subarray(start))
  for (let end = start; start < bytes.length; start = end) {
    end = endOfLine(bytes, start)
    try {
      if (!isAllUtf8 && !isUtf8(bytes.subarray(start, end))) throw new Error('it is not valid UTF-8')
      const line = bytes.toString('utf8', start, end).trim()
      if (line) take(line, start, end)
    } catch (error) {
      lines.torn = bytes[end - 1] !== NEWLINE && !isJson(bytes.toString('utf8', start, end))
      if (lines.torn) break
      throw corrupt(path, lineAt(bytes, start), messageOf(error))
    }
  }
  position.entries += lines.entries.length
  position.bytes = base + start
  position.tail = tailOf(bytes, start)
  return lines
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text)
    return true
  } catch {
    return false
  }
}

/**
 * Whether the summary that was found at the end of a file can be trusted. A write ends with a tag, or in a running turn
 * with a row. After any other ending, a crash may have cut it short between two runs, and only the entries can tell.
 */
export function endsWithWholeWrite(bytes: Buffer, { state }: SessionSummary): boolean {
  const lastLine = bytes.lastIndexOf(NEWLINE) + 1
  const length = isJson(bytes.toString('utf8', lastLine)) ? bytes.length : lastLine
  if (ENDS_WITH_TAG.test(tailOf(bytes, length))) return true
  // A row holds ids, which can have any length.
  const whole = bytes.subarray(0, length)
  return state === 'running' && ENDS_WITH_ROW.test(whole.toString('latin1', whole.lastIndexOf(ROW_KEY)))
}

const differsBeyondState = (one: SessionSummary, other: SessionSummary): boolean =>
  one.title !== other.title || one.agent !== other.agent || !isSameJson(one.pending, other.pending)

/** What to append. `lead` is text that goes first, such as the header. */
export interface Batch {
  lead: string
  entries: readonly LogEntry[]
  /** The summary once all the entries are stored. */
  summary: SessionSummary
}

/** The bytes that append a batch at `from`, and the position after them. */
export function encodeBatch(
  { lead, entries, summary }: Batch,
  from: FilePosition,
  values: ValueFinder,
): { bytes: Buffer; position: FilePosition } {
  const position = { ...from }
  let text = ''
  const add = (line: string): void => {
    text += line
    position.bytes += Buffer.byteLength(line)
  }
  const keep = (value: string): string => {
    const hash = digest(value)
    let offset = values.find(hash)
    if (offset === undefined) {
      offset = position.bytes
      add(valueLine(hash, position.lastValue, value))
      values.add(hash, offset)
      position.lastValue = offset
    }
    return valueReference(hash, offset)
  }

  add(lead)
  for (const [index, entry] of entries.entries()) {
    const isCheckpoint = entry.type === 'checkpoint'
    const stored = extractLargeValues(entry, keep)
    const short = shorten(stored, position.turn)
    const json = JSON.stringify(isCheckpoint ? Object.assign({ type: entry.type }, stored) : (short ?? stored))
    // The summary is true only once the last entry is stored. See `endsWithWholeWrite` for a batch that is cut short.
    const isLast = index === entries.length - 1
    const previous = position.summary
    const current = isLast || !previous ? summary : { ...previous, state: impliedState(short) ?? previous.state }
    const sinceBookmark = position.bytes + json.length - (position.bookmarked ?? -Infinity)
    const needsBookmark =
      !previous ||
      isCheckpoint ||
      (isLast && differsBeyondState(current, previous)) ||
      (isLast && sinceBookmark > BOOKMARK_INTERVAL && sinceBookmark > 8 * JSON.stringify(current).length)
    let note: Note | undefined = current.state === (impliedState(short) ?? previous?.state) ? undefined : current.state
    if (needsBookmark) {
      note = { summary: current, offset: position.bytes, index: position.entries, lastValue: position.lastValue }
    }
    let extra = note ? NOTE_START + JSON.stringify(note) : ''
    // A random tag makes a position's `tail` unique. Within a running turn, `turnStart` and the time in the row do that.
    if (isLast && (note || !short || current.state !== 'running')) extra += `,"$tag":"${randomUUID().slice(0, 8)}"`
    const line = extra ? `${json.slice(0, -1)}${extra}}` : json
    const offset = position.bytes
    add(`${line}\n`)
    passEntry(position, stored, short, { offset, end: position.bytes, line })
    if (needsBookmark) {
      position.summary = clone(current)
      position.bookmarked = position.bytes
    } else if (current.state !== previous.state) position.summary = { ...previous, state: current.state }
    position.entries++
  }
  const bytes = Buffer.from(text)
  position.tail = tailOf(bytes)
  return { bytes, position }
}
