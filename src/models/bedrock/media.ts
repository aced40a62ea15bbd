import { mediaTypeOf } from '../../protocol/media-type.js'
import type { MediaPart } from '../../protocol/messages.js'
import type { Settings } from '../shared/base.js'
import { claudeVersion } from '../shared/families.js'
import { CLAUDE_MEDIA, type MediaRules } from '../shared/media.js'

const plain = (kind: string, formats: string): [string, string][] =>
  formats.split(' ').map((format) => [`${kind}/${format}`, format])

const PDF = 'application/pdf'
const DOCX = 'application/vnd.openxmlformats-officedocument.wordprocessingml.document'

/** Converse's name for each media type that it takes. */
const FORMATS = new Map([
  ...plain('image', 'png jpeg gif webp'),
  ...plain('audio', 'wav mp3 aac flac ogg opus mp4 webm'),
  ...plain('video', 'mp4 webm mpeg mov mkv'),
  ['audio/mpeg', 'mp3'],
  ['video/quicktime', 'mov'],
  ['video/x-matroska', 'mkv'],
  ['video/x-flv', 'flv'],
  ['video/x-ms-wmv', 'wmv'],
  ['video/3gpp', 'three_gp'],
  [PDF, 'pdf'],
  ['application/msword', 'doc'],
  [DOCX, 'docx'],
  ['application/vnd.ms-excel', 'xls'],
  ['application/vnd.openxmlformats-officedocument.spreadsheetml.sheet', 'xlsx'],
])

/** The format of some media, from their type or else from the extension in their URL. */
export function formatOf(part: MediaPart): string | undefined {
  const extension = part.url?.slice(part.url.lastIndexOf('.') + 1)
  const guessed = `${part.type === 'document' ? 'application' : part.type}/${extension}`
  return FORMATS.get(mediaTypeOf(part) || mediaTypeOf({ mediaType: guessed }))
}

const READERS: Partial<Record<MediaPart['type'], RegExp>> = {
  audio: /voxtral|omni/,
  video: /nova-(lite|pro|premier|2)|pegasus/,
}

/**
 * The media that a model on Bedrock reads. An image may have 3.75 MB, and a document 4.5 MB. Only the request's size
 * limits a PDF for Nova and for Claude 4 and later, or a DOCX file for Nova.
 */
export function bedrockMedia({ modelId, media }: Settings): MediaRules {
  const version = claudeVersion(modelId)
  const isNova = modelId.includes('nova')
  return {
    // Older Claude models count images and documents together.
    count: { image: 20, document: 5, video: 1, all: version > 0 && version < 4.5 ? 20 : undefined },
    size: {
      image: 5 * 2 ** 20,
      document: 6 * 2 ** 20,
      [PDF]: isNova || version >= 4 ? Infinity : undefined,
      [DOCX]: isNova ? Infinity : undefined,
    },
    requestSize: isNova ? 24e6 : 19.5e6,
    pixels: CLAUDE_MEDIA.pixels,
    accepts: (part) =>
      Boolean(media && (part.data || part.url?.startsWith('s3://')) && formatOf(part)) &&
      (READERS[part.type]?.test(modelId) ?? true),
  }
}
