import { type ChildProcess, fork } from 'node:child_process'
import { html } from '../inspect/html/markup.js'
import { Scope } from '../support/scope.js'
import { messageOf } from '../support/text.js'
import type { Handover, Outcome, Reply, View, WorkerCalls } from './messages.js'
import { watchProject } from './watch.js'

/** An editor may write a file several times in one save. */
const SETTLE_MS = 120
const ANSWER_MS = 60_000
const RETIRE_MS = 600_000
const IDLE_POLL_MS = 400

/** One child process, and the calls to it that are open. */
class Worker {
  /** Resolves, with the reason, once the process has ended. */
  readonly ended: Promise<string>
  readonly #child: ChildProcess
  readonly #open = new Map<number, (reply: Reply) => void>()
  #lastId = 0

  constructor(env: Record<string, string>) {
    const [, script = '', ...args] = process.argv
    this.#child = fork(script, args, { env: { ...process.env, ...env }, stdio: ['ignore', 2, 2, 'ipc'] })
    this.#child.on('message', (reply: Reply) => this.#open.get(reply?.id)?.(reply))
    this.ended = new Promise((resolve) => {
      this.#child.on('error', (error) => resolve(messageOf(error)))
      this.#child.on('exit', (code, signal) =>
        resolve(
          `The process that holds the module ended (${signal ?? `exit code ${code}`}). The terminal has its output.`,
        ),
      )
    })
    void this.ended.then((error) => {
      for (const [id, settle] of this.#open) settle({ id, error })
    })
  }

  async call<Method extends keyof WorkerCalls>(
    method: Method,
    ...args: Parameters<WorkerCalls[Method]>
  ): Promise<Awaited<ReturnType<WorkerCalls[Method]>>> {
    const id = ++this.#lastId
    const replied = new Promise<Reply>((resolve) => {
      this.#open.set(id, resolve)
      this.#child.send(
        { id, method, args },
        (error) => error && void this.ended.then((why) => resolve({ id, error: why })),
      )
    })
    const timeoutMs = method === 'retire' ? RETIRE_MS : ANSWER_MS
    const tooSlow = (): Error =>
      new Error(`The module did not answer within ${timeoutMs / 1000} s. Look for code that never ends.`)
    const reply = await new Scope().within(replied, timeoutMs, tooSlow).finally(() => this.#open.delete(id))
    if (reply.error !== undefined) throw new Error(reply.error)
    return reply.value as never
  }

  kill(): void {
    this.#child.kill('SIGKILL')
  }
}

/** Keeps a worker with the latest code running, and passes the browser's requests to it. */
export class Supervisor {
  #worker?: Worker
  #state: 'loading' | 'ready' | 'retiring' | 'failed' = 'loading'
  #problem = ''
  #handover?: Handover
  #unwatch?: () => void
  #timer?: ReturnType<typeof setTimeout>

  constructor(
    readonly path: string,
    readonly workerEnv: Record<string, string>,
    readonly log: (message: string) => void,
  ) {}

  /** Loads the module again, once its running turns have ended, so that no side effect is cut off. */
  reload(): void {
    if (this.#state === 'retiring') return
    if (this.#state !== 'ready') return void this.#start()
    this.#state = 'retiring'
    void (this.#worker as Worker)
      .call('retire')
      .catch(() => this.#handover)
      .then((handover) => {
        this.#handover = handover
        return this.#start()
      })
  }

  async #start(): Promise<void> {
    this.close()
    this.#state = 'loading'
    this.#unwatch = watchProject(this.path, (isCode) => {
      // A module that writes a file as it loads must not load forever.
      if (!isCode && this.#state === 'loading') return
      clearTimeout(this.#timer)
      this.#timer = setTimeout(() => this.reload(), SETTLE_MS)
    })
    const worker = new Worker(this.workerEnv)
    this.#worker = worker
    const fail = (problem: string): void => {
      if (this.#worker !== worker || this.#state === 'failed' || this.#state === 'retiring') return
      this.#state = 'failed'
      this.#problem = problem
      this.log(problem)
      worker.kill()
    }
    void worker.ended.then(fail)
    try {
      await worker.call('start', this.#handover)
      if (this.#worker === worker) this.#state = 'ready'
    } catch (error) {
      fail(messageOf(error))
    }
  }

  get #ready(): Worker {
    if (this.#state === 'ready' || this.#state === 'retiring') return this.#worker as Worker
    throw new Error('The module is not loaded yet. Try again in a moment.')
  }

  async view(query: string, since?: string): Promise<View> {
    try {
      return await this.#ready.call('view', query, since)
    } catch (error) {
      await new Scope().sleep(IDLE_POLL_MS)
      if (this.#state === 'ready')
        return { alert: html`<p class="toast error" role="alert">${messageOf(error)}</p>`.source }
      if (this.#state !== 'failed')
        return { alert: html`<p class="toast" role="status">Loading ${this.path}…</p>`.source }
      const alert = html`<div class="overlay"><form class="card problem error" role="alert"><h1>${this.path} is not running</h1>
        <pre>${this.#problem}</pre><p>Fix it and save, and the console loads it again. Keys can go in a <code>.env</code> file.</p>
        <button class="primary" name="action" value="reload">Load again</button></form></div>`
      return { alert: alert.source }
    }
  }

  async request(query: string): Promise<string> {
    return this.#ready.call('request', query)
  }

  async act(query: string, fields: Record<string, string>): Promise<Outcome> {
    if (fields.action !== 'reload') return this.#ready.call('act', query, fields)
    this.reload()
    return {}
  }

  close(): void {
    clearTimeout(this.#timer)
    this.#unwatch?.()
    this.#worker?.kill()
    this.#worker = undefined
  }
}
