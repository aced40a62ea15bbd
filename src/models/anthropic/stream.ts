import type { JsonObject } from '../../protocol/json.js'
import type { ProviderCallPart, ProviderResultPart } from '../../protocol/messages.js'
import { ProviderFailure } from '../shared/failure.js'
import { interleaves } from '../shared/families.js'
import { parseArguments } from '../shared/open-call.js'
import { readableOutput } from '../shared/provider-tools.js'
import type { Block, Reply } from '../shared/reply.js'

interface AnthropicUsage {
  input_tokens?: number | null
  output_tokens?: number | null
  cache_read_input_tokens?: number | null
  cache_creation_input_tokens?: number | null
  cache_creation?: { ephemeral_1h_input_tokens?: number } | null
  server_tool_use?: { web_search_requests?: number } | null
  output_tokens_details?: { thinking_tokens?: number } | null
  iterations?: (AnthropicUsage & { type?: string })[] | null
}

type Citation = {
  type?: string
  url?: string
  source?: string
  title?: string | null
  document_title?: string | null
  cited_text?: string
}

interface WholeMessage {
  container?: JsonObject | null
  id?: string
  content?: ContentBlock[] | null
  stop_reason?: string | null
  usage?: AnthropicUsage
}

type ContentBlock = {
  type: string
  id?: string
  name?: string
  input?: JsonObject
  text?: string
  thinking?: string
  signature?: string
  data?: string
  citations?: Citation[] | null
  /** The provider's code that made a call. */
  caller?: { type?: string; tool_id?: string }
  tool_use_id?: string
  content?: JsonObject | JsonObject[] | string | null
  is_error?: boolean
}

/** One event of a Messages stream. */
export interface AnthropicEvent extends WholeMessage {
  type?: string
  index: number
  message?: WholeMessage
  content_block?: ContentBlock
  delta?: {
    type?: string
    text?: string
    thinking?: string
    signature?: string
    partial_json?: string
    citation?: Citation
    container?: JsonObject | null
    stop_reason?: string | null
  }
  error?: unknown
}

/** A block that is still streaming. What makes reasoning replayable is added only when the block is complete. */
interface OpenBlock {
  block: Block
  start: ContentBlock
  /** A signature, or the arguments of one of the provider's own tools. */
  opaque: string
}

/**
 * The blocks that no longer count once a model has declined midway and the server's fallback model has taken over.
 * A call that already has its result stays.
 */
const WITHDRAWN_BY_FALLBACK = /(tool_use|thinking|connector_text)$/

/** The part for a whole block, if it belongs to one of the provider's own tools. */
function providerPartOf(block: ContentBlock): ProviderCallPart | ProviderResultPart | undefined {
  const { type, id, name, input = {}, tool_use_id: callId, content } = block
  const providerData = { anthropic: { block } }
  if (type.endsWith('_tool_use'))
    return { type: 'providerCall', id: String(id), name: String(name), input, providerData }
  if (!callId) return undefined
  const failed = block.is_error || String((content as JsonObject | undefined)?.type).endsWith('_error')
  return {
    type: 'providerResult',
    callId,
    output: readableOutput(content),
    ...(failed && { isError: true }),
    providerData,
  }
}

/** Reads the events of one Messages stream into a reply. Blocks of other kinds, such as a compaction, are kept as reasoning. */
export function anthropicParser(reply: Reply): (event: AnthropicEvent) => void {
  const open = new Map<number, OpenBlock>()
  const counts: AnthropicUsage = {}
  let provisional: OpenBlock[] = []
  let stopReason: string | undefined
  let started: WholeMessage | undefined
  let container: JsonObject | null | undefined
  /** The latest part that is not reasoning, which will carry the container. */
  let carrier: Pick<Block, 'providerData'> | undefined

  function count(usage: AnthropicUsage | undefined): void {
    if (!usage) return
    // Counts are running totals, so a later one replaces an earlier one. Gateways send zeros for those that they omit.
    const hasInput = usage.input_tokens || usage.cache_read_input_tokens || usage.cache_creation_input_tokens
    const given = Object.entries(usage).filter(([, value]) => (hasInput ? value !== null : value))
    Object.assign(counts, Object.fromEntries(given))
    // They leave out what the provider's own compaction used.
    const passes = [counts, ...(counts.iterations ?? []).filter(({ type }) => type === 'compaction')]
    const sum = (name: keyof AnthropicUsage & `${string}_tokens`): number =>
      passes.reduce((total, pass) => total + (pass[name] || 0), 0)
    const cacheReadTokens = sum('cache_read_input_tokens')
    const cacheWriteTokens = sum('cache_creation_input_tokens')
    reply.usage = {
      inputTokens: sum('input_tokens') + cacheReadTokens + cacheWriteTokens,
      outputTokens: sum('output_tokens'),
      cacheReadTokens,
      cacheWriteTokens,
      reasoningTokens: counts.output_tokens_details?.thinking_tokens || 0,
      cacheWrite1hTokens: counts.cache_creation?.ephemeral_1h_input_tokens,
      webSearches: counts.server_tool_use?.web_search_requests,
    }
  }

  function begin(index: number, start: ContentBlock): OpenBlock {
    const block =
      start.type === 'tool_use'
        ? reply.openCall(start.id, start.name)
        : reply.open(start.type === 'text' ? 'text' : 'reasoning')
    if (start.type?.endsWith('_tool_use')) reply.beginProviderCall(start.name, start.type === 'mcp_tool_use')
    const opened = { block, start, opaque: start.signature ?? '' }
    if (WITHDRAWN_BY_FALLBACK.test(start.type)) provisional.push(opened)
    else if (start.tool_use_id) provisional = provisional.filter((call) => call.start.id !== start.tool_use_id)
    else if (start.type === 'fallback') for (const declined of provisional.splice(0)) reply.withdraw(declined.block)
    reply.write(block, start.text ?? start.thinking)
    if (block.type === 'reasoning') reply.count(JSON.stringify(start).length)
    for (const citation of start.citations ?? []) cite(block, citation)
    if (block.type !== 'reasoning') carrier = block
    open.set(index, opened)
    return opened
  }

  function cite(block: Block, citation: Citation): void {
    const { url, source, title, document_title, cited_text: citedText } = citation
    reply.cite({ url: url ?? source, title: title ?? document_title, citedText }, block)
    // Other citations count documents by position, which changes when the context is compacted.
    if (citation.type !== 'web_search_result_location') return
    reply.count(JSON.stringify(citation).length)
    block.providerData ??= { anthropic: { citations: [] } }
    const kept = block.providerData.anthropic?.citations as Citation[]
    kept.push(citation)
  }

  function finishMessage(reason: string | null | undefined): void {
    reply.finishReason = reason ?? undefined
    if (container && carrier) carrier.providerData = { ...carrier.providerData, container }
  }

  function extend(index: number, delta: NonNullable<AnthropicEvent['delta']>): void {
    const opened =
      open.get(index) ?? (delta.text === undefined && !delta.citation ? undefined : begin(index, { type: 'text' }))
    if (!opened) throw reply.broken('continued a block that it had not begun')
    const { block } = opened
    if (delta.citation) {
      cite(block, delta.citation)
      return
    }
    if (delta.type === 'compaction_delta') {
      reply.count(JSON.stringify(delta).length)
      opened.start = { ...opened.start, ...delta, type: opened.start.type } as ContentBlock
      return
    }
    const opaque = block.type === 'reasoning' && (delta.signature ?? delta.partial_json)
    if (!opaque) {
      reply.write(block, block.type === 'call' ? delta.partial_json : (delta.text ?? delta.thinking))
      return
    }
    reply.count(opaque.length)
    opened.opaque += opaque
  }

  function end({ block, start, opaque }: OpenBlock): void {
    if (block.type === 'call') {
      // Some gateways send the arguments whole, at the start.
      if (!block.arguments && Object.keys(start.input ?? {}).length > 0) reply.write(block, JSON.stringify(start.input))
      if (start.caller?.tool_id) block.providerData = { anthropic: { caller: start.caller } }
    } else if (start.type === 'thinking') {
      // Servers of open models may sign nothing, and still need their thinking back.
      if (opaque || interleaves(reply.modelId)) block.providerData = { anthropic: { signature: opaque } }
    } else if (start.type === 'redacted_thinking') {
      if (start.data) block.providerData = { anthropic: { redacted: start.data } }
    } else if (block.type === 'reasoning') {
      const { input, unparsedInput } = parseArguments(opaque)
      // The output limit truncated the call, so the provider will never run it.
      if (unparsedInput !== undefined) return
      const whole = opaque ? { ...start, input: input as JsonObject } : start
      const part = providerPartOf(whole)
      if (part) reply.resolve(block, [part])
      else block.providerData = { anthropic: { block: whole } }
      carrier = part ?? carrier
    }
  }

  /** A message may come with its content, as when the provider's code calls a tool or a server does not stream. */
  function startMessage(message: WholeMessage): void {
    // If a gateway restarted the reply midway, the tool calls of both attempts would run.
    if (started && started.id !== message.id) throw reply.broken('began again in the middle')
    if (started) return
    started = message
    stopReason = message.stop_reason ?? undefined
    container = message.container
    count(message.usage)
    for (const block of message.content ?? []) end(begin(-1, block))
  }

  return (event) => {
    switch (event.type) {
      case 'content_block_delta':
        return extend(event.index, event.delta ?? {})
      case 'content_block_start':
        return void begin(event.index, event.content_block as ContentBlock)
      case 'content_block_stop': {
        const opened = open.get(event.index)
        open.delete(event.index)
        return opened && end(opened)
      }
      case 'message_start':
        return startMessage(event.message ?? {})
      case 'message':
        startMessage(event)
        return finishMessage(event.stop_reason)
      case 'message_delta':
        stopReason = event.delta?.stop_reason ?? stopReason
        container = event.delta?.container ?? container
        return count(event.usage)
      case 'message_stop':
        finishMessage(stopReason)
        reply.done = true
        return
      default:
        if (event.error) throw new ProviderFailure(event)
    }
  }
}
