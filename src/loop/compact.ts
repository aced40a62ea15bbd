import { learnedAbout } from '../context/budget.js'
import { type Cut, cutView } from '../context/cut.js'
import { estimateMessage, estimateMessages } from '../context/tokens.js'
import { describeView } from '../log/conversation-state.js'
import type { ContextRequest, ContextStrategy } from '../protocol/context.js'
import type { Compacted } from '../protocol/entries.js'
import { AgentError, ModelError } from '../protocol/errors.js'
import type { Message } from '../protocol/messages.js'
import type { Compaction } from '../protocol/result.js'
import { addUsage, type Spend, usageOf } from '../protocol/usage.js'
import { clone } from '../support/objects.js'
import { messageOf } from '../support/text.js'
import { callModel } from './call-model.js'
import { budgetSpent, checkPriced } from './limits.js'
import type { Run } from './run.js'
import { recordFailure, spendOf } from './spend.js'

/** How far to cut, and why. */
export interface CutPlan extends Pick<ContextRequest, 'budgetTokens' | 'targetTokens'> {
  reason: Compaction['reason']
  /** Strategies that asked for this cut. */
  insisting: readonly ContextStrategy[]
  /** The provider's tokens for each estimated one. */
  scale: number
  /** The window of the agent's model, if its server was seen to truncate silently. */
  silentWindow?: number
}

/** Lets the strategies cut the view, and records the cut. Says whether the view changed. */
export async function compact(run: Run, plan: CutPlan): Promise<boolean> {
  const { reason, insisting, scale, silentWindow = Infinity, ...sizes } = plan
  const { config, conversation, scope } = run
  const startedAt = Date.now()
  const spends: Spend[] = []
  let cut: Cut = { messages: conversation.view, strategies: [], failures: [] }

  const generate: ContextRequest['generate'] = async (request, model = config.model) => {
    await checkPriced(model, run)
    // A limit sees only what is in the log, so under one the calls of a long summary are recorded as they are made.
    if (spends.length && (run.parent || Math.min(run.limits.maxTokens, run.limits.maxCostUsd) < Infinity)) {
      recordCut(run, cut, { reason, scale, startedAt, spends: spends.splice(0) })
    }
    if (budgetSpent(run)) throw new Error('The run has used up its tokens or its money.')
    if (model === config.model && estimateMessages(request.messages) > silentWindow * 0.75) {
      throw new ModelError('context_overflow', `${model.id} would truncate this.`, { contextWindow: silentWindow })
    }
    const answer = await callModel(model, request, {
      scope,
      retry: config.retry,
      idleMs: run.limits.modelIdleMs,
      onFailure(failure) {
        recordFailure(run, failure)
        if (failure.error.contextWindow) learnedAbout(model).window = failure.error.contextWindow
        return !budgetSpent(run)
      },
    })
    spends.push(spendOf(answer.model, answer.response.usage))
    return answer.response
  }

  try {
    cut = await scope.race(
      cutView(config.strategies, insisting, {
        ...sizes,
        messages: conversation.view,
        current: run.state.messages[0] as Message,
        tokensOf: (message) => estimateMessage(message) * scale,
        model: config.model,
        generate,
        signal: scope.signal,
      }),
    )
  } finally {
    // What a strategy spent counts even if it then failed, or the run was stopped.
    if (cut.strategies.length || spends.length) recordCut(run, cut, { reason, scale, startedAt, spends })
  }

  for (const { strategy, cause } of cut.failures) reportFailure(run, strategy, cause)
  return cut.strategies.length > 0
}

/** Warns that a strategy failed. A mistake in the setup is thrown instead. */
export function reportFailure(run: Run, strategy: string, cause: unknown): void {
  if (cause instanceof AgentError && cause.code === 'invalid_config') throw cause
  run.warn(
    'strategy_failed',
    `The context strategy ${strategy} failed, and nothing is lost: ${messageOf(cause)}`,
    cause,
  )
}

/** Records a new view, and tells listeners. */
export function recordCut(
  run: Run,
  cut: Cut,
  { reason, scale, startedAt, spends }: Pick<CutPlan, 'reason' | 'scale'> & { startedAt: number; spends: Spend[] },
): void {
  const { view } = run.conversation
  const usage = usageOf()
  for (const spend of spends) addUsage(usage, spend.usage)
  const priced = spends.length > 0 && spends.every((spend) => spend.costUsd !== undefined)
  const entry: Compacted & { at: number } = {
    type: 'compacted',
    at: Date.now(),
    reason,
    strategies: cut.strategies,
    tokensBefore: Math.round(estimateMessages(view) * scale),
    tokensAfter: Math.round(estimateMessages(cut.messages) * scale),
    usage,
    costUsd: priced ? spends.reduce((total, spend) => total + (spend.costUsd as number), 0) : undefined,
    startedAt,
    durationMs: Date.now() - startedAt,
    view: describeView(view, cut.messages),
  }
  if (cut.failures.length) entry.provisional = true
  run.record(entry)
  run.emit({ type: 'compaction', ...clone(run.state.compactions.at(-1) as Compaction) })
}
