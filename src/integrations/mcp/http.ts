import type { AuthProvider, FetchLike, Transport } from '@modelcontextprotocol/client'
import { Scope } from '../../support/scope.js'
import { CONNECTION_CLOSED } from './failures.js'
import { lineSplitter, withExactResult } from './lines.js'
import type { HttpServer } from './options.js'
import type { Sdk } from './sdk.js'
import type { Secrets } from './secrets.js'

const GOODBYE_MS = 2_000

/** A Streamable HTTP transport that notices dead streams, and ends its session on `close`. */
export function httpTransport(sdk: Sdk, server: HttpServer, secrets: Secrets): Transport {
  class HttpTransport extends sdk.StreamableHTTPClientTransport {
    /** By default, the SDK waits for the full timeout of a call whose response stream has died. */
    override send(...[message, options]: Parameters<Transport['send']>): Promise<void> {
      if (!sdk.isJSONRPCRequest(message) || message.method !== 'tools/call') return super.send(message, options)
      // After a real response, the client ignores this one.
      const error = { code: CONNECTION_CLOSED, message: 'Connection closed' }
      const onRequestStreamEnd = (): void => this.onmessage?.({ jsonrpc: '2.0', id: message.id, error })
      return super.send(message, { ...options, onRequestStreamEnd })
    }

    override async close(): Promise<void> {
      const patience = new Scope()
      patience.stopAfter(GOODBYE_MS, () => undefined)
      await Promise.allSettled([patience.race(this.terminateSession())])
      patience.close()
      await super.close()
    }
  }
  return new HttpTransport(new URL(server.url), transportOptions(server, secrets))
}

/** The HTTP transport of protocol version 2024-11-05, which many servers still use. */
export function sseTransport(sdk: Sdk, server: HttpServer, secrets: Secrets): Transport {
  const transport = new sdk.SSEClientTransport(new URL(server.url), transportOptions(server, secrets))
  // The session ends with its stream. Closing fails the open calls, and the next call connects again.
  transport.onerror = (error) => void (error instanceof sdk.SseError && transport.close())
  return transport
}

function transportOptions(
  { headers, authProvider }: HttpServer,
  secrets: Secrets,
): { requestInit: RequestInit; authProvider?: AuthProvider; fetch: FetchLike } {
  return {
    requestInit: { headers },
    authProvider: authProvider as AuthProvider | undefined,
    async fetch(url, init) {
      secrets.noteAuthorization(new Headers(init?.headers).get('authorization'))
      return withExactResults(await fetch(url, init))
    },
  }
}

async function withExactResults(response: Response): Promise<Response> {
  const type = response.headers.get('content-type') ?? ''
  if (response.status !== 200 || !response.body) return response
  if (type.startsWith('application/json')) return new Response(withExactResult(await response.text()), response)
  if (!type.startsWith('text/event-stream')) return response
  const linesOf = lineSplitter(Infinity)
  const rewrite = new TransformStream<string, string>({
    transform: (text, output) => output.enqueue(linesOf(text).map(withExactResult).join('')),
  })
  const text = response.body.pipeThrough(new TextDecoderStream()).pipeThrough(rewrite)
  return new Response(text.pipeThrough(new TextEncoderStream()), response)
}
