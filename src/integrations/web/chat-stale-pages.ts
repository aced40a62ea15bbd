// Refuses the requests of a page that no longer shows the chat as it is stored.

import type { Turn } from '../../runtime/reading.js'
import type { ClientSession } from '../http/client-session.js'
import { HttpError } from '../http/errors.js'
import type { Submission } from './chat-submission.js'
import { type Chat, findTurn, latestTurn, NO_SUCH_MESSAGE } from './chat-turns.js'
import { wasDeleted } from './deleted-messages.js'
import { INPUT_SUFFIX } from './ui-history.js'

/**
 * A page that is behind, as a second tab can be, must not remove messages that its user has never seen. Turns that no
 * person began do not count: no open page is told of a background report.
 */
export function checkIsCurrent({ queue }: Chat, removed: Turn[], shownIds: unknown[]): void {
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
export async function checkWasNotRemoved(chat: Chat, submission: Submission): Promise<void> {
  if ((await isPageBehind(chat.session, submission)) || (await wasDeleted(chat, submission.message.id)))
    throw new HttpError(409, 'unknown_message', NO_SUCH_MESSAGE)
}

/** Whether the posted messages lack the latest turn, or have a reply that was removed. */
async function isPageBehind(session: ClientSession, { page, isLastShown }: Submission): Promise<boolean> {
  const latest = await latestTurn(session)
  const shows = (id: unknown): boolean => page.some((message) => message.id === id)
  if (!page.length || (latest && shows(latest.result.runId))) return false
  const replacesNothing = !latest || isLastShown || userIdsOf(latest).some(shows)
  return !replacesNothing || showsRemovedReply(session, page)
}

/** Whether the page's last reply to the user is gone. The edit or deletion that removed it took all later messages too. */
async function showsRemovedReply(session: ClientSession, page: Submission['page']): Promise<boolean> {
  const index = page.findLastIndex(({ role }, at) => role === 'assistant' && page[at - 1]?.role === 'user')
  return index >= 0 && (await findTurn(session, String(page[index - 1]?.id)))?.result.runId !== page[index]?.id
}
