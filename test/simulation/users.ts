import assert from 'node:assert/strict'
import { getEventListeners } from 'node:events'
import { AgentError, MemoryStore } from 'loopwright'
import { sleep } from '../core/helpers.js'
import { checkResult } from './checks.js'
import { Process } from './process.js'
import { teamOf } from './team.js'
import type { World } from './world.js'

/** The errors that the injected faults can rightly cause. */
const EXPECTED = /^(store_failed|lease_lost|context_overflow|step_failed|step_unknown|crash_loop)$/

/** The people who use one conversation, through two processes that are restarted when they die. */
export class Users {
  readonly store = new MemoryStore()
  sessionId = 's0'
  forkedAt = -Infinity
  /** The messages that a rewind or a fork has taken out. */
  readonly removed = new Set<string>()
  /** The latest result that a caller got for each run that had ended for good. */
  readonly acknowledged = new Map()
  /** The latest message, and what came of the latest call. */
  last?: { text?: string; result? }
  readonly #replicas = []
  #messages = 0

  constructor(readonly world: World) {}

  /** A live process, and the conversation as it has it. */
  connect(index = this.world.dice.upTo(1)) {
    const known = this.#replicas[index]
    if (!known || known.process.dead) {
      const process = new Process(this.world, this.store)
      this.#replicas[index] = { process, owner: teamOf(this.world, process) }
    }
    const { process, owner } = this.#replicas[index]
    return { process, owner, session: owner.session(this.sessionId) }
  }

  newText() {
    return `t${++this.#messages}`
  }

  /** Does something that is no run. It returns `undefined` if a fault got in the way. */
  async attempt(action, mayThrow?: RegExp) {
    const { session, owner, process } = this.connect()
    try {
      return await action(session, owner)
    } catch (error) {
      if (!process.dead) this.#checkError(error, mayThrow)
    }
  }

  /** Makes a call that returns a run, and checks what comes back. The caller of a process that died gets nothing. */
  async call(action, mayThrow?: RegExp) {
    const { world } = this
    const { session, process } = this.connect()
    const stop = new AbortController()
    const timer = world.strikes(0.08) ? setTimeout(() => stop.abort(), world.dice.upTo(300)) : undefined
    const events = []
    session.on('*', (event) => events.push(event.type))
    let error: AgentError | undefined
    const result = await action(session, stop.signal).catch((thrown) => {
      error = thrown
      return thrown.result
    })
    clearTimeout(timer)
    world.count('run')
    if (process.dead) return undefined
    if (error) this.#checkError(error, mayThrow)
    assert(getEventListeners(stop.signal, 'abort').length <= 1)
    for (const type of new Set(events)) world.count(`event ${type}`)
    world.count(`ends ${result.stopReason}`)
    if (/store_failed|lease_lost/.test(error?.code)) return result

    checkResult(result)
    for (const { id, kind } of result.pending) if (kind === 'approval') world.announced.add(id)
    if (result.stopReason === 'completed') this.acknowledged.set(result.runId, result)
    return result
  }

  #checkError(error, mayThrow?: RegExp) {
    if (!(error instanceof AgentError)) throw error
    const isInjected = EXPECTED.test(error.code) || /fault|was silent|filled up/.test(error.message)
    if (!isInjected && !mayThrow?.test(`${error.code} ${error.message}`)) throw error
  }

  /** Sends a message, or sends it again. */
  async say(text = this.newText(), options = {}) {
    const streams = this.world.dice.chance(0.3)
    const result = await this.call(
      (session, signal) => {
        const all = { requestId: text, signal, ...options }
        return streams ? session.stream(text, all).result : session(text, all)
      },
      options.whenBusy === 'reject' ? /conversation_busy/ : undefined,
    )
    const wasAnswered = result?.stopReason === 'completed' && result.rounds.length
    if (wasAnswered) this.world.require(this.world.read.has(text), `${text} was answered, and no model read it`)
    this.last = { text, result }
    return result
  }

  async resume(options = {}) {
    const mayThrow = Object.keys({ ...options.decisions, ...options.answers }).length ? undefined : /has no run yet/
    const result = await this.call((session, signal) => session.resume({ signal, ...options }), mayThrow)
    this.last = { ...this.last, result }
    return result
  }

  /** Decides on, or answers, this share of the calls that wait. It returns whether any waited. */
  async decide({ share = 0.8, approves = 0.8, isAlone = true, limits = undefined } = {}) {
    const { world } = this
    const { pending = [] } = (await this.attempt((session) => session.status())) ?? {}
    const decisions = {}
    const answers = {}
    for (const { id, kind, input } of pending) {
      if (kind === 'approval') world.announced.add(id)
      if (!world.dice.chance(share)) continue
      const approved = world.dice.chance(approves)
      if (approved && kind === 'answer') answers[id] = `answer to ${input.input}`
      else decisions[id] = { approved }
      if (approved) world.approved.add(input.input)
    }
    if (!pending.length) return false
    if (!isAlone) await sleep(world.dice.upTo(50))
    const result = await this.resume({ decisions, answers, limits })
    if (!result || ['aborted', 'failed'].includes(result.stopReason)) return true
    const kept = result.pending.filter(({ id }) => id in decisions || id in answers)
    // An approved call stays listed while a limit or an earlier call keeps it from starting. A later denial is ignored.
    const isApproved = ({ kind, input }) => kind === 'approval' && world.approved.has(input.input)
    world.require(kept.every(isApproved), `a decision was lost: ${JSON.stringify(kept)}`)
    return true
  }
}
