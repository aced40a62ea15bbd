import type { ContextRequest, ContextStrategy } from '../protocol/context.js'
import { AgentError, ModelError } from '../protocol/errors.js'
import type { Message } from '../protocol/messages.js'
import type { Model, ModelRequest } from '../protocol/model.js'
import type { Compaction, RoundContext } from '../protocol/result.js'
import { addUsage, type Spend, usageOf } from '../protocol/usage.js'
import { frozenItems } from '../support/objects.js'
import { messageOf } from '../support/text.js'
import { compact } from './compact.js'
import type { ContextHost } from './host.js'
import { hasMedia, startsTurn } from './messages.js'
import { isDoubtful, refuserOf, suspectsOf, unansweredBefore, without } from './refusals.js'
import { doesNotFit, RoundSizes, SILENT_WINDOW_SHARE } from './sizes.js'
import { estimateMessage, estimateMessages, tallyOf } from './tokens.js'
import { statsOf } from './window.js'

/** After each overflow in a round, the share of its context that is assumed to fit. */
const SHRINK_STEPS = [0.5, 0.25, 0.1]
/** How often a round is fitted again because middleware called another model than expected. */
const MAX_REFITS = 2

/** A smaller context that is not recorded yet. */
interface Draft extends Pick<Compaction, 'reason' | 'strategies' | 'startedAt'> {
  messages: readonly Message[]
  /** A strategy failed, so the next turn starts from the context as it was. */
  provisional?: true
  /** The refusal for which content was left out. */
  refusal?: unknown
}

/**
 * Fits one round's request to the model that is called. The loop calls `fit` once; then `request` and `check` for each
 * attempt, and `recover` if that fails; and `accept` just before it records the reply.
 */
export class ContextFitter {
  readonly #host: ContextHost
  readonly #sizes: RoundSizes
  #draft?: Draft
  /** Whether the draft waits only to see which model middleware calls. */
  #awaitsRoute = false
  /** Whether `check` stopped the latest attempt, because it was fitted to other limits than those that apply. */
  #misfitted = false
  #refits = 0
  #overflows = 0
  #retries?: AsyncIterator<void>

  constructor(host: ContextHost) {
    this.#host = host
    this.#sizes = new RoundSizes(host)
  }

  get #messages(): readonly Message[] {
    return this.#draft?.messages ?? this.#host.messages()
  }

  get #current(): Message {
    const { request } = this.#host
    const messages = this.#host.messages()
    return request && messages.lastIndexOf(request) >= 0
      ? request
      : ((messages.findLast(startsTurn) ?? messages[0]) as Message)
  }

  get #budget(): number {
    const sizes = this.#sizes
    const { budget } = sizes
    const isNearlyFull = sizes.count(this.#host.messages()) > budget * 0.9
    return Math.floor(Math.min(isNearlyFull ? sizes.budgetAround([this.#current]) : budget, sizes.ceiling))
  }

  /** Compacts the context if it is over its budget, or if a strategy asks for that. */
  fit(): Promise<void> | undefined {
    const { isFirstRound, strategies } = this.#host
    const insisting = isFirstRound ? strategies.filter((strategy) => this.#wantsCut(strategy)) : []
    if (!insisting.length && this.#sizes.count(this.#messages) <= this.#budget) return undefined
    // The real window may be larger than the assumed one.
    return this.#sizes.model.ready?.()?.then(() => this.fit()) ?? this.#fit(insisting)
  }

  async #fit(insisting: readonly ContextStrategy[]): Promise<void> {
    const { hasModelMiddleware, cache, isFirstRound } = this.#host
    if (this.#sizes.exceedsWindow([this.#current])) return
    // An input that fills the budget may well be refused, and must not cost the conversation its context then.
    const isHuge = isFirstRound && this.#sizes.count([this.#current]) > this.#sizes.budgetAround([])
    this.#awaitsRoute = !isHuge && hasModelMiddleware && cache.route?.varies !== false
    await this.#compact('budget', { insisting, record: !isHuge && !this.#awaitsRoute })
  }

  #wantsCut(strategy: ContextStrategy): boolean | undefined {
    try {
      return strategy.wantsCut?.(frozenItems(this.#messages))
    } catch (cause) {
      this.#reportFailure(strategy.name, cause)
      return false
    }
  }

  /** The parts of the next attempt's request that depend on the context. The caller must not change the lists. */
  request(): Pick<ModelRequest, 'messages' | 'tools' | 'maxOutputTokens'> {
    const messages = this.#messages
    return { messages, tools: this.#sizes.toolsFor(messages), maxOutputTokens: this.#sizes.outputLimit(messages) }
  }

  /** Sees the request after middleware, and throws if it was not fitted to this model. Some servers would truncate it. */
  check(model: Model, request: ModelRequest): void {
    if (this.#host.hasModelMiddleware) this.#followMiddleware(model, request)
    if (this.#misfitted || (this.#sizes.exceedsWindow(this.#messages) && !hasMedia(request.messages))) {
      const message = `The request is about ${this.#sizes.estimate(this.#messages)} tokens, and was not fitted to ${model.id}.`
      throw new ModelError('context_overflow', message)
    }
    if (this.#awaitsRoute) this.#record()
  }

  /** Takes in the model and the request that middleware chose, and decides whether the context must be fitted again. */
  #followMiddleware(model: Model, request: ModelRequest): void {
    const sizes = this.#sizes
    const isExpected = model === sizes.model
    const fittedTo = this.#budget
    sizes.noteRequest(model, request, this.#messages)
    const isTooLarge = this.#budget < fittedTo && sizes.count(this.#messages) > this.#budget
    const isTooSmall = this.#awaitsRoute && this.#budget > fittedTo
    this.#misfitted = !isExpected && (isTooLarge || isTooSmall) && this.#refits < MAX_REFITS
  }

  /**
   * Prepares another attempt after `thrown`, or throws if none can help. `model` is the one that raised the error, if
   * any did: with a `FallbackModel`, the candidate.
   */
  async recover(thrown: unknown, model?: Model): Promise<void> {
    if (this.#misfitted) {
      this.#misfitted = false
      this.#refits++
      if (this.#awaitsRoute) this.#draft = undefined
      return this.fit()
    }
    if (!refuserOf(thrown)) throw thrown
    const overflow = thrown instanceof ModelError && thrown.kind === 'overflow' ? thrown : undefined
    const blamesTokens = overflow && !isDoubtful(overflow, this.#host.messages())
    if (blamesTokens && (await this.#shrink(overflow, model))) return
    if (!this.#sizes.exceedsWindow([this.#current])) {
      this.#retries ??= this.#withoutSuspects(thrown, Boolean(overflow))
      if (!(await this.#retries.next()).done) return
    }
    if (!overflow) throw thrown
    this.#draft = this.#overflows ? this.#draft : undefined
    if (!blamesTokens && (await this.#shrink(overflow, undefined))) return
    const contextWindow = overflow.contextWindow ?? (this.#sizes.window < Infinity ? this.#sizes.window : undefined)
    throw doesNotFit(overflow.message, { cause: overflow, contextWindow })
  }

  /** Makes the request smaller after an overflow, or returns false. Limits are learned only if `model` is known. */
  async #shrink(error: ModelError, model: Model | undefined): Promise<boolean> {
    const [sizes, messages] = [this.#sizes, this.#messages]
    const blamesReply = model && sizes.noteOverflow(error, model, messages)
    const [size, fixed] = [sizes.count(messages), sizes.count([this.#current])]
    // Once the request is mostly what compaction cannot shrink, only the last step is worth a try.
    if (this.#overflows === 1 && fixed > size / 2) this.#overflows = SHRINK_STEPS.length - 1
    const step = SHRINK_STEPS[this.#overflows++]
    if (!step || sizes.exceedsWindow([this.#current])) return false
    if (blamesReply && this.#overflows === 1) return true

    const isLast = this.#overflows === SHRINK_STEPS.length
    // A window that the request is known to exceed says by itself how much must go.
    const isExplained = size > sizes.window || (this.#overflows === 1 && size > this.#budget && sizes.window < Infinity)
    sizes.ceiling = Math.min(fixed + (size - fixed) * (size > sizes.window && !isLast ? 0.9 : step), this.#budget)
    const hasOtherCause = hasMedia(messages) || unansweredBefore(this.#current, messages).length > 0
    if (model && !isExplained && !hasOtherCause && statsOf(model).largestAccepted < size) {
      const requestTokens = Math.floor(Math.max(sizes.ceiling, size / 4, statsOf(model).largestAccepted * 0.9))
      sizes.suggest(model, { requestTokens })
    }
    return this.#compact('overflow', { keep: isLast ? 0 : 0.5 })
  }

  /** Drafts one smaller context after another, and pauses for an attempt with each. */
  async *#withoutSuspects(refusal: unknown, isOverflow: boolean): AsyncGenerator<void> {
    const [current, messages] = [this.#current, this.#host.messages()]
    const tries = suspectsOf(refusal, current, messages)
    const isTooManyBytes = refusal instanceof ModelError && refusal.status === 413
    // The failure may have had nothing to do with the content, so nothing is removed until it has been repeated.
    if (tries.length && !isOverflow && !isTooManyBytes) yield
    const draft = (messages: readonly Message[]): void => {
      this.#draft = { messages, reason: 'rejected', strategies: [], startedAt: Date.now(), refusal }
      this.#awaitsRoute = false
      this.#sizes.discardSuggestions()
    }
    for (const suspects of tries) yield draft(without(suspects, messages))

    // When turn after turn is refused, the cause may be in older text, or be its size.
    const keepsFailing = refuserOf(refusal) === 'provider' && unansweredBefore(current, messages).length > 0
    if (isOverflow || !(isTooManyBytes || keepsFailing)) return
    for (const share of [0.5, 0.1]) {
      const fixed = this.#sizes.count([current])
      draft(messages)
      this.#sizes.ceiling = fixed + (this.#sizes.count(messages) - fixed) * share
      if (await this.#compact('rejected', { strategies: [] })) yield
    }
  }

  /** Drafts a compacted context. It frees half of the budget, so that the prompt cache hits for a while. */
  async #compact(
    reason: Compaction['reason'],
    { strategies = this.#host.strategies, insisting = [] as readonly ContextStrategy[], keep = 0.5, record = false },
  ): Promise<boolean> {
    const [host, sizes, current, before] = [this.#host, this.#sizes, this.#current, this.#messages]
    const tokensOf = (message: Message): number => estimateMessage(message) * sizes.scale
    const budgetTokens = Math.max(0, Math.floor(this.#budget - sizes.count([]) - sizes.readerTokens * sizes.scale))
    const pinned = Math.min(budgetTokens, tokensOf(current))
    // The system prompt and the tools stay cached, so the larger their share, the less a frequent compaction costs.
    const share = reason === 'budget' ? keep + Math.min(0.2, sizes.count([]) / this.#budget / 2) : keep
    const targetTokens = Math.floor(pinned + (budgetTokens - pinned) * share)
    const draft: Draft = { strategies: [], startedAt: Date.now(), ...this.#draft, reason, messages: before }

    // The input of an earlier turn that failed for its size goes first.
    const oversized = unansweredBefore(current, before).filter((one) => startsTurn(one) && tokensOf(one) > budgetTokens)
    if (oversized.length) {
      draft.messages = without(oversized, before)
      draft.refusal ??= "An earlier turn's input does not fit the context window."
      sizes.discardSuggestions()
    }

    const spends: Spend[] = []
    const { model, scope } = host
    const request = {
      messages: draft.messages,
      current,
      budgetTokens,
      targetTokens,
      tokensOf,
      model,
      ...this.#callsFor(draft, spends),
    }
    try {
      const result = await scope.race(compact(strategies, insisting, { ...request, signal: scope.signal }))
      const hasChanged = result.strategies.length + oversized.length > 0
      if (result.failures.length) draft.provisional = true
      draft.strategies = [...new Set([...draft.strategies, ...result.strategies])]
      if (hasChanged) this.#draft = { ...draft, messages: result.messages }
      if (hasChanged && record) this.#record(spends.splice(0))
      for (const { strategy, cause } of result.failures) this.#reportFailure(strategy, cause)
      return hasChanged
    } finally {
      // What a strategy spent counts even if it then failed, the run was stopped or the draft is discarded.
      this.#recordSpend(draft, spends)
    }
  }

  /** The means for strategies to call models. What the calls use is added to `spends`. */
  #callsFor(draft: Draft, spends: Spend[]): Pick<ContextRequest, 'generate' | 'limitsOf'> {
    const host = this.#host
    const namedWindows = new Map<Model, number>()
    return {
      limitsOf: (model) => this.#sizes.limitsOf(model, namedWindows.get(model)),
      generate: async (request, model = host.model) => {
        // A limit sees only what is in the log.
        if (host.hasSpendLimit) this.#recordSpend(draft, spends)
        const contextWindow = this.#sizes.silentWindow(model)
        if (estimateMessages(request.messages) > contextWindow * SILENT_WINDOW_SHARE) {
          throw new ModelError('context_overflow', `${model.id} would truncate this.`, { contextWindow })
        }
        try {
          const { response, spend } = await host.callModel(model, request)
          spends.push(spend)
          if (namedWindows.has(model) && !model.candidates) statsOf(model).learn({ window: namedWindows.get(model) })
          return response
        } catch (error) {
          if (error instanceof ModelError && error.contextWindow) namedWindows.set(model, error.contextWindow)
          throw error
        }
      },
    }
  }

  #recordSpend({ reason, startedAt }: Draft, spends: Spend[]): void {
    if (spends.length)
      this.#write({ reason, startedAt, strategies: [], messages: this.#host.messages() }, spends.splice(0))
  }

  #record(spends: Spend[] = []): void {
    const draft = this.#draft
    this.#draft = undefined
    this.#awaitsRoute = false
    if (draft) this.#write(draft, spends)
  }

  #write({ messages, refusal, ...draft }: Draft, spends: Spend[]): void {
    const host = this.#host
    const usage = usageOf()
    for (const spend of spends) addUsage(usage, spend.usage)
    const isPriced = spends.length > 0 && spends.every((spend) => spend.costUsd !== undefined)
    const costUsd = isPriced ? spends.reduce((total, spend) => total + (spend.costUsd as number), 0) : undefined
    const tokensBefore = Math.round(tallyOf(host.messages()).tokens * this.#sizes.scale)
    const tokensAfter = Math.round(estimateMessages(messages) * this.#sizes.scale)
    const durationMs = Date.now() - draft.startedAt
    host.recordCompaction({ ...draft, tokensBefore, tokensAfter, usage, costUsd, durationMs }, messages)
    if (!refusal) return
    const message = `Refused content was removed from the model's context. It stays in the history. ${messageOf(refusal)}`
    host.warn('content_removed', message, refusal)
  }

  /** Warns that a strategy failed. A mistake in the setup is thrown instead. */
  #reportFailure(strategy: string, cause: unknown): void {
    if (cause instanceof AgentError && cause.code === 'invalid_config') throw cause
    const message = `The context strategy ${strategy} failed, and nothing is lost: ${messageOf(cause)}`
    this.#host.warn('strategy_failed', message, cause)
  }

  /**
   * Records the context that the reply was written for, and returns the sizes for the round's record. Call it before
   * the reply is recorded. `answer` is missing if middleware replied without calling a model.
   */
  accept(answer?: { model: Model; inputTokens?: number }): Pick<RoundContext, 'budgetTokens' | 'estimatedTokens'> {
    const messages = this.#messages
    this.#record()
    const sizes = { budgetTokens: this.#budget, estimatedTokens: answer ? this.#sizes.estimate(messages) : 0 }
    if (answer) this.#sizes.noteAccepted(answer.model, messages, answer.inputTokens)
    return sizes
  }
}
