import { memoize } from './memo.js'

const LONGEST_TIMER_MS = 2 ** 31 - 1
const ABANDONED = Object.assign(new Error('Nothing waits for this work any more.'), { name: 'AbortError' })

/** `setTimeout` for any delay, including `Infinity`. Returns a function that cancels the timer. */
export function after(delayMs: number, action: () => void): () => void {
  if (delayMs === Infinity) return () => {}
  if (delayMs <= LONGEST_TIMER_MS) {
    const timer = setTimeout(action, Math.max(0, delayMs))
    return () => clearTimeout(timer)
  }
  let cancel = after(LONGEST_TIMER_MS, () => {
    cancel = after(delayMs - LONGEST_TIMER_MS, action)
  })
  return () => cancel()
}

/** Whether a value must be awaited. */
export function isThenable<Value>(value: Value | PromiseLike<Value>): value is PromiseLike<Value> {
  return typeof (value as PromiseLike<Value> | undefined)?.then === 'function'
}

const SCOPE = Symbol('scope')
/**
 * A shared getter. One written in an object literal is allocated in V8's old space, and keeps its whole run in memory.
 */
const LAZY_SIGNAL = {
  enumerable: true,
  configurable: true,
  get(this: { [SCOPE]: Scope }): AbortSignal {
    return this[SCOPE].signal
  },
}

/** What a scope's stop is passed on to. */
type Watcher = Scope | ((reason: unknown) => void)

const notify = (watcher: Watcher, reason: unknown): void =>
  watcher instanceof Scope ? watcher.stop(reason) : watcher(reason)

/**
 * A cancellable unit of work, which also stops when its parent does. It replaces `AbortController`, and creates the
 * expensive `AbortSignal` only when `signal` is read.
 */
export class Scope {
  /** Returns the scope that stops when a signal aborts. A signal gets one listener, however many runs share it. */
  static readonly of: (signal: AbortSignal) => Scope = memoize((signal: AbortSignal) => {
    const scope = new Scope()
    if (signal.aborted) scope.stop(signal.reason)
    else signal.addEventListener('abort', () => scope.stop(signal.reason), { once: true })
    return scope
  })

  stopped = false
  reason: unknown
  #controller?: AbortController
  #watchers?: Watcher[]
  #cleanups?: (() => void)[]
  readonly #parent?: Scope

  constructor(parent?: Scope) {
    this.#parent = parent
    if (parent) parent.#watch(this)
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController()
      if (this.stopped) this.#controller.abort(this.reason)
    }
    return this.#controller.signal
  }

  /** Whether `signal` has been read. */
  get isObserved(): boolean {
    return this.#controller !== undefined
  }

  /** Adds this scope's `signal` to an object, as a lazy getter. */
  withSignal<Holder extends { signal: AbortSignal }>(holder: Omit<Holder, 'signal'>): Holder {
    ;(holder as { [SCOPE]?: Scope })[SCOPE] = this
    return Object.defineProperty(holder, 'signal', LAZY_SIGNAL) as Holder
  }

  /** Stops this scope when `parent` stops, unless it has been closed by then. */
  follow(parent: Scope): void {
    this.#cleanups ??= []
    this.#cleanups.push(parent.onStop((reason) => this.stop(reason)))
  }

  /** Stops this scope after `delayMs`, unless it has been closed by then. */
  stopAfter(delayMs: number, reason: () => unknown): void {
    this.#cleanups ??= []
    this.#cleanups.push(after(delayMs, () => this.stop(reason())))
  }

  stop(reason: unknown = new DOMException('The run was aborted.', 'AbortError')): void {
    if (this.stopped) return
    this.stopped = true
    this.reason = reason
    while (this.#watchers?.length) notify(this.#watchers.shift() as Watcher, reason)
    this.#controller?.abort(reason)
  }

  /** Detaches from parents and clears timers. Every scope that has either must be closed. */
  close(): void {
    if (this.#parent) this.#parent.#unwatch(this)
    if (this.#cleanups) for (const cleanup of this.#cleanups) cleanup()
  }

  /** Closes this scope, and stops what is still running in it. */
  end(): void {
    this.close()
    this.stop(ABANDONED)
  }

  /** Settles as `work` does, but rejects as soon as this scope stops, even if the work ignores that. */
  race<Value>(work: Value | PromiseLike<Value>): Value | Promise<Value> {
    if (!isThenable(work)) return work
    return new Promise((resolve, reject) => {
      this.#watch(reject)
      work.then(
        (value) => {
          this.#unwatch(reject)
          resolve(value)
        },
        (error) => {
          this.#unwatch(reject)
          reject(error)
        },
      )
    })
  }

  /** Like `race`, but it also rejects after `timeoutMs`. */
  async within<Value>(work: Value | PromiseLike<Value>, timeoutMs: number, reason: () => unknown): Promise<Value> {
    if (!isThenable(work)) return work
    const wait = new Scope(this)
    wait.stopAfter(timeoutMs, reason)
    try {
      return await wait.race(work)
    } finally {
      wait.close()
    }
  }

  /** Waits, and rejects if this scope stops first. */
  async sleep(delayMs: number): Promise<void> {
    let cancel = (): void => {}
    const elapsed = new Promise<void>((resolve) => {
      cancel = after(delayMs, resolve)
    })
    await Promise.resolve(this.race(elapsed)).finally(cancel)
  }

  /** Calls `watcher` when this scope stops, or now if it has. Returns a function that unsubscribes. */
  onStop(watcher: (reason: unknown) => void): () => void {
    this.#watch(watcher)
    return () => this.#unwatch(watcher)
  }

  #watch(watcher: Watcher): void {
    if (this.stopped) notify(watcher, this.reason)
    else if (this.#watchers) this.#watchers.push(watcher)
    else this.#watchers = [watcher]
  }

  #unwatch(watcher: Watcher): void {
    const index = this.#watchers?.indexOf(watcher) ?? -1
    if (index >= 0) this.#watchers?.splice(index, 1)
  }
}

/**
 * A timeout that counts only a function's own time. It restarts after each piece of work that the function delegates.
 */
export class Countdown {
  #started = false
  #delegated = 0
  #cancelTimer?: () => void

  constructor(
    readonly scope: Scope,
    readonly timeoutMs: number,
    readonly reason: () => unknown,
  ) {}

  start(): void {
    this.#started = true
    this.#update()
  }

  cancel(): void {
    this.#started = false
    this.#update()
  }

  async pauseFor<Value>(work: Promise<Value>): Promise<Value> {
    this.#delegated++
    this.#update()
    try {
      return await work
    } finally {
      this.#delegated--
      this.#update()
    }
  }

  #update(): void {
    this.#cancelTimer?.()
    const isRunning = this.#started && !this.#delegated
    this.#cancelTimer = isRunning ? after(this.timeoutMs, () => this.scope.stop(this.reason())) : undefined
  }
}
