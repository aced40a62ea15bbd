import { isRecord } from '../../support/objects.js'
import { HttpError } from '../http/errors.js'
import type { SentMessage } from './chat-queue.js'
import { INPUT_SUFFIX } from './ui-history.js'
import { inputOf, type PostedMessage } from './ui-request.js'

const MAX_ID_LENGTH = 256

/** A request about one of the user's messages. */
export interface Submission {
  /** What the page asks for. Without `resend: true`, `useChat` posts a message that it sends again just like an edit. */
  action: 'send' | 'resend' | 'edit' | 'regenerate'
  message: SentMessage
  /** The messages that the page has posted, up to this one. Empty if it posted only `message`. */
  page: Record<string, unknown>[]
  /** The ids of the messages that the page showed before `useChat` removed any, if the page sends them. */
  shownIds: unknown[] | undefined
  /** Whether the page showed no later message of the user, as far as the request tells. */
  isLastShown: boolean
}

/** Reads the body that `useChat` posts for a user's message. It throws a 400 for a bad one. */
export function submissionOf(body: Record<string, unknown>, posted: PostedMessage): Submission {
  const message = sentMessageOf(posted)
  const shownIds = shownIdsIn(body)
  const regeneratesLast = body.trigger === 'regenerate-message' && !body.messageId
  return {
    action: actionOf(body, message.id),
    message,
    page: Array.isArray(body.messages) ? body.messages.filter(isRecord) : [],
    shownIds,
    isLastShown: shownIds ? shownIds.at(-1) === message.id : regeneratesLast,
  }
}

function actionOf({ trigger, messageId, resend }: Record<string, unknown>, id: string): Submission['action'] {
  const regenerates = trigger === 'regenerate-message'
  if (!regenerates && messageId !== id) return 'send'
  if (resend === true && isRequestId(id)) return 'resend'
  return regenerates ? 'regenerate' : 'edit'
}

/** Whether a message's id is its run's `requestId`. A turn that the server began may have none, and can only be replaced. */
export const isRequestId = (messageId: string): boolean => !messageId.endsWith(INPUT_SUFFIX)

function sentMessageOf(message: PostedMessage): SentMessage {
  const { id } = message
  if (typeof id === 'string' && id.trim() && id.length <= MAX_ID_LENGTH) return { id, input: inputOf(message) }
  throw new HttpError(400, 'invalid_input', `A message needs an id of 1 to ${MAX_ID_LENGTH} characters.`)
}

function shownIdsIn({ shownIds }: Record<string, unknown>): unknown[] | undefined {
  if (shownIds === undefined || Array.isArray(shownIds)) return shownIds
  throw new HttpError(400, 'invalid_input', '"shownIds" must list the ids of the messages that the page shows.')
}
