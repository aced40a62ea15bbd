import { imageDimensionsFromData } from 'image-dimensions'
import { mediaKindOf, mediaTypeOf } from '../../protocol/media-type.js'
import { type ContentPart, isMedia, type MediaPart, type Message, textOf } from '../../protocol/messages.js'
import { bytesFromBase64, isBase64 } from '../../support/bytes.js'
import { memoize } from '../../support/memo.js'
import { isTextFile, mediaNote, UNSUPPORTED } from './content.js'
import { isAtMistral } from './families.js'
import { variantOf } from './variants.js'

/** What a provider takes in one request. Sizes are in base64 characters, which are the bytes on the wire. */
export interface MediaLimits {
  /** How many parts of each kind, and of `all` kinds together. */
  count?: Partial<Record<MediaPart['type'] | 'all', number>>
  /** The size of one part, by its media type or else by its kind. */
  size?: Partial<Record<MediaPart['type'] | `${string}/${string}`, number>>
  /** The size of all media and text together. */
  requestSize?: number
  /** The longest side of an image, in pixels, given how many images the request holds. */
  pixels?(images: number): number
}

/** Which media a model reads, and how much. */
export interface MediaRules extends MediaLimits {
  accepts(part: MediaPart): boolean
}

/** Claude's limits on Anthropic's API. The request size leaves 1 MB of the 32 for tools and syntax. */
export const CLAUDE_MEDIA: MediaLimits = {
  count: { image: 100 },
  size: { image: 5 * 2 ** 20 },
  requestSize: 31e6,
  pixels: (images) => (images > 20 ? 2000 : 8000),
}

/** The size in base64 of a file of so many bytes. */
const encoded = (bytes: number): number => Math.ceil(bytes / 3) * 4

const GEMINI_MEDIA: MediaLimits = {
  count: { image: 3000, video: 10 },
  size: { document: encoded(50e6) },
  requestSize: 99e6,
}

const OPENAI_MEDIA: MediaLimits = { count: { image: 500 }, size: { image: 26e6 }, requestSize: 49e6 }

/** Mistral's docs state both 10 MB and 20 MB for an image, and no size for a request. */
const MISTRAL_MEDIA: MediaLimits = {
  ...OPENAI_MEDIA,
  count: { image: 8 },
  size: { image: encoded(10e6) },
  pixels: () => 10_000,
}

/** The limits of a model's maker, which gateways pass on. Other models get OpenAI's. */
export function mediaLimitsFor(modelId: string): MediaLimits {
  if (modelId.includes('claude')) return CLAUDE_MEDIA
  if (modelId.includes('gemini')) return GEMINI_MEDIA
  return isAtMistral(modelId) ? MISTRAL_MEDIA : OPENAI_MEDIA
}

/** A part with the kind and the media type that its bytes show. */
const corrected = memoize((part: MediaPart): MediaPart => {
  const mediaType = mediaTypeOf(part)
  if (!mediaType) return part
  const type = mediaKindOf(mediaType)
  return type === part.type && mediaType === part.mediaType ? part : { ...part, type, mediaType }
})

const isUnreadableText = memoize((part: MediaPart): boolean => isTextFile(part) && !isBase64(part.data as string))

/** A JPEG states its size after its metadata, which can be long. */
const HEADER_CHARACTERS = 400_000

const longestSide = memoize((image: MediaPart): number => {
  try {
    const size = imageDimensionsFromData(bytesFromBase64(image.data?.slice(0, HEADER_CHARACTERS) ?? ''))
    return size ? Math.max(size.width, size.height) : 0
  } catch {
    // The provider decides about an image that cannot be read here.
    return 0
  }
})

/** Tracks what is left of a request's media limits. Parts are added newest first. */
class MediaAllowance {
  readonly #counts = { image: 0, document: 0, audio: 0, video: 0, all: 0 }
  readonly #limits: MediaLimits
  readonly #size: number
  #used = 0
  #longestSide = 0

  constructor(limits: MediaLimits, textSize: number) {
    this.#limits = limits
    this.#size = (limits.requestSize ?? Infinity) - textSize
  }

  /** Adds a part, or returns the reason why it cannot be sent. */
  take(part: MediaPart): string | undefined {
    const { count = {}, size: sizes = {}, pixels } = this.#limits
    const { type } = part
    const size = part.data?.length ?? 0
    const side = pixels && type === 'image' ? longestSide(part) : 0
    const largest = sizes[part.mediaType as `${string}/${string}`] ?? sizes[type] ?? Infinity
    if (size > Math.min(largest, this.#size) || side > (pixels?.(1) ?? 0)) return 'it is too large'

    const longest = Math.max(side, this.#longestSide)
    const counts = this.#counts
    this.#used += size
    const full =
      counts[type] >= (count[type] ?? Infinity) ||
      counts.all >= (count.all ?? Infinity) ||
      (type === 'image' && longest > (pixels?.(counts.image + 1) ?? 0))
    // Once the size limit is reached it stays reached. Otherwise an older part could be sent where a newer one was not.
    if (full) this.#used -= size
    if (full || (size > 0 && this.#used > this.#size)) return 'the request has no room for more media'
    counts[type]++
    counts.all++
    this.#longestSide = longest
    return undefined
  }
}

/**
 * Corrects media types and fits a history's media into one request. The oldest are replaced by a note first. Each file
 * that the model will not get is described in `omitted`, without its URL, which may hold a signature.
 */
export function fitMedia(messages: readonly Message[], rules: MediaRules, omitted: string[]): readonly Message[] {
  if (!messages.some(({ content }) => content.some(isMedia))) return messages
  const room = new MediaAllowance(
    rules,
    messages.reduce((size, { content }) => size + textOf(content).length, 0),
  )
  const fitted = [...messages]
  for (let index = messages.length - 1; index >= 0; index--) {
    const message = messages[index] as Message
    if (message.role === 'assistant' || !message.content.some(isMedia)) continue
    const parts = message.content.map((part) => (isMedia(part) ? corrected(part) : part))
    const reasons = parts
      .toReversed()
      .map((part) => {
        if (!isMedia(part)) return undefined
        if (isUnreadableText(part)) return 'its data is not valid base64'
        return rules.accepts(part) ? room.take(part) : undefined
      })
      .reverse()
    for (const [at, part] of parts.entries()) {
      if (!isMedia(part)) continue
      const reason = rules.accepts(part) || isTextFile(part) ? reasons[at] : UNSUPPORTED
      if (reason) omitted.push(`${part.name ?? part.mediaType ?? part.type}, as ${reason}`)
    }
    if (parts.every((part, at) => part === message.content[at] && !reasons[at])) continue
    fitted[index] = variantOf(message, `media ${reasons}`, () => ({
      content: parts.map((part, at): ContentPart => (reasons[at] ? mediaNote(part as MediaPart, reasons[at]) : part)),
    }))
  }
  return fitted
}
