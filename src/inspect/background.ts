import { taskIdOf } from '../agent/background-tools.js'
import type { RunResult } from '../protocol/result.js'
import { backgroundPrefix } from '../runtime/reading.js'
import { clone } from '../support/objects.js'
import { checkResults } from './results.js'

/** An agent, as far as `withBackgroundRuns` needs one. */
export interface SessionSource {
  session(id: string): { runs(): Promise<RunResult[]> }
}

/**
 * Background sub-agents run in sessions of their own, so a result holds only the call that started each. This returns
 * copies of the results in which those calls have `subRuns`, once the sub-agent has ended or paused. Totals are unchanged.
 */
export async function withBackgroundRuns(
  agent: SessionSource,
  results: RunResult | readonly RunResult[],
): Promise<RunResult[]> {
  const runs = clone(checkResults('withBackgroundRuns()', results))
  for (const { runId, sessionId, toolCalls } of runs) {
    for (const call of toolCalls) {
      if (sessionId === undefined || !call.sideEffect || typeof call.output !== 'string') continue
      const taskId = taskIdOf({ runId, callId: call.id })
      if (!call.output.includes(taskId)) continue
      const subRuns = await agent.session(backgroundPrefix(sessionId) + taskId).runs()
      if (subRuns.length) call.subRuns = subRuns
    }
  }
  return runs
}
