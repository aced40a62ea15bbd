import { totalsOf } from '../../inspect/format.js'
import { html, type Markup } from '../../inspect/html/markup.js'
import { axis, cells, indentOf } from '../../inspect/html/rows.js'
import type { Step } from '../../inspect/steps.js'
import { hrefOf, type Place, pageOf } from '../place.js'
import type { Workbench } from '../workbench.js'
import { inspector } from './inspector.js'
import { type OpenSession, type Turn, turnTag } from './turns.js'

const ROWS_SHOWN = 150

function turnCard(turn: Turn, open: OpenSession, place: Place): Markup {
  const { run, steps } = turn
  const [start, end] = pageOf(steps.length, ROWS_SHOWN, place.run === run.runId ? place.rows : undefined)
  const jump = (label: string, to: number): Markup =>
    html`<a href="${hrefOf(place, { run: run.runId, rows: `${Math.max(0, to)}` })}">${label}</a>`
  const trouble = steps.findIndex((step, index) => step.tone === 'error' && (index < start || index >= end))
  const pager =
    steps.length > ROWS_SHOWN &&
    html`<nav class="pager" id="pager-${run.runId}" aria-label="Steps"><small>Steps ${start + 1} to ${end} of ${steps.length}</small>
      ${trouble >= 0 && jump('A failure', trouble - 5)}${jump('First', 0)}${jump('Earlier', start - ROWS_SHOWN)}${jump('Later', end)}${jump('Last', steps.length)}</nav>`
  const row = (step: Step): Markup =>
    html`<a class="row ${step.kind} ${step.tone}" id="step-${step.key}" style="${indentOf(step)}" aria-current="${`${step.key === place.step}`}"
      href="${hrefOf(place, { step: step.key, from: undefined })}">${cells(step, run)}</a>`
  return html`<article class="card" id="trace-${run.runId}" data-group>
    <div class="head"><h2>Turn ${turn.number}</h2>${turnTag(turn, open.state)}<small>${totalsOf(run).join(' · ')}</small></div>
    ${axis(run)}${steps.slice(start, end).map(row)}${pager}${turn.findings}</article>`
}

/** The timeline of each turn, and the selected step below them. */
export function trace(bench: Workbench, place: Place, open?: OpenSession): Markup {
  const cards = open?.turns.map((turn) => turnCard(turn, open, place)) ?? []
  const empty = html`<p class="empty" id="no-trace">The timeline appears here.<br>Select a round to see exactly what the model was sent.</p>`
  return html`<section class="pane trace" id="trace" aria-label="Timeline" data-group>
    <div class="scroll" id="cards" data-group data-follow>${cards.length ? cards : empty}</div>
    ${open && inspector(bench, place, open)}</section>`
}
