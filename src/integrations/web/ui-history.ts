import { completeResult } from '../../log/results.js'
import { AgentError } from '../../protocol/errors.js'
import type { EventBody } from '../../protocol/events.js'
import { type AssistantMessage, type ContentPart, type Message, textOf, toolCallsOf } from '../../protocol/messages.js'
import { checkOptions, describeValue } from '../../protocol/options.js'
import type { RunResult, ToolCall } from '../../protocol/result.js'
import { callsOf, DISCLOSURE_RULES, type Disclosure, type Viewer } from './browser-events.js'
import type { SentMessage } from './chat-queue.js'
import type { Chunk } from './ui-chunk.js'
import { type ChatMetadata, UIMessageWriter } from './ui-writer.js'
import { type ApprovalOptions, mayDecideBy, USER_APPROVES_RULE } from './user-approves.js'

/** A message as `useChat` holds it. Pass your own `UIMessage` type to `toUIMessages` in its place. */
export interface ChatMessage {
  id: string
  role: 'user' | 'assistant'
  metadata?: ChatMetadata
  parts: ({ type: string } & Record<string, unknown>)[]
}

type Part = ChatMessage['parts'][number]
type Body = EventBody & { parentCallId?: string }

/** Ends the id of a user's message whose run has no `requestId`. The `runId` comes before it. */
export const INPUT_SUFFIX = ':input'

/**
 * A stored conversation as messages for `useChat`, with the parts that a stream would have sent and nothing more.
 * Pass `await session.runs()`. `history()` also works, but it does not say which calls wait, and has no lasting ids.
 */
export function toUIMessages<UIMessage = ChatMessage>(
  stored: readonly RunResult[] | readonly Message[],
  options: Disclosure & ApprovalOptions = {},
): UIMessage[] {
  if (!Array.isArray(stored)) {
    throw new AgentError(
      'invalid_input',
      `toUIMessages: expected what runs() returns, but got ${describeValue(stored)}.`,
    )
  }
  checkOptions('toUIMessages', options, { ...DISCLOSURE_RULES, userApproves: USER_APPROVES_RULE })
  const viewer = { ...options, mayDecide: mayDecideBy(options.userApproves) }
  const runs: RunResult[] = stored.some((item) => 'role' in item) ? runsIn(stored) : stored
  const earlier = new Set(runs.slice(0, -1).flatMap(({ pending }) => pending.map(({ id }) => id)))
  return runs.flatMap((run, index) => {
    const pending = index < runs.length - 1 ? run.pending : run.pending.filter(({ id }) => !earlier.has(id))
    return [...userMessageOf(run), ...assistantMessageOf({ ...run, pending }, viewer)]
  }) as UIMessage[]
}

/** The message that started a run, if a person wrote it. */
export function userMessageOf({ runId, requestId, messages: [first] }: RunResult): ChatMessage[] {
  if (first?.role !== 'user' || first.origin) return []
  return [userMessage({ id: requestId ?? runId + INPUT_SUFFIX, input: first.typed ?? first.content })]
}

export const userMessage = ({ id, input }: SentMessage): ChatMessage => ({
  id,
  role: 'user',
  parts: input.map(toUserPart),
})

function toUserPart(part: ContentPart): Part {
  if (part.type === 'text') return { type: 'text', text: part.text }
  const { mediaType = 'application/octet-stream', name, data, url = `data:${mediaType};base64,${data}` } = part
  return { type: 'file', mediaType, url, ...(name !== undefined && { filename: name }) }
}

/** The reply of a run, if it has any. It goes through the writer of live runs, so that a reload shows the same. */
export function assistantMessageOf(run: RunResult, viewer: Viewer): ChatMessage[] {
  const writer = new UIMessageWriter({ ...viewer, metadata: true })
  const message: ChatMessage = { id: run.runId, role: 'assistant', parts: [] }
  const calls = new Map<unknown, Part>()
  for (const event of eventsOf(run)) {
    for (const chunk of writer.write({ ...event, runId: run.runId })) applyChunk(message, calls, chunk)
  }
  return message.parts.length ? [JSON.parse(JSON.stringify(message))] : []
}

function* eventsOf(run: RunResult): Generator<Body> {
  const calls = new Map(run.toolCalls.map((call) => [call.id, call]))
  const uncited = new Map(run.sources.map((source) => [JSON.stringify(source), source]))
  yield { type: 'runStart', input: [], resumed: false }
  for (const call of run.toolCalls) if (call.round === 0) yield* eventsOfCall(call)
  for (const [index, message] of run.messages.entries()) {
    if (message.role === 'user' && index)
      yield { type: 'steered', input: message.typed ?? message.content, origin: message.origin && 'loop' }
    if (message.role !== 'assistant') continue
    yield* eventsOfReply(message, calls, uncited)
  }
  yield { type: 'runEnd', result: run }
}

function* eventsOfReply(
  { content, model = '' }: AssistantMessage,
  calls: Map<string, ToolCall>,
  uncited: Map<string, unknown>,
): Generator<Body> {
  yield { type: 'modelStart', round: 0, model }
  for (const part of content) {
    if (part.type === 'reasoning' && part.text) yield { type: 'reasoningDelta', text: part.text }
    if (part.type === 'text' && part.text) yield { type: 'textDelta', text: part.text, commentary: part.commentary }
    if (part.type === 'providerCall') yield* eventsOfCall(calls.get(part.id))
  }
  for (const source of content.flatMap((part) => (part.type === 'text' && part.sources) || [])) {
    if (uncited.delete(JSON.stringify(source))) yield { type: 'source', ...source }
  }
  for (const { id } of toolCallsOf(content)) yield* eventsOfCall(calls.get(id))
}

function* eventsOfCall(outer: ToolCall | undefined): Generator<Body> {
  for (const call of outer ? callsOf({ toolCalls: [outer] }).values() : []) {
    const parentCallId = call === outer ? undefined : outer?.id
    if (call.status !== 'pending') yield { type: 'toolEnd', call, parentCallId }
    else if (call.attempts && !call.waitedFor) yield { type: 'toolStart', call, parentCallId }
    if (call === outer && call.handoff !== undefined) yield { type: 'handoff', from: call.agent, to: call.handoff }
  }
}

/** Does to a message what `useChat` does with a chunk, for the chunks that `eventsOf` leads to. */
function applyChunk(message: ChatMessage, calls: Map<unknown, Part>, { type, ...chunk }: Chunk): void {
  const { parts } = message
  const { toolCallId, providerMetadata } = chunk
  const update = (fields: object): void => void Object.assign(calls.get(toolCallId) as Part, fields)
  if (type === 'start-step') parts.push({ type: 'step-start' })
  else if (type === 'text-start' || type === 'reasoning-start') {
    parts.push({ type: type.slice(0, -'-start'.length), text: '', state: 'done', providerMetadata })
  } else if (type === 'text-delta' || type === 'reasoning-delta') (parts.at(-1) as Part).text += chunk.delta as string
  else if (type === 'tool-input-start' || type === 'tool-input-available') {
    const { toolName, input, providerExecuted } = chunk
    const call = {
      toolCallId,
      state: 'input-available',
      input,
      providerExecuted,
      callProviderMetadata: providerMetadata,
    }
    parts.push({ type: `tool-${toolName}`, ...call })
    calls.set(toolCallId, parts.at(-1) as Part)
  } else if (type === 'tool-input-delta') update({ input: JSON.parse(chunk.inputTextDelta as string) })
  else if (type === 'tool-approval-request') update({ state: 'approval-requested', approval: { id: toolCallId } })
  else if (type === 'tool-output-available') update({ state: 'output-available', output: chunk.output })
  else if (type === 'tool-output-error') update({ state: 'output-error', errorText: chunk.errorText })
  else if (type === 'tool-output-denied')
    update({ state: 'output-denied', approval: { id: toolCallId, approved: false } })
  else if (type === 'message-metadata') message.metadata = chunk.messageMetadata as ChatMetadata
  else if (type.startsWith('source-') || type.startsWith('data-')) parts.push({ type, ...chunk })
}

/** Splits a history at the user's messages, and reads each part as a run. */
function runsIn(history: readonly Message[]): RunResult[] {
  const runs: RunResult[] = []
  const calls = new Map<string, ToolCall>()
  for (const message of history) {
    if (!runs.length || (message.role === 'user' && !message.origin)) {
      runs.push(completeResult({ runId: `message-${runs.length + 1}`, text: '' }))
    }
    const run = runs.at(-1) as RunResult
    run.messages.push(message)
    if (message.role === 'tool') {
      const outcome = message.isError ? { status: 'error' } : { status: 'ok', output: textOf(message.content) }
      Object.assign(calls.get(message.callId) ?? {}, outcome)
    }
    for (const part of message.role === 'assistant' ? message.content : []) {
      if (part.type === 'text') run.sources.push(...(part.sources ?? []))
      if (part.type !== 'toolCall') continue
      const { id, name, input } = part
      const timing = { startedAt: 0, queuedMs: 0, durationMs: 0 }
      const call: ToolCall = { id, name, input, round: 1, status: 'pending', attempts: 1, ...timing }
      calls.set(id, call)
      run.toolCalls.push(call)
    }
  }
  return runs
}
