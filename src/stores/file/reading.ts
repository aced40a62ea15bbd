import { randomUUID } from 'node:crypto'
import { fstatSync } from 'node:fs'
import { readFile } from 'node:fs/promises'
import { SessionLog } from '../../log/session-log.js'
import { summarizeLog } from '../../log/summary.js'
import type { LogEntry } from '../../protocol/entries.js'
import type { ReadOptions, SessionSummary } from '../../protocol/store.js'
import { largeValueNames, restoreLargeValues } from '../shared/large-values.js'
import type { Fields } from './columns.js'
import { beforeFence, corrupt, endOfLine, type Header, NEWLINE, parseHeader, type SessionFile } from './format.js'
import { fileFailure, readRange } from './io.js'
import {
  CHECKPOINT_START,
  endsWithWholeWrite,
  type FilePosition,
  isNote,
  type Lines,
  NOTE_START,
  parseLines,
} from './lines.js'
import { impliedState } from './short-form.js'
import { readValue } from './values.js'

/** Small enough that each step of the search is a blocking read, with no trip through the thread pool. */
const SEARCH_BYTES = 128 * 1024
const NOTE_KEY = '"$store":'
/** How the types that imply a state begin. */
const TURN_TYPE = '"turn'

/** What was read from a session file. */
export interface Scan extends Pick<Lines, 'position' | 'torn' | 'fenced'> {
  entries: LogEntry[]
  continues: boolean
  /** Missing if the file is blank. */
  header?: Header
}

const startOf = (logId: string, bytes: number): FilePosition => ({ logId, entries: 0, bytes, tail: '' })

export function emptyScan(): Scan {
  return { entries: [], continues: false, position: startOf(randomUUID(), 0), torn: false, fenced: false }
}

/** Reads a file's header, and little else. */
export async function readHeader(fd: number, size: number, path: string): Promise<Header | undefined> {
  for (let length = 1024; ; length *= 8) {
    const bytes = await readRange(fd, 0, Math.min(length, size))
    const isWhole = length >= size
    const header = parseHeader(isWhole ? bytes : bytes.subarray(0, bytes.lastIndexOf(NEWLINE) + 1), path)
    if (header || isWhole) return header
  }
}

async function readOwnHeader(fd: number, size: number, { id, path }: SessionFile): Promise<Header | undefined> {
  const header = await readHeader(fd, size, path)
  if (header && header.sessionId !== id) throw corrupt(path, 1, 'its header names another session')
  return header
}

/** Reads as little of a session file as the options allow. */
export async function scan(fd: number, file: SessionFile, options: ReadOptions = {}): Promise<Scan> {
  const { after, checkpoints, until } = options
  let { size } = fstatSync(fd)
  const header = await readOwnHeader(fd, size, file)
  if (!header) return emptyScan()
  if (until) size = Math.min(size, until.bytes)
  try {
    const next = after?.logId === header.logId ? await linesFrom(fd, size, after as FilePosition) : undefined
    const lines = next ?? (checkpoints ? await linesFromCheckpoint(fd, size, header, checkpoints) : undefined)
    if (lines) return scanOf(await withValues(fd, lines), header, lines === next)
  } catch {
    // The file was edited or is damaged. Reading all of it handles an edit, and reports the line of any damage.
  }
  const bytes = await readRange(fd, 0, size)
  return scanOf(parseLines(bytes, 0, startOf(header.logId, header.end), file.path), header, false)
}

function scanOf({ entries, position, torn, fenced }: Lines, header: Header, continues: boolean): Scan {
  return { entries, continues, position, torn, fenced, header }
}

/** The lines that follow a position, or `undefined` if that is no longer a place in this file. */
async function linesFrom(fd: number, size: number, from: FilePosition): Promise<Lines | undefined> {
  if (!from.tail || from.bytes > size) return undefined
  const first = from.turnStart
  if (first && !(await readRange(fd, first.offset, first.end)).includes(first.line)) return undefined
  const base = from.bytes - from.tail.length
  const bytes = await readRange(fd, base, size)
  return bytes.toString('latin1', 0, from.tail.length) === from.tail ? parseLines(bytes, base, from, '') : undefined
}

/** The offsets of the lines that start as a checkpoint does, the last first. */
async function* checkpointOffsets(fd: number, size: number): AsyncGenerator<number> {
  for (let end = size; end > 0; end -= SEARCH_BYTES) {
    const start = Math.max(0, end - SEARCH_BYTES)
    const bytes = await readRange(fd, start, Math.min(size, end + CHECKPOINT_START.length - 1))
    for (let at = bytes.length; at > 0; ) {
      at = bytes.lastIndexOf(CHECKPOINT_START, at - 1)
      if (at >= 0) yield start + at + 1
    }
  }
}

async function linesFromCheckpoint(fd: number, size: number, header: Header, nth: number): Promise<Lines | undefined> {
  let passed = 0
  for await (const offset of checkpointOffsets(fd, size)) {
    if (++passed < nth) continue
    const lines = parseLines(await readRange(fd, offset, size), offset, startOf(header.logId, offset), '')
    // The last one may be torn.
    if (lines.entries.filter(({ type }) => type === 'checkpoint').length < nth) continue
    if (lines.bookmark?.offset !== offset) return undefined
    lines.position.entries += lines.bookmark.index
    return lines
  }
  return undefined
}

/** Puts the large values back, fetching those that lie before the lines. */
async function withValues(fd: number, lines: Lines): Promise<Lines> {
  const texts = new Map<string, string | undefined>()
  const entries = lines.entries.filter((entry) => entry.$large)
  for (const reference of largeValueNames(entries)) {
    texts.set(reference, lines.values.get(reference.slice(0, 32)) ?? (await readValue(fd, reference)))
  }
  for (const entry of entries) restoreLargeValues(entry, (reference) => texts.get(reference))
  return lines
}

/** The session's latest summary, from the end of its file if that is intact; `undefined` if it has no entries. */
export async function readSummary(fd: number, file: SessionFile): Promise<SessionSummary | undefined> {
  const { size } = fstatSync(fd)
  const header = await readOwnHeader(fd, size, file)
  for (let length = 4096; header && header.version > 1; length *= 8) {
    const end = beforeFence(await readRange(fd, Math.max(0, size - length), size))
    const summary = lastSummaryIn(end)
    if (summary && endsWithWholeWrite(end, summary)) return summary
    if (summary || length >= size) break
  }
  const { entries } = await scan(fd, file)
  return entries.length === 0 ? undefined : summarizeLog(entries)
}

function lastSummaryIn(bytes: Buffer): SessionSummary | undefined {
  let state: SessionSummary['state'] | undefined
  for (let at = bytes.lastIndexOf(NOTE_KEY); at > 0; at = bytes.lastIndexOf(NOTE_KEY, at - 1)) {
    const end = endOfLine(bytes, at)
    const isAsWritten = bytes.toString('latin1', at - 2, at + NOTE_KEY.length) === NOTE_START
    // Otherwise this is the user's data, or a JSON tool has reformatted the line. Only the whole line tells which.
    if (!isAsWritten) at = Math.max(1, bytes.lastIndexOf(NEWLINE, at))
    const note = fieldsOf((isAsWritten ? '{' : '') + bytes.toString('utf8', at, end))?.$store
    if (!isNote(note)) continue
    state ??= lastImpliedStateIn(bytes.subarray(end))
    if (typeof note === 'object') return { ...note.summary, state: state ?? note.summary.state }
    state ??= note
  }
  return undefined
}

function lastImpliedStateIn(lines: Buffer): SessionSummary['state'] | undefined {
  for (let at = lines.lastIndexOf(TURN_TYPE); at > 0; at = lines.lastIndexOf(TURN_TYPE, at)) {
    const end = endOfLine(lines, at)
    at = lines.lastIndexOf(NEWLINE, at) + 1
    const line = fieldsOf(lines.toString('utf8', at, end))
    if (line?.$ && impliedState(line)) return impliedState(line)
    at = Math.max(0, at - 1)
  }
  return undefined
}

/** The text may be torn. */
function fieldsOf(json: string): Fields | undefined {
  try {
    return JSON.parse(json)
  } catch {
    return undefined
  }
}

/** A session file's entries, and their fold. */
export async function foldSessionFile(
  path: string,
): Promise<{ sessionId: string; entries: LogEntry[]; log: SessionLog }> {
  const bytes = await readFile(path).catch((error) => Promise.reject(fileFailure(error, path)))
  const header = parseHeader(bytes, path)
  if (!header) throw corrupt(path, 1, 'the file is empty')
  const { entries } = parseLines(bytes, 0, startOf(header.logId, header.end), path)
  return { sessionId: header.sessionId, entries, log: new SessionLog().load(entries) }
}

/** Reads one session file, under any name, without changing it. A torn last entry is left out, and other damage throws. */
export async function readSessionFile(path: string): Promise<{ sessionId: string; entries: LogEntry[] }> {
  // Only the fold notices valid lines that are no conversation, as when the start of one turn meets the end of another.
  const { sessionId, entries } = await foldSessionFile(path)
  return { sessionId, entries }
}
