import stringWidth from 'string-width'
import wrapAnsi from 'wrap-ansi'
import { oneLine } from '../support/printable.js'
import { excerpt } from '../support/text.js'

const CODES = { bold: 1, dim: 2, error: 31, ok: 32, warn: 33, model: 35, tool: 36 }

/** Splitting text into graphemes takes quadratic time on Node 20, so `wrap` bounds its input. */
const MAX_WRAPPED_CHARS = 4_000

/** What a piece of text is, which decides its colour. */
export type Style = keyof typeof CODES

/** Colours a text, or leaves it plain. */
export type Paint = (style: Style, text: string) => string

/** Paints if `color` says so. By default it does on a terminal, unless `NO_COLOR` is set. */
export function painter(color: boolean | undefined, stream: 'stdout' | 'stderr' = 'stdout'): Paint {
  const { NO_COLOR, FORCE_COLOR, TERM } = globalThis.process?.env ?? {}
  const isTerminal = globalThis.process?.[stream]?.isTTY && TERM !== 'dumb'
  const on = color ?? (!NO_COLOR && (FORCE_COLOR ? FORCE_COLOR !== '0' : isTerminal))
  return (style, text) => (on && text ? `\u001b[${CODES[style]}m${text}\u001b[0m` : text)
}

/** The columns to fill: those of the terminal, within reason, or else 80. */
export const terminalWidth = (): number => Math.min(140, Math.max(60, globalThis.process?.stdout?.columns || 80))

/** Untrusted text as one line of at most `width` columns. */
export function clip(text: string, width: number): string {
  const line = oneLine(text, width * 2)
  if (stringWidth(line) <= width) return line
  let kept = ''
  let used = 0
  for (const { segment } of new Intl.Segmenter().segment(line)) {
    used += stringWidth(segment)
    if (used >= width) break
    kept += segment
  }
  return `${kept}…`
}

/** Text followed by spaces up to `width` columns. */
export const pad = (text: string, width: number): string => text + ' '.repeat(Math.max(0, width - stringWidth(text)))

/** Printable text as lines of at most `width` columns. The middle of a very long text is left out. */
export const wrap = (text: string, width: number): string[] =>
  wrapAnsi(excerpt(text, MAX_WRAPPED_CHARS), width, { hard: true }).split('\n')
