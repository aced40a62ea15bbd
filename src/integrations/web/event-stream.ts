import { AgentError } from '../../protocol/errors.js'
import type { AgentEvent, RunStream } from '../../protocol/events.js'
import { checkOptions, describeValue, is, type Rules, rule } from '../../protocol/options.js'
import { oneLine } from '../../support/printable.js'
import { messageOf } from '../../support/text.js'
import { type Disclosure, toBrowserEvent } from './browser-events.js'

/** What `toEventStreamResponse` and `toUIMessageResponse` take. */
export interface WebResponseOptions extends Disclosure {
  /** Added to the response. */
  headers?: ConstructorParameters<typeof Headers>[0]
  /** Hears why a run failed, which the browser is not told. Default: `console.error` of the message. */
  onError?: (error: AgentError) => void
}

/** One way to write a run as server-sent events. */
export interface Format {
  /** The function that users call. */
  owner: string
  headers?: Record<string, string>
  /** The text to send for an event; `''` for none. */
  encode(event: AgentEvent): string
}

const RULES: Rules<WebResponseOptions> = {
  toolOutput: is.booleanOrFunction,
  toolProgress: is.boolean,
  reasoning: is.boolean,
  errorDetails: is.boolean,
  headers: rule('headers', (value) => is.object.test(value) || is.list.test(value)),
  onError: is.function,
}

const HEADERS = {
  'content-type': 'text/event-stream',
  'cache-control': 'no-cache, no-transform',
  'x-accel-buffering': 'no',
}

/** Proxies close a connection that is silent for long, as it is while a slow tool runs. */
const KEEP_ALIVE_MS = 15_000

/** One server-sent event. JSON has no raw line breaks, so no text can start an event of its own. */
export const frame = (data: object): string => `data: ${JSON.stringify(data)}\n\n`

/**
 * A run as server-sent events, each a `BrowserEvent` in JSON. Tool output, reasoning and error details stay on the
 * server unless you ask for them. When the client goes away the run is aborted.
 */
export function toEventStreamResponse(stream: RunStream, options: WebResponseOptions = {}): Response {
  return respond(stream, options, {
    owner: 'toEventStreamResponse',
    encode(event) {
      const visible = toBrowserEvent(event, options)
      return visible ? frame(visible) : ''
    },
  })
}

/** Events are taken only as fast as the client reads, so the one backlog is the stream's own, which is bounded. */
export function respond(stream: RunStream, options: WebResponseOptions, format: Format): Response {
  if (typeof stream?.abort !== 'function') {
    const problem = `expected what stream() or resumeStream() gives, but got ${describeValue(stream)}.`
    throw new AgentError('invalid_config', `${format.owner}: ${problem}`)
  }
  let headers: Headers
  try {
    checkOptions(format.owner, options, RULES)
    headers = new Headers(options.headers)
  } catch (error) {
    stream.abort()
    throw error
  }
  for (const [name, value] of Object.entries({ ...HEADERS, ...format.headers })) {
    if (!headers.has(name)) headers.set(name, value)
  }

  const log = (error: unknown): void => console.error(`loopwright: ${oneLine(messageOf(error), 2_000)}`)
  const events = stream[Symbol.asyncIterator]()
  const encoder = new TextEncoder()
  let keepAlive: ReturnType<typeof setInterval>
  let cancelled = false
  const body = new ReadableStream<Uint8Array>({
    start(controller) {
      keepAlive = setInterval(() => {
        if (controller.desiredSize === 1) controller.enqueue(encoder.encode(':\n\n'))
      }, KEEP_ALIVE_MS)
      stream.result
        .finally(() => clearInterval(keepAlive))
        .catch(options.onError ?? log)
        .catch(log)
    },
    async pull(controller) {
      try {
        for (let text = ''; !text; ) {
          // A failed run throws after its `runEnd`, which has told the client.
          const step = await events.next().catch(() => undefined)
          if (cancelled) return
          if (!step || step.done) return controller.close()
          text = format.encode(step.value)
          if (text) controller.enqueue(encoder.encode(text))
        }
      } catch (error) {
        await events.return?.()
        throw error
      }
    },
    async cancel() {
      cancelled = true
      clearInterval(keepAlive)
      await events.return?.()
    },
  })
  return new Response(body, { headers })
}
