import { resolve } from 'node:path'
import { defined, isRecord } from '../../support/objects.js'
import { messageOf } from '../../support/text.js'
import { editorVariables, readConfigFile, readEnvFile, withHome } from './config-file.js'
import type { HttpServer, StdioServer } from './options.js'

/** One server of a config. */
export interface ConfiguredServer {
  server: StdioServer | HttpServer
  /** Whether the config lets a tool through. */
  allows(tool: string): boolean
}

type Fields = Record<string, unknown>

/** `${NAME}`, `${env:NAME}`, `${input:id}`, `${NAME:-default}` and `{env:NAME}`. */
const VARIABLE = /\$\{([^{}]{1,1000})\}|\{(env:\w{1,200})\}/g
/** A word of a command line, which may have quoted parts. */
const WORD = /(?:[^\s"']|"[^"]*"|'[^']*')+/g

/** The enabled servers of a config in the format of Claude, Cursor, VS Code, Windsurf, Cline, Gemini CLI, Zed or opencode. */
export async function readServers(
  source: string | URL | object,
  variables: Record<string, string | undefined>,
): Promise<Map<string, ConfiguredServer>> {
  if (typeof source === 'string' && source.trimStart().startsWith('{')) {
    throw new Error('expected the path of a file or an object, but got JSON text. Parse it first.')
  }
  const isFile = typeof source === 'string' || source instanceof URL
  const { config, folder } = isFile ? await readConfigFile(source) : { config: source, folder: process.cwd() }
  const values = { ...process.env, ...editorVariables(folder), ...defined(variables) }

  const servers = new Map<string, ConfiguredServer>()
  for (const [name, entry] of Object.entries(entriesOf(config))) {
    // JSON has no comments, so people write them as fields.
    if (!isRecord(entry) && /^(\/\/|[_$#])/.test(name)) continue
    try {
      if (!isRecord(entry)) throw new Error('expected an object with "command" or "url".')
      if (flag(entry, 'disabled') === true || flag(entry, 'enabled') === false) continue
      servers.set(name, { server: await serverOf(entry, values, folder), allows: toolFilter(entry) })
    } catch (cause) {
      throw new Error(`the server ${JSON.stringify(name)}: ${messageOf(cause)}`)
    }
  }
  return servers
}

function entriesOf(config: unknown): Fields {
  const { mcpServers, servers, mcp, context_servers, mcp_servers } = isRecord(config) ? config : ({} as Fields)
  const isEntry = (entry: unknown): boolean => isRecord(entry) && (entry.command ?? urlOf(entry)) !== undefined
  const lists = [mcpServers, servers, context_servers, mcp_servers, Object(mcp).servers ?? mcp]
  const found = lists.filter((list) => isRecord(list) && !isEntry(list))
  if (found.length) return Object.assign({}, ...found.reverse())
  if (isRecord(config) && Object.values(config).some(isEntry)) return config
  throw new Error('found no servers. Expected { "mcpServers": { "name": { "command": "..." } } }.')
}

function urlOf(entry: Fields): unknown {
  return entry.httpUrl || entry.url || entry.serverUrl || undefined
}

function flag(entry: Fields, name: string): boolean | undefined {
  const text = String(entry[name] ?? '')
    .trim()
    .toLowerCase()
  if (text !== '' && text !== 'true' && text !== 'false') throw new Error(`"${name}" must be true or false.`)
  return text ? text === 'true' : undefined
}

async function serverOf(entry: Fields, values: Fields, folder: string): Promise<StdioServer | HttpServer> {
  const text = (value: unknown): string => {
    if (typeof value === 'object') throw new Error('a command, argument, header or variable is not text.')
    return String(value).replace(VARIABLE, (_, braced, bare) => lookUp(braced ?? bare, values))
  }
  const texts = (name: string, fields: unknown): Record<string, string> => {
    if (fields != null && !isRecord(fields)) throw new Error(`"${name}" must be an object of names and values.`)
    const given = Object.entries(fields ?? {}).filter(([, value]) => value != null)
    return Object.fromEntries(given.map(([key, value]) => [key, text(value)]))
  }

  const url = urlOf(entry)
  if (!url === !entry.command) throw new Error('set exactly one of "command" and "url".')
  if (url) {
    // A header that was copied from a web page often has a no-break space after "Bearer".
    const headers = Object.entries(texts('headers', entry.headers)).map(([name, value]) => [
      name,
      value.replaceAll('\u00a0', ' '),
    ])
    return { url: text(url).trim(), headers: Object.fromEntries(headers) }
  }

  const { command, args = [], env, environment, envFile, cwd } = entry
  const extra = typeof args === 'string' ? wordsOf(args) : (args ?? [])
  if (!Array.isArray(extra)) throw new Error('"args" must be a list.')
  // A path may have spaces in it, so only a line that starts with a bare name or a quote is split.
  const isLine = typeof command === 'string' && /^(["']|[\w.-]+\s)/.test(command.trim())
  const [program = '', ...rest] = [...(isLine ? wordsOf(command) : [command].flat()), ...extra].map(text).map(withHome)
  const fromFile = envFile ? await readEnvFile(withHome(text(envFile)), folder) : {}
  return {
    command: program.trim(),
    args: rest,
    env: { ...fromFile, ...texts('env', env ?? environment) },
    cwd: resolve(folder, withHome(text(cwd ?? '.'))),
  }
}

function wordsOf(line: string): string[] {
  if (line.replace(WORD, '').trim()) throw new Error('a quote is not closed. Put each argument in "args".')
  return (line.match(WORD) ?? []).map((word) => word.replace(/"([^"]*)"|'([^']*)'/g, '$1$2'))
}

function lookUp(reference: string, values: Fields): string {
  const [written = '', ...fallback] = reference.split(':-')
  const name = written.replace(/^(env|input):/, '')
  const value = Object.hasOwn(values, name) ? (values[name] as string) : undefined
  if (fallback.length) return value || fallback.join(':-')
  if (value === undefined) throw new Error(`${name} is not set. Set it in the environment, or pass it in "variables".`)
  return value
}

function toolFilter({ includeTools, excludeTools, disabledTools }: Fields): (tool: string) => boolean {
  const excluded = [excludeTools, disabledTools].flat()
  return (tool) => (includeTools == null || [includeTools].flat().includes(tool)) && !excluded.includes(tool)
}
