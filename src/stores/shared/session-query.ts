import { AgentError } from '../../protocol/errors.js'
import { checkOptions, is, type Rules, rule } from '../../protocol/options.js'
import type { SessionPage, SessionQuery, SessionState, SessionSummary } from '../../protocol/store.js'
import { textFromBase64, toBase64 } from '../../support/bytes.js'
import { fingerprint } from '../../support/text.js'

/** A session's place in a listing. `key` is any text that the store uses to order sessions updated at the same time. */
export interface ListingPlace {
  updatedAt: number
  key: string
}

/** A valid `SessionQuery`, with its defaults filled in. */
export interface ParsedQuery {
  prefix: string
  state: SessionState | undefined
  limit: number
  /** The last session of the previous page. */
  after: ListingPlace | undefined
}

/** A row of a page, with the `key` of its place. */
export type ListedSession = SessionPage['sessions'][number] & ListingPlace

/** The summary of a session whose writer has not passed one. */
export const BLANK_SUMMARY: SessionSummary = { state: 'idle', title: '', pending: [] }

const STATES: unknown[] = ['idle', 'running', 'paused', 'interrupted']

const RULES: Rules<SessionQuery> = {
  prefix: is.string,
  state: rule('"idle", "running", "paused" or "interrupted"', (value) => STATES.includes(value)),
  limit: rule(
    'a whole number from 1 to 1000',
    (value) => typeof value === 'number' && Number.isInteger(value) && value >= 1 && value <= 1000,
  ),
  cursor: is.string,
}

/** Throws `invalid_input` for a bad query, or for a cursor that `pageOf` did not issue. */
export function parseQuery(query: SessionQuery = {}): ParsedQuery {
  checkOptions('sessions()', query, RULES, 'invalid_input')
  const { prefix = '', state, limit = 50, cursor } = query
  return { prefix, state, limit, after: cursor === undefined ? undefined : decodeCursor(cursor) }
}

/** Makes a page from sessions in listing order. Pass more than `limit` of them if another page follows. */
export function pageOf(found: readonly ListedSession[], limit: number): SessionPage {
  const sessions = found.slice(0, limit).map(({ id, state, title, updatedAt }) => ({ id, state, title, updatedAt }))
  return found.length > limit ? { sessions, cursor: encodeCursor(found[limit - 1] as ListedSession) } : { sessions }
}

/** The state that `Store.status` and `Store.sessions` report. */
export function stateOf(stored: SessionSummary['state'], isHeld: boolean, hasMessage: boolean): SessionState {
  return !isHeld && (stored === 'running' || hasMessage) ? 'interrupted' : stored
}

/** A cursor is safe in a URL. Its checksum detects mistakes; it is not a signature. */
function encodeCursor({ updatedAt, key }: ListingPlace): string {
  const json = JSON.stringify([updatedAt, key])
  const base64 = toBase64(new TextEncoder().encode(json))
  return `${base64.replaceAll('+', '-').replaceAll('/', '_').replaceAll('=', '')}.${fingerprint(json)}`
}

function decodeCursor(cursor: string): ListingPlace {
  try {
    const base64 = cursor.slice(0, cursor.indexOf('.')).replaceAll('-', '+').replaceAll('_', '/')
    const [updatedAt, key] = JSON.parse(textFromBase64(base64))
    const place = { updatedAt, key }
    if (Number.isFinite(updatedAt) && typeof key === 'string' && encodeCursor(place) === cursor) return place
  } catch {
    // Text that cannot be decoded gets the same error as a wrong checksum.
  }
  const fix = 'Pass the cursor of the previous page unchanged, or none for the first page.'
  throw new AgentError('invalid_input', `sessions(): this store did not issue that cursor. ${fix}`)
}
