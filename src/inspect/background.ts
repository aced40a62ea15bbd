import type { RunResult } from '../protocol/result.js'
import { backgroundPrefix, taskIdOf } from '../runtime/internal-ids.js'
import { clone } from '../support/objects.js'
import { checkResults } from './results.js'

/** An agent, as far as `withBackgroundRuns` needs one. @inline */
export interface SessionSource {
  /** Returns the conversation with this id. */
  session(id: string): { runs(): Promise<RunResult[]> }
}

/**
 * A background sub-agent's record is in the run that it reported to. This returns copies of the results in which it is in
 * the `subRuns` of the call that started it instead, as soon as it has ended or paused. Totals are unchanged.
 */
export async function withBackgroundRuns(
  agent: SessionSource,
  results: RunResult | readonly RunResult[],
): Promise<RunResult[]> {
  const runs = clone(checkResults('withBackgroundRuns()', results))
  const moved = new Set<string>()
  for (const { runId, sessionId, toolCalls } of runs) {
    for (const call of toolCalls) {
      if (sessionId === undefined || !call.sideEffect || typeof call.output !== 'string') continue
      const taskId = taskIdOf({ runId, callId: call.id })
      if (!call.output.includes(taskId)) continue
      const subRuns = await agent.session(backgroundPrefix(sessionId) + taskId).runs()
      if (subRuns.length) call.subRuns = subRuns
      for (const subRun of subRuns) moved.add(subRun.runId)
    }
  }
  for (const run of runs) run.backgroundRuns &&= run.backgroundRuns.filter(({ runId }) => !moved.has(runId))
  return runs
}
