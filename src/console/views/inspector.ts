import { amount, oneLine, plural } from '../../inspect/format.js'
import { html, type Markup } from '../../inspect/html/markup.js'
import { stepDetails, tag } from '../../inspect/html/rows.js'
import { contextTokens, dataText } from '../../inspect/results.js'
import type { Step } from '../../inspect/steps.js'
import type { Message } from '../../protocol/messages.js'
import { excerpt } from '../../support/text.js'
import { hrefOf, type Place, pageOf } from '../place.js'
import type { Workbench } from '../workbench.js'
import { type OpenSession, openSession } from './turns.js'

const MESSAGES_SHOWN = 50
const MAX_TEXT_CHARS = 20_000

const stepAt = ({ turns }: OpenSession, place: Place): Step | undefined =>
  turns.flatMap(({ steps }) => steps.find(({ key }) => key === place.step) ?? [])[0]

function requestOf(bench: Workbench, { log }: OpenSession, { runId, number }: NonNullable<Step['round']>) {
  const stored = log.contextOf(runId, number)
  return { ...bench.requests.find(runId, number, stored), leftOut: stored?.leftOut ?? [] }
}

/** All that is known of the selected round's request, with nothing shortened. */
export async function requestJson(bench: Workbench, place: Place): Promise<string> {
  const open = await openSession(bench, place)
  const round = open && stepAt(open, place)?.round
  if (!open || !round) throw new Error('There is no such round. It may have been rewound.')
  return JSON.stringify({ model: round.model, ...requestOf(bench, open, round) }, null, 2)
}

function partText(part: Message['content'][number]): string {
  if (part.type === 'text') return part.text
  if (part.type === 'reasoning') return `[reasoning] ${part.text}`
  if (part.type === 'providerResult') return `[result from the provider] ${dataText(part.output)}`
  if (part.type === 'toolCall' || part.type === 'providerCall') return `${part.name}(${JSON.stringify(part.input)})`
  return `[${[part.type, part.mediaType, part.name, part.url].filter(Boolean).join(' ')}]`
}

const entry = (role: string, text: string, note?: string | false): Markup =>
  html`<div class="entry"><small class="role ${role}">${role}</small><div>${note && tag(note, 'warn')}<pre dir="auto">${excerpt(text, MAX_TEXT_CHARS)}</pre></div></div>`

function messageEntry(message: Message): Markup {
  const origin = message.role === 'user' && message.origin
  const note = origin
    ? `written by ${origin === 'context' ? 'compaction' : 'the loop'}`
    : 'shortened' in message && 'shortened'
  return entry(message.role, message.content.map(partText).join('\n'), note)
}

function requestView(bench: Workbench, place: Place, open: OpenSession, step: Step): Markup {
  const round = step.round as NonNullable<Step['round']>
  const { seen, system, tools, messages = [], toolChoice, leftOut } = requestOf(bench, open, round)
  const [start, end] = pageOf(messages.length, MESSAGES_SHOWN, place.from)
  const more = (label: string, to: number): Markup =>
    html`<a class="more" href="${hrefOf(place, { from: `${Math.max(0, to)}` })}">${label}</a>`
  const unknown = (what: string): Markup =>
    html`<p class="note">The log holds only a hash of the ${what}, and this console has not seen one that matches.</p>`
  const toolList = tools?.map(({ name, description, inputSchema }) =>
    entry('tool', `${name}: ${description}\n${JSON.stringify(inputSchema)}`),
  )
  return html`<p class="note">${seen ? 'Exactly as sent, after middleware' : 'Rebuilt from the log, without what middleware changed in the messages'}
    · ${amount(contextTokens(round))} of ${amount(round.context.budgetTokens)} tokens${toolChoice && ` · tool choice ${dataText(toolChoice)}`}</p>
    ${system === undefined ? unknown('system prompt') : !!system && entry('system', system)}
    ${tools ? !!tools.length && html`<details class="entry"><summary><small class="role">tools</small><code>${oneLine(tools.map(({ name }) => name).join(', '), 300)}</code></summary>${toolList}</details>` : unknown('tool definitions')}
    ${
      !!leftOut.length &&
      html`<details class="entry left-out warn"><summary><small class="role">left out</small><span>Compaction removed or shortened ${plural(leftOut.length, 'message')}</span></summary>
      ${leftOut.length > MESSAGES_SHOWN && html`<p class="note">These are the latest. The JSON has all of them.</p>`}${leftOut.slice(-MESSAGES_SHOWN).map(messageEntry)}</details>`
    }
    ${start > 0 && more(plural(start, 'earlier message'), start - MESSAGES_SHOWN)}${messages.slice(start, end).map(messageEntry)}
    ${end < messages.length && more(plural(messages.length - end, 'later message'), end)}`
}

/** The selected step. For a round, that is all that the model was sent. */
export function inspector(bench: Workbench, place: Place, open: OpenSession): Markup | undefined {
  const step = stepAt(open, place)
  if (!step) return undefined
  const { round, label } = step
  return html`<aside class="inspector" id="inspector" aria-label="Selected step" data-group>
    <div class="bar"><h2>${round ? `Round ${round.number}: the request to ${label}` : label}</h2>
    ${round && html`<a class="button" href="request${hrefOf(place)}" target="_blank">JSON</a>`}
    <a class="button" id="close" href="${hrefOf(place, { step: undefined, from: undefined })}" title="Escape">Close</a></div>
    <div class="scroll" id="details-${step.key}" tabindex="0">${round && requestView(bench, place, open, step)}${stepDetails(step, MAX_TEXT_CHARS)}</div></aside>`
}
