import type { JsonObject } from '../../protocol/json.js'
import type { InboxItem, LogPosition, SessionSummary } from '../../protocol/store.js'
import type { ListingPlace } from '../shared/session-query.js'

/** Identifies a session. `key` is the `digest` of `id`, which may be too long for an index or an object name. */
export interface SessionName {
  id: string
  key: string
}

/**
 * One attempt to acquire a session's lease. `holder` is unique to it, and becomes the `logId` of a log that it starts.
 */
export interface Claim extends SessionName {
  holder: string
  /** The session is about to be deleted, so damage must not prevent taking it. */
  isForDeletion?: boolean
}

/** A position, with what tells the entries before it from any others. */
export interface CheckedPosition extends LogPosition {
  /**
   * A running hash of those entries as JSON text, apart from any of version 1. A restored backup keeps its `logId`, and can
   * then grow to the same length with other entries.
   */
  checksum: number
}

/** The end of a stored log, and the version of its newest entries. */
export interface LogHead extends CheckedPosition {
  key: string
  version: number
}

/** All that is stored about a session apart from its entries. */
export interface StoredSession extends LogHead, SessionName {
  state: SessionSummary['state']
  /** Missing if no writer passed one. */
  summary?: SessionSummary
  isHeld: boolean
  hasMessage: boolean
  draft?: JsonObject
  /** In epoch microseconds, so that sessions written in the same millisecond keep their order. */
  updatedAt: number
}

/** What one `Lease.append` adds. */
export interface Addition {
  /** The end of the log once this is added. */
  end: CheckedPosition
  /** Each entry as JSON text. */
  lines: string[]
  /** The `seq` (counted from 1) of each checkpoint among them. */
  checkpoints: number[]
  /** Large values as JSON text, by name. The session may have some of them already. */
  values: Map<string, string>
  summary?: SessionSummary
  /** Without a `summary`: the state that the entries suggest. It applies only if the session has no summary. */
  likelyState?: SessionSummary['state']
}

/** Where to start reading: after `from` entries, or at the nth checkpoint from the end if there is one. */
export interface LogStart {
  from: number
  checkpoints?: number
}

/**
 * The index partition of a session that has entries: its stored state, or `mail` if it is not running and has a message
 * in its inbox. Unlike the reported state, it does not change when a lease expires.
 */
export type Stage = SessionSummary['state'] | 'mail'

/** A row of an index. It may be out of date. */
export interface Indexed extends ListingPlace {
  /** The session's id. An index may keep only the start of a long one, and then sets `isIdTruncated`. */
  id: string
  isIdTruncated?: boolean
  stage: Stage
}

/** A range of the index by time. */
export interface RecentQuery {
  stage: Stage
  /** The backend may leave out the sessions whose id does not start with this. */
  prefix: string
  after: ListingPlace | undefined
  limit: number
}

/**
 * The storage behind a `DatabaseStore`. Each write is atomic, and changes nothing if it is repeated, so that it can be
 * sent again when its response was lost. A write with a `Claim` does nothing once the lease has passed to another.
 */
export interface Backend<Head extends LogHead = LogHead> {
  /** Takes the lease, unless someone else holds it. */
  take(claim: Claim): Promise<{ head: Head; inbox: InboxItem[] } | undefined>
  /** Resolves once the addition is durable, or with false if the lease is lost. */
  append(claim: Claim, addition: Addition): Promise<boolean>
  /** Extends leases, and returns the claims that have lost theirs. */
  renew(claims: Claim[]): Promise<Claim[]>
  publish(claim: Claim, draft: JsonObject): Promise<void>
  removeItems(claim: Claim, ids: readonly string[]): Promise<void>
  /** Returns false if the lease is lost. */
  delete(claim: Claim): Promise<boolean>
  release(claim: Claim): Promise<void>
  send(session: SessionName, item: InboxItem): Promise<void>
  inboxes(keys: string[]): Promise<Map<string, InboxItem[]>>

  session(key: string): Promise<(Head & StoredSession) | undefined>
  /** The sessions with these keys, in any order. Those that are missing or unreadable are left out. */
  sessions(keys: string[]): Promise<(Head & StoredSession)[]>
  /** The entries up to `head` as JSON text, and the number of entries before the first of them. */
  lines(head: Head, start: LogStart): Promise<{ from: number; lines: string[] }>
  /** Large values as JSON text. Missing ones are left out. */
  values(head: Head, names: string[]): Promise<Map<string, string>>
  /** Caches a summary that was computed from the log, for as long as the log ends at `head`. */
  cacheSummary?(head: Head, summary: SessionSummary): Promise<void>

  /** For an index that is not updated atomically: whether a row was left behind by a crash. */
  isLeftover?(row: Indexed, session: StoredSession): boolean
  /** For a deletion that is not atomic: removes what is left of a session that has a row but no entries. */
  finishDeletion?(session: StoredSession): Promise<void>
  /** The ids of all sessions that have entries. */
  ids(): Promise<string[]>
  /** Up to `limit` sessions, in descending order of `updatedAt` and then `key`. */
  recent(query: RecentQuery): Promise<Indexed[]>
  /** Up to `limit` sessions whose id starts with `prefix`, in any order. */
  withPrefix(prefix: string, limit: number): Promise<Indexed[]>
  /** Like `recent`, but it finds the sessions by sorting all those with the prefix where they are stored. */
  sortWithPrefix?(query: Omit<RecentQuery, 'stage'>, stages: Stage[]): Promise<Indexed[]>
}
