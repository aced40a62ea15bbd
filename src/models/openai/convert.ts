import { AgentError } from '../../protocol/errors.js'
import { toContent } from '../../protocol/input.js'
import { type AssistantPart, type ContentPart, type Message, textOf, toolCallsOf } from '../../protocol/messages.js'
import { describeValue } from '../../protocol/options.js'
import { pairToolCalls } from '../../protocol/pairing.js'
import { isRecord } from '../../support/objects.js'
import { legalName, objectInput, plainText, textPart } from '../shared/content.js'
import { callIdFor } from '../shared/families.js'
import { arrangeResults } from '../shared/history.js'
import { parseArguments } from '../shared/open-call.js'
import { chatPart, fitsChat } from './chat-request.js'

/** A part of a user message in Chat Completions. */
export type OpenAIContentPart =
  | { type: 'text'; text: string }
  | { type: 'image_url'; image_url: { url: string } }
  | { type: 'input_audio'; input_audio: { data: string; format: 'wav' | 'mp3' } }
  | { type: 'file'; file: { filename: string; file_data: string } }

/** A message in Chat Completions, as the `openai` package takes it. */
export type OpenAIMessage =
  | { role: 'system'; content: string }
  | { role: 'user'; content: string | OpenAIContentPart[] }
  | { role: 'tool'; tool_call_id: string; content: string }
  | {
      role: 'assistant'
      content: string | null
      tool_calls?: { id: string; type: 'function'; function: { name: string; arguments: string } }[]
    }

/** Messages for an agent's `messages` option. Leading system messages are in the `systemPrompt` property. */
export type ImportedMessages = Message[] & { readonly systemPrompt?: string }

type Fields = Record<string, unknown>
const fieldsOf = (value: unknown): Fields => (isRecord(value) ? value : {})
const stringOf = (value: unknown): string => (typeof value === 'string' ? value : '')

function partOf({ type, text, refusal, image_url, file, input_audio, video_url }: Fields): object {
  const { file_data: data, filename: name } = fieldsOf(file)
  const audio = fieldsOf(input_audio)
  if (type === 'text' || type === 'refusal') return textPart(stringOf(text ?? refusal))
  if (type === 'image_url') return { type: 'image', url: fieldsOf(image_url).url ?? image_url }
  if (type === 'input_audio') return { type: 'audio', mediaType: `audio/${audio.format}`, data: audio.data }
  if (type === 'video_url') return { type: 'video', url: fieldsOf(video_url).url }
  if (type !== 'file') throw new Error(`A part has the unknown type ${JSON.stringify(type)}.`)
  return { type: 'document', data, name, mediaType: stringOf(data).startsWith('data:') ? undefined : 'application/pdf' }
}

function contentOf(content: unknown): ContentPart[] {
  if (content === undefined || content === null || content === '') return []
  if (!Array.isArray(content)) return [textPart(typeof content === 'string' ? content : JSON.stringify(content))]
  return toContent(content.map(fieldsOf).map(partOf))
}

/** Calls in the oldest form have no id. Their results name the function, so that serves as one. */
function callOf(call: unknown): AssistantPart {
  const { id, function: called, custom } = fieldsOf(call)
  const { name, arguments: given = '', input } = fieldsOf(called ?? custom)
  if (typeof name !== 'string') throw new Error('A tool call has no name.')
  const parsed = custom
    ? { input: { input: stringOf(input) } }
    : parseArguments(typeof given === 'string' ? given : JSON.stringify(given))
  return { type: 'toolCall', id: stringOf(id) || name, name, ...parsed }
}

function messageOf(source: Fields, names: Map<string, string>): Message {
  const { role, tool_calls, function_call, reasoning_content } = source
  const content = contentOf(source.content ?? source.refusal)
  if (role === 'user') return { role, content }
  if (role === 'system' || role === 'developer') return { role: 'user', content, origin: 'loop' }
  if (role === 'tool' || role === 'function') {
    const callId = stringOf(source.tool_call_id || source.name)
    return { role: 'tool', callId, name: names.get(callId) ?? stringOf(source.name), content }
  }
  if (role !== 'assistant') throw new Error('Its role must be system, developer, user, assistant or tool.')
  const calls = (Array.isArray(tool_calls) ? tool_calls : function_call ? [{ function: function_call }] : []).map(
    callOf,
  )
  for (const call of toolCallsOf(calls)) names.set(call.id, call.name)
  const reasoning: AssistantPart[] = stringOf(reasoning_content)
    ? [{ type: 'reasoning', text: stringOf(reasoning_content) }]
    : []
  return { role, content: [...reasoning, ...content.filter((part) => part.type === 'text'), ...calls] }
}

/**
 * Converts a Chat Completions history for use as an agent's or a session's `messages`.
 *
 * Leading system messages become `systemPrompt` on the returned array, and a later one becomes a notice in its place. A
 * tool call with no result is never run: it gets a result that says its outcome is unknown. A result with no call
 * becomes a note.
 */
export function fromOpenAIMessages(messages: readonly object[]): ImportedMessages {
  const refuse = (problem: string): AgentError => new AgentError('invalid_input', `fromOpenAIMessages: ${problem}`)
  if (!Array.isArray(messages)) throw refuse(`expected a list of messages, but got ${describeValue(messages)}.`)
  const names = new Map<string, string>()
  const converted = messages.map((message, index) => {
    try {
      return messageOf(fieldsOf(message), names)
    } catch (error) {
      throw refuse(`messages[${index}] cannot be read. ${(error as Error).message}`)
    }
  })
  const start = converted.findIndex((message) => message.role !== 'user' || !message.origin)
  const leading = converted.splice(0, start < 0 ? converted.length : start)
  const systemPrompt = leading.map(({ content }) => textOf(content)).join('\n\n') || undefined
  const paired = [...pairToolCalls(converted, { keepOrphans: true })]
  return Object.defineProperty(paired, 'systemPrompt', { value: systemPrompt })
}

/** Media that OpenAI's Chat Completions has no form for are named in text. */
function exportPart(part: ContentPart): ContentPart {
  if (part.type === 'text' || part.type === 'image') return part
  const fits = part.type === 'document' ? part.data : fitsChat(part, 'gpt-audio')
  return fits ? part : textPart(`[${part.type}, ${part.url ?? part.name ?? part.mediaType}]`)
}

function exportMessage(message: Message): OpenAIMessage {
  if (message.role === 'tool')
    return { role: 'tool', tool_call_id: callIdFor(message.callId, ''), content: plainText(message.content) ?? '' }
  if (message.role === 'user') {
    const parts = message.content.map(exportPart)
    const single = parts.length <= 1 ? plainText(parts) : undefined
    return { role: 'user', content: single ?? (parts.map(chatPart) as OpenAIContentPart[]) }
  }
  const text = textOf(message.content)
  const tool_calls = toolCallsOf(message.content).map((call) => ({
    id: callIdFor(call.id, ''),
    type: 'function' as const,
    function: { name: legalName(call.name), arguments: JSON.stringify(objectInput(call)) },
  }))
  return tool_calls.length > 0
    ? { role: 'assistant', content: text || null, tool_calls }
    : { role: 'assistant', content: text }
}

/**
 * Converts a history to Chat Completions messages, with a result for every tool call. Reasoning is omitted, and media
 * in a tool result are moved to a user message after it. `systemPrompt` defaults to the one that `fromOpenAIMessages`
 * found.
 */
export function toOpenAIMessages(
  messages: readonly Message[],
  { systemPrompt = (messages as ImportedMessages)?.systemPrompt }: { systemPrompt?: string | undefined } = {},
): OpenAIMessage[] {
  if (!Array.isArray(messages)) {
    throw new AgentError(
      'invalid_input',
      `toOpenAIMessages: expected a list of messages, but got ${describeValue(messages)}.`,
    )
  }
  const exported = arrangeResults(messages, false).map(exportMessage)
  return systemPrompt ? [{ role: 'system', content: systemPrompt }, ...exported] : exported
}
