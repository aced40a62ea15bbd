import type { JsonValue } from '../../protocol/json.js'
import { type ContentPart, textOf } from '../../protocol/messages.js'
import type { PendingCall, RunResult } from '../../protocol/result.js'
import { parseExactJson } from '../../tools/exact-json.js'
import { HttpError } from './errors.js'
import type { Servable } from './user-sessions.js'

// Protocols carry text where a run takes values, and the other way round.

/**
 * Converts a client's text or parts to the input of a run. A file's URL becomes text, so that no provider fetches it. A
 * workflow gets the text, parsed if it has an input schema and the text is a JSON object or list.
 */
export function inputFor(agent: Servable, input: unknown): unknown {
  const parts: ContentPart[] = Array.isArray(input) ? input.map(withoutLink) : []
  if ('model' in agent) return Array.isArray(input) ? parts : input
  if (parts.some(({ type }) => type !== 'text'))
    throw new HttpError(400, 'invalid_input', 'This workflow takes no files.')
  const text = typeof input === 'string' ? input : parts.map((part) => textOf([part])).join('\n')
  return agent.input && /^[[{]/.test(text.trimStart()) ? jsonOrText(text) : text
}

/** A provider would fetch a file's URL with the server's rights and from its network, so the model gets only the address. */
function withoutLink(part: ContentPart): ContentPart {
  const { url, name, mediaType } = Object(part)
  if (url === undefined || String(url).startsWith('data:')) return part
  return { type: 'text', text: `A link to a file, which was not opened: ${JSON.stringify({ url, name, mediaType })}` }
}

/**
 * Converts a client's text to an answer: the text itself if the call expects a string, and otherwise the JSON in it.
 */
export function answerFromText({ answerSchema }: PendingCall, text: string): JsonValue {
  return expectsText(answerSchema) ? text : jsonOrText(text)
}

/** A choice among strings, such as "1" and "2", need not state a type. It may also allow null. */
function expectsText(schema: unknown): boolean {
  const { type, anyOf, oneOf, enum: values, const: value } = Object(schema)
  if ([type].flat().includes('string') || typeof value === 'string') return true
  const choices: unknown[] = anyOf ?? oneOf ?? values?.map((one: unknown) => ({ const: one })) ?? []
  const others = choices.filter((one) => !expectsText(one))
  return (
    others.length < choices.length && others.every((one) => Object(one).type === 'null' || Object(one).const === null)
  )
}

function jsonOrText(text: string): JsonValue {
  try {
    return parseExactJson(text)
  } catch {
    return text
  }
}

/** What to ask a person about a call that waits. An input with a `question` or a `message` is asked in those words. */
export function questionOf({ kind, name, input }: PendingCall): string {
  if (kind === 'approval') return `Approve ${name} with ${JSON.stringify(input)}?`
  const { question, message } = Object(input)
  const words = question ?? message
  return typeof words === 'string' && words ? words : `Answer ${name} with ${JSON.stringify(input)}.`
}

/**
 * Whether the text that streamed in a run's last model call is stored. It is if the call finished or was stopped. If it
 * is not, take it back from the client: a reload would not show it, and the model does not know that it wrote it.
 */
export function isTextStored(streamed: string, { messages }: RunResult): boolean {
  const last = messages.at(-1)
  return last?.role === 'assistant' && textOf(last.content).startsWith(streamed)
}
