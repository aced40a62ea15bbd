import type { RunResult } from '../../protocol/result.js'
import { isTextStored } from '../http/client-text.js'
import type { Send } from './ui-chunk.js'

/** The protocol of `ai` 6 cannot take text back, so the text of an attempt that brought no reply is marked. */
const DISCARDED = { loopwright: { discarded: true } }
const COMMENTARY = { loopwright: { commentary: true } }

/** Writes the text and reasoning parts of one message, and marks the text that was never stored. */
export class TextParts {
  readonly #send: Send
  #open?: { type: 'text' | 'reasoning'; commentary?: true }
  #count = 0
  /** Set from a model call's start until its reply is stored: the ids of its earlier text parts, which may yet be discarded. */
  #unsettled?: string[]
  #stepText = ''
  /** The text of every step. An answer may span steps, or follow commentary. */
  #allText = ''

  constructor(send: Send) {
    this.#send = send
  }

  /** The text of the latest step, as far as it was sent. */
  get stepText(): string {
    return this.#stepText
  }

  /** Whether the latest step has text, and all that was sent ends with `text`. */
  endsWith(text: string): boolean {
    return !!this.#stepText && this.#allText.endsWith(text)
  }

  /** Adds to the open part, or starts one if that is of another kind. */
  write(type: 'text' | 'reasoning', delta: string, commentary?: true): void {
    if (this.#open?.type !== type || this.#open.commentary !== commentary) {
      this.endPart()
      this.#open = { type, commentary }
      this.#send({ type: `${type}-start`, id: String(++this.#count), providerMetadata: commentary && COMMENTARY })
    }
    if (type === 'text') {
      this.#stepText += delta
      this.#allText += delta
    }
    this.#send({ type: `${type}-delta`, id: String(this.#count), delta })
  }

  endPart(providerMetadata?: object): void {
    const id = String(this.#count)
    // A part can be marked only as it ends.
    if (this.#open?.type === 'text' && this.#unsettled) this.#unsettled.push(id)
    else if (this.#open) this.#send({ type: `${this.#open.type}-end`, id, providerMetadata })
    this.#open = undefined
  }

  endStep(): void {
    this.keepAttempt()
    this.endPart()
    this.#stepText = ''
  }

  /** Begins an attempt at a model call, whose text is later kept or discarded. */
  startAttempt(): void {
    this.#unsettled = []
  }

  keepAttempt(): void {
    this.#settle()
  }

  discardAttempt(): void {
    this.#settle(DISCARDED)
    this.endPart(DISCARDED)
    this.#stepText = ''
  }

  /** Discards the attempt in which a run ended, unless its text was stored. */
  discardUnstored(result: RunResult): void {
    if (this.#unsettled && !isTextStored(this.#stepText, result)) this.discardAttempt()
  }

  #settle(providerMetadata?: object): void {
    for (const id of this.#unsettled ?? []) this.#send({ type: 'text-end', id, providerMetadata })
    this.#unsettled = undefined
  }
}
