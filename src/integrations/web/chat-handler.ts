import type { RunStream } from '../../protocol/events.js'
import type { Turn } from '../../runtime/reading.js'
import type { ClientSession } from '../http/client-session.js'
import { HttpError } from '../http/errors.js'
import { type Caller, createHandler, type HandlerOptions } from '../http/handler.js'
import type { Viewer } from './browser-events.js'
import { reply, submit } from './chat-turns.js'
import { streamResponse } from './event-stream.js'
import { assistantMessageOf, type ChatMessage, userMessageOf } from './ui-history.js'
import { uiMessageFormat } from './ui-messages.js'
import { postedMessage } from './ui-request.js'
import type { Page } from './ui-writer.js'

const PRIVATE = { 'cache-control': 'no-store' }

const noContent = (): Response => new Response(null, { status: 204, headers: PRIVATE })
const noSuchChat = (): HttpError => new HttpError(404, 'not_found', 'There is no chat with this id.')

/**
 * The server for the AI SDK's `useChat`. Mount it on a path and everything below it, such as `/api/chat`.
 * A client that disconnects does not stop the run.
 *
 * | Request | Does |
 * | --- | --- |
 * | `POST /` | Sends, edits or regenerates a message, or replies to approvals and questions |
 * | `GET /:id/stream` | Follows the running turn |
 * | `POST /:id/stop` | Stops it |
 * | `GET /:id/messages` | Loads a chat |
 * | `GET /` | Lists the user's chats |
 * | `DELETE /:id` | Deletes a chat |
 */
export function chatHandler<
  Deps,
  NeedsDeps extends boolean = boolean,
  Known extends string = string,
  Named extends string = string,
>(options: HandlerOptions<Deps, NeedsDeps, Known, Named>): (request: Request) => Promise<Response> {
  return createHandler(options, {
    name: 'chatHandler',
    serve(request, caller) {
      const chats = new Chats(options as HandlerOptions, caller)
      const { pathname, searchParams: query } = new URL(request.url)
      // Routes are told by how the path ends, so the handler need not know where it is mounted.
      const [last = '', id] = pathname.split('/').filter(Boolean).reverse()
      const action = id === undefined ? undefined : last
      const session = (segment = id as string): ClientSession => caller.session(decodeId(segment))
      switch (request.method) {
        case 'POST':
          return action === 'stop' ? chats.stop(session()) : chats.post(request)
        case 'GET':
          if (action === 'stream') return chats.resume(session(), query)
          return action === 'messages' ? chats.load(session(), query) : chats.list(query)
        case 'DELETE':
          return chats.delete(session(last))
        default:
          throw new HttpError(405, 'method_not_allowed', 'Use GET, POST or DELETE.')
      }
    },
  })
}

/** One user's chats, with a method for each route. */
class Chats {
  readonly #caller: Caller
  readonly #viewer: Viewer
  readonly #agent: HandlerOptions['agent']

  constructor(options: HandlerOptions, caller: Caller) {
    this.#caller = caller
    this.#viewer = { ...options, mayDecide: caller.mayDecide }
    this.#agent = options.agent
  }

  async post(request: Request): Promise<Response> {
    const body = (await this.#caller.json(request)) as Record<string, unknown>
    const message = postedMessage(body)
    const session = this.#caller.session(body.id as string)
    if (message.role === 'user') return this.#respond(await submit(session, body, message, this.#agent))
    const { stream, continues } = await reply(session, message)
    return this.#respond(stream, continues)
  }

  async resume(session: ClientSession, query: URLSearchParams): Promise<Response> {
    const { state } = await session.conversation.status()
    const isLive = state === 'running' || state === 'interrupted'
    return isLive || (query.has('latest') && (await exists(session))) ? this.#respond(session.follow()) : noContent()
  }

  async stop(session: ClientSession): Promise<Response> {
    await session.stop()
    if (!(await exists(session))) throw noSuchChat()
    return noContent()
  }

  async load({ conversation }: ClientSession, query: URLSearchParams): Promise<Response> {
    const last = numberIn(query, 'last')
    const before = query.get('before') ?? undefined
    // One more than was asked for shows whether there is an earlier page.
    const turns = await conversation.turns({ last: last && last + 1, before })
    if (!turns.length && !before) throw noSuchChat()
    const page = turns.slice(-(last ?? Infinity))
    const { state, pending } = await conversation.status()
    // A background sub-agent's waits belong to no turn, and are shown in the last.
    const background =
      pending.length && !before ? (await conversation.background()).flatMap((task) => task.pending) : []
    page.at(-1)?.result.pending.push(...background)
    const messages = page.flatMap((turn) => [
      ...userMessageOf(turn.result),
      ...this.#replyOf(turn, !before && turn === page.at(-1)),
    ])
    const earlier = page.length < turns.length ? page[0]?.result.runId : undefined
    return Response.json({ messages, state, before: earlier }, { headers: PRIVATE })
  }

  async list(query: URLSearchParams): Promise<Response> {
    const range = { limit: numberIn(query, 'limit'), cursor: query.get('cursor') ?? undefined }
    const { sessions: chats, cursor } = await this.#caller.sessions(range)
    return Response.json({ chats, cursor }, { headers: PRIVATE })
  }

  async delete(session: ClientSession): Promise<Response> {
    // A chat whose log is damaged can still be deleted.
    const existed = await exists(session).catch(() => true)
    await session.clear()
    if (!existed) throw noSuchChat()
    return noContent()
  }

  /** The reply of a running turn comes whole from the stream. If later turns follow it, an empty one keeps its place. */
  #replyOf({ state, result }: Turn, isLast: boolean): ChatMessage[] {
    if (state === 'idle' || state === 'paused') return assistantMessageOf(result, this.#viewer)
    return isLast ? [] : [{ id: result.runId, role: 'assistant', parts: [{ type: 'step-start' }] }]
  }

  #respond(stream: RunStream, continues?: Page['continues']): Response {
    const page = { ...this.#viewer, metadata: true, continues }
    return streamResponse(
      stream,
      uiMessageFormat(page, (thrown) => this.#caller.visible.error(thrown).message),
    )
  }
}

const exists = async ({ conversation }: ClientSession): Promise<boolean> =>
  (await conversation.turns({ last: 1 })).length > 0

function decodeId(segment: string): string {
  try {
    return decodeURIComponent(segment)
  } catch (cause) {
    throw new HttpError(400, 'invalid_input', 'Encode the id in the path with encodeURIComponent.', { cause })
  }
}

function numberIn(query: URLSearchParams, name: string): number | undefined {
  const text = query.get(name)
  if (text === null) return undefined
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text)
  throw new HttpError(400, 'invalid_input', `"${name}" must be a whole number of at least 1.`)
}
