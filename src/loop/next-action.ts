import type { CallState, RoundState, RunState } from '../log/tasks.js'
import type { Limits } from '../protocol/limits.js'
import type { AnyTool } from '../protocol/tool.js'
import type { Ending } from '../runtime/run.js'
import { repetition } from './repetition.js'

/** One tool may fail in this many consecutive rounds before that counts as systemic. */
const FAILING_ROUNDS = 3

/** What the loop does next. */
export type Action =
  | { type: 'answer' | 'runTools' | 'wait' | 'steer' | 'askModel' }
  | { type: 'reportStandingEffects' | 'reportLateResults' | 'reportInterruption' | 'warnOfRepeats' }
  | { type: 'stop'; ending: Ending }

/** What decides the next action, apart from the log. */
export interface Situation {
  limits: Limits
  /** The limit on time, tokens or money that is used up. */
  exhausted?: Ending['stopReason']
  /** Messages were sent to join this run. */
  hasMessages: boolean
  /** A rewind or a fork left side effects that the model has not been told of. */
  hasStandingEffects: boolean
  /** The tool step has just done all that it can. */
  ranTools: boolean
  toolFor(call: CallState): AnyTool | undefined
}

/** Decides a run's next step from its state. It changes nothing, so a fresh run and a resumed one are the same code. */
export function nextAction(state: RunState, situation: Situation): Action {
  const { rounds, openCalls } = state
  const { limits, exhausted, hasMessages } = situation
  const outOf = rounds.length >= limits.maxRounds ? 'max_rounds' : exhausted
  // A refusal can hold calls, and no message may come between those and their results.
  if (hasAnswer(state)) {
    if (outOf || openCalls.length) return { type: 'answer' }
    const wasResumedForResult = state.resumedAfterRound === rounds.length && state.transcript.unreported.length
    return { type: wasResumedForResult ? 'reportLateResults' : hasMessages ? 'steer' : 'answer' }
  }

  const broken = toolFailure(rounds)
  if (broken) return { type: 'stop', ending: broken }
  const repeats = openCalls.length ? 'none' : repetition(rounds, limits.maxRepeats, situation.toolFor)
  if (repeats === 'past_limit') return { type: 'stop', ending: { stopReason: 'repeating' } }
  if (outOf) return { type: 'stop', ending: { stopReason: outOf } }

  if (openCalls.length) return { type: situation.ranTools ? 'wait' : 'runTools' }
  if (repeats === 'at_limit' && !state.wasTold('repeating')) return { type: 'warnOfRepeats' }
  if (wasInterrupted(state)) return { type: 'reportInterruption' }
  if (situation.hasStandingEffects) return { type: 'reportStandingEffects' }
  if (state.transcript.unreported.length) return { type: 'reportLateResults' }
  return { type: hasMessages ? 'steer' : 'askModel' }
}

/** Whether the run's last message is the part of a reply that had been read when it was stopped. */
function wasInterrupted({ lastRound, messages }: RunState): boolean {
  const last = messages.at(-1)
  return last?.role === 'assistant' && last.content !== lastRound?.reply.content
}

function hasAnswer({ lastRound, messages }: RunState): boolean {
  if (!lastRound || messages.at(-1)?.content !== lastRound.reply.content) return false
  const { ending } = lastRound.reply
  return ending === 'refused' || (ending !== 'continue' && !lastRound.calls.length)
}

function toolFailure(rounds: readonly RoundState[]): Ending | undefined {
  const failedIn = ({ calls }: RoundState, name: string): boolean => {
    const own = calls.filter((call) => call.part.name === name)
    return own.some(isOutage) && own.every((call) => call.finished && call.finished.status !== 'ok')
  }
  for (const culprit of rounds.at(-1)?.calls ?? []) {
    const error = culprit.finished?.error
    if (!error) continue
    const { name } = culprit.part
    const lasting =
      isOutage(culprit) &&
      rounds.length >= FAILING_ROUNDS &&
      rounds.slice(-FAILING_ROUNDS).every((round) => failedIn(round, name))
    if (error.kind !== 'systemic' && !lasting) continue
    const message = `The tool "${name}" failed${lasting ? ` in ${FAILING_ROUNDS} rounds running` : ''}: ${error.message}`
    return { stopReason: 'tool_failure', error: { code: 'tool_failure', message }, culprit }
  }
  return undefined
}

/** A `code` shows a server error on an `unknown` call, and otherwise the caller's mistake, such as a missing file. */
function isOutage({ finished }: CallState): boolean {
  const error = finished?.error
  if (error?.kind === 'unknown') return error.code !== undefined
  return error?.kind === 'transient' || (error?.kind === 'unexpected' && error.code === undefined)
}
