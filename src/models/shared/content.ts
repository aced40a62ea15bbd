import type { JsonObject } from '../../protocol/json.js'
import { mediaTypeOf } from '../../protocol/media-type.js'
import type {
  ContentPart,
  MediaPart,
  TextPart,
  ToolCallPart,
  ToolMessage,
  UserMessage,
} from '../../protocol/messages.js'
import { textFromBase64 } from '../../support/bytes.js'
import { isRecord } from '../../support/objects.js'
import { fingerprint } from '../../support/text.js'

/** The images that every provider takes. */
export const COMMON_IMAGE = /^image\/(png|jpeg|gif|webp)$/
const TEXTUAL = /^text\/|[/+](json|xml|yaml|x-yaml|x-ndjson|javascript|sql|toml)$/

/** Whether a text has nothing but white space, which several providers refuse. */
export const isBlank = (text: string): boolean => !/\S/.test(text)

export const textPart = (text: string): TextPart => ({ type: 'text', text })

/** Whether this is a PDF or an image of a kind that every provider reads, as bytes or at a web address. */
export function isCommonMedia(part: MediaPart): boolean {
  const type = mediaTypeOf(part)
  if (!part.data && !/^https?:/i.test(part.url ?? '')) return false
  if (part.type === 'image') return !type || COMMON_IMAGE.test(type)
  return part.type === 'document' && (!type || type === 'application/pdf')
}

/** The address of some media: its own, or a `data:` URL. */
export const urlOf = (part: MediaPart): string =>
  part.data ? `data:${mediaTypeOf(part)};base64,${part.data}` : (part.url ?? '')

const labelOf = (part: MediaPart): string => [part.type, part.name, part.mediaType, part.url].filter(Boolean).join(', ')

/** Why a file of a kind that the model does not accept is left out. */
export const UNSUPPORTED = 'it cannot be sent to this model'

/** Whether a file can be sent as its text to a model that does not accept it as a file. */
export const isTextFile = (part: MediaPart): boolean => !!part.data && TEXTUAL.test(mediaTypeOf(part))

/** What the model reads in place of media that are not sent. */
export const mediaNote = (part: MediaPart, reason = UNSUPPORTED): TextPart =>
  textPart(`[Not shown, as ${reason}: ${labelOf(part)}]`)

function asText(part: MediaPart): TextPart {
  return isTextFile(part) ? textPart(`[${labelOf(part)}]\n${textFromBase64(part.data as string)}`) : mediaNote(part)
}

/**
 * Makes content valid for a provider: never empty, and with no blank text. Unsupported media become their text if they
 * are text files, and otherwise a note that tells the model what is missing.
 */
export function sendableContent(
  message: UserMessage | ToolMessage,
  accepts: (part: MediaPart) => boolean,
): ContentPart[] {
  const parts = message.content
    .filter((part) => part.type !== 'text' || !isBlank(part.text))
    .map((part) => (part.type === 'text' || accepts(part) ? part : asText(part)))
  return parts.length > 0 ? parts : [textPart(message.role === 'tool' ? '(no output)' : '(empty message)')]
}

/** The content as one string, or `undefined` if it holds media. */
export function plainText(parts: readonly ContentPart[]): string | undefined {
  return parts.every((part) => part.type === 'text') ? parts.map((part) => part.text).join('\n\n') : undefined
}

/** A call id that every provider accepts: the id itself if it is valid, otherwise a hash of it. */
export const legalId = (id: string, maxLength = 64): string =>
  id.length <= maxLength && /^[\w-]+$/.test(id) ? id : `call_${fingerprint(id)}`

/** A tool name that every provider accepts. Only a name that a model invented ever needs changing. */
export const legalName = (name: string): string => name.replace(/[^\w-]/g, '_').slice(0, 64) || 'unnamed'

/** A call's arguments as an object, the only form that every provider accepts in a history. */
export const objectInput = ({ input }: ToolCallPart): JsonObject => (isRecord(input) ? input : { value: input })
