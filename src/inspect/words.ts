const setOf = (words: string): ReadonlySet<string> => new Set(words.split(' '))

/** Verbs that all mean "read", and so tell no two tools apart. */
const READING = setOf('get fetch query lookup look find retrieve read load obtain return 查询 获取 查找 查看 读取 查')

const FILLER = setOf(
  'a an the of for to by in on at up and or with from it its this that is are be as use used when tool given you can ' +
    'specified about 的 了 和 与 或 在 是 一个 当 时 使用 根据 指定 工具 用于 用来 进行',
)

/** Words that could describe any tool at all. */
const GENERIC = setOf(
  'get set do doe run execute exec process handle manage perform call make data info information item thing stuff ' +
    'query request action task operation tool function func helper util utility handler api result value object my new ' +
    'the input output db various some something anything everything misc miscellaneous general generic purpose help ' +
    'useful needed work related other etc todo tbd description arg argument param parameter payload option flag foo ' +
    'val obj str 处理 执行 数据 信息 各种 操作 一些 东西 相关 功能 通用 事情 任务',
)

/** Parameters with these names need a format, a unit or a list of values. */
export const NEEDS_FORMAT = setOf('date time timestamp amount duration timeout interval type kind mode status format')

/** Verbs that the names of tools commonly start with. */
export const VERBS = setOf(
  'get set fetch query lookup find search list read write create add update edit delete remove cancel send ' +
    'check run execute book refund transfer escalate verify calculate submit issue notify',
)

/** Words of scripts with spaces, and stretches of scripts without. Segmenting a long text takes quadratic time. */
const WORD_OR_STRETCH =
  /([\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}ー]{1,200})|(?:(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}])[\p{L}\p{M}\p{N}]){1,200}/gu

let segmenter: Intl.Segmenter | undefined

/** The words of a name or a text, in lower case. Chinese has no spaces, so it takes a dictionary to find them. */
export function wordsOf(text: string): string[] {
  const spaced = text.replace(/([a-z\d])([A-Z])/g, '$1 $2').toLowerCase()
  return [...spaced.matchAll(WORD_OR_STRETCH)].flatMap(([word, stretch]) => {
    if (!stretch) return word
    segmenter ??= new Intl.Segmenter('zh', { granularity: 'word' })
    return Array.from(segmenter.segment(stretch), (part) => part.segment)
  })
}

/** Drops the "s" of a plural or a verb. It only has to map both forms of a word to the same text. */
const baseForm = (word: string): string =>
  word.length < 4 || word === 'news' ? word : word.replace(/ies$/, 'y').replace(/(?<=ss|ch|sh)es$|(?<!s)s$/, '')

/** Whether a word could describe any tool at all. */
export const isGeneric = (word: string): boolean => GENERIC.has(word) || GENERIC.has(baseForm(word))

/** The words that carry a text's meaning, with all synonyms for reading made one. */
export function keywordsOf(text: string): Set<string> {
  const words = wordsOf(text).filter((word) => !FILLER.has(word))
  return new Set(words.map((word) => (READING.has(baseForm(word)) ? 'get' : word)))
}

/** The words of a text that say something particular, in their base form. */
export function specificWordsOf(text: string): Set<string> {
  return new Set([...keywordsOf(text)].filter((word) => !isGeneric(word)).map(baseForm))
}
