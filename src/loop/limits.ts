import { type CallState, type RoundState, toolMessageOf } from '../log/run-state.js'
import { AgentError } from '../protocol/errors.js'
import type { ToolCallPart } from '../protocol/messages.js'
import type { Model } from '../protocol/model.js'
import { memoize } from '../support/memo.js'
import { canonicalJson, isRecord } from '../support/objects.js'
import { candidatesOf } from './call-model.js'
import type { Ending } from './loop.js'
import type { Run } from './run.js'

/** Rounds running in which one tool may fail before that counts as systemic. */
const FAILING_ROUNDS = 3
/** The longest cycle of rounds that counts as repeating. */
const LONGEST_CYCLE = 4

/** The limit or lasting failure that forbids the run's next step, if any. A first sign of circling gets a warning. */
export function reasonToStop(run: Run): Ending | undefined {
  const { state, limits } = run
  const broken = toolFailure(state.rounds)
  if (broken) return broken
  const repeats = state.openCalls.length ? 'none' : repetition(run)
  if (repeats === 'past_limit') return { stopReason: 'repeating' }
  if (state.rounds.length >= limits.maxRounds) return { stopReason: 'max_rounds' }
  if (state.elapsedMs(Date.now()) >= limits.maxDurationMs) return { stopReason: 'max_duration' }
  const spent = budgetSpent(run)
  if (spent) return spent

  const advice =
    'You are repeating the same tool calls and getting the same results. Try something else, or answer now.'
  if (repeats === 'at_limit' && run.notice('repeating', advice)) {
    run.warn('repeating', `The model made the same calls ${limits.maxRepeats} times running, and was warned.`)
  }
  return undefined
}

/** Whether the run, or one that it serves as a sub-agent, has used up its tokens or its money. */
export function budgetSpent({ state, limits, config, parent }: Run): Ending | undefined {
  const { usage, unreportedTokens, knownCostUsd } = state
  if (usage.inputTokens + usage.outputTokens + unreportedTokens >= limits.maxTokens) return { stopReason: 'max_tokens' }
  const unreportedUsd = (unreportedTokens * (config.model.pricing?.input ?? 0)) / 1e6
  if (knownCostUsd + unreportedUsd >= limits.maxCostUsd) return { stopReason: 'max_cost' }
  return parent && budgetSpent(parent)
}

/** Throws if a cost limit is in force and this model has no price. Returns a promise while the price is loading. */
export function checkPriced(model: Model, run: Pick<Run, 'limits' | 'parent'>): Promise<void> | undefined {
  if (run.limits.maxCostUsd === Infinity) return run.parent && checkPriced(model, run.parent)
  return model.ready?.()?.then(() => requirePrice(model)) ?? requirePrice(model)
}

function requirePrice(model: Model): undefined {
  const lacksPrice = ({ pricing }: Model): boolean =>
    !Number.isFinite(pricing?.input) || !Number.isFinite(pricing?.output)
  const unpriced = candidatesOf(model).find(lacksPrice)
  if (!unpriced) return
  throw new AgentError(
    'invalid_config',
    `limits.maxCostUsd needs a price for ${unpriced.id}. Give the model pricing: { input, output }, in USD per ` +
      "million tokens, or look it up with 'loopwright/pricing'.",
  )
}

function toolFailure(rounds: readonly RoundState[]): Ending | undefined {
  const failedIn = ({ calls }: RoundState, name: string): boolean => {
    const own = calls.filter((call) => call.part.name === name)
    return own.some(isBreakdown) && own.every((call) => call.finished && call.finished.status !== 'ok')
  }
  for (const culprit of rounds.at(-1)?.calls ?? []) {
    const error = culprit.finished?.error
    if (!error) continue
    const { name } = culprit.part
    const lasting =
      isBreakdown(culprit) &&
      rounds.length >= FAILING_ROUNDS &&
      rounds.slice(-FAILING_ROUNDS).every((round) => failedIn(round, name))
    if (error.kind !== 'systemic' && !lasting) continue
    const message = `The tool "${name}" failed${lasting ? ` in ${FAILING_ROUNDS} rounds running` : ''}: ${error.message}`
    return { stopReason: 'tool_failure', error: { code: 'tool_failure', message }, culprit }
  }
  return undefined
}

function isBreakdown(call: CallState): boolean {
  const kind = call.finished?.error?.kind
  return kind === 'transient' || kind === 'unexpected'
}

/** False only for calls that surely differ: in name, or in an argument that is no list or object. */
function mayEqual(first: ToolCallPart, second: ToolCallPart): boolean {
  if (first.name !== second.name) return false
  const [one, other] = [first.input, second.input]
  if (first.unparsedInput !== undefined || !isRecord(one) || !isRecord(other)) return true
  for (const key in one) if (typeof one[key] !== 'object' && one[key] !== other[key]) return false
  return true
}

const requestOf = memoize(({ part }: CallState) => `${part.name} ${part.unparsedInput ?? canonicalJson(part.input)}`)

/** The call's own id, which an excerpt names, is no part of its result. */
const resultOf = memoize((call: CallState) => {
  const { excerptOf, output } = call.finished ?? {}
  return JSON.stringify(excerptOf === true ? output : (excerptOf ?? toolMessageOf(call).content))
})

/** Whether the latest rounds are one round, or one short cycle of rounds, over and over. */
function repetition({ state: { rounds }, limits, config }: Run): 'none' | 'at_limit' | 'past_limit' {
  if (rounds.length < limits.maxRepeats) return 'none'
  const counted = (round: RoundState): CallState[] =>
    round.calls.filter((call) => !config.tools.get(call.part.name)?.repeatable)
  const alike = (first: CallState[], second: CallState[], describe: (call: CallState) => string): boolean =>
    first.map(describe).sort().join('\n') === second.map(describe).sort().join('\n')
  const repeatsEarlier = (index: number, period: number): boolean => {
    const [earlier, later] = [counted(rounds[index - period] as RoundState), counted(rounds[index] as RoundState)]
    if (!later.length || later.length !== earlier.length) return false
    // Most rounds differ at a glance, and then nothing needs to be serialised.
    if (!earlier.some(({ part }) => mayEqual(part, (later[0] as CallState).part))) return false
    return alike(earlier, later, requestOf) && alike(earlier, later, resultOf)
  }

  for (let period = 1; period <= LONGEST_CYCLE; period++) {
    const allowed = period * limits.maxRepeats
    let length = period
    while (length <= allowed && length < rounds.length && repeatsEarlier(rounds.length - 1 - length + period, period)) {
      length++
    }
    if (length > period && length >= allowed) return length > allowed ? 'past_limit' : 'at_limit'
  }
  return 'none'
}
