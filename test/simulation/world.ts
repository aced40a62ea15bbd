import { sleep } from '../core/helpers.js'
import { diceOf } from './dice.js'

// Every piece of work has a job name, such as `t7.2b.1a`: the first call of step 1 of the sub-agent that the second call
// of step 2 of the user's message `t7` started. The name follows from the request alone, as an order number does. So the
// world notices a job that is done twice, whatever ids and keys the library gave to the two calls.

/** All that is outside the library and survives a crash: the services that tools call, and what people have seen. */
export class World {
  readonly dice
  /** The rules that were broken. */
  readonly violations: string[] = []
  /** While this is set, nothing fails. */
  calm = false
  /** The model starts no more work, so that the session can be brought to rest. */
  closing = false
  /** Every model call kills its process. */
  fatal = false
  /** Some payments are refused, even while it is calm. */
  refusing = false
  /** When a process last died or failed to write. */
  lastLossAt = -Infinity
  /** The jobs that took effect, each with the call that did it. */
  readonly done = new Map<string, { call: string; key: string }>()
  /** The jobs that a person has approved. */
  readonly approved = new Set<string>()
  /** The ids of the approvals that a person has seen in `pending`. */
  readonly announced = new Set<string>()
  /** The calls under way that may cancel an approval: `stopBackground`, and turns with `denyPending`. */
  denying = 0
  /** The user's messages that a store has taken, and those that a model has read. */
  readonly accepted = new Set<string>()
  readonly read = new Set<string>()
  /** The messages for which the model makes the same calls again after a rewind, whatever it is told. */
  readonly regenerated = new Set<string>()
  /** For each job, the model replies or tool results that are stored, and so must not be paid for again. */
  readonly #paid = new Map<string, number>()
  readonly #voided = new Set<string>()
  /** The background tasks that the turn after a rewind has stopped, to start others in their place. */
  readonly #replaced = new Set<string>()

  constructor(
    readonly seed: number,
    /** How often each kind of thing has happened, over all seeds. */
    readonly seen: Map<string, number>,
  ) {
    this.dice = diceOf(seed)
  }

  count(what: string) {
    this.seen.set(what, (this.seen.get(what) ?? 0) + 1)
  }

  require(holds: unknown, rule: string) {
    if (!holds) this.violations.push(rule)
  }

  /** Whether a fault of this probability strikes now. */
  strikes(probability: number) {
    return !this.calm && this.dice.chance(probability)
  }

  /** Lets a little time pass, or often none. */
  async delay(mostMs: number) {
    if (this.dice.chance(0.5)) await sleep(this.dice.upTo(mostMs))
  }

  /** A request reaches a service that drops no duplicate. It returns false if `findOrVoid` has shut its key out. */
  act(job: string, { idempotencyKey: key, runId, callId }) {
    if (this.#voided.has(key)) return false
    this.require(!this.done.has(job), `${job} took effect twice`)
    this.done.set(job, { call: `${runId} ${callId}`, key })
    this.count('side effect')
    return true
  }

  /** Whether the request with this key took effect. If not, it never will. */
  findOrVoid(job: string, key: string) {
    if (this.done.get(job)?.key === key) return true
    this.#voided.add(key)
    return false
  }

  /** A model asks for this job, so it and the jobs inside it are new work. */
  asked(job: string) {
    for (const paid of this.#paid.keys()) if (paid.startsWith(job)) this.#paid.delete(paid)
  }

  /** Work on a job begins, with this many earlier replies or results at hand. */
  working(job: string, atHand = 0) {
    this.require(atHand >= (this.#paid.get(job) ?? 0), `finished work on ${job} is paid for again`)
  }

  /** An entry has become durable. */
  stored(entry, sessionId: string) {
    const { type, content, output, input, error, callId } = entry
    const [, job, round = 1] =
      (type === 'modelReplied'
        ? /^on (\S+) step \d+ round (\d+)/.exec(content[0]?.text)
        : /^looked up (\S+)/.exec(output)) ?? []
    if (job) this.#paid.set(job, Number(round))
    if (entry.request && !entry.origin && !input[0].text.includes('.')) this.accepted.add(input[0].text)
    const wasDropped = error && /stopped (\((aborted|failed)\) )?before the tool ran/.test(error.message)
    if (entry.stopping) this.#replaced.add(entry.id)
    const isReplaced = this.#replaced.has(sessionId.split(':').at(-1))
    const mayBeDropped = this.denying > 0 || isReplaced || !this.announced.has(callId)
    this.require(!wasDropped || mayBeDropped, `the approval ${callId} was lost`)
    this.count(`entry ${type}`)
    if (error?.code === 'crash_loop') this.count('crash loop')
    if (output === 'Withdrawn.') this.count('withdrawn')
    if (entry.reason === 'late_result') this.count('late result')
  }
}
