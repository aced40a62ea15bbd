import { findIdentifiers, type Message, textOf } from '../../core.js'
import { type Counter, clip, longest } from './transcript.js'

/** The most that the list of identifiers takes of a summary's room. */
const LIST_SHARE = 0.4

/** The user's words come first, then earlier notes, then replies and results. */
const rankOf = (message: Message): number => (message.role !== 'user' ? 2 : message.origin ? 1 : 0)

/** The labelled identifiers in some messages that `summary` lacks, by rank and then newest message first. */
function omittedBy(summary: string, messages: readonly Message[], most: number): string[] {
  const seen = new Set(findIdentifiers(summary).keys())
  const omitted: string[] = []
  for (const message of messages.toReversed().sort((first, second) => rankOf(first) - rankOf(second))) {
    if (omitted.length >= most) break
    for (const [identifier, labelled] of findIdentifiers(textOf(message.content))) {
      // An earlier list has `id:R7` as one identifier, where a result has `R7` with a label.
      if (seen.has(identifier) || seen.has(labelled)) continue
      omitted.push(labelled)
      for (const listed of [identifier, ...findIdentifiers(labelled).keys()]) seen.add(listed)
    }
  }
  return omitted
}

/** A summary of at most `maxTokens`, followed by the identifiers that its writer left out of it, as many as fit. */
export function withIdentifiers(
  summary: string,
  messages: readonly Message[],
  maxTokens: number,
  counter: Counter,
): string {
  const listTokens = maxTokens * LIST_SHARE
  const whole = clip(summary, maxTokens, counter)
  if (!omittedBy(whole, messages, 1).length) return whole
  const text = clip(summary, maxTokens - listTokens, counter)
  const omitted = omittedBy(text, messages, listTokens)
  const list = (count: number): string => (count ? `\nAlso mentioned:\n${omitted.slice(0, count).join('\n')}` : '')
  return text + longest(list, 0, omitted.length, listTokens, counter)
}
