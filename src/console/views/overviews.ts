import { compareRuns } from '../../inspect/compare.js'
import { amount, dollars, duration, oneLine, percent, plural } from '../../inspect/format.js'
import { chart } from '../../inspect/html/charts.js'
import { html, type Markup, share } from '../../inspect/html/markup.js'
import { turnCards } from '../../inspect/html/page.js'
import { terms } from '../../inspect/html/rows.js'
import { contentText, groupBy, mainRounds } from '../../inspect/results.js'
import { RunStats } from '../../inspect/stats.js'
import { resultOf } from '../../log/results.js'
import type { RunResult } from '../../protocol/result.js'
import { memoize } from '../../support/memo.js'
import { hrefOf, listOf, type Place } from '../place.js'
import type { Owner, Workbench } from '../workbench.js'
import { hidden, waitCard } from './waits.js'

const INBOX_SESSIONS = 25
const STATS_SESSIONS = 100
const STATS_RUNS_EACH = 10
const COMPARED_TURNS = 5
const COMPARED_STEPS = 150
const COMPARED_CHARS = 200_000

const sheet = (id: string, body: Markup): Markup => html`<main class="sheet" id="${id}" data-group>${body}</main>`

/** Every call that waits, in the sessions that were updated last. */
export async function inbox(bench: Workbench, place: Place): Promise<Markup> {
  const agent = bench.agentAt(place)
  const { sessions, cursor } = await agent.sessions({ state: 'paused', limit: INBOX_SESSIONS, cursor: place.from })
  const cards = sessions.map(async ({ id, title }) => {
    const at = { agent: place.agent, session: id }
    const { pending } = await agent.session(id).status()
    return html`<article class="card waiting" id="inbox${hrefOf(at)}" data-group>
      <a href="${hrefOf(at)}"><b>${title}</b> <small>${id}</small></a>${pending.map((call) => waitCard(call, at))}</article>`
  })
  const more =
    cursor && html`<a class="more" id="older-waits" href="${hrefOf(place, { from: cursor })}">Older sessions</a>`
  const empty = html`<p class="empty" id="no-waits">Nothing waits for an approval or an answer.</p>`
  return sheet('inbox', html`<h1>Inbox</h1>${cards.length ? await Promise.all(cards) : empty}${more}`)
}

const statsOf = memoize((_agent: Owner) => ({ stamp: '', view: html``, runs: new Map<string, RunResult[]>() }))

/** Plots of the latest runs. Only sessions that have changed are read again. */
export async function stats(bench: Workbench, place: Place): Promise<Markup> {
  const agent = bench.agentAt(place)
  const { sessions } = await agent.sessions({ prefix: place.prefix, limit: STATS_SESSIONS })
  const known = statsOf(agent)
  const stamp = JSON.stringify(sessions)
  if (known.stamp === stamp) return known.view
  const read = sessions.map(async (session) => {
    const key = JSON.stringify(session)
    // A damaged session shows its error when it is opened, and must not hide the others here.
    const runs =
      known.runs.get(key) ??
      (await agent
        .session(session.id)
        .runs({ last: STATS_RUNS_EACH })
        .catch(() => []))
    return [key, runs] as const
  })
  const runs = new Map(await Promise.all(read))
  // A fork holds copies of the runs of its original.
  const byId = new Map([...runs.values()].flat().map((run) => [run.runId, run]))
  const all = [...byId.values()].sort((a, b) => a.startedAt - b.startedAt)
  return Object.assign(known, { stamp, runs, view: sheet('stats', plots(all, sessions.length)) }).view
}

function plots(runs: RunResult[], sessions: number): Markup {
  if (!runs.length) return html`<h1>Statistics</h1><p class="empty">There are no runs yet.</p>`
  const { costUsd, durationMs, stopReasons, usage, tools } = runs
    .reduce((all, run) => all.add(run), new RunStats())
    .summary()
  const figures = terms({
    Runs: `${runs.length}`,
    Completed: percent((stopReasons.completed ?? 0) / runs.length),
    'Median time': duration(durationMs.p50),
    'Slowest 1%': duration(durationMs.p99),
    Tokens: amount(usage.inputTokens + usage.outputTokens),
    Cost: costUsd && dollars(costUsd.total),
  })
  const spent = runs.slice(-200).map((run, index) => ({
    value: costUsd ? (run.costUsd ?? 0) : run.usage.inputTokens + run.usage.outputTokens,
    label: `${index + 1}`,
    title: oneLine(`${run.sessionId}: ${contentText(run.messages[0]?.content)}`, 80),
  }))
  const lengths = [...groupBy(runs, (run) => Math.min(8, Math.max(1, mainRounds(run).length)))].sort(
    ([a], [b]) => a - b,
  )
  const byLength = lengths.map(([rounds, alike]) => ({
    value: alike.length,
    label: rounds < 8 ? `${rounds}` : '8+',
    title: 'Runs',
  }))
  const most = tools[0]?.calls ?? 1
  const rows = tools
    .toSorted((a, b) => b.failures - a.failures)
    .slice(0, 20)
    .map(
      ({
        name,
        calls,
        failures,
        durationMs,
      }) => html`<tr><th><code>${name}</code></th><td>${calls}</td><td>${failures}</td><td>${duration(durationMs.p50)}</td>
      <td><span class="meter tool" style="width:${share(calls / most)}"><i class="error" style="width:${share(failures / calls)}"></i></span></td></tr>`,
    )
  return html`<header><h1>Statistics</h1><small>Up to ${STATS_RUNS_EACH} runs of each of the latest ${plural(sessions, 'session')}</small><dl>${figures}</dl></header>
    <section class="charts">${chart('tool', costUsd ? 'Cost per run' : 'Tokens per run', html`oldest first`, spent, costUsd ? dollars : amount)}
    ${chart('model', 'Rounds per run', html`number of runs`, byLength, String)}</section>
    <table class="card"><tr><th>Tools, most failing first</th><th>Calls</th><th>Failures</th><th>Median</th><th></th></tr>${rows}</table>`
}

/** Two sessions side by side, from the turn at which they part. */
export async function compare(bench: Workbench, place: Place): Promise<Markup> {
  const { session, other } = place
  const { sessions } = await bench.agentAt(place).sessions()
  const picker = html`<form class="bar" id="picker" method="get"><h1>Compare ${session} with</h1>
    ${Object.entries({ agent: place.agent, view: 'compare', session }).map(([name, value]) => value && hidden(name, value))}
    <input name="other" list="ids" aria-label="The other session" placeholder="Session id" value="${other}" required><button>Compare</button>
    <datalist id="ids">${sessions.map(({ id, title }) => id !== session && html`<option value="${id}">${title}</option>`)}</datalist></form>`
  if (session === undefined || other === undefined) return sheet('compare', picker)

  const [a, b] = [(await bench.logAt({ ...place, session: other })).runs, (await bench.logAt(place)).runs]
  let shared = 0
  while (shared < a.length && a[shared]?.root.start.runId === b[shared]?.root.start.runId) shared++
  const [left = [], right = []] = [a, b].map((trees) =>
    trees.slice(shared, shared + COMPARED_TURNS).map(({ root }) => resultOf(root)),
  )
  const column = (id: string, runs: RunResult[]): Markup =>
    html`<div id="branch${hrefOf({ session: id })}"><a href="${hrefOf(listOf(place), { session: id })}"><h2>${id}</h2></a>
      ${runs.length ? turnCards(runs, 'Own turn', COMPARED_CHARS, COMPARED_STEPS) : html`<p class="empty">It has no turn of its own.</p>`}</div>`
  const report = left[0] && right[0] && html`<pre id="report">${String(compareRuns(left[0], right[0]))}</pre>`
  const summary = `They share ${plural(shared, 'turn')}.${report ? ' This is how the next one differs, from left to right.' : ''}`
  return sheet(
    'compare',
    html`${picker}<p class="note" id="shared">${summary}</p>${report}
    <div class="branches" id="branches" data-group>${column(other, left)}${other !== session && column(session, right)}</div>`,
  )
}
