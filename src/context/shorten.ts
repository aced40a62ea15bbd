import type { ContextRequest } from '../protocol/context.js'
import type { JsonValue } from '../protocol/json.js'
import { type AssistantPart, type Message, type ToolMessage, textOf, toolCallsOf } from '../protocol/messages.js'
import { excerpt } from '../support/text.js'
import { isNote, newestRoundAt, sizeOf } from './messages.js'
import { estimateMessage } from './tokens.js'

/** Room for an excerpt's marker and a few words. */
const LEAST_CHARS = 120
/** A changed reply loses its reasoning, which a smaller gain is not worth. */
const LEAST_GAIN_TOKENS = 30

/** The text of a user or tool message, with a mention of each image and document. */
export function plainText({ content }: Exclude<Message, { role: 'assistant' }>): string {
  if (content.length === 1 && content[0]?.type === 'text') return content[0].text
  return content.map((part) => (part.type === 'text' ? part.text : `[${part.type} left out]`)).join('\n')
}

/** The same message with only this text in it. */
export const withText = <Kind extends Message>(message: Kind, text: string): Kind => ({
  ...message,
  content: [{ type: 'text', text }],
})

/** A copy of a call's arguments with every long string made an excerpt. */
export function shortenInput(input: JsonValue, maxChars: number): JsonValue {
  return JSON.parse(
    JSON.stringify(input, (_key, value) => (typeof value === 'string' ? excerpt(value, maxChars) : value)),
  )
}

/** A message without its media, and with no text over `maxChars`. One that is already so is returned as it is. */
export function shorten(message: Message, maxChars: number): Message {
  if (message.role === 'assistant') {
    if (estimateMessage(message) <= LEAST_GAIN_TOKENS) return message
    const content = message.content.flatMap((part): AssistantPart[] => {
      if (part.type === 'toolCall') return [{ ...part, input: shortenInput(part.input, maxChars) }]
      return part.type === 'text' ? [{ type: 'text', text: excerpt(part.text, maxChars) }] : []
    })
    // With no `model`, adapters replay none of the signatures that went with the original.
    const shorter: Message = { role: 'assistant', content }
    return estimateMessage(message) - estimateMessage(shorter) > LEAST_GAIN_TOKENS ? shorter : message
  }
  const isText = message.content.every((part) => part.type === 'text')
  if (isText && textOf(message.content).length <= maxChars) return message
  return withText(
    message,
    excerpt(plainText(message), maxChars, message.role === 'tool' ? `; call id ${message.callId}` : ''),
  )
}

/** The largest whole number from `least` to `most` that passes a test, which smaller ones pass too; else `least`. */
export function largest(least: number, most: number, passes: (value: number) => boolean): number {
  while (least < most) {
    const middle = Math.ceil((least + most) / 2)
    if (passes(middle)) least = middle
    else most = middle - 1
  }
  return least
}

/**
 * Shortens a view that has nothing left to drop, the longest texts first. It spares what it can, in this order: the
 * current request (always), a summary, the newest round's calls, the text of replies, and media in results.
 */
export function squeeze(request: ContextRequest, maxTokens: number): readonly Message[] {
  const { messages, current, tokensOf } = request
  const fits = (view: readonly Message[]): boolean => sizeOf(view, request) <= maxTokens
  const resultText = (message: Message, maxChars: number): Message => {
    if (message.role !== 'tool' || textOf(message.content).length <= maxChars) return message
    const media = message.content.filter((part) => part.type !== 'text')
    const text = shorten({ ...message, content: message.content.filter((part) => part.type === 'text') }, maxChars)
    return { ...message, content: [...(text as ToolMessage).content, ...media] }
  }
  const results = (message: Message, maxChars: number): Message =>
    message.role === 'tool' ? shorten(message, maxChars) : message
  const isSpared = (message: Message): boolean =>
    message === current || (isNote(message) && tokensOf(message) <= (maxTokens - tokensOf(current)) / 2)
  const anything = (message: Message, maxChars: number): Message =>
    isSpared(message) ? message : shorten(message, maxChars)

  for (const step of [resultText, results, anything]) {
    const capped = (maxChars: number): Message[] => messages.map((message) => step(message, maxChars))
    if (fits(capped(LEAST_CHARS))) return capped(largest(LEAST_CHARS, maxTokens * 8, (chars) => fits(capped(chars))))
  }

  const shortest = messages.map((message) => anything(message, LEAST_CHARS))
  const replyAt = newestRoundAt(request)
  const reply = shortest[replyAt]
  if (reply?.role !== 'assistant') return shortest
  const calls = toolCallsOf(reply.content)
  const firstCalls = (count: number): Message[] => {
    if (count >= calls.length) return shortest
    const text = `[${calls.length - count} more calls were made here. They and their results did not fit.]`
    return [
      ...shortest.slice(0, replyAt),
      { role: 'assistant', content: [{ type: 'text', text }, ...calls.slice(0, count)] },
      ...shortest.slice(replyAt + 1, replyAt + 1 + count),
      ...shortest.slice(replyAt + 1 + calls.length),
    ]
  }
  return firstCalls(largest(1, calls.length, (count) => fits(firstCalls(count))))
}
