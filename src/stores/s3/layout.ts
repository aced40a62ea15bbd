import type { CheckedPosition, Indexed, SessionName, Stage } from '../database/backend.js'
import type { ListingPlace } from '../shared/session-query.js'

/** One version of a session's two index objects. They are empty, and their names carry the data. */
export interface Listing {
  stage: Stage
  updatedAt: number
  /** The revision of the head that it was written for. */
  revision: number
  /** Tells apart the listings of writers that race for one revision. */
  nonce: string
}

type Bound = Pick<CheckedPosition, 'entries' | 'checksum'>

/** The entries between two positions. The checksums link a segment to the one before it. */
export interface Segment {
  from: Bound
  to: Bound
}

/** A name has at most 1,024 bytes, and each UTF-16 unit of an id takes up to five. */
const INDEXED_ID_CHARS = 120

/** Keeps ids readable and safe in a name. The code of a prefix is a prefix of the code. */
const encodeId = (id: string): string =>
  id.slice(0, INDEXED_ID_CHARS).replace(/[^\w-]/g, (char) => `!${char.charCodeAt(0).toString(16).padStart(4, '0')}`)

const decodeId = (code: string): string =>
  code.replace(/!(.{4})/g, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)))

const pad = (number: number): string => `${number}`.padStart(16, '0')

/** S3 lists in ascending order only, so the index by time holds the complements of the time and the key. */
function newestFirst({ updatedAt, key }: ListingPlace): string {
  const complement = key.replace(/./g, (digit) => (15 - Number.parseInt(digit, 16)).toString(16))
  return `${pad(Number.MAX_SAFE_INTEGER - updatedAt)}${complement}`
}

/** The names of the store's objects, below its prefix. */
export const paths = {
  /** The session's record on the first line, and its newest entries on the others. */
  head: (key: string): string => `sessions/${key}`,
  logs: (key: string): string => `logs/${key}/`,
  segments: (key: string, logId: string): string => `logs/${key}/${logId}/entries/`,
  /** Segments sort by their end. */
  segmentsFrom: (key: string, logId: string, end: number): string => `${paths.segments(key, logId)}${pad(end)}`,
  segment: (key: string, logId: string, { from, to }: Segment): string =>
    [paths.segmentsFrom(key, logId, to.entries), to.checksum, from.entries, from.checksum].join('-'),
  value: (key: string, logId: string, name: string): string => `logs/${key}/${logId}/values/${name}`,
  byId: (prefix: string): string => `by-id/${encodeId(prefix)}`,
  /** The start of one session's names in the index by id. */
  byIdOf: ({ id, key }: SessionName): string => `${paths.byId(id)}.${key}.`,
  byTime: (stage: Stage, after?: ListingPlace): string => `by-time/${stage}/${after ? `${newestFirst(after)}~` : ''}`,
}

/** How the names of heads and of listings end. */
export const HEAD_NAME = /\/[0-9a-f]{32}$/
export const LISTING_NAME = /\.[0-9a-f]{32}\.[a-z]{1,10}\.\d{1,20}\.\d{1,20}\.[0-9a-f]{8}$/

/** The lines of an object. It may have been repaired in an editor, which can add a byte order mark and line breaks. */
export const linesOf = (text = ''): string[] => text.split('\n').flatMap((line) => line.trim() || [])

export function parseSegment(path: string): Segment {
  const fields = path.slice(path.lastIndexOf('/') + 1).split('-')
  const boundAt = (index: number): Bound => ({ entries: Number(fields[index]), checksum: Number(fields[index + 1]) })
  return { to: boundAt(0), from: boundAt(2) }
}

/** The names of a listing's two objects. They end with the same fields. */
export function listingPaths({ id, key }: SessionName, listing: Listing): [byId: string, byTime: string] {
  const { stage, updatedAt, revision, nonce } = listing
  const fields = [encodeId(id), key, stage, updatedAt, revision, nonce].join('.')
  return [`by-id/${fields}`, `${paths.byTime(stage)}${newestFirst({ updatedAt, key })}.${fields}`]
}

export function parseListing(path: string): Listing & Indexed {
  const fields = path.slice(path.lastIndexOf('/') + 1).split('.')
  const [code = '', key = '', stage, updatedAt, revision, nonce = ''] = fields.slice(-6)
  const id = decodeId(code)
  const listing = { stage: stage as Stage, updatedAt: Number(updatedAt), revision: Number(revision), nonce }
  return { ...listing, id, isIdTruncated: id.length === INDEXED_ID_CHARS, key }
}
