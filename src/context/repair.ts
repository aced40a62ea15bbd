import type { ContextRequest } from '../protocol/context.js'
import { type ContentPart, isMedia, type Message, textOf, toolCallsOf } from '../protocol/messages.js'
import { describeValue } from '../protocol/options.js'
import { pairToolCalls } from '../protocol/pairing.js'
import { isRecord } from '../support/objects.js'
import { summaryNote } from './messages.js'
import { shorten } from './shorten.js'

const RESTORED_TOKENS = 60

/** Whether a value from outside has the form of a part of a reply. */
export function isAssistantPart(part: unknown): boolean {
  if (!isRecord(part)) return false
  if (part.type === 'text' || part.type === 'reasoning') return typeof part.text === 'string'
  if (part.type === 'providerResult') return typeof part.callId === 'string'
  const isCall = part.type === 'toolCall' || part.type === 'providerCall'
  return isCall && typeof part.id === 'string' && typeof part.name === 'string' && 'input' in part
}

function isMessage(value: unknown): boolean {
  if (!isRecord(value) || !Array.isArray(value.content)) return false
  if (value.role === 'assistant') return value.content.every(isAssistantPart)
  const isPart = (part?: ContentPart) => (part?.type === 'text' ? typeof part.text === 'string' : part && isMedia(part))
  const isResult = value.role === 'tool' && typeof value.callId === 'string' && typeof value.name === 'string'
  return (isResult || value.role === 'user') && value.content.every(isPart)
}

const wholeCharacters = (_key: string, value: unknown): unknown =>
  typeof value === 'string' ? value.toWellFormed() : value

const callIdsOf = (message: Message): string[] =>
  message.role === 'assistant' ? toolCallsOf(message.content).map((call) => call.id) : []

/**
 * Repairs what a strategy returned: the current request stays, a user speaks first, every call has its result,
 * and the model is left something to answer. It throws if the answer is not a list of messages.
 */
export function repair(
  proposed: readonly Message[],
  { messages: before, current }: ContextRequest,
): readonly Message[] {
  if (!Array.isArray(proposed))
    throw new Error(`compact() must return a list, but returned ${describeValue(proposed)}.`)
  const known = new Set(before)
  const wrongAt = proposed.findIndex((message) => !known.has(message) && !isMessage(message))
  if (wrongAt >= 0) throw new Error(`Item ${wrongAt} from compact() is not a user, assistant or tool message.`)

  // New messages are copied, since the context must stay what the store will read back, whatever the strategy does later.
  const messages = Array.from(
    new Set<Message>(proposed),
    (message): Message => (known.has(message) ? message : JSON.parse(JSON.stringify(message, wholeCharacters))),
  )
  if (!messages.includes(current)) {
    const words = JSON.stringify(current.content)
    const turnCalls = new Set(before.slice(before.indexOf(current)).flatMap(callIdsOf))
    const copyAt = messages.findLastIndex(
      (message) => message.role === 'user' && !known.has(message) && JSON.stringify(message.content) === words,
    )
    const roundAt = messages.findIndex((message) => callIdsOf(message).some((id) => turnCalls.has(id)))
    if (copyAt >= 0) messages[copyAt] = current
    else messages.splice(roundAt >= 0 ? roundAt : messages.length, 0, current)
  }

  // What stays keeps its order, since a message's place says which turn it belongs to.
  const kept = new Set(messages)
  const inOrder = before.filter((message) => kept.has(message)).values()
  for (const [index, message] of messages.entries()) {
    if (known.has(message)) messages[index] = inOrder.next().value as Message
  }

  // A summary in the assistant's role can neither open a history nor end it, so it becomes a note.
  const isSummary = (message?: Message): message is Message =>
    message?.role === 'assistant' && !known.has(message) && !callIdsOf(message).length
  if (isSummary(messages[0])) messages[0] = summaryNote(textOf(messages[0].content))

  const answered = new Set(messages.map((message) => message.role === 'tool' && message.callId))
  const called = new Set(messages.flatMap(callIdsOf))
  const parted = before.filter((one) => one.role === 'tool' && called.has(one.callId) && !answered.has(one.callId))
  const paired = [
    ...pairToolCalls([
      ...messages.slice(messages.findIndex((message) => message.role === 'user')),
      ...parted.map((result) => shorten(result, RESTORED_TOKENS)),
    ]),
  ]
  while (paired.at(-1)?.role === 'assistant' && before.at(-1)?.role !== 'assistant') {
    const last = paired.pop()
    if (isSummary(last)) paired.unshift(summaryNote(textOf(last.content)))
  }
  return paired
}
