import { AgentError } from '../../protocol/errors.js'
import { Scope } from '../../support/scope.js'
import { HttpError } from './errors.js'

/** The longest silence within a body. */
const BODY_IDLE_MS = 60_000

const alreadyRead = (): AgentError =>
  new AgentError(
    'invalid_config',
    "The request's body was already read. Mount the handler before a body parser such as express.json(), and in your own " +
      'code read request.clone().',
  )

/** Parses a JSON body, and stops reading as soon as it is past the limit. */
export async function readJson(request: Request, maxBytes: number): Promise<unknown> {
  const tooLarge = (): HttpError =>
    new HttpError(413, 'body_too_large', `The body is larger than ${maxBytes} bytes. Send less in one request.`)
  const declared = Number(request.headers.get('content-length'))
  if (declared > maxBytes) throw tooLarge()
  if (request.bodyUsed) throw alreadyRead()

  const chunks: Uint8Array<ArrayBuffer>[] = []
  const reader = request.body?.getReader()
  let size = 0
  while (reader) {
    const { value } = await readChunk(reader)
    if (!value) break
    size += value.byteLength
    // The body is not cancelled, since some servers then close the connection before the 413 is sent.
    if (size > maxBytes) throw tooLarge()
    chunks.push(value)
  }
  // A body that a client broke off rejects above, so this one went to the server's own parser.
  if (size === 0 && declared > 0) throw alreadyRead()
  try {
    return JSON.parse(await new Blob(chunks).text())
  } catch (cause) {
    throw new HttpError(400, 'invalid_json', 'The body is not valid JSON.', { cause })
  }
}

async function readChunk<Chunk>(reader: ReadableStreamDefaultReader<Chunk>): Promise<{ value?: Chunk }> {
  const wait = new Scope()
  wait.stopAfter(BODY_IDLE_MS, () => new Error('The client stopped sending.'))
  try {
    return await wait.race(reader.read())
  } catch (cause) {
    throw new HttpError(400, 'incomplete_body', 'The body did not arrive in full. Send the request again.', { cause })
  } finally {
    wait.close()
  }
}

/**
 * Refuses a POST that another site could have made with the user's cookies. A browser sends JSON to another origin only
 * after a CORS preflight, and names the origin in every POST.
 */
export function refuseCrossSiteForm({ method, headers, url }: Request): void {
  const origin = headers.get('origin')
  if (method !== 'POST' || origin === null) return
  if (headers.get('sec-fetch-site') === 'same-origin' || origin === new URL(url).origin) return
  const type = headers.get('content-type')?.split(';')[0]?.trim().toLowerCase() ?? ''
  if (type === 'application/json' || type.endsWith('+json')) return
  throw new HttpError(415, 'unsupported_media_type', 'A POST from another origin needs content-type: application/json.')
}
