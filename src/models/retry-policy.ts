import type { RetryPolicy } from '../loop/attempts.js'
import { toModelError } from './shared/classify.js'

/** The default retry policy for model calls. */
export const DEFAULT_RETRY: RetryPolicy = {
  attempts: 4,
  baseDelayMs: 500,
  maxDelayMs: 60_000,
  afterText: false,
  classify: toModelError,
}
