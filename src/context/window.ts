import type { Model } from '../protocol/model.js'
import { memoize } from '../support/memo.js'

const DEFAULT_WINDOW = 128_000
const DEFAULT_REPLY_ROOM = 8_192
/** Small prompts say little about a tokenizer, since providers add a preamble of their own. This damps them. */
const DAMPING_TOKENS = 1_000
const MOST_SCALE = 4
/** A server can be reconfigured, and an error can mislead, so learned limits expire. */
const LIMITS_LIFE_MS = 3_600_000

/** One request's size by the library's estimate and by the provider's count. */
export interface Measure {
  estimated: number
  reported: number
}

/** Turns an estimate into the provider's count: `estimate * scale + offset`. */
export interface Calibration {
  scale: number
  offset: number
}

const UNCORRECTED: Calibration = { scale: 1, offset: 0 }

/** The calibration that one measured request implies. A count too low to be true implies none. */
export function calibrate({ estimated, reported }: Measure): Calibration {
  if (reported < estimated / 2) return UNCORRECTED
  if (reported <= estimated) return { scale: reported / estimated, offset: 0 }
  const scale = Math.min(MOST_SCALE, (reported + DAMPING_TOKENS) / (estimated + DAMPING_TOKENS))
  return { scale, offset: DAMPING_TOKENS * (scale - 1) }
}

/** What overflow errors showed about a model. */
export interface LearnedLimits {
  /** The window that the provider named. */
  window?: number
  /** A request size to stay under, when the provider named no window or enforces a smaller one. */
  requestTokens?: number
  /** An output limit that works, when the model's own is too high for its window. */
  replyTokens?: number
  /** The provider's default output limit is too high, so one must always be sent. */
  needsReplyLimit?: boolean
  /** From an error that named the prompt's size. It is used when replies report no usage. */
  calibration?: Calibration
}

/** What calls to one model have shown about its context window and its tokenizer. */
class ModelWindowStats {
  /** Whether its counts have been seen to follow the prompt. Until then they may be made up, as a test server's are. */
  countsTokens = false
  largestAccepted = 0
  #latest?: Measure
  #limits: LearnedLimits = {}
  #expiresAt = 0

  get limits(): LearnedLimits {
    if (this.#expiresAt && performance.now() >= this.#expiresAt) [this.#limits, this.#expiresAt] = [{}, 0]
    return this.#limits
  }

  /** Call it only after a request that kept to these limits was accepted. */
  learn(limits: LearnedLimits): void {
    this.#limits = { ...this.limits, ...limits }
    this.#expiresAt = performance.now() + LIMITS_LIFE_MS
  }

  observe(measure: Measure | undefined): void {
    if (this.countsTokens || !measure) return
    const before = this.#latest ?? measure
    const slope = (measure.reported - before.reported) / (measure.estimated - before.estimated)
    this.countsTokens = slope > 0 && slope <= MOST_SCALE * 2
    this.#latest = measure
  }

  calibration(measure: Measure | undefined): Calibration {
    return this.countsTokens && measure ? calibrate(measure) : (this.limits.calibration ?? UNCORRECTED)
  }
}

const ownStats = memoize((_model: Model) => new ModelWindowStats())

/** The statistics of a model. For a `FallbackModel` they are those of the candidate that is tried first. */
export function statsOf(model: Model): ModelWindowStats {
  return model.candidates?.[0] ? statsOf(model.candidates[0]) : ownStats(model)
}

/** How a model's context window is divided, in tokens. */
export interface WindowSizes {
  /** The window if it was declared or named by the provider, else `Infinity`. */
  known: number
  /** The part that is kept free for the reply. */
  replyRoom: number
  /** The largest request that leaves that room. */
  budget: number
}

/** Divides a model's context window between the request and the reply. */
export function windowOf(model: Model, limits: LearnedLimits = statsOf(model).limits): WindowSizes {
  const known = Math.min(model.contextWindow ?? Infinity, limits.window ?? Infinity)
  const assumed = known === Infinity ? DEFAULT_WINDOW : known
  const { maxOutputTokens } = model
  const replyRoom = Math.floor(
    maxOutputTokens ? Math.min(maxOutputTokens, assumed / 2) : Math.min(DEFAULT_REPLY_ROOM, assumed / 4),
  )
  return { known, replyRoom, budget: Math.min(assumed - replyRoom, limits.requestTokens ?? Infinity) }
}

/** The count at which reported input tokens stop growing while the prompt grows, as with silent truncation. */
export function plateauOf(before: Measure | undefined, latest: Measure): number | undefined {
  if (!before || Math.min(before.reported, latest.reported) < 1_000) return undefined
  const sentMore = latest.estimated - before.estimated
  const stalled = sentMore > 0 && latest.reported - before.reported < sentMore / 10
  return stalled ? Math.max(before.reported, latest.reported) : undefined
}
