/** Scripts that put no spaces between words, or that attach particles to them. */
const UNSPACED = /([\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}ー]+)/u

/** Words that say nothing about a topic. In a small index they can be rare, so their frequency does not show it. */
const STOP_WORDS = new Set(
  (
    'a about am an and any are as at be been but by can could d did do does for from had has have he her him his how ' +
    'i if in into is it its ll m me my of on or our please re s she should so some t that the their them there these ' +
    'they this to ve was we were what when where which who why will with would you your ' +
    '的 了 是 在 我 你 他 她 它 们 吗 呢 吧 啊 和 有 这 那 个 一 么 什 请 我的 我们 一个 什么 の は を に が と で す ま'
  ).split(' '),
)

// The usual constants of BM25.
const SATURATION = 1.2
const LENGTH_WEIGHT = 0.75

/** Words in lower case and without common English endings; in unspaced scripts, each character and each pair. */
function termsOf(text: string): string[] {
  return text
    .normalize('NFKC')
    .split(UNSPACED)
    .flatMap((piece, index) => {
      if (index % 2 === 0) return wordsIn(piece).filter(isTopical).map(stem)
      const characters = [...piece]
      const pairs = characters.slice(1).map((character, at) => characters[at] + character)
      return [...characters, ...pairs].filter(isTopical)
    })
}

const WORD = /[\p{L}\p{M}\p{N}]+/gu
const HUMP = /(?<=\p{Ll})(?=\p{Lu})/u
/** In other scripts, a mark is a vowel or part of a letter. */
const ACCENTS = /(?<=[\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}])\p{M}+/gu

/**
 * Each word as it is written, and as people may type it: "GitHub" is also "git" and "hub", and "Zürich" is also "zurich".
 * The written form stays, so an exact match ranks first.
 */
function wordsIn(text: string): string[] {
  const words: string[] = text.match(WORD) ?? []
  const parts = HUMP.test(text) ? words.flatMap((word) => (HUMP.test(word) ? word.split(HUMP) : [])) : []
  const written = words.concat(parts).map((word) => word.toLowerCase())
  if (!/\P{ASCII}/u.test(text)) return written
  return written.flatMap((word) => [...new Set([word, word.normalize('NFD').replace(ACCENTS, '').normalize()])])
}

const isTopical = (word: string): boolean => !STOP_WORDS.has(word)

const stem = (word: string): string =>
  word
    .replace(/ies$/, 'y')
    .replace(/(?<=.{3})(ing|ed|es|e|(?<!s)s)$/, '')
    .replace(/(?<=..)([bdgmnprt])\1$/, '$1')

/** An in-memory full-text index, ranked by BM25. It also handles Chinese, Japanese, Korean and Thai. */
export class TextIndex<Item> {
  /** For each term, a flat list of pairs: an item's number, and how often the term occurs in it. */
  readonly #postings = new Map<string, number[]>()
  readonly #entries = new Map<Item, { number: number; text: string }>()
  /** These two are indexed by an item's number. */
  readonly #items: (Item | undefined)[] = []
  readonly #lengths: number[] = []
  #totalLength = 0

  /** Adds an item, or replaces its text. */
  set(item: Item, text: string): void {
    this.delete(item)
    const terms = termsOf(text)
    const number = this.#items.push(item) - 1
    this.#entries.set(item, { number, text })
    this.#lengths.push(terms.length)
    this.#totalLength += terms.length
    for (const term of terms) {
      const postings = this.#postings.get(term)
      if (!postings) this.#postings.set(term, [number, 1])
      else if (postings.at(-2) === number) (postings[postings.length - 1] as number)++
      else postings.push(number, 1)
    }
  }

  /** Removes an item, if it is there. */
  delete(item: Item): void {
    const entry = this.#entries.get(item)
    if (!entry) return
    this.#entries.delete(item)
    this.#items[entry.number] = undefined
    this.#totalLength -= this.#lengths[entry.number] as number
    for (const term of new Set(termsOf(entry.text))) {
      const postings = this.#postings.get(term) as number[]
      let at = 0
      while (postings[at] !== entry.number) at += 2
      postings.splice(at, 2)
      if (!postings.length) this.#postings.delete(term)
    }
  }

  /** Returns the items that share a word with the query, best first. Ties keep their insertion order. */
  search(query: string, limit = Infinity): Item[] {
    const scores = new Float64Array(this.#items.length)
    const matches: number[] = []
    const { size } = this.#entries
    const weightPerTerm = (SATURATION * LENGTH_WEIGHT * size) / this.#totalLength
    for (const term of new Set(termsOf(query))) {
      const postings = this.#postings.get(term) ?? []
      const holders = postings.length / 2
      const rarity = Math.log(1 + (size - holders + 0.5) / (holders + 0.5))
      for (let at = 0; at < postings.length; at += 2) {
        const number = postings[at] as number
        const count = postings[at + 1] as number
        const damping = SATURATION * (1 - LENGTH_WEIGHT) + weightPerTerm * (this.#lengths[number] as number)
        if (scores[number] === 0) matches.push(number)
        scores[number] = (scores[number] as number) + (rarity * count) / (count + damping)
      }
    }
    const byRank = (a: number, b: number): number => (scores[b] as number) - (scores[a] as number) || a - b
    return firstOf(matches, limit, byRank).map((number) => this.#items[number] as Item)
  }
}

/** The first `limit` numbers in an order, without sorting them all. */
function firstOf(numbers: number[], limit: number, compare: (a: number, b: number) => number): number[] {
  let best: number[] = []
  let worstKept: number | undefined
  for (const number of numbers) {
    if (worstKept !== undefined && compare(number, worstKept) > 0) continue
    if (best.push(number) <= limit * 2) continue
    best = best.sort(compare).slice(0, limit)
    worstKept = best.at(-1)
  }
  return best.sort(compare).slice(0, limit)
}
