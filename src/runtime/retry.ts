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
 * The one retry layer, for models and tools alike. It takes over once the `first` attempt has failed, so that an attempt
 * that succeeds sets up no machinery. It returns the outcome of the last attempt, and rejects if an attempt throws or
 * `scope` stops between two.
 */
export async function retry<Outcome>(
  scope: Scope,
  first: Outcome,
  attempt: () => Promise<Outcome>,
  retries: Retries<Outcome>,
): Promise<Outcome> {
  let outcome = first
  let verdict = retries.shouldRetry(outcome)
  if (verdict === false || retries.attempts === 1) return outcome
  try {
    await pRetry(
      async (attemptNumber) => {
        if (attemptNumber > 1) {
          outcome = await attempt()
          verdict = retries.shouldRetry(outcome)
        }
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
          retries.onRetry?.(outcome, attemptNumber, verdict === true ? retryDelay : Number(verdict))
          if (verdict !== true) await scope.sleep(Number(verdict))
          return true
        },
      },
    )
  } catch (thrown) {
    // An attempt that finished as the scope stopped still counts.
    if ((verdict as boolean | number) !== false) throw scope.stopped ? scope.reason : thrown
  }
  return outcome
}
