import { type AGUIEvent, EventType, type Interrupt, type RunAgentInput, type RunFinishedOutcome } from '@ag-ui/core'
import { questionOf } from '../../entries/http.js'
import type { BrowserResult, PendingCall } from '../../index.js'
import { isFrontEnd } from './run-input.js'

const APPROVAL_SCHEMA = {
  type: 'object',
  properties: { approved: { type: 'boolean' }, reason: { type: 'string' } },
  required: ['approved'],
}

/** The calls that a paused run waits for, as the client may see them. */
export interface Waits {
  all: PendingCall[]
  /** Those that the agent itself made in this run. */
  own: PendingCall[]
  /** Whether a call is the user's to decide. */
  isUsers(id: string): boolean
  /** Whether a call is in the client's messages. */
  isShown(id: string): boolean
}

/** The last event of a stream: the run's error, or its outcome with what it waits for. */
export function lastEventOf(result: BrowserResult, waits: Waits, input: RunAgentInput): AGUIEvent {
  const { stopReason, error, output, text } = result
  if (error) return { type: EventType.RUN_ERROR, code: error.code, message: error.message ?? text }
  const { threadId, runId } = input
  const outcome = outcomeOfWaits(waits, input) ?? { type: stopReason === 'aborted' ? 'cancelled' : 'success' }
  return {
    type: EventType.RUN_FINISHED,
    threadId,
    runId,
    outcome,
    result: output ?? undefined,
    metadata: { stopReason },
  }
}

function outcomeOfWaits(waits: Waits, input: RunAgentInput): RunFinishedOutcome | undefined {
  const frontEnd = waits.own.filter((call) => isFrontEnd(call, input) && waits.isUsers(call.id))
  const interrupts = waits.all.filter((call) => !frontEnd.includes(call)).map((call) => interruptOf(call, waits))
  if (interrupts.length) return { type: 'interrupt', interrupts }
  return frontEnd.length ? { type: 'success', pendingToolCallIds: frontEnd.map(({ id }) => id) } : undefined
}

function interruptOf(call: PendingCall, { isUsers, isShown }: Waits): Interrupt {
  const { id, kind, name, input, answerSchema } = call
  const about = { id, toolCallId: isShown(id) ? id : undefined, metadata: { name, input } }
  if (!isUsers(id)) return { ...about, reason: 'external', message: 'Someone else has to decide.' }
  const message = questionOf(call)
  if (kind === 'approval') return { ...about, reason: 'tool_call', message, responseSchema: APPROVAL_SCHEMA }
  return { ...about, reason: 'input_required', message, responseSchema: answerSchema }
}
