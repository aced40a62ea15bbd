import type { ContextRequest, ContextStrategy } from '../protocol/context.js'
import type { Message } from '../protocol/messages.js'
import { atLeast, checkOptions, type Rules } from '../protocol/options.js'
import { isNote, newestRoundAt, sizeOf, startsTurn, trusted } from './messages.js'
import { shorten } from './shorten.js'

/** What `slidingWindow` takes. */
export interface SlidingWindowOptions {
  /** The most tokens in one request. Default: what the model's window allows. */
  maxTokens?: number
  /** The most turns in view, the current one included. A cut keeps half of them. Default: no limit. */
  maxTurns?: number
}

const RULES: Rules<SlidingWindowOptions> = { maxTokens: atLeast(1), maxTurns: atLeast(1) }

/** Drops the oldest turns and, inside one long turn, the oldest rounds. A summary stays. */
export function slidingWindow(options: SlidingWindowOptions = {}): ContextStrategy {
  checkOptions('slidingWindow', options, RULES)
  const { maxTokens, maxTurns = Infinity } = options
  const keepTurns = maxTurns <= 2 ? maxTurns : Math.ceil(maxTurns / 2)
  return trusted({
    name: 'slidingWindow',
    maxTokens,
    wantsCut: maxTurns < Infinity ? (messages) => messages.filter(startsTurn).length > maxTurns : undefined,
    compact(request) {
      const summary = request.messages.slice(0, 1).find(isNote) ?? request.messages.findLast(isNote)
      const kept = recentPart(request, summary ? request.tokensOf(summary) : 0, keepTurns)
      return summary && !kept.includes(summary) ? [summary, ...kept] : kept
    },
  })
}

/** The tokens that a cut leaves for all but the current request and the newest round. */
function allowance(request: ContextRequest, newest: readonly Message[]): number {
  const { current, budgetTokens, targetTokens, tokensOf } = request
  const needed = sizeOf([...new Set([current, ...newest])], request)
  // One large round does not cost the whole conversation: some of it stays, unless the round would just fit alone.
  const spare = needed > budgetTokens ? Infinity : (budgetTokens - needed) * 0.6
  return Math.max(targetTokens - needed, Math.min(spare, (targetTokens - tokensOf(current)) / 2))
}

/** The end of a view that fits its target beside `reserved` tokens. It opens with the request of its first turn. */
export function recentPart(request: ContextRequest, reserved: number, maxTurns = Infinity): Message[] {
  const { messages, current, tokensOf } = request
  const currentAt = messages.indexOf(current)
  let from = newestRoundAt(request)
  let room = allowance(request, messages.slice(from)) - reserved
  /** Moves `from` back, no further than `limit`, to the earliest start that leaves `room`. */
  const reachBack = (limit: number, isStart: (message: Message) => boolean): void => {
    for (let index = from - 1, tokens = 0; index >= limit; index--) {
      const message = messages[index] as Message
      if (message !== current) tokens += tokensOf(message)
      if (tokens > room) return
      if (!isStart(message)) continue
      from = index
      room -= tokens
      tokens = 0
    }
  }
  const startsRound = (message: Message): boolean => message.role === 'assistant' || message === current

  reachBack(currentAt, startsRound)
  if (from > currentAt) return [current, ...messages.slice(from)]
  const turnStarts = messages.slice(0, currentAt).flatMap((message, index) => (startsTurn(message) ? index : []))
  const previousAt = turnStarts.at(-1)
  if (previousAt === undefined || maxTurns < 2) return messages.slice(from)
  reachBack(turnStarts[Math.max(0, turnStarts.length - maxTurns + 1)] as number, startsTurn)
  if (from < currentAt) return messages.slice(from)

  // The request may be no more than "go on", so of a previous turn that is too long, the start and the end stay.
  const whole = messages[previousAt] as Message
  const previous = tokensOf(whole) > room / 2 ? shorten(whole, Math.floor(room / 2)) : whole
  room -= tokensOf(previous)
  reachBack(previousAt + 1, startsRound)
  if (from < currentAt) return [previous, ...messages.slice(from)]
  const last = messages[currentAt - 1] as Message
  const answer = last.role === 'assistant' && shorten(last, Math.max(0, Math.floor(room)))
  return answer && tokensOf(answer) <= room ? [previous, answer, ...messages.slice(from)] : messages.slice(from)
}
