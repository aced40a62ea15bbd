import type { ListingPlace } from '../shared/session-query.js'
import type { Indexed, Stage } from './backend.js'

/** An id as it is inside a JSON string. SQL text can hold neither NUL nor an unpaired surrogate. */
export const escapeId = (id: string): string => JSON.stringify(id).slice(1, -1)

export const unescapeId = (text: string): string => JSON.parse(`"${text}"`)

/**
 * Matches the scope of an escaped id: its start, through the first `/` or `:`. Sessions are also indexed by scope and
 * time, so that a prefix such as `tenant/` never visits the sessions of another tenant.
 */
export const SCOPE_PATTERN = '^[^/:]{0,200}[/:]'
const SCOPE = new RegExp(SCOPE_PATTERN)

export const scopeOf = (idOrPrefix: string): string | undefined => SCOPE.exec(escapeId(idOrPrefix))?.[0]

/** The highest code point. Every id that starts with a prefix sorts before the prefix followed by two of these. */
const LAST = '\u{10ffff}'

/** A range, in byte order, of the escaped ids that start with a prefix. Ids are truncated to `maxLength` characters. */
export function prefixRange(prefix: string, maxLength = Infinity): [low: string, high: string] {
  // Half of a surrogate pair is escaped, and the whole pair is not.
  const low = [...escapeId(prefix.replace(/[\ud800-\udbff]$/, ''))].slice(0, maxLength).join('')
  return [low, low + LAST + LAST]
}

/** A place that is before every session in a listing. */
export const END_OF_TIME: ListingPlace = { updatedAt: Number.MAX_SAFE_INTEGER, key: 'f'.repeat(32) }

/** The columns that a listing reads from an index. */
export interface IndexRow {
  key: string
  session_id: string
  stage: Stage
  updated: string | number
}

export const indexedOf = ({ key, session_id, stage, updated }: IndexRow): Indexed => ({
  key,
  id: unescapeId(session_id),
  stage,
  updatedAt: Number(updated),
})
