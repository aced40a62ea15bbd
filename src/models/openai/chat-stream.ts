import type { JsonObject } from '../../protocol/json.js'
import type { ReasoningPart, TextPart } from '../../protocol/messages.js'
import { endingOf } from '../shared/endings.js'
import { ProviderFailure } from '../shared/failure.js'
import type { Block, Reply } from '../shared/reply.js'
import { CallAssembler, type CallDelta } from './chat-calls.js'
import { type Annotation, citeAll } from './fields.js'
import { toUsage, type WireUsage } from './usage.js'

/** Mistral and Databricks send content as a list, with the reasoning inside. */
type Content = string | { type?: string; text?: string; thinking?: Content; summary?: Content }[]

/** Claude's thinking, as LiteLLM passes it on. */
type ThinkingBlock = { type: string; thinking?: string; signature?: string }

interface Delta {
  content?: Content | null
  refusal?: string | null
  reasoning_content?: string | null
  reasoning?: string | null
  reasoning_text?: string | null
  thinking?: string | null
  annotations?: Annotation[] | null
  reasoning_details?: JsonObject[] | null
  thinking_blocks?: ThinkingBlock[] | null
  tool_calls?: CallDelta[] | null
  function_call?: CallDelta['function']
}

interface Choice {
  index?: number
  delta?: Delta | null
  /** In place of `delta`, from a server that does not stream. */
  message?: Delta | null
  finish_reason?: string | null
  /** The reason that OpenRouter got from the upstream provider. */
  native_finish_reason?: string | null
  usage?: WireUsage | null
  error?: unknown
}

interface Found {
  url?: string
  title?: string
  snippet?: string
}

/** One event of a Chat Completions stream, with what compatible servers add. */
export interface ChatChunk {
  object?: string
  choices?: Choice[] | null
  usage?: WireUsage | null
  /** Perplexity's sources, which it repeats in every chunk. */
  citations?: string[] | null
  search_results?: Found[] | null
  x_groq?: { usage?: WireUsage; error?: unknown }
  error?: unknown
}

/** Joins OpenRouter's fragments of one reasoning block, which it wants back whole. */
function addDetail(details: JsonObject[], next: JsonObject): void {
  const last = details.at(-1)
  const field = next.type === 'reasoning.text' ? 'text' : next.type === 'reasoning.summary' ? 'summary' : undefined
  if (!field || !last || last.type !== next.type || last.index !== next.index || last.signature) details.push(next)
  else details[details.length - 1] = { ...last, ...next, [field]: `${last[field] ?? ''}${next[field] ?? ''}` }
}

/** A reason such as `tool_calls` or `stop` gives way to another report that the reply was cut off, filtered or failed. */
function realReason(reason: string, other: string | null | undefined): string {
  if (!other || endingOf(reason) !== 'complete') return reason
  return ['complete', 'unknown'].includes(endingOf(other)) ? reason : other
}

/** Reads the events of one Chat Completions stream into a reply. */
export function chatParser(reply: Reply): (chunk: ChatChunk) => void {
  const calls = new CallAssembler(reply)
  const details: JsonObject[] = []
  let text: TextPart | ReasoningPart | undefined
  let reasoning: TextPart | ReasoningPart | undefined
  /** The text of the thinking block that is still open. */
  let unsigned = ''
  let streamed = false
  /** Groq has refused to take back its own `reasoning` field. */
  let isGroq = false
  const cited = new Set<unknown>()

  /** Reasoning can go back only in the field that it came in. With no provider data, that is `reasoning_content`. */
  function think(thought: string, field?: 'reasoning_content' | 'reasoning' | 'content'): Block {
    reasoning ??= reply.open('reasoning')
    if (details.length > 0) reasoning.providerData = { chat: { details } }
    else if (field !== 'reasoning_content') reasoning.providerData ??= { chat: field ? { field } : {} }
    reply.write(reasoning, thought)
    return reasoning
  }

  function say(content: Content | null | undefined, thinking = false): void {
    if (!content) return
    if (typeof content !== 'string')
      for (const { type, text, ...part } of content) {
        // Only Mistral's form, a list of parts under `thinking`, is sent back.
        if (Array.isArray(part.thinking)) think('', 'content')
        const inner = part.thinking ?? part.summary
        say(inner ?? text, thinking || !!inner || type === 'thinking' || type === 'reasoning')
      }
    else if (thinking) think(content)
    else {
      text ??= reply.open('text')
      reply.write(text, content)
    }
  }

  /** Reads reasoning that comes in blocks. Most servers repeat their text in a plain field. */
  function readBlocks(delta: Delta): void {
    const isRepeated = delta.reasoning || delta.reasoning_content
    for (const detail of delta.reasoning_details ?? []) {
      const thought = detail.text || detail.summary
      reply.count(String(thought || detail.data || detail.signature).length)
      addDetail(details, detail)
      think(!isRepeated && typeof thought === 'string' ? thought : '')
    }
    for (const block of delta.thinking_blocks ?? []) {
      reply.count(JSON.stringify(block).length)
      // The last fragment has the signature, and may repeat all of the text.
      const added = (block.signature && block.thinking === unsigned ? '' : block.thinking) ?? ''
      const part = think(isRepeated ? '' : added, 'reasoning_content')
      unsigned += added
      if (block.type === 'thinking' && !block.signature) continue
      part.providerData ??= { chat: { blocks: [] } }
      const signed = part.providerData.chat?.blocks as ThinkingBlock[] | undefined
      signed?.push(block.signature ? { ...block, thinking: unsigned } : block)
      unsigned = ''
    }
  }

  function read(delta: Delta): void {
    if (delta.reasoning_details || delta.thinking_blocks) readBlocks(delta)
    const thought = delta.reasoning || delta.reasoning_text || delta.thinking
    if (delta.reasoning_content) think(delta.reasoning_content, 'reasoning_content')
    else if (thought && typeof thought === 'string')
      think(thought, delta.reasoning && !isGroq ? 'reasoning' : undefined)
    say(delta.content)
    if (delta.annotations) citeAll(reply, delta.annotations)
    if (delta.refusal) {
      say(delta.refusal)
      reply.ending = 'refused'
    }
    if (delta.tool_calls) for (const call of delta.tool_calls) calls.add(call)
    else if (delta.function_call) calls.add({ function: delta.function_call })
  }

  function cite({ search_results, citations }: ChatChunk): void {
    for (const { url, title, snippet } of search_results ?? citations?.map((url) => ({ url }) as Found) ?? []) {
      if (!cited.has(url)) reply.cite({ url, title, citedText: snippet })
      cited.add(url)
    }
  }

  return (chunk) => {
    if (chunk.x_groq) isGroq = true
    if (chunk.search_results || chunk.citations) cite(chunk)
    const first = chunk.choices?.[0]
    const choice = first?.index ? chunk.choices?.find(({ index }) => !index) : first
    const usage = chunk.usage ?? chunk.x_groq?.usage ?? choice?.usage
    if (usage && (usage.prompt_tokens || usage.completion_tokens || !reply.usage)) reply.usage = toUsage(usage)
    const error = chunk.error || choice?.error || chunk.x_groq?.error || (chunk.object === 'error' && chunk)
    if (error) throw new ProviderFailure(error)
    if (!choice) return
    if (choice.delta) {
      streamed = true
      read(choice.delta)
    } else if (choice.message && !streamed) {
      read({ ...choice.message, tool_calls: choice.message.tool_calls?.map((call, index) => ({ ...call, index })) })
    }
    const reason = choice.finish_reason && realReason(choice.finish_reason, choice.native_finish_reason)
    // Servers may send a finish reason again with the usage. It must not overwrite one that says more.
    if (reason && (!reply.finishReason || reason !== 'stop'))
      reply.finishReason = realReason(reason, reply.finishReason)
  }
}
