import { type AssistantPart, toolCallsOf } from '../protocol/messages.js'
import type { Run } from '../runtime/run.js'
import { fingerprint } from '../support/text.js'
import type { ActiveAgent } from './active-agent.js'
import { mayWait } from './active-agent.js'

/**
 * An id must name one call in its conversation, since results and idempotency keys go by it. That of a call that may
 * wait must do so everywhere and forever, since a decision can come at any time and some providers reuse their ids.
 */
export function withUniqueCallIds(
  { state, runId, open, parent }: Run,
  agent: ActiveAgent,
  content: AssistantPart[],
): AssistantPart[] {
  const wasUsed = (id: string): boolean => state.transcript.calls.has(id) || (!parent && open.log.mayHaveUsed(id))
  const taken = new Set<string>()
  for (const call of toolCallsOf(content)) {
    const isUnusable = !call.id || taken.has(call.id) || wasUsed(call.id)
    if (isUnusable || mayWait(agent, call.name)) {
      if (!isUnusable) call.originalId ??= call.id
      call.id = `call_${fingerprint(`${runId} ${state.calls.size + taken.size}`)}`
    }
    if (call.input === undefined) call.input = {}
    taken.add(call.id)
  }
  return content
}
