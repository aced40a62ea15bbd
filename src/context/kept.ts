import type { ContextRequest } from '../protocol/context.js'
import type { Message, ToolCallPart, ToolMessage } from '../protocol/messages.js'
import { defined, isSameJson } from '../support/objects.js'
import { effectsOf } from './ledger.js'
import { callOf } from './messages.js'

// Shares of the room beside the current request.
const KEPT_RESULTS = 0.8
const WAITING_CALLS = 0.2

/** A result, after a reply with only its call. */
type Pair = [reply: Message, result: ToolMessage]

/** The results that no strategy may remove, by call id. */
export type KeptResults = Map<string, Pair>

const pairOf = (call: ToolCallPart, result: ToolMessage): Pair => [{ role: 'assistant', content: [call] }, result]

/** The late results of `keep` tools that a notice tells of, as if they had come in time. */
const latePairsOf = (message: Message): Pair[] =>
  effectsOf(message).flatMap(({ callId, name, sideEffect, kept }) => {
    if (!kept) return []
    const result: ToolMessage = defined({ role: 'tool', callId, name, content: kept.content, sideEffect, keep: true })
    return [pairOf({ type: 'toolCall', id: callId, name, input: kept.input }, result)]
  })

/** The results of `keep` tools, and those that tell the model how to withdraw a waiting call: the newest that fit. */
export function keptResults(request: ContextRequest, isWaiting: (callId: string) => boolean): KeptResults {
  const { messages, budgetTokens, current, tokensOf } = request
  let reply: Message | undefined
  const candidates = messages.flatMap((message): Pair[] => {
    if (message.role === 'assistant') reply = message
    // A notice that is the current request stays whole by itself.
    if (message.role !== 'tool') return message === current ? [] : latePairsOf(message)
    const isProtected = !message.shortened && (message.keep || isWaiting(message.callId))
    return isProtected ? [pairOf(callOf(message, reply) as ToolCallPart, message)] : []
  })
  const kept: Pair[] = []
  let room = (budgetTokens - tokensOf(current)) * KEPT_RESULTS
  let waitingRoom = (budgetTokens - tokensOf(current)) * WAITING_CALLS
  for (const [call, result] of candidates.reverse()) {
    // Of a result that was loaded several times, one copy is enough.
    if (kept.some(([, newer]) => newer.name === result.name && isSameJson(newer.content, result.content))) continue
    const tokens = tokensOf(call) + tokensOf(result)
    if (tokens > room || (!result.keep && tokens > waitingRoom)) continue
    room -= tokens
    if (!result.keep) waitingRoom -= tokens
    kept.unshift([call, result])
  }
  return new Map(kept.map((pair) => [pair[1].callId, pair]))
}

/** The ids of the late results that are only in a notice so far, and whose notice is still whole in `after`. */
export function stillNoticed(before: readonly Message[], after: readonly Message[]): string[] {
  const notices = before.filter((message) => effectsOf(message).length && after.includes(message))
  const isPaired = (id: string): boolean => before.some((one) => one.role === 'tool' && one.keep && one.callId === id)
  return notices.flatMap(effectsOf).flatMap(({ callId, kept }) => (kept && !isPaired(callId) ? callId : []))
}
