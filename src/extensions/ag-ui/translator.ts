import {
  type AGUIEvent,
  type AssistantMessage,
  EventType,
  type Interrupt,
  type Message,
  type RunAgentInput,
  type RunFinishedOutcome,
  type ToolMessage,
} from '@ag-ui/core'
import { type Caller, questionOf } from '../../entries/http.js'
import {
  type AgentEvent,
  type BrowserToolCall,
  type PendingCall,
  type RunResult,
  type ToolCall,
  type Turn,
  textOf,
} from '../../index.js'
import { isFrontEnd } from './run-input.js'

const APPROVAL_SCHEMA = {
  type: 'object',
  properties: { approved: { type: 'boolean' }, reason: { type: 'string' } },
  required: ['approved'],
}

/** The agent, or one of its sub-agents, and what it is writing. */
interface Speaker {
  subagentRunId?: string
  /** The message of the current round, which also holds that round's calls. */
  message?: AssistantMessage
  isWriting?: boolean
  /** The reply of the current round is not stored yet. */
  awaitsReply?: boolean
  reasoningId?: string
}

/** A call's id is unique only in its own conversation, and a sub-agent has another. */
const withUniqueId = ({ subagentRunId }: Speaker, call: BrowserToolCall): BrowserToolCall =>
  subagentRunId ? { ...call, id: `${subagentRunId}/${call.id}` } : call

function endsWithText({ messages }: RunResult, text = ''): boolean {
  const last = messages.at(-1)
  return last?.role === 'assistant' && textOf(last.content).startsWith(text)
}

/** Turns a run's events into AG-UI's. It tracks the client's messages, so that it neither repeats nor leaves any. */
export class Translator {
  #messages: Message[]
  #out: AGUIEvent[] = []
  readonly #root: Speaker = {}
  readonly #subAgents = new Map<string, Speaker>()
  readonly #callNames = new Map<string, string>()
  /** The result of each call that has one. */
  readonly #results = new Map<string, ToolMessage>()

  constructor(
    readonly input: RunAgentInput,
    readonly caller: Caller,
    /** A sub-agent's text is the output of a tool, so it is shown only where all such output is. */
    readonly showsSubAgentText: boolean,
  ) {
    this.#messages = [...input.messages]
    this.#index()
  }

  /** Takes back the client's messages after the one with this id, since their run is about to be sent from its start. */
  startOver(messageId: string): AGUIEvent[] {
    const kept = this.#messages.findLastIndex(({ id }) => id === messageId) + 1
    if (kept < this.#messages.length) this.#replaceMessages(this.#messages.slice(0, kept))
    return this.#take()
  }

  translate(event: AgentEvent): AGUIEvent[] {
    if (event.type === 'subAgent') this.#fromSubAgent(event.event, event.parentCallId)
    else {
      // A call that a tool makes by itself has no speaker, and is not shown.
      const speaker = event.parentCallId === undefined ? this.#root : this.#subAgents.get(event.runId)
      if (speaker) this.#from(speaker, event)
    }
    return this.#take()
  }

  /** How many of the latest turns hold the calls that are still open in the client's earlier turns. */
  turnsSinceOpenCall(): number {
    const isOpen = (message: Message): boolean =>
      message.role === 'assistant' &&
      !message.subagentRunId &&
      !!message.toolCalls?.some(({ id }) => !this.#results.has(id))
    const first = this.#messages.findIndex(isOpen)
    const later = first < 0 ? 0 : this.#messages.slice(first).filter(({ role }) => role === 'user').length
    return later && later + 1
  }

  /** Reports the calls that ended outside the client's streams: a new message denied them, or someone else decided. */
  settle(turns: Turn[]): AGUIEvent[] {
    for (const call of turns.flatMap(({ result }) => result.toolCalls)) {
      const isOpen = this.#callNames.has(call.id) && !this.#results.has(call.id)
      if (isOpen && call.status !== 'pending') this.#report(this.#root, call)
    }
    return this.#take()
  }

  /** The events that end the stream. */
  finish(full: RunResult): AGUIEvent[] {
    const { threadId, runId } = this.input
    const { stopReason, pending: shown, error, output, text } = this.caller.visible.result(full)
    const waits = stopReason === 'paused' ? shown : []
    const decidable = new Set(full.pending.filter(this.caller.mayDecide).map(({ id }) => id))
    const ownWaits = full.toolCalls.flatMap((call) => waits.find(({ id }) => id === call.id) ?? [])
    for (const call of ownWaits) this.#announce(this.#root, call)
    const frontEnd = ownWaits.filter((call) => isFrontEnd(call, this.input) && decidable.has(call.id))
    const interrupts = waits
      .filter((call) => !frontEnd.includes(call))
      .map((call) => this.#interruptOf(call, decidable.has(call.id)))

    for (const [subagentRunId, speaker] of this.#subAgents) {
      this.#close(speaker)
      if (waits.length)
        this.#out.push({ type: EventType.SUBAGENT_FINISHED, subagentRunId, outcome: { type: 'suspended' } })
      else this.#out.push({ type: EventType.SUBAGENT_ERROR, subagentRunId, message: 'The sub-agent did not finish.' })
    }
    // Of an unfinished reply, only one that was stopped is stored. The model does not know that it wrote any other.
    if (this.#root.awaitsReply && !endsWithText(full, this.#root.message?.content)) this.#takeBack(this.#root)
    // A run that a limit ended has a reply that no model wrote.
    if (text && !error && stopReason !== 'completed' && !this.#root.message?.content?.includes(text)) {
      this.#nextRound(this.#root)
      this.#write(this.#root, text)
    }
    this.#close(this.#root)

    if (error) return [...this.#take(), { type: EventType.RUN_ERROR, code: error.code, message: error.message ?? text }]
    let outcome: RunFinishedOutcome = { type: stopReason === 'aborted' ? 'cancelled' : 'success' }
    if (interrupts.length) outcome = { type: 'interrupt', interrupts }
    else if (frontEnd.length) outcome = { type: 'success', pendingToolCallIds: frontEnd.map(({ id }) => id) }
    const result = output ?? undefined
    return [
      ...this.#take(),
      { type: EventType.RUN_FINISHED, threadId, runId, outcome, result, metadata: { stopReason } },
    ]
  }

  #interruptOf(call: PendingCall, isUsers: boolean): Interrupt {
    const { id, kind, name, input, answerSchema } = call
    const about = { id, toolCallId: this.#callNames.has(id) ? id : undefined, metadata: { name, input } }
    if (!isUsers) return { ...about, reason: 'external', message: 'Someone else has to decide.' }
    const message = questionOf(call)
    if (kind === 'approval') return { ...about, reason: 'tool_call', message, responseSchema: APPROVAL_SCHEMA }
    return { ...about, reason: 'input_required', message, responseSchema: answerSchema }
  }

  #from(speaker: Speaker, raw: AgentEvent): void {
    if (raw.type === 'modelEnd') speaker.awaitsReply = false
    if (raw.type === 'toolEnd') this.#report(speaker, raw.call)
    const event = raw.type === 'runEnd' || raw.type === 'toolEnd' ? undefined : this.caller.visible.event(raw)
    const { subagentRunId } = speaker
    switch (event?.type) {
      case 'modelStart':
        this.#nextRound(speaker)
        speaker.awaitsReply = true
        break
      case 'modelRetry':
        this.#takeBack(speaker)
        break
      case 'textDelta':
        this.#write(speaker, event.text)
        break
      case 'reasoningDelta':
        this.#reason(speaker, event.text)
        break
      case 'toolStart':
        this.#announce(speaker, withUniqueId(speaker, event.call))
        break
      case 'toolProgress':
      case 'handoff':
      case 'steered':
      case 'source': {
        const { type: name, ...value } = event
        this.#out.push({ type: EventType.CUSTOM, name, value, subagentRunId })
      }
    }
  }

  #fromSubAgent(event: AgentEvent, parentToolCallId = ''): void {
    const { runId: subagentRunId } = event
    const speaker = this.#subAgents.get(subagentRunId)
    if (!speaker) {
      if (event.type !== 'runStart') return
      this.#subAgents.set(subagentRunId, { subagentRunId })
      const name = this.#callNames.get(parentToolCallId) ?? 'agent'
      this.#out.push({ type: EventType.SUBAGENT_STARTED, subagentRunId, name, parentToolCallId })
    } else if (event.type === 'runEnd') {
      this.#close(speaker)
      // One that stopped early may continue within this stream, and an id can finish only once.
      if (event.result.stopReason !== 'completed') return
      this.#subAgents.delete(subagentRunId)
      this.#out.push({ type: EventType.SUBAGENT_FINISHED, subagentRunId })
    } else if (this.showsSubAgentText || event.type === 'modelStart') this.#from(speaker, event)
  }

  #messageOf(speaker: Speaker): AssistantMessage {
    if (!speaker.message) {
      speaker.message = { id: crypto.randomUUID(), role: 'assistant', subagentRunId: speaker.subagentRunId }
      this.#messages.push(speaker.message)
    }
    return speaker.message
  }

  #write(speaker: Speaker, delta: string): void {
    if (!delta) return
    if (speaker.reasoningId) this.#close(speaker)
    const message = this.#messageOf(speaker)
    const about = { messageId: message.id, subagentRunId: speaker.subagentRunId }
    if (!speaker.isWriting) this.#out.push({ type: EventType.TEXT_MESSAGE_START, role: 'assistant', ...about })
    speaker.isWriting = true
    message.content = (message.content ?? '') + delta
    this.#out.push({ type: EventType.TEXT_MESSAGE_CONTENT, delta, ...about })
  }

  #reason(speaker: Speaker, delta: string): void {
    const about = { messageId: speaker.reasoningId ?? crypto.randomUUID(), subagentRunId: speaker.subagentRunId }
    if (!speaker.reasoningId) {
      this.#out.push({ type: EventType.REASONING_START, ...about })
      this.#out.push({ type: EventType.REASONING_MESSAGE_START, role: 'reasoning', ...about })
    }
    speaker.reasoningId = about.messageId
    this.#out.push({ type: EventType.REASONING_MESSAGE_CONTENT, delta, ...about })
  }

  #announce(speaker: Speaker, { id, name, input }: Pick<BrowserToolCall, 'id' | 'name' | 'input'>): void {
    if (this.#callNames.has(id)) return
    this.#callNames.set(id, name)
    this.#close(speaker)
    const message = this.#messageOf(speaker)
    const delta = JSON.stringify(input)
    message.toolCalls ??= []
    message.toolCalls.push({ id, type: 'function', function: { name, arguments: delta } })
    const about = { toolCallId: id, subagentRunId: speaker.subagentRunId }
    this.#out.push(
      { type: EventType.TOOL_CALL_START, toolCallName: name, parentMessageId: message.id, ...about },
      { type: EventType.TOOL_CALL_ARGS, delta, ...about },
      { type: EventType.TOOL_CALL_END, ...about },
    )
  }

  #report(speaker: Speaker, call: ToolCall): void {
    const { subagentRunId } = speaker
    const { id: toolCallId, status, output, error } = withUniqueId(speaker, this.caller.visible.call(call))
    const sent = this.input.messages.findLast((one) => one.role === 'tool' && one.toolCallId === toolCallId)
    const shown =
      typeof output === 'string' ? output : JSON.stringify(output === undefined ? { status, error } : output)
    const content = sent?.role === 'tool' && call.waitedFor === 'answer' ? sent.content : shown
    const earlier = this.#results.get(toolCallId)
    if (earlier) {
      // A call that was stopped can continue, or finish late.
      if (earlier.content !== content)
        this.#replaceMessages(this.#messages.map((one) => (one === earlier ? { ...earlier, content } : one)))
      return
    }
    const message: ToolMessage = { id: crypto.randomUUID(), role: 'tool', toolCallId, content, subagentRunId }
    this.#messages.push(message)
    this.#results.set(toolCallId, message)
    this.#out.push({
      type: EventType.TOOL_CALL_RESULT,
      role: 'tool',
      messageId: message.id,
      toolCallId,
      content,
      subagentRunId,
    })
  }

  /** Removes the message of a model call that brought no reply. */
  #takeBack(speaker: Speaker): void {
    const { message } = speaker
    this.#nextRound(speaker)
    if (message) this.#replaceMessages(this.#messages.filter((one) => one !== message))
  }

  #nextRound(speaker: Speaker): void {
    this.#close(speaker)
    speaker.message = undefined
  }

  #close(speaker: Speaker): void {
    const { subagentRunId, reasoningId, message, isWriting } = speaker
    if (reasoningId) {
      this.#out.push({ type: EventType.REASONING_MESSAGE_END, messageId: reasoningId, subagentRunId })
      this.#out.push({ type: EventType.REASONING_END, messageId: reasoningId, subagentRunId })
    }
    if (isWriting && message) this.#out.push({ type: EventType.TEXT_MESSAGE_END, messageId: message.id, subagentRunId })
    speaker.reasoningId = undefined
    speaker.isWriting = false
  }

  /** A snapshot is the protocol's only way to take back what was streamed. */
  #replaceMessages(messages: Message[]): void {
    this.#messages = messages
    this.#index()
    this.#out.push({ type: EventType.MESSAGES_SNAPSHOT, messages: structuredClone(messages) })
  }

  #index(): void {
    this.#callNames.clear()
    this.#results.clear()
    for (const message of this.#messages) {
      if (message.role === 'tool') this.#results.set(message.toolCallId, message)
      if (message.role !== 'assistant') continue
      for (const call of message.toolCalls ?? []) this.#callNames.set(call.id, call.function.name)
    }
  }

  #take(): AGUIEvent[] {
    const events = this.#out
    this.#out = []
    return events
  }
}
