import type { AgentEvent, EventOf, RunStream } from '../../protocol/events.js'
import type { ClientSession } from '../http/client-session.js'
import { eventsOf, framesResponse } from '../http/frames.js'
import { callsOf } from './browser-events.js'
import type { QueuedTurn } from './chat-queue.js'
import { streamResponse } from './event-stream.js'
import { uiMessageFormat } from './ui-messages.js'
import type { Page } from './ui-writer.js'

/** Who a response is for. `describe` returns what the page may be told of an error. */
export interface Reader {
  session: ClientSession
  page: Page
  describe(thrown: unknown): string
}

/** Streams one run as a message. */
export function runResponse({ session, page, describe }: Reader, run: RunStream): Response {
  const events = run[Symbol.asyncIterator]()
  const iterator: AsyncIterator<AgentEvent> = {
    async next() {
      const step = await events.next()
      return step.value?.type === 'runEnd' ? { value: await withOwnWaits(session, step.value) } : step
    },
    return: events.return?.bind(events),
  }
  return streamResponse({ [Symbol.asyncIterator]: () => iterator }, uiMessageFormat(page, describe))
}

/** Streams the current run and then the queued ones, each as a message, since `useChat` resumes only once. */
export function queueResponse(
  { session, page, describe }: Reader,
  current: RunStream | undefined,
  queued: readonly QueuedTurn[],
): Promise<Response> {
  const left = new AbortController()
  let rest = [...queued]
  async function* eventsOfRun(run: RunStream): AsyncGenerator<AgentEvent> {
    for await (const event of eventsOf(run, left.signal)) {
      // The current run may be one that has just left the queue.
      if (event.type === 'runStart') rest = rest.filter(({ id }) => id !== event.requestId)
      yield event.type === 'runEnd' ? await withOwnWaits(session, event) : event
    }
  }
  async function* events(): AsyncGenerator<AgentEvent> {
    if (current) yield* eventsOfRun(current)
    for (let next = rest.shift(); next; next = rest.shift())
      if (await next.started) yield* eventsOfRun(session.follow({ requestId: next.id }))
  }
  const format = uiMessageFormat(page, describe, () => rest.length > 0)
  return framesResponse(events(), {
    ...format,
    fail: (thrown) => format.fail(thrown, false),
    leave: () => left.abort(),
  })
}

/**
 * A result lists the waits of all turns, but each belongs in its own turn's message: `useChat` would apply the user's
 * decision to the wrong copy and never send it. Those of background sub-agents have no turn, and stay.
 */
async function withOwnWaits({ conversation }: ClientSession, end: EventOf<'runEnd'>): Promise<AgentEvent> {
  const { result } = end
  const own = result.pending.length ? callsOf(result) : new Map()
  if (result.pending.every(({ id }) => own.has(id))) return end
  const background = (await conversation.background()).flatMap((task) => task.pending.map(({ id }) => id))
  const pending = result.pending.filter(({ id }) => own.has(id) || background.includes(id))
  return { ...end, result: { ...result, pending } }
}
