import type { AgentEvent, RunStream } from '../../protocol/events.js'
import type { PendingCall, RunResult, StopReason, ToolCall } from '../../protocol/result.js'
import { type BrowserResult, type BrowserToolCall, toBrowserCall, toBrowserEvent } from './browser-events.js'
import { type EventFormat, frame, respond, type WebResponseOptions } from './event-stream.js'

const FINISH_REASONS: Partial<Record<StopReason, string>> = {
  completed: 'stop',
  paused: 'tool-calls',
  truncated: 'length',
  refused: 'content-filter',
}

const FAILURE_TEXTS: Partial<Record<ToolCall['status'], string>> = {
  cancelled: 'The call was cancelled.',
  unknown: 'The outcome is unknown: the call may or may not have taken effect.',
}

/**
 * A run in the AI SDK's UI message stream protocol, for `useChat`: text, tool calls and approvals. Tool output,
 * reasoning and error details stay on the server unless you ask for them. When the client goes away the run is aborted.
 */
export function toUIMessageResponse(stream: RunStream, options: WebResponseOptions = {}): Response {
  return respond('toUIMessageResponse', stream, options, new UIMessageFormat(options))
}

/** Writes one run as the chunks of one assistant message. A resumed run goes on in the message that paused. */
class UIMessageFormat implements EventFormat {
  readonly headers = { 'x-vercel-ai-ui-message-stream': 'v1' }
  readonly #options: WebResponseOptions
  #unsent = frame({ type: 'start' })
  #started = false
  #inStep = false
  #openPart?: 'text' | 'reasoning'
  #parts = 0
  /** The text of the latest round, as far as it was sent. */
  #text = ''
  /** The text of every step. An answer may span steps, or follow commentary. */
  #allText = ''

  constructor(options: WebResponseOptions) {
    this.#options = options
  }

  encode(raw: AgentEvent): string {
    // A sub-agent is one tool call to the chat.
    const event = raw.parentCallId ? undefined : toBrowserEvent(raw, this.#options)
    switch (event?.type) {
      case 'runStart':
        this.#started = true
        break
      case 'modelStart':
        this.#startStep()
        break
      case 'modelRetry':
        this.#endPart()
        this.#text = ''
        break
      case 'textDelta':
        if (this.#started) this.#delta('text', event.text)
        break
      case 'reasoningDelta':
        this.#delta('reasoning', event.text)
        break
      case 'toolStart':
        this.#input(event.call)
        break
      case 'toolProgress': {
        const data = { toolCallId: event.callId, progress: event.data }
        this.#send({ type: 'data-tool-progress', data, transient: true })
        break
      }
      case 'toolEnd':
        this.#outcome(event.call)
        break
      case 'runEnd':
        if (!this.#started && 'result' in raw) this.#replayCalls(raw.result)
        this.#finish(event.result)
    }
    const text = this.#unsent
    this.#unsent = ''
    return text
  }

  #send(chunk: object): void {
    this.#unsent += frame(chunk)
  }

  #delta(type: 'text' | 'reasoning', delta: string): void {
    if (this.#openPart !== type) {
      this.#endPart()
      this.#openPart = type
      this.#send({ type: `${type}-start`, id: String(++this.#parts) })
    }
    if (type === 'text') this.#text += delta
    if (type === 'text') this.#allText += delta
    this.#send({ type: `${type}-delta`, id: String(this.#parts), delta })
  }

  #endPart(): void {
    if (this.#openPart) this.#send({ type: `${this.#openPart}-end`, id: String(this.#parts) })
    this.#openPart = undefined
  }

  #endStep(): void {
    this.#endPart()
    if (this.#inStep) this.#send({ type: 'finish-step' })
  }

  #startStep(): void {
    this.#endStep()
    this.#inStep = true
    this.#text = ''
    this.#send({ type: 'start-step' })
  }

  #input({ id, name, input }: Pick<PendingCall, 'id' | 'name' | 'input'>): void {
    this.#endPart()
    this.#send({ type: 'tool-input-available', toolCallId: id, toolName: name, input })
  }

  #outcome({ id: toolCallId, status, output = null, error }: BrowserToolCall): void {
    const errorText = error?.message ?? FAILURE_TEXTS[status] ?? 'The tool failed.'
    if (status === 'ok') this.#send({ type: 'tool-output-available', toolCallId, output })
    else if (status === 'denied') this.#send({ type: 'tool-output-denied', toolCallId })
    else this.#send({ type: 'tool-output-error', toolCallId, errorText })
  }

  /** A request that came again has only a result. The client already has the calls from before the last approval. */
  #replayCalls({ toolCalls, pauses }: RunResult): void {
    const pause = pauses.findLast(({ reason }) => reason === 'approval')
    const since = pause ? pause.startedAt + pause.durationMs : 0
    for (const call of toolCalls) {
      if (call.status === 'pending' || call.startedAt < since) continue
      this.#input(call)
      this.#outcome(toBrowserCall(call, this.#options))
    }
  }

  #finish({ text, stopReason, pending, error }: BrowserResult): void {
    // The fallback reply, and what a run middleware makes of the answer, come only with the result.
    if (text && !(this.#text && this.#allText.endsWith(text)) && stopReason !== 'failed') {
      if (!this.#text || !text.startsWith(this.#text)) this.#startStep()
      this.#delta('text', text.slice(this.#text.length))
    }
    for (const call of pending) {
      this.#input(call)
      this.#send({ type: 'tool-approval-request', approvalId: call.id, toolCallId: call.id })
    }
    this.#endStep()
    if (stopReason === 'failed') this.#send({ type: 'error', errorText: error?.message ?? text })
    else if (stopReason === 'aborted') this.#send({ type: 'abort' })
    else this.#send({ type: 'finish', finishReason: FINISH_REASONS[stopReason] ?? 'other' })
    this.#unsent += 'data: [DONE]\n\n'
  }
}
