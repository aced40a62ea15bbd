import { crc32 } from 'node:zlib'
import { checkCacheTtls, checkClaude, claudeView, signThinking } from './claude.js'
import {
  checkSchemaRoot,
  demand,
  halves,
  hasText,
  isBase64,
  isObject,
  isUnique,
  matches,
  NAME,
  Refusal,
} from './rules.js'
import type { Failure, Protocol, Wire } from './types.js'

const CACHES_FOR_AN_HOUR = /claude-((opus|sonnet|haiku|fable|mythos)-5|(sonnet|opus)-4-[5-8]|haiku-4-5)/
const CACHES = /claude-(3-7-sonnet|3-5-haiku|(sonnet|opus)-4)|nova-(micro|lite|pro|premier|2-lite)/
const STOPS: Record<string, string> = {
  length: 'max_tokens',
  refusal: 'guardrail_intervened',
  filter: 'content_filtered',
  overflow: 'model_context_window_exceeded',
}
const ERRORS: Record<Failure, [number, string, string]> = {
  auth: [403, 'UnrecognizedClientException', 'The security token included in the request is invalid.'],
  access: [403, 'AccessDeniedException', "You don't have access to the model with the specified model ID."],
  model: [400, 'ValidationException', 'The provided model identifier is invalid.'],
  quota: [400, 'ServiceQuotaExceededException', 'Your request exceeds the service quota for your account.'],
  throttled: [429, 'ThrottlingException', 'Too many tokens, please wait before trying again.'],
  overflow: [400, 'ValidationException', 'Input is too long for requested model.'],
  invalid: [400, 'ValidationException', 'Invalid value.'],
  outage: [503, 'ServiceUnavailableException', 'Bedrock is unable to process your request.'],
}

const modelOf = (path: string): string => decodeURIComponent(path.split('/').at(-2)!)
const pick = (blocks: Wire[] | undefined, kind: string): Wire[] => blocks?.flatMap((block) => block[kind] ?? []) ?? []

function uint(value: number, bytes: number): Buffer {
  const buffer = Buffer.alloc(bytes)
  buffer.writeUIntBE(value, 0, bytes)
  return buffer
}

/** One binary message of an AWS event stream. */
function frame(event: Wire): Buffer {
  const [type, payload] = Object.entries(event)[0]!
  const kind = type.endsWith('Exception') ? 'exception' : 'event'
  const fields = { ':message-type': kind, [`:${kind}-type`]: type, ':content-type': 'application/json' }
  const headers = Buffer.concat(
    Object.entries(fields).flatMap(([name, value]) => [
      uint(name.length, 1),
      Buffer.from(name),
      uint(7, 1),
      uint(value.length, 2),
      Buffer.from(value),
    ]),
  )
  const body = Buffer.from(JSON.stringify(payload))
  const prelude = Buffer.concat([uint(headers.length + body.length + 16, 4), uint(headers.length, 4)])
  const message = Buffer.concat([prelude, uint(crc32(prelude), 4), headers, body])
  return Buffer.concat([message, uint(crc32(message), 4)])
}

function toClaudeBlocks(blocks: Wire[] = []): Wire[] {
  return blocks.flatMap((block): Wire => {
    const { toolUse, toolResult, reasoningContent } = block
    if (block.cachePoint) return []
    if (toolUse) return { type: 'tool_use', id: toolUse.toolUseId, name: toolUse.name, input: toolUse.input }
    if (toolResult) {
      const content = toClaudeBlocks(toolResult.content)
      return {
        type: 'tool_result',
        tool_use_id: toolResult.toolUseId,
        content,
        is_error: toolResult.status === 'error',
      }
    }
    if (reasoningContent) {
      const { reasoningText, redactedContent } = reasoningContent
      if (!reasoningText) return { type: 'redacted_thinking', data: redactedContent }
      return { type: 'thinking', thinking: reasoningText.text, signature: reasoningText.signature }
    }
    const type = block.image ? 'image' : 'document'
    const source = block[type]?.source
    if (source)
      return { type, source: { type: 'bedrock', data: source.bytes ?? source.s3Location?.uri ?? source.text } }
    return { type: 'text', text: block.text ?? block.guardContent?.text?.text ?? JSON.stringify(block.json) }
  })
}

function toClaude(body: Wire, model: string): Wire {
  const choice = Object.keys(body.toolConfig?.toolChoice ?? {})[0]
  return {
    model,
    system: toClaudeBlocks(body.system),
    messages: body.messages.map(({ role, content }: Wire) => ({ role, content: toClaudeBlocks(content) })),
    tools: pick(body.toolConfig?.tools, 'toolSpec').map(({ inputSchema, ...tool }) => ({
      ...tool,
      input_schema: inputSchema.json,
    })),
    tool_choice: choice && { type: choice },
    max_tokens: body.inferenceConfig?.maxTokens ?? Infinity,
    thinking: body.additionalModelRequestFields?.thinking,
  }
}

function checkBlock(block: Wire, role: string, model: string): void {
  const { image, document, toolUse, toolResult } = block
  const claudeOrNova = /claude|nova/.test(model)
  demand(Object.keys(block).length === 1, 'A ContentBlock must set exactly one key')
  if ('text' in block) demand(hasText(block.text), 'The text field in the ContentBlock object is blank')
  if ('json' in block) demand(isObject(block.json), 'The value at toolResult.content.json must be a json object')
  if (block.reasoningContent) demand(role === 'assistant', 'User messages cannot contain reasoning content')
  if (block.reasoningContent) demand(!/llama|mistral|nova-(micro|lite|pro)/.test(model), 'No reasoning content here')
  if (image || document) {
    const { bytes, s3Location, text } = (image ?? document).source
    demand(role === 'user', 'Images and documents are only allowed in user messages')
    demand(isBase64(bytes) || matches(/^s3:\/\//, s3Location?.uri) || text, 'source: must be bytes or an S3 location')
    const isExempt = /^(pdf .*claude-[a-z]+-[4-9]|(pdf|docx) .*nova)/.test(`${document?.format} ${model}`)
    demand(
      isExempt || (bytes?.length ?? 0) * 0.75 <= (image ? 3.75 : 4.5) * 2 ** 20,
      'The image or document is too large',
    )
  }
  if (image) demand(matches(/^(png|jpeg|gif|webp)$/, image.format), 'image.format: failed to satisfy constraint')
  if (document) {
    demand(
      matches(/^(pdf|csv|docx?|xlsx?|html|txt|md)$/, document.format),
      'document.format: failed to satisfy constraint',
    )
    demand(matches(/^(?!.*\s\s)[a-zA-Z0-9 ()[\]-]{1,200}$/, document.name), 'The document file name is invalid')
  }
  if (toolUse || toolResult)
    demand(matches(NAME, (toolUse ?? toolResult).toolUseId), 'toolUseId: failed to satisfy constraint')
  if (toolUse) {
    demand(role === 'assistant' && matches(NAME, toolUse.name), 'toolUse.name: failed to satisfy constraint')
    demand(isObject(toolUse.input), 'The value at toolUse.input must be a json object')
  }
  if (toolResult) {
    demand(claudeOrNova || !toolResult.status, "This model doesn't support the status field of toolResult")
    demand(
      claudeOrNova || pick(toolResult.content, 'image').length === 0,
      "This model doesn't support images in toolResult",
    )
    demand(toolResult.status !== 'error' || toolResult.content.length > 0, 'An error toolResult cannot be empty')
    for (const inner of toolResult.content) checkBlock(inner, role, model)
  }
}

function checkMessages({ messages, toolConfig }: Wire, model: string): void {
  demand(messages?.[0]?.role === 'user', 'A conversation must start with a user message')
  demand(messages.at(-1).role === 'user' || /claude|nova/.test(model), 'The last turn must be a user message')
  const documents: Wire[] = []
  let images = 0
  for (let index = 0; index <= messages.length; index++) {
    const { role, content } = messages[index] ?? {}
    const calls = pick(messages[index - 1]?.content, 'toolUse').map((call) => call.toolUseId)
    const results = pick(content, 'toolResult')
    demand(results.length <= calls.length, 'The number of toolResult blocks exceeds the number of toolUse blocks')
    demand(isUnique(calls), 'The toolUse blocks contain duplicate Ids')
    for (const id of calls)
      demand(
        results.some((result) => result.toolUseId === id),
        `Expected toolResult blocks for ${id}`,
      )
    demand(toolConfig || calls.length === 0, 'The toolConfig field must be defined when using toolUse and toolResult')
    if (!role) break
    demand(
      role === (index % 2 ? 'assistant' : 'user'),
      'A conversation must alternate between user and assistant roles',
    )
    demand(
      content.some((block: Wire) => !block.cachePoint),
      'The content field in the Message object is empty',
    )
    for (const block of content) checkBlock(block, role, model)
    for (const [at, { cachePoint }] of content.entries()) {
      demand(!cachePoint || (content[at - 1].document?.format ?? 'pdf') === 'pdf', 'A cachePoint follows a document')
    }
    const all = [...content, ...pick(results, 'content')]
    documents.push(...pick(all, 'document'))
    images += pick(all, 'image').length
    demand(images <= 20 && documents.length <= 5, 'Too many images or documents')
    demand(
      !pick(content, 'document').length || pick(content, 'text').length,
      'A text block must be included with a document',
    )
    const mixed = results.length > 0 && results.length < content.length
    demand(
      !mixed || !/llama|mistral/.test(model),
      'Conversation blocks and tool result blocks cannot be in the same turn',
    )
    const cachedResult = results.length > 0 && pick(content, 'cachePoint').length > 0
    demand(!cachedResult || !/nova/.test(model), 'extraneous key [cachePoint] is not permitted')
  }
  demand(isUnique(documents.map((document) => document.name)), "Messages can't contain duplicate document names")
}

function checkToolsAndCache({ toolConfig, system, messages }: Wire, model: string): void {
  const specs = pick(toolConfig?.tools, 'toolSpec')
  demand(!toolConfig || specs.length > 0, 'toolConfig.tools: must have length greater than or equal to 1')
  for (const spec of specs) {
    demand(matches(NAME, spec.name), 'toolSpec.name: failed to satisfy constraint')
    demand(spec.description !== '', 'toolSpec.description: must have length greater than or equal to 1')
    checkSchemaRoot(spec.inputSchema.json, [], spec.name)
  }
  const choice = Object.keys(toolConfig?.toolChoice ?? { auto: {} }).join()
  demand(/^(auto|any)$/.test(choice) || (choice === 'tool' && /claude|nova/.test(model)), 'toolChoice: not supported')
  const inTools = pick(toolConfig?.tools, 'cachePoint')
  const points = [...inTools, ...pick(system, 'cachePoint'), ...pick(pick(messages, 'content'), 'cachePoint')]
  const long = CACHES_FOR_AN_HOUR.test(model)
  demand(!points.length || long || CACHES.test(model), 'Your request did not allow prompt caching', 'access')
  demand(!inTools.length || !/nova/.test(model), 'extraneous key [cachePoint] is not permitted')
  for (const point of points)
    demand(point.type === 'default' && (long || !point.ttl), 'cachePoint: invalid type or ttl')
  checkCacheTtls(points.map((point) => point.ttl))
}

/** Amazon Bedrock ConverseStream. */
export const bedrock: Protocol = {
  path: /^\/model\/[^/]+\/converse(?:-stream)?$/,
  contentType: 'application/vnd.amazon.eventstream',
  frame,
  isEnding: (event) => !!event.messageStop,
  overflow: () => ERRORS.overflow[2],
  view: (body, path) => ({
    ...claudeView(toClaude(body, modelOf(path))),
    maxOutputTokens: body.inferenceConfig?.maxTokens,
  }),
  errorEvent: (failure) => ({
    [failure === 'throttled' ? 'throttlingException' : 'modelStreamErrorException']: { message: ERRORS[failure][2] },
  }),

  error(failure, message) {
    const [status, type, usual] = ERRORS[failure]
    return { status, headers: { 'x-amzn-errortype': type }, body: { message: message ?? usual } }
  },

  check({ body, path }, ledger) {
    const model = modelOf(path)
    for (const block of body.system ?? []) checkBlock(block, 'system', model)
    checkMessages(body, model)
    checkToolsAndCache(body, model)
    if (!/claude/.test(model)) return
    try {
      checkClaude(toClaude(body, model), String(body.additionalModelRequestFields?.anthropic_beta), ledger)
    } catch (error) {
      throw new Refusal(`The model returned the following errors: ${(error as Error).message}`)
    }
  },

  events(reply, { body, model }, ledger) {
    const { text, toolCalls, stop, usage } = reply
    const events: Wire[] = [{ messageStart: { role: 'assistant' } }]
    let contentBlockIndex = 0
    const add = (deltas: Wire[], start?: Wire): void => {
      if (start) events.push({ contentBlockStart: { contentBlockIndex, start } })
      for (const delta of deltas) events.push({ contentBlockDelta: { contentBlockIndex, delta } })
      events.push({ contentBlockStop: { contentBlockIndex: contentBlockIndex++ } })
    }
    const ids = toolCalls.map((call) => call.id ?? `tooluse_${ledger.nextId()}`)
    const thoughts = /llama|mistral|nova-(micro|lite|pro)/.test(model) ? { ...reply, reasoning: [] } : reply
    for (const { thinking, signature, data } of signThinking(thoughts, ids, toClaude(body, model), ledger)) {
      const signed = /claude/.test(model) ? [{ signature }] : []
      const deltas = data
        ? [{ redactedContent: data }]
        : [...halves(thinking).map((piece) => ({ text: piece })), ...signed]
      add(deltas.map((reasoningContent) => ({ reasoningContent })))
    }
    if (text.length > 0) add(text.map((piece) => ({ text: piece })))
    for (const [position, call] of toolCalls.entries()) {
      const deltas = halves(call.arguments).map((input) => ({ toolUse: { input } }))
      add(deltas, { toolUse: { toolUseId: ids[position], name: call.name } })
    }
    const stopReason = stop ? (STOPS[stop] ?? stop) : toolCalls.length ? 'tool_use' : 'end_turn'
    const counts = {
      inputTokens: usage.inputTokens - usage.cacheReadTokens - usage.cacheWriteTokens,
      outputTokens: usage.outputTokens,
      totalTokens: usage.inputTokens + usage.outputTokens,
      cacheReadInputTokens: usage.cacheReadTokens,
      cacheWriteInputTokens: usage.cacheWriteTokens,
    }
    return [...events, { messageStop: { stopReason } }, { metadata: { usage: counts, metrics: { latencyMs: 1 } } }]
  },
}
