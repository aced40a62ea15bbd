import type { ContextHost, RequestSetup } from '../context/host.js'
import { describeContext } from '../log/transcript.js'
import { exhaustedLimit } from '../runtime/limits.js'
import type { Run } from '../runtime/run.js'
import type { ActiveAgent } from './active-agent.js'
import { callModel } from './call-model.js'
import { checkPriced, recordFailure, spendOf } from './spend.js'

/** What the run's agent puts in every request. */
export function requestSetupOf({ config, hooks, system, definitions }: ActiveAgent): RequestSetup {
  return { model: config.model, system, tools: definitions, hasModelMiddleware: hooks.mayChangeRequests }
}

/** Connects context fitting to a run, for one round. */
export function contextHostOf(run: Run, agent: ActiveAgent): ContextHost {
  const { scope, state, limits } = run
  const { transcript } = state
  const { config } = agent
  // A spread would make this object slow to build, in every round.
  const { model, system, tools, hasModelMiddleware } = requestSetupOf(agent)
  return {
    model,
    system,
    tools,
    hasModelMiddleware,
    messages: () => transcript.context,
    request: transcript.current,
    isFirstRound: !state.rounds.length,
    measured: [transcript.measured, transcript.measuredBefore],
    strategies: config.strategies,
    scope,
    cache: transcript.fitting,
    hasSpendLimit: Boolean(run.parent) || Math.min(limits.maxTokens, limits.maxCostUsd) < Infinity,
    recordCompaction(entry, messages) {
      run.record({ type: 'compacted', ...entry, view: describeContext(transcript.context, messages) })
    },
    warn: (code, message, cause) => run.warn(code, message, cause),
    async callModel(asked, request) {
      const model = run.interceptors.findLast((one) => one.summaryModel)?.summaryModel ?? asked
      await checkPriced(model, run)
      if (exhaustedLimit(run)) throw new Error('The run has used up its tokens or its money.')
      const answer = await callModel(model, request, {
        scope,
        retry: config.retry,
        idleMs: limits.modelIdleMs,
        onFailure(failure) {
          recordFailure(run, failure)
          return !exhaustedLimit(run)
        },
      })
      return { response: answer.response, spend: spendOf(answer.model, answer.response.usage) }
    },
  }
}
