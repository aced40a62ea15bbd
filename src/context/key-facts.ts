import type { ContextRequest, ContextStrategy } from '../protocol/context.js'
import {
  type AssistantMessage,
  type Message,
  type ToolCallPart,
  type ToolMessage,
  toolCallsOf,
} from '../protocol/messages.js'
import { atLeast, checkOptions, is, type Rules } from '../protocol/options.js'
import { deepFreeze } from '../support/objects.js'
import { callOf, newestRoundAt, sizeOf, trusted } from './messages.js'
import { plainText, shorten, withText } from './shorten.js'

/** What `keyFacts` takes. */
export interface KeyFactsOptions {
  /** The most tokens in one request. Default: what the model's window allows. */
  maxTokens?: number
  /**
   * What to keep of an older successful result, given the text that the model saw. For `undefined`, and by default,
   * its start and end are kept, 300 characters in all.
   */
  extract?(text: string, call: Pick<ToolCallPart, 'id' | 'name' | 'input'>): string | undefined
}

const RULES: Rules<KeyFactsOptions> = { maxTokens: atLeast(1), extract: is.function }

const EXCERPT_CHARS = 300
const OUTCOME_CHARS = 1_000

/**
 * Shortens the results of older rounds and drops their narration and reasoning, with no model call.
 * It keeps the user's words, the final answers, every call, and the outcome of every side effect.
 */
export function keyFacts(options: KeyFactsOptions = {}): ContextStrategy {
  checkOptions('keyFacts', options, RULES)
  const { maxTokens, extract } = options

  function shortenResult(result: ToolMessage, reply: AssistantMessage | undefined): Message {
    if (!extract || result.isError) return shorten(result, EXCERPT_CHARS)
    const text = plainText(result)
    const marker = `\n[shortened; call id ${result.callId}]`
    const wasExcerpted = text.length <= EXCERPT_CHARS && text.includes(`; call id ${result.callId}]`)
    if (wasExcerpted || text.endsWith(marker)) return result
    const call = callOf(result, reply)
    const facts = call && extract(text, deepFreeze(call))
    if (facts === undefined) return shorten(result, EXCERPT_CHARS)
    if (typeof facts !== 'string') throw new Error('extract() must give a string or undefined.')
    return facts.length + marker.length < text.length ? withText(result, facts + marker) : shorten(result, Infinity)
  }

  return trusted({
    name: 'keyFacts',
    maxTokens,
    compact(request) {
      const recentAt = recentRoundsAt(request)
      const recent = request.messages.slice(recentAt)
      let reply: AssistantMessage | undefined
      let hasOutcomes = false
      const older = request.messages.slice(0, recentAt).map((message) => {
        if (message.role === 'user') return message
        if (message.role === 'assistant') {
          reply = message
          return withoutNarration(message)
        }
        hasOutcomes ||= message.sideEffect === true
        return message.sideEffect ? message : shortenResult(message, reply)
      })
      const view = older.concat(recent)
      if (!hasOutcomes || sizeOf(view, request) <= request.targetTokens) return view
      // Whole turns would be dropped next, and a long outcome is better kept in part than not at all.
      const isOutcome = (message: Message): boolean => message.role === 'tool' && message.sideEffect === true
      return [...older.map((message) => (isOutcome(message) ? shorten(message, OUTCOME_CHARS) : message)), ...recent]
    },
  })
}

/** Where the rounds begin that stay whole: the newest, and as many more as fill half the target. */
function recentRoundsAt(request: ContextRequest): number {
  const { messages, current, targetTokens, tokensOf } = request
  let from = newestRoundAt(request)
  let room = (targetTokens - tokensOf(current)) / 2
  for (let index = messages.length - 1; index >= 0; index--) {
    const message = messages[index] as Message
    if (message !== current) room -= tokensOf(message)
    if (room < 0) break
    if (message.role !== 'tool') from = Math.min(from, index)
  }
  return from
}

function withoutNarration(reply: AssistantMessage): AssistantMessage {
  if (reply.content.length === 1) return reply
  const calls = toolCallsOf(reply.content)
  const content = calls.length ? calls : reply.content.filter((part) => part.type === 'text')
  // With no `model`, adapters replay none of the signatures that went with the original.
  return !content.length || content.length === reply.content.length ? reply : { role: 'assistant', content }
}
