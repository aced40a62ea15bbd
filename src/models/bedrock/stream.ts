import type { JsonValue } from '../../protocol/json.js'
import { parseArguments } from '../shared/open-call.js'
import type { Block, Reply } from '../shared/reply.js'

/** The payload of one ConverseStream event. */
export interface BedrockEvent {
  contentBlockIndex?: number
  start?: {
    toolUse?: { toolUseId?: string; name?: string; type?: string }
    toolResult?: { toolUseId?: string; status?: string }
  }
  delta?: {
    text?: string
    toolUse?: { input?: string }
    toolResult?: { text?: string; json?: JsonValue }[]
    citation?: {
      title?: string
      source?: string
      sourceContent?: { text?: string }[]
      location?: { web?: { url?: string } }
    }
    reasoningContent?: { text?: string; signature?: string; redactedContent?: string }
  }
  stopReason?: string
  usage?: {
    inputTokens?: number
    outputTokens?: number
    cacheReadInputTokens?: number
    cacheWriteInputTokens?: number
    cacheDetails?: { ttl?: string; inputTokens?: number }[]
  }
}

/** A call to one of the provider's own tools, or its result, while it streams. */
interface ProviderBlock {
  start: NonNullable<BedrockEvent['start']>
  input: string
  output: JsonValue[]
}

/** Reads the events of one ConverseStream into a reply. */
export function bedrockParser(reply: Reply): (type: string, event: BedrockEvent) => void {
  const blocks = new Map<number, Block>()
  /** What makes a reasoning block replayable. It is attached only when the block is complete. */
  const proofs = new Map<Block, { signature: string; redacted: string }>()

  const providerBlocks = new Map<number, ProviderBlock>()

  function extendProviderBlock(block: ProviderBlock, delta: NonNullable<BedrockEvent['delta']>): void {
    reply.count(JSON.stringify(delta).length)
    block.input += delta.toolUse?.input ?? ''
    for (const { text, json } of delta.toolResult ?? []) block.output.push(text ?? json ?? null)
  }

  /** These parts have no provider data, so they are recorded but never sent back. */
  function endProviderBlock({ start: { toolUse, toolResult }, input, output }: ProviderBlock): void {
    const id = String((toolUse ?? toolResult)?.toolUseId)
    reply.resolve(reply.open('reasoning'), [
      toolUse
        ? { type: 'providerCall', id, name: String(toolUse.name), input: parseArguments(input).input }
        : { type: 'providerResult', callId: id, output, ...(toolResult?.status === 'error' && { isError: true }) },
    ])
  }

  // Text and reasoning have no start event, and some models give both the same index.
  function blockAt(index: number, type: 'text' | 'reasoning'): Block {
    let block = blocks.get(index)
    if (block?.type === type) return block
    end(block)
    block = reply.open(type)
    blocks.set(index, block)
    return block
  }

  function extend(
    index: number,
    { text, toolUse, citation, reasoningContent: reasoning }: NonNullable<BedrockEvent['delta']>,
  ): void {
    if (text) reply.write(blockAt(index, 'text'), text)
    if (citation) {
      const citedText = citation.sourceContent?.map((part) => part.text ?? '').join('')
      reply.cite(
        { url: citation.location?.web?.url ?? citation.source, title: citation.title, citedText },
        blocks.get(index),
      )
    }
    const call = toolUse && blocks.get(index)
    if (call?.type === 'call') reply.write(call, toolUse?.input)
    if (!reasoning) return
    const block = blockAt(index, 'reasoning')
    const { signature = '', redactedContent = '' } = reasoning
    reply.write(block, reasoning.text)
    if (!signature && !redactedContent) return
    reply.count(signature.length + redactedContent.length)
    const proof = proofs.get(block) ?? { signature: '', redacted: '' }
    proofs.set(block, { signature: proof.signature + signature, redacted: proof.redacted + atob(redactedContent) })
  }

  function end(block: Block | undefined): void {
    const proof = block && proofs.get(block)
    if (proof)
      block.providerData = {
        bedrock: proof.redacted ? { redacted: btoa(proof.redacted) } : { signature: proof.signature },
      }
  }

  return (type, { contentBlockIndex: index = 0, start, delta, stopReason, usage }) => {
    const providerBlock = providerBlocks.get(index)
    if (type === 'contentBlockDelta' && providerBlock) extendProviderBlock(providerBlock, delta ?? {})
    else if (type === 'contentBlockDelta') extend(index, delta ?? {})
    else if (start?.toolResult || start?.toolUse?.type === 'server_tool_use') {
      reply.count(JSON.stringify(start).length)
      providerBlocks.set(index, { start, input: '', output: [] })
    } else if (start?.toolUse) {
      end(blocks.get(index))
      blocks.set(index, reply.openCall(start.toolUse.toolUseId, start.toolUse.name))
    } else if (type === 'contentBlockStop') {
      end(blocks.get(index))
      blocks.delete(index)
      if (providerBlock) endProviderBlock(providerBlock)
      providerBlocks.delete(index)
    } else if (type === 'messageStop') reply.finishReason = stopReason
    else if (type === 'metadata' && usage) {
      const cacheReadTokens = usage.cacheReadInputTokens || 0
      const cacheWriteTokens = usage.cacheWriteInputTokens || 0
      const inputTokens = (usage.inputTokens || 0) + cacheReadTokens + cacheWriteTokens
      reply.usage = {
        inputTokens,
        outputTokens: usage.outputTokens || 0,
        cacheReadTokens,
        cacheWriteTokens,
        cacheWrite1hTokens: usage.cacheDetails?.find(({ ttl }) => ttl === '1h')?.inputTokens,
      }
    }
    reply.done = Boolean(reply.finishReason && reply.usage)
  }
}
