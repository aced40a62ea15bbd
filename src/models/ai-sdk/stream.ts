import type { JsonObject } from '../../protocol/json.js'
import type { ProviderData } from '../../protocol/messages.js'
import type { Usage } from '../../protocol/usage.js'
import { httpStatusOf } from '../../support/failures.js'
import { replaceNumbers } from '../../tools/exact-json.js'
import { endingOf } from '../shared/endings.js'
import { ProviderFailure } from '../shared/failure.js'
import { parseArguments } from '../shared/open-call.js'
import { readableOutput, waitsForClient } from '../shared/provider-tools.js'
import type { Block, Reply, ReportedSource } from '../shared/reply.js'
import { safeCause } from '../shared/secrets.js'
import { isGoogle } from './options.js'

type Metadata = Record<string, JsonObject | undefined>

interface SpecUsage {
  inputTokens?: number | { total?: number; cacheRead?: number; cacheWrite?: number }
  outputTokens?: number | { total?: number; reasoning?: number }
  totalTokens?: number
  reasoningTokens?: number
  cachedInputTokens?: number
  raw?: RawUsage
}

/** The counts of Anthropic and Bedrock that the specification has no field for. */
interface RawUsage {
  cache_creation?: { ephemeral_1h_input_tokens?: number }
  cacheDetails?: { ttl?: string; inputTokens?: number }[]
  server_tool_use?: { web_search_requests?: number }
}

/** Version 2 has these only in the metadata. */
const rawUsageOf = ({ usage, providerMetadata }: StreamPart): RawUsage =>
  usage?.raw ?? (providerMetadata?.anthropic?.usage as RawUsage | undefined) ?? {}

/** A part of a language model's stream, in versions 2 to 4 of the specification. */
export interface StreamPart {
  type: string
  id?: string
  delta?: string
  toolCallId?: string
  toolName?: string
  input?: string
  providerExecuted?: boolean
  result?: unknown
  isError?: boolean
  /** A result that a later one replaces. */
  preliminary?: boolean
  url?: string
  title?: string
  providerMetadata?: Metadata
  finishReason?: string | { unified: string; raw?: string }
  usage?: SpecUsage
  error?: unknown
}

/** Newer versions of Anthropic's provider put the quotation from a web page only in the metadata of the text. */
function sourcesIn({ type, url, title, providerMetadata }: StreamPart): ReportedSource[] {
  const { citedText, citations } = providerMetadata?.anthropic ?? {}
  if (type === 'source') return [{ url, title, citedText }]
  const ofPages = Array.isArray(citations) ? (citations as JsonObject[]).filter(({ url }) => url) : []
  return ofPages.map(({ url, title, cited_text }) => ({ url, title, citedText: cited_text }))
}

/** OpenAI's provider names such a call `mcp.NAME`, and Anthropic's marks it in its metadata. */
const isMcpCall = ({ toolName, providerMetadata }: StreamPart): boolean =>
  /^mcp\b/.test(toolName ?? '') || providerMetadata?.anthropic?.type === 'mcp-tool-use'

/** Replaces each number that rounding could have produced with a note. The result is then not JSON, so the call cannot run. */
function withoutRoundedNumbers(json: string): string {
  const note = '<a number with too many digits: send it as a string>'
  // A short number such as 6e23 is not one: rounding leaves 16 or 17 digits.
  const isRounded = (text: string): boolean => text.length >= 16 && Math.abs(Number(text)) > Number.MAX_SAFE_INTEGER
  return replaceNumbers(json, (text) => (isRounded(text) ? note : text))
}

function toUsage({ usage = {}, providerMetadata: metadata }: StreamPart, provider: string): Partial<Usage> {
  const {
    inputTokens: input = 0,
    outputTokens: output = 0,
    totalTokens = 0,
    cachedInputTokens: cacheReadTokens = 0,
  } = usage
  if (typeof input === 'object' && typeof output === 'object') {
    return {
      inputTokens: input.total || 0,
      outputTokens: output.total || 0,
      cacheReadTokens: input.cacheRead || 0,
      cacheWriteTokens: input.cacheWrite || 0,
      reasoningTokens: output.reasoning || 0,
    }
  }
  // In version 2, each provider counts tokens in its own way.
  const written =
    metadata?.anthropic?.cacheCreationInputTokens ?? (metadata?.bedrock?.usage as JsonObject)?.cacheWriteInputTokens
  const cacheWriteTokens = Number(written) || 0
  const inputTokens =
    (Number(input) || 0) + (/anthropic|bedrock/.test(provider) ? cacheReadTokens + cacheWriteTokens : 0)
  const outputTokens = Math.max(Number(output) || 0, totalTokens - inputTokens || 0)
  return { inputTokens, outputTokens, cacheReadTokens, cacheWriteTokens, reasoningTokens: usage.reasoningTokens || 0 }
}

/** The searches that Gemini reports in its last part. It bills each query from version 3 on, and before that each request. */
function groundingSearches({ providerMetadata: metadata }: StreamPart, modelId: string): number | undefined {
  const grounding = (metadata?.google ?? metadata?.vertex)?.groundingMetadata as { webSearchQueries?: string[] } | null
  const queries = grounding?.webSearchQueries?.length
  if (!queries) return undefined
  return /gemini-[12]/.test(modelId) ? 1 : queries
}

/** Reads the stream of an AI SDK model into a reply. */
export function aiSdkParser(reply: Reply, provider: string): (part: StreamPart) => void {
  const blocks = new Map<string, Block>()

  const sources = new Map<string, ReportedSource>()
  let searches = 0
  /** What the reply asks of the client. */
  let awaited: string | undefined

  /** The part in the form that a prompt takes, as plain JSON, if it can be sent back. */
  function replayable(part: StreamPart, fields: object): ProviderData | undefined {
    const { type, toolCallId, toolName, providerMetadata } = part
    const json = JSON.stringify({ type, toolCallId, toolName, providerOptions: providerMetadata, ...fields })
    reply.count(json.length)
    // Google's provider would send code execution back as a function call with no response, which Gemini refuses.
    const isServerCall = Object.values(providerMetadata ?? {}).some((own) => own?.serverToolCallId)
    return isGoogle(provider) && !isServerCall ? undefined : { aiSdkPart: JSON.parse(json) }
  }

  function providerCall(part: StreamPart): void {
    const { input } = parseArguments(part.input ?? '')
    const providerData = replayable(part, { input, providerExecuted: true })
    const [id, name] = [String(part.toolCallId), String(part.toolName)]
    reply.resolve(reply.open('reasoning'), [{ type: 'providerCall', id, name, input, providerData }])
  }

  function providerResult(part: StreamPart): void {
    const { toolCallId, toolName = '', result, isError } = part
    // OpenAI's provider makes up this result for a call that only the client could run.
    if ((result as { type?: string } | null)?.type === 'computer_use_tool_result') awaited = 'computer_call'
    const action = (result as { action?: { type?: string } } | null)?.action?.type ?? 'search'
    if (/web_?search/i.test(toolName) && action === 'search' && !isError) searches++
    const providerData = replayable(part, { output: { type: isError ? 'error-json' : 'json', value: result ?? null } })
    const outcome = { output: readableOutput(result), ...(isError && { isError }), providerData }
    reply.resolve(reply.open('reasoning'), [{ type: 'providerResult', callId: String(toolCallId), ...outcome }])
  }

  function call(part: StreamPart): void {
    const call = reply.openCall(part.toolCallId, part.toolName)
    // Gemini's providers have parsed the arguments and written them again, so a large number is already rounded.
    const isRewritten = isGoogle(provider) || reply.modelId.includes('gemini')
    reply.write(call, isRewritten ? withoutRoundedNumbers(part.input ?? '') : part.input)
    keep(call, part.providerMetadata)
  }

  function keep(block: Block, metadata: Metadata | undefined): void {
    if (!metadata) return
    const kept = { ...block.providerData?.aiSdk } as Metadata
    for (const name in metadata) kept[name] = { ...kept[name], ...metadata[name] }
    block.providerData = { aiSdk: JSON.parse(JSON.stringify(kept)) }
  }

  function extend(type: 'text' | 'reasoning', part: StreamPart): void {
    const key = type + part.id
    const block = blocks.get(key) ?? reply.open(type)
    if (part.type.endsWith('-end')) blocks.delete(key)
    else blocks.set(key, block)
    const phase = Object.values(part.providerMetadata ?? {}).find((fields) => fields?.phase)?.phase
    // Anthropic's provider passes on the summary of a compaction as text.
    const isSummary = part.providerMetadata?.anthropic?.type === 'compaction'
    if ((phase === 'commentary' || isSummary) && block.type === 'text') block.commentary = true
    reply.write(block, part.delta)
    keep(block, part.providerMetadata)
  }

  function noteSources(part: StreamPart): void {
    for (const source of sourcesIn(part)) {
      const json = JSON.stringify(source)
      reply.count(json.length)
      sources.set(json, source)
    }
  }

  /** Anthropic's provider reports a page when it is found, and again with the quotation when it is cited. */
  function citeSources(): void {
    const all = [...sources.values()]
    const quoted = new Set(all.filter(({ citedText }) => citedText).map(({ url }) => url))
    for (const source of all) if (source.citedText || !quoted.has(source.url)) reply.cite(source)
  }

  function finish(part: StreamPart): void {
    citeSources()
    const { finishReason: reason = '' } = part
    const { unified, raw } = typeof reason === 'string' ? { unified: reason, raw: undefined } : reason
    const { cache_creation, cacheDetails, server_tool_use } = rawUsageOf(part)
    reply.usage = {
      ...toUsage(part, provider),
      cacheWrite1hTokens:
        cache_creation?.ephemeral_1h_input_tokens ?? cacheDetails?.find(({ ttl }) => ttl === '1h')?.inputTokens,
      webSearches: groundingSearches(part, reply.modelId) ?? server_tool_use?.web_search_requests ?? searches,
    }
    if (awaited) throw waitsForClient(reply, awaited)
    // These two are what providers report for a stream that ended with no reason.
    const silent = typeof reason === 'string' ? unified === 'unknown' : unified === 'other' && !raw
    if (!silent) reply.finishReason = raw ?? unified
    // Providers say `other` for any reason that they do not know, and a filter's own reason may be any word.
    const isUnified = unified === 'content-filter' || (unified !== 'other' && endingOf(raw ?? '') === 'unknown')
    if (isUnified) reply.ending = endingOf(unified)
    reply.done = true
  }

  return (part) => {
    if (part.providerExecuted && part.toolName) reply.beginProviderCall(part.toolName, isMcpCall(part))
    if (part.type === 'source' || part.type === 'text-end') noteSources(part)
    if (part.type.startsWith('text-')) extend('text', part)
    else if (/^reasoning-(start|delta|end)$/.test(part.type)) extend('reasoning', part)
    else if (part.type === 'tool-input-delta') reply.count(part.delta?.length ?? 0)
    else if (part.type === 'tool-call') (part.providerExecuted ? providerCall : call)(part)
    else if (part.type === 'tool-result' && !part.preliminary) providerResult(part)
    else if (part.type === 'tool-approval-request') awaited = 'approval request'
    else if (part.type === 'finish') finish(part)
    else if (part.type === 'error') {
      const { error } = part
      if (/Parse|Validation|InvalidResponseData/.test(String((error as Error | undefined)?.name)))
        throw reply.broken('could not be read', safeCause(error))
      if (!(error instanceof Error)) throw new ProviderFailure(error)
      throw Object.assign(new ProviderFailure(error.message, httpStatusOf(error)), { cause: error })
    }
  }
}
