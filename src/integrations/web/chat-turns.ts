import type { AgentError } from '../../protocol/errors.js'
import type { RunStream } from '../../protocol/events.js'
import type { PendingCall } from '../../protocol/result.js'
import type { Turn } from '../../runtime/reading.js'
import { isRecord } from '../../support/objects.js'
import type { ClientSession } from '../http/client-session.js'
import { inputFor } from '../http/client-text.js'
import { HttpError } from '../http/errors.js'
import type { Servable } from '../http/user-sessions.js'
import type { ChatQueue, SentMessage } from './chat-queue.js'
import { isSameInput, messagesOf, steerAgain, type TurnMessage } from './chat-steering.js'
import { INPUT_SUFFIX } from './ui-history.js'
import { inputOf, isMarkedAsQuestion, type PostedMessage, postedMessage, repliesIn } from './ui-request.js'
import type { Page } from './ui-writer.js'

const MAX_ID_LENGTH = 256
const NO_SUCH_MESSAGE = 'This chat has no message with that id. Reload it. Nothing was changed.'

type Body = Record<string, unknown>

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

/** One chat of the user, and what serves it. */
export interface Chat {
  session: ClientSession
  queue: ChatQueue
  agent: Servable
}

/** Runs a user's message, which is new, sent again, edited or regenerated. The message's id is its run's `requestId`. */
export async function submit(chat: Chat, body: Body, posted: PostedMessage): Promise<RunStream> {
  const { session, queue, agent } = chat
  const { conversation } = session
  const message = sentMessageOf(posted)
  const { id: requestId, input } = message
  const regenerates = body.trigger === 'regenerate-message'
  const replaces = regenerates || body.messageId === requestId
  const shownIds = shownIdsIn(body)

  const queued = queue.find(requestId)
  if (queued && replaces && !isSameInput(queued.input, input)) await queue.cancel(queued)
  const stored = await (replaces ? findTurn(session, requestId) : conversation.turn(requestId))
  const [latest] = replaces ? await conversation.turns({ last: 1 }) : []
  const isLastShown = shownIds ? shownIds.at(-1) === requestId : regenerates && !body.messageId
  if (!stored) {
    if (latest && !queued && !isLastShown) checkPageHas(latest, body.messages)
    return start(chat, message, await unsentBefore(chat, body))
  }

  const { state, result, received } = stored
  const isSame = received.some((one) => one.id === requestId && 'input' in one && isSameInput(one.input, input))
  // A "try again" after a failure or a crash continues the run, so that its finished work is not paid for again.
  const isUnfinished = state === 'interrupted' || result.stopReason === 'failed'
  const isLatest = latest?.result.runId === result.runId
  const mayBeRetry = (isLatest && isUnfinished) || ((isLatest || isLastShown) && isSame && !regenerates)
  try {
    if (!replaces || (mayBeRetry && !requestId.endsWith(INPUT_SUFFIX))) {
      if (!isSame || state !== 'running') (await session.send(inputFor(agent, input), { requestId })).abort()
      // The page has none of this run, so it gets all of it.
      return session.follow({ requestId })
    }
  } catch (thrown) {
    // If a `run` hook changed the message, only the conversation can tell whether this is the same one.
    if (!replaces || (thrown as AgentError).code !== 'request_conflict') throw thrown
  }
  // Some pages edit by changing their messages and then calling `regenerate()`, which looks as if there were no later ones.
  if (shownIds) checkIsCurrent(chat, latest, shownIds)
  else if (isLastShown && isSame) checkIsCurrent(chat, latest, [requestId])
  return replace(chat, stored, message, regenerates)
}

function sentMessageOf(message: PostedMessage): SentMessage {
  const { id } = message
  if (typeof id === 'string' && id.trim() && id.length <= MAX_ID_LENGTH) return { id, input: inputOf(message) }
  throw new HttpError(400, 'invalid_input', `A message needs an id of 1 to ${MAX_ID_LENGTH} characters.`)
}

function shownIdsIn({ shownIds }: Body): unknown[] | undefined {
  if (shownIds === undefined || Array.isArray(shownIds)) return shownIds
  throw new HttpError(400, 'invalid_input', '"shownIds" must list the ids of the messages that the page shows.')
}

/** The turn of a message that is to be replaced. One that the server began may have no `requestId`. */
async function findTurn({ conversation }: ClientSession, messageId: string): Promise<Turn | undefined> {
  const turn = await conversation.turn(messageId)
  if (turn || !messageId.endsWith(INPUT_SUFFIX)) return turn
  const found = (await conversation.turns()).find(({ result }) => result.runId + INPUT_SUFFIX === messageId)
  if (found) return found
  throw new HttpError(400, 'invalid_input', NO_SUCH_MESSAGE)
}

/** The messages just before the posted one that never arrived. The page shows them, so the model must read them. */
async function unsentBefore({ session, queue }: Chat, { messages, message }: Body): Promise<SentMessage[]> {
  const before = Array.isArray(messages) && !message ? messages.slice(0, -1) : []
  const unanswered = before.slice(before.findLastIndex((one) => one?.role !== 'user') + 1).flatMap((one) => {
    try {
      return sentMessageOf(postedMessage({ message: one }))
    } catch {
      // It was refused when it was sent, which must not block the messages after it.
      return []
    }
  })
  const isKnown = ({ id }: SentMessage): boolean => id.endsWith(INPUT_SUFFIX) || !!queue.find(id)
  return session.unstored(unanswered.slice(unanswered.findLastIndex(isKnown) + 1))
}

/** Starts a turn, in which the model first reads the `earlier` messages, and is later steered by `steering`. */
function start(chat: Chat, message: SentMessage, earlier: SentMessage[], steering: TurnMessage[] = []) {
  const { session, queue, agent } = chat
  const input = inputFor(agent, message.input)
  // A workflow has no model that would read other messages.
  const before = 'model' in agent ? earlier : []
  const sender = steering.length ? session.withInterceptor(agent, steerAgain(session, steering)) : session
  return queue.add(message, before, (options) => {
    for (const one of before) session.record(inputFor(agent, one.input), { requestId: one.id, signal: options.signal })
    return sender.send(input, { ...options, requestId: message.id })
  })
}

/** Removes a message and all that came after it, and sends it anew. Only regenerating keeps the later messages of its turn. */
async function replace(chat: Chat, stored: Turn, message: SentMessage, regenerates: boolean): Promise<RunStream> {
  const { session } = chat
  await stopUnlessRefused(chat, (pending) => pending.length > 0)
  // Another message may have joined the turn before it stopped.
  const turn = (stored.state === 'running' && (await findTurn(session, message.id))) || stored
  const messages = await messagesOf(session.conversation, turn)
  await session.rewind(turn.result.runId)
  const index = messages.findIndex(({ id = message.id }) => id === message.id)
  const earlier = messages.slice(0, Math.max(index, 0)).map(({ id = crypto.randomUUID(), input }) => ({ id, input }))
  return start(chat, message, earlier, regenerates ? messages.slice(index + 1) : [])
}

/** Ends the running turn and those in the queue, which are about to be removed, unless that may yet be refused. */
export async function stopUnlessRefused(
  { session, queue }: Chat,
  mayBeRefused: (pending: PendingCall[]) => boolean,
): Promise<void> {
  const { state, pending } = await session.conversation.status()
  if (mayBeRefused(pending)) return
  await queue.cancel()
  if (state === 'running') await session.stop()
}

/** A page that is behind, as a second tab can be, must not remove turns that its user has never seen. */
function checkIsCurrent({ queue }: Chat, latest: Turn | undefined, shownIds: unknown[]): void {
  const newest = queue.turns.at(-1)?.id ?? latest?.result.runId
  const lacksOnlyReply = !queue.turns.length && latest && userIdsOf(latest).includes(shownIds.at(-1))
  if (lacksOnlyReply || shownIds.includes(newest)) return
  throw new HttpError(409, 'chat_changed', 'This chat has newer messages. Reload it. Nothing was changed.')
}

const userIdsOf = ({ result, received }: Turn): unknown[] => [
  result.runId + INPUT_SUFFIX,
  ...received.map(({ id }) => id),
]

/** A message that never arrived can be sent again, but not in place of later ones that are stored. */
function checkPageHas(latest: Turn, messages: unknown): void {
  const ids = [latest.result.runId, ...userIdsOf(latest)]
  if (
    !Array.isArray(messages) ||
    messages.some((message) => isRecord(message) && message.id && ids.includes(message.id))
  )
    return
  throw new HttpError(409, 'unknown_message', NO_SUCH_MESSAGE)
}
