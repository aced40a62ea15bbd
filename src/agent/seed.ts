import { isAssistantPart } from '../context/repair.js'
import { AgentError } from '../protocol/errors.js'
import { toContent } from '../protocol/input.js'
import type { Message, MessageInput } from '../protocol/messages.js'
import { pairToolCalls } from '../protocol/pairing.js'
import { isRecord } from '../support/objects.js'
import { messageOf } from '../support/text.js'
import { toJson } from '../support/to-json.js'

/** Validates an imported history, and returns it in its stored form with a result for every call. */
export function toSeed(messages: readonly MessageInput[] | undefined): Message[] | undefined {
  const checked = messages?.map((message, index) => {
    try {
      return toMessage(message)
    } catch (cause) {
      throw new AgentError('invalid_config', `messages[${index}]: ${messageOf(cause)}`, { cause })
    }
  })
  return checked && [...pairToolCalls(checked, { keepOrphans: true })]
}

function toMessage(message: MessageInput): Message {
  const role: unknown = message?.role
  if (role === 'system') throw new Error('pass a system message as the systemPrompt option.')
  if (isRecord(message) && ('tool_calls' in message || 'tool_call_id' in message)) {
    throw new Error("convert an OpenAI history with fromOpenAIMessages() from 'loopwright/openai'.")
  }
  if (role === 'user' || (message?.role === 'tool' && typeof message.callId === 'string')) {
    return { ...message, content: toContent(message.content) } as Message
  }
  if (message?.role === 'assistant') {
    const { content } = message
    if (typeof content === 'string') return { role: 'assistant', content: toContent(content) } as Message
    if (Array.isArray(content) && content.every(isAssistantPart)) return toJson(message) as unknown as Message
  }
  throw new Error("expected { role: 'user' | 'assistant', content }, or a message as history() returns it.")
}
