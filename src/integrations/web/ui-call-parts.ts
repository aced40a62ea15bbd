import type { PendingCall, ToolCall } from '../../protocol/result.js'
import { toBrowserCall, type Viewer } from './browser-events.js'
import type { Chunk, Send } from './ui-chunk.js'
import type { TextParts } from './ui-text-parts.js'

const FAILURE_TEXTS: Partial<Record<ToolCall['status'], string>> = {
  denied: 'It was not answered.',
  cancelled: 'The call was cancelled.',
  unknown: 'The outcome is unknown: the call may or may not have taken effect.',
}

const QUESTION = { loopwright: { kind: 'answer' } }

/** Writes the tool parts of one message. Each call is added once, however often it is reported. */
export class CallParts {
  readonly #send: Send
  readonly #texts: TextParts
  readonly #viewer: Viewer
  /** The calls that the page has, and those of them that were sent here and have no outcome yet. */
  readonly #shown: Set<string>
  readonly #unfinished = new Set<string>()

  /** `shown` are the ids of the calls that the message already has. */
  constructor(send: Send, texts: TextParts, viewer: Viewer, shown: string[] = []) {
    this.#send = send
    this.#texts = texts
    this.#viewer = viewer
    this.#shown = new Set(shown)
  }

  /** Whether a call that was sent here has no outcome yet. */
  get hasUnfinished(): boolean {
    return this.#unfinished.size > 0
  }

  isShown(id: string): boolean {
    return this.#shown.has(id)
  }

  input(call: ToolCall): void {
    const { id, name: toolName, input, byProvider } = toBrowserCall(call, this.#viewer)
    if (call.waitedFor !== 'answer') {
      this.#announce(id, { type: 'tool-input-available', toolName, input, providerExecuted: byProvider })
    } else if (this.#announce(id, { type: 'tool-input-start', toolName })) {
      // The call has been answered, and `tool-input-available` would make the page run its tool again.
      this.#send({ type: 'tool-input-delta', toolCallId: id, inputTextDelta: JSON.stringify(input) })
    }
  }

  outcome(call: ToolCall): void {
    const { id: toolCallId, status, output = null, error } = toBrowserCall(call, this.#viewer)
    const errorText = error?.message ?? FAILURE_TEXTS[status] ?? 'The tool failed.'
    this.#unfinished.delete(toolCallId)
    if (status === 'ok') this.#send({ type: 'tool-output-available', toolCallId, output })
    else if (status === 'denied' && call.waitedFor !== 'answer') this.#send({ type: 'tool-output-denied', toolCallId })
    else this.#send({ type: 'tool-output-error', toolCallId, errorText })
  }

  /** Shows a call that waits. If it is `forUser`, the page is asked to answer or approve it. */
  wait({ id, kind, name: toolName, input, forUser }: PendingCall & { forUser: boolean }): void {
    const providerMetadata = forUser && kind === 'answer' ? QUESTION : undefined
    this.#announce(id, { type: 'tool-input-available', toolName, input, providerMetadata })
    if (forUser && kind === 'approval') this.#send({ type: 'tool-approval-request', approvalId: id, toolCallId: id })
  }

  /** Adds a call to the message, unless the page has it. */
  #announce(toolCallId: string, chunk: Chunk): boolean {
    if (this.#shown.has(toolCallId)) return false
    this.#shown.add(toolCallId)
    this.#unfinished.add(toolCallId)
    this.#texts.endPart()
    this.#send({ ...chunk, toolCallId })
    return true
  }
}
