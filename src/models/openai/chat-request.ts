import { mediaTypeOf } from '../../protocol/media-type.js'
import {
  type AssistantMessage,
  type ContentPart,
  type MediaPart,
  textOf,
  toolCallsOf,
} from '../../protocol/messages.js'
import type { ModelRequest, ToolDefinition } from '../../protocol/model.js'
import { memoize } from '../../support/memo.js'
import { nativeSchema, outputLimit, type Settings, systemOf } from '../shared/base.js'
import {
  isBlank,
  isCommonMedia,
  legalName,
  objectInput,
  plainText,
  sendableContent,
  textPart,
  urlOf,
} from '../shared/content.js'
import {
  callIdFor,
  gptVersion,
  interleaves,
  isAtMistral,
  isGemini3OrLater,
  isMistral,
  roleOrderFor,
  thinksByDefault,
} from '../shared/families.js'
import type { Dialect, History } from '../shared/history.js'
import { JsonBody, JsonItems, toJson } from '../shared/json.js'
import { reasoningEffort, temperatureAt } from '../shared/reasoning.js'
import { ENFORCES_SCHEMA, sharedDialect, toolsAndParams } from './fields.js'

/** Models that want a `reasoning_content` field wherever reasoning goes back, even an empty one. */
const WANTS_REASONING = /^(deepseek|kimi|mimo)-/i
const AUDIO_FORMATS = new Map([
  ['audio/wav', 'wav'],
  ['audio/mpeg', 'mp3'],
])
/** Gemini 3 refuses a call without a signature. This documented value stands in for calls that others made. */
const UNSIGNED = { google: { thought_signature: 'skip_thought_signature_validator' } }

/** Converts a part of a user message to the Chat Completions format. */
export function chatPart(part: ContentPart): object {
  if (part.type === 'text') return { type: 'text', text: part.text }
  if (part.type === 'image') return { type: 'image_url', image_url: { url: urlOf(part) } }
  if (part.type === 'video') return { type: 'video_url', video_url: { url: urlOf(part) } }
  if (part.type === 'audio') {
    return { type: 'input_audio', input_audio: { data: part.data, format: AUDIO_FORMATS.get(mediaTypeOf(part)) } }
  }
  return { type: 'file', file: { filename: part.name ?? 'document.pdf', file_data: urlOf(part) } }
}

const mistralPart = (part: ContentPart): object =>
  part.type === 'document' ? { type: 'document_url', document_url: urlOf(part) } : chatPart(part)

/** Whether Chat Completions has a form for some media. Video is an addition of vLLM, OpenRouter and others. */
export function fitsChat(part: MediaPart, modelId: string): boolean {
  const isKnown = /gpt-|\bo\d|claude|grok/.test(modelId) || isMistral(modelId)
  if (part.type === 'audio') {
    return !!part.data && AUDIO_FORMATS.has(mediaTypeOf(part)) && (!isKnown || modelId.includes('audio'))
  }
  if (part.type === 'video') return !isKnown && !modelId.startsWith('gemini') && /^(data|https?):/i.test(urlOf(part))
  return isCommonMedia(part) && (part.type === 'image' || !!part.data)
}

function withThinking(thought: string, text: string): object[] {
  const thinking = { type: 'thinking', thinking: [textPart(thought)] }
  return isBlank(text) ? [thinking] : [thinking, textPart(text)]
}

function encodeReply(
  { content }: AssistantMessage,
  replay: boolean,
  modelId: string,
  keepsReasoning: boolean,
): object[] {
  const text = textOf(content)
  const calls = toolCallsOf(content)
  if (isBlank(text) && calls.length === 0) return []
  // Workers AI refuses null, and some gateways refuse an empty text.
  const noText = modelId.startsWith('@cf/') ? '' : null
  const item: Record<string, unknown> = { role: 'assistant', content: isBlank(text) ? noText : text }
  const reasoning = replay ? content.find((part) => part.type === 'reasoning') : undefined
  const { details, blocks, field } = reasoning?.providerData?.chat ?? {}
  item.reasoning_details = details
  if (blocks) item.thinking_blocks = blocks
  // Most models need their reasoning only beside calls. DeepSeek refuses any reply without it if the request has tools,
  // and Mistral asks for all of it.
  if (calls.length === 0 && !keepsReasoning && field !== 'content') return [item]
  if (WANTS_REASONING.test(modelId)) item.reasoning_content = ''
  // Reasoning goes back in the form that it came in. Servers refuse fields that they do not use.
  const tags = reasoning?.providerData?.tags
  const thought = textOf(content, 'reasoning')
  if (reasoning?.text && !reasoning.providerData) item.reasoning_content = thought
  else if (field === 'reasoning' && interleaves(modelId)) item.reasoning = thought
  else if (field === 'content' && thought) item.content = withThinking(thought, text)
  else if (tags) item.content = `${tags.open}${thought}${tags.close}${text && '\n\n'}${text}`
  if (calls.length === 0) return [item]
  const standIn = isGemini3OrLater(modelId) && !details ? UNSIGNED : undefined
  item.tool_calls = calls.map((call, index) => ({
    id: callIdFor(call.id, modelId),
    type: 'function',
    function: { name: legalName(call.name), arguments: toJson(objectInput(call)) },
    extra_content: (replay ? call.providerData?.chat?.extra : undefined) ?? (index === 0 ? standIn : undefined),
  }))
  return [item]
}

/** Builds the dialect for Chat Completions. */
export function chatDialect(settings: Settings): Dialect {
  const { modelId, media } = settings
  const accepts = (part: MediaPart): boolean => media && fitsChat(part, modelId)
  const keepsReasoning = thinksByDefault(modelId)
  const encodePart = isAtMistral(modelId) ? mistralPart : chatPart
  return {
    key: `chat ${media} ${modelId}`,
    ...sharedDialect(settings, accepts),
    order: roleOrderFor(modelId),
    mediaInResults: false,
    encode(message, replay) {
      if (message.role === 'assistant') return encodeReply(message, replay, modelId, keepsReasoning)
      const parts = sendableContent(message, accepts)
      const content = plainText(parts) ?? parts.map(encodePart)
      if (message.role === 'user') return [{ role: 'user', content }]
      return [{ role: 'tool', tool_call_id: callIdFor(message.callId, modelId), content }]
    },
  }
}

const toolJson = memoize(
  ({ name, description, inputSchema: parameters }: ToolDefinition) =>
    new JsonItems([{ type: 'function', function: { name, description, parameters } }]),
)

/** The fields for the `reasoning` option, and the temperature that goes with them. Any such field in `params` wins. */
function reasoningFields(settings: Settings): { temperature?: number; thinking?: object; reasoning_effort?: string } {
  const { modelId, reasoning, params, temperature } = settings
  if (!reasoning || params.reasoning_effort || params.reasoning || params.thinking) return { temperature }
  // Kimi K2.7 always thinks, and has no levels.
  if (modelId.startsWith('kimi-k2.7')) return { temperature }
  // These makers' own APIs have a switch. DeepSeek's has levels as well, and Kimi from K3 has only levels.
  if (/^(deepseek|kimi(?!-k[3-9])|mimo|glm)-[^:]*$/.test(modelId)) {
    if (reasoning === 'none') return { temperature, thinking: { type: 'disabled' } }
    const reasoning_effort = modelId.startsWith('deepseek') ? reasoning : undefined
    return { temperature, thinking: { type: 'enabled' }, reasoning_effort }
  }
  const effort = reasoningEffort(settings)
  // OpenAI's models may take `max` only on the Responses API.
  const reasoning_effort = effort === 'max' && gptVersion(modelId) ? 'xhigh' : effort
  return { temperature: temperatureAt(effort, settings), reasoning_effort }
}

/** The body of a Chat Completions request to `host`. */
export function chatBody(request: ModelRequest, history: History, settings: Settings, host: string): JsonBody {
  const { modelId } = settings
  const [tools, params] = toolsAndParams(request, settings, toolJson, (name) => ({
    type: 'function',
    function: { name },
  }))
  const system = systemOf(request)
  const schema = nativeSchema(request, settings, ENFORCES_SCHEMA.test(modelId))
  // OpenAI's reasoning models refuse the older field name, and many other servers know only that one.
  const newerName =
    !('max_tokens' in params) &&
    (/(openai|azure)\.com$/.test(host) || /^(gpt-[5-9]|o\d)/.test(modelId) || 'max_completion_tokens' in params)
  const limit = outputLimit(request, settings.maxOutputTokens)
  const { temperature, thinking, reasoning_effort } = reasoningFields(settings)
  const messages = system ? [new JsonItems([{ role: 'system', content: system }]), ...history.pieces] : history.pieces
  return new JsonBody()
    .list('tools', tools)
    .list('messages', messages)
    .end({
      model: modelId,
      stream: true,
      // Mistral refuses fields that it does not know, and reports usage unasked.
      stream_options: host.endsWith('mistral.ai') ? undefined : { include_usage: true },
      max_tokens: newerName ? undefined : limit,
      max_completion_tokens: newerName ? limit : undefined,
      temperature,
      thinking,
      reasoning_effort,
      response_format: schema && { type: 'json_schema', json_schema: { name: 'output', strict: true, schema } },
      ...params,
    })
}
