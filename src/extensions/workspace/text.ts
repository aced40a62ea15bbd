import { isUtf8 } from 'node:buffer'
import { ToolError } from '../../index.js'

/** How a text file is stored. Decoding a file and encoding it again reproduces its bytes exactly. */
export interface Encoding {
  name: string
  byteOrderMark: Buffer
  decode(bytes: Buffer): string
  encode(text: string): Buffer
}

function encoding(name: string, mark: number[], codec: BufferEncoding, reorder = (bytes: Buffer) => bytes): Encoding {
  const byteOrderMark = Buffer.from(mark)
  return {
    name,
    byteOrderMark,
    decode: (bytes) => reorder(bytes.subarray(mark.length)).toString(codec),
    encode: (text) => Buffer.concat([byteOrderMark, reorder(Buffer.from(text, codec))]),
  }
}

/** The encoding of new files. */
export const UTF8 = encoding('UTF-8', [], 'utf8')
const UTF8_WITH_MARK = encoding('UTF-8', [0xef, 0xbb, 0xbf], 'utf8')
const UTF16 = [
  encoding('UTF-16LE', [0xff, 0xfe], 'utf16le'),
  encoding('UTF-16BE', [0xfe, 0xff], 'utf16le', (bytes) => Buffer.from(bytes).swap16()),
]
/** It maps each byte to one character, so an edit keeps the other bytes of a file in any legacy encoding. */
export const LATIN1 = encoding('Latin-1', [], 'latin1')

/** The encoding of a text file, or `undefined` for a binary file. */
export function encodingOf(bytes: Buffer): Encoding | undefined {
  const isMarked = ({ byteOrderMark: mark }: Encoding): boolean => bytes.subarray(0, mark.length).equals(mark)
  const wide = bytes.length % 2 === 0 && UTF16.find(isMarked)
  if (wide) return wide
  if (bytes.includes(0)) return undefined
  if (!isUtf8(bytes)) return LATIN1
  return isMarked(UTF8_WITH_MARK) ? UTF8_WITH_MARK : UTF8
}

/**
 * Encodes the text that replaces `before`, and throws if a character would be lost. A file that is read as Latin-1 may
 * really be in any legacy encoding, so it takes only ASCII and the characters that it already shows.
 */
export function encodeExactly(text: string, encoding: Encoding, before = ''): Buffer {
  const { name, byteOrderMark, encode, decode } = encoding
  const added = encoding === LATIN1 && [...new Set(text.match(/\P{ASCII}/gu))].find((one) => !before.includes(one))
  if (added) {
    const fix = 'Use an escape sequence for it, or convert the file to UTF-8 first.'
    throw ToolError.invalidInput(`The file is not UTF-8, so it is not known how to store "${added}" in it. ${fix}`)
  }
  const unmarked = byteOrderMark.length && !before.startsWith('\ufeff') ? text.replace(/^\ufeff/, '') : text
  const bytes = encode(unmarked)
  if (decode(bytes) === unmarked) return bytes
  throw ToolError.invalidInput(
    `The file is stored as ${name}, which cannot hold a character of the new text. Use an escape sequence for it.`,
  )
}

/** The text as the model sees it, with `\n` at the end of each line. */
export const withLf = (text: string): string => text.replaceAll('\r\n', '\n')

/** The line ending in use at `offset`: that of its line, or of the line before it at the end of a file. */
export function lineEndingAt(text: string, offset: number): string {
  const next = text.indexOf('\n', offset)
  return text[(next < 0 ? text.lastIndexOf('\n') : next) - 1] === '\r' ? '\r\n' : '\n'
}

/** The number of line breaks in a text. */
export function countLineBreaks(text: string): number {
  let count = 0
  for (let at = text.indexOf('\n'); at >= 0; at = text.indexOf('\n', at + 1)) count++
  return count
}

/** Moves an offset back by one if cutting there would split a surrogate pair. */
export function characterBoundary(text: string, offset: number): number {
  return (text.codePointAt(offset - 1) ?? 0) > 0xffff ? offset - 1 : offset
}
