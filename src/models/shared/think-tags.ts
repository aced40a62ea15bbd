import type { ReasoningPart, TextPart } from '../../protocol/messages.js'

type Tags = readonly [open: string, close: string]
type Sink = (type: 'text' | 'reasoning', text: string) => void

const element = (name: string): Tags => [`<${name}>`, `</${name}>`]
const THINK = element('think')
const TAGS: readonly Tags[] = [
  THINK,
  ...['thinking', 'thought', 'seed:think', 'mm:think'].map(element),
  ['[THINK]', '[/THINK]'],
  ['◁think▷', '◁/think▷'],
]
const GPT_OSS_TAGS = [...TAGS, element('reasoning')]
const MAX_LEADING_CHARACTERS = 64

/** The tags in which a model may write reasoning. Claude and GPT write such tags only when a prompt asks for them. */
export function thinkTagsFor(modelId: string): readonly Tags[] {
  if (modelId.includes('gpt-oss')) return GPT_OSS_TAGS
  return /claude|gpt-\d/.test(modelId) ? [] : TAGS
}

/** Separates a leading block of reasoning, such as `<think>…</think>`, from streaming text. */
export class ThinkTagReader {
  /** The tags that the text began with, once that is known. */
  tags?: Tags
  #state: 'start' | 'inside' | 'after' | 'text' = 'start'
  /** Text that may be the start of a tag. */
  #held = ''

  constructor(
    readonly candidates: readonly Tags[],
    readonly sink: Sink,
  ) {}

  write(delta: string): void {
    if (this.#state === 'text') {
      this.sink('text', delta)
      return
    }
    const text = this.#held + delta
    this.#held = ''
    if (this.#state === 'start') this.#readStart(text)
    else if (this.#state === 'inside') this.#readInside(text)
    else if (text.trim()) this.#enter('text', text.trimStart())
  }

  /** Passes on what was held back. */
  end(): void {
    if (this.#held) this.sink(this.#state === 'inside' ? 'reasoning' : 'text', this.#held)
    this.#held = ''
  }

  #enter(state: 'inside' | 'after' | 'text', rest: string): void {
    this.#state = state
    if (rest) this.write(rest)
  }

  #readStart(text: string): void {
    const start = text.trimStart()
    this.tags = this.candidates.find(([open]) => start.startsWith(open))
    const undecided = text.length < MAX_LEADING_CHARACTERS && this.candidates.some(([open]) => open.startsWith(start))
    if (this.tags) this.#enter('inside', start.slice(this.tags[0].length))
    else if (undecided) this.#held = text
    else this.#enter('text', text)
  }

  #readInside(text: string): void {
    const [, close] = this.tags as Tags
    const found = text.indexOf(close)
    const last = text.lastIndexOf(close[0] as string)
    const end = found >= 0 ? found : last >= 0 && close.startsWith(text.slice(last)) ? last : text.length
    if (end > 0) this.sink('reasoning', text.slice(0, end))
    if (found >= 0) this.#enter('after', text.slice(found + close.length))
    else this.#held = text.slice(end)
  }
}

/** Some chat templates write the opening tag themselves, so that the reply has only the closing one. */
function lacksOpeningTag(text: string): boolean {
  const end = text.indexOf('</think>\n')
  return end >= 0 && !/<think>|```/.test(text.slice(0, end))
}

/** A reply's first text, split into reasoning and answer. The reasoning keeps its tags, so that it can be replayed. */
export function splitThinkTags(part: TextPart, candidates: readonly Tags[]): (ReasoningPart | TextPart)[] {
  if (candidates.length === 0) return [part]
  const read = { text: '', reasoning: '' }
  const reader = new ThinkTagReader(candidates, (type, text) => {
    read[type] += text
  })
  reader.write(lacksOpeningTag(part.text) ? THINK[0] + part.text : part.text)
  reader.end()
  if (!reader.tags) return [part]
  const [open, close] = reader.tags
  const reasoning: ReasoningPart = { type: 'reasoning', text: read.reasoning, providerData: { tags: { open, close } } }
  return [reasoning, { ...part, text: read.text }].filter(({ text }) => text.trim())
}
