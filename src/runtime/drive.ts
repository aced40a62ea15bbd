import { withResult } from '../log/results.js'
import type { TurnStarted } from '../protocol/entries.js'
import type { AgentError } from '../protocol/errors.js'
import type { RunResult } from '../protocol/result.js'
import { clone } from '../support/objects.js'
import { endRun } from './close.js'
import { endingOf } from './limits.js'
import { applyRunMiddleware, asAgentError } from './middleware.js'
import { liveResult, recordOf } from './results.js'
import type { Ending, Run } from './run.js'

/** What a run starts with. */
export type RunInput = Pick<TurnStarted, 'input' | 'value' | 'origin'>

/** Takes a run to its end or its next pause, and makes that durable. If it fails, the error holds its result. */
export async function drive(run: Run, first?: () => Promise<void>): Promise<RunResult> {
  try {
    const advancing = first ? first().then(() => run.program.advance(run)) : run.program.advance(run)
    const ending = await advancing.catch((thrown): Ending => endingOf(run.scope) ?? failedWith(asAgentError(thrown)))
    if (ending) await endRun(run, ending)
    else run.record({ type: 'paused' })
    await run.flush()
    if (ending?.thrown) throw ending.thrown
  } catch (thrown) {
    throw withResult(asAgentError(thrown), { ...recordOf(run), text: run.program.fallbackReply })
  }
  return liveResult(run)
}

/** The ending of a run that failed. */
export function failedWith(thrown: AgentError): Ending {
  return { stopReason: 'failed', error: { code: thrown.code, message: thrown.message }, thrown }
}

/** Passes a run through the run middleware of `agent`, if there is any. A new run's input may be changed by it. */
export function throughMiddleware(
  run: Run,
  agent: string | undefined,
  start: RunInput,
  carryOut: (start: RunInput) => Promise<RunResult>,
): Promise<RunResult> {
  const { program, scope, limits } = run
  const hooks = run.intercepted(program.hooks(agent)).run
  if (!hooks.length) return carryOut(start)
  const resumed = run.state !== undefined
  const request = { ...run.info(), input: clone(start.input), resumed }
  return applyRunMiddleware({ hooks, scope, timeoutMs: limits.modelIdleMs }, request, async (input) =>
    carryOut(resumed || 'value' in start ? start : { ...start, ...program.readInput(input) }),
  )
}
