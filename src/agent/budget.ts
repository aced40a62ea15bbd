import { AgentError } from '../protocol/errors.js'
import type { Charge, Meter, Middleware } from '../protocol/middleware.js'
import { atLeast, checkOptions, is, type Rules, withMethods } from '../protocol/options.js'
import type { Store } from '../protocol/store.js'
import { Scope } from '../support/scope.js'
import { type Account, Ledger, UNITS } from './budget-ledger.js'

/** Options of `budget()`. */
export interface BudgetOptions {
  /** In USD. It needs a price for every model that is called. Default: none. */
  maxCostUsd?: number
  /** Input plus output tokens. Default: none. */
  maxTokens?: number
  /** Keeps the total here, so that it holds across processes and restarts. Default: it is counted in this process. */
  store?: Store
  /** Names the total in `store`. Budgets with the same id share it. */
  id?: string
}

/** A budget that many runs share. */
export interface Budget extends Middleware {
  /** What those runs have used so far. With a `store`, other processes count as of this one's last model call. */
  readonly spent: Charge
  /** Reads the current total from the store, and returns `spent`. */
  refresh(): Promise<Charge>
}

const RULES: Rules<BudgetOptions> = {
  maxCostUsd: is.positive,
  maxTokens: atLeast(1),
  store: withMethods('a store, such as new FileStore({ dir })', 'open', 'read'),
  id: is.text,
}

/** How often a call that waits for room checks on the calls of other processes. */
const POLL_MS = 250

/**
 * One limit on tokens or money for every run of the agents and workflows that have this middleware, and for the runs inside
 * those. Once it is used up they stop with `max_cost` or `max_tokens`.
 */
export function budget(options: BudgetOptions): Budget {
  checkOptions('budget()', options, RULES)
  const { maxCostUsd = Infinity, maxTokens = Infinity, store, id } = options
  if (options.maxCostUsd === undefined && options.maxTokens === undefined) {
    throw new AgentError('invalid_config', 'budget(): pass maxCostUsd, maxTokens or both.')
  }
  if ((store === undefined) !== (id === undefined)) {
    throw new AgentError('invalid_config', 'budget(): pass store and id together. The id names the total in the store.')
  }
  return new SharedBudget({ costUsd: maxCostUsd, tokens: maxTokens }, new Ledger(store, id))
}

/** The meter behind `budget()`. */
export class SharedBudget implements Budget, Meter {
  readonly name = 'budget'
  readonly meter: Meter = this
  readonly #limit: Charge
  readonly #ledger: Ledger
  readonly #waiting = new Set<() => void>()

  constructor(limit: Charge, ledger = new Ledger()) {
    this.#limit = limit
    this.#ledger = ledger
  }

  get spent(): Charge {
    return this.#ledger.spent
  }

  async refresh(): Promise<Charge> {
    await this.#ledger.update()
    return this.spent
  }

  get needsPrice(): boolean {
    return this.#limit.costUsd < Infinity
  }

  get exhausted(): Meter['exhausted'] {
    return this.#reachedBy(this.spent)
  }

  /** A call waits while those under way may use up the rest, so parallel runs pass the limit by about one call in all. */
  async reserve(estimate: Charge, signal: AbortSignal): ReturnType<Meter['reserve']> {
    const scope = Scope.of(signal)
    const id = crypto.randomUUID()
    let isAdmitted = false
    const admit = (account: Account): void => {
      isAdmitted = !scope.stopped && !this.#reachedBy(expectedTotal(account))
      if (isAdmitted) this.#ledger.hold(account, id, estimate)
    }
    const release = (): Promise<void> | undefined => {
      const stored = this.#ledger.release(id)
      for (const wake of this.#waiting) wake()
      return stored
    }
    try {
      for (;;) {
        await scope.race(this.#ledger.update(admit))
        if (isAdmitted) return release
        if (this.exhausted) return () => {}
        await this.#nextRelease(scope)
      }
    } catch (thrown) {
      void release()
      throw thrown
    }
  }

  charge(used: Charge): void {
    this.#ledger.charge(used)
  }

  #reachedBy({ tokens, costUsd }: Charge): Meter['exhausted'] {
    if (tokens >= this.#limit.tokens) return 'max_tokens'
    return costUsd >= this.#limit.costUsd ? 'max_cost' : undefined
  }

  async #nextRelease(scope: Scope): Promise<void> {
    const wait = new Scope(scope)
    const wake = (): void => wait.stop()
    this.#waiting.add(wake)
    await wait.sleep(POLL_MS).catch(() => {})
    this.#waiting.delete(wake)
    wait.close()
    if (scope.stopped) throw scope.reason
  }
}

/** The total if every call under way uses its estimate, or as much as the largest call so far. */
function expectedTotal({ spent, largest, underWay }: Account): Charge {
  const total = { ...spent }
  for (const call of Object.values(underWay)) {
    for (const unit of UNITS) total[unit] += Math.max(call[unit], largest[unit])
  }
  return total
}
