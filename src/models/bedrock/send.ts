import { type BedrockRuntimeClient, ConverseCommand, ConverseStreamCommand } from '@aws-sdk/client-bedrock-runtime'
import { type HttpRequest, HttpResponse } from '@smithy/core/protocols'
import { AgentError } from '../../protocol/errors.js'
import { readRefusal } from '../shared/http.js'
import type { Body } from '../shared/stream.js'
import { keepAliveHandler, signalsByBody } from './transport.js'

/** AWS refuses a signature whose time is five minutes off. */
const CLOCK_TOLERANCE_MS = 240_000

/** A request whose body is already serialised. */
export interface ConverseRequest {
  modelId: string
  body: Uint8Array
  streaming: boolean
  signal: AbortSignal
}

/** One request and its outcome. */
interface Exchange extends ConverseRequest {
  response?: HttpResponse
  failure?: unknown
}

type FindExchange = (input: object) => Exchange

/**
 * Keyed by the command's input, because a shared client resolves its middleware once and reuses it for every request.
 */
const exchanges = new WeakMap<object, Exchange>()
const sharedExchange: FindExchange = (input) => exchanges.get(input) as Exchange

async function* noEvents(): AsyncGenerator<Uint8Array> {}

/** Handlers may answer with bytes or text, in place of a stream. */
const streamOf = (body: HttpResponse['body']): Body =>
  !body || typeof body === 'string' || ArrayBuffer.isView(body) ? new Blob([body ?? '']).stream() : body

/** Keeps the outcome of a request in its exchange, and returns a response with an empty body for the SDK to parse. */
async function intercept(exchange: Exchange, send: () => Promise<{ response: unknown }>): Promise<HttpResponse> {
  let name = 'Error'
  // A retry strategy that retries every error calls this again. The request must not be sent a second time.
  if (!exchange.failure) {
    try {
      const { statusCode, headers, body } = (await send()).response as HttpResponse
      exchange.response = new HttpResponse({ statusCode, headers, body: streamOf(body) })
      if (statusCode < 300)
        return new HttpResponse({ statusCode, headers, body: exchange.streaming ? noEvents() : new Uint8Array() })
      const refusal = await readRefusal(statusCode, headers, exchange.response.body, exchange.signal)
      refusal.name = headers['x-amzn-errortype']?.split(':')[0] ?? refusal.name
      // The SDK refreshes its credentials when it sees this error name.
      if (statusCode === 403) name = refusal.name
      throw refusal
    } catch (error) {
      exchange.failure = error
    }
  }
  // The SDK does not retry an error that has no status or code, so the loop stays the only retry layer.
  // Its signer reads the server's time from the response.
  throw Object.assign(new Error('The request to Bedrock failed.'), { name, $response: exchange.response })
}

/** Adds middleware to one command: the first supplies the body, and the second takes the response unread. */
function addMiddleware({ middlewareStack }: ConverseStreamCommand, exchangeOf: FindExchange): void {
  middlewareStack.add(
    (next) => (args) => {
      const request = args.request as HttpRequest
      request.body = exchangeOf(args.input).body
      request.headers['content-type'] = 'application/json'
      return next(args)
    },
    { step: 'build', priority: 'high' },
  )
  middlewareStack.add(
    (next) => async (args) => ({ response: await intercept(exchangeOf(args.input), () => next(args)) }),
    { step: 'deserialize', priority: 'low' },
  )
}

async function sendOnce(client: BedrockRuntimeClient, request: ConverseRequest): Promise<Exchange> {
  const exchange: Exchange = { ...request }
  const { modelId, body, signal } = request
  const command = new (request.streaming ? ConverseStreamCommand : ConverseCommand)({
    modelId,
  }) as ConverseStreamCommand
  try {
    if (keepAliveHandler && client.config?.requestHandler === keepAliveHandler) {
      exchanges.set(command.input, exchange)
      signalsByBody.set(body, signal)
      addMiddleware(command, sharedExchange)
      await client.send(command)
    } else {
      // As with the SDK's own bodies, a handler may read it as text.
      Object.assign(body, { toString: () => new TextDecoder().decode(body) })
      addMiddleware(command, () => exchange)
      await client.send(command, { abortSignal: signal })
    }
  } catch (error) {
    exchange.failure ??= error
  }
  return exchange
}

/**
 * Sends a Converse or ConverseStream request, and returns the body of the response unread. The SDK finds the endpoint
 * and the credentials, signs the request, and runs the client's own middleware.
 */
export async function converse(client: BedrockRuntimeClient, request: ConverseRequest): Promise<Body> {
  const offset = client.config?.systemClockOffset ?? 0
  let exchange = await sendOnce(client, request)
  const isRefused = [400, 401, 403].includes(exchange.response?.statusCode ?? 0)
  // The SDK has just learned from the refusal that this machine's clock is wrong, so a new signature will pass.
  if (isRefused && Math.abs(client.config.systemClockOffset - offset) > CLOCK_TOLERANCE_MS)
    exchange = await sendOnce(client, request)
  if (exchange.failure) throw exchange.failure
  if (exchange.response) return exchange.response.body
  throw new AgentError(
    'invalid_config',
    "BedrockModel: the client's send() made no request. To fake Bedrock, give a real client a requestHandler or a local endpoint, or use ScriptedModel.",
  )
}
