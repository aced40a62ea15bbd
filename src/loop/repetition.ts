import type { CallState, RoundState } from '../log/tasks.js'
import type { ToolCallPart } from '../protocol/messages.js'
import type { AnyTool } from '../protocol/tool.js'
import { memoize } from '../support/memo.js'
import { canonicalJson, isRecord } from '../support/objects.js'

/** The longest cycle of rounds that counts as repeating. */
const LONGEST_CYCLE = 4

/** Returns the tool behind a call, if there is one. */
export type FindTool = (call: CallState) => AnyTool | undefined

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
  toolFor: FindTool,
): 'none' | 'at_limit' | 'past_limit' {
  const latest = rounds.length - 1
  const probe = rounds.length >= maxRepeats && rounds[latest]?.calls.find((call) => !toolFor(call)?.repeatable)
  if (!probe) return 'none'
  for (let period = 1; period <= LONGEST_CYCLE && period <= latest; period++) {
    // Most rounds differ at a glance, and then nothing needs to be serialised.
    if (!rounds[latest - period]?.calls.some(({ part }) => mayEqual(part, probe.part))) continue
    const allowed = period * maxRepeats
    let length = period
    while (length <= allowed && isRepeat(rounds[latest - length], rounds[latest - length + period], toolFor)) length++
    if (length > period && length >= allowed) return length > allowed ? 'past_limit' : 'at_limit'
  }
  return 'none'
}

/** Whether two rounds made the same calls with the same results, in any order. */
function isRepeat(earlier: RoundState | undefined, later: RoundState | undefined, toolFor: FindTool): boolean {
  const describe = (round?: RoundState): string => {
    const lines = round?.calls.flatMap((call) => {
      const tool = toolFor(call)
      if (tool?.repeatable) return []
      // A repeated side effect counts whatever it returns, since each refund has a new id.
      return tool && !tool.readOnly && !tool.idempotent ? requestOf(call) : `${requestOf(call)} ${resultOf(call)}`
    })
    return lines?.sort().join('\n') ?? ''
  }
  const before = describe(earlier)
  return before !== '' && before === describe(later)
}
