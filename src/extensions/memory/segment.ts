import type { JsonValue, Lease, LogEntry, LogPosition, LogSlice, Store } from '../../index.js'
import type { StoredMemory } from './types.js'

/** One of a segment's two sessions, as last read. */
interface Copy {
  readonly sessionId: string
  position?: LogPosition
  /** 0 while the session is empty. The copy with the higher version is the valid one. */
  version: number
  memories: readonly StoredMemory[]
}

/** The value of each entry in a segment. */
type Batch = Pick<Copy, 'version' | 'memories'>

const KEY = 'memories'

/** An entry that every store accepts, and that means nothing to an agent that opens the session. */
export const entryOf = (key: string, value: unknown): LogEntry => ({
  type: 'stateSet',
  at: Date.now(),
  key,
  value: value as JsonValue,
})

/** The values of the entries that `entryOf` made with a key. */
export const valuesIn = <Value>({ entries }: LogSlice, key: string): Value[] =>
  entries.flatMap((entry) => (entry.type === 'stateSet' && entry.key === key ? [entry.value as Value] : []))

/** Calls `work` with a session's lease, and releases it afterwards. */
export async function withLease<Result>(
  opening: Promise<Lease>,
  work: (lease: Lease) => Promise<Result>,
): Promise<Result> {
  const lease = await opening
  try {
    return await work(lease)
  } finally {
    await lease.release()
  }
}

/**
 * A few hundred memories in a store. A log can only grow or be deleted whole, so a segment has two sessions. To erase
 * a memory, the others are written to the empty session in one entry, and then the old session is deleted. A crash
 * before that entry is durable changes nothing. After it, the higher version shows which session is left to delete.
 */
export class Segment {
  readonly #store: Store
  readonly #copies: [Copy, Copy]

  constructor(store: Store, id: string) {
    this.#store = store
    const empty = (suffix: string): Copy => ({ sessionId: id + suffix, version: 0, memories: [] })
    this.#copies = [empty('a'), empty('b')]
  }

  /** The memories as of the last `load`. */
  get memories(): readonly StoredMemory[] {
    const [a, b] = this.#copies
    return (b.version > a.version ? b : a).memories
  }

  /** Reads what changed, and finishes a rewrite that a crash interrupted. */
  async load(signal: AbortSignal): Promise<void> {
    for (const copy of this.#copies) absorb(copy, await this.#store.read(copy.sessionId, { after: copy.position }))
    if (this.#copies.every((copy) => copy.version)) await this.#write(signal, async () => {})
  }

  async append(memories: readonly StoredMemory[], signal: AbortSignal): Promise<void> {
    await this.#write(signal, async (valid, { version }) => {
      await valid.append([entryOf(KEY, { version: version || 1, memories })])
    })
  }

  /** Replaces the memories, and erases the old ones from the store. */
  async rewrite(change: (memories: readonly StoredMemory[]) => StoredMemory[], signal: AbortSignal): Promise<void> {
    await this.#write(signal, async (valid, { version, memories }, spare) => {
      await spare.append([entryOf(KEY, { version: version + 1, memories: change(memories) })])
      await valid.delete()
    })
  }

  /** Deletes both sessions, even if they are damaged. */
  async erase(signal: AbortSignal): Promise<void> {
    const store = this.#store
    for (const { sessionId } of this.#copies) {
      await (store.delete?.(sessionId) ?? withLease(store.open(sessionId, { signal }), (lease) => lease.delete()))
    }
  }

  /** Works from what both leases hold, so that a writer that stalled cannot undo the work of a later one. */
  async #write(signal: AbortSignal, work: (valid: Lease, batch: Batch, spare: Lease) => Promise<void>): Promise<void> {
    const [a, b] = this.#copies
    const open = (copy: Copy): Promise<Lease> => this.#store.open(copy.sessionId, { after: copy.position, signal })
    const isDone = await withLease(open(a), (leaseA) =>
      withLease(open(b), async (leaseB) => {
        absorb(a, leaseA)
        absorb(b, leaseB)
        const [copy, valid, spare] = b.version > a.version ? [b, leaseB, leaseA] : [a, leaseA, leaseB]
        const hasLeftover = a.version > 0 && b.version > 0
        await (hasLeftover ? spare.delete() : work(valid, copy, spare))
        return !hasLeftover
      }),
    )
    if (!isDone) await this.#write(signal, work)
  }
}

function absorb(copy: Copy, slice: LogSlice): void {
  const batches = valuesIn<Batch>(slice, KEY)
  copy.position = slice.position
  copy.version = batches[0]?.version ?? (slice.continues ? copy.version : 0)
  copy.memories = [...(slice.continues ? copy.memories : []), ...batches.flatMap((batch) => batch.memories)]
}
