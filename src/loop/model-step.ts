import { ContextFitter } from '../context/fitter.js'
import { roundOf } from '../log/results.js'
import type { ModelReplied } from '../protocol/entries.js'
import { AgentError, ModelError } from '../protocol/errors.js'
import { type AssistantPart, answerOf, toolCallsOf } from '../protocol/messages.js'
import type { ModelCallRequest, ModelCallResponse } from '../protocol/middleware.js'
import type { Model, ModelDelta, ModelIO, ModelRequest } from '../protocol/model.js'
import { usageOf } from '../protocol/usage.js'
import { clone, frozenItems } from '../support/objects.js'
import { Scope } from '../support/scope.js'
import { fingerprint } from '../support/text.js'
import { type Answer, callModel } from './call-model.js'
import { contextHostOf } from './context-host.js'
import { EarlyStarts } from './early-start.js'
import { budgetSpent, checkPriced } from './limits.js'
import { asAgentError, through } from './middleware.js'
import { loadOutputParser, ReplyEvents } from './reply-events.js'
import type { Run } from './run.js'
import { recordFailure, spendOf } from './spend.js'
import { toolChoiceFor } from './tool-choice.js'

const LAST_ROUND_NOTICE =
  'No more tools can be used for this request. Answer now with what you have, and say what is still undone.'

/** One round: fits the context, calls the model and records its reply. It records none if the budget runs out first. */
export async function askModel(run: Run): Promise<void> {
  const isLast = run.state.rounds.length + 1 >= run.limits.maxRounds && run.definitions.length > 0
  if (isLast) run.notice('last_round', LAST_ROUND_NOTICE)
  const context = new ContextFitter(contextHostOf(run))
  await context.fit()
  await run.flush()
  if (budgetSpent(run)) return

  const loading = loadOutputParser(run)
  run.replyEvents = new ReplyEvents(run, loading && (await loading))
  const call = new ModelCall(run, context, isLast)
  run.emit({ type: 'modelStart', round: call.round, model: run.config.model.id })
  for (;;) {
    try {
      return call.record(await call.send())
    } catch (thrown) {
      call.writeOffAnswer()
      if (run.scope.stopped) throw thrown
      if (thrown instanceof ModelError && budgetSpent(run)) return
      if (!call.mayRepeat || budgetSpent(run)) throw thrown
      await context.recover(thrown, call.failedModel)
      call.startOver(asAgentError(thrown), run.config.model, 0)
    }
  }
}

/** One round's call, through the middleware and the retry layer, and what is learned on the way. */
class ModelCall {
  readonly round: number
  readonly #run: Run
  readonly #context: ContextFitter
  /** The model whose failure ended the latest attempt. */
  failedModel?: Model
  readonly #isLast: boolean
  readonly #startedAt = Date.now()
  #attempts = 0
  #firstTokenMs?: number
  #textEmitted = false
  /** The latest reply that was really paid for, and the request behind it. */
  #answer?: Answer
  #sent?: ModelRequest

  constructor(run: Run, context: ContextFitter, isLast: boolean) {
    this.round = run.state.rounds.length + 1
    this.#run = run
    this.#context = context
    this.#isLast = isLast
    this.#watchForCalls()
  }

  /** Text that a stream has handed out cannot be taken back. */
  get mayRepeat(): boolean {
    return !(this.#textEmitted && this.#run.audience.streaming) || this.#run.config.retry.afterText
  }

  send(): ModelCallResponse | Promise<ModelCallResponse> {
    const run = this.#run
    const { model, hooks } = run.config
    const { messages, tools, maxOutputTokens } = this.#context.request()
    this.failedModel = undefined
    const request: ModelRequest = {
      system: run.system,
      toolChoice: this.#isLast ? 'none' : toolChoiceFor(run.state.start.toolChoice, this.round),
      messages: messages.slice(),
      tools,
      outputSchema: run.outputSchema,
      maxOutputTokens,
    }
    if (!hooks.model.length) return this.#generate(model, request, this.#emit, run.scope)

    // Whatever a middleware leaves running is stopped once it has answered.
    const scope = new Scope(run.scope)
    const outermost: ModelCallRequest = {
      ...request,
      ...run.info(),
      round: this.round,
      model,
      messages: frozenItems(messages),
      tools: frozenItems(tools),
      emit: (delta) => void (scope.stopped || this.#emit(delta)),
    }
    const core = ({ runId, sessionId, agent, deps, signal, round, model, emit, ...changed }: ModelCallRequest) =>
      this.#generate(model, changed, emit, scope)
    return Promise.resolve(scope.race(through('model', hooks.model, outermost, core))).finally(() => scope.end())
  }

  async #generate(
    model: Model,
    request: ModelRequest,
    emit: ModelIO['emit'],
    scope: Scope,
  ): Promise<ModelCallResponse> {
    if (scope.stopped) throw scope.reason
    const run = this.#run
    const pricing = checkPriced(model, run)
    if (pricing) await scope.race(pricing)
    this.#context.check(model, request)
    if (this.#answer) this.startOver(this.writeOffAnswer() as ModelError, model, 0)
    const answer = await callModel(model, request, {
      scope,
      retry: run.config.retry,
      idleMs: run.limits.modelIdleMs,
      emit,
      onFailure: (failure) => {
        this.#attempts++
        this.failedModel = failure.model
        recordFailure(run, failure)
        return this.mayRepeat && !budgetSpent(run)
      },
      onRetry: (error, next, delayMs) => this.startOver(error, next, delayMs),
    })
    if (scope.stopped) throw scope.reason
    this.#attempts++

    const { content, ending, usage } = answer.response
    // Some servers report a full window as a length stop with no output at all.
    const overflowed = ending === 'overflow' || (ending === 'truncated' && !content.length && !usage?.outputTokens)
    if (overflowed && this.mayRepeat) {
      const error = new ModelError('context_overflow', `The context window of ${answer.model.id} filled up.`, { usage })
      this.failedModel = answer.model
      recordFailure(run, { ...answer, error })
      throw error
    }
    // Middleware may have sent several requests at once.
    this.writeOffAnswer()
    this.#answer = answer
    this.#sent = request
    return { ...answer.response, model: answer.model.id }
  }

  readonly #emit = (delta: ModelDelta): void => {
    if (delta.type === 'activity' || delta.type === 'keepAlive') return
    this.#firstTokenMs ??= Date.now() - this.#startedAt
    if (delta.type === 'toolCall') this.#run.earlyStarts?.offer(delta.call)
    else if (delta.type === 'providerTool') this.#run.replyEvents?.providerTool(delta.part, this.round)
    else if (!delta.text) return
    else if (delta.type === 'reasoning') this.#run.emit({ type: 'reasoningDelta', text: delta.text })
    else {
      this.#textEmitted = true
      this.#run.replyEvents?.text(delta.text, delta.commentary)
    }
  }

  /** Tells listeners to discard what they have heard of this round. */
  startOver({ code, message }: AgentError, model: Model, delayMs: number): void {
    this.#firstTokenMs = undefined
    this.#textEmitted = false
    this.#run.replyEvents?.discard()
    this.#watchForCalls()
    const { round } = this
    this.#run.emit({
      type: 'modelRetry',
      round,
      model: model.id,
      attempt: this.#attempts,
      delayMs,
      error: { code, message },
    })
  }

  /** A reply that middleware threw away was still paid for. */
  writeOffAnswer(): ModelError | undefined {
    const answer = this.#answer
    if (!answer) return undefined
    this.#answer = undefined
    const error = new ModelError('model_failed', 'A middleware discarded the reply.', { usage: answer.response.usage })
    recordFailure(this.#run, { ...answer, error })
    return error
  }

  record(response: ModelCallResponse): void {
    const run = this.#run
    const answer = this.#answer
    if (!Array.isArray(response.content)) {
      throw new AgentError(
        'middleware_failed',
        "A model middleware must give a reply such as { content: [{ type: 'text', text }] }.",
      )
    }
    const content = withUniqueCallIds(run, clone(response.content))
    if (!this.#textEmitted) this.#emit({ type: 'text', text: answerOf(content) })

    const ending = response.ending === 'overflow' ? 'truncated' : (response.ending ?? 'complete')
    const sizes = this.#context.accept(
      answer && { model: answer.model, inputTokens: answer.response.usage?.inputTokens },
    )
    const { history, view, rewrittenMessages } = run.conversation
    const at = Date.now()
    const reply: ModelReplied & { at: number } = {
      type: 'modelReplied',
      at,
      model: answer?.model.id ?? response.model ?? run.config.model.id,
      content,
      ending,
      finishReason: response.finishReason ?? ending,
      ...(answer ? spendOf(answer.model, answer.response.usage) : { usage: usageOf() }),
      attempts: this.#attempts,
      startedAt: this.#startedAt,
      firstTokenMs: this.#firstTokenMs,
      durationMs: at - this.#startedAt,
      context: {
        ...sizes,
        messages: (this.#sent?.messages ?? view).length,
        omittedMessages: history.length - (view.length - rewrittenMessages),
      },
    }
    const offered = run.state.start.toolChoice === 'none' ? [] : (this.#sent?.tools ?? run.definitions)
    if (offered !== run.definitions) {
      const unoffered = toolCallsOf(content).filter((call) => !offered.some(({ name }) => name === call.name))
      if (unoffered.length) reply.unoffered = unoffered.map((call) => call.id)
    }

    run.replyEvents?.finish(reply, this.round)
    run.record(reply)
    if (ending === 'unknown') {
      run.warn('unknown_finish_reason', `${reply.model} stopped for the unknown reason "${reply.finishReason}".`)
    }
    if (run.audience.hears('modelEnd')) run.emit({ type: 'modelEnd', round: this.round, ...roundOf(reply) })
  }

  /** Model middleware may yet veto a call, so with any in place nothing starts early. */
  #watchForCalls(): void {
    const run = this.#run
    run.earlyStarts?.discard()
    const forbidden = this.#isLast || run.state.start.toolChoice === 'none'
    run.earlyStarts = forbidden || run.config.hooks.model.length ? undefined : new EarlyStarts(run)
  }
}

/** An id must name one call for good: results, approvals and idempotency all go by it. */
function withUniqueCallIds({ conversation, state }: Run, content: AssistantPart[]): AssistantPart[] {
  const taken = new Set<string>()
  for (const call of toolCallsOf(content)) {
    for (let salt = 0; !call.id || taken.has(call.id) || conversation.hasCall(call.id); salt++) {
      call.id = `call_${fingerprint(`${state.start.runId} ${state.calls.size + taken.size} ${salt}`)}`
    }
    if (call.input === undefined) call.input = {}
    taken.add(call.id)
  }
  return content
}
