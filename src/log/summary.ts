import type { LogEntry } from '../protocol/entries.js'
import { textOf } from '../protocol/messages.js'
import type { SessionSummary } from '../protocol/store.js'
import { sliceText } from '../support/text.js'
import { ConversationState } from './conversation-state.js'
import { resultOf } from './results.js'

/** The summary of a log, for a session that was stored without one. It throws `store_corrupt` on a damaged log. */
export function summarizeLog(entries: readonly LogEntry[]): SessionSummary {
  const { run, history } = new ConversationState().load(entries)
  const title = sliceText(textOf(history[0]?.content ?? []), 0, 80)
  if (!run || run.end) return { state: 'idle', title, agent: run?.start.agent, pending: [] }
  return { state: run.paused ? 'paused' : 'running', title, agent: run.start.agent, pending: resultOf(run).pending }
}
