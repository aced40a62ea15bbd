import { bytesFromBase64 } from '../../index.js'

/** Up to this many vectors, a search compares the query with each one exactly. */
const EXACT_SIZE = 10_000
/** Above that, it compares exactly only the vectors whose bit signatures are nearest: at least this many. */
const CANDIDATES = 2_000

/** Scales a vector to signed bytes. That keeps its direction, which is all that cosine similarity uses. */
export function quantize(vector: ArrayLike<number>): Int8Array {
  const values = Array.from(vector)
  const largest = values.reduce((most, value) => Math.max(most, Math.abs(value)), 0) || 1
  return Int8Array.from(values, (value) => Math.round((value / largest) * 127))
}

/** A quantized vector as base64. */
export const encodeVector = (vector: Int8Array): string => btoa(String.fromCharCode(...new Uint8Array(vector)))

function dot(a: Int8Array, b: Int8Array): number {
  let sum = 0
  for (let at = 0; at < a.length; at++) sum += (a[at] as number) * (b[at] as number)
  return sum
}

function countBits(word: number): number {
  const pairs = word - ((word >>> 1) & 0x55555555)
  const nibbles = (pairs & 0x33333333) + ((pairs >>> 2) & 0x33333333)
  return Math.imul((nibbles + (nibbles >>> 4)) & 0x0f0f0f0f, 0x01010101) >>> 24
}

interface Row {
  id: string
  vector: Int8Array
  length: number
}

const rowOf = (id: string, vector: Int8Array): Row => ({ id, vector, length: Math.sqrt(dot(vector, vector)) || 1 })

/** Finds the nearest vectors by cosine similarity. */
export class VectorIndex {
  readonly dimensions: number
  /** A deleted row leaves a gap, so that the signatures keep their places. */
  readonly #rows: (Row | undefined)[] = []
  readonly #numbers = new Map<string, number>()
  /** A signature has one bit for each dimension: whether the value is above the mean of that dimension. */
  #means: Float64Array | undefined
  #signatures = new Int32Array(0)
  #signedRows = 0
  readonly #wordsPerRow: number

  constructor(dimensions: number) {
    this.dimensions = dimensions
    this.#wordsPerRow = Math.ceil(dimensions / 32)
  }

  get size(): number {
    return this.#numbers.size
  }

  has(id: string): boolean {
    return this.#numbers.has(id)
  }

  /** Ignores a vector that is missing or has another length. */
  add(id: string, base64 = ''): void {
    const vector = new Int8Array(bytesFromBase64(base64).buffer)
    if (vector.length === this.dimensions) this.#numbers.set(id, this.#rows.push(rowOf(id, vector)) - 1)
  }

  delete(id: string): void {
    const number = this.#numbers.get(id)
    if (number !== undefined) this.#rows[number] = undefined
    this.#numbers.delete(id)
  }

  /** The ids of the most similar vectors, best first. */
  search(vector: Int8Array, limit: number, minSimilarity: number): string[] {
    const query = rowOf('', vector)
    const matches: { id: string; similarity: number }[] = []
    for (const row of this.size > EXACT_SIZE ? this.#candidates(query) : this.#rows) {
      if (!row) continue
      const similarity = dot(row.vector, vector) / (row.length * query.length)
      if (similarity >= minSimilarity) matches.push({ id: row.id, similarity })
    }
    return matches
      .sort((a, b) => b.similarity - a.similarity)
      .slice(0, limit)
      .map(({ id }) => id)
  }

  #candidates(query: Row): (Row | undefined)[] {
    this.#signNewRows()
    const words = this.#wordsPerRow
    const signatures = this.#signatures
    const target = this.#signatureOf(query)
    const distances = new Uint16Array(this.#rows.length)
    const counts = new Uint32Array(this.dimensions + 1)
    for (let number = 0; number < distances.length; number++) {
      let distance = 0
      for (let word = 0; word < words; word++) {
        distance += countBits((signatures[number * words + word] as number) ^ (target[word] as number))
      }
      distances[number] = distance
      if (this.#rows[number]) counts[distance] = (counts[distance] as number) + 1
    }
    let cutoff = 0
    for (let found = 0; found < CANDIDATES; cutoff++) found += counts[cutoff] as number
    return this.#rows.filter((_, number) => (distances[number] as number) < cutoff)
  }

  #signNewRows(): void {
    const words = this.#wordsPerRow
    if (this.#signatures.length < this.#rows.length * words) {
      const larger = new Int32Array(this.#rows.length * words * 2)
      larger.set(this.#signatures)
      this.#signatures = larger
    }
    for (; this.#signedRows < this.#rows.length; this.#signedRows++) {
      const row = this.#rows[this.#signedRows]
      if (row) this.#signatures.set(this.#signatureOf(row), this.#signedRows * words)
    }
  }

  #signatureOf({ vector, length }: Row): Int32Array {
    this.#means ??= this.#computeMeans()
    const signature = new Int32Array(this.#wordsPerRow)
    for (let at = 0; at < vector.length; at++) {
      const bit = Number((vector[at] as number) > (this.#means[at] as number) * length)
      signature[at >> 5] = (signature[at >> 5] as number) | (bit << (at & 31))
    }
    return signature
  }

  /** Some models put all vectors in one narrow cone, where the plain signs of the values would tell none apart. */
  #computeMeans(): Float64Array {
    const means = new Float64Array(this.dimensions)
    for (const row of this.#rows) {
      if (!row) continue
      const weight = 1 / (row.length * this.size)
      for (let at = 0; at < means.length; at++) means[at] = (means[at] as number) + (row.vector[at] as number) * weight
    }
    return means
  }
}
