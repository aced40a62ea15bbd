import { type AssistantMessage, type ContentPart, type MediaPart, textOf } from '../../protocol/messages.js'
import type { Settings } from '../shared/base.js'
import {
  isBlank,
  isCommonMedia,
  legalName,
  mediaTypeOf,
  objectInput,
  plainText,
  sendableContent,
} from '../shared/content.js'
import { bindsThinking, callIdFor, roleOrderFor } from '../shared/families.js'
import type { Dialect, History } from '../shared/history.js'
import { toJson } from '../shared/json.js'

/** By media type, the addresses that a provider fetches itself. */
export type SupportedUrls = Record<string, RegExp[]>

interface PromptMessage {
  role: string
  content: string | object[]
  providerOptions?: object
}

const typeOf = (part: MediaPart): string => mediaTypeOf(part) || (part.type === 'image' ? 'image/*' : 'application/pdf')

function userPart(part: ContentPart, version: string): object {
  if (part.type === 'text') return { type: 'text', text: part.text.toWellFormed() }
  const bare = part.data ?? new URL(part.url as string)
  const tagged = part.data ? { type: 'data', data: bare } : { type: 'url', url: bare }
  return { type: 'file', mediaType: typeOf(part), filename: part.name, data: version === 'v4' ? tagged : bare }
}

function replyParts({ content }: AssistantMessage, replay: boolean, modelId: string): object[] {
  const parts = content.filter((part) =>
    part.type === 'reasoning'
      ? replay && (part.providerData ? part.providerData.aiSdk : !modelId.includes('claude'))
      : part.type !== 'text' || !isBlank(part.text),
  )
  return parts.slice(0, parts.findLastIndex((part) => part.type !== 'reasoning') + 1).map((part) => {
    const providerOptions = replay ? part.providerData?.aiSdk : undefined
    if (part.type !== 'toolCall')
      return { type: part.type, text: textOf([part], part.type as 'text').toWellFormed(), providerOptions }
    const input: unknown = JSON.parse(toJson(objectInput(part)))
    return {
      type: 'tool-call',
      toolCallId: callIdFor(part.id, modelId),
      toolName: legalName(part.name),
      input,
      providerOptions,
    }
  })
}

/** A history that suits whichever provider is behind an AI SDK model. */
export function aiSdkDialect(
  { modelId, media }: Settings,
  version: string,
  provider: string,
  urls: SupportedUrls,
): Dialect {
  const isFetched = (part: MediaPart): boolean =>
    Object.entries(urls).some(
      ([type, patterns]) =>
        typeOf(part).startsWith(type.replace(/\*.*/, '')) && patterns.some((pattern) => part.url?.match(pattern)),
    )
  const accepts = (part: MediaPart): boolean => media && (part.data ? isCommonMedia(part) : isFetched(part))
  return {
    key: `ai-sdk ${version} ${provider} ${media} ${modelId}`,
    modelId,
    order: roleOrderFor(modelId) === 'strict' ? 'strict' : 'turns',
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
