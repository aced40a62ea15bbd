import { leaseLost, RENEWALS_PER_LEASE } from '../shared/leases.js'
import type { Backend, Claim } from './backend.js'

/** Renews all the leases of one store together, and tells the holders of those that were lost. */
export class Heartbeat {
  readonly #backend: Pick<Backend, 'renew'>
  readonly #everyMs: number
  readonly #held = new Map<Claim, AbortController>()
  #timer: NodeJS.Timeout | undefined

  constructor(backend: Pick<Backend, 'renew'>, leaseMs: number) {
    this.#backend = backend
    this.#everyMs = leaseMs / RENEWALS_PER_LEASE
  }

  /** Returns a signal that aborts if the lease is lost. */
  add(claim: Claim): AbortSignal {
    const lost = new AbortController()
    this.#held.set(claim, lost)
    // If a renewal fails, the next one retries it.
    this.#timer ??= setInterval(() => this.#renew().catch(() => {}), this.#everyMs).unref()
    return lost.signal
  }

  remove(claim: Claim): void {
    this.#held.delete(claim)
    if (this.#held.size > 0) return
    clearInterval(this.#timer)
    this.#timer = undefined
  }

  async #renew(): Promise<void> {
    for (const claim of await this.#backend.renew([...this.#held.keys()])) this.#held.get(claim)?.abort(leaseLost())
  }
}
