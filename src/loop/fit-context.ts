import {
  type Calibration,
  calibrate,
  type Guess,
  knownWindow,
  learnedAbout,
  measureOf,
  plateauOf,
  replyRoom,
  requestBudget,
} from '../context/budget.js'
import { estimateDoubtful, estimateMessage, estimateMessages, estimatePreamble } from '../context/tokens.js'
import type { ConversationState } from '../log/conversation-state.js'
import type { ContextStrategy } from '../protocol/context.js'
import type { ModelReplied } from '../protocol/entries.js'
import { ModelError } from '../protocol/errors.js'
import type { Message } from '../protocol/messages.js'
import type { Model, ModelRequest } from '../protocol/model.js'
import type { Compaction, RoundContext } from '../protocol/result.js'
import { memoize } from '../support/memo.js'
import { frozenItems } from '../support/objects.js'
import { compact, reportFailure } from './compact.js'
import type { Run } from './run.js'

/** After each refused request of a round, the share of its history that is taken to fit. Then nothing more is tried. */
const SHRINK_STEPS = [0.5, 0.25, 0.1]
const HUGE_REPLY_TOKENS = 20_000
const MODEST_REPLY_TOKENS = 4_096
const LEAST_REPLY_TOKENS = 256

/** What earlier rounds showed about a conversation. It is not stored: a later process finds it out again. */
interface Experience {
  /** The size of a request beside the view, once middleware has had its say. */
  preamble?: number
  /** The window of a server that truncates silently. Odd text can mimic one, so other conversations do not go by it. */
  silentWindow?: number
  /** The last run that was warned of truncation. */
  warnedRunId?: string
}

const experienceOf = memoize((_conversation: ConversationState): Experience => ({}))

const hasMedia = (messages: readonly Message[]): boolean =>
  messages.some(({ content }) => content.some((part) => part.type === 'image' || part.type === 'document'))

/** Keeps one round's request inside the model's window. */
export class ContextFit {
  readonly #run: Run
  readonly #experience: Experience
  #calibration: Calibration
  #preamble: number
  /** The model that the latest request went to, which middleware may have changed. */
  #model: Model
  #overflows = 0
  /** What this round's refused requests have shown to be too much. */
  #ceiling = Infinity
  /** What to remember if the next request is accepted. */
  #guess?: Guess

  constructor(run: Run) {
    const { measured, measuredBefore } = run.conversation
    this.#run = run
    this.#model = run.config.model
    this.#experience = experienceOf(run.conversation)
    const learned = learnedAbout(this.#model)
    learned.observe(measureOf(measuredBefore))
    learned.observe(measureOf(measured))
    this.#calibration = learned.calibration(measureOf(measured))
    // Middleware may offer only a few of the tools, so there the last request is the better guide.
    this.#preamble = run.config.hooks.model.length
      ? (this.#experience.preamble ?? estimatePreamble(run.system, []))
      : estimatePreamble(run.system, run.definitions)
  }

  get #estimate(): number {
    return this.#preamble + estimateMessages(this.#run.conversation.view)
  }

  /** The estimate of what no cut can touch: the system prompt, the tools and the current request. */
  get #fixed(): number {
    return this.#preamble + estimateMessage(this.#run.state.messages[0] as Message)
  }

  /** An estimate as the provider will count it. */
  #counted(estimate: number): number {
    return estimate * this.#calibration.scale + this.#calibration.offset
  }

  get #budget(): number {
    const { silentWindow = Infinity } = this.#experience
    const { config, state } = this.#run
    let budget = Math.min(requestBudget(this.#model), silentWindow * 0.75)
    for (const { maxTokens = Infinity } of config.strategies) if (maxTokens < budget) budget = maxTokens

    // A request that fills the budget by itself gets room beside it, or every step would cut, and to no end.
    const fixed = this.#counted(this.#fixed)
    if (fixed > budget * (state.rounds.length ? 0.9 : 1)) {
      const windows = [knownWindow(this.#model), silentWindow].filter((window) => window > fixed)
      budget = Math.max(budget, fixed + Math.min(budget, (Math.min(...windows) - fixed) / 2))
    }
    return Math.floor(Math.min(budget, this.#ceiling))
  }

  /** Whether a request is over the known window by the estimate, corrected or not. Media are too hard to estimate. */
  #exceedsWindow(estimate: number, messages: readonly Message[]): boolean {
    return Math.min(estimate, this.#counted(estimate)) > knownWindow(this.#model) && !hasMedia(messages)
  }

  get #cannotFit(): boolean {
    return this.#exceedsWindow(this.#fixed, this.#run.state.messages.slice(0, 1))
  }

  /** Cuts the view if it has outgrown its budget, or a strategy asks to. */
  fit(): Promise<boolean> | undefined {
    const { state, config } = this.#run
    const insisting = state.rounds.length ? [] : config.strategies.filter((strategy) => this.#wantsCut(strategy))
    if (this.#counted(this.#estimate) <= this.#budget && !insisting.length) return undefined
    const cut = () => (this.#cannotFit ? undefined : this.#cut('budget', insisting))
    // The real window may be larger than the assumed one.
    return config.model.ready?.()?.then(() => this.fit() ?? false) ?? cut()
  }

  #wantsCut(strategy: ContextStrategy): boolean | undefined {
    try {
      return strategy.wantsCut?.(frozenItems(this.#run.conversation.view))
    } catch (cause) {
      reportFailure(this.#run, strategy.name, cause)
      return false
    }
  }

  /** Strategies see sizes of the messages alone. A cut frees half of what it could, so that cuts are rare. */
  #cut(reason: Compaction['reason'], insisting: ContextStrategy[], keep = 0.5): Promise<boolean> {
    const { scale } = this.#calibration
    const budgetTokens = Math.max(0, Math.floor(this.#budget - this.#counted(this.#preamble)))
    const pinned = Math.min(budgetTokens, (this.#fixed - this.#preamble) * scale)
    const targetTokens = Math.floor(pinned + (budgetTokens - pinned) * keep)
    const { silentWindow } = this.#experience
    return compact(this.#run, { reason, insisting, budgetTokens, targetTokens, scale, silentWindow })
  }

  /** A lower output limit, where the model's own would not fit beside this request. */
  outputLimit(): number | undefined {
    const learned = learnedAbout(this.#model)
    const size = this.#counted(this.#estimate)
    const free = knownWindow(this.#model) - size
    const wanted = this.#model.maxOutputTokens ?? (learned.needsReplyLimit ? replyRoom(this.#model) : 0)
    if (wanted && free < wanted) {
      return Math.min(wanted, Math.max(LEAST_REPLY_TOKENS, Math.floor(free - Math.min(size / 10 + 100, free / 2))))
    }
    const standing = wanted && !this.#model.maxOutputTokens ? wanted : undefined
    return this.#guess?.replyTokens ?? learned.guess.replyTokens ?? standing
  }

  /** Sees the request as it goes out, and refuses one that cannot fit: some servers would cut it silently. */
  check(model: Model, { system, tools, messages }: ModelRequest): void {
    const { config, conversation } = this.#run
    this.#model = model
    if (config.hooks.model.length) {
      // Most middleware leaves the start of the view alone, and that part need not be counted.
      const { view } = conversation
      let same = 0
      while (same < view.length && messages[same] === view[same]) same++
      const added = estimateMessages(messages.slice(same)) - estimateMessages(view.slice(same))
      this.#preamble = estimatePreamble(system, tools) + added
      this.#experience.preamble = this.#preamble
    }
    if (!this.#exceedsWindow(this.#estimate, messages)) return
    const contextWindow = knownWindow(model)
    const message = `The request is about ${this.#estimate} tokens, and the window of ${model.id} is ${contextWindow}.`
    throw new ModelError('context_overflow', message, { contextWindow })
  }

  /** Makes the request smaller after an overflow, or throws if it cannot be. */
  async shrinkAfter(error: ModelError): Promise<void> {
    const { contextWindow, inputTokens } = error
    const limitBefore = this.outputLimit()
    const learned = learnedAbout(this.#model)
    if (contextWindow) learned.window = contextWindow
    const isText = !hasMedia(this.#run.conversation.view)
    if (inputTokens) {
      this.#calibration = calibrate({ estimated: this.#estimate, reported: inputTokens })
      if (isText) learned.fromError = this.#calibration
    }
    const [size, fixed] = [this.#counted(this.#estimate), this.#counted(this.#fixed)]

    // Once the request is mostly what no cut can touch, only the deepest cut is worth a try.
    if (this.#overflows === 1 && fixed > size / 2) this.#overflows = SHRINK_STEPS.length - 1
    const step = SHRINK_STEPS[this.#overflows++]
    if (step && !this.#cannotFit) {
      if (this.#overflows === 1 && this.#blameReply(error, size) && this.outputLimit() !== limitBefore) return
      const isLast = this.#overflows === SHRINK_STEPS.length
      // A window that the request is known to exceed says by itself how far to cut.
      const share = size > (contextWindow ?? Infinity) && !isLast ? 0.9 : step
      this.#ceiling = Math.min(fixed + (size - fixed) * share, this.#budget)
      const requestTokens = Math.floor(Math.max(this.#ceiling, size / 4, learned.largestAccepted * 0.9))
      this.#guess = !contextWindow && isText && learned.largestAccepted < size ? { requestTokens } : undefined
      if (await this.#cut('overflow', [], isLast ? 0 : 0.5)) return
    }
    throw new ModelError('context_overflow', `This turn does not fit the model's context window. ${error.message}`, {
      cause: error,
      contextWindow,
      fix: 'Shorten the input, the system prompt or the tool list, or use a larger model. The conversation can go on.',
    })
  }

  /** Whether the prompt seems to have fitted, and the output limit was too high. If so it prepares a lower one. */
  #blameReply({ contextWindow, inputTokens = Infinity }: ModelError, size: number): boolean {
    if (contextWindow) {
      learnedAbout(this.#model).needsReplyLimit ||= inputTokens <= requestBudget(this.#model)
      return size <= this.#budget
    }
    const isHuge = (this.#model.maxOutputTokens ?? 0) > Math.max(HUGE_REPLY_TOKENS, size * 8)
    if (isHuge) this.#guess = { replyTokens: MODEST_REPLY_TOKENS }
    return isHuge
  }

  /** The record of a round that sent this request; `undefined` if middleware answered by itself. */
  describe(sent: ModelRequest | undefined): RoundContext {
    const { history, view, rewrittenMessages } = this.#run.conversation
    return {
      budgetTokens: this.#budget,
      estimatedTokens: sent ? this.#estimate : 0,
      messages: sent?.messages.length ?? view.length,
      omittedMessages: history.length - (view.length - rewrittenMessages),
    }
  }

  /** Remembers what an accepted request says about the window. */
  learnFrom(reply: ModelReplied): void {
    const { estimatedTokens } = reply.context
    if (!estimatedTokens) return
    const learned = learnedAbout(this.#model)
    const measure = measureOf(reply)
    learned.observe(measure)
    const { scale, offset } = learned.calibration(measure)
    learned.largestAccepted = Math.max(learned.largestAccepted, estimatedTokens * scale + offset)
    if (this.#guess) learned.remember(this.#guess)
    if (!measure || estimatedTokens < 2_000 || measure.reported > estimatedTokens * 0.7) return

    const { conversation, state } = this.#run
    const { view, measuredBefore } = conversation
    // The view now ends with the reply, which was no part of the request.
    const doubtful = estimateDoubtful(view) - estimateDoubtful(view.slice(-1))
    const farBelow = measure.reported < (estimatedTokens - doubtful) / 2
    const comparable = learned.countsTokens && measuredBefore?.model === reply.model && (farBelow || !doubtful)
    const plateau = comparable ? plateauOf(measureOf(measuredBefore), measure) : undefined
    if (plateau) this.#experience.silentWindow = plateau
    if (!(plateau || farBelow) || this.#experience.warnedRunId === state.start.runId) return
    this.#experience.warnedRunId = state.start.runId
    this.#run.warn(
      'prompt_truncated',
      `${reply.model} counted ${measure.reported} input tokens where about ${estimatedTokens} were sent, so it ` +
        "may be dropping the start of the prompt. Set the model's contextWindow to the server's.",
    )
  }
}
