import { toolCallOf } from '../log/results.js'
import type { CallState } from '../log/run-state.js'
import type { TurnEnded } from '../protocol/entries.js'
import { AgentError } from '../protocol/errors.js'
import type { PendingCall } from '../protocol/result.js'
import type { Scope } from '../support/scope.js'
import { readAnswer } from './answer.js'
import { reasonToStop } from './limits.js'
import { asAgentError } from './middleware.js'
import { askModel } from './model-step.js'
import type { Run } from './run.js'
import { closeOpenCalls, runTools } from './tool-step.js'

/** How a run ends. Without a `text` of its own it gets the fallback reply. */
export interface Ending extends Omit<TurnEnded, 'type' | 'text'> {
  text?: string
  /** With `tool_failure`: the call to raise an alert about. */
  culprit?: CallState
}

/** The reason of a scope that ran into `maxDurationMs`. */
class OutOfTime extends Error {
  override name = 'TimeoutError'
}

/** Stops the run once it has used up `maxDurationMs`, of which `spentMs` are gone. */
export function startClock({ scope, limits }: Run, spentMs: number): void {
  scope.stopAfter(limits.maxDurationMs - spentMs, () => new OutOfTime('The run reached maxDurationMs.'))
}

/** How a run ends because its scope has stopped; `undefined` if it has not, or if that is a failure. */
export function endingOf({ stopped, reason }: Scope): Pick<Ending, 'stopReason' | 'text'> | undefined {
  if (!stopped || (reason instanceof AgentError && reason.code === 'lease_lost')) return undefined
  return reason instanceof OutOfTime ? { stopReason: 'max_duration' } : { stopReason: 'aborted', text: '' }
}

/**
 * The loop. Each pass reads what is open in the log, does the next step and appends what happened,
 * so a fresh run and a resumed one are the same code.
 */
async function advance(run: Run): Promise<Ending | PendingCall[]> {
  let pending: PendingCall[] = []
  for (;;) {
    const ending = (await readAnswer(run)) ?? reasonToStop(run)
    if (ending) return ending
    if (run.scope.stopped) throw run.scope.reason
    if (pending.length) return pending

    if (run.state.openCalls.length) pending = await runTools(run)
    else await askModel(run)
  }
}

/** Takes the open run to its end or its next pause, and makes that durable. Throws an `AgentError` if it failed. */
export async function runLoop(run: Run): Promise<void> {
  let error: AgentError | undefined
  const outcome = await advance(run).catch((thrown): Ending => {
    const stopped = endingOf(run.scope)
    const interrupted = run.replyEvents?.heard
    run.replyEvents?.discard()
    if (stopped) return interrupted ? { ...stopped, interrupted } : stopped
    error = asAgentError(thrown)
    return { stopReason: 'failed', error: { code: error.code, message: error.message } }
  })

  run.earlyStarts?.discard()
  if (Array.isArray(outcome)) run.record({ type: 'paused', at: Date.now(), pending: outcome })
  else await endRun(run, outcome)
  await run.flush()
  if (error) throw error
}

/** Answers every open call, so that the next turn starts from a valid history, and records the ending. */
export async function endRun(run: Run, { culprit, text, ...ending }: Ending, denial?: string): Promise<void> {
  await closeOpenCalls(run, `The run stopped (${ending.stopReason}) before the tool ran.`, denial)
  run.record({ type: 'turnEnded', at: Date.now(), ...ending, text: text ?? run.config.fallbackReply })
  if (culprit && ending.error) {
    run.emit({ type: 'alert', message: ending.error.message, call: toolCallOf(culprit, run.causes) })
  }
}
