import { completeResult, withResult } from '../log/results.js'
import { endingOf } from '../loop/loop.js'
import { asAgentError, through } from '../loop/middleware.js'
import { type Audience, type LoopConfig, Run } from '../loop/run.js'
import { liveResult, resumeTurn, startTurn } from '../loop/turn.js'
import type { TurnStarted } from '../protocol/entries.js'
import { AgentError, type ErrorCode } from '../protocol/errors.js'
import type { EventBody } from '../protocol/events.js'
import { toContent } from '../protocol/input.js'
import type { ContentPart, Message } from '../protocol/messages.js'
import type { RunRequest, RunResponse } from '../protocol/middleware.js'
import type { RunResult } from '../protocol/result.js'
import { clone, isRecord } from '../support/objects.js'
import { Scope } from '../support/scope.js'
import { fingerprint, messageOf } from '../support/text.js'
import { type CompiledSchema, compileSchema } from '../tools/schema.js'
import { audienceOf, type Listeners, type Tap } from './listeners.js'
import { checkRunOptions, type ResumeOptions } from './options.js'
import { type Plan, planResume, planTurn, requestConflict } from './plan.js'
import type { Hold, Thread } from './threads.js'

/** All that a conversation is made of. */
export interface Setup {
  config: LoopConfig
  deps: unknown
  output?: CompiledSchema
  thread: Thread
  listeners: Listeners
  /** The history to start from, while the log is empty. */
  seed?: Message[]
}

/** Ties to the outside that some calls have. */
export interface Ties {
  tap?: Tap
  /** Stops the call, as its `signal` does. */
  scope?: Scope
  parent?: Run
}

/** In place of an input: go on with what is open. */
export const RESUME = Symbol('resume')

/** One call on a conversation: it waits its turn, runs through the middleware, and reports how it ended. */
export class Call {
  readonly #setup: Setup
  readonly #ties: Ties
  readonly #scope: Scope
  readonly #audience: Audience
  #runId: string = crypto.randomUUID()
  #options: ResumeOptions = {}
  #input?: ContentPart[]
  #request: TurnStarted['request']
  #run?: Run
  /** What the loop came to, before any middleware. */
  #outcome?: RunResult

  constructor(setup: Setup, ties: Ties = {}) {
    const { tap } = ties
    this.#setup = setup
    this.#ties = ties
    this.#scope = new Scope(ties.scope)
    this.#audience = audienceOf(
      setup.listeners,
      // The last events of an earlier run, which this call may have to end, are no part of its stream.
      tap && { ...tap, emit: (event) => (event.runId === this.#runId || event.parentCallId) && tap.emit(event) },
    )
  }

  async perform(input: unknown, options: ResumeOptions = {}): Promise<RunResult> {
    try {
      this.#read(input, options)
      return this.#report(await (this.#request ? this.#joinOrRun(this.#request) : this.#holdAndRun()))
    } catch (thrown) {
      const { config, thread } = this.#setup
      const error = asAgentError(thrown)
      // A middleware may not have passed the answer, so it is held back.
      const { output, ...outcome }: Partial<RunResult> = this.#outcome ?? {}
      const origin = { runId: this.#runId, sessionId: thread.sessionId, agent: config.name }
      const sofar = { ...origin, ...outcome, text: config.fallbackReply }
      const runFailed = error.result?.runId === this.#runId
      const stopped = endingOf(this.#scope)
      if (stopped && !runFailed) return this.#report(completeResult({ ...sofar, ...stopped }))
      const own = runFailed ? error : withResult(error, sofar)
      this.#report(own.result as RunResult)
      throw own
    } finally {
      this.#scope.close()
    }
  }

  #read(input: unknown, options: ResumeOptions): void {
    this.#options = checkRunOptions(options, input === RESUME)
    const { signal, requestId } = options
    if (input !== RESUME) this.#input = toInput(input)
    if (this.#input && requestId)
      this.#request = { id: requestId, fingerprint: fingerprint(JSON.stringify(this.#input)) }
    if (signal) this.#scope.follow(Scope.of(signal))
    if (this.#scope.stopped) throw this.#scope.reason
  }

  /** A retry shares the result of the try that is still under way, and takes over if that one comes to nothing. */
  async #joinOrRun({ id, fingerprint }: NonNullable<TurnStarted['request']>): Promise<RunResult> {
    const { inFlight, sessionId } = this.#setup.thread
    const key = JSON.stringify([sessionId, id])
    for (let first = inFlight.get(key); first; first = inFlight.get(key)) {
      if (first.fingerprint !== fingerprint) throw requestConflict(id)
      const shared = await this.#scope.race(first.result.catch((thrown: unknown) => asAgentError(thrown)))
      if (!(shared instanceof AgentError)) {
        if (shared.stopReason !== 'aborted') return shared
      } else if (shared.result) {
        this.#outcome = shared.result
        throw shared
      }
    }
    const result = this.#holdAndRun().finally(() => inFlight.delete(key))
    inFlight.set(key, { fingerprint, result })
    return result
  }

  async #holdAndRun(): Promise<RunResult> {
    const { config, thread } = this.#setup
    const options = this.#options
    const output = options.output ? compileSchema('The output schema', options.output) : this.#setup.output
    const hold = await thread.hold(this.#scope)
    try {
      const run = new Run({
        config,
        output,
        conversation: hold.state,
        journal: hold.journal,
        sessionId: thread.sessionId,
        audience: this.#audience,
        scope: this.#scope,
        deps: options.deps === undefined ? this.#setup.deps : options.deps,
        parent: this.#ties.parent,
      })
      this.#run = run
      const plan = this.#input ? planTurn(run, options, this.#request) : await planResume(run, options)
      if (plan.action === 'start') hold.admit?.()
      else this.#runId = plan.target.start.runId
      if (hold.repaired) this.#emit(this.#audience, { type: 'warning', code: 'log_repaired', message: hold.repaired })
      return await (config.hooks.run.length ? this.#intercept(run, plan) : this.#carryOut(run, plan, this.#input))
    } finally {
      await this.#release(hold)
    }
  }

  async #intercept(run: Run, plan: Plan): Promise<RunResult> {
    const resumed = plan.action !== 'start'
    const input = clone(resumed ? plan.target.start.input : (this.#input as ContentPart[]))
    let latest: Promise<RunResult> | undefined
    let open = true
    // A call is one run, however often a middleware asks for it.
    const core = async (request: RunRequest): Promise<RunResult> => {
      if (!open) throw new AgentError('middleware_failed', 'A run middleware called next() after the run was over.')
      latest ??= this.#carryOut(run, plan, toInput(request.input))
      return latest
    }
    const request: RunRequest = { ...run.info(this.#runId), input, resumed }
    const response = through<RunRequest, RunResponse>('run', run.config.hooks.run, request, core)
    try {
      // A stop ends the wait for a middleware, unless the run is under way: that ends by itself.
      const settled = await Promise.resolve(this.#scope.race(response)).catch((thrown) => {
        if (latest && !this.#outcome) return response
        throw thrown
      })
      if (typeof settled.text !== 'string') throw new Error('its response has no text')
      return completeResult({ runId: this.#runId, sessionId: run.sessionId, agent: run.config.name, ...settled })
    } finally {
      open = false
      await latest?.catch(() => {})
    }
  }

  async #carryOut(run: Run, plan: Plan, input: ContentPart[] | undefined): Promise<RunResult> {
    const options = this.#options
    const { limits } = options
    if (plan.action === 'start') {
      const needs = (['deps', 'output'] as const).filter((name) => options[name] !== undefined)
      const turn = {
        runId: this.#runId,
        input: input as ContentPart[],
        request: this.#request,
        limits,
        toolChoice: clone(options.toolChoice),
        seed: this.#setup.seed,
      }
      this.#outcome = await startTurn(run, needs.length ? { ...turn, needs } : turn)
    } else if (plan.action === 'resume') {
      this.#outcome = await resumeTurn(run, plan.decisions, limits)
    } else {
      this.#outcome = await liveResult(run, plan.target)
      const { error, stopReason } = this.#outcome
      if (error && stopReason === 'failed') throw new AgentError(error.code as ErrorCode, error.message)
    }
    return this.#outcome
  }

  /** The run's ending is already stored, and the lease will expire by itself. */
  #release(hold: Hold): Promise<void> | undefined {
    return hold.release()?.catch((cause) => {
      const message = `The session could not be released, so its next turn may wait: ${messageOf(cause)}`
      this.#emit(this.#audience, { type: 'warning', code: 'release_failed', message, cause })
    })
  }

  /** Listeners hear the end only of a run whose start they heard. A stream always gets the text and the result. */
  #report(result: RunResult): RunResult {
    const { tap } = this.#ties
    this.#runId = result.runId
    if (this.#run?.started) this.#emit(this.#audience, { type: 'runEnd', result })
    else if (tap) {
      if (result.text && result.stopReason !== 'failed') this.#emit(tap, { type: 'textDelta', text: result.text })
      this.#emit(tap, { type: 'runEnd', result })
    }
    return result
  }

  #emit(audience: Audience, body: EventBody): void {
    audience.emit({ ...body, runId: this.#runId, sessionId: this.#setup.thread.sessionId, at: Date.now() })
  }
}

function toInput(input: unknown): ContentPart[] {
  if (isRecord(input) && 'stopReason' in input) {
    throw new AgentError('invalid_input', 'The input is the result of a run. Pass its text, as in agent(result.text).')
  }
  const content = toContent(input)
  if (content.some((part) => part.type !== 'text' || part.text.trim())) return content
  throw new AgentError('invalid_input', 'The input is empty. Pass some text, an image or a document.')
}
