import { resultOf, withResult } from '../log/results.js'
import { pendingIn } from '../log/summary.js'
import { AgentError, type ErrorCode } from '../protocol/errors.js'
import type { RunResult } from '../protocol/result.js'
import type { Run } from './run.js'

/** The record of a run so far. That of a top-level run lists all that waits in the session, from earlier turns too. */
export function recordOf({ state, session, thrown, open, parent }: Run): RunResult {
  const result = resultOf(state, session.id, thrown)
  if (!parent) result.pending = pendingIn(open.log)
  return result
}

/** The record of a run, with its output as the schema returns it in place of the stored JSON. */
export async function liveResult(run: Run): Promise<RunResult> {
  const result = recordOf(run)
  if (result.output !== undefined && run.output) result.output = await run.program.readOutput(run.output, result)
  return result
}

/** The result of a run that has nothing more to do. If it failed, this throws its error again. */
export async function repeatResult(run: Run): Promise<RunResult> {
  const result = await liveResult(run)
  const { error, stopReason } = result
  if (error && stopReason === 'failed') throw withResult(new AgentError(error.code as ErrorCode, error.message), result)
  return result
}
