import { defined } from '../support/objects.js'

/** What the page shows. It is the query of its address, so links, reloads and the back button work. */
export interface Place {
  agent?: string
  /** `inbox`, `stats` or `compare`. Default: the chat. */
  view?: string
  session?: string
  /** The session that it is compared with. */
  other?: string
  /** The list of sessions. */
  state?: string
  prefix?: string
  cursor?: string
  /** The number of the last turn that is shown. */
  turns?: string
  /** The id of a run, and the first of its rows that is shown. */
  run?: string
  rows?: string
  /** The key of the selected step, and the first of its request's messages that is shown. */
  step?: string
  from?: string
}

/** Reads a query. */
export const placeOf = (query: string): Place =>
  Object.fromEntries([...new URLSearchParams(query)].filter(([name, value]) => value && name !== 'since'))

/** The address of a place with some changes. */
export const hrefOf = (place: Place, changes: Place = {}): string =>
  `?${new URLSearchParams(defined({ ...place, ...changes }) as Record<string, string>)}`

/** The same agent and list of sessions, with nothing selected. */
export const listOf = ({ agent, state, prefix, cursor }: Place): Place => ({ agent, state, prefix, cursor })

/** The range of one page of a list. It starts at `from`, and by default shows the end. */
export function pageOf(length: number, size: number, from?: string): [start: number, end: number] {
  const last = Math.max(0, length - size)
  const start = /^\d+$/.test(from ?? '') ? Math.min(last, Number(from)) : last
  return [start, Math.min(length, start + size)]
}
