// What a user's message does to a chat. The message's id is its run's `requestId`.

import type { AgentError } from '../../protocol/errors.js'
import type { RunStream } from '../../protocol/events.js'
import type { Turn } from '../../runtime/reading.js'
import { isSameJson } from '../../support/objects.js'
import { inputFor } from '../http/client-text.js'
import type { SentMessage } from './chat-queue.js'
import { checkIsCurrent, checkWasNotRemoved } from './chat-stale-pages.js'
import { isRequestId, type Submission } from './chat-submission.js'
import { type Chat, findTurn, latestTurn, replaceTurn, startTurn, turnsFrom } from './chat-turns.js'

/** Runs a user's message, and returns the run that answers it. */
export function submit(chat: Chat, submission: Submission): Promise<RunStream> {
  switch (submission.action) {
    case 'send':
      return sendNew(chat, submission)
    case 'resend':
      return sendAgain(chat, submission)
    case 'edit':
    case 'regenerate':
      return change(chat, submission)
  }
}

/** A new message starts a turn. If its id arrives twice, it runs once. */
async function sendNew(chat: Chat, { message }: Submission): Promise<RunStream> {
  const turn = await chat.session.conversation.turn(message.id)
  return turn ? rejoin(chat, turn, message) : startTurn(chat, message)
}

/** A message that is sent again runs at most once and replaces nothing. It is refused if it differs from the stored one. */
async function sendAgain(chat: Chat, submission: Submission): Promise<RunStream> {
  const { message } = submission
  const wasQueued = !!chat.queue.find(message.id)
  const turn = await chat.session.conversation.turn(message.id)
  if (!turn) return sendUnstored(chat, submission, wasQueued)
  return rejoin(chat, turn, message).catch((thrown) => {
    if (!isConflict(thrown) || !matchesStored(turn, message)) throw thrown
    // A page that was reloaded has the message without what a `run` hook removed.
    return chat.session.follow({ requestId: message.id })
  })
}

/** An edit or a regeneration acts on a message that the page already has. What it does depends on that message's turn. */
async function change(chat: Chat, submission: Submission): Promise<RunStream> {
  const { action, message } = submission
  const wasQueued = !!chat.queue.find(message.id)
  await withdrawIfEdited(chat, submission)
  const turn = await findTurn(chat.session, message.id)
  if (!turn) return sendUnstored(chat, submission, wasQueued)
  if (!isRequestId(message.id)) return replace(chat, turn, submission)

  const isLatest = (await latestTurn(chat.session))?.result.runId === turn.result.runId
  if (isLatest && hasFailed(turn)) return retry(chat, turn, submission)
  if (action === 'edit' && mayBeUnedited(turn, submission, isLatest)) return sendAgainOrEdit(chat, turn, submission)
  return replace(chat, turn, submission)
}

/** A message that is not stored starts a turn if it never arrived, but not if it was removed. */
async function sendUnstored(chat: Chat, submission: Submission, wasQueued: boolean): Promise<RunStream> {
  if (!wasQueued) await checkWasNotRemoved(chat, submission)
  return startTurn(chat, submission.message)
}

/** Editing a queued message withdraws it, and those that are queued behind it. */
async function withdrawIfEdited(chat: Chat, { message, shownIds }: Submission): Promise<void> {
  const queued = chat.queue.find(message.id)
  if (!queued || isSameJson(queued.input, message.input)) return
  if (shownIds) checkIsCurrent(chat, [], shownIds)
  await chat.queue.cancel(queued)
}

/** Trying a failed turn again continues its run, so that finished work is not paid for again. Other text replaces it. */
function retry(chat: Chat, turn: Turn, submission: Submission): Promise<RunStream> {
  return rejoin(chat, turn, submission.message).catch((thrown) => {
    if (!isConflict(thrown)) throw thrown
    return replace(chat, turn, submission)
  })
}

/** An edit that changes nothing is a message that was sent again. The conversation knows which of the two this is. */
function sendAgainOrEdit(chat: Chat, turn: Turn, submission: Submission): Promise<RunStream> {
  const { message } = submission
  return rejoin(chat, turn, message).catch((thrown) => {
    if (!isConflict(thrown)) throw thrown
    // A page that was reloaded has the message without what a `run` hook removed.
    if (matchesStored(turn, message) && !hasFailed(turn)) return chat.session.follow({ requestId: message.id })
    return replace(chat, turn, submission)
  })
}

/** Edits or regenerates: the message's turn and all later ones are removed, unless the page has not shown them all. */
async function replace(chat: Chat, turn: Turn, submission: Submission): Promise<RunStream> {
  const { action, message, shownIds, isLastShown } = submission
  // Some pages edit by changing their messages and then calling `regenerate()`, which looks as if there were no later ones.
  const shown = shownIds ?? (isLastShown && matchesStored(turn, message) ? [message.id] : undefined)
  if (shown) checkIsCurrent(chat, await turnsFrom(chat.session, turn.result.runId), shown)
  return replaceTurn(chat, turn, message, { keepsSteering: action === 'regenerate' })
}

/**
 * Returns a stored message's run from its start, and continues it if it stopped early. It throws `request_conflict` if
 * the message is not the one that was first sent with this id.
 */
async function rejoin({ session, agent }: Chat, turn: Turn, message: SentMessage): Promise<RunStream> {
  const { id: requestId, input } = message
  // Sending to a running turn would wait for its end.
  const onlyFollows = turn.state === 'running' && (matchesStored(turn, message) || wasChangedByHook(turn))
  if (!onlyFollows) (await session.send(inputFor(agent, input), { requestId })).abort()
  return session.follow({ requestId })
}

/** Whether an edit may be a message that the page is only sending again. */
function mayBeUnedited(turn: Turn, { message, isLastShown }: Submission, isLatest: boolean): boolean {
  if (matchesStored(turn, message)) return isLatest || isLastShown
  // If a `run` hook changed the message, only the conversation can tell, and an edit must not wait for a running turn.
  return wasChangedByHook(turn) && isLatest && turn.state !== 'running'
}

const matchesStored = ({ received }: Turn, { id, input }: SentMessage): boolean =>
  received.some((sent) => sent.id === id && 'input' in sent && isSameJson(sent.input, input))

function wasChangedByHook({ result }: Turn): boolean {
  const [first] = result.messages
  return first?.role === 'user' && !!first.typed
}

/** Whether a turn ended in a failure, or its process died. */
const hasFailed = ({ state, result }: Turn): boolean => state === 'interrupted' || result.stopReason === 'failed'

const isConflict = (thrown: unknown): boolean => (thrown as AgentError).code === 'request_conflict'
