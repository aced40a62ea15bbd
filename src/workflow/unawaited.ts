/** A promise that reports when code first awaits it. Only for a subclass does `await` call `then`. */
class WatchedPromise<Value> extends Promise<Value> {
  static override readonly [Symbol.species] = Promise
  onAwait?: () => void

  // biome-ignore lint/suspicious/noThenProperty: it is a promise
  override then<Fulfilled = Value, Rejected = never>(
    onFulfilled?: ((value: Value) => Fulfilled | PromiseLike<Fulfilled>) | null,
    onRejected?: ((reason: unknown) => Rejected | PromiseLike<Rejected>) | null,
  ): Promise<Fulfilled | Rejected> {
    this.onAwait?.()
    return super.then(onFulfilled, onRejected)
  }
}

/**
 * The steps that a workflow's code has started and not awaited yet. The failure of such a step would be an unhandled
 * rejection, which ends the process. Instead it is kept until the code awaits the step, or else fails the run.
 */
export class UnawaitedSteps {
  readonly #steps = new Map<Promise<unknown>, { error: unknown } | undefined>()

  /** Returns the promise to hand to the workflow's code. */
  watch<Value>(step: Promise<Value>): Promise<Value> {
    const watched = new WatchedPromise<Value>((resolve, reject) => step.then(resolve, reject))
    watched.catch((error) => this.#steps.has(step) && this.#steps.set(step, { error }))
    watched.onAwait = () => this.#steps.delete(step)
    this.#steps.set(step, undefined)
    return watched
  }

  /** Throws the first failure that the code never saw. Call it once no step is running. */
  async check(): Promise<void> {
    if (!this.#steps.size) return
    // A step's promise settles a moment after its call, and never if the call waits.
    await new Promise((resolve) => setTimeout(resolve))
    for (const failure of this.#steps.values()) if (failure) throw failure.error
  }
}
