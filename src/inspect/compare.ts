import type { RunResult, ToolCall } from '../protocol/result.js'
import { amount, contrast, dollars, duration, oneLine, percent } from './format.js'
import { checkResult, dataText, groupBy, mainRounds, outcomeKey, requestKey } from './results.js'

/** One measure in both runs. */
export interface Change {
  a: number
  b: number
  /** `b` minus `a`. */
  change: number
}

/** How two runs differ. `String(comparison)` is a short report. */
export interface RunComparison {
  /** They made the same calls with the same outcomes, and stopped for the same reason. Order and wording may differ. */
  same: boolean
  /** The calls that both made came in the same order. */
  sameOrder: boolean
  sameText: boolean
  stopReason: { a: RunResult['stopReason']; b: RunResult['stopReason'] }
  /** Calls at any depth are matched by tool, arguments and the calls above them. `changed` holds those with another status, output or error. */
  calls: { onlyInA: ToolCall[]; onlyInB: ToolCall[]; changed: { a: ToolCall; b: ToolCall }[] }
  rounds: Change
  toolCalls: Change
  durationMs: Change
  inputTokens: Change
  outputTokens: Change
  /** Only if both runs have a price. */
  costUsd?: Change
}

const MAX_LISTED = 20

/** Compares two runs of the same task, such as before and after a change of model, prompt or code. */
export function compareRuns(a: RunResult, b: RunResult): RunComparison {
  a = checkResult('compareRuns()', a)
  b = checkResult('compareRuns()', b)
  const [keysInA, keysInB] = [keyedCalls(a.toolCalls), keyedCalls(b.toolCalls)]
  const keys = new Map([...keysInA, ...keysInB])
  const keyOf = (call: ToolCall): string => keys.get(call) as string
  const inB = [...keysInB.keys()]
  const candidates = groupBy(inB.toReversed(), keyOf)
  const matches = Array.from(keysInA, ([call, key]) => ({ a: call, b: candidates.get(key)?.pop() }))
  const pairs = matches.filter((pair): pair is { a: ToolCall; b: ToolCall } => pair.b !== undefined)
  const matched = new Set(pairs.map((pair) => pair.b))
  const calls = {
    onlyInA: matches.filter((pair) => !pair.b).map((pair) => pair.a),
    onlyInB: inB.filter((call) => !matched.has(call)),
    changed: pairs.filter((pair) => outcomeKey(pair.a) !== outcomeKey(pair.b)),
  }
  const change = (of: (run: RunResult) => number): Change => ({ a: of(a), b: of(b), change: of(b) - of(a) })
  const comparison: RunComparison = {
    same: a.stopReason === b.stopReason && Object.values(calls).every((list) => !list.length),
    sameOrder: inB.filter((call) => matched.has(call)).every((call, index) => call === pairs[index]?.b),
    sameText: a.text === b.text,
    stopReason: { a: a.stopReason, b: b.stopReason },
    calls,
    rounds: change((run) => mainRounds(run).length),
    toolCalls: change((run) => (run === a ? keysInA : keysInB).size),
    durationMs: change((run) => run.durationMs),
    inputTokens: change((run) => run.usage.inputTokens),
    outputTokens: change((run) => run.usage.outputTokens),
    costUsd: a.costUsd == null || b.costUsd == null ? undefined : change((run) => run.costUsd as number),
  }
  return Object.defineProperty(comparison, 'toString', { value: () => report(comparison, keyOf) })
}

/** Each call at any depth, with a key such as `ask_policy > read_policy({})`. */
function keyedCalls(calls: ToolCall[], above = '', keys = new Map<ToolCall, string>()): Map<ToolCall, string> {
  for (const call of calls) {
    keys.set(call, above + requestKey(call))
    const inner = [...(call.subCalls ?? []), ...(call.subRuns ?? []).flatMap((run) => run.toolCalls)]
    keyedCalls(inner, `${above}${call.name} > `, keys)
  }
  return keys
}

function report({ calls, stopReason, ...all }: RunComparison, keyOf: (call: ToolCall) => string): string {
  const row = (title: string, measure: Change | undefined, format: (value: number) => string): string[] => {
    if (!measure) return []
    const { a, b, change } = measure
    const share = a && change ? ` (${change > 0 ? '+' : ''}${percent(change / a)})` : ''
    return [`${title.padEnd(14)}${format(a)} → ${format(b)}${share}`]
  }
  const named = (call: ToolCall): string => oneLine(keyOf(call), 76)
  const outcome = (call: ToolCall): string => `${call.status} ${call.error?.message ?? dataText(call.output)}`
  const listed = <Item>(items: Item[], line: (item: Item) => string): string[] => [
    ...items.slice(0, MAX_LISTED).map(line),
    ...(items.length > MAX_LISTED ? [`  and ${items.length - MAX_LISTED} more`] : []),
  ]
  return [
    `stop reason   ${oneLine(`${stopReason.a} → ${stopReason.b}`)}`,
    `answer        ${all.sameText ? 'the same' : 'differs'}`,
    ...row('rounds', all.rounds, String),
    ...row('calls', all.toolCalls, String),
    ...row('time', all.durationMs, duration),
    ...row('input tokens', all.inputTokens, amount),
    ...row('output tokens', all.outputTokens, amount),
    ...row('cost', all.costUsd, dollars),
    ...(all.sameOrder ? [] : ['The calls came in another order.']),
    ...listed(calls.onlyInA, (call) => `- ${named(call)}`),
    ...listed(calls.onlyInB, (call) => `+ ${named(call)}`),
    ...listed(calls.changed, ({ a, b }) => `~ ${named(a)}\n  ${contrast(outcome(a), outcome(b), 34).join(' → ')}`),
  ].join('\n')
}
