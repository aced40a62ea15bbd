import { html, type Markup } from '../../inspect/html/markup.js'
import { dataText } from '../../inspect/results.js'
import type { PendingCall } from '../../protocol/result.js'
import { isRecord } from '../../support/objects.js'
import { printableJson } from '../../support/printable.js'
import { hrefOf, type Place } from '../place.js'

/** A value that a form sends without showing it. */
export const hidden = (name: string, value: string): Markup =>
  html`<input type="hidden" name="${name}" value="${value}">`

function answerFields({ answerSchema: schema = {} }: PendingCall): Markup {
  const choices = schema.type === 'boolean' ? [true, false] : schema.enum
  if (Array.isArray(choices)) {
    const label = (choice: never): string => (choice === true ? 'Yes' : choice === false ? 'No' : dataText(choice))
    return html`${choices.map((choice) => html`<button name="json" value="${printableJson(choice)}">${label(choice as never)}</button>`)}`
  }
  const field =
    schema.type === 'string'
      ? html`<input name="text" aria-label="Answer" placeholder="Your answer" autocomplete="off" required>`
      : html`<textarea name="json" class="code" aria-label="Answer as JSON" rows="3" placeholder="JSON that fits ${JSON.stringify(schema)}" required></textarea>`
  return html`${field}<button class="primary">Answer</button>`
}

/** A call that waits, with the forms that settle it. */
export function waitCard(call: PendingCall, { agent, session }: Place): Markup {
  const form = (action: string, fields: Markup): Markup =>
    html`<form action="${hrefOf({ agent, session })}">${hidden('action', action)}${hidden('call', call.id)}${fields}</form>`
  const isApproval = call.kind === 'approval'
  const input = printableJson(call.input)
  const fields = isRecord(call.input) ? Object.entries(call.input) : [['input', call.input] as const]
  const editor = html`<textarea name="input" class="code" aria-label="Arguments" rows="${Math.min(12, input.split('\n').length)}">${input}</textarea>
    <button class="primary">Approve with changes</button>`
  const denial = html`<input name="reason" aria-label="Reason" placeholder="Reason, which the model is told" autocomplete="off">
    <button class="danger">${isApproval ? 'Deny the call' : 'Decline to answer'}</button>`
  return html`<section class="wait warn" id="wait-${call.id}" aria-label="${call.name} waits">
    <div class="title"><code>${call.name}</code><span>${isApproval ? 'needs your approval' : 'waits for an answer'}</span><small>${call.agent}</small></div>
    <dl>${fields.map(([name, value]) => html`<dt>${name}</dt><dd dir="auto">${dataText(value)}</dd>`)}</dl>
    <div class="choices">${isApproval ? form('approve', html`<button class="primary">Approve</button>`) : form('answer', answerFields(call))}
    ${isApproval && html`<details><summary class="button">Edit</summary>${form('approveEdit', editor)}</details>`}
    <details><summary class="button">${isApproval ? 'Deny' : 'Decline'}</summary>${form('deny', denial)}</details></div></section>`
}
