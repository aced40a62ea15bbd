import { type ParsedElementInfo, Tokenizer, TokenParser, TokenType } from '@streamparser/json'
import type { JsonValue } from '../protocol/json.js'
import { isInexactNumber } from '../tools/exact-json.js'

/** Each character that arrives pays for copying this many members into a snapshot, which keeps the total cost linear. */
const MEMBERS_PER_CHARACTER = 32
const MAX_DEPTH = 128

type Container = Record<string | number, JsonValue>

/** As in the final output, an inexact number is a string. The length check spares reading a long one for each delta. */
class ExactTokenizer extends Tokenizer {
  protected override parseNumber(text: string): number {
    return (text.length > 400 || isInexactNumber(text) ? text : Number(text)) as number
  }
}

/** Reads a JSON object as it streams. Text before the object, such as a code fence, is skipped. */
export class PartialOutput {
  readonly #tokenizer = new ExactTokenizer({ emitPartialTokens: true })
  #state: 'before' | 'reading' | 'whole' | 'over' = 'before'
  #latest?: ParsedElementInfo
  /** The first half of a character that was split between two deltas. */
  #held = ''
  #credit = 0

  constructor() {
    const parser = new TokenParser({ emitPartialValues: true })
    // A number that is still arriving could be mistaken for a smaller one.
    this.#tokenizer.onToken = (token) => (token.partial && token.token === TokenType.NUMBER) || parser.write(token)
    parser.onValue = (element) => {
      if (element.stack.length > MAX_DEPTH) throw new Error('The output is nested too deeply.')
      if (element.stack.length === 0) this.#state = 'whole'
      // The parser keeps changing its stack.
      this.#latest = { ...element, stack: [...element.stack] }
    }
  }

  /** Adds text. Returns the object so far, unless there is nothing new to report. Later text never changes it. */
  write(delta: string): JsonValue | undefined {
    if (this.#state === 'over' || this.#state === 'whole') return undefined
    let text = this.#held + delta
    if (this.#state === 'before') {
      if (!text.includes('{')) return undefined
      text = text.slice(text.indexOf('{'))
      this.#state = 'reading'
    }
    this.#held = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : ''
    this.#credit += text.length * MEMBERS_PER_CHARACTER
    try {
      this.#tokenizer.write(this.#held ? text.slice(0, -1) : text)
    } catch {
      // Text after the object does no harm. Invalid JSON is reported when the whole answer is validated.
      if (this.#state === 'reading') this.#state = 'over'
    }
    return this.#snapshot()
  }

  /** Copies the containers that are still open. Closed ones no longer change, so snapshots share them. */
  #snapshot(): JsonValue | undefined {
    const latest = this.#latest
    if (!latest || this.#state === 'over') return undefined
    if (this.#state === 'whole') return latest.value as JsonValue
    if (this.#credit < 0) return undefined
    this.#latest = undefined
    const open = [...latest.stack.slice(1), { key: latest.key, value: latest.parent }]
    let inner = latest.value as JsonValue | undefined
    for (const { key, value: container } of open.reverse() as { key: unknown; value: Container }[]) {
      const isList = Array.isArray(container)
      this.#credit -= isList ? container.length : Object.keys(container).length * 8
      if (isList) inner = inner === undefined ? [...container] : [...container.slice(0, key as number), inner]
      else inner = inner === undefined ? { ...container } : { ...container, [key as string]: inner }
    }
    return inner
  }
}
