import type { LogEntry } from '../protocol/entries.js'
import type { PendingCall } from '../protocol/result.js'
import type { SessionSummary } from '../protocol/store.js'
import { clone } from '../support/objects.js'
import { pendingOf } from './results.js'
import { SessionLog } from './session-log.js'

/** Every call that waits in a session, at any depth and from any turn. */
export function pendingIn(log: SessionLog): PendingCall[] {
  const pending: PendingCall[] = []
  for (const tree of log.unsettled) if (tree.waits.size) pending.push(...pendingOf(tree))
  for (const task of log.background.values()) pending.push(...clone(task.pending))
  return pending
}

/** What a store keeps beside the log, to answer `status()` and `sessions()`. */
export function summaryOf(log: SessionLog): SessionSummary {
  const { latest, branch, title } = log
  const pending = pendingIn(log)
  const state = latest?.active ? 'running' : pending.length ? 'paused' : 'idle'
  return { state, title, agent: branch.handoff?.agent ?? latest?.root.owner.agent, pending }
}

/** The summary of a log, for a session that was stored without one. It throws `store_corrupt` on a damaged log. */
export function summarizeLog(entries: readonly LogEntry[]): SessionSummary {
  return summaryOf(new SessionLog().load(entries))
}
