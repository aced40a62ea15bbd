import { redact } from '../../models/shared/secrets.js'
import { causeChain, httpStatusOf } from '../../support/failures.js'
import { messageOf } from '../../support/text.js'
import type { HttpServer, McpOptions, StdioServer } from './options.js'

const SECRET_NAME = /key|token|secret|pass|auth|credential|header/i
/** How many of an `authProvider`'s tokens are remembered. Older ones have been replaced. */
const MAX_TOKENS = 8

/** The credentials of one server. Servers and the system quote them in errors, which end up in logs. */
export class Secrets {
  readonly #configured: string[]
  #tokens: string[] = []

  constructor(options: McpOptions) {
    const { url, headers = {}, command = '', env = {}, args: given = [] } = options as Partial<HttpServer & StdioServer>
    // A whole command line is often given as `command` by mistake.
    const args = [...command.split(' ').slice(1), ...given]
    const values = [
      ...(url ? secretsInUrl(String(url)) : []),
      ...Object.values(headers).flatMap(withParts),
      ...Object.values(env).flatMap((value = '') =>
        value.startsWith('/') && !looksRandom(value) ? [] : [...withParts(value), ...secretsInUrl(value)],
      ),
      ...args.flatMap((arg, index) => secretsInArgument(arg, args[index - 1])),
    ]
    const spellings = values.flatMap((value) => [value, JSON.stringify(value).slice(1, -1)])
    this.#configured = [...new Set(spellings)].sort((a, b) => b.length - a.length)
  }

  /** Remembers the token of an `Authorization` header that was sent. */
  noteAuthorization(header: string | null): void {
    const token = header?.split(' ').at(-1)
    if (token && !this.#tokens.includes(token)) this.#tokens = [token, ...this.#tokens].slice(0, MAX_TOKENS)
  }

  /** The text without these credentials. */
  hide(text: string): string {
    return redact(text, [...this.#tokens, ...this.#configured])
  }

  /** A copy of an error and its causes that is safe to print. Only names, messages, codes and the status are kept. */
  scrub(thrown: unknown): Error {
    const status = httpStatusOf(thrown)
    const copy = (cause: Error | undefined, { name = 'Error', code, message }: Record<string, unknown>): Error =>
      Object.assign(new Error(this.hide(String(message)), cause && { cause }), { name }, code !== undefined && { code })
    const scrubbed = causeChain(thrown).reduceRight(copy, undefined) ?? new Error(this.hide(messageOf(thrown)))
    return Object.assign(scrubbed, status && { status })
  }
}

/** A value, and what may be quoted without the rest, as the token in `Bearer TOKEN` or `session=TOKEN; a=b`. */
function withParts(value: string): string[] {
  return [
    value.trim(),
    ...value.split(/[\s;,=]/).filter((part) => /\d/.test(part)),
    value.trim().split(' ').at(-1) as string,
  ]
}

function looksRandom(text: string): boolean {
  return text.split('/').some((part) => part.length >= 16 && /\d/.test(part) && !/[\s@\\]/.test(part))
}

function secretsInUrl(text: string): string[] {
  if (!URL.canParse(text)) return []
  const { password, pathname, search, searchParams } = new URL(text)
  const encoded = search.split('&').map((pair) => pair.slice(pair.indexOf('=') + 1))
  return [password, ...searchParams.values(), ...encoded, ...pathname.split('/').filter(looksRandom)]
}

/** Package names and paths stay readable, since they explain most failed starts. */
function secretsInArgument(arg: string, previous = ''): string[] {
  const [name = '', ...rest] = arg.split('=')
  const value = rest.length ? rest.join('=') : arg
  const isNamedSecret = rest.length > 0 && SECRET_NAME.test(name)
  const followsFlag = previous.startsWith('-') && SECRET_NAME.test(previous)
  const isSecret = isNamedSecret || followsFlag || (!value.includes('/') && looksRandom(value))
  return [...secretsInUrl(arg), ...secretsInUrl(value), ...(isSecret ? withParts(followsFlag ? arg : value) : [])]
}
