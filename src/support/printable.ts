import { sliceText } from './text.js'

// biome-ignore lint/suspicious/noControlCharactersInRegex: these are what it removes
const COLOR_CODE = /\u001b\[[\d;]*m/g
const UNPRINTABLE = /[\p{Control}\p{Bidi_Control}\p{Surrogate}]/gu
const WHITESPACE: Record<string, string> = { '\n': '\n', '\r': '', '\t': '  ' }

/**
 * Makes untrusted text safe to print in a terminal. No control character except the line feed gets through, and no
 * character that changes the text's direction.
 */
export function printable(text: string): string {
  return text.replace(COLOR_CODE, '').replace(UNPRINTABLE, (char) => WHITESPACE[char] ?? '\ufffd')
}

/** Truncates untrusted text to one printable line, so that it cannot be mistaken for a separate log line. */
export function oneLine(text: string, maxChars = 200): string {
  const line = printable(sliceText(text, 0, maxChars * 8))
    .replace(/\s+/g, ' ')
    .trim()
  return line.length > maxChars || text.length > maxChars * 8 ? `${sliceText(line, 0, maxChars)}…` : line
}

/** Indented JSON that is safe to show. `JSON.stringify` leaves the upper control characters and the bidirectional ones as they are. */
export const printableJson = (value: unknown): string =>
  JSON.stringify(value, null, 2).replace(
    /[\u007f-\u009f\p{Bidi_Control}]/gu,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`,
  )
