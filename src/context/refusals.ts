import { AgentError, ModelError } from '../protocol/errors.js'
import { type ContentPart, isMedia, type Message, textOf } from '../protocol/messages.js'
import { httpStatusOf, isNetworkFailure } from '../support/failures.js'
import { bareOf, effectsOf, lineOf } from './ledger.js'
import { hasMedia, isNote, isSame, newestRoundAt, startsTurn } from './messages.js'

// What a provider or a guardrail refuses once, it refuses in every later turn. Errors do not say which content is at
// fault, so the round is tried again without each suspect. A removal is recorded only if that request is accepted.

/** How many members of a group of suspects are tried one at a time. */
const SINGLE_TRIES = 3

/** Who refused a request for what it holds. `undefined` for any other failure, such as an outage. */
export function refuserOf(thrown: unknown): 'provider' | 'middleware' | undefined {
  if (thrown instanceof ModelError) {
    return thrown.code === 'bad_request' || thrown.kind === 'overflow' ? 'provider' : undefined
  }
  if (thrown instanceof AgentError && thrown.code !== 'invalid_input') {
    return thrown.code === 'middleware_failed' && thrown.cause !== undefined ? refuserOf(thrown.cause) : undefined
  }
  const status = httpStatusOf(thrown) ?? 0
  return isNetworkFailure(thrown) || status >= 500 || status === 408 || status === 429 ? undefined : 'middleware'
}

/**
 * Whether an overflow error may be about something other than tokens. A limit on bytes is mostly met by media, which
 * count few tokens. And some servers quote the request in their errors, so a window that a user wrote is no evidence.
 */
export function isDoubtful({ status, contextWindow }: ModelError, messages: readonly Message[]): boolean {
  const quotes = (message: Message): boolean =>
    startsTurn(message) && textOf(message.content).replaceAll(',', '').includes(String(contextWindow))
  return (status === 413 && hasMedia(messages)) || (contextWindow !== undefined && messages.some(quotes))
}

/** The input, tool results and notices that earlier turns ended on, and that no accepted request has held. */
export function unansweredBefore(current: Message, messages: readonly Message[]): Message[] {
  const from = messages.findLastIndex((message) => message.role === 'assistant') + 1
  return messages.slice(from, Math.max(from, messages.lastIndexOf(current))).filter((message) => !isNote(message))
}

/** Whole messages, or single media parts. */
type Suspects = readonly (Message | ContentPart)[]

const mediaOf = (messages: readonly Message[]) => messages.flatMap((message) => [...message.content].filter(isMedia))

/** The context without some content. Each call keeps its place and its status, so that it is not repeated. */
export function without(suspects: Suspects, messages: readonly Message[]): Message[] {
  const removed = new Set<unknown>(suspects)
  const marker = (what: string): ContentPart => ({
    type: 'text',
    text: `[${what} left out, since the request that held it was refused.]`,
  })
  return messages.flatMap((message): Message | Message[] => {
    if (message.role === 'assistant') return message
    if (removed.has(message)) {
      if (message.role === 'tool')
        return { ...message, content: [marker(`The call ${message.isError ? 'failed' : 'succeeded'}. Its result is`)] }
      const effects = effectsOf(message).map(bareOf)
      if (!effects.length) return []
      return {
        ...message,
        effects,
        content: [marker(`Earlier calls:\n${effects.map(lineOf).join('\n')}\nTheir results are`)],
      }
    }
    if (!message.content.some((part) => removed.has(part))) return message
    return { ...message, content: message.content.map((part) => (removed.has(part) ? marker(part.type) : part)) }
  })
}

/** What to leave out of each retry, the smallest loss first. The user's current request is never a suspect. */
export function suspectsOf(thrown: unknown, current: Message, messages: readonly Message[]): Suspects[] {
  const singly = (group: Suspects): Suspects[] => [...group.slice(0, SINGLE_TRIES).map((one) => [one]), group]
  const unanswered = unansweredBefore(current, messages)
  const tries = [mediaOf(unanswered), ...singly(unanswered.toReversed())]
  // Compaction may have moved a late `keep` result out of its notice, to the place of its call.
  if (unanswered.some((message) => message.role === 'user' && message.origin)) {
    const kept = messages.filter((message) => message.role === 'tool' && message.keep)
    tries.push(...singly(kept.toReversed()).map((some) => [...unanswered, ...some]))
  }
  // A guardrail that refuses this turn's own content means to fail the turn.
  if (refuserOf(thrown) === 'provider') {
    const newestAt = newestRoundAt({ messages, current })
    const older = mediaOf(messages.slice(0, newestAt).filter((message) => message !== current))
    const results = messages.slice(newestAt).filter((message) => message.role === 'tool' || effectsOf(message).length)
    const media = [...older, ...mediaOf(results)]
    tries.push(
      ...singly(older.filter((part) => part.url)),
      older.slice(0, Math.ceil(older.length / 2)),
      older,
      ...singly(mediaOf(results)),
      media,
      ...singly(results),
      [...media, ...unanswered, ...results],
    )
  }
  return tries.filter((one, index) => one.length && tries.findIndex((other) => isSame(one, other)) === index)
}
