import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { text } from 'node:stream/consumers'
import { ToolError } from '../../index.js'
import { globExpression, prefilterArguments } from './glob.js'

/** One run of ripgrep. */
export interface RipgrepQuery {
  root: string
  /** The arguments, ending with the path to search, which must start with `./`. */
  args: string[]
  /** Keeps only the lines whose path matches. */
  glob?: string
  /** Keeps only those whose path does not match. */
  exclude?: boolean
  signal: AbortSignal
}

/** The lines that ripgrep printed, each without its leading `./`. */
export interface RipgrepOutput {
  lines: string[]
  /** It was stopped because it printed too much. */
  truncated: boolean
}

const MAX_OUTPUT_BYTES = 2 * 1024 * 1024

/** Hidden files are searched. Unreadable files are skipped silently, so that stderr holds only fatal errors. */
const COMMON_ARGS = [
  '--no-config',
  '--no-messages',
  '--no-ignore-messages',
  '--hidden',
  '--glob=!.git',
  '--path-separator=/',
]

/** It is an ES module that finds its binary from its own location. Importing it by a variable keeps bundlers off it. */
const PACKAGE = '@vscode/ripgrep'

async function ripgrepPath(): Promise<string> {
  const { rgPath }: typeof import('@vscode/ripgrep') = await import(PACKAGE).catch((cause: Error) => {
    const message = `Searching needs a package that did not load (${cause.message}). Install it: npm install ${PACKAGE}`
    throw ToolError.systemic(message, { cause })
  })
  return rgPath
}

function isInRepository(folder: string): boolean {
  return existsSync(join(folder, '.git')) || (dirname(folder) !== folder && isInRepository(dirname(folder)))
}

/** Resolves when the process has ended, to its error message if it failed. */
async function failureOf(child: ChildProcess): Promise<string | undefined> {
  const [[exitCode], message] = await Promise.all([once(child, 'close'), child.stderr ? text(child.stderr) : ''])
  return exitCode === 2 && message ? message.slice(0, 1_000).trim() : undefined
}

/** Runs ripgrep in `root`, honouring `.gitignore`. It follows no links, and its matching takes linear time. */
export async function ripgrep({ root, args, glob, exclude, signal }: RipgrepQuery): Promise<RipgrepOutput> {
  if ([...args, glob].some((arg) => arg?.includes('\0'))) {
    throw ToolError.invalidInput('A pattern cannot contain a NUL character.')
  }
  const program = await ripgrepPath()
  const options = { cwd: root, signal }
  // Inside a repository, this flag would also apply the ignore files of the folders above the repository.
  const outsideGit = isInRepository(root) ? [] : ['--no-require-git']
  const search = spawn(
    program,
    [...COMMON_ARGS, ...outsideGit, ...(glob && !exclude ? prefilterArguments(glob) : []), ...args],
    options,
  )
  const filterArgs = ['--no-config', '--text', ...(exclude ? ['--invert-match'] : [])]
  const filter = glob ? spawn(program, [...filterArgs, '--regexp', globExpression(glob), '-'], options) : null
  const ending = Promise.all([failureOf(search), filter && failureOf(filter)])
  // A process that could not be started has no pipes, and `ending` rejects with the reason.
  if (!search.pid || (filter && !filter.pid)) {
    for (const child of [search, filter]) if (child?.pid) child.kill()
    await ending
  }
  if (filter) search.stdout.pipe(filter.stdin).on('error', () => search.kill())

  const chunks: Buffer[] = []
  let size = 0
  const stopSearch = (): void => {
    search.kill()
    search.stdout.destroy()
  }
  filter?.on('exit', stopSearch)
  ;(filter ?? search).stdout.on('data', (chunk: Buffer) => {
    chunks.push(chunk)
    size += chunk.length
    if (size > MAX_OUTPUT_BYTES) (filter ?? search).kill()
  })

  const [badPattern, badGlob] = await ending
  if (badGlob) throw ToolError.invalidInput('The glob is invalid. Check its { } and [ ], or escape them with \\.')
  if (badPattern) {
    // ripgrep goes on to suggest flags, which the model cannot pass.
    const [reason] = badPattern.split('\n\nConsider')
    throw ToolError.invalidInput(`${reason}\nFix the pattern, or set literal to search for plain text.`)
  }
  // What follows the last line break is empty, or a line that was cut short.
  const lines = Buffer.concat(chunks).toString().split('\n').slice(0, -1)
  return {
    lines: lines.flatMap((line) => (line.startsWith('./') ? line.slice(2) : [])),
    truncated: size > MAX_OUTPUT_BYTES,
  }
}
