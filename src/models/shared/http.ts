import { ModelError } from '../../protocol/errors.js'
import { jsonOrText } from '../../support/text.js'
import { ProviderFailure } from './failure.js'
import { NO_REDIRECT } from './no-redirect.js'
import { type Body, type OpenResponse, readBody } from './stream.js'

const MAX_ERROR_CHARACTERS = 65_536
const CREDENTIAL_HEADER = /key|token|secret/i
/** After this many replies in a row without a redirect, none is expected. */
const TRUSTED_AFTER = 20

/** An undici dispatcher, such as its `Agent`, `Pool`, `ProxyAgent` or `MockAgent`. */
export interface Dispatcher {
  /** Sends one request, as undici's `Dispatcher.request()` does. */
  request(options: never): Promise<{
    statusCode: number
    headers: Record<string, string | string[] | undefined>
    body: AsyncIterable<Uint8Array>
  }>
}

/** Where a request goes, and its headers. */
export interface Target {
  url: URL
  headers: Record<string, string>
  /** How many requests by `fetch` in a row were answered without a redirect. */
  directReplies: number
}

/** Reads the body of an error response, up to a limit. */
export async function readRefusal(
  status: number,
  headers: object,
  body: Body | null,
  signal: AbortSignal,
): Promise<Error> {
  const decoder = new TextDecoder()
  let text = ''
  const collect = (chunk: Uint8Array): boolean => {
    text += decoder.decode(chunk, { stream: true })
    return text.length > MAX_ERROR_CHARACTERS
  }
  if (body) await readBody(body, signal, collect)
  return new ProviderFailure(jsonOrText(text), status, headers)
}

/** Returns a successful response, and throws any other. */
export async function successOf(response: Response, signal: AbortSignal): Promise<OpenResponse> {
  if (!response.ok) throw await readRefusal(response.status, response.headers, response.body, signal)
  return { headers: response.headers, body: response.body ?? new Blob().stream() }
}

const isRedirect = (status: number): boolean => status >= 300 && status < 400

const redirectError = ({ origin }: URL): ModelError =>
  new ModelError('bad_request', `${origin} redirects, and the API key is not forwarded.`, {
    fix: 'Set baseURL to the new address.',
  })

/**
 * Posts a request with `fetch`, and returns the response. If a server starts to redirect after it has long
 * answered directly, one attempt fails, and the next one handles the redirect.
 */
export async function postByFetch(
  send: typeof fetch,
  target: Target,
  body: string,
  signal: AbortSignal,
): Promise<OpenResponse> {
  const { url, headers } = target
  // On a redirect to another server, fetch drops `authorization` but would forward a key in any other header.
  const redirect = Object.keys(headers).some((name) => CREDENTIAL_HEADER.test(name)) ? 'manual' : undefined
  // The body is text, because wrappers of fetch expect it, and Node's fetch cannot send bytes again after a redirect.
  const init: RequestInit = { method: 'POST', headers, body, signal, redirect }
  if (target.directReplies >= TRUSTED_AFTER) Object.assign(init, NO_REDIRECT)
  let response: Response
  try {
    response = await send(url.href, init)
  } catch (error) {
    target.directReplies = 0
    throw error
  }
  const isStopped = isRedirect(response.status) || response.type === 'opaqueredirect'
  target.directReplies = isStopped || response.redirected ? 0 : target.directReplies + 1
  if (!isStopped) return successOf(response, signal)
  await response.body?.cancel()
  throw redirectError(url)
}

/** Posts a request with undici's `request()`, and returns the response. It follows no redirect. */
export async function postByDispatcher(
  dispatcher: Dispatcher,
  { url, headers }: Target,
  bytes: Uint8Array,
  signal: AbortSignal,
): Promise<OpenResponse> {
  const request = { origin: url.origin, path: url.pathname + url.search, method: 'POST', headers, body: bytes, signal }
  const response = await dispatcher.request(request as never)
  const encoding = response.headers['content-encoding']
  // No compression is requested, but some gateways apply it anyway.
  const body =
    encoding && encoding !== 'identity'
      ? webStreamOf(response.body).pipeThrough<Uint8Array>(new DecompressionStream(encoding as 'gzip') as never)
      : response.body
  if (response.statusCode < 300) return { headers: response.headers, body }
  const refusal = await readRefusal(response.statusCode, response.headers, body, signal)
  throw isRedirect(response.statusCode) ? redirectError(url) : refusal
}

const webStreamOf = (body: AsyncIterable<Uint8Array>): ReadableStream<Uint8Array> =>
  new Response(body as never).body as ReadableStream<Uint8Array>

/** A `fetch` on a dispatcher, for an SDK that has to send its requests itself. */
export function fetchOn(dispatcher: Dispatcher): typeof fetch {
  return async (input, { method = 'GET', headers, body, signal } = {}) => {
    const { origin, pathname, search } = new URL(String(input))
    const request = { origin, path: pathname + search, method, body, signal }
    const response = await dispatcher.request({
      ...request,
      headers: Object.fromEntries(new Headers(headers)),
    } as never)
    const init = { status: response.statusCode, headers: response.headers as Record<string, string> }
    return new Response(webStreamOf(response.body), init)
  }
}
