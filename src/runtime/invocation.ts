import { completeResult, withResult } from '../log/results.js'
import type { SessionLog } from '../log/session-log.js'
import type { TaskTree } from '../log/task-tree.js'
import type { Background, RequestKey } from '../protocol/entries.js'
import type { EventBody } from '../protocol/events.js'
import type { RunResult } from '../protocol/result.js'
import { clone } from '../support/objects.js'
import { Scope } from '../support/scope.js'
import { messageOf } from '../support/text.js'
import { compileSchema } from '../tools/schema.js'
import { afterCrash } from './crash-loop.js'
import { withAgentMiddleware } from './drive.js'
import { END_OF_RUN, eventId } from './events.js'
import { endingOf } from './limits.js'
import { Emitter, type EventSink } from './listeners.js'
import { asAgentError } from './middleware.js'
import type { OpenSession } from './open-session.js'
import { joinOrRun, keyOf, requestConflict } from './request-ids.js'
import { liveResult, repeatResult } from './results.js'
import { checkResumable, mayContinue, planResume, type Target } from './resume.js'
import { Run } from './run.js'
import type { ConversationSetup } from './setup.js'
import { activeAgentIn, type CallOptions, notOwner, owns, resumeTurn, startTurn } from './turn.js'
import type { RunInput } from './typed-input.js'
import { interruptOrReject, type SentMessage, STEER, steer } from './when-busy.js'

/** One call on a conversation: it waits for the session, runs through the middleware, and reports how it ended. */
export class Invocation {
  readonly #setup: ConversationSetup
  readonly #scope: Scope
  readonly #emitter: Emitter
  #runId: string = crypto.randomUUID()
  #options: CallOptions = {}
  /** Absent for a resume. */
  #start?: RunInput
  #request?: RequestKey
  /** The input is in the session's inbox, and has already passed the middleware. */
  #sent?: SentMessage
  #run?: Run
  #background: Background[] = []
  /** What the run came to, before any middleware. */
  #outcome?: RunResult

  constructor(setup: ConversationSetup, stream?: EventSink, scope?: Scope) {
    this.#setup = setup
    this.#scope = new Scope(scope)
    this.#emitter = new Emitter(setup.listeners, stream)
  }

  /** `read` checks the arguments. It returns no `start` for a resume. */
  async perform(read: () => { start?: RunInput; options: CallOptions }): Promise<RunResult> {
    try {
      const { start, options } = read()
      this.#start = start
      this.#options = options
      if (start && options.requestId) this.#request = keyOf(options.requestId, start)
      if (options.signal) this.#scope.follow(Scope.of(options.signal))
      if (this.#scope.stopped) throw this.#scope.reason
      const running = this.#request ? this.#joinOrRun(this.#request) : this.#openAndRun()
      return this.#report(await this.#withBackground(running))
    } catch (thrown) {
      const { program, session } = this.#setup
      const error = asAgentError(thrown)
      // A middleware may not have passed the answer, so it is held back.
      const { output, ...outcome }: Partial<RunResult> = this.#outcome ?? {}
      const partialResult = {
        runId: this.#runId,
        sessionId: session.id,
        agent: program.name,
        ...outcome,
        text: program.fallbackReply,
      }
      const runFailed = error.result?.runId === this.#runId
      const stopped = endingOf(this.#scope)
      if (stopped && !runFailed) return this.#report(completeResult({ ...partialResult, ...stopped }))
      const own = runFailed ? error : withResult(error, partialResult)
      this.#report(own.result as RunResult)
      throw own
    } finally {
      this.#scope.close()
    }
  }

  /** Every call also looks after the session's background sub-agents, even one whose own run fails. */
  async #withBackground(running: Promise<RunResult>): Promise<RunResult> {
    const { advanceBackground, session } = this.#setup
    const { deps, onlyInterrupted } = this.#options
    const result = await running.catch(async (thrown) => {
      const hasWork = this.#background.length || onlyInterrupted
      // A call that was refused changes nothing, so its decisions are not passed on.
      const options = this.#run?.started ? this.#options : { deps, onlyInterrupted }
      if (hasWork) await advanceBackground?.(this.#setup, this.#background, options).catch(() => {})
      throw thrown
    })
    if (!this.#background.length && !onlyInterrupted) return result
    await advanceBackground?.(this.#setup, this.#background, this.#options)
    return Object.assign(result, { pending: clone((await session.status()).pending) })
  }

  #joinOrRun(request: RequestKey): Promise<RunResult> {
    const onSharedFailure = (result: RunResult): void => {
      this.#outcome = result
    }
    return joinOrRun(this.#setup.session, request, this.#scope, () => this.#openAndRun(), onSharedFailure)
  }

  async #openAndRun(whenBusy = this.#options.whenBusy): Promise<RunResult> {
    const { session, aroundRun } = this.#setup
    const requestId = this.#request?.id ?? this.#options.requestId
    const waitIds = this.#waitIds
    const canGiveUp = whenBusy === 'reject' || (whenBusy === 'steer' && this.#start !== undefined)
    const waiting = canGiveUp ? new Scope(this.#scope) : this.#scope
    const onBusy = (isStillBusy: () => boolean): void => {
      if (whenBusy === 'steer' && canGiveUp) waiting.stop(STEER)
      if (whenBusy === 'interrupt' || whenBusy === 'reject')
        interruptOrReject(whenBusy, session, this.#request?.id, isStillBusy).catch((cause) => waiting.stop(cause))
    }
    const work = (open: OpenSession): Promise<RunResult> =>
      aroundRun?.(open, () => this.#work(open)) ?? this.#work(open)
    try {
      return await session.use(this.#scope, work, {
        waiting,
        onBusy,
        enough: (log) =>
          (requestId === undefined || log.knowsRequest(requestId)) && waitIds.every((id) => log.knowsWait(id)),
        // The run's ending is already stored, and the lease will expire by itself.
        onReleaseFailed: (cause) => {
          const message = `The session could not be released, so its next turn may wait: ${messageOf(cause)}`
          this.#emit(this.#emitter, { type: 'warning', code: 'release_failed', message, cause })
        },
      })
    } catch (thrown) {
      if (thrown !== STEER) throw thrown
      return this.#steer(this.#start as RunInput)
    }
  }

  /** Once the message is in the inbox, the call waits for the session to learn which run took it, if any did. */
  #steer(start: RunInput): Promise<RunResult> {
    const caller = { runId: this.#runId, deps: this.#deps, scope: this.#scope }
    return steer(this.#setup, { start, request: this.#request, options: this.#options }, caller, (sent) => {
      this.#sent = sent
      this.#start = sent?.start ?? start
      this.#request = sent?.request ?? this.#request
      return this.#openAndRun('queue')
    })
  }

  /** The calls that it brings a decision or an answer for. */
  get #waitIds(): string[] {
    return Object.keys({ ...this.#options.decisions, ...this.#options.answers })
  }

  get #blank(): Pick<RunResult, 'runId' | 'sessionId' | 'text'> {
    return { runId: this.#runId, sessionId: this.#setup.session.id, text: '' }
  }

  get #deps(): unknown {
    const { inherited, program } = this.#setup
    return [this.#options.deps, inherited?.deps, program.deps].find((deps) => deps !== undefined)
  }

  #runOf(open: OpenSession, tree?: TaskTree): Run {
    const { program, session, inherited, interceptors } = this.#setup
    const { output: schema } = this.#options
    const output = schema ? compileSchema('The output schema', schema) : program.output
    const [path, runId] = tree ? [tree.root.path, tree.root.start.runId] : [open.log.nextTask, this.#runId]
    const run = new Run({
      session,
      open,
      program,
      path,
      runId,
      output,
      scope: this.#scope,
      emitter: this.#emitter,
      deps: this.#deps,
      interceptors,
      tools: this.#options.tools as Run['tools'],
    })
    if (inherited) run.addMeters(inherited)
    return run
  }

  /** What the call does once it has the session. */
  #work(open: OpenSession): Promise<RunResult> {
    const { latest } = open.log
    const findsCrash = latest?.active || (!this.#sent && open.messages.length > 0)
    if (!findsCrash || this.#isOthers(latest)) return this.#carryOut(open)
    return afterCrash(this.#setup, open, (failed) => this.#carryOut(open, failed))
  }

  #isOthers(tree: TaskTree | undefined): tree is TaskTree {
    return tree !== undefined && !this.#options.takeOver && !owns(this.#setup, tree.root)
  }

  /** Whether this call would continue the latest run. */
  #isAboutLatest({ latest, requests, waited }: SessionLog): boolean {
    const waits = this.#waitIds.map((id) => waited.get(id))
    if (waits.length) return waits.some((call) => typeof call === 'object' && latest?.task(call.path) === call)
    const requestId = this.#request?.id ?? this.#options.requestId
    return requestId ? requests.get(requestId)?.tree === latest : !this.#start
  }

  /** `failed` is the run that has just been ended for its crashes, which this call must not start again. */
  async #carryOut(open: OpenSession, failed?: Run): Promise<RunResult> {
    const { log, repaired } = open
    if (log.background.size) {
      // A call that has waited for approval may since have begun to wait for its answer.
      const unknown = this.#waitIds.filter((id) => !log.waited.has(id) || !this.#options.decisions?.[id])
      if (unknown.length) await this.#setup.adoptWaits?.(this.#setup.session, open, unknown)
      this.#background = [...log.background.values()]
    }
    if (repaired) this.#emit(this.#emitter, { type: 'warning', code: 'log_repaired', message: repaired })
    if (failed && this.#isAboutLatest(log)) {
      this.#runId = failed.runId
      return repeatResult(failed)
    }
    const known = this.#request && log.requests.get(this.#request.id)
    if (known) {
      if (known.fingerprint !== this.#request?.fingerprint) throw requestConflict(this.#request?.id as string)
      return this.#goOn(this.#planRetry(this.#runOf(open, known.tree)))
    }
    if (this.#sent?.wasRemoved(open)) return completeResult({ ...this.#blank, stopReason: 'aborted' })
    if (this.#start) return this.#startTurn(open, { ...this.#start, request: this.#request }, !!this.#sent)

    // A message whose sender died before any run took it.
    const { decisions, answers, requestId } = this.#options
    const orphan = log.latest?.active || decisions || answers || requestId ? undefined : open.messages[0]
    if (orphan && this.#isOthers(log.latest)) throw notOwner(log.latest.root)
    if (orphan) return this.#startTurn(open, open.take(orphan), true)
    const catchUp = (run: Run): Promise<void> => {
      const { decisions, answers, replyId, onAccepted, ...options } = this.#options
      return this.#goOnFirst({ run, goesOn: true }, options)
    }
    const targets = await planResume(log, this.#options, (tree) => this.#runOf(open, tree), catchUp)
    const last = targets.pop()
    if (!last) return log.latest ? liveResult(this.#runOf(open, log.latest)) : completeResult(this.#blank)
    for (const target of targets) await this.#goOnFirst(target)
    return this.#goOn(last)
  }

  /** Continues a run whose result is not this call's. */
  async #goOnFirst(target: Target, options?: CallOptions): Promise<void> {
    // One run's `maxDurationMs` must not stop the runs after it.
    const scope = new Scope(this.#scope)
    target.run.scope = scope
    const result = await this.#goOn(target, options).finally(() => scope.close())
    // The runs after it have not got their decisions, so the call as a whole is aborted.
    if (this.#scope.stopped) throw this.#scope.reason
    this.#emit(new Emitter(this.#setup.listeners), { type: 'runEnd', result })
  }

  /** A client that retries still wants its answer, also after its first try failed or was aborted. */
  #planRetry(run: Run): Target {
    const { tree, state } = run
    const stoppedEarly = !this.#sent && (state.end?.stopReason === 'failed' || state.end?.stopReason === 'aborted')
    const goesOn = mayContinue(run) && (tree.active || (stoppedEarly && !this.#options.onlyInterrupted))
    if (goesOn) checkResumable(run, this.#options)
    return { run, goesOn }
  }

  #startTurn(open: OpenSession, turn: Parameters<typeof startTurn>[2], passedMiddleware: boolean): Promise<RunResult> {
    const { program, session, seed } = this.#setup
    const agent = this.#options.takeOver ? undefined : activeAgentIn(open.log, program)
    const run = this.#runOf(open)
    this.#run = run
    const carryOut = async (start: RunInput): Promise<RunResult> => {
      this.#outcome = await startTurn(run, agent, start, this.#options, seed)
      return this.#outcome
    }
    if (!passedMiddleware) session.store?.admit?.(session.id as string)
    this.#setState(run)
    return passedMiddleware ? carryOut(turn) : withAgentMiddleware(run, agent, turn, carryOut)
  }

  #goOn({ run, goesOn, settle }: Target, options = this.#options): Promise<RunResult> {
    const { start, activeAgent } = run.state
    this.#run = run
    this.#runId = run.runId
    if (goesOn) this.#setState(run)
    const carryOut = async (): Promise<RunResult> => {
      this.#outcome = await (goesOn ? resumeTurn(run, options, settle) : repeatResult(run))
      return this.#outcome
    }
    return this.#sent
      ? carryOut()
      : withAgentMiddleware(run, options.takeOver ? undefined : activeAgent, start, carryOut)
  }

  #setState(run: Run): void {
    const { state } = this.#options
    for (const key in state) run.conversationState.set(key, state[key])
  }

  /** Listeners get `runEnd` only if they got the run's `runStart`. A stream always gets the text and the result. */
  #report(result: RunResult): RunResult {
    const { stream } = this.#emitter
    this.#runId = result.runId
    if (this.#run?.started) this.#emit(this.#emitter, { type: 'runEnd', result })
    else if (stream) {
      const reader = new Emitter(undefined, stream)
      if (result.text && result.stopReason !== 'failed') this.#emit(reader, { type: 'textDelta', text: result.text })
      this.#emit(reader, { type: 'runEnd', result })
    }
    return result
  }

  #emit(emitter: Emitter, body: EventBody): void {
    if (!emitter.wants(body.type)) return
    const index = body.type === 'runEnd' ? END_OF_RUN : END_OF_RUN - 1
    const id = this.#run?.tree ? eventId(this.#run.tree, index) : `0.0.${index}`
    emitter.emit({ ...body, id, runId: this.#runId, sessionId: this.#setup.session.id, at: Date.now() })
  }
}
