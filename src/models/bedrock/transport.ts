// The `browser` field of package.json empties this module in bundles for browsers and workers, as the AWS SDK's does.
import { NodeHttp2Handler, NodeHttpHandler } from '@smithy/node-http-handler'

/** How long a connection may take to open, and how long an unused one is kept. */
const CONNECTION_MS = 30_000

type RequestHandler = Pick<NodeHttpHandler, 'handle'>

/** The signal of each request body. The SDK reuses its middleware only for a `send()` that has no options. */
export const signalsByBody = new WeakMap<Uint8Array, AbortSignal>()

function createHandler(): RequestHandler {
  // Smithy's default of 50 sockets would make the 51st reply wait for another to end.
  const agent = { keepAlive: true, maxSockets: Infinity, maxFreeSockets: 1024, timeout: CONNECTION_MS }
  const http1 = new NodeHttpHandler({ httpAgent: agent, httpsAgent: agent, connectionTimeout: CONNECTION_MS })
  const http2 = new NodeHttp2Handler()
  /** For each plain HTTP endpoint, the handler that worked. */
  const answered = new Map<string, RequestHandler>()

  return {
    async handle(request, given) {
      const options = { abortSignal: given?.abortSignal ?? signalsByBody.get(request.body) }
      if (request.protocol === 'https:') return http1.handle(request, options)
      const host = `${request.hostname}:${request.port}`
      const known = answered.get(host)
      try {
        const result = await (known ?? http1).handle(request, options)
        answered.set(host, known ?? http1)
        return result
      } catch (error) {
        answered.delete(host)
        if (known || options.abortSignal?.aborted) throw error
        // Without TLS the version cannot be negotiated, and a local server made for the SDK speaks only HTTP/2.
        const result = await http2.handle(request, options).catch(() => Promise.reject(error))
        answered.set(host, http2)
        return result
      }
    },
  }
}

/** Smithy's HTTP/1.1 handler, kept alive. The SDK's default handler opens a new connection for every reply. */
export const keepAliveHandler: RequestHandler | undefined = NodeHttpHandler && createHandler()
