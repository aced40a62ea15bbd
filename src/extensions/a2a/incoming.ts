import { type Message, type Part, Role, type SendMessageRequest } from '@a2a-js/sdk'
import {
  ContentTypeNotSupportedError,
  PushNotificationNotSupportedError,
  RequestMalformedError,
} from '@a2a-js/sdk/errors'
import { answerFromText, type ClientDecisions, inputFor, type Servable } from '../../entries/http.js'
import type { MediaPart, PendingCall, TextPart } from '../../index.js'
import { dataIn, textIn } from './conventions.js'

/** The media types that a message may hold. Whether the model reads them is up to the model. */
export const INPUT_MODES = [
  'text/plain',
  'application/json',
  'application/pdf',
  'text/*',
  'image/*',
  'audio/*',
  'video/*',
]

/** The longest id of a message or a context. */
export const MAX_ID_LENGTH = 256

const YES = ['yes', 'y', 'approve', 'approved']
const NO = ['no', 'n', 'deny', 'denied', 'reject', 'rejected']

/** Throws unless `historyLength` is absent or a count. */
export function checkHistoryLength(length: number | undefined): void {
  if (length === undefined || length >= 0) return
  throw new RequestMalformedError('historyLength must be a whole number of at least 0.')
}

/** The message of a request, once all that the SDK leaves unchecked has been checked. */
export function checkedMessage({ message, configuration }: SendMessageRequest): Message {
  if (!message?.messageId.trim() || message.messageId.length > MAX_ID_LENGTH) {
    throw new RequestMalformedError(`message.messageId must be a string of 1 to ${MAX_ID_LENGTH} characters.`)
  }
  if (message.role !== Role.ROLE_USER) throw new RequestMalformedError('message.role must be ROLE_USER.')
  if (!message.parts.length || message.parts.some(({ content }) => !content)) {
    throw new RequestMalformedError('message.parts must hold at least one part, each with text, raw, url or data.')
  }
  if (configuration?.taskPushNotificationConfig) throw new PushNotificationNotSupportedError()
  checkHistoryLength(configuration?.historyLength)
  for (const part of message.parts) {
    const type = typeOf(part)
    if (!type || type.endsWith('+json') || INPUT_MODES.includes(type)) continue
    if (INPUT_MODES.includes(`${type.split('/')[0]}/*`)) continue
    throw new ContentTypeNotSupportedError(`A part has an unsupported mediaType. Use one of ${INPUT_MODES.join(', ')}.`)
  }
  return message
}

const typeOf = ({ mediaType }: Part): string => (mediaType.split(';')[0] as string).trim().toLowerCase()

/** What a run starts with. A workflow takes data as it is, and an agent as JSON text. */
export function inputIn({ parts }: Message, agent: Servable): unknown {
  const isValue = !('model' in agent) && parts.length === 1 && parts[0]?.content?.$case === 'data'
  return isValue ? dataIn(parts)[0] : inputFor(agent, parts.map(toContentPart))
}

function toContentPart(part: Part): TextPart | MediaPart {
  const { content, filename } = part
  if (content?.$case === 'text') return { type: 'text', text: content.value }
  if (content?.$case === 'data') return { type: 'text', text: JSON.stringify(content.value) }
  const mediaType = typeOf(part) || undefined
  const type = (['image', 'audio', 'video'] as const).find((kind) => mediaType?.startsWith(`${kind}/`)) ?? 'document'
  const source = content?.$case === 'raw' ? { data: content.value.toString('base64') } : { url: content?.value }
  return { type, mediaType, name: filename || undefined, ...source }
}

/** What a reply to a task that needs input decides. Unless it names calls, it is about `first`, the one that was asked. */
export function decisionsIn({ parts }: Message, first: PendingCall, pending: PendingCall[]): ClientDecisions {
  if (parts.some(({ content }) => content?.$case === 'raw' || content?.$case === 'url')) {
    throw new ContentTypeNotSupportedError('A reply to a question takes text or data. Send a file as a new task.')
  }
  const [data] = dataIn(parts)
  const { decisions, answers, approved, reason } = Object(data)
  // A question's own answer may have a field named `answers` or `decisions`.
  const fields = Object(first.answerSchema?.properties)
  const isAnswer =
    ('answers' in fields || 'decisions' in fields) && !pending.some(({ id }) => id in { ...decisions, ...answers })
  if ((decisions || answers) && !isAnswer) return { decisions, answers }
  const text = textIn(parts)
  if (first.kind === 'answer') return { answers: { [first.id]: data ?? answerFromText(first, text) } }

  if (typeof approved === 'boolean') return { decisions: { [first.id]: { approved, reason } } }
  const word = text.trim().toLowerCase().replace(/[.!]$/, '')
  if (YES.includes(word) || NO.includes(word)) return { decisions: { [first.id]: { approved: YES.includes(word) } } }
  throw new RequestMalformedError(
    'The task waits for approval. Reply "yes" or "no", or with data: { approved, reason }.',
  )
}
