import { A2A_CONTENT_TYPE } from '@a2a-js/sdk'
import {
  A2A_ERROR_CODE,
  A2AError,
  RequestMalformedError,
  restStatusFor,
  toJsonRpcError,
  toRestErrorBody,
} from '@a2a-js/sdk/errors'
import { HttpError } from '../../entries/http.js'

// The SDK serves HTTP+JSON only through Express, so a request of that binding is rewritten as JSON-RPC.

/** A JSON-RPC request. */
export interface Call {
  jsonrpc: '2.0'
  id?: unknown
  method: string
  params: unknown
}

/** How one request is read and answered. */
export interface Binding {
  /** Turns the request's JSON body, if it has one, into a call. */
  read(body: unknown): Call
  /** The JSON to send for a result. */
  wrap(result: unknown): unknown
  /** The status and the JSON to send for an error. */
  refuse(error: A2AError | HttpError): { status: number; body: unknown }
  contentType: string
}

const PUSH = 'pushNotificationConfigs'
/** Each pattern matches the end of a path, so the handler can be mounted anywhere. It captures the id of a task. */
const ROUTES: [verbs: string, path: RegExp, method: string][] = [
  ['POST', /\/message:send$/, 'SendMessage'],
  ['POST', /\/message:stream$/, 'SendStreamingMessage'],
  ['POST', /\/tasks\/([^/]+):cancel$/, 'CancelTask'],
  ['GET POST', /\/tasks\/([^/]+):subscribe$/, 'SubscribeToTask'],
  ['GET POST DELETE', new RegExp(`/tasks/([^/]+)/${PUSH}(?:/[^/]+)?$`), 'GetTaskPushNotificationConfig'],
  ['GET', /\/tasks\/([^/]+)$/, 'GetTask'],
  ['GET', /\/tasks$/, 'ListTasks'],
  ['GET', /\/extendedAgentCard$/, 'GetExtendedAgentCard'],
]

const STATUS_NAMES: Record<number, string> = {
  401: 'UNAUTHENTICATED',
  403: 'PERMISSION_DENIED',
  409: 'ABORTED',
  413: 'RESOURCE_EXHAUSTED',
}

/** The binding that a request uses. A POST to any path that is no route of HTTP+JSON is JSON-RPC. */
export function bindingOf(request: Request): Binding {
  const { pathname, searchParams } = new URL(request.url)
  const path = pathname.replace(/%3A/gi, ':')
  const route = ROUTES.find(([verbs, pattern]) => verbs.includes(request.method) && pattern.test(path))
  if (!route && request.method === 'POST') return jsonRpc()
  const asked = `${request.headers.get('accept')} ${request.headers.get('content-type')}`
  return {
    contentType: asked.includes(A2A_CONTENT_TYPE) ? A2A_CONTENT_TYPE : 'application/json',
    read(body) {
      if (!route) throw new HttpError(404, 'not_found', 'A2A has no such operation. Check the method and the path.')
      const query = {
        ...Object.fromEntries(searchParams),
        includeArtifacts: searchParams.get('includeArtifacts') === 'true',
      }
      const params = { ...query, ...Object(body), id: route[1].exec(path)?.[1] }
      return { jsonrpc: '2.0', method: route[2], params }
    },
    wrap: (result) => result,
    refuse(given) {
      const error = given instanceof HttpError && given.status === 400 ? malformed(given) : given
      const status = error instanceof HttpError ? error.status : restStatusFor(error)
      const body = toRestErrorBody(error, status)
      body.error.status = STATUS_NAMES[status] ?? body.error.status
      return { status, body }
    },
  }
}

const malformed = ({ message }: HttpError): A2AError => new RequestMalformedError(message)

const RPC_CODES: Record<string, number> = {
  invalid_json: A2A_ERROR_CODE.PARSE_ERROR,
  method_not_found: A2A_ERROR_CODE.METHOD_NOT_FOUND,
  internal_error: A2A_ERROR_CODE.INTERNAL_ERROR,
  conversation_busy: A2A_ERROR_CODE.INTERNAL_ERROR,
}
const BAD_PARAMS = ['invalid_input', 'invalid_decision', 'request_conflict']

function jsonRpc(): Binding {
  let id: unknown = null
  return {
    contentType: 'application/json',
    read(body) {
      const { jsonrpc, method, params = {}, id: given = null } = Object(body)
      const hasValidId = given === null || typeof given === 'string' || Number.isInteger(given)
      if (hasValidId) id = given
      if (jsonrpc === '2.0' && method && typeof method === 'string' && hasValidId)
        return { jsonrpc, id, method, params }
      throw new HttpError(400, 'invalid_request', 'The body must be one JSON-RPC 2.0 request.')
    },
    wrap: (result) => ({ jsonrpc: '2.0', id, result }),
    refuse(given) {
      const cause = given instanceof HttpError && BAD_PARAMS.includes(given.code) ? malformed(given) : given
      if (cause instanceof A2AError) return { status: 200, body: { jsonrpc: '2.0', id, error: toJsonRpcError(cause) } }
      const error = { code: RPC_CODES[cause.code] ?? A2A_ERROR_CODE.INVALID_REQUEST, message: cause.message }
      return { status: cause.status === 400 ? 200 : cause.status, body: { jsonrpc: '2.0', id, error } }
    },
  }
}
