const encoder = new TextEncoder()
const ESCAPES = /\\\\|\\ud[89a-f][0-9a-f]{2}/g

/** JSON with no lone surrogate, which providers refuse. `JSON.stringify` escapes those, and no whole character. */
export function toJson(value: unknown): string {
  const json = JSON.stringify(value)
  return json.includes('\\ud') ? json.replace(ESCAPES, (found) => (found.length > 2 ? '\ufffd' : found)) : json
}

/** Some items of a JSON list as bytes, each after a comma, ready for `JsonBody.items`. */
export function itemBytes(items: readonly unknown[]): Uint8Array {
  return encoder.encode(items.map((item) => `,${toJson(item)}`).join(''))
}

/** Assembles a JSON object from parts that were serialised earlier, so that a request costs one copy of its bytes. */
export class JsonBody {
  readonly #parts: (Uint8Array | string)[] = ['{']
  #size = 1
  #listIsEmpty = false

  /** Adds ASCII syntax as it is. After a `[`, the next item gets no comma. */
  syntax(text: string): this {
    this.#listIsEmpty = text.endsWith('[')
    return this.#add(text)
  }

  /** Adds the result of `itemBytes` to the open list. */
  items(bytes: Uint8Array): this {
    if (bytes.length === 0) return this
    this.#add(this.#listIsEmpty ? bytes.subarray(1) : bytes)
    this.#listIsEmpty = false
    return this
  }

  /** Adds a field, and a comma. */
  field(name: string, value: unknown): this {
    return this.#add(encoder.encode(`"${name}":${toJson(value)},`))
  }

  /** Adds a field that holds a list, and a comma. With no items it adds nothing. */
  list(name: string, items: readonly Uint8Array[]): this {
    if (items.length === 0) return this
    this.syntax(`"${name}":[`)
    for (const bytes of items) this.items(bytes)
    return this.syntax('],')
  }

  /**
   * Adds the last fields and returns the body. They go last so that changing them does not change the cacheable prefix.
   */
  end(fields: object): Uint8Array {
    const rest = toJson(fields).slice(1)
    const dangling = rest === '}' ? 1 : 0
    const tail = encoder.encode(rest)
    const body = new Uint8Array(this.#size - dangling + tail.length)
    let at = 0
    for (const part of this.#parts) {
      if (typeof part !== 'string') body.set(part, at)
      else for (let index = 0; index < part.length; index++) body[at + index] = part.charCodeAt(index)
      at += part.length
    }
    body.set(tail, at - dangling)
    return body
  }

  #add(part: Uint8Array | string): this {
    this.#parts.push(part)
    this.#size += part.length
    return this
  }
}
