import { readFile } from 'node:fs/promises'
import { homedir } from 'node:os'
import { basename, dirname, resolve, sep } from 'node:path'
import { fileURLToPath } from 'node:url'
import { parseEnv } from 'node:util'
import { type Node, type ParseError, parseTree, printParseErrorCode } from 'jsonc-parser'
import { messageOf } from '../../support/text.js'

/** The folders in which editors keep a project's config. */
const EDITOR_FOLDERS = ['.vscode', '.cursor', '.gemini', '.roo', '.zed']

/** Reads a config file, and the values of the variables that editors define for it. Errors never quote the file. */
export async function readConfigFile(file: string | URL): Promise<{ config: unknown; folder: string }> {
  const path = file instanceof URL ? fileURLToPath(file) : resolve(withHome(file))
  const text = await readText(path)
  const refuse = (offset: number, problem: string): never => {
    throw new Error(`${path}, line ${text.slice(0, offset).split(/\r\n?|\n/).length}: ${problem}`)
  }
  if (!text.trim()) refuse(0, 'the file is empty.')
  if (text.trimStart().startsWith('```')) refuse(0, 'remove the Markdown code fence around the JSON.')
  const errors: ParseError[] = []
  const root = parseTree(text, errors, { allowTrailingComma: true })
  for (const { offset, error } of errors) {
    refuse(
      offset,
      `this is not valid JSON (${printParseErrorCode(error)}). Use straight double quotes, and write \\ as \\\\.`,
    )
  }

  const dataOf = ({ type, children = [], value, offset, length }: Node): unknown => {
    // A number in `args` or `env` is passed on as it was written.
    if (type === 'number') return text.slice(offset, offset + length)
    if (type === 'array') return children.map(dataOf)
    if (type !== 'object') return value
    const fields = new Map<string, unknown>()
    for (const [key, field] of children.map((property) => property.children as [Node, Node])) {
      const data = dataOf(field)
      const conflicts = fields.has(key.value) && JSON.stringify(fields.get(key.value)) !== JSON.stringify(data)
      if (conflicts) refuse(key.offset, `${JSON.stringify(key.value)} appears twice. Merge the two, or rename one.`)
      fields.set(key.value, data)
    }
    return Object.fromEntries(fields)
  }
  const folder = dirname(path)
  return { config: dataOf(root as Node), folder: EDITOR_FOLDERS.includes(basename(folder)) ? dirname(folder) : folder }
}

/** The variables of a `.env` file. */
export async function readEnvFile(path: string, folder: string): Promise<object> {
  return parseEnv(await readText(resolve(folder, path)))
}

/** The values of an editor's own variables, such as `${workspaceFolder}`. */
export function editorVariables(folder: string): Record<string, string> {
  const paths = { workspaceFolder: folder, workspaceFolderBasename: basename(folder), userHome: homedir() }
  return { ...paths, pathSeparator: sep, '/': sep }
}

/** The path with a leading `~` replaced, as a shell would. */
export function withHome(path: string): string {
  return path.replace(/^~(?=[/\\]|$)/, () => homedir())
}

async function readText(path: string): Promise<string> {
  const bytes = await readFile(path)
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes)
  } catch (cause) {
    throw new Error(`${path} is not UTF-8 text. Save it as UTF-8. (${messageOf(cause)})`)
  }
}
