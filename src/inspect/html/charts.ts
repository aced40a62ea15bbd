import type { RunResult } from '../../protocol/result.js'
import { amount, dollars, percent } from '../format.js'
import { contextTokens, mainRounds } from '../results.js'
import { html, type Markup, share } from './markup.js'

/** One column: its height, the part of it that is drawn lighter, and its caption. */
export interface Column {
  value: number
  light?: number
  label: string
  title: string
}

/** With more columns than this there is no room for captions. */
const MAX_CAPTIONS = 8

/** A card with one column for each value. `kind` is the class that gives it its colour. */
export function chart(
  kind: string,
  title: string,
  legend: Markup,
  columns: Column[],
  format: (value: number) => string,
): Markup {
  const top = columns.reduce((most, column) => Math.max(most, column.value), 0)
  const dense = columns.length > MAX_CAPTIONS
  const bars = columns.map(
    ({
      value,
      light = 0,
      label,
      title,
    }) => html`<div title="${title}: ${format(value)}" style="height:${share(value / top)}">
      ${!dense && html`<b>${format(value)}</b><small>${label}</small>`}<i style="height:${share(light / value)}"></i></div>`,
  )
  return html`<figure class="card ${kind}"><figcaption><h2>${title}</h2><span>${dense && `highest ${format(top)} · `}${legend}</span>
    </figcaption><div class="columns ${dense && 'dense'}">${bars}</div></figure>`
}

/** The size of the context and the cost, round by round. Without prices, output tokens stand in for the cost. */
export function charts(runs: RunResult[]): Markup | undefined {
  const rounds = runs.flatMap((run, turn) =>
    mainRounds(run).map((round, index) => {
      const label = runs.length > 1 ? `${turn + 1}.${index + 1}` : `${index + 1}`
      return { round, caption: { label, title: `Round ${label}` } }
    }),
  )
  if (!rounds.length) return undefined
  const fullest = rounds.reduce(
    (most, { round }) => Math.max(most, contextTokens(round) / round.context.budgetTokens),
    0,
  )
  const legend = html`<i class="key"></i>new <i class="key light"></i>cached · peak ${percent(fullest)} of budget`
  const sizes = rounds.map(({ round, caption }) => ({
    ...caption,
    value: contextTokens(round),
    light: round.usage.cacheReadTokens,
  }))
  const priced = rounds.every(({ round }) => round.costUsd != null)
  const costs = rounds.map(({ round, caption }) => ({
    ...caption,
    value: priced ? (round.costUsd as number) : round.usage.outputTokens,
  }))
  return html`<section class="charts">${chart('model', 'Context per round', legend, sizes, amount)}
    ${priced ? chart('tool', 'Cost per round', html`USD`, costs, dollars) : chart('tool', 'Output per round', html`tokens; no price is known`, costs, amount)}</section>`
}
