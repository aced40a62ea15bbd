import { type ContextRequest, type Message, textOf, type UserMessage, wordBoundary } from '../../core.js'

/** What measures a message. */
export type Counter = Pick<ContextRequest, 'tokensOf'>

/** A long entry keeps at least this much before whole entries are left out. */
const LEAST_ENTRY_CHARS = 200
const GAP = ' [truncated] '

/** A message that no person wrote. */
export const note = (text: string): UserMessage => ({
  role: 'user',
  content: [{ type: 'text', text }],
  origin: 'context',
})

/** JSON writes a line break as `\n`. Without a space after it, a hook's pattern would not see where the next word starts. */
const toLine = (fields: object): string =>
  JSON.stringify(fields, (_key, value) => (typeof value === 'string' ? value.replace(/\p{Cc}\b/gu, '$& ') : value))

/** A message as one line of JSON, so that no text in it can pass for another speaker's. */
export function entryOf(message: Message): string {
  if (message.role === 'assistant') {
    const calls = message.content.flatMap((part) => (part.type === 'toolCall' ? { [part.name]: part.input } : []))
    return toLine({ assistant: textOf(message.content) || undefined, calls: calls.length ? calls : undefined })
  }
  const text = message.content.map((part) => (part.type === 'text' ? part.text : `[${part.type} left out]`)).join('\n')
  if (message.role === 'user') return toLine({ [message.origin ? 'notes' : 'user']: text })
  return toLine({ tool: message.name, [message.isError ? 'error' : 'result']: text })
}

const startOf = (text: string, chars: number): string => text.slice(0, wordBoundary(text, Math.floor(chars), -1))

/** The start and the end of a text, in about `maxChars`. */
export function shorten(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text
  const room = Math.max(0, maxChars - GAP.length)
  return startOf(text, room * 0.8) + GAP + text.slice(wordBoundary(text, Math.ceil(text.length - room * 0.2), 1))
}

/** The longest text of at most `maxTokens` that `make` returns for a size from `least` to `most`, or else the shortest. */
export function longest(
  make: (size: number) => string,
  least: number,
  most: number,
  maxTokens: number,
  { tokensOf }: Counter,
): string {
  while (least < most) {
    const middle = Math.ceil((least + most) / 2)
    if (tokensOf(note(make(middle))) <= maxTokens) least = middle
    else most = middle - 1
  }
  return make(least)
}

/** A text, shortened to `maxTokens` if it is longer. */
export function clip(text: string, maxTokens: number, counter: Counter): string {
  if (counter.tokensOf(note(text)) <= maxTokens) return text
  return longest((chars) => shorten(text, chars), 0, text.length, maxTokens, counter)
}

/** The start of a transcript that fits one call, and the rest. It is shortened first if the calls left cannot hold it. */
export function nextPart(
  entries: string[],
  partTokens: number,
  callsLeft: number,
  counter: Counter,
): { part: string; rest: string[] } {
  const totalTokens = partTokens * callsLeft
  let text = entries.join('\n')
  if (counter.tokensOf(note(text)) > totalTokens) {
    const capped = (chars: number): string => entries.map((entry) => shorten(entry, chars)).join('\n')
    text = clip(longest(capped, LEAST_ENTRY_CHARS, text.length, totalTokens, counter), totalTokens, counter)
  }
  if (counter.tokensOf(note(text)) <= partTokens) return { part: text, rest: [] }

  const start = longest((chars) => startOf(text, chars), 2, Math.ceil(partTokens * 4), partTokens, counter)
  const lineEnd = start.lastIndexOf('\n')
  const part = lineEnd > start.length / 2 ? start.slice(0, lineEnd) : start
  return { part, rest: text.slice(part.length).split('\n').filter(Boolean) }
}
