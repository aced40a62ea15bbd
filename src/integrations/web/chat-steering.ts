// A rewind removes a turn with all its messages, so regenerating it must send the steering messages again.

import type { Conversation } from '../../agent/conversation.js'
import type { ContentPart, Message } from '../../protocol/messages.js'
import type { Interceptor } from '../../protocol/middleware.js'
import type { Turn } from '../../runtime/reading.js'
import { isSameJson } from '../../support/objects.js'
import type { ClientSession } from '../http/client-session.js'

/** A message that a person sent to a turn. */
export interface TurnMessage {
  /** Its `requestId`. */
  id?: string
  input: ContentPart[]
}

const holds = (message: Message, input: ContentPart[]): boolean =>
  message.role === 'user' && !message.origin && isSameJson(message.typed ?? message.content, input)

/** A turn's own message and its steering messages, in the order in which the model read them. `next` is the turn after it. */
export async function messagesOf(conversation: Conversation, { received }: Turn, next?: Turn): Promise<TurnMessage[]> {
  const messages = received.filter((sent) => 'input' in sent)
  const [own, ...steering] = messages
  if (!own || !steering.length) return messages
  // Only the history shows which steering messages were sent before the turn's own.
  const history = await conversation.history({ last: 1, before: next?.result.runId })
  const start = history.findIndex((message) => holds(message, own.input))
  const sentBefore = steering.filter(({ input }) =>
    history.slice(0, Math.max(start, 0)).some((one) => holds(one, input)),
  )
  return [...sentBefore, ...messages.filter((message) => !sentBefore.includes(message))]
}

/** An interceptor that steers the next turn with these messages, before its first model call. */
export function steerAgain(session: ClientSession, messages: TurnMessage[]): Interceptor {
  const unsent = [...messages]
  return {
    inner: {
      async run(_request, next) {
        // Sub-agents pass through here too, and find none left.
        for (const message of unsent.splice(0)) await steer(session, message)
        return next()
      },
    },
  }
}

/** Resolves once the message is stored or refused. Its result would come only after the turn that waits here. */
async function steer(session: ClientSession, { id: requestId, input }: TurnMessage): Promise<void> {
  // The call for a message that is already stored would wait for that turn too.
  if (requestId !== undefined && (await session.conversation.turn(requestId))) return
  await new Promise<unknown>((resolve) => {
    const onAccepted = (): void => resolve(undefined)
    const sending = session.send(input, { requestId, whenBusy: 'steer', denyPending: false, onAccepted })
    sending.then(({ result }) => result).then(resolve, resolve)
  })
}
