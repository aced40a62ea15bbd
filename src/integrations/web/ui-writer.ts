import type { EventBody, EventOrigin } from '../../protocol/events.js'
import { type Source, textOf } from '../../protocol/messages.js'
import type { PendingCall, RunResult, StopReason, ToolCall } from '../../protocol/result.js'
import { fingerprint } from '../../support/text.js'
import {
  type BrowserResult,
  callsOf,
  isAskedOfUser,
  toBrowserCall,
  toBrowserEvent,
  toBrowserResult,
  type Viewer,
} from './browser-events.js'

/** One chunk of the AI SDK's UI message stream protocol. */
export type Chunk = { type: string } & Record<string, unknown>

/** An event, with as much of its origin as a message needs. */
export type MessageEvent = EventBody & Pick<EventOrigin, 'runId' | 'parentCallId'>

/** The `metadata` of an assistant's message from `chatHandler` or `toUIMessages`. */
export interface ChatMetadata {
  stopReason: StopReason
  /** The calls in this message that wait. Those that are not `forUser` wait for staff or a webhook. */
  pending: (Pick<PendingCall, 'id' | 'kind' | 'name' | 'answerSchema'> & { forUser: boolean })[]
}

/** What a writer knows of the page. */
export interface Page extends Viewer {
  /** Whether to send `ChatMetadata`. A page with a metadata schema of its own would refuse it. */
  metadata?: boolean
  /** The page adds to a message that it has: the calls in it, those that it shows as open, and those that it has just replied to. */
  continues?: { calls: string[]; open: string[]; replied: string[] }
}

const FINISH_REASONS: Partial<Record<StopReason, string>> = {
  completed: 'stop',
  paused: 'tool-calls',
  truncated: 'length',
  refused: 'content-filter',
}

const FAILURE_TEXTS: Partial<Record<ToolCall['status'], string>> = {
  denied: 'It was not answered.',
  cancelled: 'The call was cancelled.',
  unknown: 'The outcome is unknown: the call may or may not have taken effect.',
}

const QUESTION = { loopwright: { kind: 'answer' } }
/** The protocol of `ai` 6 cannot take text back, so the text of an attempt that brought no reply is marked. */
const DISCARDED = { loopwright: { discarded: true } }
const COMMENTARY = { loopwright: { commentary: true } }

/** Writes one run as the chunks of one assistant message, whose id is the `runId`. */
export class UIMessageWriter {
  readonly #page: Page
  #chunks: Chunk[] = []
  #opened = false
  #started = false
  /** The run is read from its start, and has not yet come to what the page lacks. */
  #catchingUp = false
  #inStep = false
  #stepHasCalls = false
  #openPart?: { type: 'text' | 'reasoning'; commentary?: true }
  #parts = 0
  /** Set from a model call's start until its reply is stored: the ids of its earlier text parts, which may yet be discarded. */
  #unsettledTexts?: string[]
  /** The last typed output that was sent before it was complete. */
  #partial?: unknown
  /** The text of the latest round, as far as it was sent. */
  #text = ''
  /** The text of every step. An answer may span steps, or follow commentary. */
  #allText = ''
  /** The calls that the page has, and those of them that were sent here and have no outcome yet. */
  readonly #shown: Set<string>
  readonly #unfinished = new Set<string>()

  constructor(page: Page) {
    this.#page = page
    this.#shown = new Set(page.continues?.calls)
  }

  write(event: MessageEvent): Chunk[] {
    const { continues } = this.#page
    if (!this.#opened) {
      this.#opened = true
      this.#catchingUp = !!continues && event.type === 'runStart' && !event.resumed
      this.#send({ type: 'start', messageId: continues ? undefined : event.runId })
    }
    if (event.type === 'runStart') this.#started = true
    if (event.type === 'toolStart' && continues?.replied.includes(event.call.id)) this.#catchingUp = false
    if (event.type === 'runEnd') this.#finish(event.result)
    else if (!this.#catchingUp) this.#writeEvent(event)
    return this.#chunks.splice(0)
  }

  #writeEvent(raw: MessageEvent): void {
    if (raw.type === 'toolStart' || raw.type === 'toolEnd') {
      // A sub-agent is one tool call to the chat. Only the calls in it that wait are shown beside it.
      if (raw.parentCallId && !raw.call.waitedFor) return
      this.#input(raw.call)
      if (raw.type === 'toolEnd') this.#outcome(raw.call)
      return
    }
    if (raw.type === 'modelEnd') this.#settleTexts()
    const event = raw.parentCallId ? undefined : toBrowserEvent(raw, this.#page)
    if (event?.type === 'modelStart') {
      this.#startStep()
      this.#unsettledTexts = []
    } else if (event?.type === 'modelRetry') {
      this.#discardAttempt()
      this.#unsettledTexts = []
    } else if (event?.type === 'textDelta' && this.#started) this.#delta('text', event.text, event.commentary)
    else if (event?.type === 'reasoningDelta') this.#delta('reasoning', event.text)
    else if (event?.type === 'outputDelta') {
      this.#partial = event.partial
      this.#send({ type: 'data-output', id: 'output', data: event.partial })
    } else if (event?.type === 'source') this.#source(event)
    else if (event?.type === 'steered') this.#send({ type: 'data-steered', data: { text: event.text } })
    else if (event?.type === 'handoff') this.#send({ type: 'data-handoff', data: { from: event.from, to: event.to } })
    else if (event?.type === 'toolProgress') {
      const data = { toolCallId: event.callId, progress: event.data }
      this.#send({ type: 'data-tool-progress', data, transient: true })
    }
  }

  #send(chunk: Chunk): void {
    this.#chunks.push(chunk)
  }

  #delta(type: 'text' | 'reasoning', delta: string, commentary?: true): void {
    if (this.#openPart?.type !== type || this.#openPart.commentary !== commentary) {
      this.#endPart()
      this.#openPart = { type, commentary }
      this.#send({ type: `${type}-start`, id: String(++this.#parts), providerMetadata: commentary && COMMENTARY })
    }
    if (type === 'text') this.#text += delta
    if (type === 'text') this.#allText += delta
    this.#send({ type: `${type}-delta`, id: String(this.#parts), delta })
  }

  #endPart(providerMetadata?: object): void {
    const id = String(this.#parts)
    // A part can be marked only as it ends.
    if (this.#openPart?.type === 'text' && this.#unsettledTexts) this.#unsettledTexts.push(id)
    else if (this.#openPart) this.#send({ type: `${this.#openPart.type}-end`, id, providerMetadata })
    this.#openPart = undefined
  }

  #settleTexts(providerMetadata?: object): void {
    for (const id of this.#unsettledTexts ?? []) this.#send({ type: 'text-end', id, providerMetadata })
    this.#unsettledTexts = undefined
  }

  #discardAttempt(): void {
    this.#settleTexts(DISCARDED)
    this.#endPart(DISCARDED)
    this.#text = ''
  }

  /** Takes back what streamed but was not stored. A reload would not show it, and the model does not know that it said it. */
  #discardUnstored({ messages, output }: RunResult): void {
    const last = messages.at(-1)
    const isStored = last?.role === 'assistant' && textOf(last.content).startsWith(this.#text)
    if (this.#unsettledTexts && !isStored) this.#discardAttempt()
    // A part cannot be removed, and a page that reads an object's fields would fail on `null`.
    if (this.#partial instanceof Object && output === undefined)
      this.#send({ type: 'data-output', id: 'output', data: Array.isArray(this.#partial) ? [] : {} })
  }

  #endStep(): void {
    this.#settleTexts()
    this.#endPart()
    if (this.#inStep) this.#send({ type: 'finish-step' })
  }

  #startStep(): void {
    this.#endStep()
    this.#inStep = true
    this.#stepHasCalls = false
    this.#text = ''
    this.#send({ type: 'start-step' })
  }

  #source({ url, title, citedText }: Source): void {
    const sourceId = fingerprint(JSON.stringify([url, title, citedText]))
    const source = { sourceId, providerMetadata: citedText ? { loopwright: { citedText } } : undefined }
    // A page makes a link of a `source-url`, so no other scheme may pass as one.
    if (url && /^https?:\/\//i.test(url)) this.#send({ type: 'source-url', ...source, url, title })
    else this.#send({ type: 'source-document', ...source, mediaType: 'text/plain', title: title ?? 'Document' })
  }

  /** Adds a call to the message, unless the page has it. */
  #announce(toolCallId: string, chunk: Chunk): boolean {
    if (this.#shown.has(toolCallId)) return false
    this.#shown.add(toolCallId)
    this.#unfinished.add(toolCallId)
    this.#endPart()
    this.#send({ ...chunk, toolCallId })
    return true
  }

  #input(call: ToolCall): void {
    const { id, name: toolName, input, byProvider } = toBrowserCall(call, this.#page)
    this.#stepHasCalls ||= !byProvider
    if (call.waitedFor !== 'answer') {
      this.#announce(id, { type: 'tool-input-available', toolName, input, providerExecuted: byProvider })
    } else if (this.#announce(id, { type: 'tool-input-start', toolName })) {
      // The call has been answered, and `tool-input-available` would make the page run its tool again.
      this.#send({ type: 'tool-input-delta', toolCallId: id, inputTextDelta: JSON.stringify(input) })
    }
  }

  #outcome(call: ToolCall): void {
    const { id: toolCallId, status, output = null, error } = toBrowserCall(call, this.#page)
    const errorText = error?.message ?? FAILURE_TEXTS[status] ?? 'The tool failed.'
    this.#unfinished.delete(toolCallId)
    if (status === 'ok') this.#send({ type: 'tool-output-available', toolCallId, output })
    else if (status === 'denied' && call.waitedFor !== 'answer') this.#send({ type: 'tool-output-denied', toolCallId })
    else this.#send({ type: 'tool-output-error', toolCallId, errorText })
  }

  /** Sends the calls that had no events: a provider's own in an attached run, and all in a request that came again. */
  #missedCalls({ toolCalls, pauses }: RunResult): void {
    // The page already has the calls from before the last approval.
    const pause = pauses.findLast(({ reason }) => reason === 'approval')
    const since = pause && !this.#started ? pause.startedAt + pause.durationMs : 0
    for (const call of toolCalls) {
      const isMissing = !this.#started || (call.byProvider && this.#page.metadata && !this.#shown.has(call.id))
      if (!isMissing || call.status === 'pending' || call.startedAt < since) continue
      this.#input(call)
      this.#outcome(call)
    }
  }

  /** Sends what waits. `useChat` replies by itself only once every call of the last step is settled, so the user's come last. */
  #waits(result: RunResult, visible: BrowserResult): ChatMetadata['pending'] {
    const { mayDecide = isAskedOfUser } = this.#page
    const own = callsOf(result)
    const waits = result.pending
      .map((call, index) => ({ ...(visible.pending[index] as PendingCall), forUser: mayDecide(call) }))
      .filter(({ id, forUser }) => forUser || own.has(id))
    const announce = ({ id, name, input }: PendingCall, providerMetadata?: object): void =>
      void this.#announce(id, { type: 'tool-input-available', toolName: name, input, providerMetadata })

    const users = waits.filter(({ forUser }) => forUser)
    for (const call of waits) if (!call.forUser) announce(call)
    const hasOpenCalls = this.#unfinished.size > 0 || (!!this.#page.continues && !this.#inStep)
    if (users.some(({ id }) => !this.#shown.has(id)) && hasOpenCalls && !this.#stepHasWaits(users)) this.#startStep()
    for (const call of users) {
      announce(call, call.kind === 'answer' ? QUESTION : undefined)
      if (call.kind === 'approval')
        this.#send({ type: 'tool-approval-request', approvalId: call.id, toolCallId: call.id })
    }
    return waits.map(({ id, kind, name, answerSchema, forUser }) => ({ id, kind, name, answerSchema, forUser }))
  }

  /** Whether the page's last step still holds a call for the user, which a new step would hide from `useChat`. */
  #stepHasWaits(users: PendingCall[]): boolean {
    return users.some(({ id }) => this.#shown.has(id))
  }

  /** Whether the page's replies all went to background sub-agents. The result is then a turn that the page already has. */
  #repliedToBackground(result: RunResult): boolean {
    const { continues } = this.#page
    // A refused reply has a result with no messages.
    if (!continues || this.#started || !result.messages.length) return false
    return !continues.replied.some((id) => callsOf(result).has(id))
  }

  #finish(result: RunResult): void {
    const visible = toBrowserResult(result, this.#page)
    if (this.#repliedToBackground(result)) {
      const pending = this.#waits(result, visible)
      // Without a new step, `sendAutomaticallyWhen` would post the replies again.
      if (!pending.some(({ forUser }) => forUser)) this.#startStep()
      this.#endStep()
      this.#send({ type: 'finish', messageMetadata: { pending } })
      return
    }
    const { text, output, stopReason, error } = visible
    this.#discardUnstored(result)
    this.#missedCalls(result)
    // Someone else may have decided a call since the page got it.
    for (const call of callsOf(result).values())
      if (call.status !== 'pending' && this.#page.continues?.open.includes(call.id)) this.#outcome(call)
    if (!this.#started) for (const source of visible.sources ?? []) this.#source(source)
    // The fallback reply, and what a run middleware makes of the answer, come only with the result.
    if (text && !(this.#text && this.#allText.endsWith(text)) && stopReason !== 'failed') {
      if (!this.#text || !text.startsWith(this.#text)) this.#startStep()
      this.#delta('text', text.slice(this.#text.length))
    }
    if (output !== undefined && output !== text) this.#send({ type: 'data-output', id: 'output', data: output })
    const { metadata } = this.#page
    const errorText = error?.message ?? text
    // `useChat` forgets its `error` at the next message, so a chat that can be loaded again keeps it in the reply.
    if (metadata && stopReason === 'failed' && errorText) {
      this.#endPart()
      this.#delta('text', errorText)
    }
    const pending = this.#waits(result, visible)
    // With `sendAutomaticallyWhen`, a page would post again if the last step ended in tool results.
    if (metadata && this.#stepHasCalls && !pending.some(({ forUser }) => forUser)) this.#startStep()
    this.#endStep()
    if (metadata) this.#send({ type: 'message-metadata', messageMetadata: { stopReason, pending } })
    if (stopReason === 'failed') this.#send({ type: 'error', errorText })
    else if (stopReason === 'aborted') this.#send({ type: 'abort' })
    else this.#send({ type: 'finish', finishReason: FINISH_REASONS[stopReason] ?? 'other' })
  }
}
