import { statSync } from 'node:fs'
import { isAbsolute, relative } from 'node:path'
import { z } from 'zod/v4'
import { ToolError, tool } from '../../index.js'
import { isEnvFile, refuseEnvFile } from './env-files.js'
import { fileError, locate } from './paths.js'
import type { Permissions } from './protection.js'
import { pathInput } from './read.js'
import { type RipgrepQuery, ripgrep } from './ripgrep.js'
import { characterBoundary } from './text.js'
import type { WorkspaceTool } from './tool-type.js'

/** The first results of a search, sorted by path. */
export interface SearchResults<Item> {
  results: Item[]
  /** How many were found, which can be more than `results` holds. */
  total: number
  /** The search was stopped early, so `total` is a lower bound. */
  truncated: boolean
}

/** A line that matched. */
export interface SearchMatch {
  path: string
  line: number
  text: string
}

const MAX_RESULTS = 200
const MAX_RESULT_CHARS = 16_000
const SHOWN_CHARS = 300
const CHARS_BEFORE_MATCH = 100
/** ripgrep prints this much of a line, so that a few minified files do not use up the bound on its output. */
const MAX_LINE_BYTES = 4_000

const globInput = z.string().min(1).max(1_000)

const findInput = z.object({
  pattern: globInput.describe('A glob such as src/**/*.{ts,tsx}. With no /, it matches names in any folder.'),
})

const searchInput = z.object({
  pattern: z.string().min(1).max(4_096).describe('A regular expression in ripgrep syntax, matched against each line.'),
  path: pathInput.optional().describe('The folder or file to search. Default: the whole workspace.'),
  glob: globInput
    .optional()
    .describe('Search only the files whose path from the root matches this glob, such as *.ts or !*.md.'),
  ignoreCase: z.boolean().optional().describe('Match upper and lower case alike.'),
  literal: z.boolean().optional().describe('Treat the pattern as plain text.'),
})

/** Makes the `find_files` tool. */
export function findFilesTool(
  root: string,
): WorkspaceTool<'find_files', z.infer<typeof findInput>, SearchResults<string>> {
  return tool({
    name: 'find_files',
    description: 'List the files in the workspace whose paths match a glob. Files in .gitignore are left out.',
    input: findInput,
    readOnly: true,
    async execute({ pattern }, { signal }) {
      const { lines, truncated } = await ripgrep({ root, args: ['--files', './'], ...filterOf(root, pattern), signal })
      return { results: firstOf(lines.sort(), String), total: lines.length, truncated }
    },
    toModel: (output) => show(output, String, 'files'),
  })
}

/** Makes the `search_files` tool. */
export function searchFilesTool(
  root: string,
  { allowEnvFiles }: Permissions,
): WorkspaceTool<'search_files', z.infer<typeof searchInput>, SearchResults<SearchMatch>> {
  return tool({
    name: 'search_files',
    description:
      'Search the text of the files in the workspace, and list the matching lines with their paths and line numbers. ' +
      'Binary files and files in .gitignore are left out.',
    input: searchInput,
    readOnly: true,
    async execute({ pattern, path = '.', glob, ignoreCase, literal }, { signal }) {
      if (!allowEnvFiles) refuseEnvFile(path, locate(root, path))
      const args = [
        ...['--null', '--with-filename', '--line-number', '--column', '--crlf'],
        ...[`--max-columns=${MAX_LINE_BYTES}`, '--max-columns-preview'],
        ...(ignoreCase ? ['--ignore-case'] : []),
        ...(literal ? ['--fixed-strings'] : []),
        ...['--regexp', pattern, searchTarget(root, path)],
      ]
      const { lines, truncated } = await ripgrep({ root, args, ...(glob && filterOf(root, glob)), signal })
      const readable = lines.flatMap(parseMatch).filter((match) => allowEnvFiles || !isEnvFile(match.path))
      // The sort is stable, and ripgrep prints each file's lines in order.
      const matches = readable.sort((a, b) => (a.path < b.path ? -1 : Number(a.path > b.path)))
      const results = firstOf(matches.slice(0, MAX_RESULTS).map(aroundMatch), showMatch)
      return { results, total: matches.length, truncated }
    },
    toModel: (output) => show(output, showMatch, 'matching lines'),
  })
}

/** The glob as written from the root. A `!` before it inverts it, as in ripgrep. */
function filterOf(root: string, given: string): Pick<RipgrepQuery, 'glob' | 'exclude'> {
  const exclude = /^!./s.test(given)
  const written = exclude ? given.slice(1) : given
  const glob = isAbsolute(written) ? `./${relative(root, written)}` : written
  if (!glob.split('/').includes('..')) return { glob, exclude }
  throw ToolError.invalidInput('The glob leads outside the workspace. Write it from the root, as in src/**/*.ts.')
}

function searchTarget(root: string, path: string): string {
  const location = locate(root, path)
  const stats = statSync(location.absolute, { throwIfNoEntry: false })
  if (!stats?.isFile() && !stats?.isDirectory()) throw fileError(path, 'is not a file or folder. Use find_files.')
  return location.path === '.' ? './' : `./${location.path}`
}

/** A line as ripgrep printed it, with the offset of its first match in bytes. */
type PrintedMatch = SearchMatch & { offset: number }

/** Parses `path`, NUL, `line:column:text`. A notice about a binary file has no NUL. */
function parseMatch(printed: string): PrintedMatch | [] {
  const pathEnd = printed.indexOf('\0')
  if (pathEnd < 0) return []
  const lineEnd = printed.indexOf(':', pathEnd)
  const columnEnd = printed.indexOf(':', lineEnd + 1)
  return {
    path: printed.slice(0, pathEnd),
    line: Number(printed.slice(pathEnd + 1, lineEnd)),
    offset: Number(printed.slice(lineEnd + 1, columnEnd)) - 1,
    text: printed.slice(columnEnd + 1, printed.endsWith('\r') ? -1 : undefined),
  }
}

/** Shortens a long line to the part that has its first match. */
function aroundMatch({ path, line, text, offset }: PrintedMatch): SearchMatch {
  if (text.length <= SHOWN_CHARS) return { path, line, text }
  const bytes = Buffer.from(text)
  const isPrinted = offset < bytes.length - CHARS_BEFORE_MATCH || bytes.length < MAX_LINE_BYTES
  const before = isPrinted ? bytes.toString('utf8', 0, offset).length : 0
  const start = characterBoundary(text, before < SHOWN_CHARS / 2 ? 0 : before - CHARS_BEFORE_MATCH)
  const end = characterBoundary(text, start + SHOWN_CHARS)
  const note = isPrinted ? '' : ` [The match is at byte ${offset + 1} of this line.]`
  return { path, line, text: `${start ? '…' : ''}${text.slice(start, end)}${end < text.length ? '…' : ''}${note}` }
}

const showMatch = ({ path, line, text }: SearchMatch): string => `${path}:${line}:${text}`

function firstOf<Item>(items: Item[], showItem: (item: Item) => string): Item[] {
  let chars = 0
  return items.slice(0, MAX_RESULTS).filter((item) => {
    chars += showItem(item).length + 1
    return chars <= MAX_RESULT_CHARS
  })
}

function show<Item>(output: SearchResults<Item>, showItem: (item: Item) => string, noun: string): string {
  const { results, total, truncated } = output
  if (!total) return `No ${noun} were found. Try a broader pattern.`
  const listed = results.map((item) => showItem(item)).join('\n')
  if (results.length === total) return listed
  return `${listed}\n[These are ${results.length} of ${truncated ? 'more than ' : ''}${total} ${noun}. Narrow the search.]`
}
