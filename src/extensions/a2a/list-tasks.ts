import { type ListTasksRequest, type ListTasksResponse, TaskState } from '@a2a-js/sdk'
import { RequestMalformedError } from '@a2a-js/sdk/errors'
import type { Caller } from '../../entries/http.js'
import type { Turn } from '../../index.js'
import { checkHistoryLength } from './incoming.js'
import { fromToken, stateOf, type TaskAddress, taskIdOf, taskOf, toToken } from './task-view.js'

/** Past this many contexts, more are read only to fill the page, so `totalSize` becomes a lower bound. */
const COUNTED_CONTEXTS = 500
const CONTEXTS_AT_ONCE = 25

/** A place in the list, which is sorted by time and then by id. */
interface Place {
  updatedAt: number
  id: string
}

type Row = Place & { address: TaskAddress; turn: Turn }

const newestFirst = (one: Place, other: Place): number =>
  other.updatedAt - one.updatedAt || Number(other.id > one.id) - Number(other.id < one.id)

/** One page of the caller's tasks, the most recently updated first. */
export async function listTasks(query: ListTasksRequest, caller: Caller): Promise<ListTasksResponse> {
  const { contextId, status, pageSize = 50, historyLength, includeArtifacts } = query
  const { since, after } = readQuery(query)
  let totalSize = 0
  let rows: Row[] = []
  const read = async (id: string): Promise<void> => {
    for (const turn of await caller.session(id).conversation.turns()) {
      const { updatedAt, result } = turn
      if (!result.requestId || updatedAt < since || (status && status !== stateOf(turn))) continue
      totalSize++
      const address = { contextId: id, messageId: result.requestId }
      const row = { id: taskIdOf(address), updatedAt, address, turn }
      if (!after || newestFirst(after, row) < 0) rows.push(row)
    }
    // One more than fits shows that there is a next page.
    rows = rows.sort(newestFirst).slice(0, pageSize + 1)
  }

  if (contextId) await read(contextId)
  let cursor: string | undefined
  for (let contexts = 0, more = !contextId; more; contexts += CONTEXTS_AT_ONCE) {
    const page = await caller.sessions({ limit: CONTEXTS_AT_ONCE, cursor })
    await Promise.all(page.sessions.map(({ id }) => read(id)))
    cursor = page.cursor
    // No task is newer than its context.
    const oldest = page.sessions.at(-1)?.updatedAt ?? 0
    const isPageFinal = (rows[pageSize]?.updatedAt ?? -1) > oldest
    more = cursor !== undefined && oldest >= since && !(isPageFinal && contexts >= COUNTED_CONTEXTS)
  }

  const last = rows.length > pageSize ? rows[pageSize - 1] : undefined
  const tasks = rows.slice(0, pageSize).map(({ address, turn }) => {
    const task = taskOf(address, turn, caller, historyLength)
    return includeArtifacts ? task : { ...task, artifacts: [] }
  })
  return { tasks, pageSize, totalSize, nextPageToken: last ? toToken([last.updatedAt, last.id]) : '' }
}

function readQuery(query: ListTasksRequest): { since: number; after?: Place } {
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
  const [updatedAt, id] = fromToken(pageToken)
  if (typeof updatedAt === 'number' && typeof id === 'string') return { since, after: { updatedAt, id } }
  throw new RequestMalformedError('pageToken must be the nextPageToken of the previous page.')
}
