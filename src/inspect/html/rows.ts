import type { Round, RunResult } from '../../protocol/result.js'
import { excerpt } from '../../support/text.js'
import { diagnose } from '../diagnose.js'
import { dollars, duration, oneLine, tokens } from '../format.js'
import { contextTokens, dataText } from '../results.js'
import { durationOf, markOf, type Step, spanOf, type Tone } from '../steps.js'
import { html, type Markup, share } from './markup.js'

// The parts of a timeline that the page and the console both draw.

const MAX_INDENT = 12

/** Named values, less those that are empty. */
export function terms(
  values: Record<string, string | undefined>,
  wrap: (text: string) => Markup | string = String,
): Markup[] {
  return Object.entries(values).flatMap(([name, text]) =>
    text ? html`<div><dt>${name}</dt><dd>${wrap(text)}</dd></div>` : [],
  )
}

/** A word in the colour of how something went. */
export const tag = (text: string, tone: Tone): Markup =>
  html`<span class="tag ${tone === 'ok' ? 'good' : tone}">${text}</span>`

/** The column headings of a run's rows. */
export function axis({ durationMs }: RunResult): Markup {
  return html`<div class="axis"><div>Step</div><span>Tokens</span><span>Time</span>
    <div><span>0</span><span class="mid">${duration(durationMs / 2)}</span><span>${duration(durationMs)}</span></div></div>`
}

/** What `diagnose()` finds in a run. */
export function findings(run: RunResult): Markup[] {
  return diagnose(run).map(
    ({ code, message, fix }) =>
      html`<div class="finding warn"><span class="tag">${code}</span><p>${message}<small>${fix}</small></p></div>`,
  )
}

/** The style that indents a step's row. */
export const indentOf = ({ depth, kind }: Step): string =>
  `--in:${Math.min(MAX_INDENT, depth * 2 + Number(kind === 'tool' || kind === 'handoff'))}`

/** What goes into an element of the class `row`: the step's name, its figures and its bar. */
export function cells(step: Step, run: RunResult): Markup {
  const { round, usage } = step
  const [from, to] = spanOf(step, run)
  const input = dataText(step.input)
  const waiting =
    round?.firstTokenMs !== undefined && html`<u style="width:${share(round.firstTokenMs / step.durationMs)}"></u>`
  return html`<span class="name"><i>${round?.number ?? markOf(step)}</i><b>${oneLine(step.label, 64)}</b>
    ${step.notes.map((note) => html`<span class="tag">${note}</span>`)}<small>${input && `${oneLine(input, 48)} → `}${oneLine(dataText(step.output), 120)}</small></span>
    <small>${usage && tokens(usage)}</small><small>${durationOf(step, run)}</small>
    <span class="track"><i style="left:${share(from)};width:${share(to - from)}">${waiting}</i></span>`
}

/** A step's input and output, each of at most `maxChars`. */
export function stepDetails(step: Step, maxChars: number): Markup {
  const { tone, round, shown } = step
  const readable = (data: Step['input']): string => dataText(data, dataText(data).length > 60 ? 2 : 0)
  const details = {
    Reasoning: round?.reasoning,
    Input: readable(step.input),
    [tone === 'error' ? 'Error' : 'Output']: readable(step.output),
    'The model saw': shown === dataText(step.output) ? undefined : shown,
    Request: round && requestFacts(round),
  }
  return html`<dl class="texts">${terms(details, (text) => html`<pre>${excerpt(text, maxChars)}</pre>`)}</dl>`
}

function requestFacts(round: Round): string {
  const { usage, context, firstTokenMs, costUsd } = round
  const facts = [
    `context: ${contextTokens(round)} of ${context.budgetTokens} tokens, ${usage.cacheReadTokens} from the cache`,
    `messages: ${context.messages} sent, ${context.omittedMessages} left out or shortened`,
    `output: ${usage.outputTokens} tokens, ${usage.reasoningTokens} of them reasoning; ended with ${round.finishReason}`,
    firstTokenMs != null && `first token: after ${duration(firstTokenMs)}`,
    costUsd != null && `cost: ${dollars(costUsd)}`,
  ]
  return facts.filter(Boolean).join('\n')
}
