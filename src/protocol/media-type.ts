import type { MediaPart } from './messages.js'

/** The first bytes of each format, read as Latin-1. */
const SIGNATURES: readonly [mediaType: string, start: RegExp][] = [
  ['image/png', /^\x89PNG/],
  ['image/jpeg', /^\xff\xd8\xff/],
  ['image/gif', /^GIF8[79]a/],
  ['image/webp', /^RIFF.{4}WEBP/s],
  ['image/heic', /^.{4}ftyp(hei[cx]|mif1)/s],
  ['image/avif', /^.{4}ftypavi[fs]/s],
  ['image/tiff', /^(II\*\0|MM\0\*)/],
  ['image/bmp', /^BM.{4}\0{4}/s],
  ['image/svg+xml', /^<svg[\s>/]/],
  ['text/html', /^\s{0,9}<(!doctype html|html[\s>])/i],
  ['application/pdf', /^%PDF-/],
  ['audio/wav', /^RIFF.{4}WAVE/s],
  ['audio/mpeg', /^(ID3[^ -~]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])/],
  ['audio/flac', /^fLaC/],
  ['audio/ogg', /^OggS/],
  ['audio/mp4', /^.{4}ftypM4A/s],
  ['video/quicktime', /^.{4}ftypqt/s],
  ['video/mp4', /^.{4}ftyp/s],
  ['video/webm', /^.E\xdf\xa3/s],
]

/** Containers hold audio or video alike, so the caller's label says more than their first bytes. */
const CONTAINER = /^(video\/|audio\/ogg)/

const ALIASES = new Map([
  ['image/jpg', 'image/jpeg'],
  ['audio/mp3', 'audio/mpeg'],
  ['audio/x-wav', 'audio/wav'],
  ['audio/wave', 'audio/wav'],
  ['audio/x-m4a', 'audio/mp4'],
])

function sniff(base64: string): string | undefined {
  const head = base64.slice(0, 48).replace(/[^A-Za-z\d+/]/g, '')
  const bytes = atob(head.slice(0, head.length - (head.length % 4)))
  return SIGNATURES.find(([, start]) => start.test(bytes))?.[0]
}

/** The media type that the bytes show, else the declared one in its standard spelling. Empty if there is neither. */
export function mediaTypeOf({ mediaType = '', data }: Pick<MediaPart, 'mediaType' | 'data'>): string {
  const bare = (mediaType.split(';', 1)[0] as string).trim().toLowerCase()
  const declared = ALIASES.get(bare) ?? bare
  const found = data && sniff(data)
  return !found || (CONTAINER.test(found) && /^(audio|video)\//.test(declared)) ? declared : found
}

/** The kind of part that holds a media type. */
export function mediaKindOf(mediaType: string): MediaPart['type'] {
  return (['image', 'audio', 'video'] as const).find((kind) => mediaType.startsWith(`${kind}/`)) ?? 'document'
}
