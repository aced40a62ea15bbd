import type { Charge, Meter } from '../protocol/middleware.js'
import { Scope } from '../support/scope.js'

/** One limit for several runs in this process, such as a turn and the background tasks that it started. */
export class SharedLimit implements Meter {
  readonly spent: Charge = { tokens: 0, costUsd: 0 }
  /** The most that one model call has used. */
  readonly #largest: Charge = { tokens: 0, costUsd: 0 }
  /** The estimate of each model call under way. Its key is a promise that resolves when the call ends. */
  readonly #underWay = new Map<Promise<void>, Charge>()

  constructor(readonly limit: Charge) {}

  get needsPrice(): boolean {
    return this.limit.costUsd < Infinity
  }

  get exhausted(): Meter['exhausted'] {
    if (this.spent.tokens >= this.limit.tokens) return 'max_tokens'
    return this.spent.costUsd >= this.limit.costUsd ? 'max_cost' : undefined
  }

  /** A call waits while those under way may use up the rest, so parallel runs pass the limit by about one call in all. */
  async reserve(estimate: Charge, signal: AbortSignal): Promise<() => void> {
    while (!this.exhausted && (this.#mayRunOut('tokens') || this.#mayRunOut('costUsd'))) {
      await Scope.of(signal).race(Promise.race(this.#underWay.keys()))
    }
    let end: () => void
    const ended = new Promise<void>((resolve) => {
      end = resolve
    })
    this.#underWay.set(ended, estimate)
    return () => {
      this.#underWay.delete(ended)
      end()
    }
  }

  charge(used: Charge): void {
    for (const unit of ['tokens', 'costUsd'] as const) {
      this.spent[unit] += used[unit]
      this.#largest[unit] = Math.max(this.#largest[unit], used[unit])
    }
  }

  #mayRunOut(unit: keyof Charge): boolean {
    let expected = this.spent[unit]
    for (const estimate of this.#underWay.values()) expected += Math.max(estimate[unit], this.#largest[unit])
    return expected >= this.limit[unit]
  }
}
