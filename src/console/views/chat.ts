import { oneLine, plural } from '../../inspect/format.js'
import { html, type Markup } from '../../inspect/html/markup.js'
import { contentText, dataText } from '../../inspect/results.js'
import { markOf, type Step } from '../../inspect/steps.js'
import { pendingIn } from '../../log/summary.js'
import { type Message, textOf, toolCallsOf } from '../../protocol/messages.js'
import { excerpt } from '../../support/text.js'
import { hrefOf, listOf, type Place } from '../place.js'
import type { Live, Workbench } from '../workbench.js'
import type { OpenSession, Turn } from './turns.js'
import { hidden, waitCard } from './waits.js'

const MESSAGES_SHOWN = 40
const MAX_TEXT_CHARS = 50_000
const KEY_ERRORS = ['no_credentials', 'bad_credentials', 'no_region']

/** One thing that was said. `kind` is its class: `user`, `reply` or `aside`. */
const bubble = (kind: string, text: string): Markup | false =>
  !!text.trim() && html`<p class="bubble ${kind}" dir="auto">${excerpt(text.trim(), MAX_TEXT_CHARS)}</p>`

const button = (action: string, label: string, title = ''): Markup =>
  html`<button name="action" value="${action}" title="${title}">${label}</button>`

function chip(step: Step | undefined, place: Place): Markup | undefined {
  if (!step) return undefined
  return html`<a class="chip ${step.kind} ${step.tone}" href="${hrefOf(place, { step: step.key, from: undefined })}">
    <i>${markOf(step)}</i><code>${oneLine(step.label, 64)}</code><small>${oneLine(dataText(step.input), 80)}</small></a>`
}

function messagesOf({ run, steps }: Turn, place: Place): Markup {
  const [first, ...rest] = run.messages
  const byKey = new Map(steps.map((step) => [step.key, step]))
  const draw = (message: Message | undefined): Markup | false => {
    if (message?.role === 'user') return bubble(message.origin ? 'aside' : 'user', contentText(message.content))
    if (message?.role !== 'assistant') return false
    const chips = toolCallsOf(message.content).map(({ id }) => chip(byKey.get(`${run.runId}.${id}`), place))
    return html`${bubble('reply', textOf(message.content))}${chips}`
  }
  const skipped = rest.length - MESSAGES_SHOWN
  return html`${draw(first)}${skipped > 0 && bubble('aside', `${plural(skipped, 'earlier message')} of this turn. See the timeline.`)}
    ${rest.slice(-MESSAGES_SHOWN).map(draw)}`
}

function ending({ run, active }: Turn, { log, state }: OpenSession): Markup | false {
  const { stopReason, error, runId } = run
  const isLatest = log.latest?.root.start.runId === runId
  const retry = isLatest && html`<form>${button('resume', 'Resume')}</form>`
  if (active) {
    return (
      state === 'interrupted' &&
      html`<div class="problem error"><b>The process that ran this turn has stopped</b>${retry}</div>`
    )
  }
  if (stopReason === 'completed' || stopReason === 'paused') return false
  if (!error) return bubble('aside', stopReason === 'aborted' ? 'Stopped.' : `The run stopped early: ${stopReason}.`)
  const hint =
    KEY_ERRORS.includes(error.code) &&
    html`<p>Keys and other variables can go in a <code>.env</code> file in the working directory. The console loads that when you save it.</p>`
  return html`<div class="problem error" role="alert"><b>${error.code}</b><p>${error.message}</p>${hint}${stopReason === 'failed' && retry}</div>`
}

function turnView(turn: Turn, open: OpenSession, place: Place, { draft }: Live): Markup {
  const { runId, rounds } = turn.run
  const isRunning = turn.active && open.state !== 'interrupted'
  const text = draft?.runId === runId && draft.round > rounds.length ? draft.text : ''
  const actions = html`<form class="actions" aria-label="Turn ${turn.number}">${hidden('run', runId)}
    ${button('regenerate', 'Regenerate', 'Take back this turn and all later ones, and send its message again')}
    ${button('rewind', 'Rewind', 'Take back this turn and all later ones, and edit its message')}
    ${button('fork', 'Fork', 'Copy the conversation before this turn into a new session')}</form>`
  return html`<section class="turn" id="turn-${runId}">${messagesOf(turn, place)}
    ${isRunning && (bubble('reply', text) || html`<p class="typing" aria-label="Working"><i></i><i></i><i></i></p>`)}
    ${ending(turn, open)}${open.state !== 'running' && actions}</section>`
}

function welcome(bench: Workbench, place: Place): Markup {
  const { starters } = bench.subject
  const { description } = bench.agentAt(place) as { description?: string }
  return html`<form class="welcome" id="welcome">${hidden('action', 'send')}<h1>Talk to ${bench.nameAt(place)}</h1>
    <p>${description ?? 'Each model call and tool call appears in the timeline as it happens.'}</p>
    ${starters.map((text) => html`<button name="text" value="${text}">${text}</button>`)}</form>`
}

function heading(place: Place, open?: OpenSession): Markup {
  const compare = hrefOf(listOf(place), { view: 'compare', session: place.session, other: place.other })
  const tools = html`<a class="button" href="${compare}">${place.other ? 'Compare with original' : 'Compare'}</a>
    <form>${button('fork', 'Fork', 'Copy the whole conversation into a new session')}</form>`
  return html`<div class="bar" id="chat-bar"><h2>${place.session ?? 'New session'}</h2>${!!open?.turns.length && tools}</div>`
}

/** The conversation, what waits in it, and the message box. */
export function chat(bench: Workbench, place: Place, open?: OpenSession): Markup {
  const live = bench.live(place)
  const { turns = [], log, state } = open ?? {}
  const [first = 1, last = 0] = [turns[0]?.number, turns.at(-1)?.number]
  const pager = (id: string, label: string, to?: number): Markup =>
    html`<a class="more" id="${id}" href="${hrefOf(place, { turns: to?.toString(), step: undefined })}">${label}</a>`
  const tasks = Array.from(
    log?.background.values() ?? [],
    ({ id, name }) =>
      html`<form class="task" id="${id}">${hidden('task', id)}<code>${name}</code><small>runs in the background</small>${button('stopBackground', 'Stop')}</form>`,
  )
  const isRunning = state === 'running'
  const placeholder = 'model' in bench.agentAt(place) ? 'Send a message' : 'The input of the workflow, as text or JSON'
  return html`<section class="pane chat" id="chat" aria-label="Chat" data-group>${heading(place, open)}
    <div class="scroll" id="messages" role="log" data-group data-follow>
    ${first > 1 && pager('earlier', 'Earlier turns', first - 1)}
    ${open && turns.map((turn) => turnView(turn, open, place, live))}
    ${last < (log?.runs.length ?? 0) && pager('latest', 'Latest turns')}
    ${!turns.length && !live.unsent.length && welcome(bench, place)}
    ${live.unsent.map((text) => bubble('user unsent', text))}${tasks}
    ${log && !isRunning && pendingIn(log).map((call) => waitCard(call, place))}
    ${live.error && html`<div class="problem error" id="error" role="alert"><p>${live.error}</p></div>`}</div>
    <form class="composer" id="composer" data-group>${hidden('action', 'send')}
    <textarea id="message" name="text" rows="1" aria-label="Message" placeholder="${placeholder}" required></textarea>
    ${isRunning && html`<button id="stop" class="danger" name="action" value="stop" formnovalidate>Stop</button>`}
    <button id="send" class="primary" title="${isRunning && 'Add this message to the running turn'}">${isRunning ? 'Steer' : 'Send'}</button></form></section>`
}
