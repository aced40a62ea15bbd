import { TextIndex } from '../../index.js'
import type { StoredMemory } from './types.js'
import { VectorIndex } from './vectors.js'

/** The usual constant of reciprocal rank fusion. */
const FUSION_OFFSET = 60
/** How many results of each kind of search are fused. */
const FUSED_RESULTS = 50

/** Equal for texts that differ only in case and spacing. */
export const textKey = (text: string): string => text.normalize().toLowerCase().replace(/\s+/g, ' ')

/** The memories of one scope in this process, indexed for search. */
export class Catalog {
  readonly #segments: (readonly StoredMemory[])[] = []
  readonly #byId = new Map<string, { memory: StoredMemory; segment: number }>()
  readonly #idByText = new Map<string, string>()
  readonly #words = new TextIndex<string>()
  /** Built by the first search by meaning, which shows the length of the current model's vectors. */
  #vectors: VectorIndex | undefined

  get size(): number {
    return this.#byId.size
  }

  /** In the order in which they were first saved. */
  all(): StoredMemory[] {
    return this.#segments.flat()
  }

  get(id: string): StoredMemory | undefined {
    return this.#byId.get(id)?.memory
  }

  withText(text: string): StoredMemory | undefined {
    return this.get(this.#idByText.get(textKey(text)) ?? '')
  }

  segmentOf(id: string): number | undefined {
    return this.#byId.get(id)?.segment
  }

  /** Takes the new contents of a segment, and indexes only what changed. */
  setSegment(segment: number, memories: readonly StoredMemory[]): void {
    const next = new Map(memories.map((memory) => [memory.id, memory]))
    for (const { id, text, vector } of this.#segments[segment] ?? []) {
      if (next.get(id)?.text === text && next.get(id)?.vector === vector) continue
      this.#byId.delete(id)
      this.#words.delete(id)
      this.#vectors?.delete(id)
      if (this.#idByText.get(textKey(text)) === id) this.#idByText.delete(textKey(text))
    }
    for (const memory of memories) {
      if (!this.#byId.has(memory.id)) {
        this.#words.set(memory.id, memory.text)
        this.#vectors?.add(memory.id, memory.vector)
        this.#idByText.set(textKey(memory.text), memory.id)
      }
      this.#byId.set(memory.id, { memory, segment })
    }
    this.#segments[segment] = memories
  }

  /** The memories that have no embedding of this length. */
  unembedded(dimensions: number): StoredMemory[] {
    const vectors = this.#vectorsOf(dimensions)
    return vectors.size === this.size ? [] : this.all().filter(({ id }) => !vectors.has(id))
  }

  /** The best matches by words and, given the query's embedding, by meaning too. */
  search(query: string, limit: number, meaning?: { vector: Int8Array; minSimilarity: number }): StoredMemory[] {
    const depth = Math.max(limit, FUSED_RESULTS)
    const byMeaning = meaning
      ? this.#vectorsOf(meaning.vector.length).search(meaning.vector, depth, meaning.minSimilarity)
      : []
    const scores = new Map<string, number>()
    for (const ranking of [byMeaning, this.#words.search(query, depth)]) {
      for (const [rank, id] of ranking.entries()) scores.set(id, (scores.get(id) ?? 0) + 1 / (FUSION_OFFSET + rank))
    }
    const best = [...scores].sort((a, b) => b[1] - a[1]).slice(0, limit)
    return best.map(([id]) => this.get(id) as StoredMemory)
  }

  #vectorsOf(dimensions: number): VectorIndex {
    if (this.#vectors?.dimensions !== dimensions) {
      this.#vectors = new VectorIndex(dimensions)
      for (const { id, vector } of this.all()) this.#vectors.add(id, vector)
    }
    return this.#vectors
  }
}
