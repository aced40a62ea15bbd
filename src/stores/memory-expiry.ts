import { EXPIRING_PREFIX, isBackground, isSharedData, parentOf } from '../runtime/internal-ids.js'

/** What `MemoryExpiry` keeps on a session. */
export interface Expirable {
  readonly id: string
  /** On the monotonic clock. */
  expiresAt: number
  /** The session ids of its background sub-agents. They expire with it, since it would start a lost one again. */
  children?: Set<string>
}

/** Shared data, such as memories and budgets, stays unless its name says otherwise. */
const canExpire = (id: string): boolean => !isSharedData(id) || id.startsWith(EXPIRING_PREFIX)

/** Tracks which sessions of a `MemoryStore` have outlived its `ttlMs`. */
export class MemoryExpiry {
  /** In the order of their last write, so that the expired ones come first. */
  readonly #queue = new Set<Expirable>()

  constructor(
    readonly ttlMs: number,
    readonly sessions: ReadonlyMap<string, Expirable>,
  ) {}

  /** Restarts a session's time. A background sub-agent's session restarts that of its conversation. */
  touch(session: Expirable): void {
    if (!canExpire(session.id)) return
    const parent = isBackground(session.id) && this.sessions.get(parentOf(session.id))
    if (parent) parent.children = (parent.children ?? new Set()).add(session.id)
    const owner = parent || session
    owner.expiresAt = performance.now() + this.ttlMs
    this.#queue.delete(session)
    this.#queue.delete(owner)
    this.#queue.add(owner)
  }

  /** Call it once a session has left `sessions`. Its background sub-agents then expire by themselves. */
  remove(session: Expirable): void {
    this.#queue.delete(session)
    for (const id of session.children ?? []) {
      const orphan = this.sessions.get(id)
      if (orphan) this.touch(orphan)
    }
  }

  /** For each expired session: the ids of its background sub-agents, and then its own. */
  *due(): Iterable<string[]> {
    const now = performance.now()
    for (const session of this.#queue) {
      if (now < session.expiresAt) return
      yield [...(session.children ?? []), session.id]
    }
  }
}
