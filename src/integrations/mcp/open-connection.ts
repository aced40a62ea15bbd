import type { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import { AgentError } from '../../protocol/errors.js'
import { causeChain, httpStatusOf } from '../../support/failures.js'
import type { Scope } from '../../support/scope.js'
import { excerpt, messageOf } from '../../support/text.js'
import { NO_SDK_TIMEOUT_MS, needsSignIn } from './failures.js'
import type { HeldCalls } from './held-calls.js'
import { httpTransport, sseTransport } from './http.js'
import type { HttpServer, StdioServer } from './options.js'
import type { Secrets } from './secrets.js'

/** An open connection to a server. */
export interface OpenConnection {
  client: Client
  /** Waits for the user to finish the OAuth sign-in that a refused request began. Absent without `waitForRedirect`. */
  signIn?(): Promise<void>
  /** Never rejects. */
  close(): Promise<void>
}

/** What a connection needs from the session that owns it. */
export interface ConnectionOwner {
  secrets: Secrets
  /** Present if the server may ask questions. */
  heldCalls?: HeldCalls
  onToolsChanged(): void
}

const CLIENT_INFO = { name: 'loopwright', version: '0.2.0' }
const UNSUPPORTED_PROTOCOL_VERSION = -32022
/** How a server that has only the older SSE transport answers a POST to its URL. */
const MAY_BE_SSE: unknown[] = [400, 404, 405]

/** Connects to a server, or throws `mcp_failed` and leaves nothing running. It gives up when `scope` stops. */
export async function openConnection(
  server: StdioServer | HttpServer,
  scope: Scope,
  owner: ConnectionOwner,
): Promise<OpenConnection> {
  const sdk = await import('@modelcontextprotocol/client').catch((cause: unknown) => {
    const message = 'connectMcp needs the MCP SDK. Install it: npm install @modelcontextprotocol/client'
    throw new AgentError('missing_dependency', message, { cause })
  })
  const { secrets, heldCalls } = owner
  let log = (): string => ''

  const connect = async (mode: 'legacy' | 'auto', maySignIn = true): Promise<OpenConnection> => {
    const stdio = 'url' in server ? undefined : await (await import('./stdio.js')).stdioTransport(sdk, server, secrets)
    const transport =
      stdio?.transport ?? (mode === 'auto' ? httpTransport : sseTransport)(sdk, server as HttpServer, secrets)
    log = stdio?.log ?? log
    const listChanged = { tools: { autoRefresh: false, debounceMs: 0, onChanged: () => owner.onToolsChanged() } }
    const capabilities = heldCalls && { elicitation: { form: {} } }
    const client = new sdk.Client(CLIENT_INFO, { versionNegotiation: { mode }, listChanged, capabilities })
    if (heldCalls)
      client.setRequestHandler('elicitation/create', ({ params }, { mcpReq }) => heldCalls.ask(params, mcpReq.signal))
    const signIn = signInWith(transport as StreamableHTTPClientTransport, server as HttpServer)
    const close = (): Promise<void> => transport.close().catch(() => {})
    try {
      await scope.race(client.connect(transport, { timeout: NO_SDK_TIMEOUT_MS }))
      return { client, signIn, close }
    } catch (thrown) {
      await close()
      if (!signIn || !maySignIn || !needsSignIn(thrown)) throw thrown
      await scope.race(signIn())
      return connect(mode, false)
    }
  }

  // Some stdio servers exit when asked for their protocol version, so there the older handshake goes first.
  return connect('url' in server ? 'auto' : 'legacy')
    .catch((first) => {
      if ('url' in server && MAY_BE_SSE.includes(httpStatusOf(first)))
        return connect('legacy').catch(() => Promise.reject(first))
      if ('command' in server && causeChain(first)[0]?.code === UNSUPPORTED_PROTOCOL_VERSION) return connect('auto')
      throw first
    })
    .catch((thrown) => Promise.reject(connectFailure(server, thrown, secrets, log())))
}

/** Requests that are refused together share one sign-in. */
function signInWith(
  transport: StreamableHTTPClientTransport,
  { waitForRedirect }: HttpServer,
): OpenConnection['signIn'] {
  if (!waitForRedirect) return undefined
  let current: Promise<void> | undefined
  const finish = async (): Promise<void> =>
    transport.finishAuth(new URL(await waitForRedirect(), 'http://localhost').searchParams)
  return () => {
    current ??= finish().finally(() => {
      current = undefined
    })
    return current
  }
}

/** Arguments, paths and queries often hold a token, so a server is named by its program or its origin alone. */
function connectFailure(server: StdioServer | HttpServer, thrown: unknown, secrets: Secrets, log: string): AgentError {
  const cause = secrets.scrub(thrown)
  const status = httpStatusOf(cause)
  const reason = status ? `HTTP ${status}` : excerpt(messageOf(causeChain(cause).at(-1)), 500)
  let name: string
  let fix: string
  if ('url' in server) {
    name = new URL(server.url).origin
    if (needsSignIn(cause) && server.authProvider)
      fix = 'Sign in first, or pass waitForRedirect to finish the sign-in here.'
    else if (needsSignIn(cause) || status === 401 || status === 403)
      fix = 'Check the credentials in headers or authProvider.'
    else fix = 'Check that the server runs, and that url is its MCP endpoint (often /mcp).'
  } else {
    name = JSON.stringify(secrets.hide(server.command))
    fix = 'Check args and cwd, and that command is only the name of an installed program, with no arguments.'
  }
  const said = log ? `\nIts log ends:\n${log}` : ''
  return new AgentError('mcp_failed', `Could not connect to the MCP server ${name} (${reason}). ${fix}${said}`, {
    cause,
  })
}
