import type { AssistantPart, ContentPart, MediaPart, ReasoningPart } from '../../protocol/messages.js'
import type { ModelRequest, ToolDefinition } from '../../protocol/model.js'
import { memoize } from '../../support/memo.js'
import { nativeSchema, outputLimit, type Settings, systemOf } from '../shared/base.js'
import { isCommonMedia, legalId, legalName, mediaTypeOf, objectInput, sendableContent } from '../shared/content.js'
import { aboveBudget, bindsThinking, claudeVersion, thinkingBudget } from '../shared/families.js'
import type { Dialect, History } from '../shared/history.js'
import { itemBytes, JsonBody } from '../shared/json.js'
import { type CacheOptions, type CachePoints, replayedParts, thinkingFor, writeTurns } from '../shared/turns.js'

/** 5 MB, counted in base64. */
const MAX_IMAGE_CHARACTERS = 5 * 1024 * 1024

function contentBlock(part: ContentPart): object {
  if (part.type === 'text') return { type: 'text', text: part.text }
  const source = part.data
    ? { type: 'base64', media_type: mediaTypeOf(part), data: part.data }
    : { type: 'url', url: part.url }
  return { type: part.type, source, title: (part.type === 'document' && part.name) || undefined }
}

function replyBlock(part: AssistantPart): unknown {
  if (part.type === 'text') return contentBlock(part)
  if (part.type === 'toolCall')
    return { type: 'tool_use', id: legalId(part.id), name: legalName(part.name), input: objectInput(part) }
  const { signature, redacted, block } = part.providerData?.anthropic ?? {}
  return (
    block ??
    (redacted
      ? { type: 'redacted_thinking', data: redacted }
      : { type: 'thinking', thinking: (part as ReasoningPart).text, signature })
  )
}

/** How a model behind the Messages API wants its history. */
export function anthropicDialect({ modelId, media }: Settings): Dialect {
  const accepts = (part: MediaPart): boolean =>
    media && isCommonMedia(part) && (part.type === 'document' || (part.data?.length ?? 0) <= MAX_IMAGE_CHARACTERS)
  return {
    key: `anthropic ${media}`,
    modelId,
    order: 'turns',
    mediaInResults: true,
    bindsReasoning: bindsThinking(modelId),
    isPaused: ({ items }) => /_tool_(use|result)$/.test((items.at(-1) as { type: string }).type),
    encode(message, replay) {
      if (message.role === 'assistant') return replayedParts(message, replay, 'anthropic').map(replyBlock)
      const content = sendableContent(message, accepts).map(contentBlock)
      if (message.role === 'user') return content
      return [{ type: 'tool_result', tool_use_id: legalId(message.callId), content, is_error: message.isError }]
    },
  }
}

const toolBytes = memoize(({ name, description, inputSchema }: ToolDefinition) =>
  itemBytes([{ name, description, input_schema: inputSchema }]),
)

function cachePoints(cache: true | '1h'): CachePoints {
  const mark = `,"cache_control":{"type":"ephemeral"${cache === '1h' ? ',"ttl":"1h"' : ''}}}`
  // The mark goes inside the last block, in place of its closing brace.
  return { allows: () => true, write: (body, bytes) => body.items(bytes.subarray(0, -1)).syntax(mark) }
}

/** The body of a Messages request. */
export function anthropicBody(
  request: ModelRequest,
  history: History,
  settings: Settings,
  { cache = true }: CacheOptions,
): Uint8Array {
  const { tools: more, tool_choice, output_config, max_tokens, ...params } = settings.params
  const points = cache && !params.cache_control ? cachePoints(cache) : undefined
  const body = new JsonBody()
  const writeList = (name: string, items: Uint8Array[]): void => {
    const last = items.pop()
    if (!last) return
    body.syntax(`"${name}":[`)
    for (const bytes of items) body.items(bytes)
    if (points) points.write(body, last)
    else body.items(last)
    body.syntax('],')
  }
  const tools = request.tools.map(toolBytes)
  if (Array.isArray(more) && more.length > 0) tools.push(itemBytes(more))
  const choice = tools.length === 0 ? undefined : request.toolChoice === 'none' ? { type: 'none' } : tool_choice
  const system = systemOf(request)
  writeList('tools', tools)
  writeList('system', system ? [itemBytes([{ type: 'text', text: system }])] : [])
  writeTurns(body, history.pieces, points)
  const schema = nativeSchema(request, settings, claudeVersion(settings.modelId) >= 4.5)
  const limit = outputLimit(request, (max_tokens as number | undefined) ?? settings.maxOutputTokens) as number
  return body.end({
    model: settings.modelId,
    stream: true,
    max_tokens: aboveBudget(limit, thinkingBudget(params.thinking)),
    temperature: settings.temperature,
    tool_choice: choice,
    output_config: schema ? { format: { type: 'json_schema', schema }, ...(output_config as object) } : output_config,
    ...params,
    thinking: thinkingFor(params.thinking, history.pieces),
  })
}
