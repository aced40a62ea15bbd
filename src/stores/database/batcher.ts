/** How a `Batcher` commits. */
export interface BatcherOptions<Step, Result> {
  /** Commits steps in one transaction, and returns a result for each. */
  commit(steps: Step[]): Promise<Result[]>
  /** Whether an error affects the whole database, so that smaller batches would fail too. */
  isOutage(error: unknown): boolean
  /** How many batches may be in flight. */
  concurrency: number
}

interface Waiting<Step, Result> {
  step: Step
  bytes: number
  resolve(result: Result): void
  reject(error: unknown): void
}

/** Small batches let this process prepare one while the database commits another. */
const MAX_STEPS = 64
/** A larger step is committed alone, so that it delays no other session. */
const MAX_BYTES = 1024 * 1024

/** Group commit: the steps of all sessions that are waiting share one transaction, and so one sync to disk. */
export class Batcher<Step, Result> {
  readonly #options: BatcherOptions<Step, Result>
  readonly #queue: Waiting<Step, Result>[] = []
  #inFlight = 0
  #isScheduled = false

  constructor(options: BatcherOptions<Step, Result>) {
    this.#options = options
  }

  /** Resolves once the step is committed. It rejects only for its own failure, or for an outage. */
  add(step: Step, bytes = 0): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#queue.push({ step, bytes, resolve, reject })
      this.#schedule()
    })
  }

  /** Waits for the end of this turn of the event loop, in which other sessions may add their steps. */
  #schedule(): void {
    if (this.#isScheduled || this.#queue.length === 0 || this.#inFlight >= this.#options.concurrency) return
    this.#isScheduled = true
    setImmediate(async () => {
      this.#isScheduled = false
      this.#inFlight++
      const committed = this.#commit(this.#nextBatch())
      this.#schedule()
      await committed
      this.#inFlight--
      this.#schedule()
    })
  }

  #nextBatch(): Waiting<Step, Result>[] {
    let count = 0
    let total = 0
    for (const { bytes } of this.#queue) {
      total += bytes
      if (count === MAX_STEPS || (count > 0 && total > MAX_BYTES)) break
      count++
    }
    return this.#queue.splice(0, count)
  }

  /** A batch that fails is halved until the step that caused the failure is alone. */
  async #commit(batch: Waiting<Step, Result>[]): Promise<void> {
    try {
      const results = await this.#options.commit(batch.map(({ step }) => step))
      for (const [index, { resolve }] of batch.entries()) resolve(results[index] as Result)
    } catch (error) {
      if (batch.length === 1 || this.#options.isOutage(error)) {
        for (const { reject } of batch) reject(error)
        return
      }
      await this.#commit(batch.slice(0, batch.length >> 1))
      await this.#commit(batch.slice(batch.length >> 1))
    }
  }
}
