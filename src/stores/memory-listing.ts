import type { ParsedQuery } from './shared/session-query.js'

/** What the listing needs to know of a session. */
export interface Listable {
  readonly id: string
  /** Rises with every write to any session. It is 0 while the session is not listed. */
  rank: number
}

/** The index of the first item for which `isPast` holds. It must then hold for all later ones. */
function firstIndex<Item>(items: readonly Item[], isPast: (item: Item) => boolean): number {
  let low = 0
  for (let high = items.length; low < high; ) {
    const middle = (low + high) >>> 1
    if (isPast(items[middle] as Item)) high = middle
    else low = middle + 1
  }
  return low
}

/** Orders a `MemoryStore`'s sessions by their last write and by id, so that a page never has to look at all of them. */
export class MemoryListing<Session extends Listable> {
  /** Oldest first. A slot is emptied when its session is written again or removed. */
  #byWrite: { rank: number; session: Session | undefined }[] = []
  readonly #byId: Session[] = []
  #lastRank = 0

  /** Lists a session as the most recently written. */
  touch(session: Session): void {
    if (session.rank === 0) this.#byId.splice(this.#indexOfId(session.id), 0, session)
    else if (session.rank === this.#lastRank) return
    else this.#emptySlot(session)
    session.rank = ++this.#lastRank
    this.#byWrite.push({ rank: session.rank, session })
  }

  remove(session: Session): void {
    this.#byId.splice(this.#indexOfId(session.id), 1)
    this.#emptySlot(session)
    session.rank = 0
  }

  /** The newest `limit + 1` sessions of a query. `inState`, if given, includes all that `hasState` accepts. */
  find(query: ParsedQuery, hasState: (session: Session) => boolean, inState?: ReadonlySet<Session>): Session[] {
    const { prefix, limit, after } = query
    const before = after ? Number(after.key) : Infinity
    const matches = (session: Session): boolean =>
      session.rank < before && session.id.startsWith(prefix) && hasState(session)
    const from = this.#indexOfId(prefix)
    const to = firstIndex(this.#byId, ({ id }) => id > prefix && !id.startsWith(prefix))
    const candidates = Math.min(to - from, inState?.size ?? Infinity)

    // Common matches are found soonest by walking back in time, and rare ones by sorting all the candidates.
    const found: Session[] = []
    let index = firstIndex(this.#byWrite, ({ rank }) => rank >= before)
    for (let steps = 2 * candidates; steps > 0; steps--) {
      const session = this.#byWrite[--index]?.session
      if (session && matches(session)) found.push(session)
      if (index <= 0 || found.length > limit) return found
    }
    const all = inState?.size === candidates ? [...inState] : this.#byId.slice(from, to)
    return all
      .filter(matches)
      .sort((first, second) => second.rank - first.rank)
      .slice(0, limit + 1)
  }

  #indexOfId(id: string): number {
    return firstIndex(this.#byId, (session) => session.id >= id)
  }

  #emptySlot(session: Session): void {
    const slot = this.#byWrite[firstIndex(this.#byWrite, ({ rank }) => rank >= session.rank)]
    if (slot) slot.session = undefined
    if (this.#byWrite.length > 2 * this.#byId.length) this.#byWrite = this.#byWrite.filter((kept) => kept.session)
  }
}
