import { createHash } from 'node:crypto'
import type { LogEntry } from '../../protocol/entries.js'
import { AgentError } from '../../protocol/errors.js'
import type { LogSlice, ReadOptions, SessionSummary } from '../../protocol/store.js'
import { messageOf } from '../../support/text.js'
import { parseEntry } from '../shared/entry-shape.js'
import { splitLargeValues } from '../shared/hashed-values.js'
import { largeValueNames, restoreLargeValues, type StoredEntry } from '../shared/large-values.js'
import { checkVersion } from '../shared/leases.js'
import type { Addition, Backend, CheckedPosition, LogHead, LogStart } from './backend.js'

const STATE_AFTER: Partial<Record<LogEntry['type'], SessionSummary['state']>> = {
  turnStarted: 'running',
  resumed: 'running',
  paused: 'paused',
  turnEnded: 'idle',
}

// `zlib.crc32` would do, but Node 21 and the first releases of 22 lack it.
const checksumAfter = (start: CheckedPosition, lines: readonly string[]): number =>
  lines.reduce(
    (checksum, line) => createHash('sha256').update(`${checksum}`).update(line).digest().readUInt32BE(),
    start.checksum,
  )

export function endOf({ logId, entries, bytes, checksum }: LogHead): CheckedPosition {
  return { logId, entries, bytes, checksum }
}

/** Prepares entries for the log that ends at `start`. */
export function additionOf(start: CheckedPosition, entries: readonly LogEntry[], summary?: SessionSummary): Addition {
  const { stored, values } = splitLargeValues(entries)
  const lines = stored.map((entry) => JSON.stringify(entry))
  let bytes = start.bytes
  for (const line of lines) bytes += Buffer.byteLength(line)
  // A checkpoint's large values are those of earlier entries, so they take no more space.
  for (const name of largeValueNames(stored.filter(({ type }) => type !== 'checkpoint'))) {
    bytes += Buffer.byteLength(values.get(name) ?? '')
  }
  const end = {
    logId: start.logId,
    entries: start.entries + entries.length,
    bytes,
    checksum: checksumAfter(start, lines),
  }
  const addition: Addition = { end, lines, checkpoints: [], values, summary }
  for (const [index, { type }] of entries.entries()) {
    if (type === 'checkpoint') addition.checkpoints.push(start.entries + index + 1)
    addition.likelyState = STATE_AFTER[type] ?? addition.likelyState
  }
  return addition
}

/** Reads the part of a log that `options` asks for. It throws `store_corrupt` or `store_version` if it cannot. */
export async function readSlice<Head extends LogHead>(
  backend: Backend<Head>,
  head: Head,
  { after, checkpoints, until }: ReadOptions,
): Promise<LogSlice> {
  checkVersion(head.version, `The session with log_id ${head.logId}`)
  if (until && until.entries < head.entries) head = { ...head, ...until }
  const isInLog = head.entries > 0 && after?.logId === head.logId && after.entries <= head.entries
  const next = isInLog ? await sliceAfter(backend, head, after as CheckedPosition) : undefined
  if (next) return next
  // No log has more checkpoints than entries, so a larger number asks for all of it.
  const fromCheckpoint = checkpoints !== undefined && checkpoints >= 1 && checkpoints <= head.entries
  const { from, lines } = await linesOf(backend, head, {
    from: 0,
    checkpoints: fromCheckpoint ? checkpoints : undefined,
  })
  return { entries: await decode(backend, head, from, lines), continues: false, position: endOf(head) }
}

/** What follows a position, or `undefined` if the log no longer leads up to it. */
async function sliceAfter<Head extends LogHead>(
  backend: Backend<Head>,
  head: Head,
  after: CheckedPosition,
): Promise<LogSlice | undefined> {
  // The usual case is that nothing follows, which takes no query.
  const isAtEnd = after.entries === head.entries
  if (isAtEnd && after.bytes !== head.bytes) return undefined
  const lines = isAtEnd ? [] : (await linesOf(backend, head, { from: after.entries })).lines
  if (checksumAfter(after, lines) !== head.checksum) return undefined
  return { entries: await decode(backend, head, after.entries, lines), continues: true, position: endOf(head) }
}

async function linesOf<Head extends LogHead>(
  backend: Backend<Head>,
  head: Head,
  start: LogStart,
): Promise<{ from: number; lines: string[] }> {
  const found = head.entries === 0 ? { from: 0, lines: [] } : await backend.lines(head, start)
  const missing = head.entries - found.from - found.lines.length
  if (missing) throw damaged(head, `by the loss of ${missing} of its entries`)
  return found
}

/** Parses the lines that follow the first `from` entries, and puts their large values back. */
async function decode<Head extends LogHead>(
  backend: Backend<Head>,
  head: Head,
  from: number,
  lines: string[],
): Promise<LogEntry[]> {
  const atSeq = <Value>(index: number, step: () => Value): Value => {
    try {
      return step()
    } catch (error) {
      throw damaged(head, `at seq ${from + index + 1}: ${messageOf(error)}`)
    }
  }
  const entries: StoredEntry[] = lines.map((line, index) => atSeq(index, () => parseEntry(line)))
  const names = new Set<string>()
  for (const [index, entry] of entries.entries()) {
    if (entry.$large) for (const name of atSeq(index, () => largeValueNames([entry]))) names.add(name)
  }
  if (names.size > 0) {
    const textOf = decoderOf(await backend.values(head, [...names]))
    for (const [index, entry] of entries.entries()) atSeq(index, () => restoreLargeValues(entry, textOf))
  }
  return entries
}

/** Parses each value once, so that the entries that share it share one string. */
function decoderOf(values: Map<string, string>): (name: string) => string | undefined {
  const texts = new Map<string, string>()
  for (const [name, json] of values) {
    try {
      const text: unknown = JSON.parse(json)
      if (typeof text === 'string') texts.set(name, text)
    } catch {
      // The entry that needs it reports it as missing. The parser's message would quote the conversation.
    }
  }
  return (name) => texts.get(name)
}

function damaged({ logId }: LogHead, how: string): AgentError {
  const fix = 'Restore it from a backup, or call clear() on the session to start again.'
  const message = `The session with log_id ${logId} is damaged ${how}. Nothing was changed. ${fix}`
  return new AgentError('store_corrupt', message)
}
