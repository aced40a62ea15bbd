import type { EventBody, EventOrigin } from '../../protocol/events.js'
import type { Source } from '../../protocol/messages.js'
import type { PendingCall, RunResult, StopReason, ToolCall } from '../../protocol/result.js'
import { fingerprint } from '../../support/text.js'
import {
  type BrowserResult,
  callsOf,
  isAskedOfUser,
  toBrowserEvent,
  toBrowserResult,
  type Viewer,
} from './browser-events.js'
import { CallParts } from './ui-call-parts.js'
import type { Chunk, Send } from './ui-chunk.js'
import { TextParts } from './ui-text-parts.js'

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

/** Writes one run as the chunks of one assistant message, whose id is the `runId`. */
export class UIMessageWriter {
  readonly #page: Page
  readonly #chunks: Chunk[] = []
  readonly #send: Send = (chunk) => void this.#chunks.push(chunk)
  readonly #texts = new TextParts(this.#send)
  readonly #calls: CallParts
  #opened = false
  #started = false
  /** The run is read from its start, and has not yet come to what the page lacks. */
  #catchingUp = false
  #inStep = false
  #stepHasCalls = false
  /** The last typed output that was sent before it was complete. */
  #partial?: unknown

  constructor(page: Page) {
    this.#page = page
    this.#calls = new CallParts(this.#send, this.#texts, page, page.continues?.calls)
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
      if (raw.type === 'toolEnd') this.#calls.outcome(raw.call)
      return
    }
    if (raw.type === 'modelEnd') this.#texts.keepAttempt()
    const event = raw.parentCallId ? undefined : toBrowserEvent(raw, this.#page)
    if (event?.type === 'modelStart') {
      this.#startStep()
      this.#texts.startAttempt()
    } else if (event?.type === 'modelRetry') {
      this.#texts.discardAttempt()
      this.#texts.startAttempt()
    } else if (event?.type === 'textDelta' && this.#started) this.#texts.write('text', event.text, event.commentary)
    else if (event?.type === 'reasoningDelta') this.#texts.write('reasoning', event.text)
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

  /** Takes back what streamed but was not stored. A reload would not show it, and the model does not know that it said it. */
  #discardUnstored(result: RunResult): void {
    this.#texts.discardUnstored(result)
    // A part cannot be removed, and a page that reads an object's fields would fail on `null`.
    if (this.#partial instanceof Object && result.output === undefined)
      this.#send({ type: 'data-output', id: 'output', data: Array.isArray(this.#partial) ? [] : {} })
  }

  #endStep(): void {
    this.#texts.endStep()
    if (this.#inStep) this.#send({ type: 'finish-step' })
  }

  #startStep(): void {
    this.#endStep()
    this.#inStep = true
    this.#stepHasCalls = false
    this.#send({ type: 'start-step' })
  }

  #source({ url, title, citedText }: Source): void {
    const sourceId = fingerprint(JSON.stringify([url, title, citedText]))
    const source = { sourceId, providerMetadata: citedText ? { loopwright: { citedText } } : undefined }
    // A page makes a link of a `source-url`, so no other scheme may pass as one.
    if (url && /^https?:\/\//i.test(url)) this.#send({ type: 'source-url', ...source, url, title })
    else this.#send({ type: 'source-document', ...source, mediaType: 'text/plain', title: title ?? 'Document' })
  }

  #input(call: ToolCall): void {
    this.#stepHasCalls ||= !call.byProvider
    this.#calls.input(call)
  }

  /** Sends the calls that had no events: a provider's own in an attached run, and all in a request that came again. */
  #missedCalls({ toolCalls, pauses }: RunResult): void {
    // The page already has the calls from before the last approval.
    const pause = pauses.findLast(({ reason }) => reason === 'approval')
    const since = pause && !this.#started ? pause.startedAt + pause.durationMs : 0
    for (const call of toolCalls) {
      const isMissing = !this.#started || (call.byProvider && this.#page.metadata && !this.#calls.isShown(call.id))
      if (!isMissing || call.status === 'pending' || call.startedAt < since) continue
      this.#input(call)
      this.#calls.outcome(call)
    }
  }

  /** Sends what waits. `useChat` replies by itself only once every call of the last step is settled, so the user's come last. */
  #waits(result: RunResult, visible: BrowserResult): ChatMetadata['pending'] {
    const { mayDecide = isAskedOfUser } = this.#page
    const own = callsOf(result)
    const waits = result.pending
      .map((call, index) => ({ ...(visible.pending[index] as PendingCall), forUser: mayDecide(call) }))
      .filter(({ id, forUser }) => forUser || own.has(id))
    const users = waits.filter(({ forUser }) => forUser)
    for (const call of waits) if (!call.forUser) this.#calls.wait(call)
    const hasOpenCalls = this.#calls.hasUnfinished || (!!this.#page.continues && !this.#inStep)
    // If the page's last step still holds a call for the user, a new step would hide that call from `useChat`.
    if (hasOpenCalls && users.length && !users.some(({ id }) => this.#calls.isShown(id))) this.#startStep()
    for (const call of users) this.#calls.wait(call)
    return waits.map(({ id, kind, name, answerSchema, forUser }) => ({ id, kind, name, answerSchema, forUser }))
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
      if (call.status !== 'pending' && this.#page.continues?.open.includes(call.id)) this.#calls.outcome(call)
    if (!this.#started) for (const source of visible.sources ?? []) this.#source(source)
    // The fallback reply, and what a run middleware makes of the answer, come only with the result.
    if (text && !this.#texts.endsWith(text) && stopReason !== 'failed') {
      if (!this.#texts.stepText || !text.startsWith(this.#texts.stepText)) this.#startStep()
      this.#texts.write('text', text.slice(this.#texts.stepText.length))
    }
    if (output !== undefined && output !== text) this.#send({ type: 'data-output', id: 'output', data: output })
    const { metadata } = this.#page
    const errorText = error?.message ?? text
    // `useChat` forgets its `error` at the next message, so a chat that can be loaded again keeps it in the reply.
    if (metadata && stopReason === 'failed' && errorText) {
      this.#texts.endPart()
      this.#texts.write('text', errorText)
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
