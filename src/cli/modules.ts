import { isUtf8 } from 'node:buffer'
import { existsSync, readFileSync, statSync } from 'node:fs'
import { resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import { parseEnv } from 'node:util'
import { PROGRAM } from '../protocol/tool.js'
import { isRecord } from '../support/objects.js'
import { messageOf } from '../support/text.js'
import { misuse } from './command.js'

/** What a module exports, by name. */
export type Exports = Record<string, unknown>

/** Node 20 reads no TypeScript, and later versions only some. These errors come before any of the module's code runs. */
const NOT_NATIVE =
  /^ERR_(UNKNOWN_FILE_EXTENSION|MODULE_NOT_FOUND|UNSUPPORTED_(DIR_IMPORT|TYPESCRIPT_SYNTAX)|IMPORT_A\w+_MISSING)$/
const MISSING_PACKAGE = /Cannot find (?:module|package) '((?:@[\w.-]+\/)?\w[\w.-]*)/

async function importFile(file: string): Promise<Exports> {
  try {
    return await import(pathToFileURL(file).href)
  } catch (error) {
    const isTypeScript = /\.[cm]?tsx?$/.test(file)
    const needsCompiler =
      NOT_NATIVE.test(`${(error as NodeJS.ErrnoException)?.code}`) || (isTypeScript && error instanceof SyntaxError)
    if (!needsCompiler) throw error
    const { createJiti } = await import('jiti')
    return createJiti(file, { tsconfigPaths: true, jsx: true }).import<Exports>(file)
  }
}

/** Whether the working directory has a `.env` file. A folder of that name is a Python environment. */
export const hasDotEnv = (): boolean => statSync('.env', { throwIfNoEntry: false })?.isDirectory() === false

/** Sets the variables of any `.env` file in the working directory, except those that are set already. */
function loadDotEnv(): void {
  if (!hasDotEnv()) return
  const bytes = readFileSync('.env')
  if (!isUtf8(bytes)) throw misuse('Cannot read .env: it is not UTF-8. Save it as UTF-8.')
  // Node's own loadEnvFile would take a byte order mark for part of the first name.
  for (const [name, value] of Object.entries(parseEnv(new TextDecoder().decode(bytes)))) process.env[name] ??= value
}

/** Throws unless the path is that of a file. */
export function checkModulePath(path: string): void {
  const problem = !existsSync(path) ? 'there is no such file' : statSync(path).isDirectory() && 'it is a folder'
  if (problem) throw misuse(`Cannot load ${path}: ${problem}. Pass the module that exports your agent.`)
}

/**
 * Runs a module of JavaScript or TypeScript, with the variables of `.env`. What the default export holds, as with CommonJS,
 * counts as exported too.
 */
export async function loadModule(path: string): Promise<Exports> {
  checkModulePath(path)
  loadDotEnv()
  try {
    const module = await importFile(resolve(path))
    return { ...(isRecord(module.default) && module.default), ...module }
  } catch (cause) {
    const message = messageOf(cause)
    const missing = MISSING_PACKAGE.exec(message)?.[1]
    const frames = (cause as Error | undefined)?.stack?.split('\n') ?? []
    const place = frames.find((line) => /^\s+at /.test(line) && !/node_modules|node:|src[\\/]cli[\\/]/.test(line))
    throw misuse(
      `Cannot load ${path}: ${message}${missing ? `\nFix: npm install ${missing}` : place ? `\n${place}` : ''}`,
    )
  }
}

/** The agents and workflows that a module exports, by their own name or else that of the export. The default one is first. */
export function agentsIn<Agent>(path: string, module: Exports): Map<string, Agent> {
  const found = new Map<unknown, string>()
  for (const [key, value] of Object.entries<unknown>({ default: undefined, agent: undefined, ...module })) {
    if (typeof value !== 'function' || !(PROGRAM in value) || found.has(value)) continue
    const name = value.name || (key === 'default' ? 'agent' : key)
    found.set(value, [...found.values()].includes(name) ? `${name} (${key})` : name)
  }
  if (found.size) return new Map(Array.from(found, ([agent, name]) => [name, agent as Agent]))
  throw misuse(
    `${path} exports no agent and no workflow.\nFix: export one, as in export const agent = new Agent({ model })`,
  )
}
