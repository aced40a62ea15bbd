import pRetry from 'p-retry'
import type { Scope } from '../support/scope.js'

/** When and how often to try again. */
export interface Retries<Outcome> {
  /** The most attempts, the first included. */
  attempts: number
  /** The first wait is between half of this and all of it. Each further wait doubles. */
  baseDelayMs: number
  maxDelayMs: number
  /** Whether to try again: `true` after the usual backoff, or a number after that many milliseconds. */
  shouldRetry(outcome: Outcome): boolean | number
  onRetry?(outcome: Outcome, attempt: number, delayMs: number): void
}

const AGAIN = new Error('The attempt is to be repeated.')

/**
 * The one retry layer, for models and tools alike. It returns the outcome of the last attempt, and rejects if an attempt
 * throws or `scope` stops between two.
 */
export async function retrying<Outcome>(
  scope: Scope,
  attempt: () => Promise<Outcome>,
  retries: Retries<Outcome>,
): Promise<Outcome> {
  let outcome: Outcome | undefined
  let verdict = true as boolean | number
  try {
    await pRetry(
      async (attemptNumber) => {
        outcome = await attempt()
        verdict = retries.shouldRetry(outcome)
        if (attemptNumber >= retries.attempts) verdict = false
        if (verdict !== false) throw AGAIN
      },
      {
        retries: retries.attempts - 1,
        minTimeout: retries.baseDelayMs / 2,
        maxTimeout: retries.maxDelayMs,
        randomize: true,
        signal: scope.signal,
        // A wait that the provider named replaces the backoff.
        shouldConsumeRetry: () => verdict === true,
        async shouldRetry({ error, attemptNumber, retryDelay }) {
          if (error !== AGAIN) return false
          retries.onRetry?.(outcome as Outcome, attemptNumber, verdict === true ? retryDelay : Number(verdict))
          if (verdict !== true) await scope.sleep(Number(verdict))
          return true
        },
      },
    )
  } catch (thrown) {
    // An attempt that finished as the scope stopped still counts.
    if (verdict !== false) throw scope.stopped ? scope.reason : thrown
  }
  return outcome as Outcome
}
