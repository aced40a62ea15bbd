import { LONGEST_IDENTIFIER, splitsNumber, wordBoundary } from '../support/text.js'

// Later tool calls need the identifiers in a result far more often than its prose, so those are kept first.

const WORD_CHARACTER = /[\w@/#.:+-]/
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?|[^\s"{}[\],:]+|[{}[\]:]/g
const NEEDS_NO_QUOTES = /^"(?!true"|false"|null"|[\d.-]+")[^\s"{}[\],:\\]+"$/
const ID_KEY = /(?:^|[_-])(?:id|key|name|code|number|ref|token|cursor|status)s?"?$|[a-z](?:Id|ID|Key|Name|Code)s?"?$/
/** A letter next to a digit, a compound such as a path or a symbol, a long number, a date, or capitals. */
const ID_SHAPE = /\d(?:(?<=[a-zA-Z]-?\d|#\d)|[a-zA-Z]{2}|\d{3})|[_@/.](?<=[a-zA-Z].)\w|[A-Z](?:(?<=[a-z].)|[A-Z]{2})/
/** Up to three words that name what follows them, as in `Tracking number: `, `"id":"` or `my order is `. */
const LABEL = /(?:[\p{L}_]+ ){0,2}[\p{L}_]+(?:"? ?[:=] ?| is )"?$/u
const LONGEST_LABEL = 40
/** The groups before and after one group of a number that is written with spaces, such as a card or a phone number. */
const GROUPS_BEFORE = /(?:(?:\+|\(|\b[A-Z]{0,4})\d{1,6}\)? ){1,8}$/
const GROUPS_AFTER = /^(?: \d{1,6}\b){1,8}/
const LONGEST_PLAIN_VALUE = 60
/** Past this length, a text is not searched for identifiers. */
const MOST_SEARCHED_CHARS = 200_000

/** The distinct identifiers in a text, in order, with where each first ends: ids, codes, paths, symbols and dates. */
function identifiersOf(whole: string): Map<string, number> {
  const text = whole.slice(0, MOST_SEARCHED_CHARS)
  const found = new Map<string, number>()
  const isInWord = (index: number): boolean => WORD_CHARACTER.test(text.charAt(index))
  const shape = new RegExp(ID_SHAPE, 'g')
  for (let match = shape.exec(text); match; match = shape.exec(text)) {
    let [from, to] = [match.index, shape.lastIndex]
    while (isInWord(from - 1)) from--
    while (isInWord(to)) to++
    // A number with spaces is one identifier, since a hook that masks the whole number would miss its parts.
    if (splitsNumber(text, from))
      from -= GROUPS_BEFORE.exec(text.slice(Math.max(0, from - LONGEST_LABEL), from))?.[0].length ?? 0
    if (splitsNumber(text, to)) to += GROUPS_AFTER.exec(text.slice(to, to + LONGEST_LABEL))?.[0].length ?? 0
    shape.lastIndex = to
    while ('.:+-'.includes(text.charAt(to - 1))) to--
    const word = text.slice(from, to)
    if (word.length <= LONGEST_IDENTIFIER && !found.has(word)) found.set(word, to)
  }
  return found
}

/** An identifier that ends at `end`, after its label if it has one. */
function labelled(text: string, word: string, end: number): string {
  const start = end - word.length
  return (LABEL.exec(text.slice(Math.max(0, start - LONGEST_LABEL), start))?.[0].replaceAll('"', '') ?? '') + word
}

/**
 * The distinct ids, codes, paths, symbols and dates in the first 200,000 characters of a text, in order. Each maps to
 * itself with its label, if it has one: `ZX48213` to `Tracking number: ZX48213`. A number that is written with spaces
 * is one identifier.
 */
export function findIdentifiers(text: string): Map<string, string> {
  return new Map(Array.from(identifiersOf(text), ([word, end]) => [word, labelled(text, word, end)]))
}

/** As many words as fit in `maxChars`, from the start. */
function listOf(words: readonly string[], maxChars: number): string {
  let list = ''
  for (const word of words) if (list.length + word.length < maxChars) list += `${list && ' '}${word}`
  return list
}

/** The start and the end of a text, around the identifiers in what is left out. */
function digestProse(text: string, maxChars: number): string {
  const all = [...identifiersOf(text)]
  const around = (chars: number, listChars: number): [head: string, list: string, tail: string] => {
    const to = wordBoundary(text, Math.floor(chars * 0.7), -1)
    const from = wordBoundary(text, text.length - Math.floor(chars * 0.3), 1)
    const missing = all.filter(([word, end]) => end > to && end - word.length < from)
    const words = missing.map(([word]) => word)
    const bare = listOf(words, listChars)
    // A model may not recognize an identifier without its label, but labels never take an identifier's place.
    const full = missing.length < bare.length && missing.map(([word, end]) => labelled(text, word, end)).join(' ')
    return [text.slice(0, to), full && full.length < listChars ? full : bare, text.slice(from)]
  }
  // A long excerpt is meant to be read, so the list takes less of it.
  const listChars = around(maxChars * 0.3, Math.min(maxChars * 0.7, 300 + maxChars * 0.2) - 6)[1].length
  const [head, list, tail] = around(Math.max(0, maxChars - listChars - 6), listChars + 1)
  return `${head} … ${list && `${list} … `}${tail}`
}

/** A value in a JSON text, with the keys and brackets that lead to it. */
interface Node {
  parent?: Node
  /** Such as `id:7`, `items:[` or `{`. */
  text: string
  /** For a value: 0 for a new identifier, 1 for another short value, 2 for a repeat, 3 for prose. */
  rank?: number
  value?: string
  children?: Node[]
  isKept?: boolean
}

/** Reads JSON by its tokens, so that large integers keep their digits and a text that breaks off can still be read. */
function parse(text: string): { root: Node; values: Node[] } {
  const root: Node = { text: '', children: [], isKept: true }
  const values: Node[] = []
  const seen = new Set<string>()
  const tokens = text.match(JSON_TOKEN) ?? []
  let [parent, key, depth] = [root, '', 0]
  for (const [index, token] of tokens.entries()) {
    if (token === ':') continue
    if (token === '}' || token === ']') {
      if (depth-- <= 32) parent = parent.parent ?? root
      continue
    }
    const value = NEEDS_NO_QUOTES.test(token) ? token.slice(1, -1) : token
    if (tokens[index + 1] === ':') {
      key = value
      continue
    }
    const node: Node = { parent, text: key ? `${key}:${value}` : value }
    parent.children?.push(node)
    const isId = value.length <= LONGEST_IDENTIFIER && !value.includes(' ') && ID_SHAPE.test(value)
    if (token === '{' || token === '[') {
      node.children = []
      if (++depth <= 32) parent = node
      // In a map, the key is the identifier.
      if (/\d/.test(key) && !seen.has(key)) values.push(Object.assign(node, { rank: 0, value: key }))
      seen.add(key)
    } else {
      const isShort = value.length <= LONGEST_PLAIN_VALUE
      const isNew = !seen.has(value)
      const rank = isNew && (isId || (isShort && ID_KEY.test(key))) ? 0 : !isShort ? 3 : isNew || !isId ? 1 : 2
      values.push(Object.assign(node, { rank, value }))
      seen.add(value)
    }
    key = ''
  }
  return { root, values }
}

function render({ text, children, parent }: Node): string {
  if (!children) return text
  const kept = children.filter((child) => child.isKept)
  const items = [...kept.map(render), ...(kept.length < children.length ? ['…'] : [])]
  return `${text}${items.join(',')}${!parent ? '' : text.endsWith('{') ? '}' : ']'}`
}

/** JSON without needless quotes and spaces, and with as many of its values as fit, identifiers first. */
function digestJson(text: string, maxChars: number): string {
  const { root, values } = parse(text)
  let room = maxChars
  const costOf = (node: Node | undefined): number =>
    !node || node.isKept ? 0 : node.text.length + (node.children ? 4 : 1) + costOf(node.parent)
  const ranked = values.toSorted((first, second) => (first.rank as number) - (second.rank as number))
  for (const [index, node] of ranked.entries()) {
    const share = Math.floor(room / (ranked.length - index))
    if (node.rank === 3 && costOf(node) > share) {
      const around = costOf(node) - (node.value as string).length
      const chars = Math.min(room - around, Math.max(LONGEST_PLAIN_VALUE, share - around))
      if (chars < LONGEST_PLAIN_VALUE) continue
      node.text = node.text.slice(0, -(node.value as string).length) + digest(node.value as string, chars)
    }
    const cost = costOf(node)
    // When not even the identifiers fit with their keys, a bare list holds more of them.
    if (cost > room && node.rank === 0) {
      const identifiers = values.filter((one) => one.rank === 0).map((one) => one.value as string)
      return listOf(identifiers, maxChars)
    }
    if (cost > room) continue
    room -= cost
    for (let one: Node | undefined = node; one; one = one.parent) one.isKept = true
  }
  return render(root)
}

/** About `maxChars` of a text, with its identifiers and, if it is JSON, its structure. */
export function digest(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text
  const isJson =
    text.length <= MOST_SEARCHED_CHARS && /^(?:\[\s*)*(?:\{\s*(?:"|[\w-]+:)|\[\s*")/.test(text.slice(0, 200))
  return (isJson && digestJson(text, maxChars)) || digestProse(text, maxChars)
}
