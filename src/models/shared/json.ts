const encoder = new TextEncoder()
const ESCAPES = /\\\\|\\ud[89a-f][0-9a-f]{2}/g

/** JSON with no lone surrogate, which providers refuse. `JSON.stringify` escapes those, and no whole character. */
export function toJson(value: unknown): string {
  const json = JSON.stringify(value)
  return json.includes('\\ud') ? json.replace(ESCAPES, (found) => (found.length > 2 ? '\ufffd' : found)) : json
}

/**
 * Some items of a JSON list. They are serialised on first use, in the form that the transport takes: text for `fetch`,
 * bytes for undici and Bedrock. Converting a long history from one to the other would cost more than sending it.
 */
export class JsonItems {
  #text?: string
  #bytes?: Uint8Array

  constructor(readonly items: readonly unknown[]) {}

  get text(): string {
    this.#text ??= toJson(this.items).slice(1, -1)
    return this.#text
  }

  get bytes(): Uint8Array {
    this.#bytes ??= encoder.encode(toJson(this.items).slice(1, -1))
    return this.#bytes
  }
}

/** Removes the character before it, which must be ASCII. */
const BACKSPACE = '\b'
const COMMA = ','.charCodeAt(0)
const MAX_BYTES_PER_CHARACTER = 3

/** Assembles a JSON object from parts that were serialised earlier, so that a request costs one copy of them. */
export class JsonBody {
  readonly #parts: (JsonItems | string)[] = ['{']
  #listIsEmpty = false
  /** The fields that `end` added. */
  lastFields: Record<string, unknown> = {}

  /** Adds JSON text as it is. After a `[`, the next item gets no comma. */
  syntax(text: string): this {
    this.#listIsEmpty = text.endsWith('[')
    this.#parts.push(text)
    return this
  }

  /** Adds to the open list. */
  items(list: JsonItems): this {
    if (list.items.length === 0) return this
    if (!this.#listIsEmpty) this.#parts.push(',')
    this.#parts.push(list)
    this.#listIsEmpty = false
    return this
  }

  /** Replaces the last character, a comma or a closing bracket, with some JSON text. */
  replaceLast(text: string): this {
    return this.syntax(BACKSPACE).syntax(text)
  }

  /** Adds a field, and a comma. */
  field(name: string, value: unknown): this {
    return this.syntax(`"${name}":${toJson(value)},`)
  }

  /** Adds a field that holds a list, and a comma. With no items it adds nothing. */
  list(name: string, lists: readonly JsonItems[]): this {
    if (lists.length === 0) return this
    this.syntax(`"${name}":[`)
    for (const list of lists) this.items(list)
    return this.syntax('],')
  }

  /** Adds the last fields. They go last so that changing them does not change the cacheable prefix. */
  end(fields: Record<string, unknown>): this {
    this.lastFields = fields
    const rest = toJson(fields).slice(1)
    return rest === '}' ? this.replaceLast(rest) : this.syntax(rest)
  }

  text(): string {
    const texts: string[] = []
    for (const part of this.#parts) {
      if (part === BACKSPACE) texts.push((texts.pop() as string).slice(0, -1))
      else texts.push(typeof part === 'string' ? part : part.text)
    }
    return texts.join('')
  }

  bytes(): Uint8Array {
    let room = 0
    for (const part of this.#parts) {
      room += typeof part === 'string' ? part.length * MAX_BYTES_PER_CHARACTER : part.bytes.length
    }
    const body = new Uint8Array(room)
    let at = 0
    for (const part of this.#parts) {
      if (typeof part !== 'string') {
        body.set(part.bytes, at)
        at += part.bytes.length
      } else if (part === ',') body[at++] = COMMA
      else if (part === BACKSPACE) at--
      else at += encoder.encodeInto(part, body.subarray(at)).written
    }
    return body.subarray(0, at)
  }
}
