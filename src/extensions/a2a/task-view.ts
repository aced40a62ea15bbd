import { Artifact, Message, Task, TaskState, TaskStatus } from '@a2a-js/sdk'
import { type Caller, questionOf } from '../../entries/http.js'
import type { ContentPart, PendingCall, Reply, RunResult, Turn } from '../../index.js'

// No task is stored. Each is computed from its run whenever a client asks for it.

/** Where a task's run is: its context is the session, and the id of its first message is the `requestId`. */
export interface TaskAddress {
  contextId: string
  messageId: string
}

/** The id of the one artifact that a task has. */
export const ANSWER = 'answer'

/** Packs some JSON values into a token that is safe in a URL. */
export const toToken = (values: unknown[]): string => Buffer.from(JSON.stringify(values)).toString('base64url')

/** The values in a token, or none if it is not one. */
export function fromToken(token: string): unknown[] {
  try {
    const values = JSON.parse(Buffer.from(token, 'base64url').toString())
    return Array.isArray(values) ? values : []
  } catch {
    return []
  }
}

/** A task's id holds its address, so that any server can find it. */
export const taskIdOf = ({ contextId, messageId }: TaskAddress): string => toToken([contextId, messageId])

/** The protocol's word for how a run stands. */
export function stateOf({ state, result }: Turn): TaskState {
  if (state === 'paused') return TaskState.TASK_STATE_INPUT_REQUIRED
  if (state !== 'idle') return TaskState.TASK_STATE_WORKING
  if (result.stopReason === 'completed') return TaskState.TASK_STATE_COMPLETED
  if (result.stopReason === 'aborted') return TaskState.TASK_STATE_CANCELED
  return result.stopReason === 'refused' ? TaskState.TASK_STATE_REJECTED : TaskState.TASK_STATE_FAILED
}

/** A run as a task, with only what this caller may see. */
export function taskOf(address: TaskAddress, turn: Turn, caller: Caller, historyLength = Infinity): Task {
  const { contextId } = address
  const id = taskIdOf(address)
  const { result } = turn
  const state = stateOf(turn)
  const message = (messageId: string, role: string, parts: object[]): Message =>
    Message.fromJSON({ messageId, contextId, taskId: id, role, parts })

  const parts = statusParts(turn, caller)
  const said = parts && message(`${result.runId}-${turn.updatedAt}`, 'ROLE_AGENT', parts)
  const isCompleted = state === TaskState.TASK_STATE_COMPLETED
  const history = turn.received.slice(-historyLength).map((sent) => {
    const content = 'input' in sent ? sent.input.map(toPart) : replyParts(sent)
    return message(sent.id ?? result.runId, 'ROLE_USER', content)
  })
  if (said) history.push(said)
  return {
    ...Task.fromJSON({ id, contextId }),
    status: { ...TaskStatus.fromJSON({ state, timestamp: new Date(turn.updatedAt).toISOString() }), message: said },
    artifacts: isCompleted ? [Artifact.fromJSON({ artifactId: ANSWER, parts: answerParts(result) })] : [],
    history: historyLength ? history.slice(-historyLength) : [],
  }
}

/** A typed answer is data, and any other is text. */
export function answerParts({ text, output }: Pick<RunResult, 'text' | 'output'>): object[] {
  const isData = typeof output === 'object' && output !== null
  return [isData ? { data: output, mediaType: 'application/json' } : { text }]
}

function statusParts({ state, result }: Turn, caller: Caller): object[] | undefined {
  if (state === 'running' || state === 'interrupted') return undefined
  const { text, stopReason, error } = caller.visible.result(result)
  if (state === 'paused') {
    const { pending } = result
    const own = pending.filter(caller.mayDecide)
    const waitsForOthers = pending.filter((call) => !own.includes(call)).map(({ name }) => name)
    const prompt = own[0] ? promptOf(own[0]) : `The task waits for someone else to decide on ${waitsForOthers[0]}.`
    return [{ text: prompt }, { data: { pending: own, waitsForOthers } }]
  }
  if (stopReason === 'completed') return answerParts(result)
  return stopReason === 'aborted' ? undefined : [{ text }, { data: { stopReason, error } }]
}

function promptOf(call: PendingCall): string {
  return call.kind === 'approval' ? `${questionOf(call)} Reply "yes" or "no".` : questionOf(call)
}

function toPart(part: ContentPart): object {
  if (part.type === 'text') return { text: part.text }
  return { raw: part.data, url: part.url, mediaType: part.mediaType, filename: part.name }
}

function replyParts({ decisions, answers }: Reply): object[] {
  const [answer, ...others] = Object.values(answers)
  const isText = typeof answer === 'string' && !others.length && !Object.keys(decisions).length
  return [isText ? { text: answer } : { data: { decisions, answers } }]
}
