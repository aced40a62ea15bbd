import { waitOf } from '../log/results.js'
import type { SessionLog } from '../log/session-log.js'
import { pendingIn } from '../log/summary.js'
import type { TaskTree } from '../log/task-tree.js'
import type { CallState } from '../log/tasks.js'
import { AgentError } from '../protocol/errors.js'
import { USER_DECIDES } from '../protocol/input.js'
import { checkOptions, is, type Rules, required } from '../protocol/options.js'
import type { Decision } from '../protocol/tool.js'
import { forgetFatalLookUps } from './close.js'
import { checkAnswer, checkDecision, notReached, refuse } from './decisions.js'
import { locate, Reached } from './locate.js'
import type { Run } from './run.js'
import { type CallOptions, checkSameKind, notOwner, owns, raisesLimit } from './turn.js'

const RULES: Rules<Decision> = { approved: required(is.boolean), reason: is.string, input: is.anything }

/** A run that a call is about. */
export interface Target {
  run: Run
  /** Whether it has more to do. Otherwise the call returns its result again. */
  goesOn: boolean
  /** Records the decisions and answers for it. */
  settle?(): Promise<void>
}

/** Throws unless this call may resume the run. */
export function checkResumable(run: Run, options: CallOptions): void {
  const { state } = run
  checkSameKind(run)
  if (!options.takeOver && !owns(run, state)) throw notOwner(state)
  const missing = state.start.needs?.filter((name) => options[name] === undefined) ?? []
  if (!missing.length) return
  throw new AgentError(
    'cannot_resume',
    `This run was given its own ${missing.join(' and ')}, which cannot be stored. ` +
      `Pass the same again, as in resume({ ${missing.join(', ')} }). The run is still open.`,
  )
}

/**
 * The runs that a `resume` is about, in the order in which they continue. All decisions and answers are checked before any
 * is recorded. One for a call that no longer waits is dropped, since the first stands. There is no run if all are meant
 * for background sub-agents. `catchUp` resumes a run whose code now has new steps before the wait that is answered.
 */
export async function planResume(
  log: SessionLog,
  options: CallOptions,
  runOf: (tree: TaskTree) => Run,
  catchUp: (run: Run) => Promise<void>,
  caughtUp: TaskTree[] = [],
): Promise<Target[]> {
  const { decisions = {}, answers = {}, requestId } = options
  const named = requestId ? log.requests.get(requestId)?.tree : log.latest
  const ids = new Set([...Object.keys(decisions), ...Object.keys(answers)])
  if (!named && (requestId || !log.waited.size || !ids.size)) {
    const what = requestId ? 'no run with this requestId' : 'no run yet'
    throw new AgentError('cannot_resume', `This conversation has ${what}. Check the session id and the store.`)
  }

  const targets = new Map<TaskTree, Target & { records: (() => unknown)[] }>()
  const targetOf = (tree: TaskTree): Target & { records: (() => unknown)[] } => {
    const records: (() => unknown)[] = []
    // Decisions come first and are recorded at once, so that an abort cannot come between them.
    const settle = async (): Promise<void> => void (await Promise.all(records.map((record) => record())))
    const run = targets.get(tree)?.run ?? runOf(tree)
    if (!targets.has(tree)) targets.set(tree, { run, goesOn: hasWork(run, options), records, settle })
    return targets.get(tree) as ReturnType<typeof targetOf>
  }
  const reached = new Reached()
  for (const id of ids) {
    const decision = Object.hasOwn(decisions, id) ? decisions[id] : undefined
    if (Object.hasOwn(decisions, id))
      checkOptions(`The decision on ${JSON.stringify(id)}`, decision, RULES, 'invalid_decision')
    if (decision && Object.hasOwn(answers, id)) throw refuse(`${JSON.stringify(id)} has both a decision and an answer.`)
    const mayDecide = Object(decision ? decisions : answers)[USER_DECIDES]
    const waited = log.waited.get(id)
    const wait = typeof waited === 'object' ? waitOf(waited) : pendingIn(log).find((one) => one.id === id)
    if (wait && mayDecide?.(wait) === false) throw refuse(`The call to "${wait.name}" is not the user's to decide.`)
    // A decision for a background sub-agent is passed on to its own session afterwards.
    if (waited === 'background') continue
    const interrupted = decision || mayDecide ? undefined : findInterrupted(log, id)
    const call = interrupted ?? findWait(log, id)
    const target = targetOf(log.treeOf(call.path) as TaskTree)
    if (call.finished && !interrupted) {
      target.goesOn &&= !wasCancelled(target.run.tree)
      continue
    }
    checkResumable(target.run, options)
    target.goesOn = true
    if (!(call.waiting || interrupted) || (decision?.approved && call.decision)) continue
    if (!decision && call.waiting && call.wait?.kind !== 'answer')
      throw refuse(`"${call.part.name}" waits for approval, not an answer. Pass it in decisions.`)
    const located = decision ? undefined : await locate(target.run, call, reached)
    if (!decision && !located) {
      const { tree } = target.run
      if (!reached.newTask || caughtUp.includes(tree)) throw notReached(call, reached)
      await catchUp(target.run)
      return planResume(log, options, runOf, catchUp, [...caughtUp, tree])
    }
    const record = await (located
      ? checkAnswer(located, answers[id])
      : checkDecision(target.run, call, decision as Decision, reached))
    target.records.push(() => (call.waiting || isInterrupted(call)) && record())
  }
  if (named && !ids.size) {
    const { run, records } = targetOf(named)
    // Whoever resumes a failed run may have fixed its code.
    if (named.root.end?.stopReason === 'failed')
      for (const call of named.effects) records.push(() => forgetFatalLookUps(run, call))
  }

  const working = [...targets.values()].filter(({ goesOn }) => goesOn)
  if (!working.length) return [...targets.values()].slice(-1)
  working.sort((first, second) => Number(first.run.path) - Number(second.run.path))
  // A run that crashed is finished first. Otherwise a decision on an earlier one would end it.
  const crashed = log.latest?.active ? targetOf(log.latest) : undefined
  const ordered = [...new Set(crashed ? [crashed, ...working] : working)]
  for (const { run } of ordered) checkResumable(run, options)
  // The model of a run that continues first can withdraw all that a later one waits for, which ends that one.
  return ordered.map((target, index) => ({
    ...target,
    get goesOn() {
      return index === 0 || !target.run.state.end || target.run.state.openCalls.length > 0
    },
  }))
}

/**
 * Whether a run that has stopped can go on. Only the latest can, and only in the session that it began in. Otherwise a
 * fork and its original would each make the remaining calls, with the same ids and idempotency keys.
 */
export function mayContinue({ tree, open: { log } }: Run): boolean {
  return tree === log.latest && !isCopy(log, tree)
}

const isCopy = (log: SessionLog, tree: TaskTree): boolean => (log.startOf(tree)?.position ?? Infinity) < log.forkEnd

function hasWork(run: Run, options: CallOptions): boolean {
  const { tree, state, program } = run
  if (options.onlyInterrupted) return tree.active
  if (!state.end || state.openCalls.length) return true
  if (!mayContinue(run)) return false
  const { stopReason } = state.end
  return (
    stopReason === 'failed' || (stopReason === 'aborted' && program.code !== undefined) || raisesLimit(run, options)
  )
}

/** Whether a run was ended on purpose. A mere abort leaves open the calls that someone was asked about. */
function wasCancelled({ root, waitsByKey }: TaskTree): boolean {
  const wasDropped = ({ finished, isWaitPublic, wait, attempts }: CallState): boolean =>
    isWaitPublic && finished?.status === 'cancelled' && (wait?.kind === 'answer' || !attempts)
  return (
    root.end?.stopReason === 'aborted' && !root.openCalls.length && [...waitsByKey.values()].flat().some(wasDropped)
  )
}

/** Whether a call was started, and neither its outcome nor a wait for its answer was recorded. */
export const isInterrupted = ({ running, finished, resumable }: CallState): boolean =>
  !resumable && (running || finished?.status === 'unknown')

/** An answer to such a call shows that its request went out. A workflow that has completed can no longer use it. */
function findInterrupted(log: SessionLog, id: string): CallState | undefined {
  if ((log.waited.get(id) as CallState | undefined)?.wait?.kind === 'answer') return undefined
  return [...log.unsettled]
    .filter(({ root }) => !('value' in root.start && root.end?.stopReason === 'completed'))
    .filter((tree) => !isCopy(log, tree))
    .flatMap(({ effects }) => effects)
    .find((call) => call.id === id && isInterrupted(call))
}

/** The call that waits, or once waited, under this id. */
function findWait(log: SessionLog, id: string): CallState {
  const found = log.waited.get(id)
  if (typeof found === 'object') return found
  const pending = pendingIn(log).map((call) => call.id)
  throw refuse(
    `No call with the id ${JSON.stringify(id)} is waiting. The ids in pending are: ${pending.join(', ') || 'none'}.`,
  )
}
