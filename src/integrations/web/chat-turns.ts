import type { AgentError } from '../../protocol/errors.js'
import type { RunStream } from '../../protocol/events.js'
import type { Turn } from '../../runtime/reading.js'
import { isRecord } from '../../support/objects.js'
import type { ClientSession } from '../http/client-session.js'
import { inputFor } from '../http/client-text.js'
import { HttpError } from '../http/errors.js'
import type { Servable } from '../http/user-sessions.js'
import { INPUT_SUFFIX, userMessageOf } from './ui-history.js'
import { inputOf, isMarkedAsQuestion, type PostedMessage, repliesIn } from './ui-request.js'
import type { Page } from './ui-writer.js'

const MAX_ID_LENGTH = 256

/** Passes on what the user has approved, denied or answered in a message of the assistant. */
export async function reply(
  session: ClientSession,
  message: PostedMessage,
): Promise<{ stream: RunStream; continues: Page['continues'] }> {
  const { pending } = await session.conversation.status()
  const isQuestion = (part: PostedMessage['parts'][number]): boolean =>
    isMarkedAsQuestion(part) || pending.some(({ id, kind }) => id === part.toolCallId && kind === 'answer')
  const replies = repliesIn(message, isQuestion)
  const calls = message.parts.map(({ toolCallId }) => String(toolCallId))
  const replied = Object.keys({ ...replies.decisions, ...replies.answers })
  const open = calls.filter((_, index) => message.parts[index]?.state === 'input-available')
  return { stream: await session.decide(replies), continues: { calls, open, replied } }
}

/** Runs a user's message, which is new, sent again, edited or regenerated. The message's id is its run's `requestId`. */
export async function submit(
  session: ClientSession,
  body: Record<string, unknown>,
  message: PostedMessage,
  agent: Servable,
): Promise<RunStream> {
  const { conversation } = session
  const { id: requestId } = message
  if (typeof requestId !== 'string' || !requestId.trim() || requestId.length > MAX_ID_LENGTH) {
    throw new HttpError(400, 'invalid_input', `A message needs an id of 1 to ${MAX_ID_LENGTH} characters.`)
  }
  const content = inputOf(message)
  const input = inputFor(agent, content)
  const send = (): Promise<RunStream> => session.send(input, { requestId })

  const regenerates = body.trigger === 'regenerate-message'
  const replaces = regenerates || body.messageId === requestId
  const stored = await conversation.turn(requestId)
  const [latest] = replaces ? await conversation.turns({ last: 1 }) : []
  if (!stored) {
    if (replaces && requestId.endsWith(INPUT_SUFFIX))
      await replaceFrom(session, requestId.slice(0, -INPUT_SUFFIX.length))
    else if (latest) checkPageHas(latest, body.messages)
    return send()
  }

  const { state, result, received } = stored
  const [first] = received
  const isSame = first && 'input' in first && JSON.stringify(first.input) === JSON.stringify(content)
  // A "try again" after a failure or a crash continues the run, so that its finished work is not paid for again.
  const isUnfinished = state === 'interrupted' || result.stopReason === 'failed'
  const mayBeRetry = latest?.result.runId === result.runId && (isUnfinished || (isSame && !regenerates))
  try {
    if (!replaces || mayBeRetry) {
      if (!isSame || state !== 'running') (await send()).abort()
      // The page has none of this run, so it gets all of it.
      return session.follow({ requestId })
    }
  } catch (thrown) {
    // If a `run` hook changed the message, only the conversation can tell whether this is the same one.
    if (!replaces || (thrown as AgentError).code !== 'request_conflict') throw thrown
  }
  await replaceFrom(session, result.runId)
  return send()
}

/** Rewinds, and first stops a running turn unless the rewind may yet be refused. */
async function replaceFrom(session: ClientSession, runId: string): Promise<void> {
  const { state, pending } = await session.conversation.status()
  if (state === 'running' && !pending.length) await session.stop()
  await session.rewind(runId)
}

/** A message that never arrived can be sent again, but not in place of later ones that are stored. */
function checkPageHas({ result }: Turn, messages: unknown): void {
  const ids = [result.runId, userMessageOf(result)[0]?.id]
  if (!Array.isArray(messages) || messages.some((message) => isRecord(message) && ids.includes(message.id as string)))
    return
  throw new HttpError(409, 'unknown_message', 'This chat has no message with that id. Reload it. Nothing was changed.')
}
