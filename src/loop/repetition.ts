import type { CallState, RoundState } from '../log/tasks.js'
import type { ToolCallPart } from '../protocol/messages.js'
import type { AnyTool } from '../protocol/tool.js'
import { memoize } from '../support/memo.js'
import { canonicalJson, isRecord } from '../support/objects.js'

/** The longest cycle of rounds that counts as repeating. */
const LONGEST_CYCLE = 4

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
  return JSON.stringify(excerptOf === true ? output : (excerptOf ?? call.toMessage().content))
})

/** Whether the latest rounds are one round, or one short cycle of rounds, over and over. */
export function repetition(
  rounds: readonly RoundState[],
  maxRepeats: number,
  toolFor: (call: CallState) => AnyTool | undefined,
): 'none' | 'at_limit' | 'past_limit' {
  if (rounds.length < maxRepeats) return 'none'
  const counted = (round: RoundState): CallState[] => round.calls.filter((call) => !toolFor(call)?.repeatable)
  // A repeated side effect counts whatever it returns, since each refund has a new id.
  const outcomeOf = (call: CallState): string => {
    const tool = toolFor(call)
    return tool && !tool.readOnly && !tool.idempotent ? '' : resultOf(call)
  }
  const alike = (first: CallState[], second: CallState[], describe: (call: CallState) => string): boolean =>
    first.map(describe).sort().join('\n') === second.map(describe).sort().join('\n')
  const repeatsEarlier = (index: number, period: number): boolean => {
    const [earlier, later] = [counted(rounds[index - period] as RoundState), counted(rounds[index] as RoundState)]
    if (!later.length || later.length !== earlier.length) return false
    // Most rounds differ at a glance, and then nothing needs to be serialised.
    if (!earlier.some(({ part }) => mayEqual(part, (later[0] as CallState).part))) return false
    return alike(earlier, later, requestOf) && alike(earlier, later, outcomeOf)
  }

  for (let period = 1; period <= LONGEST_CYCLE; period++) {
    const allowed = period * maxRepeats
    let length = period
    while (length <= allowed && length < rounds.length && repeatsEarlier(rounds.length - 1 - length + period, period)) {
      length++
    }
    if (length > period && length >= allowed) return length > allowed ? 'past_limit' : 'at_limit'
  }
  return 'none'
}
