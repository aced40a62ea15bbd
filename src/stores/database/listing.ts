import { AgentError } from '../../protocol/errors.js'
import type { SessionPage, SessionQuery, SessionState, SessionSummary } from '../../protocol/store.js'
import {
  type ListedSession,
  type ListingPlace,
  type ParsedQuery,
  pageOf,
  parseQuery,
  stateOf,
} from '../shared/session-query.js'
import type { Backend, Indexed, Stage, StoredSession } from './backend.js'

/** The stages in which a session with each state can be. */
const STAGES: Record<SessionState | 'any', Stage[]> = {
  any: ['idle', 'running', 'paused', 'mail'],
  idle: ['idle', 'mail'],
  paused: ['paused', 'mail'],
  running: ['running'],
  interrupted: ['running', 'mail'],
}

/** Larger ranges cost more to transfer than it costs the database to sort all the sessions with a prefix. */
const ROUNDS_BEFORE_SORTING = 2

const newestFirst = (a: ListingPlace, b: ListingPlace): number =>
  b.updatedAt - a.updatedAt || Number(b.key > a.key) - Number(b.key < a.key)

/**
 * Yields, in listing order, the index rows that may match a query.
 *
 * No index is ordered by both prefix and time. The index by id is quick when few sessions have the prefix, and the
 * index by time when many recent ones do. So both are read, in growing ranges, until one of them settles the page.
 */
async function* candidatesFor(
  backend: Backend,
  { prefix, state, limit: pageSize, after }: ParsedQuery,
): AsyncGenerator<Indexed[]> {
  const stages = STAGES[state ?? 'any']
  const mayMatch = (row: Indexed): boolean =>
    stages.includes(row.stage) &&
    (row.id.startsWith(prefix) || (row.isIdTruncated === true && prefix.startsWith(row.id))) &&
    (!after || newestFirst(after, row) < 0)

  for (let round = 0; ; round++) {
    const shouldSort = prefix && backend.sortWithPrefix && round >= ROUNDS_BEFORE_SORTING
    const limit = (pageSize + 1) * 4 ** (shouldSort ? round - ROUNDS_BEFORE_SORTING : round)
    if (prefix && !shouldSort) {
      const all = await backend.withPrefix(prefix, 4 * limit)
      if (all.length < 4 * limit) return yield all.filter(mayMatch).sort(newestFirst)
    }
    const ranges = shouldSort
      ? [(await backend.sortWithPrefix?.({ prefix, after, limit }, stages)) ?? []]
      : await Promise.all(stages.map((stage) => backend.recent({ stage, prefix, after, limit })))
    const rows = ranges.flat().sort(newestFirst).slice(0, limit)
    yield rows.filter(mayMatch)
    if (rows.length < limit) return
    after = rows.at(-1)
  }
}

/** `Store.sessions` on a backend's indexes. Each row is checked against its session, which may have changed since. */
export async function listSessions(
  backend: Backend,
  query: SessionQuery | undefined,
  summaryOf: (session: StoredSession) => Promise<SessionSummary>,
): Promise<SessionPage> {
  const parsed = parseQuery(query)
  const { prefix, limit, after } = parsed
  if (after && !(Number.isSafeInteger(after.updatedAt) && after.updatedAt > 0 && /^[0-9a-f]{32}$/.test(after.key))) {
    throw new AgentError('invalid_input', 'sessions(): that cursor is from another store. Start again with no cursor.')
  }
  const found = new Map<string, ListedSession>()
  for await (const candidates of candidatesFor(backend, parsed)) {
    while (candidates.length > 0 && found.size <= limit) {
      const rows = candidates.splice(0, limit + 1)
      const sessions = new Map((await backend.sessions(rows.map(({ key }) => key))).map((it) => [it.key, it]))
      for (const row of rows) {
        const { key, updatedAt } = row
        const session = sessions.get(key)
        // A reader may have no right to delete, and must still get its page.
        if (session?.entries === 0) await backend.finishDeletion?.(session).catch(() => {})
        if (!session?.entries || !session.id.startsWith(prefix) || found.has(key)) continue
        if (backend.isLeftover?.(row, session)) continue
        const { title, state: stored } = await summaryOf(session)
        const state = stateOf(stored, session.isHeld, session.hasMessage)
        if (state === (parsed.state ?? state)) found.set(key, { id: session.id, state, title, updatedAt, key })
      }
    }
    if (found.size > limit) break
  }
  const page = pageOf([...found.values()], limit)
  for (const session of page.sessions) session.updatedAt = Math.floor(session.updatedAt / 1000)
  return page
}
