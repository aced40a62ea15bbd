import type { ModelRequest } from '../../protocol/model.js'

// Servers quote the input that they refuse. A user's words must never be mistaken for the provider's.

const ECHO_FIELD = /^(input|input_value|body|request|messages|prompt|content|failed_generation|ctx)$/

/** An error body as JSON, without the fields in which servers repeat the request. */
export function jsonWithoutEcho(body: unknown): string {
  try {
    return JSON.stringify(body, (key, value) => (ECHO_FIELD.test(key) ? undefined : value)) ?? ''
  } catch {
    return ''
  }
}

/** The same for a text that ends in JSON, as the messages of SDKs do. Any other text is returned as it is. */
export function textWithoutEcho(text: string): string {
  const start = text.search(/[{[]/)
  try {
    return start < 0 ? text : text.slice(0, start) + jsonWithoutEcho(JSON.parse(text.slice(start)))
  } catch {
    return text
  }
}

/** How much of the text beside a phrase must also be in the request, in letters and digits, to make it a quotation. */
const CONTEXT = 12
/** After a quoted phrase, this many characters are dropped with it, since they may hold its numbers. */
const TAIL = 40

/** Letters and digits only, so that quoting and escaping make no difference. */
const letters = (text: string): string => text.toLowerCase().replace(/\\[nrt]|[^\p{L}\d]/gu, '')

function textsOf({ system = '', messages }: ModelRequest): string[] {
  const parts = messages.flatMap(({ content }) =>
    content.map((part) => {
      if ('text' in part) return part.text
      return 'input' in part
        ? JSON.stringify(part.input)
        : 'name' in part || 'url' in part
          ? `${part.name ?? ''}${part.url ?? ''}`
          : ''
    }),
  )
  return [system, ...parts]
}

/** An error's text without the matches of `phrases` that it quotes from the request. */
export function withoutQuoted(text: string, phrases: RegExp, request: ModelRequest | undefined): string {
  const matches = [...text.matchAll(new RegExp(phrases, `${phrases.flags.replace('g', '')}g`))]
  if (!request || matches.length === 0) return text
  const sent = textsOf(request)
    .filter((part) => part.search(phrases) >= 0)
    .map(letters)
  const whole = letters(text)
  const isQuoted = ({ 0: phrase, index }: RegExpExecArray): boolean => {
    const end = index + phrase.length
    const before = letters(text.slice(Math.max(0, index - TAIL), index)).slice(-CONTEXT)
    const after = letters(text.slice(end, end + TAIL)).slice(0, CONTEXT)
    const own = letters(phrase)
    return sent.some(
      (part) =>
        (before.length === CONTEXT && part.includes(before + own)) ||
        (after.length === CONTEXT && part.includes(own + after)) ||
        (part.includes(own) && whole.indexOf(part) > 0),
    )
  }
  // A message that repeats a phrase this often is quoting, and checking each would take long.
  const quoted = matches.filter((match, count) => sent.length > 0 && (count >= 20 || isQuoted(match)))
  return quoted.reduce((kept, { 0: phrase, index }) => {
    const length = phrase.length + TAIL
    return kept.slice(0, index) + ' '.repeat(length) + kept.slice(index + length)
  }, text)
}
