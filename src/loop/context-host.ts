import type { ContextCache, ContextHost, RequestSetup } from '../context/host.js'
import { type ConversationState, describeView } from '../log/conversation-state.js'
import type { Compaction } from '../protocol/result.js'
import { memoize } from '../support/memo.js'
import { clone } from '../support/objects.js'
import { callModel } from './call-model.js'
import { budgetSpent, checkPriced } from './limits.js'
import type { Run } from './run.js'
import { recordFailure, spendOf } from './spend.js'

const cacheOf = memoize((_conversation: ConversationState): ContextCache => ({}))

/** What the run's agent puts in every request. */
export function requestSetupOf({ config, system, definitions }: Run): RequestSetup {
  return { model: config.model, system, tools: definitions, hasModelMiddleware: config.hooks.model.length > 0 }
}

/** Connects context fitting to a run, for one round. */
export function contextHostOf(run: Run): ContextHost {
  const { config, conversation, scope, state, limits } = run
  return {
    ...requestSetupOf(run),
    messages: () => conversation.view,
    request: state.messages[0],
    isFirstRound: !state.rounds.length,
    measured: [conversation.measured, conversation.measuredBefore],
    strategies: config.strategies,
    scope,
    cache: cacheOf(conversation),
    hasSpendLimit: Boolean(run.parent) || Math.min(limits.maxTokens, limits.maxCostUsd) < Infinity,
    recordCompaction(entry, messages) {
      run.record({ type: 'compacted', at: Date.now(), ...entry, view: describeView(conversation.view, messages) })
      run.emit({ type: 'compaction', ...clone(state.compactions.at(-1) as Compaction) })
    },
    warn: (code, message, cause) => run.warn(code, message, cause),
    async callModel(model, request) {
      await checkPriced(model, run)
      if (budgetSpent(run)) throw new Error('The run has used up its tokens or its money.')
      const answer = await callModel(model, request, {
        scope,
        retry: config.retry,
        idleMs: limits.modelIdleMs,
        onFailure(failure) {
          recordFailure(run, failure)
          return !budgetSpent(run)
        },
      })
      return { response: answer.response, spend: spendOf(answer.model, answer.response.usage) }
    },
  }
}
