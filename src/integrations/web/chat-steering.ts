// A rewind removes a turn with all its messages, so regenerating it must send the steering messages again.
import type { Conversation } from '../../agent/conversation.js'
import { type ContentPart, type Message, toolCallsOf } from '../../protocol/messages.js'
import type { Interceptor } from '../../protocol/middleware.js'
import type { ToolCall } from '../../protocol/result.js'
import type { Turn } from '../../runtime/reading.js'
import type { ClientSession } from '../http/client-session.js'
import { callsOf } from './browser-events.js'

/** A message that a person sent to a turn. */
export interface TurnMessage {
  /** Its `requestId`. */
  id?: string
  input: ContentPart[]
  /** The calls that the model had made in this turn when it got the message. */
  after: ToolCall[]
}

export const isSameInput = (one: ContentPart[], other: ContentPart[]): boolean =>
  JSON.stringify(one) === JSON.stringify(other)

const holds = (message: Message, input: ContentPart[]): boolean =>
  message.role === 'user' && !message.origin && isSameInput(message.typed ?? message.content, input)

/** A turn's own message and its steering messages, in the order in which the model read them. */
export async function messagesOf(conversation: Conversation, { result, received }: Turn): Promise<TurnMessage[]> {
  let position = -1
  const messages = received
    .filter((sent) => 'input' in sent)
    .map((sent) => {
      position = result.messages.findIndex((message, index) => index > position && holds(message, sent.input))
      const replies = result.messages.slice(0, position).filter((message) => message.role === 'assistant')
      const made = replies.flatMap(({ content }) => toolCallsOf(content).map(({ id }) => id))
      return { ...sent, after: result.toolCalls.filter(({ id }) => made.includes(id)) }
    })
  const [own, ...steering] = messages
  if (!own || !steering.length) return messages
  // Only the history shows which steering messages were sent before the turn's own.
  const turns = await conversation.turns()
  const next = turns[turns.findIndex((turn) => turn.result.runId === result.runId) + 1]
  const history = await conversation.history({ last: 1, before: next?.result.runId })
  const start = history.findIndex((message) => holds(message, own.input))
  const sentBefore = steering.filter(({ input }) =>
    history.slice(0, Math.max(start, 0)).some((one) => holds(one, input)),
  )
  return [...sentBefore, ...messages.filter((message) => !sentBefore.includes(message))]
}

const hasActed = (call: ToolCall): boolean =>
  [...callsOf({ toolCalls: [call] }).values()].some(({ sideEffect, replayed }) => sideEffect || replayed)

/**
 * An interceptor that steers the next turn with these messages, each as early as is safe. Side effects get their recorded
 * results only in their first order, so a message waits until the model has asked for those that came before it.
 * Otherwise "Paris, no, Rome" would skip Paris and book Rome a second time. It stops waiting if the model takes another way.
 */
export function steerAgain(session: ClientSession, messages: TurnMessage[]): Interceptor {
  const unsent = [...messages]
  const asked: string[] = []
  let runId: string | undefined

  const count = (names: string[], name: string): number => names.filter((one) => one === name).length
  const isDue = ({ after }: TurnMessage): boolean => {
    const effects = after.filter(hasActed).map(({ name }) => name)
    const tookAnotherWay = asked.some((name) => !after.some((call) => call.name === name))
    return tookAnotherWay || effects.every((name) => count(asked, name) >= count(effects, name))
  }
  const send = async (which: 'due' | 'all'): Promise<void> => {
    while (unsent[0] && (which === 'all' || isDue(unsent[0]))) await steer(session, unsent.shift() as TurnMessage)
  }

  return {
    inner: {
      async run(request, next) {
        // Sub-agents pass through here too.
        if (runId) return next()
        runId = request.runId
        await send('due')
        // If the turn pauses, fails or is stopped first, the rest start the next one, as any steering message does.
        return next().finally(() => send('all'))
      },
    },
    outer: {
      passive: true,
      async model(request, next) {
        const reply = await next()
        if (request.runId !== runId) return reply
        const calls = toolCallsOf(reply.content)
        asked.push(...calls.map(({ name }) => name))
        await send(calls.length ? 'due' : 'all')
        return reply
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
