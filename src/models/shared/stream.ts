import { createParser } from 'eventsource-parser'
import { ModelError } from '../../protocol/errors.js'
import { jsonOrText } from '../../support/text.js'
import { parseExactJson } from '../../tools/exact-json.js'
import { ProviderFailure } from './failure.js'
import type { Reply } from './reply.js'
import { REPLY_LIMITS } from './reply-limits.js'
import { safeCause } from './secrets.js'

/** The part of a Node stream that is used here. */
export interface NodeStream {
  destroyed: boolean
  on(event: string, listener: (...values: unknown[]) => void): unknown
  destroy(): unknown
}

/** The unread body of a response. */
export type Body<Chunk = Uint8Array> = NodeStream | ReadableStream<Chunk> | AsyncIterable<Chunk>

/** A successful response whose body is still unread. */
export interface OpenResponse {
  headers: object
  body: Body
}

/** How long a server gets to end a response after its last event. An ended one leaves a connection to reuse. */
const LINGER_MS = 1000

/**
 * A reader for any source. A web stream's own reader is used where there is one, since it can cancel a pending read.
 */
function readerOf<Chunk>(body: ReadableStream<Chunk> | AsyncIterable<Chunk>) {
  if ('getReader' in body) return body.getReader()
  const chunks = body[Symbol.asyncIterator]()
  return { read: () => chunks.next(), cancel: async () => chunks.return?.() }
}

/**
 * Calls `onChunk` for each chunk, then `onEnd`, with an error if the body was truncated. Returns a function that stops
 * reading.
 */
function subscribe<Chunk>(
  body: Body<Chunk>,
  onChunk: (chunk: Chunk) => void,
  onEnd: (error?: unknown) => void,
): () => void {
  if (!('on' in body)) {
    const reader = readerOf(body)
    let stopped = false
    const pump = async (): Promise<void> => {
      for (let next = await reader.read(); !next.done && !stopped; next = await reader.read()) onChunk(next.value)
    }
    pump().then(() => onEnd(), onEnd)
    return () => {
      stopped = true
      reader.cancel().catch(() => {})
    }
  }
  let ended = false
  const onClose = (): void => onEnd(ended ? undefined : new Error('The connection closed.'))
  body.on('data', onChunk as (chunk: unknown) => void)
  body.on('error', onEnd)
  body.on('close', onClose)
  body.on('end', () => {
    ended = true
    onEnd()
  })
  if (body.destroyed) queueMicrotask(onClose)
  return () => void body.destroy()
}

/**
 * Passes each chunk of a body to `consume` synchronously, until the body ends or `consume` returns true. After `'soon'` it
 * reads on only briefly. An abort or a throw closes the request. Resolves with the error that truncated the body, if any.
 */
export function readBody<Chunk>(
  body: Body<Chunk>,
  signal: AbortSignal,
  consume: (chunk: Chunk) => boolean | 'soon',
): Promise<unknown> {
  return new Promise((resolve, reject) => {
    let reading = true
    let linger: ReturnType<typeof setTimeout> | undefined
    const settle = (how: (value: unknown) => void, value?: unknown): void => {
      if (reading) signal.removeEventListener('abort', onAbort)
      reading = false
      how(value)
    }
    const fail = (error: unknown): void => {
      settle(reject, error)
      close()
    }
    const onAbort = (): void => fail(signal.reason)
    const giveUp = (): void => {
      settle(resolve)
      close()
    }
    const onChunk = (chunk: Chunk): void => {
      try {
        const ends = reading && consume(chunk)
        if (ends === true) settle(resolve)
        if (ends) linger ??= setTimeout(giveUp, LINGER_MS)
      } catch (error) {
        fail(error)
      }
    }
    const close = subscribe(body, onChunk, (error) => {
      clearTimeout(linger)
      settle(resolve, error)
    })
    if (signal.aborted) onAbort()
    else signal.addEventListener('abort', onAbort)
  })
}

/** Runs one parsing step. Any error other than the provider's own is reported as a broken reply. */
function parsing<Value>(reply: Reply, step: (value: Value) => void, value: Value): void {
  try {
    step(value)
  } catch (error) {
    const explained = error instanceof ProviderFailure || error instanceof ModelError
    throw explained ? error : reply.broken('could not be read', safeCause(error))
  }
}

/** Feeds the body of a reply to its parser. */
export async function readReply<Chunk>(body: Body<Chunk>, reply: Reply, feed: (chunk: Chunk) => void): Promise<void> {
  const failure = await readBody(body, reply.io.signal, (chunk: Chunk) => {
    parsing(reply, feed, chunk)
    reply.received((chunk as { length?: number }).length ?? 1)
    return reply.done || (reply.awaitsCause && 'soon')
  })
  if (failure) throw reply.broken('was cut off', safeCause(failure))
}

/** Some servers send a call's arguments as an object instead of as text. */
const HAS_ARGUMENTS = /(?:input|arguments)"\s{0,9}:\s{0,9}\{/

/** Parses an event or a whole response, without rounding large numbers in a call's arguments. */
export function parseEvent<Event>(json: string): Event {
  return HAS_ARGUMENTS.test(json) ? parseExactJson(json) : JSON.parse(json)
}

/** Reads server-sent events that hold JSON. A body that is one JSON document instead counts as one event. */
export function readEvents<Event>(
  response: OpenResponse,
  reply: Reply,
  onEvent: (event: Event) => void,
): Promise<void> {
  return parseEvents(response.body, reply, onEvent).catch((error: unknown) => {
    // Azure reports a rate limit as an event, and puts `Retry-After` on the successful response.
    if (error instanceof ProviderFailure) error.headers ??= response.headers
    throw error
  })
}

async function parseEvents<Event>(body: Body, reply: Reply, onEvent: (event: Event) => void): Promise<void> {
  const { signal } = reply.io
  const decoder = new TextDecoder()
  /** The body so far, until it turns out to hold events. */
  let whole: string | undefined = ''
  const parser = createParser({
    maxBufferSize: REPLY_LIMITS.eventBytes,
    onError({ type }) {
      if (type === 'max-buffer-size-exceeded') throw reply.tooLarge('eventBytes', 'bytes in one event')
    },
    onEvent({ event: name, data }) {
      whole = undefined
      if (reply.done || !data || signal.aborted) return
      if (name === 'error') throw new ProviderFailure(jsonOrText(data))
      if (data.startsWith('[DONE]')) reply.done = true
      else if (name !== 'ping') onEvent(parseEvent(data))
    },
  })
  await readReply(body, reply, (chunk) => {
    const text = decoder.decode(chunk, { stream: true })
    if (whole !== undefined && whole.length < REPLY_LIMITS.eventBytes) whole += text
    parser.feed(text)
  })
  if (reply.done) return
  // The last event may lack its blank line.
  parsing(reply, parser.feed, '\n\n')
  if (/^\s*\{/.test(whole ?? '')) parsing(reply, (json) => onEvent(parseEvent(json)), whole as string)
  if (/^\s*</.test(whole ?? '')) {
    const fix = 'Check baseURL (it often ends in /v1), and any proxy on the way.'
    throw new ModelError('bad_request', `The server of ${reply.modelId} answered with a web page.`, { fix })
  }
}
