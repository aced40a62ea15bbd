import type { RunStream } from '../../protocol/events.js'
import { toHttpError } from '../http/errors.js'
import { type EventFormat, frame, respond, type WebResponseOptions } from './event-stream.js'
import { type Page, UIMessageWriter } from './ui-writer.js'
import { mayDecideBy } from './user-approves.js'

const DONE = 'data: [DONE]\n\n'

/**
 * A run in the AI SDK's UI message stream protocol, for `useChat`: text, tool calls, approvals, questions and sources.
 * Tool output, reasoning and error details stay on the server unless you ask for them.
 */
export function toUIMessageResponse(stream: RunStream, options: WebResponseOptions = {}): Response {
  const page = { ...options, mayDecide: mayDecideBy(options.userApproves) }
  const format = uiMessageFormat(page, (thrown) => toHttpError(thrown, options.errorDetails).message)
  return respond('toUIMessageResponse', stream, options, format)
}

/** `describe` returns what the page may be told of an error. While `hasMore`, another run follows as a message of its own. */
export function uiMessageFormat(
  page: Page,
  describe: (thrown: unknown) => string,
  hasMore = (): boolean => false,
): Required<Omit<EventFormat, 'start'>> {
  let writer = new UIMessageWriter(page)
  return {
    headers: { 'x-vercel-ai-ui-message-stream': 'v1' },
    encode(event) {
      const chunks = writer.write(event)
      const isEnd = event.type === 'runEnd' && !hasMore()
      if (event.type === 'runEnd' && !isEnd) {
        // The last chunk of a run ends the response: after an `error`, `useChat` reads no more.
        chunks.pop()
        writer = new UIMessageWriter(page)
      }
      let text = ''
      for (const chunk of chunks) text += frame(chunk)
      return isEnd ? text + DONE : text
    },
    fail: (thrown, afterRunEnd) => (afterRunEnd ? '' : frame({ type: 'error', errorText: describe(thrown) }) + DONE),
  }
}
