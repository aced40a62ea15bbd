import type { ModelRequest } from '../../protocol/model.js'
import { causeChain, httpStatusOf } from '../../support/failures.js'
import { isRecord } from '../../support/objects.js'
import { messageOf } from '../../support/text.js'
import { jsonWithoutEcho, textWithoutEcho, withoutQuoted } from './echo.js'

const MAX_TEXT = 8000
const MAX_CODE = 200

/** An error that a provider sent: the body of a refusal, or an event in a stream, which has no status. */
export class ProviderFailure extends Error {
  override name = 'ProviderFailure'

  constructor(
    readonly error: unknown,
    readonly status?: number,
    public headers?: object,
  ) {
    super(sentenceOf(error) || `${status ?? 'an error'} status code (no body)`)
  }
}

/** Extracts the human-readable message from an error body, however the server nests it. */
function sentenceOf(body: unknown): string {
  if (Array.isArray(body) && body.length === 1) return sentenceOf(body[0])
  if (!isRecord(body)) return typeof body === 'string' ? textWithoutEcho(body.trim()) : jsonWithoutEcho(body)
  const said = sentenceOf(body.error || body.message || body.Message || body.detail || jsonWithoutEcho(body))
  // A router puts the upstream provider's own words here.
  return isRecord(body.metadata) && typeof body.metadata.raw === 'string'
    ? `${said}: ${textWithoutEcho(body.metadata.raw)}`
    : said
}

/** A failure, normalized across SDKs and servers. */
export interface Failure {
  /** The human-readable message. */
  message: string
  /** Its names, types and codes. */
  codes: string
  /** Its full text including the body, without the fields that echo the request. */
  text: string
  status?: number
  /** The server sent no body at all. */
  bodiless: boolean
  /** The provider reported it, as opposed to the network or the caller's own code. */
  reported: boolean
  retryAfterMs?: number
}

function headerOf(links: Record<string, unknown>[], name: string): string | undefined {
  for (const link of links) {
    const response = link.$response ?? link.response
    const headers = link.headers ?? link.responseHeaders ?? (isRecord(response) && response.headers)
    const value = isRecord(headers) && (typeof headers.get === 'function' ? headers.get(name) : headers[name])
    if (value) return String(value)
  }
  return undefined
}

function retryAfterOf(links: Record<string, unknown>[], text: string): number | undefined {
  const header = headerOf(links, 'retry-after') ?? ''
  const waits = [
    Number(headerOf(links, 'retry-after-ms') ?? headerOf(links, 'x-amz-retry-after')),
    header ? Number(header) * 1000 : Number.NaN,
    /[a-z]/i.test(header) ? Math.max(0, Date.parse(header) - Date.now()) : Number.NaN,
    Number(/"retryDelay": ?"([\d.]+)s"/.exec(text)?.[1]) * 1000,
  ]
  return waits.find((wait) => wait >= 0)
}

const NAMED_WAIT = /(?:try again|retry) (?:in|after) (?:(\d+)h)?(?:(\d+)m)?(\d+(?:\.\d+)?) ?(ms|s|seconds?)\b/i

/**
 * The wait in a message such as "Please try again in 1m2.5s", rounded up to seconds. One of less than a second is left to
 * the backoff, since waits that never grow would use up any number of attempts quickly.
 */
export function waitNamedIn(message: string, request?: ModelRequest): number | undefined {
  const [, hours = 0, minutes = 0, amount, unit] = NAMED_WAIT.exec(withoutQuoted(message, NAMED_WAIT, request)) ?? []
  const seconds = Number(hours) * 3600 + Number(minutes) * 60 + Number(amount) / (unit === 'ms' ? 1000 : 1)
  return seconds >= 1 ? Math.ceil(seconds) * 1000 : undefined
}

/** LM Studio passes its engine's refusal on as an event, whose message names the status. */
const NAMED_STATUS = /^Engine protocol predict request returned ([45]\d\d)\b/

/** Normalizes whatever was thrown. */
export function readFailure(thrown: unknown): Failure {
  const links = causeChain(thrown)
  const bodies = links.map((link) => link.error ?? link.responseBody).filter(Boolean)
  const body = bodies
    .map((value) => (typeof value === 'string' ? textWithoutEcho(value) : jsonWithoutEcho(value)))
    .join('\n')
  const messages = [messageOf(thrown), ...links.slice(1).map(messageOf)].map((text) =>
    textWithoutEcho(text).slice(0, MAX_TEXT),
  )
  const named = [
    ...body.slice(0, MAX_TEXT).matchAll(/"(?:(?:__)?type|code|error_code|status|quotaId)": ?"?([\w.#-]+)/g),
  ]
  const codes = [...links.flatMap((link) => [link.name, link.type, link.code]), ...named.map((match) => match[1])]
    .filter((code) => typeof code === 'string' || typeof code === 'number')
    .map((code) => String(code).slice(0, MAX_CODE))
    .join(' ')
  const text = `${messages.join('\n')}\n${body.slice(0, MAX_TEXT)}\n${codes}`
  const [outer = '', inner] = [messages[0], messages.at(-1)]
  // The openai SDK also says "no body" of a JSON body that has no `error` field.
  const unread = !(thrown instanceof ProviderFailure) && /json/.test(headerOf(links, 'content-type') ?? '')
  const [, namedStatus] = /(?:^| )([45]\d\d)(?: |$)/.exec(codes) ?? NAMED_STATUS.exec(outer) ?? []
  return {
    message: inner && !outer.includes(inner) ? `${outer.replace(/\.$/, '')}: ${inner}` : outer,
    codes,
    text,
    status: httpStatusOf(thrown) ?? (Number(namedStatus) || undefined),
    bodiless: outer.endsWith('status code (no body)') && (!unread || headerOf(links, 'content-length') === '0'),
    reported: thrown instanceof ProviderFailure,
    retryAfterMs: retryAfterOf(links, text),
  }
}
