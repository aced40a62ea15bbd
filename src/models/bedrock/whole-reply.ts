import type { Reply } from '../shared/reply.js'
import { REPLY_LIMITS } from '../shared/reply-limits.js'
import { type Body, parseEvent, readReply } from '../shared/stream.js'

interface ContentBlock {
  text?: string
  toolUse?: { toolUseId?: string; name?: string; input?: unknown }
  reasoningContent?: { reasoningText?: object; redactedContent?: string }
}

interface ConverseResponse {
  output?: { message?: { content?: ContentBlock[] } }
  stopReason?: string
  usage?: object
}

/** Reads the JSON of a Converse response, and reports it as the events that ConverseStream would have sent. */
export async function readWholeReply<Event>(
  body: Body,
  reply: Reply,
  onEvent: (type: string, event: Event) => void,
): Promise<void> {
  const decoder = new TextDecoder()
  let json = ''
  await readReply(body, reply, (chunk) => {
    json += decoder.decode(chunk, { stream: true })
    if (json.length > REPLY_LIMITS.eventBytes) throw reply.tooLarge('eventBytes', 'bytes in one event')
  })
  let response: ConverseResponse
  try {
    response = parseEvent(json)
  } catch {
    throw reply.broken('could not be read')
  }

  const emit = (type: string, event: object): void => onEvent(type, event as Event)
  for (const [contentBlockIndex, block] of (response.output?.message?.content ?? []).entries()) {
    const { text, toolUse, reasoningContent: reasoning } = block
    if (toolUse) emit('contentBlockStart', { contentBlockIndex, start: { toolUse } })
    const delta = {
      text,
      toolUse: toolUse && { input: JSON.stringify(toolUse.input ?? {}) },
      reasoningContent: reasoning && { ...reasoning.reasoningText, redactedContent: reasoning.redactedContent },
    }
    emit('contentBlockDelta', { contentBlockIndex, delta })
    emit('contentBlockStop', { contentBlockIndex })
  }
  emit('messageStop', { stopReason: response.stopReason })
  emit('metadata', { usage: response.usage })
}
