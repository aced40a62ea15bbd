import type { Lease, LogPosition, Store } from '../../index.js'
import { Catalog } from './catalog.js'
import { entryOf, Segment, valuesIn, withLease } from './segment.js'
import type { StoredMemory } from './types.js'

/** Erasing a memory rewrites its segment, so this bounds the cost. */
const SEGMENT_SIZE = 500
const KEY = 'segment'

/** The changes that can be made while a scope's lease is held. */
export interface ScopeWriter {
  readonly catalog: Catalog
  append(memories: readonly StoredMemory[]): Promise<void>
  /** Replaces each of these memories with what `change` returns for it, or erases it for `undefined`. */
  replace(ids: readonly string[], change: (memory: StoredMemory) => StoredMemory | undefined): Promise<void>
}

/**
 * The memories of one scope in a store, with a catalog of them in this process.
 *
 * The scope's own session holds no text. Its lease orders all writers, and each writer appends the number of a segment
 * to it before changing that segment. One small read therefore tells any process whether its catalog is current.
 */
export class ScopeLog {
  readonly #store: Store
  readonly #id: string
  #catalog = new Catalog()
  #segments: Segment[] = []
  #position: LogPosition | undefined
  /** The segments that may differ from the catalog. */
  readonly #stale = new Set<number>()

  constructor(store: Store, scope: string) {
    this.#store = store
    // `agent.sessions()` leaves out this prefix. The quotes keep one scope's id from being another's segment.
    this.#id = `loopwright:memory:${JSON.stringify(scope)}`
  }

  /** How many memories this process holds for the scope. */
  get size(): number {
    return this.#catalog.size
  }

  /** The catalog, with every change that any process has finished. */
  async read(signal: AbortSignal): Promise<Catalog> {
    const { entries, continues } = await this.#store.read(this.#id, { after: this.#position })
    const isCurrent = !entries.length && !this.#stale.size && (continues || !this.#segments.length)
    return isCurrent ? this.#catalog : this.write(signal, async ({ catalog }) => catalog)
  }

  /** Calls `work` with a current catalog, while no other writer can change the scope. */
  write<Result>(signal: AbortSignal, work: (writer: ScopeWriter) => Promise<Result>): Promise<Result> {
    return this.#withLease(signal, async (lease) => {
      for (const number of this.#stale) await this.#load(number, signal)
      const change = async (number: number, edit: (segment: Segment) => Promise<void>): Promise<void> => {
        this.#stale.add(number)
        this.#position = await lease.append([entryOf(KEY, number)])
        await edit(this.#segment(number))
        await this.#load(number, signal)
      }
      return work({
        catalog: this.#catalog,
        append: async (memories) => {
          for (let done = 0; done < memories.length; ) {
            const last = this.#segments.length - 1
            const room = SEGMENT_SIZE - (this.#segments[last]?.memories.length ?? SEGMENT_SIZE)
            const batch = memories.slice(done, done + (room > 0 ? room : SEGMENT_SIZE))
            this.#store.admit?.(this.#id)
            await change(room > 0 ? last : last + 1, (segment) => segment.append(batch, signal))
            done += batch.length
          }
        },
        replace: async (ids, replacement) => {
          const chosen = new Set(ids)
          const edit = (all: readonly StoredMemory[]): StoredMemory[] =>
            all.flatMap((one) => (chosen.has(one.id) ? (replacement(one) ?? []) : one))
          for (const number of new Set(ids.flatMap((id) => this.#catalog.segmentOf(id) ?? []))) {
            await change(number, (segment) => segment.rewrite(edit, signal))
          }
        },
      })
    })
  }

  /** Deletes all sessions of the scope. Its own goes last, so that a call after a crash still finds the others. */
  clear(signal: AbortSignal): Promise<void> {
    return this.#withLease(signal, async (lease) => {
      const numbers = [...this.#segments.keys()]
      for (const number of numbers) this.#stale.add(number)
      if (numbers.length) await lease.append(numbers.map((number) => entryOf(KEY, number)))
      for (const segment of this.#segments) await segment.erase(signal)
      await lease.delete()
      this.#reset()
    })
  }

  async #withLease<Result>(signal: AbortSignal, work: (lease: Lease) => Promise<Result>): Promise<Result> {
    const after = this.#position
    return withLease(this.#store.open(this.#id, { after, signal }), async (lease) => {
      // Another call in this process may have had the lease meanwhile, and what it read is then in the catalog.
      const slice = after === this.#position ? lease : await this.#store.read(this.#id, { after: this.#position })
      if (!slice.continues) this.#reset()
      for (const number of valuesIn<number>(slice, KEY)) {
        this.#stale.add(number)
        this.#segment(number)
      }
      this.#position = slice.position
      return work(lease)
    })
  }

  async #load(number: number, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted()
    const segment = this.#segment(number)
    await segment.load(signal)
    this.#catalog.setSegment(number, segment.memories)
    this.#stale.delete(number)
  }

  #segment(number: number): Segment {
    this.#segments[number] ??= new Segment(this.#store, `${this.#id}:${number}`)
    return this.#segments[number]
  }

  #reset(): void {
    this.#catalog = new Catalog()
    this.#segments = []
    this.#position = undefined
    this.#stale.clear()
  }
}
