import { duration } from '../../inspect/format.js'
import { html, type Markup } from '../../inspect/html/markup.js'
import type { SessionQuery } from '../../protocol/store.js'
import { isInMemory } from '../../stores/shared/in-memory.js'
import { messageOf } from '../../support/text.js'
import { hrefOf, listOf, type Place } from '../place.js'
import type { Workbench } from '../workbench.js'
import { chat } from './chat.js'
import { compare, inbox, stats } from './overviews.js'
import { trace } from './trace.js'
import { openSession } from './turns.js'
import { hidden } from './waits.js'

const SESSIONS_SHOWN = 40
const MAX_BADGE = 20
const STATES = { All: undefined, Running: 'running', Paused: 'paused', Interrupted: 'interrupted', Idle: 'idle' }

const link = (id: string, href: string, isCurrent: boolean, label: Markup | string): Markup =>
  html`<a id="${id}" href="${href}" aria-current="${`${isCurrent}`}">${label}</a>`

const problem = (error: unknown): Markup =>
  html`<div class="problem error" id="problem" role="alert"><p>${messageOf(error)}</p></div>`

function age(at: number): string {
  const minutes = Math.floor((Date.now() - at) / 60_000)
  return minutes < 1 ? 'now' : duration(minutes * 60_000).replace(/\.\d/, '')
}

async function topBar(bench: Workbench, place: Place): Promise<Markup> {
  const { subject, retiring } = bench
  const waiting = await bench
    .agentAt(place)
    .sessions({ state: 'paused', limit: MAX_BADGE + 1 })
    .then(
      ({ sessions }) => sessions.length,
      () => 0,
    )
  const badge = waiting > 0 && html`<span class="badge">${waiting > MAX_BADGE ? `${MAX_BADGE}+` : waiting}</span>`
  const tab = (view: string | undefined, label: Markup | string): Markup =>
    link(`tab-${view ?? 'chat'}`, hrefOf(listOf(place), { session: place.session, view }), place.view === view, label)
  const agents = Array.from(subject.agents.keys(), (name, index) =>
    link(`agent-${index}`, hrefOf({ agent: name }), name === bench.nameAt(place), name),
  )
  return html`<div class="top" id="top"><b class="logo">loopwright</b><nav class="agents" aria-label="Agents">${agents}</nav>
    <nav class="tabs" aria-label="Views">${tab(undefined, 'Chat')}${tab('inbox', html`Inbox${badge}`)}${tab('stats', 'Statistics')}</nav>
    <small class="module ${retiring ? 'warn' : 'good'}" role="status">${retiring ? 'The code has changed. It loads when the running turn ends.' : subject.path}</small></div>`
}

async function sessionList(bench: Workbench, place: Place): Promise<Markup> {
  const { prefix, state, cursor } = place
  const page = await bench.agentAt(place).sessions({ prefix, state, cursor, limit: SESSIONS_SHOWN } as SessionQuery)
  const items = page.sessions.map(({ id, title, state, updatedAt }) => {
    const label = html`<b>${title}</b><small>${age(updatedAt)}</small><small>${id}</small>${state !== 'idle' && html`<small class="state ${state}">${state}</small>`}`
    return link(
      `session${hrefOf({ session: id })}`,
      hrefOf(listOf(place), { session: id }),
      id === place.session,
      label,
    )
  })
  const pager = (id: string, label: string, to?: string): Markup =>
    html`<a class="more" id="${id}" href="${hrefOf(place, { cursor: to })}">${label}</a>`
  return html`${cursor && pager('newest', 'Newest')}${items.length ? items : html`<p class="empty" id="no-sessions">No sessions</p>`}
    ${page.cursor && pager('older', 'Older', page.cursor)}`
}

async function sidebar(bench: Workbench, place: Place): Promise<Markup> {
  const { agent, state, prefix, view } = place
  const filters = Object.entries(STATES).map(([label, value]) =>
    link(`filter-${label}`, hrefOf(place, { state: value, cursor: undefined }), state === value, label),
  )
  const list = await sessionList(bench, place).catch(problem)
  return html`<nav class="side" id="side" aria-label="Sessions" data-group>
    <a class="button primary" id="new" href="${hrefOf({ agent })}">New session</a>
    <form id="search" method="get">${Object.entries({ agent, state, view }).map(([name, value]) => value && hidden(name, value))}
    <input id="prefix" type="search" name="prefix" value="${prefix}" aria-label="Find sessions by the start of their id" placeholder="Id starts with…"></form>
    <div class="filters" id="filters">${filters}</div><div class="scroll sessions" id="sessions" data-group>${list}</div>
    ${isInMemory(bench.agentAt(place).store) && html`<small id="store">Kept in memory until the console stops. Give the agent a <code>store</code> to keep sessions.</small>`}</nav>`
}

async function main(bench: Workbench, place: Place): Promise<Markup> {
  if (place.view === 'inbox') return inbox(bench, place)
  if (place.view === 'stats') return stats(bench, place)
  if (place.view === 'compare') return compare(bench, place)
  const open = await openSession(bench, place)
  return html`<main class="panes" id="panes" data-group>${chat(bench, place, open)}${trace(bench, place, open)}</main>`
}

/** The whole page. The browser replaces only the parts that differ, looking inside each element that has `data-group`. */
export async function page(bench: Workbench, place: Place): Promise<Markup> {
  const body = main(bench, place).catch((error) => html`<main class="sheet" id="failed">${problem(error)}</main>`)
  return html`${await Promise.all([topBar(bench, place), sidebar(bench, place), body])}`
}
