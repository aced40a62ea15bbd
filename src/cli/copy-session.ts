import { isDeepStrictEqual } from 'node:util'
import { SessionLog } from '../log/session-log.js'
import { summaryOf } from '../log/summary.js'
import type { LogEntry } from '../protocol/entries.js'
import type { InboxItem, Lease, SessionSummary, Store } from '../protocol/store.js'
import { backgroundPrefix } from '../runtime/internal-ids.js'

/** What happened to one session. Only `copied` and `replaced` changed the destination's log. */
export type CopyOutcome = 'copied' | 'replaced' | 'unchanged' | 'conflict'

/** How sessions are copied. */
export interface CopyPlan {
  source: Store
  destination: Store
  /** Replace a session that has a different history in the destination. */
  overwrite: boolean
  /** How long to wait for a session's lease. */
  waitMs: number
  /** The sessions that are known to be whole in the destination. */
  arrived: ReadonlySet<string>
}

/** A session up to this size is copied in one write, so that it appears whole or not at all. */
const WRITE_CHARS = 32 * 1024 * 1024

/** Does some work under a session's lease, for which it waits up to `waitMs`. */
export async function holding<Value>(
  store: Store,
  id: string,
  waitMs: number,
  work: (lease: Lease) => Promise<Value>,
): Promise<Value> {
  const signal = AbortSignal.timeout(waitMs)
  const lease = await store.open(id, { signal }).catch((error) => {
    throw signal.aborted ? new Error('It is in use. Stop the process that runs it, then copy again.') : error
  })
  return work(lease).finally(() => lease.release())
}

/** Whether neither log is the start of the other. */
export const differs = (one: LogEntry[], other: LogEntry[]): boolean =>
  !one.slice(0, other.length).every((entry, index) => isDeepStrictEqual(entry, other[index]))

/** Deletes a session in the destination, even a damaged one. `first` runs once the session is known not to be in use. */
export async function remove({ destination, waitMs }: CopyPlan, id: string, first = async () => {}): Promise<void> {
  await holding(destination, id, waitMs, (lease) => first().then(() => lease.delete())).catch(async (error) => {
    if (error?.code !== 'store_corrupt' || typeof destination.delete !== 'function') throw error
    await first()
    await destination.delete(id)
  })
}

async function appendAll(lease: Lease, entries: LogEntry[], summary: SessionSummary): Promise<void> {
  let start = 0
  let chars = 0
  for (const [index, entry] of entries.entries()) {
    chars += JSON.stringify(entry).length
    if (chars < WRITE_CHARS || index === start) continue
    // Until it is whole, the session must not look interrupted: something would resume it from the middle.
    await lease.append(entries.slice(start, index), { state: 'idle', title: summary.title, pending: [] })
    start = index
    chars = 0
  }
  await lease.append(entries.slice(start), summary)
}

/** A conversation that arrived without the record of a background sub-agent would start it again, side effects and all. */
async function checkBackground({ source, arrived }: CopyPlan, id: string, log: SessionLog): Promise<void> {
  for (const task of log.background.keys()) {
    const child = backgroundPrefix(id) + task
    const hasRecord = async (): Promise<boolean> => (await source.read(child)).entries.length > 0
    if (arrived.has(child) || !(await hasRecord().catch(() => true))) continue
    throw new Error(`Its background sub-agent ${task} was not copied. Fix that session, then copy again.`)
  }
}

/**
 * Copies one session while holding its lease in both stores. A destination that has the start of the log gets the
 * rest, so a copy that was killed can be run again. Writing waits for `turn`.
 */
export function copySession(plan: CopyPlan, id: string, turn: Promise<unknown>): Promise<CopyOutcome> {
  const { source, destination, overwrite, waitMs } = plan
  return holding(source, id, waitMs, async ({ entries, inbox }) => {
    if (entries.length === 0) throw new Error('It is listed but has no entries: it was just deleted, or is damaged.')
    const log = new SessionLog().load(entries)
    await checkBackground(plan, id, log)
    const summary = summaryOf(log)
    const messages: InboxItem[] = []
    inbox?.watch((item) => item.type === 'message' && messages.push(item))
    if (messages.length > 0 && typeof destination.send !== 'function') {
      throw new Error('It has unread messages, and the destination has no inbox. Resume it, then copy again.')
    }

    const write = async (lease: Lease): Promise<CopyOutcome> => {
      const existing = lease.entries
      if (differs(existing, entries)) return 'conflict'
      // The conversation has continued in the destination, which has then had these messages too.
      if (existing.length > entries.length) return 'unchanged'
      await turn
      if (existing.length < entries.length) await appendAll(lease, entries.slice(existing.length), summary)
      for (const message of messages) await destination.send?.(id, message)
      return existing.length < entries.length ? 'copied' : 'unchanged'
    }
    const outcome = await holding(destination, id, waitMs, write).catch((error) => {
      if (error?.code !== 'store_corrupt' || !overwrite) throw error
      return 'conflict' as const
    })
    if (outcome !== 'conflict' || !overwrite) return outcome
    await remove(plan, id)
    await holding(destination, id, waitMs, write)
    return 'replaced'
  })
}
