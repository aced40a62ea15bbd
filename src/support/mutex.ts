import type { Scope } from './scope.js'

/** A first-come, first-served lock for each key. Unlocked keys use no memory. */
export class Mutexes {
  readonly #waiting = new Map<string, Set<() => void>>()

  isLocked(key: string): boolean {
    return this.#waiting.has(key)
  }

  /** The number of callers queued behind the current holder. */
  waiting(key: string): number {
    return this.#waiting.get(key)?.size ?? 0
  }

  /** Joins the queue synchronously, and resolves with the unlock function. Rejects if `scope` stops first. */
  async lock(key: string, scope?: Scope): Promise<() => void> {
    const held = this.#waiting.get(key)
    const line = held ?? new Set()
    const unlock = (): void => {
      const [next] = line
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
    line.add(admit)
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
