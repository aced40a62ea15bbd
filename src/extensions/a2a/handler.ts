import {
  A2A_PROTOCOL_VERSION,
  A2A_VERSION_HEADER,
  AGENT_CARD_PATH,
  AgentCard,
  formatSSEErrorEvent,
  formatSSEEvent,
} from '@a2a-js/sdk'
import {
  A2A_ERROR_CODE,
  A2AError,
  ContentTypeNotSupportedError,
  RequestMalformedError,
  VersionNotSupportedError,
} from '@a2a-js/sdk/errors'
import { JsonRpcTransportHandler, ServerCallContext } from '@a2a-js/sdk/server'
import { type Caller, createHandler, framesResponse, type HandlerOptions, HttpError } from '../../entries/http.js'
import { optionRules as is } from '../../index.js'
import { type Binding, bindingOf } from './bindings.js'
import { type CardOptions, cardOf, cardResponse } from './card.js'
import { TaskServer } from './task-server.js'

/** Options of `a2aHandler()`. */
export interface A2aHandlerOptions<
  Deps = unknown,
  NeedsDeps extends boolean = boolean,
  Known extends string = string,
  Named extends string = string,
> extends HandlerOptions<Deps, NeedsDeps, Known, Named>,
    CardOptions {}

const RULES = {
  url: is.rule('a URL or a path', (value) => is.text.test(value) && URL.canParse(value as string, 'http://host')),
  card: is.object,
}

/**
 * Serves an agent or a workflow over A2A 1.0, with JSON-RPC and HTTP+JSON. Route every method of its path, and of the
 * paths below, to it. The agent card needs no sign-in.
 */
export function a2aHandler<
  Deps = unknown,
  NeedsDeps extends boolean = boolean,
  Known extends string = string,
  Named extends string = string,
>(options: A2aHandlerOptions<Deps, NeedsDeps, Known, Named>): (request: Request) => Promise<Response> {
  const handle = createHandler(options, {
    name: 'a2aHandler',
    rules: RULES,
    serve: (request, caller) => serve(options as A2aHandlerOptions, request, caller),
    errorResponse: (error, request) => errorResponse(bindingOf(request), error),
  })
  return (request) => {
    const wantsCard = request.method === 'GET' && new URL(request.url).pathname.endsWith(`/${AGENT_CARD_PATH}`)
    return wantsCard ? cardResponse(cardOf(options as A2aHandlerOptions, request), request) : handle(request)
  }
}

async function serve(options: A2aHandlerOptions, request: Request, caller: Caller): Promise<Response> {
  const binding = bindingOf(request)
  const disclose = (thrown: unknown): A2AError | HttpError =>
    thrown instanceof A2AError ? thrown : caller.visible.error(thrown)
  try {
    const call = binding.read(await readBody(request, caller))
    checkVersion(request)
    const left = new AbortController()
    const readCard = async (): Promise<AgentCard> => AgentCard.fromJSON(cardOf(options, request))
    const server = new TaskServer(options.agent, caller, readCard, left.signal)
    const reply = await new JsonRpcTransportHandler(server).handle({ ...call }, new ServerCallContext())

    if (Symbol.asyncIterator in reply) {
      return await framesResponse(reply, {
        encode: ({ result }) => formatSSEEvent(binding.wrap(result)),
        fail: (thrown) => formatSSEErrorEvent(binding.refuse(disclose(thrown)).body),
        leave: () => left.abort(),
      })
    }
    if (reply.error) throw server.failure ?? refusalBySdk(reply.error as { code: number })
    return Response.json(binding.wrap(reply.result), { headers: { 'content-type': binding.contentType } })
  } catch (thrown) {
    return errorResponse(binding, disclose(thrown))
  }
}

async function readBody(request: Request, caller: Caller): Promise<unknown> {
  if (request.method !== 'POST') return undefined
  const type = request.headers.get('content-type')?.split(';')[0]?.trim().toLowerCase()
  // The path says all that these two need, and clients differ in whether they send a body with it.
  if (/(?::|%3A)(?:cancel|subscribe)$/i.test(new URL(request.url).pathname)) return undefined
  if (!type || type === 'application/json' || type.endsWith('+json')) return caller.json(request)
  throw new ContentTypeNotSupportedError('The content-type of a request must be application/json.')
}

/** A request that names no version is one of version 0.3. A patch number does not count. */
function checkVersion({ headers, url }: Request): void {
  const asked = headers.get(A2A_VERSION_HEADER) || new URL(url).searchParams.get(A2A_VERSION_HEADER) || '0.3'
  if (asked.split('.', 2).join('.') === A2A_PROTOCOL_VERSION) return
  throw new VersionNotSupportedError(`Only A2A 1.0 is supported. Send the header ${A2A_VERSION_HEADER}: 1.0.`)
}

/** The error for a call that the SDK could not hand to an operation. */
function refusalBySdk({ code }: { code: number }): Error {
  if (code === A2A_ERROR_CODE.METHOD_NOT_FOUND) return new HttpError(400, 'method_not_found', 'A2A has no such method.')
  return new RequestMalformedError('The params do not have the form that this method takes.')
}

function errorResponse(binding: Binding, error: A2AError | HttpError): Response {
  const { status, body } = binding.refuse(error)
  return Response.json(body, { status, headers: { 'content-type': binding.contentType } })
}
