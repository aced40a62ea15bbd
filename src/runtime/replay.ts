import { replayedCallOf, type ThrownValues } from '../log/results.js'
import type { CallState } from '../log/tasks.js'
import type { ToolCall } from '../protocol/result.js'

/** The microtasks that code gets to react to one outcome before the next. A level of `async` calls takes up to three. */
const REACTION_TICKS = 50

/**
 * Hands the outcomes of child tasks to one execution of some code: one at a time, in the order of the log. Every
 * execution thus takes the same path, also through a race or a pool of workers.
 */
export class Replay {
  /** Set while recorded outcomes are handed out. No task may start before it resolves, since the code may yet fail. */
  catchingUp?: Promise<void>
  /** In ascending order of position. */
  readonly #queue: { position: number; release(): void }[] = []
  readonly #asked = new Set<CallState>()
  #draining?: Promise<void>

  constructor(readonly thrown?: ThrownValues) {}

  get isBusy(): boolean {
    return this.#draining !== undefined
  }

  /** Notes that the code has asked for a call, and says whether the log may hold its outcome. */
  asksFor(call: CallState): boolean {
    this.#asked.add(call)
    return call.finished !== undefined && (!call.retryable || !!call.failedRun?.laterEffects.length)
  }

  /** The recorded outcome of such a call, or `undefined` if it is to run again. */
  async outcomeOf(call: CallState): Promise<ToolCall | undefined> {
    const { failedRun, actedOn } = call
    if (failedRun?.laterEffects.length) {
      await this.#recorded(failedRun.endedAt)
      // What the code has not asked for by now, it did because of the failure, for example to undo earlier steps.
      if (!failedRun.laterEffects.every((later) => this.#asked.has(later)))
        return replayedCallOf(call, this.thrown, failedRun.outcome)
      if (call.retryable) return undefined
    }
    await this.#recorded(actedOn?.finishedAt ?? call.finishedAt)
    return replayedCallOf(call, this.thrown, actedOn?.outcome)
  }

  /** Resolves when the outcome at this position in the log is the next. */
  turnOf(position: number): Promise<void> {
    return new Promise((release) => {
      const queue = this.#queue
      queue.splice(queue.findLastIndex((other) => other.position <= position) + 1, 0, { position, release })
      this.#draining ??= this.#drain()
    })
  }

  #recorded(position: number): Promise<void> {
    const turn = this.turnOf(position)
    this.catchingUp = this.#draining
    return turn
  }

  async #drain(): Promise<void> {
    for (;;) {
      for (let tick = 0; tick < REACTION_TICKS; tick++) await undefined
      const next = this.#queue.shift()
      if (!next) break
      next.release()
    }
    this.#draining = this.catchingUp = undefined
  }
}
