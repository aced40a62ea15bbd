import { waitOf } from '../log/results.js'
import type { SessionLog } from '../log/session-log.js'
import { pendingIn } from '../log/summary.js'
import type { TaskTree } from '../log/task-tree.js'
import type { CallState } from '../log/tasks.js'
import { AgentError } from '../protocol/errors.js'
import { USER_DECIDES } from '../protocol/input.js'
import type { JsonValue } from '../protocol/json.js'
import { checkOptions, is, type Rules, required } from '../protocol/options.js'
import type { Decision, Validation } from '../protocol/tool.js'
import { Scope } from '../support/scope.js'
import { messageOf } from '../support/text.js'
import { toJson } from '../support/to-json.js'
import { failure } from '../tools/failures.js'
import { forgetFatalLookUps } from './close.js'
import { locate, type Reached } from './locate.js'
import { filterOutcome, finishCall } from './outcomes.js'
import type { Run } from './run.js'
import { invokeTool, validJob } from './tool-context.js'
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

const refuse = (problem: string): AgentError => new AgentError('invalid_decision', `${problem} Nothing was changed.`)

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
 * for background sub-agents.
 */
export async function planResume(
  log: SessionLog,
  options: CallOptions,
  runOf: (tree: TaskTree) => Run,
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
  const reached: Reached = new Map()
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
    const record = await (decision
      ? checkDecision(target.run, call, decision, reached)
      : checkAnswer(target.run, call, answers[id], reached))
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
  const isCopy = (log.startOf(tree)?.position ?? Infinity) < log.forkEnd
  return tree === log.latest && !isCopy
}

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
const isInterrupted = ({ running, finished, resumable }: CallState): boolean =>
  !resumable && (running || finished?.status === 'unknown')

/** An answer to such a call shows that its request went out. A workflow that has completed can no longer use it. */
function findInterrupted(log: SessionLog, id: string): CallState | undefined {
  if ((log.waited.get(id) as CallState | undefined)?.wait?.kind === 'answer') return undefined
  return [...log.unsettled]
    .filter(({ root }) => !('value' in root.start && root.end?.stopReason === 'completed'))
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

async function checkDecision(
  run: Run,
  call: CallState,
  { approved, reason, input: edit }: Decision,
  reached: Reached,
): Promise<() => unknown> {
  const { name } = call.part
  const runOf = (): Run => run.descendant(call.run)
  if (call.wait?.kind === 'answer') {
    if (approved) throw refuse(`"${name}" waits for an answer, not an approval. Pass it in answers.`)
    return () => finishCall(runOf(), call, { response: failure('denied', reason || 'It was not answered.') })
  }
  const input = approved && edit !== undefined ? (toJson(edit) ?? null) : undefined
  const located = input === undefined ? undefined : await locate(run, call, reached)
  if (located) await checked(located, () => located.tool.validate(input as JsonValue), `The edited input for "${name}"`)
  const entry = { type: 'decided', callId: call.id, approved, reason: reason || undefined, input } as const
  return () => runOf().record({ ...entry }, call.owner.path)
}

async function checkAnswer(run: Run, call: CallState, answer: unknown, reached: Reached): Promise<() => unknown> {
  const { name } = call.part
  if (call.waiting && call.wait?.kind !== 'answer')
    throw refuse(`"${name}" waits for approval, not an answer. Pass it in decisions.`)
  const located = await locate(run, call, reached)
  const validateAnswer = located?.tool.awaited?.validate
  if (!located || !validateAnswer) {
    throw refuse(`The tool "${name}" no longer takes an answer. Deny the call in decisions to go on without one.`)
  }
  const output = await checked(located, () => validateAnswer(toJson(answer) ?? null), `The answer to "${name}"`)
  const input = (await validJob(located))?.input ?? call.input
  return async () => {
    // An answer that was accepted is recorded even if the run is aborted right away.
    const { emitter, parent } = located.run
    const job = { ...located, input, run: located.run.relative(call.run, { scope: new Scope(), emitter, parent }) }
    if (!call.waiting)
      job.run.record({ type: 'waiting', callId: call.id, kind: 'answer', input: call.input }, call.owner.path)
    const timing = { attempts: 1, startedAt: call.startedAt }
    await finishCall(
      job.run,
      call,
      await filterOutcome(job, { response: { status: 'ok', output }, ...timing }),
      job.tool,
    )
  }
}

async function checked(
  job: Parameters<typeof invokeTool>[0],
  validate: () => Validation | Promise<Validation>,
  subject: string,
): Promise<unknown> {
  const validation = await invokeTool(job, validate).catch((thrown): Validation => ({ problems: [messageOf(thrown)] }))
  if (job.run.scope.stopped) throw job.run.scope.reason
  if (validation.problems) throw refuse(`${subject} is invalid (${validation.problems.join('; ')}).`)
  return validation.value
}
