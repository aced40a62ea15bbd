import type { RunResult } from '../protocol/result.js'
import type { Usage } from '../protocol/usage.js'
import { oneLine } from '../support/printable.js'
import { sliceText } from '../support/text.js'
import { isWorkflow, mainRounds } from './results.js'

export { oneLine, printable } from '../support/printable.js'

/** Such as `1 round` and `3 rounds`. */
export const plural = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`

/** Such as `85%`. */
export const percent = (share: number): string => `${Math.round(share * 100)}%`

/** A value in the largest unit that it fills, given each unit's size. */
function scaled(value: number, units: Record<string, number>): string {
  const [name, size] = Object.entries(units).findLast(([, size], index) => !index || value >= size * 0.9995) ?? ['', 1]
  return `${(value / size).toFixed(size === 1 || value / size >= 99.95 ? 0 : 1)}${name}`
}

/** Such as `950` and `12.3k`. */
export const amount = (count: number): string => scaled(count, { '': 1, k: 1e3, M: 1e6, G: 1e9 })

/** Such as `120ms`, `2.4s` and `1.5d`. */
export const duration = (ms: number): string => scaled(ms, { ms: 1, s: 1e3, m: 6e4, h: 3.6e6, d: 8.64e7 })

/** Dollars, with enough digits for the cost of one request. */
export const dollars = (usd: number): string => `$${usd >= 0.1 || !usd ? usd.toFixed(2) : Number(usd.toPrecision(2))}`

/** Input and output tokens, such as `1.2k→85`. */
export const tokens = (usage: Usage): string => `${amount(usage.inputTokens)}→${amount(usage.outputTokens)}`

/** A run's totals in a few words each. */
export function totalsOf(run: RunResult): string[] {
  const { toolCalls, durationMs, usage, costUsd } = run
  const rounds = plural(mainRounds(run).length, 'round')
  const counts = isWorkflow(run)
    ? [plural(toolCalls.length, 'step'), rounds]
    : [rounds, plural(toolCalls.length, 'call')]
  return [...counts, duration(durationMs), `${tokens(usage)} tokens`, ...(costUsd == null ? [] : [dollars(costUsd)])]
}

/** Two texts on one line each. If they start alike for long, they are quoted from shortly before where they part. */
export function contrast(a: string, b: string, maxChars: number): [string, string] {
  let same = 0
  while (same < a.length && a[same] === b[same]) same++
  const lead = Math.floor(maxChars / 3)
  const quote = (text: string): string => oneLine(same > lead ? `…${sliceText(text, same - lead)}` : text, maxChars)
  return [quote(a), quote(b)]
}
