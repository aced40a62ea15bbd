import pLimit, { type LimitFunction } from 'p-limit'
import { toolCallOf } from '../log/results.js'
import { childPath } from '../log/task-paths.js'
import { CallState, childCallId, type RunState } from '../log/tasks.js'
import { AgentError, ToolError } from '../protocol/errors.js'
import type { JsonValue } from '../protocol/json.js'
import type { RunResult, ToolCall } from '../protocol/result.js'
import type { AnyTool, ChildRunOptions, ChildTasks, Runnable } from '../protocol/tool.js'
import { isSameJson } from '../support/objects.js'
import { type Countdown, Scope } from '../support/scope.js'
import { toJson } from '../support/to-json.js'
import { definitionOf } from '../tools/registry.js'
import { inForeground } from '../tools/tool.js'
import { checkCall } from './check-call.js'
import { closeCall } from './close.js'
import { drive, withAgentMiddleware } from './drive.js'
import { exhaustedLimit, FORCED_ENDINGS, startClock } from './limits.js'
import { childSetup, isOver } from './locate.js'
import { ANSWERED_FAILURE, Replay } from './replay.js'
import { repeatResult } from './results.js'
import { Run, toStoredLimits, withLimits } from './run.js'
import { runCall, SUSPENDED } from './run-call.js'
import type { Job } from './tool-context.js'
import { checkSameKind, recordResume } from './turn.js'
import type { RunInput } from './typed-input.js'

/** Levels of sub-agents below the top one. */
const MAX_DEPTH = 5
const BLOCKED = Symbol('blocked')

/** The reason with which a workflow's code is stopped when it must run again from the top at once. */
export const START_OVER = new DOMException('The workflow is run again from the top.', 'AbortError')

/** Runs a checked call, which may start child tasks. `heldBy` names a tool above it that cannot wait. */
export function runJob(job: Job, scope: Scope, readyAt: number, heldBy = job.run.heldBy): Promise<void> {
  const { run, call, tool } = job
  const held = heldBy ?? (tool.resumable ? undefined : tool.name)
  return runCall(job, { scope, readyAt, children: (own, countdown) => new Children(run, call, own, held, countdown) })
}

/**
 * The tasks that one execution of some code starts: a workflow's, or a tool's. Each has a key, by which a later execution
 * gets its recorded outcome. Once every unfinished child is blocked, the code's scope stops with `SUSPENDED`.
 */
export class Children implements ChildTasks {
  /** The limit that kept a child from starting. */
  limitReached?: ReturnType<typeof exhaustedLimit> | 'max_steps'
  /** The ids of the calls that were carried out, or begun, and whose outcome the code has not received. */
  readonly unseen = new Set<string>()
  readonly #keys = new Set<string>()
  readonly #running = new Set<Promise<unknown>>()
  readonly #replay: Replay
  #slots?: LimitFunction
  /** The last `sequential` call, and the calls since then that have not ended. */
  #barrier?: Promise<unknown>
  readonly #sinceBarrier = new Set<Promise<unknown>>()
  #blocked = false
  #lastFailedAt = -1
  /** How the code has ended. */
  #closed?: 'returned' | 'threw'
  #idleTimer?: ReturnType<typeof setTimeout>

  constructor(
    readonly run: Run,
    readonly owner: RunState | CallState,
    readonly scope: Scope,
    readonly heldBy?: string,
    /** The code's own timeout, which does not run while a child does. */
    readonly countdown?: Countdown,
  ) {
    this.#replay = new Replay(run, owner, scope, ({ id }) => {
      run.record({ type: 'noted', callId: id, key: ANSWERED_FAILURE, value: true }, owner.path)
      scope.stop(START_OVER)
    })
  }

  async runTool(key: string, given: AnyTool<never>, value: unknown): Promise<ToolCall> {
    const { run, owner } = this
    const tool = inForeground(given as AnyTool)
    this.#claim(key)
    if (typeof tool?.validate !== 'function')
      throw new AgentError('invalid_config', 'runTool() and flow.tool() take a name, a tool and its input.')
    const input = toJson(value) ?? null
    const id = childCallId(owner, key)
    const known = owner.calls?.get(id)
    const afterMs = this.#replay.afterMs()
    // A tool may have been renamed since its call finished.
    const name = known?.finished && !known.retryable ? known.part.name : tool.name
    if (known) this.#checkSame(key, [known.part.name, known.part.input], [name, input])
    const recorded = known && this.#replay.asksFor(known) && (await this.#track(this.#replay.outcomeOf(known)))
    if (recorded) return recorded

    const readyAt = Date.now()
    const askedAt = run.tree.entries.length
    const isInTime = !this.#closed
    if (this.#closed === 'returned') {
      const problem = `The step ${JSON.stringify(key)} did not run, because the code had already returned.`
      run.warn('step_skipped', `${problem} Await the function that asks for it.`)
    }
    const attempt = async (): Promise<CallState> => {
      if (owner.calls?.get(id)?.finished || !owner.calls?.has(id)) {
        const timing = { afterMs, askedAt: this.#lastFailedAt >= askedAt ? askedAt : undefined }
        run.record({ type: 'callOpened', callId: id, name: tool.name, input, ...timing }, owner.path)
      }
      this.unseen.add(id)
      const call = owner.calls?.get(id) as CallState
      const job = await checkCall(run, call, tool, this.heldBy)
      if (job) await runJob(job, this.scope, readyAt, this.heldBy)
      if (call.finished?.error) this.#lastFailedAt = call.finishedAt
      return call
    }
    const carryOut = async (): Promise<CallState | typeof BLOCKED> => {
      await definitionOf(tool)
      if (this.#replay.catchingUp) await this.#replay.catchingUp
      if (!this.#mayStart(!known, isInTime)) return this.#passOver(known)
      const wasInterrupted = known?.running
      let call = await attempt()
      // `recover` has found that a start from before a crash came to nothing.
      if (wasInterrupted && call.retryable && this.#mayStart(false, isInTime)) call = await attempt()
      if (!call.finished || this.scope.stopped) return BLOCKED
      run.flush()?.catch(() => {})
      return call
    }
    return this.#track(this.#schedule(tool, carryOut).then((call) => this.#handOut(call)))
  }

  /** The record of a call that has just finished, once it is its turn. */
  async #handOut(call: CallState | typeof BLOCKED): Promise<ToolCall | typeof BLOCKED> {
    if (call === BLOCKED) return call
    const record = toolCallOf(call, this.run.thrown)
    // A pool asks for its next job when one fails, and that job must not start if the failure ends the code.
    if (record.error) await this.#replay.turnAlone(call.finishedAt, call.finished?.rank)
    else if (this.#hasRivals) await this.#replay.turnOf(call.finishedAt, call.finished?.rank)
    else this.#replay.watchReaction()
    this.unseen.delete(call.id)
    return record
  }

  async runAgent(key: string, child: Runnable, value: unknown, options?: ChildRunOptions): Promise<RunResult<never>> {
    const { run: parent, owner } = this
    this.#claim(key)
    const setup = childSetup(parent, child, options)
    const start: RunInput = setup.program.readInput(value)
    const path = childPath(owner.path, key)
    const known = parent.tree.task(path) as RunState | undefined
    let depth = 0
    for (let above = parent.parent; above; above = above.parent) depth++
    if (depth >= MAX_DEPTH)
      throw ToolError.invalidInput(`Sub-agents are nested ${MAX_DEPTH} deep already. Do this task yourself.`)

    const { session, open } = parent
    const scope = new Scope(this.scope)
    const runId = known?.start.runId ?? crypto.randomUUID()
    const run = new Run({ ...setup, session, open, path, runId, scope, heldBy: this.heldBy })
    const limits = toStoredLimits(options?.limits)
    run.limits = withLimits(run.limits, limits)
    const agent = known?.activeAgent

    const carryOut = async (input: RunInput): Promise<RunResult> => {
      if (known) checkSameKind(run)
      if (known && isOver(run)) return repeatResult(run)
      startClock(run)
      await run.program.prepare(run, agent, known ? undefined : input)
      if (known) recordResume(run)
      else run.record({ type: 'turnStarted', runId, agent: run.program.name, ...input, limits })
      const driving = drive(run)
      return run.hooksOf(agent).run.length ? driving.finally(holdOthers) : driving
    }
    const finish = async (): Promise<RunResult<never> | typeof BLOCKED> => {
      if (!this.#mayStart(false)) return BLOCKED
      let result: RunResult | undefined
      try {
        result = await withAgentMiddleware(run, agent, known?.start ?? start, carryOut)
      } catch (thrown) {
        result = (thrown as AgentError).result
        if (!this.scope.stopped) throw thrown
      } finally {
        scope.close()
        if (run.started && result) run.emit({ type: 'runEnd', result })
      }
      const stoppedByParent = this.#canSuspend && FORCED_ENDINGS.includes(result?.stopReason) && !this.#mayStart(false)
      return run.state?.paused || stoppedByParent || !result ? BLOCKED : (result as RunResult<never>)
    }
    const finishing = finish()
    // Once the run is over, its middleware and its output schema may still take time.
    const holdOthers = (): void => void this.#replay.holdFor(finishing)
    if (known && isOver(run)) holdOthers()
    return this.#track(finishing.finally(() => this.#hasRivals && this.#replay.turnOf(run.state?.endedAt ?? Infinity)))
  }

  async delayPause<Value>(work: PromiseLike<Value>): Promise<Value> {
    return this.#track(this.#replay.reactsBy(Promise.resolve(this.scope.race(work))))
  }

  /**
   * Takes no further child, and waits for those that are running, since interrupting a side effect would leave it
   * unknown. Calls that are still queued start only if the code has returned, because it then counts on them.
   */
  async close(ending: 'returned' | 'threw'): Promise<void> {
    this.#closed = ending
    clearTimeout(this.#idleTimer)
    await Promise.allSettled(this.#running)
    if (this.#replay.draining) await this.#replay.draining
  }

  /** For a child that has just finished: whether the code may get another outcome at about the same time. */
  get #hasRivals(): boolean {
    return this.#running.size > 1 || this.#replay.isOrdering
  }

  get #canSuspend(): boolean {
    return !(this.owner instanceof CallState) || this.owner.resumable
  }

  /** Runs a call once a slot is free. A `sequential` one runs alone, but a call that waits for a person holds up none. */
  #schedule<Value>({ sequential }: AnyTool, call: () => Promise<Value>): Promise<Value> {
    this.#slots ??= pLimit(this.run.limits.toolConcurrency)
    const slots = this.#slots
    const earlier = sequential ? Promise.all([this.#barrier, ...this.#sinceBarrier]) : this.#barrier
    const work = earlier ? earlier.then(() => slots(call)) : slots(call)
    const forget = (): boolean => this.#sinceBarrier.delete(ended)
    const ended: Promise<unknown> = work.then(forget, forget)
    if (sequential) this.#barrier = ended
    else this.#sinceBarrier.add(ended)
    return work
  }

  #claim(key: string): void {
    if (typeof key !== 'string' || !key)
      throw new AgentError('invalid_config', 'A step needs a name that is not empty.')
    if (this.#keys.has(key)) {
      const fix = 'Give each its own name, for example by adding an index.'
      throw new AgentError('step_conflict', `Two steps are named ${JSON.stringify(key)}. ${fix}`)
    }
    this.#keys.add(key)
  }

  #checkSame(key: string, recorded: JsonValue, now: JsonValue): void {
    if (isSameJson(recorded, now)) return
    throw new AgentError(
      'step_conflict',
      `The input of the step ${JSON.stringify(key)} has changed since it was recorded. Compute changing values, such ` +
        'as the time, inside a step, or give the changed step a new name. Nothing was lost.',
    )
  }

  /** `isInTime` says that the code asked for the child before it ended. */
  #mayStart(isNew: boolean, isInTime = false): boolean {
    const { run, owner } = this
    if (this.scope.stopped || this.#closed === 'threw' || (this.#closed && !isInTime)) return false
    const tooMany = isNew && (owner.calls?.size ?? 0) >= run.limits.maxSteps
    if (tooMany && owner instanceof CallState) {
      this.scope.stop(ToolError.invalidInput(`It made more than ${run.limits.maxSteps} calls (limits.maxSteps).`))
    }
    this.limitReached ??= tooMany ? 'max_steps' : exhaustedLimit(run)
    return !this.limitReached
  }

  /** A call that was decided on is closed if the code fails before it can start. It would otherwise be pending for ever. */
  async #passOver(call: CallState | undefined): Promise<typeof BLOCKED> {
    const open = call?.withDescendants().filter(({ finished }) => !finished) ?? []
    const isDecided = open.some(({ decision }) => decision) && !open.some(({ waiting }) => waiting)
    if (call && isDecided && this.#closed === 'threw' && !this.scope.stopped)
      await closeCall(this.run, call, { reason: 'The code that asked for it failed before it could run.' })
    return BLOCKED
  }

  /** A blocked child never settles, so that no `catch` or `finally` in the code mistakes a pause for a failure. */
  async #track<Value>(work: Promise<Value | typeof BLOCKED>): Promise<Value> {
    clearTimeout(this.#idleTimer)
    this.#running.add(work)
    try {
      const value = await (this.countdown?.pauseFor(work) ?? work)
      if (value !== BLOCKED) return value
      if (!this.#canSuspend && this.limitReached) throw new Error(`The run reached a limit (${this.limitReached}).`)
      this.#blocked = true
    } finally {
      this.#running.delete(work)
      // The code first gets its chance to start further children.
      if (this.#blocked && !this.#running.size && !this.#closed) {
        this.#idleTimer = setTimeout(() => this.scope.stop(SUSPENDED), 0)
      }
    }
    return new Promise(() => {})
  }
}
