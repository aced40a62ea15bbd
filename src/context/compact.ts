import type { ContextRequest, ContextStrategy } from '../protocol/context.js'
import type { Message, ToolCallPart, ToolMessage } from '../protocol/messages.js'
import { deepFreeze } from '../support/objects.js'
import { keyFacts } from './key-facts.js'
import { isLedger, ledgerOf } from './ledger.js'
import { callOf, isSame, isTrusted, note, sizeOf, startsTurn } from './messages.js'
import { repair } from './repair.js'
import { squeeze } from './shorten.js'
import { dropOldRounds, dropOldTurns } from './sliding-window.js'
import { estimateMessage } from './tokens.js'

/** The strategies of an agent that names none. */
export const DEFAULT_STRATEGIES: readonly ContextStrategy[] = [keyFacts()]

// Shares of the room beside the current request.
/** A context that is left fuller than this would be compacted again at once. */
const NEARLY_FULL = 0.8
const LEDGER = 0.25
const LEAST_LEDGER = 0.1
/** The rest is a margin for the estimate of text that the provider has not counted yet. */
const SQUEEZED = 0.9
const KEPT_RESULTS = 0.8

/** What the strategies made of a context. */
export interface CompactionResult {
  messages: readonly Message[]
  /** The names of those that changed it. */
  strategies: string[]
  failures: { strategy: string; cause: unknown }[]
}

/** The results of `keep` tools by call id, each after a reply with only its call: as many of the newest as fit. */
function keptResults(request: ContextRequest): Map<string, [Message, ToolMessage]> {
  const { messages, budgetTokens, current, tokensOf } = request
  const kept: [string, [Message, ToolMessage]][] = []
  let room = (budgetTokens - tokensOf(current)) * KEPT_RESULTS
  for (let index = messages.length - 1; index >= 0; index--) {
    const result = messages[index] as Message
    if (result.role !== 'tool' || !result.keep) continue
    const reply = messages.findLast((message, at) => at < index && message.role === 'assistant')
    const pair: [Message, ToolMessage] = [
      { role: 'assistant', content: [callOf(result, reply) as ToolCallPart] },
      result,
    ]
    if (sizeOf(pair, request) > room) continue
    room -= sizeOf(pair, request)
    kept.unshift([result.callId, pair])
  }
  return new Map(kept)
}

/**
 * Tries strategies in order until the context is down to its target, and always those that are `insisting`.
 * Whatever they do, the result is a context that providers accept, and is within the budget if it can be.
 */
export async function compact(
  strategies: readonly ContextStrategy[],
  insisting: readonly ContextStrategy[],
  whole: ContextRequest,
): Promise<CompactionResult> {
  // Kept results and the ledger are put back after the strategies, which therefore cannot lose them.
  const { current, messages: before } = whole
  const kept = keptResults(whole)
  const keptTokens = sizeOf([...kept.values()].flat(), whole)
  const tokensOf = (message: Message): number =>
    kept.size && message.role === 'tool' && kept.has(message.callId) ? 0 : whole.tokensOf(message)
  const pinned = tokensOf(current)
  const budgetTokens = whole.budgetTokens - keptTokens
  const share = (part: number): number => Math.max(0, Math.floor((budgetTokens - pinned) * part))
  const targetTokens = whole.targetTokens - keptTokens * (whole.targetTokens / whole.budgetTokens || 0)
  const listsReads = strategies.some(({ name }) => name === 'keyFacts')
  // After `keyFacts`, a plain sliding window would drop the user's words and keep what tools said.
  const last = strategies.at(-1)
  if (listsReads && last?.name === 'slidingWindow' && !last.wantsCut) strategies = strategies.slice(0, -1)
  const besideUser = listsReads ? (targetTokens - sizeOf(before.filter(startsTurn), whole)) * 0.8 : Infinity
  const ledgerRoom = Math.max(share(LEAST_LEDGER), Math.min(share(LEDGER), besideUser))
  const ledgerOptions = { maxTokens: (ledgerRoom * estimateMessage(current)) / pinned, listsReads }

  const names = new Set<string>()
  const failures: CompactionResult['failures'] = []
  let messages: readonly Message[] = before.filter((message) => !isLedger(message))
  let ledger: Message | undefined = before.find(isLedger)
  const ledgerTokens = (): number => (ledger ? tokensOf(ledger) : 0)
  let tokens = sizeOf(messages, { tokensOf })
  const size = (): number => tokens + ledgerTokens()
  const request = (): ContextRequest => {
    // The ledger counts towards the target, but never takes more than half of what that leaves.
    const target = targetTokens - Math.max(0, Math.min(ledgerTokens(), (targetTokens - pinned) / 2))
    return {
      ...whole,
      messages,
      tokensOf,
      budgetTokens: budgetTokens - ledgerTokens(),
      targetTokens: Math.floor(target),
    }
  }
  const adopt = (name: string, after: readonly Message[]): void => {
    if (isSame(after, messages)) return
    names.add(name)
    messages = after
    tokens = sizeOf(after, { tokensOf })
    ledger = ledgerOf(before, [...after, ...[...kept.values()].flat()], ledgerOptions)
  }

  const isOverBudget = size() > budgetTokens
  for (const strategy of strategies) {
    if (whole.signal.aborted) break
    if (!insisting.includes(strategy) && !(isOverBudget && size() > targetTokens)) continue
    const name = strategy.name || 'custom'
    try {
      if (isTrusted(strategy)) adopt(name, await strategy.compact(request()))
      else adopt(name, repair(await strategy.compact({ ...request(), messages: messages.map(deepFreeze) }), request()))
    } catch (cause) {
      failures.push({ strategy: name, cause })
    }
  }

  // `keyFacts` never drops anything, so it relies on this step to reach the target.
  const limit = strategies.at(-1)?.name === 'keyFacts' ? targetTokens + share(0.05) : pinned + share(NEARLY_FULL)
  if (size() > (isOverBudget ? limit : budgetTokens)) {
    const usesTools = before.some((message) => message.role === 'tool' || isLedger(message))
    adopt('slidingWindow', usesTools ? dropOldRounds(request()) : dropOldTurns(request()))
  }
  // Calls that a squeeze drops make the ledger longer, so a second pass leaves it all the room that it may take.
  const unsqueezed = request()
  for (const forLedger of [ledgerTokens(), ledgerRoom]) {
    if (size() > budgetTokens) adopt('shorten', squeeze(unsqueezed, pinned + share(SQUEEZED) - Math.ceil(forLedger)))
  }
  return { messages: names.size ? restore(messages, current, ledger, kept) : before, strategies: [...names], failures }
}

/** Puts kept results back whole. Those that were dropped go before the first reply, after the ledger. */
function restore(
  messages: readonly Message[],
  current: Message,
  ledger: Message | undefined,
  kept: Map<string, [Message, ToolMessage]>,
): Message[] {
  const missing = new Map(kept)
  const restored = messages.map((one) =>
    one.role === 'tool' && missing.delete(one.callId) ? (kept.get(one.callId)?.[1] as Message) : one,
  )
  const replyAt = restored.findIndex((message) => message.role === 'assistant')
  const at = replyAt < 0 ? restored.indexOf(current) : replyAt
  const opening =
    ledger ?? (!at && (missing.size || !replyAt) ? note('The earlier conversation was removed to save space.') : [])
  return restored.toSpliced(at, 0, ...[opening, ...missing.values()].flat())
}
