import { mediaTypeOf } from '../../protocol/media-type.js'
import type { AssistantMessage, AssistantPart, ContentPart, MediaPart } from '../../protocol/messages.js'
import { bedrockMedia } from '../bedrock/media.js'
import { fitsChat } from '../openai/chat-request.js'
import type { Settings } from '../shared/base.js'
import { isBlank, isCommonMedia, legalName, objectInput, plainText, sendableContent } from '../shared/content.js'
import { bindsThinking, callIdFor, roleOrderFor } from '../shared/families.js'
import type { Dialect, History } from '../shared/history.js'
import { toJson } from '../shared/json.js'
import { mediaLimitsFor } from '../shared/media.js'
import { claudeReasoning } from '../shared/reasoning.js'
import { bedrockSchemasFor, SCHEMA_DIALECTS, type SchemaDialect, schemaDialectFor } from '../shared/schema-dialects.js'
import { acceptsForcedChoice } from '../shared/tool-choice.js'
import { isGoogle } from './options.js'

/** The URL patterns that a provider fetches itself, by media type. */
export type SupportedUrls = Record<string, RegExp[]>

interface PromptMessage {
  role: string
  content: string | object[]
  providerOptions?: object
}

const USUAL_TYPES = { image: 'image/*', document: 'application/pdf', audio: 'audio/mpeg', video: 'video/mp4' }
const typeOf = (part: MediaPart): string => mediaTypeOf(part) || USUAL_TYPES[part.type]

function userPart(part: ContentPart, version: string): object {
  if (part.type === 'text') return { type: 'text', text: part.text.toWellFormed() }
  const bare = part.data ?? new URL(part.url as string)
  const tagged = part.data ? { type: 'data', data: bare } : { type: 'url', url: bare }
  return { type: 'file', mediaType: typeOf(part), filename: part.name, data: version === 'v4' ? tagged : bare }
}

function replyPart(part: AssistantPart, replay: boolean, modelId: string): object {
  if (part.type === 'providerCall' || part.type === 'providerResult') return part.providerData?.aiSdkPart as object
  const providerOptions = replay ? part.providerData?.aiSdk : undefined
  if (part.type !== 'toolCall') return { type: part.type, text: part.text.toWellFormed(), providerOptions }
  const input: unknown = JSON.parse(toJson(objectInput(part)))
  const toolCallId = callIdFor(part.id, modelId)
  return { type: 'tool-call', toolCallId, toolName: legalName(part.name), input, providerOptions }
}

function replyParts({ content }: AssistantMessage, replay: boolean, modelId: string): object[] {
  const parts = content.filter((part) => {
    if (part.type === 'text') return !isBlank(part.text)
    if (part.type !== 'reasoning') return part.type === 'toolCall' || part.providerData?.aiSdkPart
    return replay && (part.providerData ? part.providerData.aiSdk : !modelId.includes('claude'))
  })
  return parts
    .slice(0, parts.findLastIndex((part) => part.type !== 'reasoning') + 1)
    .map((part) => replyPart(part, replay, modelId))
}

/** Google's provider sends full JSON Schema from version 4 on. Before that it converts it, and drops most keywords. */
function schemasFor(modelId: string, provider: string, version: string): SchemaDialect {
  if (isGoogle(provider)) return version === 'v4' ? SCHEMA_DIALECTS.geminiJsonSchema : SCHEMA_DIALECTS.googleProvider
  return provider.includes('bedrock') ? bedrockSchemasFor(modelId) : schemaDialectFor(modelId)
}

function takesBytes(part: MediaPart, modelId: string, provider: string): boolean {
  if (isCommonMedia(part)) return true
  if (modelId.includes('gemini')) return /^(audio\/|video\/|image\/hei[cf])/.test(mediaTypeOf(part))
  return part.type === 'audio' && provider.endsWith('.chat') && fitsChat(part, modelId)
}

/** Builds the dialect for the provider behind an AI SDK model. */
export function aiSdkDialect(settings: Settings, version: string, provider: string, urls: SupportedUrls): Dialect {
  const { modelId, media, params } = settings
  const thinking = (params.providerOptions as { anthropic?: { thinking?: unknown } } | undefined)?.anthropic?.thinking
  const isFetched = (part: MediaPart): boolean =>
    Object.entries(urls).some(
      ([type, patterns]) =>
        typeOf(part).startsWith(type.split('*', 1)[0] as string) &&
        patterns.some((pattern) => part.url?.match(pattern)),
    )
  const accepts = (part: MediaPart): boolean =>
    media && (part.data ? takesBytes(part, modelId, provider) : isFetched(part))
  return {
    key: `ai-sdk ${version} ${provider} ${media} ${modelId}`,
    modelId,
    order: roleOrderFor(modelId) === 'strict' ? 'strict' : 'turns',
    schemas: schemasFor(modelId, provider, version),
    media: { ...(provider.includes('bedrock') ? bedrockMedia(settings) : mediaLimitsFor(modelId)), accepts },
    // For `none`, the providers for Anthropic and Bedrock drop the tools, which breaks the prefix or the history.
    acceptsChoice: (choice) =>
      choice === 'none'
        ? !/anthropic|bedrock/.test(provider)
        : acceptsForcedChoice(
            settings,
            modelId.includes('claude') ? claudeReasoning(settings, thinking).thinking : undefined,
          ),
    isPaused: ({ items }) => {
      const parts = items as { type: string; toolCallId?: string; providerExecuted?: boolean }[]
      const answered = new Set(parts.filter(({ type }) => type === 'tool-result').map((part) => part.toolCallId))
      const hasOpenCall = parts.some((part) => part.providerExecuted && !answered.has(part.toolCallId))
      return provider.includes('anthropic') && (parts.at(-1)?.type === 'tool-result' || hasOpenCall)
    },
    mediaInResults: false,
    bindsReasoning: modelId.includes('claude') && bindsThinking(modelId),
    encode(message, replay) {
      if (message.role === 'assistant') return replyParts(message, replay, modelId)
      const parts = sendableContent(message, accepts)
      if (message.role === 'user') return parts.map((part) => userPart(part, version))
      const output = { type: message.isError ? 'error-text' : 'text', value: plainText(parts)?.toWellFormed() }
      return [
        {
          type: 'tool-result',
          toolCallId: callIdFor(message.callId, modelId),
          toolName: legalName(message.name),
          output,
        },
      ]
    },
  }
}

const CACHED = { anthropic: { cacheControl: { type: 'ephemeral' } } }

/** The prompt of a call. A round's results share one message. `cache` asks Anthropic's provider for prompt caching. */
export function aiSdkPrompt(system: string | undefined, history: History, cache: boolean): PromptMessage[] {
  const prompt: PromptMessage[] = system ? [{ role: 'system', content: system.toWellFormed() }] : []
  for (const { message, items } of history.pieces) {
    const last = prompt.at(-1)
    if (message.role === 'tool' && last?.role === 'tool') (last.content as unknown[]).push(...items)
    else prompt.push({ role: message.role, content: [...items] as object[] })
  }
  for (const message of cache ? [system ? prompt[0] : undefined, prompt.at(-1)] : [])
    if (message) message.providerOptions = CACHED
  return prompt
}
