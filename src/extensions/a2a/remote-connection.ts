import { AGENT_CARD_PATH, type AgentCard } from '@a2a-js/sdk'
import {
  type Client,
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
} from '@a2a-js/sdk/client'
import { type ToolContext, ToolError } from '../../index.js'
import type { RemoteAgentOptions } from './remote-options.js'

const MAX_RESPONSE_BYTES = 32 * 1024 * 1024
const REQUEST_TIMEOUT_MS = 60_000

/** Opens clients for one remote agent. Its card is read once. */
export class RemoteConnection {
  readonly #options: RemoteAgentOptions
  readonly #url: URL
  #card?: AgentCard

  constructor(options: RemoteAgentOptions) {
    this.#options = options
    this.#url = new URL(options.url)
  }

  /** A client whose requests carry this call's credentials. A failure here means that no message was sent. */
  async open({ deps, signal }: ToolContext): Promise<{ client: Client; card: AgentCard }> {
    const { headers } = this.#options
    const fetchImpl = this.#fetchWith(typeof headers === 'function' ? await headers(deps) : headers)
    this.#card ??= await this.#readCard((url, init) => fetchImpl(url, { ...init, signal: requestSignal(signal) }))
    const transports = [new JsonRpcTransportFactory({ fetchImpl }), new RestTransportFactory({ fetchImpl })]
    const client = await new ClientFactory({ transports }).createFromAgentCard(this.#card).catch((cause: unknown) => {
      throw ToolError.systemic('The remote agent offers neither JSON-RPC nor HTTP+JSON for A2A 1.0.', { cause })
    })
    return { client, card: this.#card }
  }

  async #readCard(fetchImpl: typeof fetch): Promise<AgentCard> {
    const { href, origin, pathname } = this.#url
    const below = `${origin}${pathname.endsWith('/') ? pathname : `${pathname}/`}${AGENT_CARD_PATH}`
    const places = new Set(pathname.endsWith('.json') ? [href] : [below, `${origin}/${AGENT_CARD_PATH}`])
    for (const place of places) {
      const response = await fetchImpl(place, { headers: { 'A2A-Version': '1.0' } }).catch((cause: unknown) => {
        throw cause instanceof ToolError ? cause : ToolError.transient('The remote agent is unreachable.', { cause })
      })
      const card: unknown = await response.json().catch(() => undefined)
      if (response.ok && card) return new DefaultAgentCardResolver().normalizeAgentCard(card)
      if (response.status >= 500) throw ToolError.transient(`The remote agent answered HTTP ${response.status}.`)
    }
    throw ToolError.systemic(`There is no agent card at ${origin}${pathname}. Check the url of remoteAgent().`)
  }

  /** The card is the remote's own text, so it must not be able to send requests or credentials anywhere else. */
  #fetchWith(credentials: Record<string, string> = {}): typeof fetch {
    const { fetch: send = fetch, allowedOrigins = [] } = this.#options
    return async (url, init) => {
      const { origin } = new URL(String(url))
      if (origin !== this.#url.origin && !allowedOrigins.includes(origin)) {
        throw ToolError.systemic(`The agent card points to ${origin}. If you trust it, add it to allowedOrigins.`)
      }
      const headers = new Headers(init?.headers)
      for (const [name, value] of Object.entries(credentials)) headers.set(name, value)
      const response = await send(url, { ...init, headers, redirect: 'manual' })
      const refusal = refusalOf(response.status)
      if (!refusal) return new Response(response.body?.pipeThrough(sizeLimit()), response)
      await response.body?.cancel()
      throw refusal
    }
  }
}

/** Ends one request when the call stops, or when the remote takes too long to answer. */
export function requestSignal(signal?: AbortSignal): AbortSignal {
  const timeout = AbortSignal.timeout(REQUEST_TIMEOUT_MS)
  return signal ? AbortSignal.any([signal, timeout]) : timeout
}

/** The statuses which show that the request was not carried out. */
function refusalOf(status: number): ToolError | undefined {
  const answered = `The remote agent answered HTTP ${status}.`
  if (status === 429) return ToolError.transient(answered)
  if (status === 401 || status === 403) return ToolError.systemic(`${answered} Check the headers of remoteAgent().`)
  if (status >= 300 && status < 400) return ToolError.systemic(`${answered} Use the address that it redirects to.`)
  return undefined
}

function sizeLimit(): TransformStream<Uint8Array, Uint8Array> {
  let bytes = 0
  return new TransformStream({
    transform(chunk, controller) {
      bytes += chunk.byteLength
      if (bytes > MAX_RESPONSE_BYTES) throw ToolError.unknown('The response of the remote agent is over 32 MB.')
      controller.enqueue(chunk)
    },
  })
}
