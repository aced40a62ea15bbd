import { toolCallOf } from '../log/results.js'
import type { Waiting } from '../protocol/entries.js'
import { ToolError } from '../protocol/errors.js'
import type { EventBody } from '../protocol/events.js'
import { Scope } from '../support/scope.js'
import { classifyThrow, failure } from '../tools/failures.js'
import { DEFAULT_RETRIES, isSafe } from '../tools/tool.js'
import { closeChildren, finishOrAwait } from './close.js'
import { aboutCall } from './events.js'
import {
  applyToolMiddleware,
  finishCall,
  lateOutcome,
  type Outcome,
  recordLateResult,
  recover,
  stoppedBeforeStart,
} from './outcomes.js'
import { keysOf, refuseRepeat } from './repeats.js'
import { retrying } from './retry.js'
import { type Execution, invokeTool, type Job } from './tool-context.js'

const RETRY_BASE_MS = 200
const RETRY_MAX_MS = 10_000
const NO_KEYS = { effect: undefined, written: undefined }

/** The reason with which code is stopped when all of its child tasks wait. */
export const SUSPENDED = Object.assign(new Error('The task waits, and is run again from the top later.'), {
  name: 'AbortError',
})

/** Where a call runs. */
export interface CallContext extends Pick<Execution, 'scope' | 'children'> {
  /** When the call was ready to run, in epoch milliseconds. */
  readyAt: number
}

/**
 * Runs a validated call through middleware and retries, and records its outcome. The call stays open if it waits, or if
 * it was stopped and can continue later. Never rejects.
 */
export async function runCall(job: Job, context: CallContext): Promise<void> {
  const { run, call, tool } = job
  const startedAt = Date.now()
  const attempts = new Attempts(job, context)
  const outcome = await applyToolMiddleware(job, context.scope, (input, scope) => attempts.run(input, scope))
  const { scope } = context
  if (attempts.suspended || (scope.stopped && tool.resumable && outcome.interrupted)) return
  if (scope.stopped && outcome.interrupted && !attempts.count && call.decision) {
    // The approval must outlast the stop, so a start that came to nothing is taken back.
    const { at, ...wait } = call.wait as Waiting & { at: number }
    if (call.running && !attempts.before) run.record({ ...wait, input: call.input }, call.owner.path)
    if (!attempts.before) return
  }

  if (call.calls || call.subRuns) await closeChildren(run, call, { reason: 'The task that asked for it has ended.' })
  const since = tool.resumable && attempts.before ? call.startedAt : startedAt
  const timed: Outcome = {
    response: outcome.response,
    plain: outcome.plain,
    interrupted: outcome.interrupted,
    attempts: tool.resumable ? call.attempts : attempts.before + attempts.count,
    startedAt: since,
    queuedMs: Math.max(0, startedAt - context.readyAt),
    durationMs: Math.max(0, Date.now() - since),
  }
  await (attempts.reachedTool && tool.awaited ? finishOrAwait(job, timed) : finishCall(run, call, timed, tool))
  if (attempts.abandoned && call.finished?.status === 'unknown') void recordLateResult(job, attempts.abandoned)
}

function outcomeWithin(work: PromiseLike<unknown>, timeoutMs: number): Promise<Outcome | undefined> {
  return new Scope().within(lateOutcome(work), timeoutMs, () => 'too late').catch(() => undefined)
}

/** The attempts at one call that this process makes. */
class Attempts {
  /** Those that earlier processes made. */
  readonly before: number
  count = 0
  reachedTool = false
  suspended = false
  /** The work of a tool with side effects that was still running when the wait for it ended. */
  abandoned?: PromiseLike<unknown>

  constructor(
    readonly job: Job,
    readonly context: CallContext,
  ) {
    this.before = job.call.attempts
  }

  async run(input: unknown, scope: Scope): Promise<Outcome> {
    const { run, call, tool } = this.job
    this.reachedTool = true
    if (tool.awaited?.runsFirst === false) return { response: { status: 'ok', output: undefined } }
    const job = input === this.job.input ? this.job : { ...this.job, input }
    try {
      return await retrying(scope, () => this.#attempt(job, scope), {
        attempts: (tool.retries ?? DEFAULT_RETRIES) + 1,
        baseDelayMs: RETRY_BASE_MS,
        maxDelayMs: RETRY_MAX_MS,
        shouldRetry: ({ response }) => response.error?.kind === 'transient',
        onRetry: ({ response: { error } }, attempt, delayMs) => {
          if (error) run.emit(aboutCall(call, { type: 'toolRetry', call: toolCallOf(call), attempt, delayMs, error }))
        },
      })
    } catch {
      if (!this.count) return stoppedBeforeStart()
      return {
        response: failure('cancelled', 'The run stopped while the call waited to be retried.'),
        interrupted: true,
      }
    }
  }

  async #attempt(job: Job, scope: Scope): Promise<Outcome> {
    const { run, call, tool, input } = job
    const safe = isSafe(tool)
    if (scope.stopped) return stoppedBeforeStart()
    // An identical call may have started while this one waited for its turn.
    const refusal = call.attempts ? undefined : refuseRepeat(this.job)
    if (refusal) return { response: refusal }
    // The start is durable before the tool runs. The write also proves that this process still holds the session.
    const { effect, written } = tool.readOnly ? NO_KEYS : keysOf(this.job)
    const resumable = tool.resumable || undefined
    run.record({
      type: 'toolStarted',
      at: Date.now(),
      task: call.owner.path,
      callId: call.id,
      safe,
      resumable,
      effect,
      written,
    })
    try {
      const writing = run.flush()
      if (writing) await writing
    } catch {
      return {
        response: failure('cancelled', 'Its start could not be stored, so the tool did not run.'),
        interrupted: true,
      }
    }
    if (scope.stopped) return stoppedBeforeStart()

    this.count++
    try {
      const output = await invokeTool(job, (context) => tool.execute(input as never, context), {
        scope,
        children: this.context.children,
        progress: (data) => this.#reportProgress(data),
        abandoned: (work) => {
          if (!safe) this.abandoned = work
        },
      })
      if (output instanceof ToolError) throw output
      return { response: { status: 'ok', output } }
    } catch (thrown) {
      this.suspended = thrown === SUSPENDED
      if (this.suspended) return { response: failure('cancelled', SUSPENDED.message) }
      const ended = this.abandoned && tool.stopGraceMs && (await outcomeWithin(this.abandoned, tool.stopGraceMs))
      if (ended) return { ...ended, interrupted: scope.stopped && ended.response.status === 'cancelled' }
      if (scope.stopped) {
        const response = failure(safe ? 'cancelled' : 'unknown', 'It was stopped while the tool was running.')
        return { response, interrupted: safe }
      }
      if (thrown instanceof TypeError && run.deps === undefined && /undefined/.test(thrown.message)) {
        const message = `"${tool.name}" threw a TypeError, and this run has no deps. If the tool reads them, pass deps to the agent or the call.`
        run.warn('missing_deps', message, thrown)
      }
      const response = classifyThrow(thrown, safe)
      const found = response.status === 'unknown' && (await recover(job))
      // Code that asked for the call gets this outcome now, so a replay must not run the call again.
      return found
        ? { ...found, interrupted: found.interrupted && scope.stopped }
        : { response, plain: response.status === 'ok' }
    }
  }

  #reportProgress(data: unknown): void {
    const { run, call } = this.job
    if (!run.wants('toolProgress')) return
    const event: EventBody = { type: 'toolProgress', call: toolCallOf(call), data }
    run.emit(aboutCall(call, event))
  }
}
