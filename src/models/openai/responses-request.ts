import type { AssistantMessage, AssistantPart, ContentPart, MediaPart, Message } from '../../protocol/messages.js'
import type { ModelRequest, ToolDefinition } from '../../protocol/model.js'
import { memoize } from '../../support/memo.js'
import { nativeSchema, outputLimit, type Settings, systemOf } from '../shared/base.js'
import {
  isBlank,
  isCommonMedia,
  legalId,
  legalName,
  objectInput,
  plainText,
  sendableContent,
  urlOf,
} from '../shared/content.js'
import { gptVersion } from '../shared/families.js'
import type { Dialect, History, Piece } from '../shared/history.js'
import { JsonBody, JsonItems, toJson } from '../shared/json.js'
import { reasoningEffort, temperatureAt } from '../shared/reasoning.js'
import { ENFORCES_SCHEMA, sharedDialect, toolsAndParams } from './fields.js'

const LEAST_OUTPUT_TOKENS = 16

function inputPart(part: ContentPart): object {
  if (part.type === 'text') return { type: 'input_text', text: part.text }
  if (part.type === 'image') return { type: 'input_image', image_url: urlOf(part), detail: 'auto' }
  if (!part.data) return { type: 'input_file', file_url: part.url }
  return { type: 'input_file', filename: part.name ?? 'document.pdf', file_data: urlOf(part) }
}

/** Reasoning and provider tool calls are sent back as the original items. */
const isOpaque = ({ type }: AssistantPart): boolean => type !== 'text' && type !== 'toolCall'

/** Whether each opaque item can be read without the server's storage, and still has the item that followed it. */
function isWhole(parts: AssistantPart[]): boolean {
  return (
    parts.some(isOpaque) &&
    parts.every((part, index) => {
      if (!isOpaque(part)) return true
      const { item, next } = part.providerData?.responses ?? {}
      return item && next && next === parts[index + 1]?.providerData?.responses?.id
    })
  )
}

function encodeReply({ content }: AssistantMessage, own: boolean): unknown[] {
  // Most results are part of their call's item.
  const parts = content.filter((part) =>
    part.type === 'text' ? !isBlank(part.text) : part.type !== 'providerResult' || part.providerData,
  )
  // Item ids link a reply's items to its reasoning, so either all of them are sent back or none.
  const linked = own && isWhole(parts)
  return parts.flatMap((part): unknown[] => {
    const { id, item, phase, namespace, caller } = (own && part.providerData?.responses) || {}
    if (part.type !== 'text' && part.type !== 'toolCall') return linked ? [item] : []
    if (part.type === 'toolCall') {
      const call = { call_id: legalId(part.id), name: legalName(part.name), arguments: toJson(objectInput(part)) }
      return [
        { type: 'function_call', id: linked ? id : undefined, ...call, namespace, caller: linked ? caller : undefined },
      ]
    }
    if (!linked || !id) return [{ type: 'message', role: 'assistant', content: part.text, phase }]
    const text = { type: 'output_text', text: part.text, annotations: [] }
    return [{ type: 'message', id, role: 'assistant', status: 'completed', content: [text], phase }]
  })
}

/** For the result of a call that one of the provider's programs made, that caller as JSON. */
function callerOf(message: Message, before: readonly Piece[]): string {
  if (message.role !== 'tool') return ''
  const items = before.findLast((piece) => piece.message.role === 'assistant')?.items as {
    call_id?: string
    caller?: object
  }[]
  const caller = items?.find((item) => item.caller && item.call_id === legalId(message.callId))?.caller
  return caller ? JSON.stringify(caller) : ''
}

/** Builds the dialect for the Responses API. */
export function responsesDialect(settings: Settings): Dialect {
  const { media } = settings
  const accepts = (part: MediaPart): boolean => media && isCommonMedia(part)
  return {
    key: `responses ${media}`,
    ...sharedDialect(settings, accepts),
    order: 'any',
    mediaInResults: true,
    variant: callerOf,
    encode(message, replay, variant) {
      if (message.role === 'assistant') return encodeReply(message, replay)
      const parts = sendableContent(message, accepts)
      const content = plainText(parts) ?? parts.map(inputPart)
      // OpenAI infers the type of a message. Azure AI Foundry and llama.cpp do not.
      if (message.role === 'user') return [{ type: 'message', role: 'user', content }]
      const caller: unknown = variant ? JSON.parse(variant) : undefined
      return [{ type: 'function_call_output', call_id: legalId(message.callId), output: content, caller }]
    },
  }
}

// Without `strict: false` the server would make every optional parameter required.
const toolJson = memoize(
  ({ name, description, inputSchema }: ToolDefinition) =>
    new JsonItems([{ type: 'function', name, description, parameters: inputSchema, strict: false }]),
)

/** The body of a Responses request. Nothing is stored at the provider, so reasoning travels encrypted. */
export function responsesBody(request: ModelRequest, history: History, settings: Settings): JsonBody {
  const { modelId } = settings
  const [tools, params] = toolsAndParams(request, settings, toolJson, (name) => ({ type: 'function', name }))
  const { text, include, reasoning } = settings.params as {
    text?: object
    include?: string[]
    reasoning?: { effort?: string }
  }
  const effort = reasoning?.effort ? undefined : reasoningEffort(settings)
  const schema = nativeSchema(request, settings, ENFORCES_SCHEMA.test(modelId))
  const limit = outputLimit(request, settings.maxOutputTokens)
  const system = systemOf(request)
  const body = new JsonBody().list('tools', tools)
  // From GPT-6.2 on, `instructions` follow the history, where they would never be cached.
  const opening = system && gptVersion(modelId) >= 6.2 && { type: 'message', role: 'developer', content: system }
  if (system && !opening) body.field('instructions', system)
  // Models that do not reason refuse to be asked for their reasoning.
  const reasons = !/^(ft:)?(gpt-[34]|chatgpt)|-chat/.test(modelId)
  return body.list('input', opening ? [new JsonItems([opening]), ...history.pieces] : history.pieces).end({
    model: modelId,
    stream: true,
    store: false,
    max_output_tokens: limit && Math.max(limit, LEAST_OUTPUT_TOKENS),
    temperature: temperatureAt(effort, settings),
    ...params,
    reasoning: effort ? { effort, ...reasoning } : reasoning,
    include: reasons ? [...new Set(['reasoning.encrypted_content', ...(include ?? [])])] : include,
    text: schema ? { format: { type: 'json_schema', name: 'output', strict: true, schema }, ...text } : text,
  })
}
