import { AgentError } from '../protocol/errors.js'
import type { Charge, Meter, Middleware } from '../protocol/middleware.js'
import { atLeast, checkOptions, is, type Rules } from '../protocol/options.js'
import { Scope } from '../support/scope.js'

/** What `budget()` takes. */
export interface BudgetOptions {
  /** In USD. It needs a price for every model that is called. Default: none. */
  maxCostUsd?: number
  /** Input plus output tokens. Default: none. */
  maxTokens?: number
}

/** A budget that many runs share. */
export interface Budget extends Middleware {
  /** What those runs have used so far. */
  readonly spent: Charge
}

const RULES: Rules<BudgetOptions> = { maxCostUsd: is.positive, maxTokens: atLeast(1) }

/**
 * One limit on tokens or money for every run of the agents and workflows that have this middleware, and for the runs inside
 * those. Once it is used up they stop with `max_cost` or `max_tokens`. It is counted in this process.
 */
export function budget(options: BudgetOptions): Budget {
  checkOptions('budget()', options, RULES)
  const { maxCostUsd = Infinity, maxTokens = Infinity } = options
  if (options.maxCostUsd === undefined && options.maxTokens === undefined) {
    throw new AgentError('invalid_config', 'budget(): pass maxCostUsd, maxTokens or both.')
  }
  return new SharedBudget({ costUsd: maxCostUsd, tokens: maxTokens })
}

class SharedBudget implements Budget, Meter {
  readonly name = 'budget'
  readonly meter: Meter = this
  readonly #limit: Charge
  readonly #spent: Charge = { tokens: 0, costUsd: 0 }
  /** The most that one model call has used. */
  readonly #largest: Charge = { tokens: 0, costUsd: 0 }
  readonly #underWay = new Set<Charge>()
  #waiting: (() => void)[] = []

  constructor(limit: Charge) {
    this.#limit = limit
  }

  get spent(): Charge {
    return { ...this.#spent }
  }

  get needsPrice(): boolean {
    return this.#limit.costUsd < Infinity
  }

  get exhausted(): Meter['exhausted'] {
    if (this.#spent.tokens >= this.#limit.tokens) return 'max_tokens'
    return this.#spent.costUsd >= this.#limit.costUsd ? 'max_cost' : undefined
  }

  /** A call waits while those under way may use up the rest, so parallel runs pass the limit by about one call in all. */
  async reserve(estimate: Charge, signal: AbortSignal): Promise<() => void> {
    const mayRunOut = (unit: keyof Charge): boolean => {
      let expected = this.#spent[unit]
      for (const call of this.#underWay) expected += Math.max(call[unit], this.#largest[unit])
      return expected >= this.#limit[unit]
    }
    while (!this.exhausted && (mayRunOut('tokens') || mayRunOut('costUsd'))) {
      await Scope.of(signal).race(new Promise<void>((resolve) => this.#waiting.push(resolve)))
    }
    const call = { ...estimate }
    this.#underWay.add(call)
    return () => {
      this.#underWay.delete(call)
      for (const wake of this.#waiting.splice(0)) wake()
    }
  }

  charge(used: Charge): void {
    for (const unit of ['tokens', 'costUsd'] as const) {
      this.#spent[unit] += used[unit]
      this.#largest[unit] = Math.max(this.#largest[unit], used[unit])
    }
  }
}
