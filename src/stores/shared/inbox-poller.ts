import type { Inbox, InboxItem } from '../../protocol/store.js'

/** Returns the items, oldest first, in the inboxes with these keys. An empty inbox may be left out. */
export type FetchInboxes = (keys: string[]) => Promise<Map<string, InboxItem[]>> | Map<string, InboxItem[]>

/** The inbox of a held lease. */
export interface PolledInbox extends Inbox {
  /** Stops the deliveries. Call it when the lease is released. */
  close(): void
}

interface Watcher {
  key: string
  deliver(items: readonly InboxItem[]): void
  /** Forgets the ids that were removed, so that they can be sent again. No fetch may be in flight. */
  forgetRemoved(): void
}

/**
 * Delivers inbox items to all the leases that one store holds, with one fetch for each interval.
 * It does nothing while no inbox is watched, and never keeps the process alive.
 */
export class InboxPoller {
  readonly #fetch: FetchInboxes
  readonly #intervalMs: number
  readonly #watchers = new Set<Watcher>()
  #timer: ReturnType<typeof setTimeout> | undefined
  #isPolling = false
  #pollAgain = false

  constructor(fetch: FetchInboxes, intervalMs = 50) {
    this.#fetch = fetch
    this.#intervalMs = intervalMs
  }

  /** The inbox for a new lease. `waiting` is what it held when the lease was won, and `remove` deletes from the store. */
  inbox(key: string, waiting: readonly InboxItem[], remove: Inbox['remove']): PolledInbox {
    const delivered = new Set<string>()
    const removed: string[] = []
    let watcher: Watcher | undefined
    let isClosed = false
    return {
      watch: (listener) => {
        if (isClosed) return
        const deliver = (items: readonly InboxItem[]): void => {
          for (const item of items) {
            if (isClosed || delivered.has(item.id)) continue
            delivered.add(item.id)
            listener(item)
          }
        }
        const forgetRemoved = (): void => {
          for (const id of removed.splice(0)) delivered.delete(id)
        }
        watcher = { key, deliver, forgetRemoved }
        this.#watchers.add(watcher)
        this.#schedule()
        deliver(waiting)
      },
      remove: async (ids) => {
        if (ids.length === 0) return
        await remove(ids)
        for (const id of ids) removed.push(id)
      },
      close: () => {
        isClosed = true
        if (watcher) this.#watchers.delete(watcher)
      },
    }
  }

  /** Polls without waiting for the interval. Call it after a `send`, in case this process holds that lease. */
  pollNow(): void {
    if (this.#isPolling) this.#pollAgain = true
    else void this.#poll()
  }

  #schedule(): void {
    if (this.#timer || this.#isPolling || this.#watchers.size === 0) return
    this.#timer = setTimeout(() => this.#poll(), this.#intervalMs)
    this.#timer.unref()
  }

  async #poll(): Promise<void> {
    clearTimeout(this.#timer)
    this.#timer = undefined
    if (this.#watchers.size === 0) return
    this.#isPolling = true
    this.#pollAgain = false
    // A lease won during the fetch is left out: the result may hold items that its predecessor has since removed.
    const watchers = [...this.#watchers]
    for (const watcher of watchers) watcher.forgetRemoved()
    try {
      const inboxes = await this.#fetch(watchers.map(({ key }) => key))
      for (const watcher of watchers) watcher.deliver(inboxes.get(watcher.key) ?? [])
    } catch {
      // The items stay in the store, so the next poll gets them. A store that stays down fails the next append.
    }
    this.#isPolling = false
    if (this.#pollAgain) this.pollNow()
    else this.#schedule()
  }
}
