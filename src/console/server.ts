import { createHash, randomBytes, timingSafeEqual } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type IncomingMessage } from 'node:http'
import type { AddressInfo } from 'node:net'
import { Readable } from 'node:stream'
import { STYLE } from '../inspect/html/style.js'
import { readJson } from '../integrations/http/body.js'
import { HttpError } from '../integrations/http/errors.js'
import { AgentError } from '../protocol/errors.js'
import { isRecord } from '../support/objects.js'
import { messageOf } from '../support/text.js'
import { SCRIPT } from './browser.js'
import { CONSOLE_STYLE } from './style.js'
import type { Supervisor } from './supervisor.js'

const DEFAULT_PORT = 4747
const MAX_BODY_BYTES = 10_000_000

const HEADERS = {
  'content-security-policy':
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; connect-src 'self'; img-src data:; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  'cache-control': 'no-store',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
}

const PAGE = `<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<title>loopwright console</title><link rel="icon" href="data:,"><link rel="stylesheet" href="console.css">
<div id="app" data-group></div><div id="alert" data-group></div><div id="notices" aria-live="polite"></div>
<script src="console.js"></script></html>`

type Body = [type: string, text: string]

const json = (value: unknown): Body => ['application/json', JSON.stringify(value)]
const digest = (text: string): Buffer => createHash('sha256').update(text).digest()

/** The token is in the path. A cookie would be sent to every other port of this machine too. */
function checkAccess({ headers, socket }: IncomingMessage, given: string, token: string): void {
  const hosts = [`127.0.0.1:${socket.localPort}`, `localhost:${socket.localPort}`]
  const isForeign = headers.origin !== undefined && headers.origin !== `http://${headers.host}`
  if (!hosts.includes(headers.host ?? '') || isForeign) {
    throw new HttpError(403, 'forbidden', 'The console answers only its own page, at the address that it printed.')
  }
  if (!timingSafeEqual(digest(given), digest(token))) {
    throw new HttpError(
      401,
      'unauthorized',
      'Open the whole address that "loopwright dev" printed. It changes at each start.',
    )
  }
}

async function fieldsOf(request: IncomingMessage): Promise<Record<string, string>> {
  const init = { method: 'POST', body: Readable.toWeb(request), duplex: 'half' }
  const fields = await readJson(new Request('http://127.0.0.1', init as RequestInit), MAX_BODY_BYTES)
  if (isRecord(fields) && Object.values(fields).every((value) => typeof value === 'string')) return fields as never
  throw new HttpError(400, 'invalid_input', 'The body must be an object of strings.')
}

async function answer(request: IncomingMessage, token: string, supervisor: Supervisor): Promise<Body> {
  const { pathname, search, searchParams } = new URL(`http://127.0.0.1/${request.url?.slice(1)}`)
  const [, given = '', ...rest] = pathname.split('/')
  checkAccess(request, given, token)
  switch (`${request.method} ${rest.length ? `/${rest.join('/')}` : ''}`) {
    case 'GET /':
      return ['text/html', PAGE]
    case 'GET /console.js':
      return ['text/javascript', SCRIPT]
    case 'GET /console.css':
      return ['text/css', STYLE + CONSOLE_STYLE]
    case 'GET /view':
      return json(await supervisor.view(search, searchParams.get('since') ?? undefined))
    case 'GET /request':
      return ['application/json', await supervisor.request(search)]
    case 'POST /act':
      return json(await supervisor.act(search, await fieldsOf(request)))
    default:
      throw new HttpError(404, 'not_found', 'There is no such page. The address of the console ends with a slash.')
  }
}

/** Serves the console on loopback, and returns its address, which holds the token. */
export async function listen(supervisor: Supervisor, port?: number): Promise<string> {
  const token = randomBytes(16).toString('hex')
  const server = createServer(async (request, response) => {
    let status = 200
    const [type, text] = await answer(request, token, supervisor).catch((error): Body => {
      status = error instanceof HttpError ? error.status : 400
      return ['text/plain', messageOf(error)]
    })
    response.writeHead(status, { ...HEADERS, 'content-type': `${type}; charset=utf-8` }).end(text)
  })
  const bind = (to: number): Promise<unknown> => once(server.listen(to, '127.0.0.1'), 'listening')
  await bind(port ?? DEFAULT_PORT).catch((cause) => {
    if (port === undefined) return bind(0)
    throw new AgentError(
      'invalid_input',
      `Cannot use port ${port}: ${messageOf(cause)}. Choose another, or leave --port out.`,
    )
  })
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/${token}/`
}
