import { z } from 'zod/v4'
import { ToolError, tool } from '../../index.js'
import { refuseEnvFile } from './env-files.js'
import { inOrder, rememberVersion, takeSnapshot } from './files.js'
import { explainFileError, fileError, locate } from './paths.js'
import type { Permissions } from './protection.js'
import { characterBoundary, countLineBreaks, encodingOf, LATIN1, withLf } from './text.js'
import type { WorkspaceTool } from './tool-type.js'

/** A part of a text file. */
export interface FilePage {
  /** The text, with `\n` as its line ending. */
  content: string
  totalLines: number
  /** The arguments that read the next page. It is absent on the last page. */
  next?: { line: number; column?: number }
  /** The file is in some legacy encoding, and each of its bytes is shown as a Latin-1 character. */
  unknownEncoding?: true
}

/** An image file. `data` is base64. */
export interface FileImage {
  type: 'image'
  mediaType: string
  data: string
}

const PAGE_LINES = 2_000
const PAGE_CHARS = 24_000
/** Its base64 form is 5 MB, the most that every provider accepts. */
const MAX_IMAGE_BYTES = 3_750_000
const UNKNOWN_ENCODING = '[This file is not UTF-8. It is shown as Latin-1, so non-ASCII characters may be wrong.]'

/** Matched against the first bytes in hexadecimal. Providers refuse an image whose media type is wrong. */
const IMAGE_SIGNATURES = Object.entries({
  'image/png': /^89504e470d0a1a0a/,
  'image/jpeg': /^ffd8ff/,
  'image/gif': /^474946383[79]61/,
  'image/webp': /^52494646.{8}57454250/,
})

/** The `path` argument of the file tools. */
export const pathInput = z.string().min(1).max(4_096).describe('The path from the root of the workspace.')

const input = z.object({
  path: pathInput,
  line: z.int().min(1).optional().describe('The line to start at. Default: 1.'),
  column: z.int().min(1).optional().describe('The character of that line to start at, for very long lines.'),
  limit: z.int().min(1).optional().describe(`The most lines to return. Default: ${PAGE_LINES}.`),
})

/** Makes the `read_file` tool. */
export function readFileTool(
  root: string,
  { allowEnvFiles }: Permissions,
): WorkspaceTool<'read_file', z.infer<typeof input>, FilePage | FileImage> {
  return tool({
    name: 'read_file',
    description:
      'Read a text file or an image (PNG, JPEG, GIF, WebP) in the workspace. ' +
      'A long file comes in pages, and each page says how to read the next.',
    input,
    readOnly: true,
    async execute({ path, ...range }, context) {
      const location = locate(root, path)
      return inOrder(location, async () => {
        if (!allowEnvFiles) refuseEnvFile(path, location)
        const file = await takeSnapshot(location)
        if (!file) throw explainFileError(path, { code: 'ENOENT' })
        const result = imageOf(path, file.bytes) ?? textPageOf(path, file.bytes, range)
        rememberVersion(context, location, file.version)
        return result
      })
    },
    toModel(output) {
      if (!('content' in output)) return output
      const { totalLines, next, unknownEncoding } = output
      const content = unknownEncoding ? `${UNKNOWN_ENCODING}\n${output.content}` : output.content
      if (!next) return content.trim() ? content : `[This page is blank. The file has ${totalLines} lines.]`
      return `${content}\n[The file has ${totalLines} lines. To continue, call read_file with ${JSON.stringify(next)}.]`
    },
  })
}

function imageOf(path: string, bytes: Buffer): FileImage | undefined {
  const start = bytes.toString('hex', 0, 12)
  const mediaType = IMAGE_SIGNATURES.find(([, signature]) => signature.test(start))?.[0]
  if (!mediaType) return undefined
  if (bytes.length > MAX_IMAGE_BYTES) throw fileError(path, 'is an image larger than 3.75 MB. Make a smaller copy.')
  return { type: 'image', mediaType, data: bytes.toString('base64') }
}

type Range = Omit<z.infer<typeof input>, 'path'>

function textPageOf(path: string, bytes: Buffer, range: Range): FilePage {
  const encoding = encodingOf(bytes)
  if (!encoding) throw fileError(path, `is a binary file of ${bytes.length} bytes. Use shell to inspect it.`)
  const page = pageOf(withLf(encoding.decode(bytes)), range)
  return encoding === LATIN1 ? { ...page, unknownEncoding: true } : page
}

function pageOf(text: string, range: Range): FilePage {
  const { line = 1, column = 1, limit = PAGE_LINES } = range
  const totalLines = countLineBreaks(text) + (text && !text.endsWith('\n') ? 1 : 0)
  if (line > Math.max(totalLines, 1)) throw ToolError.invalidInput(`The file has only ${totalLines} lines.`)
  const afterLine = (offset: number): number => text.indexOf('\n', offset) + 1 || text.length

  let lineStart = 0
  for (let skipped = 1; skipped < line; skipped++) lineStart = afterLine(lineStart)
  const start = lineStart + column - 1
  if (column > 1 && start >= afterLine(lineStart)) throw ToolError.invalidInput(`Line ${line} has no column ${column}.`)

  let [end, lines] = [start, 0]
  for (; lines < limit && end < text.length && afterLine(end) - start <= PAGE_CHARS; lines++) end = afterLine(end)
  if (end === text.length) return { content: text.slice(start), totalLines }
  if (lines) return { content: text.slice(start, end), totalLines, next: { line: line + lines } }
  // One line is longer than a page.
  end = characterBoundary(text, start + PAGE_CHARS)
  return { content: text.slice(start, end), totalLines, next: { line, column: end - lineStart + 1 } }
}
