import {
  checkImageUrl,
  checkOpenAISchema,
  demand,
  halves,
  isOpenAIReasoner,
  isUnique,
  matches,
  NAME,
  onlyFields,
  openAIError,
  openAIOverflow,
  parseArguments,
  sourceOf,
} from './rules.js'
import type { Item, Ledger, Protocol, Wire } from './types.js'

// The model id says whose server this is: OpenAI, DeepSeek, Mistral and Gemini each add rules of their own.
const isOpenAI = (model: string): boolean => /^(gpt-\d|o\d)/.test(model)
const isMistral = (model: string): boolean => /^(mistral|magistral|devstral|codestral|ministral)/.test(model)
const isGemini3 = (model: string): boolean => /^gemini-3/.test(model)
const STOPS: Record<string, string> = {
  length: 'length',
  refusal: 'stop',
  filter: 'content_filter',
  overflow: 'model_context_window_exceeded',
}

const partsOf = (content: Wire): Wire[] =>
  typeof content === 'string' ? [{ type: 'text', text: content }] : (content ?? [])
const textOf = (content: Wire): string => partsOf(content).reduce((text, part) => text + (part.text ?? ''), '')

function checkOptions(body: Wire): void {
  const { model, tools } = body
  demand(body.stream === true, 'This mock only streams')
  demand(tools === undefined || tools.length > 0, "Invalid 'tools': empty array")
  demand(!tools || tools.length <= 128, "Invalid 'tools': array too long")
  for (const name of ['tool_choice', 'parallel_tool_calls']) {
    demand(tools || body[name] === undefined, `'${name}' is only allowed when 'tools' are specified`)
  }
  for (const tool of tools ?? []) {
    demand(tool.type === 'function' && matches(NAME, tool.function.name), "Invalid 'tools[].function.name'")
    checkOpenAISchema(tool.function.parameters, tool.function.strict, `function '${tool.function.name}'`)
  }
  demand([body.stop ?? []].flat().length <= 4, "Invalid 'stop': array too long")
  const format = body.response_format?.json_schema
  if (format) {
    demand(!/^deepseek/.test(model), 'This response_format type is unavailable now')
    demand(matches(NAME, format.name), "Invalid 'response_format.json_schema.name'")
    checkOpenAISchema(format.schema, format.strict, 'response_format')
  }
  if (isMistral(model))
    demand(!('max_completion_tokens' in body), 'max_completion_tokens: Extra inputs are not permitted')
  if (!isOpenAIReasoner(model)) return
  demand(!('max_tokens' in body), "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
  if ((body.reasoning_effort ?? 'none') === 'none') return
  demand(!tools || !/^gpt-(5\.[4-9]|6)/.test(model), 'Function tools with reasoning_effort: use /v1/responses instead')
  demand((body.temperature ?? 1) === 1 && !('top_p' in body), "Unsupported value: 'temperature'")
}

function checkUserPart(part: Wire): void {
  if (part.type === 'document_url') demand(matches(/^data:application\/pdf;/, part.document_url), 'Invalid document')
  else if (part.type === 'text') demand(typeof part.text === 'string', 'text must be a string')
  else if (part.type === 'image_url') checkImageUrl(part.image_url?.url)
  else if (part.type === 'input_audio') demand(matches(/^(wav|mp3)$/, part.input_audio.format), 'Invalid audio format')
  else if (part.type === 'video_url') demand(matches(/^(data:video|http)/, part.video_url.url), 'Invalid video URL')
  else {
    demand(part.type === 'file', `Invalid content type: '${part.type}'`)
    demand(
      matches(/^data:application\/pdf;base64,./, part.file.file_data),
      'Invalid file data: expected a PDF data URL',
    )
    demand(part.file.filename, "Missing required parameter: 'file.filename'")
  }
}

function checkAssistant(message: Wire, model: string, inLiveTurn: boolean, ledger: Ledger): void {
  const calls = message.tool_calls
  demand(calls || (message.content ?? null) !== null, 'An assistant message needs content or tool_calls')
  if (isMistral(model)) demand(calls || textOf(message.content), 'Assistant message must have content or tool_calls')
  if (isMistral(model)) onlyFields(message, 'role content tool_calls refusal name', 'assistant')
  if (/^deepseek-(v4|flash)/.test(model) || (calls && model === 'deepseek-reasoner')) {
    demand(typeof message.reasoning_content === 'string', 'The `reasoning_content` must be passed back')
  }
  if (!calls) return
  demand(calls.length > 0, "Invalid 'tool_calls': empty array")
  demand(isUnique(calls.map((call: Wire) => call.id)), 'Duplicate tool call id')
  for (const call of calls) {
    demand(matches(/^.{1,40}$/s, call.id), "Invalid 'tool_calls[].id': expected a string with maximum length 40")
    demand(
      !isMistral(model) || /^[a-zA-Z0-9]{9}$/.test(call.id),
      'Tool call id must be a-z, A-Z, 0-9, with a length of 9',
    )
    demand(call.type === 'function' && matches(NAME, call.function.name), "Invalid 'tool_calls[].function.name'")
    if (isMistral(model)) onlyFields(call, 'id type function', 'tool_calls[]')
    parseArguments(call.function.arguments)
  }
  if (isGemini3(model) && inLiveTurn) {
    const signature = calls[0].extra_content?.google?.thought_signature
    const waived = /^(skip_thought_signature_validator|context_engineering_is_the_way_to_go)$/.test(signature)
    demand(signature, 'Function call is missing a thought_signature in functionCall parts')
    demand(waived || ledger.issued.has(signature), 'Corrupted thought signature')
  }
}

/** OpenAI Chat Completions, and the servers that copy it. */
export const chat: Protocol = {
  path: /\/chat\/completions(\?|$)/,
  contentType: 'text/event-stream',
  trailer: 'data: [DONE]\n\n',
  frame: (event) => `data: ${JSON.stringify(event)}\n\n`,
  isEnding: (event) => !!event.choices?.[0]?.finish_reason,
  error: openAIError,
  overflow: openAIOverflow,
  errorEvent: (failure) => openAIError(failure).body,

  check({ body }, ledger) {
    checkOptions(body)
    const { messages, model } = body
    demand(messages?.length > 0, "Invalid 'messages': empty array")
    const lastUser = messages.findLastIndex((message: Wire) => message.role === 'user')
    let open = new Set<string>()
    for (const [index, message] of messages.entries()) {
      if (message.role === 'tool') {
        demand(open.delete(message.tool_call_id), "A 'tool' message must be a response to a preceding tool call")
        demand((message.content ?? null) !== null, "A 'tool' message needs content")
        for (const part of partsOf(message.content)) demand(part.type === 'text', "A 'tool' message holds only text")
        continue
      }
      demand(open.size === 0, "'tool_calls' must be followed by tool messages responding to each 'tool_call_id'")
      if (message.role === 'assistant') {
        checkAssistant(message, model, index > lastUser, ledger)
        open = new Set(message.tool_calls?.map((call: Wire) => call.id))
        continue
      }
      demand(/^(user|system|developer)$/.test(message.role), `Invalid role: '${message.role}'`)
      demand(message.role !== 'developer' || isOpenAI(model), "Invalid role: 'developer'")
      demand(!isMistral(model) || messages[index - 1]?.role !== 'tool', "Unexpected role 'user' after role 'tool'")
      demand(partsOf(message.content).length > 0, "Invalid 'content': empty array")
      partsOf(message.content).forEach(checkUserPart)
    }
    demand(open.size === 0, "'tool_calls' must be followed by tool messages responding to each 'tool_call_id'")
    demand(!isMistral(model) || messages.at(-1).role !== 'assistant', 'Expected last role User or Tool')
  },

  view(body) {
    const items: Item[] = []
    let system = ''
    for (const message of body.messages) {
      const { role, content } = message
      if (role === 'system' || role === 'developer') system += textOf(content)
      else if (role === 'tool') items.push({ type: 'result', id: message.tool_call_id, text: textOf(content) })
      else {
        if (message.reasoning_content) items.push({ type: 'reasoning', text: message.reasoning_content })
        for (const part of partsOf(content)) {
          if (part.image_url) items.push({ type: 'image', source: sourceOf(part.image_url.url) })
          else if (part.document_url) items.push({ type: 'document', source: sourceOf(part.document_url) })
          else if (part.file) items.push({ type: 'document', source: sourceOf(part.file.file_data) })
          else if (part.text) items.push({ type: role, text: part.text })
        }
        for (const { id, function: call } of message.tool_calls ?? []) {
          items.push({ type: 'call', id, name: call.name, input: parseArguments(call.arguments) })
        }
      }
    }
    const tools = (body.tools ?? []).map((tool: Wire) => ({
      name: tool.function.name,
      schema: tool.function.parameters,
    }))
    const mayCall = tools.length > 0 && body.tool_choice !== 'none'
    const maxOutputTokens = body.max_completion_tokens ?? body.max_tokens
    return { model: body.model, system, items, tools, mayCall, maxOutputTokens }
  },

  events({ text, reasoning, toolCalls, stop, usage }, { body, model }, ledger) {
    const head = { id: `chatcmpl-${ledger.nextId()}`, object: 'chat.completion.chunk', created: 1, model }
    const chunk = (delta: Wire, finish_reason: string | null = null) => ({
      ...head,
      choices: [{ index: 0, delta, finish_reason }],
    })
    const events: Wire[] = [chunk({ role: 'assistant', content: '' })]
    for (const piece of reasoning.filter(Boolean)) {
      const content = [{ type: 'thinking', thinking: [{ type: 'text', text: piece }] }]
      events.push(chunk(isMistral(model) ? { content } : { reasoning_content: piece }))
    }
    for (const piece of text) events.push(chunk(stop === 'refusal' ? { refusal: piece } : { content: piece }))
    for (const [index, call] of toolCalls.entries()) {
      const id = call.id ?? (isMistral(model) ? ledger.nextId() : `call_${ledger.nextId()}`)
      const start: Wire = { index, id, type: 'function', function: { name: call.name, arguments: '' } }
      if (isGemini3(model) && index === 0) {
        start.extra_content = { google: { thought_signature: btoa(`thought ${id}`) } }
        ledger.issued.set(start.extra_content.google.thought_signature, {})
      }
      events.push(chunk({ tool_calls: [start] }))
      for (const piece of halves(call.arguments)) {
        events.push(chunk({ tool_calls: [{ index, function: { arguments: piece } }] }))
      }
    }
    events.push(chunk({}, stop ? (STOPS[stop] ?? stop) : toolCalls.length ? 'tool_calls' : 'stop'))
    if (!body.stream_options?.include_usage && !isMistral(model)) return events
    const counts = {
      prompt_tokens: usage.inputTokens,
      completion_tokens: usage.outputTokens,
      total_tokens: usage.inputTokens + usage.outputTokens,
      prompt_tokens_details: { cached_tokens: usage.cacheReadTokens, cache_write_tokens: usage.cacheWriteTokens },
      completion_tokens_details: { reasoning_tokens: usage.reasoningTokens },
    }
    return [...events, { ...head, choices: [], usage: counts }]
  },
}
