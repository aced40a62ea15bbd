import type { AgentEvent, RunStream } from '../../protocol/events.js'
import { streamResponse } from '../web/event-stream.js'

/** How to write a protocol's own events as server-sent events. @inline */
export interface FrameFormat<Frame> {
  /** Converts an event to the protocol's messages. */
  encode(frame: Frame): string
  /** The last text to send, if the events throw. */
  fail(thrown: unknown): string
  /** Called when the client goes away. It must end any wait in the events. */
  leave(): void
}

/** `streamResponse` for a generator. It rejects if the generator throws at once, so that a refusal can get a status. */
export async function framesResponse<Frame>(
  frames: AsyncGenerator<Frame>,
  format: FrameFormat<Frame>,
): Promise<Response> {
  let first: IteratorResult<Frame> | undefined = await frames.next()
  const iterator: AsyncIterator<Frame> = {
    async next() {
      const taken = first
      first = undefined
      return taken ?? frames.next()
    },
    async return() {
      format.leave()
      // A generator returns only after the step that it is in, which the client need not wait for.
      frames.return(undefined).catch(() => {})
      return { done: true, value: undefined }
    },
  }
  return streamResponse({ [Symbol.asyncIterator]: () => iterator }, format)
}

/** The events of a client session's stream, up to its `runEnd` or until `signal` aborts. A failed run does not throw. */
export async function* eventsOf(run: RunStream, signal: AbortSignal): AsyncGenerator<AgentEvent, void> {
  if (signal.aborted) return
  signal.addEventListener('abort', run.abort)
  try {
    for await (const event of run) {
      yield event
      if (event.type === 'runEnd') return
    }
  } finally {
    signal.removeEventListener('abort', run.abort)
  }
}
