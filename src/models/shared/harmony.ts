// gpt-oss writes a reply as a series of messages in the Harmony format, and some servers pass it on unparsed:
// <|channel|>analysis<|message|>Reasoning<|end|><|start|>assistant<|channel|>final<|message|>Answer<|return|>
// Others only delete the special tokens, which leaves: analysisReasoningassistantfinalAnswer

const TOKENS = ['start', 'channel', 'constrain', 'message', 'end', 'return', 'call'].map((name) => `<|${name}|>`)
const BARE_HEADERS = ['assistantanalysis', 'assistantcommentary', 'assistantfinal']
const MARKERS = [...TOKENS, ...BARE_HEADERS]
const MARKER = new RegExp(`(${MARKERS.map((marker) => marker.replaceAll('|', '\\|')).join('|')})`)
const LONGEST_MARKER = Math.max(...MARKERS.map(({ length }) => length))

/** How a reply in this format begins. */
export const HARMONY_STARTS = ['<|channel|>', '<|start|>']
/** How it begins without its special tokens: the reasoning's first word follows the channel's name with no space. */
export const BARE_HARMONY_STARTS = [...'ABCDEFGHIJKLMNOPQRSTUVWXYZ'].map((letter) => `analysis${letter}`)

/** The first text of a reply, with the part of a bare header that the prompt had. */
export const withFirstHeader = (text: string): string => (text.startsWith('<') ? text : `assistant${text}`)

/** The length of the end of a text that may be the start of a marker. */
function partialMarkerLength(text: string): number {
  let length = Math.min(text.length, LONGEST_MARKER)
  while (length > 0 && !MARKERS.some((marker) => marker.startsWith(text.slice(-length)))) length--
  return length
}

/** Sorts streaming Harmony text into the answer, which is the `final` channel, and reasoning, which is the rest. */
export class HarmonyReader {
  /** What is being read. */
  #part: 'header' | 'text' | 'reasoning' = 'header'
  #header = ''
  #held = ''

  constructor(readonly sink: (type: 'text' | 'reasoning', text: string) => void) {}

  write(delta: string): void {
    const pieces = (this.#held + delta).split(MARKER)
    const last = pieces.pop() as string
    const whole = last.length - partialMarkerLength(last)
    this.#held = last.slice(whole)
    for (const [index, piece] of [...pieces, last.slice(0, whole)].entries()) {
      if (index % 2 === 1) this.#readMarker(piece)
      else this.#readText(piece)
    }
  }

  /** Passes on what was held back. In a whole reply, text that follows the last header's words is an answer. */
  end(cutOff: boolean): void {
    this.#readText(this.#held)
    const rest = this.#header.replace(/^\s*(assistant\s*)?(final\s*)?/, '')
    if (rest && !cutOff) this.sink('text', rest)
    this.#held = this.#header = ''
  }

  #readText(text: string): void {
    if (this.#part === 'header') this.#header += text
    else if (text) this.sink(this.#part, text)
  }

  #readMarker(marker: string): void {
    if (BARE_HEADERS.includes(marker)) this.#part = marker === 'assistantanalysis' ? 'reasoning' : 'text'
    else if (marker === '<|message|>') this.#beginMessage()
    else {
      this.#part = 'header'
      this.#header += ' '
    }
  }

  /** A tool call stays in the text with its recipient, so that the loop warns of it. */
  #beginMessage(): void {
    const recipient = /\bto=\S+/.exec(this.#header)?.[0]
    this.#part = recipient || /\bfinal\b/.test(this.#header) ? 'text' : 'reasoning'
    this.#header = ''
    if (recipient) this.sink('text', `${recipient} `)
  }
}
