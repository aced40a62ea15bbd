import { ModelError } from '../protocol/errors.js'
import type { Model } from '../protocol/model.js'
import type { DraftContext } from './draft.js'
import { hasMedia } from './messages.js'
import { isDoubtful, refuserOf, suspectsOf, unansweredBefore, without } from './refusals.js'
import type { RoundSizes } from './sizes.js'
import { statsOf } from './window.js'

/** After each overflow in a round, the share of its context that is assumed to fit. */
const SHRINK_STEPS = [0.5, 0.25, 0.1]

/** The error for a turn that no compaction can fit. */
export function doesNotFit(reason: string, details: { cause?: unknown; contextWindow?: number }): ModelError {
  return new ModelError('context_overflow', `This turn does not fit the model's context window. ${reason}`, {
    ...details,
    fix: 'Shorten the input, the system prompt or the tool list, or use a larger model. The conversation can go on.',
  })
}

/** What a round tries after its request was refused: a smaller request after an overflow, and else one without suspects. */
export class Recovery {
  #overflows = 0
  #retries?: AsyncIterator<void>

  constructor(
    readonly context: DraftContext,
    readonly sizes: RoundSizes,
  ) {}

  /** Drafts the context for another attempt, or throws if none can help. */
  async prepareRetry(thrown: unknown, model?: Model): Promise<void> {
    const { context, sizes } = this
    if (!refuserOf(thrown)) throw thrown
    const overflow = thrown instanceof ModelError && thrown.kind === 'overflow' ? thrown : undefined
    const blamesTokens = overflow && !isDoubtful(overflow, context.recorded)
    if (blamesTokens && (await this.#shrink(overflow, model))) return
    if (!sizes.exceedsWindow([context.current])) {
      this.#retries ??= this.#withoutSuspects(thrown, Boolean(overflow))
      if (!(await this.#retries.next()).done) return
    }
    if (!overflow) throw thrown
    if (!this.#overflows) context.discard()
    if (!blamesTokens && (await this.#shrink(overflow, undefined))) return
    const contextWindow = overflow.contextWindow ?? (sizes.window < Infinity ? sizes.window : undefined)
    throw doesNotFit(overflow.message, { cause: overflow, contextWindow })
  }

  /** Makes the request smaller after an overflow, or returns false. Limits are learned only if `model` is known. */
  async #shrink(error: ModelError, model: Model | undefined): Promise<boolean> {
    const { context, sizes } = this
    const blamesReply = model && sizes.noteOverflow(error, model, context.messages)
    const { messages, current, size, budget } = context
    const fixed = sizes.count([current])
    // Once the request is mostly what compaction cannot shrink, only the last step is worth a try.
    if (this.#overflows === 1 && fixed > size / 2) this.#overflows = SHRINK_STEPS.length - 1
    const step = SHRINK_STEPS[this.#overflows++]
    if (!step || sizes.exceedsWindow([current])) return false
    if (blamesReply && this.#overflows === 1) return true

    const isLast = this.#overflows === SHRINK_STEPS.length
    // A window that the request is known to exceed says by itself how much must go.
    const isExplained = size > sizes.window || (this.#overflows === 1 && size > budget && sizes.window < Infinity)
    sizes.ceiling = Math.min(fixed + (size - fixed) * (size > sizes.window && !isLast ? 0.9 : step), budget)
    const hasOtherCause = hasMedia(messages) || unansweredBefore(current, messages).length > 0
    if (model && !isExplained && !hasOtherCause && statsOf(model).largestAccepted < size) {
      const requestTokens = Math.floor(Math.max(sizes.ceiling, size / 4, statsOf(model).largestAccepted * 0.9))
      sizes.suggest(model, { requestTokens })
    }
    return context.compact('overflow', { keep: isLast ? 0 : 0.5 })
  }

  /** Drafts one smaller context after another, and pauses for an attempt with each. */
  async *#withoutSuspects(refusal: unknown, isOverflow: boolean): AsyncGenerator<void> {
    const { context, sizes } = this
    const { current, recorded } = context
    const tries = suspectsOf(refusal, current, recorded)
    const isTooManyBytes = refusal instanceof ModelError && refusal.status === 413
    // The failure may have had nothing to do with the content, so nothing is removed until it has been repeated.
    if (tries.length && !isOverflow && !isTooManyBytes) yield
    for (const suspects of tries) yield context.replace(without(suspects, recorded), refusal)

    // When turn after turn is refused, the cause may be in older text, or be its size.
    const keepsFailing = refuserOf(refusal) === 'provider' && unansweredBefore(current, recorded).length > 0
    if (isOverflow || !(isTooManyBytes || keepsFailing)) return
    for (const share of [0.5, 0.1]) {
      const fixed = sizes.count([current])
      context.replace(recorded, refusal)
      sizes.ceiling = fixed + (context.size - fixed) * share
      if (await context.compact('rejected', { strategies: [] })) yield
    }
  }
}
