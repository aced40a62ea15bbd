import { type ListTasksRequest, type ListTasksResponse, TaskState } from '@a2a-js/sdk'
import { RequestMalformedError } from '@a2a-js/sdk/errors'
import { z } from 'zod/v4'
import type { Caller } from '../../entries/http.js'
import type { SessionPage, Turn } from '../../index.js'
import { checkHistoryLength } from './incoming.js'
import { fromToken, stateOf, type TaskAddress, taskIdOf, taskOf, toToken } from './task-view.js'

// A store lists contexts by time, but a context's older tasks belong on later pages. So a page token holds both a cursor
// in that list, and the contexts before the cursor that still have tasks to show.

/** The first page reads this many contexts to count their tasks. With more, `totalSize` is a lower bound. */
const COUNTED_CONTEXTS = 500
const CONTEXTS_AT_ONCE = 25
/** A token goes in a URL. If its contexts would take more room, it gets an earlier cursor instead. */
const MAX_CARRIED_CHARS = 1_000

/** A task or a context. The list is sorted by time and then by id. */
const PLACE = z.object({ updatedAt: z.number(), id: z.string() })
type Place = z.infer<typeof PLACE>

const fits = (contexts: Place[]): boolean => JSON.stringify(contexts).length <= MAX_CARRIED_CHARS

const PAGE_TOKEN = z.object({
  /** The last task so far. */
  after: PLACE,
  cursor: z.string().optional(),
  unfinished: z.array(PLACE).refine(fits),
  /** A context that changes moves to the top of the store's list, with this time or a later one. */
  newest: z.number(),
  listed: z.int(),
  totalSize: z.int(),
})
type PageToken = z.infer<typeof PAGE_TOKEN>

type Row = Place & { address: TaskAddress; turn: Turn }

const newestFirst = (one: Place, other: Place): number =>
  other.updatedAt - one.updatedAt || Number(other.id > one.id) - Number(other.id < one.id)

/** One page of the caller's tasks, the most recently updated first. */
export async function listTasks(query: ListTasksRequest, caller: Caller): Promise<ListTasksResponse> {
  const { contextId, status, pageSize = 50, historyLength, includeArtifacts } = query
  const { since, token } = readQuery(query)
  /** Each context that was read, in that order, with the last of its tasks that no earlier page had. */
  const contexts = new Map<string, { context: Place; last?: Place }>()
  let found = token?.listed ?? 0
  let rows: Row[] = []
  const read = async ({ id, updatedAt }: Place): Promise<void> => {
    if (contexts.has(id)) return
    const entry: { context: Place; last?: Place } = { context: { id, updatedAt } }
    contexts.set(id, entry)
    for (const turn of await caller.session(id).conversation.turns()) {
      const { requestId } = turn.result
      if (!requestId || turn.updatedAt < since || (status && status !== stateOf(turn))) continue
      const address = { contextId: id, messageId: requestId }
      // No task may sort before its context, even if the store's clock is behind.
      const row = { id: taskIdOf(address), updatedAt: Math.min(turn.updatedAt, updatedAt), address, turn }
      if (token && newestFirst(token.after, row) >= 0) continue
      found++
      rows.push(row)
      if (!entry.last || newestFirst(entry.last, row) < 0) entry.last = { id: row.id, updatedAt: row.updatedAt }
    }
    // One more than fits shows that there is a next page.
    rows = rows.sort(newestFirst).slice(0, pageSize + 1)
  }

  let newest = token?.newest ?? 0
  if (contextId) await read({ id: contextId, updatedAt: Infinity })
  else if (token?.cursor) {
    for await (const { sessions } of batchesOf(caller)) {
      const changed = sessions.filter(({ updatedAt }) => updatedAt >= token.newest)
      newest = Math.max(newest, changed[0]?.updatedAt ?? 0)
      await Promise.all(changed.map(read))
      if (changed.length < sessions.length) break
    }
    await Promise.all(token.unfinished.map(read))
  }
  /** Where the next page could start, with the number of contexts that were read before it. */
  const starts = [{ cursor: token?.cursor, count: contexts.size }]
  for await (const { sessions, cursor } of contextId ? [] : batchesOf(caller, token?.cursor)) {
    newest = Math.max(newest, sessions[0]?.updatedAt ?? 0)
    await Promise.all(sessions.map(read))
    if (cursor) starts.push({ cursor, count: contexts.size })
    const oldest = sessions.at(-1)?.updatedAt ?? 0
    const isFinal = (rows[pageSize]?.updatedAt ?? -1) > oldest
    if (oldest < since || (isFinal && (token || contexts.size >= COUNTED_CONTEXTS))) break
  }

  const tasks = rows.slice(0, pageSize).map(({ address, turn }) => {
    const task = taskOf(address, turn, caller, historyLength)
    return includeArtifacts ? task : { ...task, artifacts: [] }
  })
  const totalSize = Math.max(found, token?.totalSize ?? 0)
  if (rows.length <= pageSize) return { tasks, pageSize, totalSize, nextPageToken: '' }

  const { id, updatedAt } = rows[pageSize - 1] as Row
  const after = { id, updatedAt }
  const next: PageToken = { after, unfinished: [], newest, listed: (token?.listed ?? 0) + pageSize, totalSize }
  const remaining = [...contexts.values()].map(({ context, last }) =>
    last && newestFirst(after, last) < 0 ? context : [],
  )
  for (const { cursor, count } of contextId ? [] : starts) {
    const unfinished = remaining.slice(0, count).flat()
    if (!fits(unfinished)) break
    Object.assign(next, { cursor, unfinished })
  }
  return { tasks, pageSize, totalSize, nextPageToken: toToken([next]) }
}

/** The caller's contexts from a cursor on, a few at a time. */
async function* batchesOf(caller: Caller, start?: string): AsyncGenerator<SessionPage> {
  let cursor = start
  do {
    const page = await caller.sessions({ limit: CONTEXTS_AT_ONCE, cursor })
    yield page
    cursor = page.cursor
  } while (cursor)
}

function readQuery(query: ListTasksRequest): { since: number; token?: PageToken } {
  const { pageSize = 50, pageToken, status, statusTimestampAfter } = query
  checkHistoryLength(query.historyLength)
  if (!(pageSize >= 1 && pageSize <= 100)) throw new RequestMalformedError('pageSize must be from 1 to 100.')
  if (status === TaskState.UNRECOGNIZED) {
    throw new RequestMalformedError('status must be a task state, such as TASK_STATE_WORKING.')
  }
  const since = statusTimestampAfter ? Date.parse(statusTimestampAfter) : 0
  if (Number.isNaN(since) || (statusTimestampAfter && !/^\d{4}-\d\d-\d\d/.test(statusTimestampAfter))) {
    throw new RequestMalformedError('statusTimestampAfter must be an ISO 8601 time.')
  }
  if (!pageToken) return { since }
  const { data: token } = PAGE_TOKEN.safeParse(fromToken(pageToken)[0])
  if (token) return { since, token }
  throw new RequestMalformedError('pageToken must be the nextPageToken of the previous page.')
}
