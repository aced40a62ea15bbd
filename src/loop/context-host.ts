import { ContextFitter } from '../context/fitter.js'
import type { RequestSetup } from '../context/sizes.js'
import { estimateMessages } from '../context/tokens.js'
import { exhaustedLimit } from '../runtime/limits.js'
import type { Run } from '../runtime/run.js'
import type { ActiveAgent } from './active-agent.js'
import { callModel } from './call-model.js'
import { checkPriced, estimateUse, recordFailure, spendOf } from './spend.js'

/** What the run's agent puts in every request. */
export function requestSetupOf({ config, hooks, system, definitions }: ActiveAgent): RequestSetup {
  const { model, strategies } = config
  return { model, system, tools: definitions, strategies, hasModelMiddleware: hooks.mayChangeRequests }
}

/** Creates the fitter for one round. */
export function fitterOf(run: Run, agent: ActiveAgent): ContextFitter {
  return new ContextFitter(run, requestSetupOf(agent), async (asked, request) => {
    const model = run.interceptors.findLast((one) => one.summaryModel)?.summaryModel ?? asked
    await checkPriced(model, run)
    if (exhaustedLimit(run)) throw new Error('The run has used up its tokens or its money.')
    const answer = await callModel(model, request, {
      scope: run.scope,
      retry: agent.config.retry,
      idleMs: run.limits.modelIdleMs,
      onFailure(failure) {
        recordFailure(run, failure)
        return !exhaustedLimit(run)
      },
    })
    const { usage, costUsd } = spendOf(answer.model, answer.response.usage)
    const isReported = usage.inputTokens + usage.outputTokens > 0
    const unreported = isReported ? undefined : estimateUse(answer, estimateMessages(request.messages))
    return { response: answer.response, spend: { usage, costUsd, unreported } }
  })
}
