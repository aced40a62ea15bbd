import type { AssistantPart, ContentPart, MediaPart, Message, ReasoningPart } from '../../protocol/messages.js'
import type { ModelRequest, ToolDefinition } from '../../protocol/model.js'
import { memoize } from '../../support/memo.js'
import { nativeSchema, outputLimit, type Settings, systemOf } from '../shared/base.js'
import { isBlank, legalId, legalName, mediaTypeOf, objectInput, sendableContent, textPart } from '../shared/content.js'
import { aboveBudget, bindsThinking, claudeVersion, thinkingBudget } from '../shared/families.js'
import type { Dialect, History, Piece } from '../shared/history.js'
import { itemBytes, JsonBody, toJson } from '../shared/json.js'
import { type CacheOptions, type CachePoints, replayedParts, thinkingFor, writeTurns } from '../shared/turns.js'

const FORMATS = new Map([
  ...['png', 'jpeg', 'gif', 'webp'].map((format) => [`image image/${format}`, format] as const),
  ['document application/pdf', 'pdf'],
  ['document application/msword', 'doc'],
  ['document application/vnd.openxmlformats-officedocument.wordprocessingml.document', 'docx'],
  ['document application/vnd.ms-excel', 'xls'],
  ['document application/vnd.openxmlformats-officedocument.spreadsheetml.sheet', 'xlsx'],
])
/** What one message may hold: how many, and how long each may be in base64 (3.75 MB and 4.5 MB). */
const MEDIA_LIMITS = {
  image: { count: 20, characters: 5 * 1024 * 1024 },
  document: { count: 5, characters: 6 * 1024 * 1024 },
}

/** The media that precede a message: images and documents in its own turn, and documents in the whole request. */
interface Tally {
  image: number
  document: number
  named: number
}

const isMedia = (part: ContentPart | AssistantPart): part is MediaPart & { type: 'image' | 'document' } =>
  part.type === 'image' || part.type === 'document'

function formatOf(part: MediaPart): string | undefined {
  const extension = /\.(\w+)$/
    .exec(part.url ?? '')?.[1]
    ?.toLowerCase()
    .replace('jpg', 'jpeg')
  return FORMATS.get(
    `${part.type} ${mediaTypeOf(part) || `${part.type === 'image' ? 'image' : 'application'}/${extension}`}`,
  )
}

function contentBlock(part: ContentPart, tally: Tally): object {
  if (part.type === 'text') return { text: part.text }
  const media = { format: formatOf(part), source: part.data ? { bytes: part.data } : { s3Location: { uri: part.url } } }
  if (part.type === 'image') return { image: media }
  // A name takes few characters, and must be unique in the request.
  const name = (part.name ?? '')
    .replace(/[^a-z\d()[\]-]+/gi, ' ')
    .slice(0, 100)
    .trim()
  return { document: { ...media, name: `${name || 'document'} (${++tally.named})` } }
}

function replyBlock(part: AssistantPart): object {
  if (part.type === 'text') return { text: part.text }
  if (part.type === 'toolCall')
    return { toolUse: { toolUseId: legalId(part.id), name: legalName(part.name), input: objectInput(part) } }
  const { signature, redacted } = part.providerData?.bedrock ?? {}
  return {
    reasoningContent: redacted
      ? { redactedContent: redacted }
      : { reasoningText: { text: (part as ReasoningPart).text, signature } },
  }
}

/** How a model behind the Converse API wants its history. */
export function bedrockDialect({ modelId, media }: Settings): Dialect {
  // Only these take media and a status in a result, or a result and text in one message.
  const rich = /claude|nova/.test(modelId)
  const tally: Tally = { image: 0, document: 0, named: 0 }
  let tallied = 0

  function tallyOf(before: readonly Piece[]): string {
    for (; tallied < before.length; tallied++) {
      const { message } = before[tallied] as Piece
      if (message.role === 'assistant') tally.image = tally.document = 0
      for (const part of message.content) {
        if (isMedia(part) && fits(part)) tally[part.type]++
        if (part.type === 'document') tally.named++
      }
    }
    return JSON.stringify(tally)
  }

  function fits(part: MediaPart): part is MediaPart & { type: 'image' | 'document' } {
    if (!isMedia(part)) return false
    const reachable = part.data ? part.data.length <= MEDIA_LIMITS[part.type].characters : part.url?.startsWith('s3://')
    return Boolean(media && reachable && formatOf(part))
  }

  function encode(message: Message, replay: boolean, variant: string): unknown[] {
    if (message.role === 'assistant') return replayedParts(message, replay, 'bedrock').map(replyBlock)
    const used: Tally = variant ? JSON.parse(variant) : tally
    const parts = sendableContent(message, (part) => fits(part) && used[part.type]++ < MEDIA_LIMITS[part.type].count)
    if (parts.some(({ type }) => type === 'document') && !parts.some(({ type }) => type === 'text'))
      parts.unshift(textPart('(See the document.)'))
    if (message.role === 'user') return parts.map((part) => contentBlock(part, used))
    const content = parts.map((part) => contentBlock(part, used))
    return [
      {
        toolResult: {
          toolUseId: legalId(message.callId),
          content,
          status: rich && message.isError ? 'error' : undefined,
        },
      },
    ]
  }

  return {
    key: `bedrock ${media} ${rich}`,
    modelId,
    order: rich ? 'turns' : 'strict',
    mediaInResults: rich,
    bindsReasoning: bindsThinking(modelId),
    variant: (message, before) => (message.content.some(isMedia) ? tallyOf(before) : ''),
    encode,
  }
}

const toolBytes = memoize(({ name, description, inputSchema }: ToolDefinition) =>
  itemBytes([
    {
      toolSpec: {
        name,
        description: isBlank(description) ? undefined : description,
        inputSchema: { json: inputSchema },
      },
    },
  ]),
)

const PLACEHOLDER: ToolDefinition = {
  name: 'no_tools_available',
  description: 'Never call this. No tool can be used now: answer in text.',
  inputSchema: { type: 'object', properties: {} },
}

/** Bedrock refuses a history with calls in it unless some tool is listed. */
export function withSomeTool(request: ModelRequest): ModelRequest {
  const lacking =
    request.tools.length === 0 &&
    request.messages.some(({ content }) => content.some(({ type }) => type === 'toolCall'))
  return lacking ? { ...request, tools: [PLACEHOLDER] } : request
}

/** A cache point fails the request on a model that has no cache, so only known models get one unasked. */
function cachePointFor(modelId: string, cache: CacheOptions['cache']): Uint8Array | undefined {
  const version = claudeVersion(modelId)
  const known = version >= 4.5 || version === 3.7 || /nova-(micro|lite|pro|2-lite)/.test(modelId)
  const hourly = cache === '1h' && version !== 3.7 && !modelId.includes('nova')
  return (cache ?? known) ? itemBytes([{ cachePoint: { type: 'default', ttl: hourly ? '1h' : undefined } }]) : undefined
}

interface Params {
  toolConfig?: { tools?: unknown[]; toolChoice?: unknown }
  inferenceConfig?: object
  outputConfig?: object
  additionalModelRequestFields?: { thinking?: unknown }
}

/** The body of a ConverseStream request. It has no way to forbid calls, so `toolChoice` is left to the prompt. */
export function bedrockBody(
  request: ModelRequest,
  history: History,
  settings: Settings,
  { cache }: CacheOptions,
): Uint8Array {
  const {
    toolConfig,
    inferenceConfig,
    outputConfig,
    additionalModelRequestFields: fields,
    ...params
  } = settings.params as Params
  const point = cachePointFor(settings.modelId, cache)
  const nova = settings.modelId.includes('nova')
  const body = new JsonBody()
  const tools = request.tools.map(toolBytes)
  if (toolConfig?.tools?.length) tools.push(itemBytes(toolConfig.tools))
  const toolChoice = tools.length > 0 && request.toolChoice !== 'none' ? toolConfig?.toolChoice : undefined
  if (tools.length > 0) {
    body.syntax('"toolConfig":{')
    if (toolChoice) body.field('toolChoice', toolChoice)
    body.syntax('"tools":[')
    for (const bytes of tools) body.items(bytes)
    body.syntax(']},')
  }
  const system = systemOf(request)
  if (system) body.list('system', [itemBytes([{ text: system }]), ...(point ? [point] : [])])
  const points: CachePoints | undefined = point && {
    allows: (turn) => !nova || turn.every(({ message }) => message.role !== 'tool'),
    write: (into, bytes) => into.items(bytes).items(point),
  }
  writeTurns(body, history.pieces, points)
  const limit = outputLimit(request, settings.maxOutputTokens)
  const maxTokens = limit && aboveBudget(limit, thinkingBudget(fields?.thinking))
  const schema = nativeSchema(request, settings, false)
  const textFormat = schema && {
    type: 'json_schema',
    structure: { jsonSchema: { name: 'output', schema: toJson(schema) } },
  }
  return body.end({
    inferenceConfig: { maxTokens, temperature: settings.temperature, ...inferenceConfig },
    outputConfig: textFormat ? { textFormat, ...outputConfig } : outputConfig,
    additionalModelRequestFields: fields && { ...fields, thinking: thinkingFor(fields.thinking, history.pieces) },
    ...params,
  })
}
