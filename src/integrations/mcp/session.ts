import type { Client } from '@modelcontextprotocol/client'
import { z } from 'zod/v4'
import { AgentError, ToolError } from '../../protocol/errors.js'
import { causeChain } from '../../support/failures.js'
import { Scope } from '../../support/scope.js'
import { isAnswer, METHOD_NOT_FOUND, NO_SDK_TIMEOUT_MS, needsSignIn, neverArrived } from './failures.js'
import { HeldCalls } from './held-calls.js'
import { type ConnectionOwner, type OpenConnection, openConnection } from './open-connection.js'
import type { McpOptions } from './options.js'
import { Secrets } from './secrets.js'

const DEFAULT_CONNECT_TIMEOUT_MS = 60_000
const MIN_PING_MS = 250
const MAX_PING_MS = 5_000
const MAX_REFRESH_WAIT_MS = 2_000
const MAX_PAGES = 1_000

const PAGE = z.looseObject({ nextCursor: z.string().nullish() })

/** One connection, and the state of the requests that use it. */
interface Connection {
  opened: Promise<OpenConnection>
  /** The number of requests in flight. */
  users: number
  /** Set by a timeout: how long the server gets to answer a ping before it is sent another request. */
  pingWithinMs?: number
  pinging?: Promise<void>
}

/** Sends requests to one server. It connects on first use, and again once the server has died, hung or lost the session. */
export class Session implements ConnectionOwner {
  readonly secrets: Secrets
  readonly heldCalls?: HeldCalls
  /** Called when the server says that its tools have changed, and after reconnecting. */
  onToolsChanged = (): void => {}
  /** Settles when the latest change has been read. */
  refreshing?: Promise<void>
  readonly #options: McpOptions
  readonly #scope = new Scope()
  /** The current connection, and earlier ones that still carry a request or are closing. */
  readonly #connections = new Set<Connection>()
  #current?: Connection

  constructor(options: McpOptions) {
    this.#options = options
    this.secrets = new Secrets(options)
    if (options.elicitation) this.heldCalls = new HeldCalls(this.#scope)
  }

  /**
   * Makes a request. It is made a second time only if the first provably never ran. What it throws holds no secret.
   * `signal` is the one that `request` passes to the SDK.
   */
  async use<Value>(request: (client: Client) => Promise<Value>, signal?: AbortSignal): Promise<Value> {
    try {
      if (this.#scope.stopped) throw this.#scope.reason
      const options = this.#options
      return await ('client' in options ? request(options.client as Client) : this.#send(request, signal, true))
    } catch (thrown) {
      throw thrown instanceof AgentError || thrown instanceof ToolError ? thrown : this.secrets.scrub(thrown)
    }
  }

  /** Like `use`, for a request that must be answered within `connectTimeoutMs`. */
  useInTime<Value>(request: (client: Client, options: object) => Promise<Value>, signal?: AbortSignal): Promise<Value> {
    const inTime = (client: Client): Promise<Value> =>
      this.#inTime(async (scope) => {
        if (signal) scope.follow(Scope.of(signal))
        return scope.race(request(client, { signal: scope.signal, timeout: NO_SDK_TIMEOUT_MS }))
      })
    return this.use(inTime, signal)
  }

  /** The items on all pages of a list. A server that lacks the method has none. */
  list(method: string, field: string, signal?: AbortSignal): Promise<unknown[]> {
    return this.useInTime(async (client, options) => {
      const pages: unknown[][] = []
      const cursors = new Set<string | undefined>()
      let cursor: string | undefined
      // Stop at a repeated cursor. The last page has none, like the first, and a looping server repeats one.
      while (!cursors.has(cursor)) {
        if (cursors.add(cursor).size > MAX_PAGES) throw new Error(`the list goes on past ${MAX_PAGES} pages`)
        const page = await client
          .request({ method, params: cursor ? { cursor } : {} }, PAGE, options)
          .catch((thrown) => {
            if (causeChain(thrown)[0]?.code !== METHOD_NOT_FOUND) throw thrown
          })
        pages.push(page ? z.array(z.unknown()).parse(page[field]) : [])
        cursor = page?.nextCursor || undefined
      }
      return pages.flat()
    }, signal)
  }

  /** Waits briefly for a new tool list, so that the model's next step has the tools that a call has just enabled. */
  async awaitRefresh(): Promise<void> {
    const { refreshing } = this
    this.refreshing = undefined
    if (refreshing) await Promise.allSettled([this.#scope.within(refreshing, MAX_REFRESH_WAIT_MS, () => undefined)])
  }

  async close(): Promise<void> {
    this.#scope.stop(ToolError.systemic('The MCP connection was closed. Call close() only after the last run.'))
    await Promise.all(Array.from(this.#connections, (connection) => this.#disconnect(connection)))
  }

  async #send<Value>(
    request: (client: Client) => Promise<Value>,
    signal: AbortSignal | undefined,
    mayReconnect: boolean,
  ): Promise<Value> {
    if (this.#current?.pingWithinMs) await this.#replaceIfHung(this.#current)
    if (this.#scope.stopped) throw this.#scope.reason
    this.#current ??= this.#openConnection()
    const connection = this.#current
    connection.users++
    let opened: OpenConnection | undefined
    const startedAt = performance.now()
    try {
      opened = await connection.opened
      const { client, signIn } = opened
      return await request(client).catch(async (thrown) => {
        if (!signIn || !needsSignIn(thrown)) throw thrown
        await (signal ? Scope.of(signal) : this.#scope).race(this.#inTime(async (scope) => scope.race(signIn())))
        return request(client)
      })
    } catch (thrown) {
      if (opened && signal?.reason?.name === 'TimeoutError') {
        connection.pingWithinMs = Math.min(MAX_PING_MS, Math.max(MIN_PING_MS, (performance.now() - startedAt) / 2))
      }
      if (opened && !neverArrived(thrown)) throw thrown
      if (this.#current === connection) this.#current = undefined
      if (!opened || !mayReconnect) throw thrown
    } finally {
      connection.users--
      this.#disconnectIfUnused(connection)
    }
    return this.#send(request, signal, false)
  }

  #openConnection(): Connection {
    const options = this.#options as Exclude<McpOptions, { client: unknown }>
    // The listener is set only after the first connection is open.
    const { onToolsChanged } = this
    const connection = { opened: this.#inTime((scope) => openConnection(options, scope, this)), users: 0 }
    connection.opened.then(onToolsChanged, () => {})
    this.#connections.add(connection)
    return connection
  }

  /** Any answer to a ping, even an error, shows that the server still reads its requests. */
  #replaceIfHung(connection: Connection): Promise<void> {
    const ping = async (): Promise<void> => {
      const { client } = await connection.opened
      const options = { timeout: connection.pingWithinMs }
      const answer = client.getProtocolEra() === 'modern' ? client.discover(options) : client.ping(options)
      const isAlive = await answer.then(() => true, isAnswer)
      connection.pingWithinMs = connection.pinging = undefined
      if (!isAlive && this.#current === connection) this.#current = undefined
      this.#disconnectIfUnused(connection)
    }
    connection.pinging ??= ping()
    return connection.pinging
  }

  /** Does some work in a scope that stops after `connectTimeoutMs`, or when the session is closed. */
  async #inTime<Value>(work: (scope: Scope) => Promise<Value>): Promise<Value> {
    const { connectTimeoutMs = DEFAULT_CONNECT_TIMEOUT_MS } = this.#options
    const scope = new Scope(this.#scope)
    scope.stopAfter(connectTimeoutMs, () => new Error(`no answer within connectTimeoutMs, ${connectTimeoutMs} ms`))
    return work(scope).finally(() => scope.close())
  }

  /** Closing sooner would interrupt the other requests, and turn their clear refusals into unknown outcomes. */
  #disconnectIfUnused(connection: Connection): void {
    if (connection.users === 0 && connection !== this.#current) void this.#disconnect(connection)
  }

  async #disconnect(connection: Connection): Promise<void> {
    await (await connection.opened.catch(() => undefined))?.close()
    this.#connections.delete(connection)
  }
}
