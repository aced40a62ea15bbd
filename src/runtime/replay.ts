import { replayedCallOf } from '../log/results.js'
import type { CallState, RunState } from '../log/tasks.js'
import type { ToolCall } from '../protocol/result.js'
import type { Scope } from '../support/scope.js'
import type { Run } from './run.js'

/** The microtasks that code gets to react to one outcome before the next. A level of `async` calls takes up to three. */
const REACTION_TICKS = 50
/** What code gets, on top of its patience, to ask for a recorded call again. */
const SLACK_MS = 200

/** The note on a failed step which says that the code has made side effects because of its failure. */
export const ANSWERED_FAILURE = 'loopwright:answeredFailure'

/** How long to wait for code to ask again for a task that began `at` that time: twice what it took, `since` then or its resume. */
export function patienceFor({ tree: { root }, limits }: Run, at: number, since = 0): number {
  const resumes = root.pauses.map(({ startedAt, durationMs }) => startedAt + durationMs)
  const from = Math.max(since, resumes.findLast((resumedAt) => resumedAt <= at) ?? root.start.at)
  return Math.min(2 * Math.max(0, at - from), limits.toolTimeoutMs)
}

/** An outcome that is ready, with its index in the log. `call` is set for one from an earlier execution. */
interface Turn {
  position: number
  call?: CallState
  release(): void
}

/**
 * Hands the outcomes of child tasks to one execution of some code: one at a time, in the order of the log. Every
 * execution thus takes the same path, also through a race or a pool of workers.
 */
export class Replay {
  /** Set while recorded outcomes are handed out. No task may start before it resolves, since the code may yet fail. */
  catchingUp?: Promise<void>
  /** In ascending order of position. */
  readonly #queue: Turn[] = []
  readonly #asked = new Set<CallState>()
  /** The calls of earlier executions that may still be asked for, the first of them last. */
  readonly #expected: CallState[]
  #slackMs = SLACK_MS
  #draining?: Promise<void>
  #onAsked?: () => void

  constructor(
    readonly run: Run,
    owner: RunState | CallState,
    readonly scope: Scope,
    /** Gets a step whose failure was held back, and turns out to be final. The code may have taken another path meanwhile. */
    readonly onFinalFailure?: (step: CallState) => void,
  ) {
    this.#expected = [...(owner.calls?.values() ?? [])].reverse()
  }

  get isBusy(): boolean {
    return this.#draining !== undefined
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
      await this.#recorded(failedRun.endedAt)
      // What the code has not asked for by now, it did because of the failure, for example to undo earlier steps.
      if (!failedRun.laterEffects.every((later) => this.#asked.has(later))) {
        this.onFinalFailure?.(call)
        seen = failedRun
      } else if (call.retryable) return undefined
    }
    await this.#recorded(seen?.finishedAt ?? call.finishedAt, call)
    return replayedCallOf(call, this.run.thrown, seen?.outcome)
  }

  /** Resolves when the outcome at this position in the log is the next. */
  turnOf(position: number, call?: CallState): Promise<void> {
    return new Promise((release) => {
      const queue = this.#queue
      queue.splice(queue.findLastIndex((other) => other.position <= position) + 1, 0, { position, call, release })
      this.#draining ??= this.#drain()
    })
  }

  #recorded(position: number, call?: CallState): Promise<void> {
    const turn = this.turnOf(position, call)
    this.catchingUp = this.#draining
    return turn
  }

  async #drain(): Promise<void> {
    for (;;) {
      for (let tick = 0; tick < REACTION_TICKS; tick++) await undefined
      const [next] = this.#queue
      if (!next) break
      const rival = next.call && this.#missingRival(next.call, next.position)
      if (rival) await this.#waitFor(rival, next.call as CallState)
      else this.#queue.shift()?.release()
    }
    this.#draining = this.catchingUp = undefined
  }

  /** A call that ran beside this one and has not been asked for yet, as when its branch sleeps between two steps. */
  #missingRival(call: CallState, position: number): CallState | undefined {
    const expected = this.#expected
    for (let other = expected.at(-1); other && other.openedAt < position; other = expected.at(-1)) {
      if (!this.#asked.has(other) && (!other.finished || other.finishedAt > call.openedAt)) return other
      expected.pop()
    }
    return undefined
  }

  /** A deploy may have removed the rival. It may have removed many, so each leaves less slack for the next. */
  async #waitFor(rival: CallState, held: CallState): Promise<void> {
    const timeoutMs = patienceFor(this.run, rival.startedAt, held.startedAt) + this.#slackMs
    const asked = new Promise<void>((resolve) => {
      this.#onAsked = resolve
    })
    try {
      await this.scope.within(asked, timeoutMs, () => 'It was not asked for.')
    } catch {
      this.#slackMs /= 2
      this.#expected.pop()
    }
  }
}
