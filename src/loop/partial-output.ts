import { JSONParser, type ParsedElementInfo } from '@streamparser/json'
import type { JsonValue } from '../protocol/json.js'

/** Each character that arrives pays for copying this many members into a snapshot, which keeps the total cost linear. */
const MEMBERS_PER_CHARACTER = 32
const MAX_DEPTH = 128

type Container = Record<string | number, JsonValue>

/** Reads a JSON object as it streams. Text before the object, such as a code fence, is skipped. */
export class PartialOutput {
  readonly #parser = new JSONParser({ emitPartialTokens: true, emitPartialValues: true })
  #state: 'before' | 'reading' | 'whole' | 'over' = 'before'
  #latest?: ParsedElementInfo
  /** The first half of a character that was split between two deltas. */
  #held = ''
  #credit = 0

  constructor() {
    this.#parser.onValue = (element) => {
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
      this.#parser.write(this.#held ? text.slice(0, -1) : text)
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
    // A number that is still arriving could be mistaken for a smaller one.
    let inner = (latest.partial && typeof latest.value === 'number' ? undefined : latest.value) as JsonValue | undefined
    for (const { key, value } of open.reverse()) {
      const container = value as Container
      if (Array.isArray(container)) {
        this.#credit -= container.length
        inner = inner === undefined ? [...container] : [...container.slice(0, key as number), inner]
      } else {
        this.#credit -= Object.keys(container).length * 8
        inner = inner === undefined ? { ...container } : { ...container, [key as string]: inner }
      }
    }
    return inner
  }
}
