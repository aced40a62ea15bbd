import type { ContextRequest } from '../protocol/context.js'
import { type AssistantPart, isMedia, type Message, toolCallsOf } from '../protocol/messages.js'
import { digest } from './digest.js'
import { isNote, newestRoundAt, sizeOf } from './messages.js'
import { estimateMessage } from './tokens.js'

/** Room for a marker and a few words. */
const LEAST_TOKENS = 40
/** A smaller gain is not worth the loss. */
const LEAST_GAIN_TOKENS = 10
const LEFT_OUT = '[left out to save space]'

const markerOf = (message: Message): string =>
  message.role === 'tool' ? `\n[shortened; call id ${message.callId}]` : '\n[shortened]'

/** The text of a user or tool message, with a mention of each media part and without the marker of an earlier pass. */
export function plainText(message: Exclude<Message, { role: 'assistant' }>): string {
  const text = message.content.map((part) => (part.type === 'text' ? part.text : `[${part.type} left out]`)).join('\n')
  const marker = markerOf(message)
  // A custom strategy may have copied the flag to a message with other content.
  return message.marked && text.endsWith(marker) ? text.slice(0, -marker.length) : text
}

/** The same message with only this text in it, marked as shortened. */
export function withText<Kind extends Message>(message: Kind, text: string): Kind {
  const content = [{ type: 'text', text: text + markerOf(message) }]
  if (message.role === 'tool') return { ...message, content, shortened: true, marked: true }
  // A shortened notice may no longer name its calls. Without this field, the ledger lists them.
  const { effects, typed, ...rest } = message as Kind & { effects?: unknown; typed?: unknown }
  return { ...(rest as Kind), content, marked: true }
}

/** A message without its media and reasoning, with no text over `maxChars`, and with lists cut to match. */
function withMaxChars(message: Message, maxChars: number): Message {
  if (message.role !== 'assistant') return withText(message, digest(plainText(message), maxChars))
  const maxItems = Math.ceil(maxChars / 4)
  const short = (_key: string, value: unknown): unknown => {
    if (typeof value === 'string') return digest(value, maxChars)
    return Array.isArray(value) && value.length > maxItems ? [...value.slice(0, maxItems - 1), LEFT_OUT] : value
  }
  const content = message.content.flatMap((part): AssistantPart[] => {
    if (part.type === 'toolCall') return [{ ...part, input: JSON.parse(JSON.stringify(part.input, short)) }]
    return part.type === 'text' ? [{ type: 'text', text: digest(part.text, maxChars) }] : []
  })
  // With no `model`, adapters replay none of the signatures that went with the original.
  return { role: 'assistant', content: content.length ? content : [{ type: 'text', text: LEFT_OUT }] }
}

/** A message of about `maxTokens` by the estimate. One that would gain little is returned as it is. */
export function shorten(message: Message, maxTokens: number): Message {
  const tokens = estimateMessage(message)
  if (tokens <= maxTokens + LEAST_GAIN_TOKENS) return message
  const isText = message.role !== 'assistant' && !message.content.some(isMedia)
  let maxChars = isText ? (plainText(message).length * maxTokens * 0.92) / tokens : maxTokens * 4
  let shorter = message
  for (let tries = 0; tries < 4 && estimateMessage(shorter) > maxTokens; tries++) {
    if (tries) maxChars *= (maxTokens / estimateMessage(shorter)) * 0.95
    // The marker takes about as much room as the characters that are taken off here.
    shorter = withMaxChars(message, Math.max(LEAST_TOKENS, Math.floor(maxChars) - markerOf(message).length))
  }
  return tokens - estimateMessage(shorter) > LEAST_GAIN_TOKENS ? shorter : message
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

/** Shortens the longest `candidates` to one size, no further than `maxTokens` in all requires or `leastTokens` allows. */
export function level(
  { messages, tokensOf }: Pick<ContextRequest, 'messages' | 'tokensOf'>,
  candidates: readonly Message[],
  maxTokens: number,
  leastTokens: number = LEAST_TOKENS,
): readonly Message[] {
  const excess = candidates.length && sizeOf(messages, { tokensOf }) - maxTokens
  if (excess <= 0) return messages
  const sizes = candidates.map(tokensOf)
  const frees = (cap: number): boolean =>
    sizes.reduce((freed, size) => freed + (size - cap > LEAST_GAIN_TOKENS * 4 ? size - cap : 0), 0) >= excess
  const cap = largest(leastTokens, Math.ceil(maxTokens), frees)
  const long = new Set(candidates.filter((_, index) => (sizes[index] as number) > cap + LEAST_GAIN_TOKENS))
  if (!long.size) return messages
  return messages.map((one) => (long.has(one) ? shorten(one, (cap * estimateMessage(one)) / tokensOf(one)) : one))
}

/**
 * Shortens a context that has nothing left to drop, the longest texts first. It spares what it can, in this order: the
 * current request (always), a summary, the user's words, the newest round's calls, replies, and media in results.
 */
export function squeeze(request: ContextRequest, maxTokens: number): readonly Message[] {
  const { current, tokensOf } = request
  const fits = (messages: readonly Message[]): boolean => sizeOf(messages, request) <= maxTokens
  const isSpared = (message: Message): boolean =>
    message === current || (isNote(message) && tokensOf(message) <= (maxTokens - tokensOf(current)) / 2)
  const steps: ((message: Message) => boolean)[] = [
    (message) => message.role === 'tool' && !message.content.some(isMedia),
    (message) => message.role === 'tool',
    (message) => message.role !== 'user',
    (message) => !isSpared(message),
  ]
  let shortest = request.messages
  for (const isCandidate of steps) {
    shortest = level(request, request.messages.filter(isCandidate), maxTokens)
    if (fits(shortest)) return shortest
  }

  const replyAt = newestRoundAt(request)
  const reply = shortest[replyAt]
  if (reply?.role !== 'assistant') return shortest
  const calls = toolCallsOf(reply.content)
  const firstCalls = (count: number): readonly Message[] => {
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
