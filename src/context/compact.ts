import type { ContextRequest, ContextStrategy } from '../protocol/context.js'
import type { Message } from '../protocol/messages.js'
import { deepFreeze } from '../support/objects.js'
import { keyFacts } from './key-facts.js'
import { isLedger, withLedgers } from './ledger.js'
import { isSame, isTrusted, sizeOf } from './messages.js'
import { repair } from './repair.js'
import { squeeze } from './shorten.js'
import { slidingWindow } from './sliding-window.js'

const LAST_RESORT = slidingWindow()

/** The strategies of an agent that names none. */
export const DEFAULT_STRATEGIES: readonly ContextStrategy[] = [keyFacts(), LAST_RESORT]

// Shares of the room beside the current request.
/** A view that is left fuller than this would be cut again at once. */
const SHALLOW = 0.8
const LEDGERS = 0.25
/** The rest is a margin for the estimate of text that the provider has not counted yet. */
const SQUEEZED = 0.9

/** What the strategies made of a view. */
export interface CompactionResult {
  messages: readonly Message[]
  /** The names of those that changed it. */
  strategies: string[]
  failures: { strategy: string; cause: unknown }[]
}

/**
 * Tries strategies in order until the view is down to its target, and always those that are `insisting`.
 * Whatever they do, the view that comes out is one that providers accept, and is within the budget if it can be.
 */
export async function compact(
  strategies: readonly ContextStrategy[],
  insisting: readonly ContextStrategy[],
  request: ContextRequest,
): Promise<CompactionResult> {
  const { budgetTokens, targetTokens } = request
  const pinned = request.tokensOf(request.current)
  const share = (part: number): number => Math.max(0, Math.floor((budgetTokens - pinned) * part))
  const names = new Set<string>()
  const failures: CompactionResult['failures'] = []
  // Ledgers are written anew after the strategies, which therefore cannot lose them.
  let messages: readonly Message[] = request.messages.filter((message) => !isLedger(message))
  let size = sizeOf(messages, request)
  let view = request.messages
  let ledgers = sizeOf(view.filter(isLedger), request)
  const finish = (): void => {
    view = withLedgers(messages, request, share(LEDGERS))
    ledgers = sizeOf(view.filter(isLedger), request)
  }
  const adopt = (name: string, after: readonly Message[]): void => {
    if (isSame(after, messages)) return
    names.add(name)
    messages = after
    size = sizeOf(after, request)
  }
  const apply = async (strategy: ContextStrategy): Promise<void> => {
    const name = strategy.name || 'custom'
    try {
      if (isTrusted(strategy)) return adopt(name, await strategy.compact({ ...request, messages }))
      const proposed = await strategy.compact({ ...request, messages: messages.map(deepFreeze) })
      adopt(name, repair(proposed, { ...request, messages }))
    } catch (cause) {
      failures.push({ strategy: name, cause })
    }
  }

  const overBudget = size + ledgers > budgetTokens
  for (const strategy of strategies) {
    if (request.signal.aborted) break
    if (insisting.includes(strategy) || (overBudget && size > targetTokens)) await apply(strategy)
  }
  finish()
  if (size + ledgers > (overBudget ? pinned + share(SHALLOW) : budgetTokens)) {
    await apply(LAST_RESORT)
    finish()
  }
  // Calls that a squeeze drops make the ledger longer, so a second pass leaves it all the room that it may take.
  const unsqueezed = { ...request, messages }
  for (const forLedgers of [ledgers, share(LEDGERS)]) {
    if (size + ledgers <= budgetTokens) break
    adopt('shorten', squeeze(unsqueezed, pinned + share(SQUEEZED) - Math.ceil(forLedgers)))
    finish()
  }
  if (!names.size && !isSame(view, request.messages)) names.add('shorten')
  return { messages: view, strategies: [...names], failures }
}
