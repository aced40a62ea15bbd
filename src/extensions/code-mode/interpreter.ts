import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { readFile } from 'node:fs/promises'
import { createRequire } from 'node:module'
import { pathToFileURL } from 'node:url'
import type { Worker } from 'node:worker_threads'
import { AgentError } from '../../index.js'
import { type Engine, releaseThread, takeThread } from './threads.js'

/** The bounds of one script. */
export interface ScriptLimits {
  /** Time spent computing. Waiting for tools does not count. Default: 5,000. */
  maxComputeMs: number
  /** The interpreter's memory, which holds the results that the script keeps. Default: 64 MiB. */
  maxMemoryBytes: number
  /** Tool calls. Default: 1,000. */
  maxCalls: number
}

/** A tool call that a script asks for. Calls are numbered from 0, in the order in which it makes them. */
export interface CallRequest {
  id: number
  name: string
  /** JSON text. */
  input: string
}

/** Starts the script, or hands it the JSON text of finished calls. `now` is what `Date.now()` returns meanwhile. */
export type Command = { now: number } & ({ code: string } | { results: string[] })

/** What a script did between one command and the moment at which it could only wait. */
export interface Step {
  calls: CallRequest[]
  logs: string[]
  /** The JSON text of its return value, which is empty for `undefined`. */
  returned?: string
  /** Why it cannot continue. */
  failure?: string
  /** The error of a rejected promise that nothing has handled so far. */
  unhandled?: string
}

const MAX_LOG_CHARS = 8_000

let compiled: Promise<WebAssembly.Module> | undefined

/** Finds `quickjs-wasi` or throws `missing_dependency`, and returns a function that loads it. */
export function findEngine(): () => Promise<Engine> {
  const { resolve } = createRequire(import.meta.url)
  try {
    const [library, binary] = [resolve('quickjs-wasi'), resolve('quickjs-wasi/quickjs.wasm')]
    return async () => {
      compiled ??= WebAssembly.compile(await readFile(binary))
      return { libraryUrl: pathToFileURL(library).href, wasm: await compiled }
    }
  } catch (cause) {
    throw new AgentError('missing_dependency', 'codeMode() needs a package: npm install quickjs-wasi', { cause })
  }
}

/**
 * One script's QuickJS, on a thread of its own so that its computing delays nothing else. It is deterministic: the same
 * seed and the same commands produce the same steps.
 */
export class Interpreter {
  readonly #worker: Worker
  readonly #limits: ScriptLimits
  readonly #signal: AbortSignal
  readonly #ready: Promise<unknown>
  /** The thread has answered all that it was sent, and the script has not failed. */
  #isReusable = false
  #isClosed = false
  #computedMs = 0

  constructor(engine: Engine, toolNames: string[], seed: string, limits: ScriptLimits, signal: AbortSignal) {
    const seedNumber = BigInt(createHash('sha256').update(seed).digest().readUIntBE(0, 6))
    this.#worker = takeThread(engine)
    this.#worker.postMessage({ setUp: { ...limits, toolNames, seed: seedNumber, maxLogChars: MAX_LOG_CHARS } })
    this.#ready = once(this.#worker, 'message', { signal })
    this.#ready.catch(() => {})
    this.#limits = limits
    this.#signal = signal
  }

  /** Runs the script until it can only wait. Send one command at a time. */
  async send(command: Command): Promise<Step> {
    await this.#ready
    this.#signal.throwIfAborted()
    // By now the thread may run another script.
    if (this.#isClosed) throw new Error('The script has ended.')
    this.#isReusable = false
    const { maxComputeMs } = this.#limits
    // The thread's own busy time leaves out any delay in this thread, which may be serving other conversations.
    const busyBefore = this.#worker.performance.eventLoopUtilization()
    const busyMs = (): number => this.#worker.performance.eventLoopUtilization(busyBefore).active
    this.#worker.postMessage({ command })
    const reply = once(this.#worker, 'message', { signal: this.#signal })
    let timer: NodeJS.Timeout | undefined
    const timeUp = new Promise<undefined>((resolve) => {
      const check = (): void => {
        const leftMs = maxComputeMs - this.#computedMs - busyMs()
        if (leftMs <= 0) resolve(undefined)
        else timer = setTimeout(check, Math.min(leftMs, 1_000))
      }
      check()
    })
    const answer = await Promise.race([reply, timeUp]).finally(() => clearTimeout(timer))
    this.#computedMs += busyMs()
    this.#isReusable = answer !== undefined && answer[0].failure === undefined
    return (
      answer?.[0] ?? {
        calls: [],
        logs: [],
        failure: `It computed for more than ${maxComputeMs} ms, which is the limit.`,
      }
    )
  }

  /** Ends the script, even in the middle of a computation. */
  close(): void {
    if (!this.#isClosed) releaseThread(this.#worker, this.#isReusable)
    this.#isClosed = true
  }
}
