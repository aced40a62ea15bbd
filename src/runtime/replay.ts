import { replayedCallOf } from '../log/results.js'
import { CallState, type RunState } from '../log/tasks.js'
import type { ToolCall } from '../protocol/result.js'
import type { Scope } from '../support/scope.js'
import type { Run } from './run.js'

/** The microtasks that code gets to react to one outcome before the next. A level of `async` calls takes up to three. */
const REACTION_TICKS = 50
/** How much later than twice its first time code may ask for a call again. */
const SLACK_MS = 200

/** How long a tool's own work may hold up its calls, once. That work might be waiting for one of them. */
const OWN_WORK_MS = 1_000

/** The note on a failed step which says that the code has made side effects because of its failure. */
export const ANSWERED_FAILURE = 'loopwright:answeredFailure'

/** An outcome that is ready, with its index in the log. `call` is set for one from an earlier execution. */
interface Turn {
  position: number
  /** The same, except that outcomes from a branch that was left come first. */
  order: number
  call?: CallState
  release(): void
}

/**
 * Hands the outcomes of child tasks to one execution of some code: one at a time, in the order of the log. Every
 * execution thus takes the same path, also through a race or a pool of workers.
 */
export class Replay {
  /** Set while recorded outcomes or failures are handed out. No task may start before it resolves, since the code may yet fail. */
  catchingUp?: Promise<void>
  /** Set while outcomes are handed out, or the code may be reacting to one. */
  draining?: Promise<void>
  /** The same, if an outcome has had to wait its turn meanwhile. */
  isOrdering = false
  /** In ascending `order`. */
  readonly #queue: Turn[] = []
  /** What must settle before the next outcome is handed out. */
  readonly #holds = new Set<Promise<unknown>>()
  /** The same, but only while catching up. */
  readonly #ownWork = new Set<Promise<unknown>>()
  readonly #asked = new Set<CallState>()
  /** The calls of earlier executions that may still be asked for, the first of them last. */
  readonly #expected: CallState[]
  readonly #startedAt = Date.now()
  /** How often it has waited for a call in vain. */
  #misses = 0
  #hasBegun = false
  #hasSlowWork = false
  #ticksLeft = 0
  #onAsked?: () => void

  constructor(
    readonly run: Run,
    readonly owner: RunState | CallState,
    readonly scope: Scope,
    /** Gets a step whose failure was held back, and turns out to be final. The code may have taken another path meanwhile. */
    readonly onFinalFailure?: (step: CallState) => void,
  ) {
    this.#expected = [...(owner.calls?.values() ?? [])].reverse()
  }

  /** The value of `CallOpened.afterMs` for a call that the code asks for now. */
  afterMs(): number | undefined {
    if (this.draining) return undefined
    const afterMs = Math.max(0, Date.now() - this.#startedAt)
    if (this.#hasBegun) return afterMs
    // The calls that come with the first are no sleepers either.
    this.#hasBegun = true
    this.watchReaction()
    return afterMs || undefined
  }

  /** Gives the code its time to react to an outcome that it has just got. */
  watchReaction(): void {
    this.#ticksLeft = REACTION_TICKS
    this.draining ??= this.#drain()
  }

  /** Hands out no outcome until this work has settled. It delivers an earlier one, which no later one may overtake. */
  holdFor<Value>(work: Promise<Value>): Promise<Value> {
    return keepUntilSettled(this.#holds, work)
  }

  /**
   * Notes the work of `delayPause`. In a workflow it parses an agent's output. In a tool it is the code's own reaction,
   * such as a script's step on another thread, after which the code may fail.
   */
  reactsBy<Value>(work: Promise<Value>): Promise<Value> {
    return keepUntilSettled(this.owner instanceof CallState ? this.#ownWork : this.#holds, work)
  }

  /** Notes that the code has asked for a call, and says whether the log may hold its outcome. */
  asksFor(call: CallState): boolean {
    this.#asked.add(call)
    this.#onAsked?.()
    return call.finished !== undefined && (!call.retryable || !!call.failedRun?.laterEffects.length)
  }

  /** The recorded outcome of such a call, or `undefined` if it is to run again. */
  async outcomeOf(call: CallState): Promise<ToolCall | undefined> {
    const { failedRun } = call
    let seen = call.notes?.get(ANSWERED_FAILURE) ? failedRun : call.actedOn
    if (failedRun?.laterEffects.length && seen !== failedRun) {
      await this.turnAlone(failedRun.endedAt)
      // What the code has not asked for by now, it did because of the failure, for example to undo earlier steps.
      if (!failedRun.laterEffects.every((later) => this.#asked.has(later))) {
        this.onFinalFailure?.(call)
        seen = failedRun
      } else if (call.retryable) return undefined
    }
    await this.turnAlone(seen?.finishedAt ?? call.finishedAt, call.finished?.rank, call)
    return replayedCallOf(call, this.run.thrown, seen?.outcome)
  }

  /** Resolves when the outcome at this position in the log is the next. See `ToolFinished.rank`. */
  turnOf(position: number, rank?: number, call?: CallState): Promise<void> {
    return new Promise((release) => {
      const queue = this.#queue
      const order = rank === undefined ? position : rank - Number.MAX_SAFE_INTEGER
      queue.splice(queue.findLastIndex((other) => other.order <= order) + 1, 0, { position, order, call, release })
      this.isOrdering = true
      if (!this.draining) this.watchReaction()
    })
  }

  /** The same, and no task starts until the code has reacted to the outcome. */
  turnAlone(position: number, rank?: number, call?: CallState): Promise<void> {
    const turn = this.turnOf(position, rank, call)
    this.catchingUp = this.draining
    return turn
  }

  async #drain(): Promise<void> {
    for (;;) {
      while (this.#ticksLeft-- > 0) await undefined
      this.#ticksLeft = REACTION_TICKS
      if (this.#holds.size) await Promise.all(this.#holds)
      else if (this.catchingUp && this.#ownWork.size && !this.#hasSlowWork) {
        await this.scope
          .within(Promise.all(this.#ownWork), OWN_WORK_MS, () => 'slow')
          .catch(() => {
            this.#hasSlowWork = true
          })
      } else {
        const [next] = this.#queue
        if (!next) break
        const sleeper = next.call && this.#sleeperBefore(next.call, next.position)
        if (sleeper) await this.#waitFor(sleeper)
        else this.#queue.shift()?.release()
      }
    }
    this.draining = this.catchingUp = undefined
    this.isOrdering = false
  }

  /** A call that is yet to be asked for after a sleep, if its branch ran beside this call. */
  #sleeperBefore(call: CallState, position: number): CallState | undefined {
    const expected = this.#expected
    let [sleeper, isRival]: [CallState | undefined, boolean] = [undefined, false]
    let count = expected.length
    for (let other = expected[count - 1]; other && other.openedAt < position; other = expected[--count - 1]) {
      if (this.#asked.has(other)) continue
      if (other.afterMs !== undefined) sleeper ??= other
      isRival ||= !other.finished || other.finishedAt > call.openedAt
      if (sleeper && isRival) return sleeper
    }
    expected.length = count
    return undefined
  }

  /** A deploy may have removed the call. It may have removed many, so each miss halves the next wait. */
  async #waitFor(sleeper: CallState): Promise<void> {
    const leftMs = this.#startedAt + 2 * (sleeper.afterMs as number) + SLACK_MS - Date.now()
    const timeoutMs = Math.min(leftMs, this.run.limits.toolTimeoutMs / 2 ** this.#misses)
    const asked = new Promise<boolean>((resolve) => {
      this.#onAsked = () => resolve(true)
    })
    if (timeoutMs >= 1 && (await this.scope.within(asked, timeoutMs, () => 'missed').catch(() => false))) return
    this.#misses++
    this.#expected.splice(this.#expected.lastIndexOf(sleeper), 1)
  }
}

function keepUntilSettled<Value>(pending: Set<Promise<unknown>>, work: Promise<Value>): Promise<Value> {
  const forget = (): boolean => pending.delete(settled)
  const settled: Promise<unknown> = work.then(forget, forget)
  pending.add(settled)
  return work
}
