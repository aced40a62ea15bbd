import type { AgentError } from '../../protocol/errors.js'
import type { RunStream } from '../../protocol/events.js'
import type { PendingCall } from '../../protocol/result.js'
import type { Turn } from '../../runtime/reading.js'
import { isRecord, isSameJson } from '../../support/objects.js'
import type { ClientSession } from '../http/client-session.js'
import { inputFor } from '../http/client-text.js'
import { HttpError } from '../http/errors.js'
import type { Servable } from '../http/user-sessions.js'
import type { ChatQueue, SentMessage } from './chat-queue.js'
import { messagesOf, steerAgain, type TurnMessage } from './chat-steering.js'
import { INPUT_SUFFIX } from './ui-history.js'
import { inputOf, isMarkedAsQuestion, type PostedMessage, repliesIn } from './ui-request.js'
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
  const isAgain = regenerates || body.messageId === requestId
  // `useChat` posts a message that it sends again just as it posts an edit, so only the page can tell them apart.
  const replaces = isAgain && (body.resend !== true || requestId.endsWith(INPUT_SUFFIX))
  const shownIds = shownIdsIn(body)

  const queued = queue.find(requestId)
  if (queued && replaces && !isSameJson(queued.input, input)) {
    if (shownIds) checkIsCurrent(chat, [], shownIds)
    await queue.cancel(queued)
  }
  const stored = await (replaces ? findTurn(session, requestId) : conversation.turn(requestId))
  const [latest] = isAgain ? await conversation.turns({ last: 1 }) : []
  const isLastShown = shownIds ? shownIds.at(-1) === requestId : regenerates && !body.messageId
  if (!stored) {
    if (isAgain && !queued) await checkWasNotRemoved(session, latest, body, isLastShown)
    return start(chat, message)
  }

  const { state, result, received } = stored
  const isSame = received.some((one) => one.id === requestId && 'input' in one && isSameJson(one.input, input))
  // A "try again" after a failure or a crash continues the run, so that its finished work is not paid for again.
  const isUnfinished = state === 'interrupted' || result.stopReason === 'failed'
  const isLatest = latest?.result.runId === result.runId
  // If a `run` hook changed the message, only the conversation can tell whether this is the same one. An edit must not
  // wait for a running turn to learn that.
  const [first] = result.messages
  const wasChanged = first?.role === 'user' && !!first.typed
  const mayBeSame = isSame || (wasChanged && (state === 'running' ? !replaces : isLatest))
  const mayBeRetry = (isLatest && isUnfinished) || ((isLatest || isLastShown) && mayBeSame && !regenerates)
  try {
    if (!replaces || (mayBeRetry && !requestId.endsWith(INPUT_SUFFIX))) {
      if (!mayBeSame || state !== 'running') (await session.send(inputFor(agent, input), { requestId })).abort()
      // The page has none of this run, so it gets all of it.
      return session.follow({ requestId })
    }
  } catch (thrown) {
    if (!isAgain || (thrown as AgentError).code !== 'request_conflict') throw thrown
    // A page that was reloaded has the message without what a `run` hook removed.
    if (isSame && !(replaces && isUnfinished)) return session.follow({ requestId })
    if (!replaces) throw thrown
  }
  // Some pages edit by changing their messages and then calling `regenerate()`, which looks as if there were no later ones.
  const shown = shownIds ?? (isLastShown && isSame && [requestId])
  if (shown) checkIsCurrent(chat, await turnsFrom(session, result.runId), shown)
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
async function findTurn(session: ClientSession, messageId: string): Promise<Turn | undefined> {
  const turn = await session.conversation.turn(messageId)
  if (turn || !messageId.endsWith(INPUT_SUFFIX)) return turn
  const [found] = await turnsFrom(session, messageId.slice(0, -INPUT_SUFFIX.length))
  if (found) return found
  throw new HttpError(400, 'invalid_input', NO_SUCH_MESSAGE)
}

/** The turn with this `runId` and all later ones, or none. It reads from the end, so earlier turns cost nothing. */
async function turnsFrom({ conversation }: ClientSession, runId: string): Promise<Turn[]> {
  for (let last = 1; ; last *= 4) {
    const turns = await conversation.turns({ last })
    const index = turns.findIndex(({ result }) => result.runId === runId)
    if (index >= 0) return turns.slice(index)
    if (turns.length < last) return []
  }
}

/** Starts a turn, in which the model first reads the `earlier` messages, and is later steered by `steering`. */
function start(
  chat: Chat,
  message: SentMessage,
  earlier: SentMessage[] = [],
  steering: TurnMessage[] = [],
): Promise<RunStream> {
  const { session, queue, agent } = chat
  const input = inputFor(agent, message.input)
  const sender = steering.length ? session.withInterceptor(agent, steerAgain(session, steering)) : session
  return queue.add(message, earlier, (options) => {
    for (const one of earlier) session.record(inputFor(agent, one.input), { requestId: one.id, signal: options.signal })
    return sender.send(input, { ...options, requestId: message.id })
  })
}

/** Removes a message and all that came after it, and sends it anew. Only regenerating keeps the later messages of its turn. */
async function replace(chat: Chat, stored: Turn, message: SentMessage, regenerates: boolean): Promise<RunStream> {
  const { session } = chat
  await stopUnlessRefused(chat, (pending) => pending.length > 0)
  // The turn may have got another message before it stopped.
  const [turn = stored, next] = await turnsFrom(session, stored.result.runId)
  const messages = await messagesOf(session.conversation, turn, next)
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

/**
 * A page that is behind, as a second tab can be, must not remove messages that its user has never seen. Turns that no
 * person began do not count: no open page is told of a background report.
 */
function checkIsCurrent({ queue }: Chat, removed: Turn[], shownIds: unknown[]): void {
  const queued = queue.turns.at(-1)
  const newest = removed.findLast(({ received }) => received.some((sent) => 'input' in sent))
  if (queued ? shownIds.includes(queued.id) : !newest || isShown(newest, shownIds)) return
  throw new HttpError(409, 'chat_changed', 'This chat has newer messages. Reload it. Nothing was changed.')
}

/** An edit keeps a message's id, so the reply's id must match too, unless the page ends before the reply. */
const isShown = (turn: Turn, shownIds: unknown[]): boolean =>
  shownIds.includes(turn.result.runId) || userIdsOf(turn).includes(shownIds.at(-1))

const userIdsOf = ({ result, received }: Turn): unknown[] => [
  result.runId + INPUT_SUFFIX,
  ...received.flatMap(({ id }) => id ?? []),
]

/** A message that is not stored can be sent again, unless it was removed or would replace later ones that are stored. */
async function checkWasNotRemoved(
  session: ClientSession,
  latest: Turn | undefined,
  { messages }: Body,
  isLastShown: boolean,
): Promise<void> {
  const page = Array.isArray(messages) ? messages.filter(isRecord) : []
  const shows = (id: unknown): boolean => page.some((message) => message.id === id)
  if (!page.length || (latest && shows(latest.result.runId))) return
  const replacesNothing = !latest || isLastShown || userIdsOf(latest).some(shows)
  if (replacesNothing && !(await showsRemovedReply(session, page))) return
  throw new HttpError(409, 'unknown_message', NO_SUCH_MESSAGE)
}

/** Whether the page's last reply to the user is gone. The edit or deletion that removed it took all later messages too. */
async function showsRemovedReply(session: ClientSession, page: Body[]): Promise<boolean> {
  const index = page.findLastIndex(({ role }, at) => role === 'assistant' && page[at - 1]?.role === 'user')
  return index >= 0 && (await findTurn(session, String(page[index - 1]?.id)))?.result.runId !== page[index]?.id
}
