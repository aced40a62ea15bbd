import type { Background } from '../protocol/entries.js'
import type { Charge, Meter } from '../protocol/middleware.js'
import type { Store } from '../protocol/store.js'
import { backgroundPrefix, INTERNAL_PREFIX } from '../runtime/internal-ids.js'
import type { Session } from '../runtime/session.js'
import { memoize } from '../support/memo.js'
import { Scope } from '../support/scope.js'
import { storeOf, totalNameOf } from './background-sessions.js'
import { updateSharedState } from './shared-state.js'

/** What one instance has counted, and the most that one model call used. */
type Share = Record<'spent' | 'largest', Charge>

const UNITS = ['tokens', 'costUsd'] as const

/** The model calls that tasks have under way in this process. The key is a promise that resolves when the call ends. */
const underWayIn = memoize((_store: Store) => new Map<Promise<void>, Charge & { total: string }>())

/**
 * Holds a turn and its background tasks to the turn's limits. Each has its own instance. Their total is stored beside the
 * tasks' sessions, so it holds across processes and is deleted with the conversation.
 */
export class SharedLimit implements Meter {
  readonly #store: Store
  readonly #total: string
  readonly #limit: Charge
  /** Each instance writes only its own share, so a write that failed can be repeated. The turn has one in all. */
  readonly #id: string
  readonly #own: Share
  /** Its own, and the others as they were last read. */
  #shares: Share[]

  /** Only the turn passes what it has `spent` so far. */
  constructor(parent: Session, { runId, limits }: NonNullable<Background['shares']>, spent?: Charge) {
    this.#store = storeOf(parent)
    this.#total = (backgroundPrefix(parent.id) + totalNameOf(runId)).slice(INTERNAL_PREFIX.length)
    this.#limit = { tokens: limits.maxTokens ?? Infinity, costUsd: limits.maxCostUsd ?? Infinity }
    this.#id = spent ? 'turn' : crypto.randomUUID()
    this.#own = { spent: spent ?? { tokens: 0, costUsd: 0 }, largest: { tokens: 0, costUsd: 0 } }
    this.#shares = [this.#own]
  }

  get needsPrice(): boolean {
    return this.#limit.costUsd < Infinity
  }

  get exhausted(): Meter['exhausted'] {
    if (this.#reaches('tokens')) return 'max_tokens'
    return this.#reaches('costUsd') ? 'max_cost' : undefined
  }

  /** A task's call waits while those under way may use up the rest, so tasks pass the limit by about one call in all. */
  async reserve(estimate: Charge, signal: AbortSignal): Promise<() => Promise<void>> {
    const underWay = underWayIn(this.#store)
    let end = (): void => {}
    const ended: Promise<void> = new Promise<void>((resolve) => {
      end = resolve
    }).then(() => void underWay.delete(ended))
    let room: Promise<void> | undefined
    const admit = (): void => {
      const others = [...underWay].filter(([, { total }]) => total === this.#total)
      const calls = others.map(([, call]) => call)
      const mustWait = !this.exhausted && UNITS.some((unit) => this.#reaches(unit, calls))
      room = mustWait ? Promise.race(others.map(([call]) => call)) : undefined
      if (!mustWait && !signal.aborted) underWay.set(ended, { ...estimate, total: this.#total })
    }
    try {
      // Background work must not hold up the turn.
      do await Scope.of(signal).race(this.#update(this.#id === 'turn' ? undefined : admit).then(() => room))
      while (room)
    } catch (thrown) {
      end()
      throw thrown
    }
    return () => this.#update().finally(end)
  }

  charge(used: Charge): void {
    const { spent, largest } = this.#own
    for (const unit of UNITS) {
      spent[unit] += used[unit]
      largest[unit] = Math.max(largest[unit], used[unit])
    }
  }

  /** The turn calls this before it starts a task. Nothing else creates the total, so a late write cannot undo `clear()`. */
  createTotal(): Promise<void> {
    return this.#update(undefined, true)
  }

  /** Stores this instance's share and reads the others. `then` is called before any of them can change. */
  #update(then?: () => void, mayCreate = false): Promise<void> {
    return updateSharedState(this.#store, this.#total, (state) => {
      const stored = state.get<Record<string, Share>>('shares')
      const shares = { ...stored, [this.#id]: this.#own }
      this.#shares = Object.values(shares)
      if (stored || mayCreate) state.set('shares', shares)
      then?.()
    })
  }

  /** Whether the limit is reached if each of these calls uses its estimate, or as much as the largest so far. */
  #reaches(unit: keyof Charge, calls: Charge[] = []): boolean {
    const shares = this.#shares
    const largest = Math.max(...shares.map((share) => share.largest[unit]))
    const amounts = [...shares.map(({ spent }) => spent[unit]), ...calls.map((call) => Math.max(call[unit], largest))]
    return amounts.reduce((total, amount) => total + amount) >= this.#limit[unit]
  }
}
