import { isBase64, isBytes, toBase64 } from '../support/bytes.js'
import { isRecord } from '../support/objects.js'
import { AgentError } from './errors.js'
import { mediaTypeOf } from './media-type.js'
import type { ContentPart, MediaPart } from './messages.js'
import { describeValue } from './options.js'

/** The most that one message may hold. */
export interface ContentLimits {
  parts: number
  /** Of all its text together. */
  characters: number
  /** Of all its media together. */
  mediaBytes: number
}

/** More than any model takes in one request. */
const INPUT_LIMITS: ContentLimits = { parts: 1000, characters: 10_000_000, mediaBytes: 100_000_000 }

/** For a tool's result, which must be recorded whatever its size. */
export const NO_LIMITS: ContentLimits = { parts: Infinity, characters: Infinity, mediaBytes: Infinity }

/** Marks input, decisions or answers as a chat user's. Its value tests whether a pending call is that user's to decide. */
export const USER_DECIDES: unique symbol = Symbol.for('loopwright.userDecides')

/** The `type` of each kind of media part. */
export const MEDIA_KINDS: readonly unknown[] = ['image', 'document', 'audio', 'video']
const MAX_LABEL_CHARACTERS = 1000
const MAX_URL_CHARACTERS = 16_384
const NOT_BASE64 = /[^A-Za-z0-9+/=]/

const refuse = (problem: string): AgentError => new AgentError('invalid_input', problem)

/** Validates the content that a caller or a tool passed, and returns it in its stored form. */
export function toContent(input: unknown, limits: ContentLimits = INPUT_LIMITS): ContentPart[] {
  const parts = typeof input === 'string' ? [{ type: 'text', text: input }] : input
  if (!Array.isArray(parts)) {
    throw refuse(`The input must be a string or a list of parts, but it is ${describeValue(input)}.`)
  }
  checkSize(parts, limits)
  return parts.map(toPart)
}

/** Reads lengths only, so that oversized input is refused before any of it is copied. */
function checkSize(parts: readonly unknown[], limits: ContentLimits): void {
  const check = (size: number, limit: number, unit: string): void => {
    if (size <= limit) return
    const [has, most] = [size, limit].map((count) => Math.ceil(count).toLocaleString('en'))
    throw refuse(`The input has ${has} ${unit}, and the limit is ${most}. Send less in one message.`)
  }
  check(parts.length, limits.parts, 'parts')
  let characters = 0
  let mediaBytes = 0
  for (const part of parts) {
    if (!isRecord(part)) continue
    const source = part.data ?? part.url
    if (typeof part.text === 'string') characters += part.text.length
    if (source) mediaBytes += isBytes(source) ? source.byteLength : String(source).length * 0.75
  }
  check(characters, limits.characters, 'characters of text')
  check(mediaBytes, limits.mediaBytes, 'bytes of media')
}

function toPart(part: unknown, index: number): ContentPart {
  if (isRecord(part)) {
    if (part.type === 'text' && typeof part.text === 'string') return { type: 'text', text: part.text }
    if (MEDIA_KINDS.includes(part.type)) return toMedia(part.type as MediaPart['type'], part, index)
  }
  throw refuse(
    `Part ${index} must be { type: 'text', text }, or { type: 'image' | 'document' | 'audio' | 'video' } with data ` +
      'and mediaType or a url. To start from earlier messages, use the messages option.',
  )
}

/** The start of a base64 `data:` URL, up to and including its comma. Empty for anything else. */
function dataUrlHeader(source: unknown): string {
  if (typeof source !== 'string' || !source.startsWith('data:')) return ''
  const header = source.slice(0, source.slice(0, MAX_LABEL_CHARACTERS).indexOf(',') + 1)
  return header.endsWith(';base64,') ? header : ''
}

function toMedia(type: MediaPart['type'], part: Record<string, unknown>, index: number): MediaPart {
  const media: MediaPart = { type }
  for (const field of ['mediaType', 'name'] as const) {
    const label = part[field]
    if (typeof label !== 'string') continue
    if (label.length > MAX_LABEL_CHARACTERS) {
      throw refuse(`The ${field} of part ${index} is longer than ${MAX_LABEL_CHARACTERS} characters. Shorten it.`)
    }
    media[field] = field === 'name' ? label : label.toLowerCase()
  }

  const source = part.data ?? (part.url === undefined ? undefined : String(part.url))
  const header = dataUrlHeader(source)
  if (part.data === undefined && typeof source === 'string' && !header) return { ...media, url: toUrl(source, index) }

  let data = ''
  if (isBytes(source)) data = toBase64(source)
  else if (typeof source === 'string') data = source.slice(header.length).replace(/[\r\n]/g, '')
  // The library decodes a text file itself, so no provider would refuse its padding.
  const isValid = (): boolean => (type === 'document' ? isBase64(data) : !NOT_BASE64.test(data))
  if (!data || (typeof source === 'string' && !isValid())) {
    throw refuse(`The ${type} in part ${index} needs data (bytes, base64 or a data: URL, and not empty) or a url.`)
  }
  media.mediaType ||= mediaTypeOf({ mediaType: header.slice('data:'.length), data })
  if (!media.mediaType) {
    throw refuse(`The ${type} in part ${index} needs a mediaType, such as image/png or application/pdf.`)
  }
  // The stored fingerprint of a request depends on the order of these fields.
  return { ...media, data }
}

function toUrl(url: string, index: number): string {
  if (!/^(https?|s3|gs):\/\//i.test(url)) {
    throw refuse(
      `The url of part ${index} must start with https://, http://, s3:// or gs://. For a file, pass its bytes as data.`,
    )
  }
  if (url.length <= MAX_URL_CHARACTERS) return url
  throw refuse(`The url of part ${index} is longer than ${MAX_URL_CHARACTERS} characters. Pass its bytes as data.`)
}
