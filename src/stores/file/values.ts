// Large values are lines of the session file, so a copy of the file is a whole backup and one sync covers both.
import { isUtf8 } from 'node:buffer'
import { readSync } from 'node:fs'
import { readRange } from './io.js'

const LINE_START = '{"$value":'
const HEAD = /^\{"\$value":"([0-9a-f]{32})","previous":(\d{1,16}|null),"bytes":(\d{1,10}),"text":/
const HEAD_BYTES = 128

/** How many of the latest values an append compares a new one with, and how many more for each further one. */
const FIRST_LOOK_BACK = 256
const MORE_LOOK_BACK = 8

/** `previous` is the offset of the value before this one. */
export function valueLine(hash: string, previous: number | undefined, text: string): string {
  const json = JSON.stringify(text)
  return `${LINE_START}"${hash}","previous":${previous ?? null},"bytes":${Buffer.byteLength(json)},"text":${json}}\n`
}

export function isValueLine(line: string): boolean {
  if (line.startsWith(LINE_START)) return true
  // A tool may have reordered or spaced the fields.
  if (line.startsWith('{"type":') || !line.includes('"$value"')) return false
  try {
    return JSON.parse(line).type === undefined
  } catch {
    return false
  }
}

export function parseValueLine(line: string): [hash: string, text: string] {
  try {
    const { $value, text } = JSON.parse(line)
    if (typeof $value === 'string' && typeof text === 'string') return [$value, text]
  } catch {
    // The parser's message would quote the conversation.
  }
  throw new Error('it is not a valid large value')
}

/** The reference that replaces a value in an entry. The offset is an optimization: a full read needs only the hash. */
export const valueReference = (hash: string, offset: number): string => `${hash}_${offset}`

function readHead(
  fd: number,
  offset: number,
): { hash: string; previous?: number; from: number; to: number } | undefined {
  const buffer = Buffer.allocUnsafe(HEAD_BYTES)
  const match = HEAD.exec(buffer.toString('latin1', 0, readSync(fd, buffer, 0, HEAD_BYTES, offset)))
  if (!match) return undefined
  const [head, hash = '', previous, bytes] = match
  const from = offset + head.length
  return { hash, previous: previous === 'null' ? undefined : Number(previous), from, to: from + Number(bytes) }
}

/** Reads one value, or returns `undefined` if it is damaged or no longer where the reference says. */
export async function readValue(fd: number, reference: string): Promise<string | undefined> {
  const [hash, offset] = reference.split('_')
  const head = readHead(fd, Number(offset))
  if (!head || head.hash !== hash) return undefined
  const bytes = await readRange(fd, head.from, head.to)
  return isUtf8(bytes) ? JSON.parse(bytes.toString()) : undefined
}

/**
 * Finds the values that a file already holds, by following their chain from the last one. The search is bounded, so
 * that its cost does not grow with the session's age. A value that is further back is stored again.
 */
export class ValueFinder {
  readonly #fd: number | undefined
  readonly #offsets = new Map<string, number>()
  #next: number | undefined
  #stepsLeft = FIRST_LOOK_BACK

  constructor(fd: number | undefined, lastValue: number | undefined) {
    this.#fd = fd
    this.#next = lastValue
  }

  add(hash: string, offset: number): void {
    if (!this.#offsets.has(hash)) this.#offsets.set(hash, offset)
  }

  find(hash: string): number | undefined {
    this.#stepsLeft += MORE_LOOK_BACK
    while (!this.#offsets.has(hash) && this.#fd !== undefined && this.#next !== undefined && this.#stepsLeft > 0) {
      const head = readHead(this.#fd, this.#next)
      if (head) this.add(head.hash, this.#next)
      this.#next = head?.previous
      this.#stepsLeft--
    }
    return this.#offsets.get(hash)
  }
}
