import type { Scope } from './scope.js'

/** A first-come, first-served lock for each key. Unlocked keys use no memory. */
export class Mutexes<Tag = never> {
  readonly #waiting = new Map<string, Map<() => void, Tag | undefined>>()

  isLocked(key: string): boolean {
    return this.#waiting.has(key)
  }

  /** The number of callers queued behind the current holder. */
  waiting(key: string): number {
    return this.#waiting.get(key)?.size ?? 0
  }

  /** The tags of those callers, in their order. */
  tags(key: string): (Tag | undefined)[] {
    return [...(this.#waiting.get(key)?.values() ?? [])]
  }

  /** Joins the queue synchronously, and resolves with the unlock function. Rejects if `scope` stops first. */
  async lock(key: string, scope?: Scope, tag?: Tag): Promise<() => void> {
    const held = this.#waiting.get(key)
    const line = held ?? new Map<() => void, Tag | undefined>()
    const unlock = (): void => {
      const [next] = line.keys()
      if (!next) return void this.#waiting.delete(key)
      line.delete(next)
      next()
    }
    this.#waiting.set(key, line)
    if (!held) return unlock

    let admit = (): void => {}
    const admitted = new Promise<void>((resolve) => {
      admit = resolve
    })
    line.set(admit, tag)
    try {
      await (scope ? scope.race(admitted) : admitted)
      return unlock
    } catch (reason) {
      // If the lock was granted just as the scope stopped, pass it on to the next caller.
      if (!line.delete(admit)) unlock()
      throw reason
    }
  }
}
