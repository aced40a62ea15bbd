import type { LogEntry } from '../../protocol/entries.js'
import { AgentError } from '../../protocol/errors.js'
import type { LogPosition, LogSlice, ReadOptions, SessionSummary } from '../../protocol/store.js'
import { messageOf } from '../../support/text.js'
import { parseEntry } from '../shared/entry-shape.js'
import { splitLargeValues } from '../shared/hashed-values.js'
import { largeValueNames, restoreLargeValues, type StoredEntry } from '../shared/large-values.js'
import { checkVersion } from '../shared/leases.js'
import type { Addition, Backend, LogHead } from './backend.js'

const STATE_AFTER: Partial<Record<LogEntry['type'], SessionSummary['state']>> = {
  turnStarted: 'running',
  resumed: 'running',
  paused: 'paused',
  turnEnded: 'idle',
}

/** Prepares entries for the log that ends at `start`. */
export function additionOf(start: LogPosition, entries: readonly LogEntry[], summary?: SessionSummary): Addition {
  const { stored, values } = splitLargeValues(entries)
  const lines = stored.map((entry) => JSON.stringify(entry))
  let bytes = start.bytes
  for (const line of lines) bytes += Buffer.byteLength(line)
  // A checkpoint's large values are those of earlier entries, so they take no more space.
  for (const name of largeValueNames(stored.filter(({ type }) => type !== 'checkpoint'))) {
    bytes += Buffer.byteLength(values.get(name) ?? '')
  }
  const end = { logId: start.logId, entries: start.entries + entries.length, bytes }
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
  { after, checkpoints }: ReadOptions,
): Promise<LogSlice> {
  checkVersion(head.version, `The session with log_id ${head.logId}`)
  const position = { logId: head.logId, entries: head.entries, bytes: head.bytes }
  const continues = head.entries > 0 && after?.logId === head.logId && after.entries <= head.entries
  // No log has more checkpoints than entries, so a larger number asks for all of it.
  const fromCheckpoint = checkpoints !== undefined && checkpoints >= 1 && checkpoints <= head.entries
  const start = continues ? { from: after.entries } : { from: 0, checkpoints: fromCheckpoint ? checkpoints : undefined }
  if (start.from === head.entries) return { entries: [], continues, position }

  const { from, lines } = await backend.lines(head, start)
  const missing = head.entries - from - lines.length
  if (missing) throw damaged(head, `by the loss of ${missing} of its entries`)
  const atSeq = <Value>(index: number, decode: () => Value): Value => {
    try {
      return decode()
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
  return { entries, continues, position }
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
