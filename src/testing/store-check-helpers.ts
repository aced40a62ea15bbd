import type { LogEntry } from '../protocol/entries.js'
import type { Lease, LogPosition, Store } from '../protocol/store.js'
import { canonicalJson } from '../support/objects.js'
import { excerpt } from '../support/text.js'

export const AWKWARD_TEXTS = [
  ...['../x', '/', '.', '..', 'a/b', 'a\\b', 'CON', '__proto__', 'user', 'User', ' user', 'user\n', '订单', '😀'],
  ...['\u00e9', 'e\u0301', 'a\0b', 'a\\u0000b', '\ud800', '\ud801', '\ufffd', '\u2028', `'"; --%_$1`],
  ...['x'.repeat(20_000), `${'x'.repeat(20_000)}y`],
]

export const note = (text: string): LogEntry => ({ type: 'noticed', at: 1_700_000_000_000, reason: 'repeating', text })
export const A = note('a')
export const B = note('b')
export const C = note('c')

export function same(what: string, actual: unknown, expected: unknown): void {
  const [got, wanted] = [canonicalJson(actual), canonicalJson(expected)]
  if (got !== wanted) throw new Error(`${what}: expected ${excerpt(wanted, 300)}, but got ${excerpt(got, 300)}`)
}

/** `resolved`, or the code with which a promise rejected. */
export const outcomeOf = (promise: Promise<unknown>): Promise<string> =>
  promise.then(
    () => 'resolved',
    (error) => (typeof error?.code === 'string' ? error.code : 'rejected'),
  )

export async function holding<Value>(opening: Promise<Lease>, use: (lease: Lease) => Promise<Value>): Promise<Value> {
  const lease = await opening
  return use(lease).finally(() => lease.release())
}

export const write = (store: Store, id: string, ...entries: LogEntry[]): Promise<LogPosition> =>
  holding(store.open(id), (lease) => lease.append(entries))

export const holds = async (store: Store, id: string, entries: LogEntry[]): Promise<void> =>
  same('the log', (await store.read(id)).entries, entries)

export async function isHeld(store: Store, id: string): Promise<boolean> {
  const patience = new AbortController()
  setTimeout(() => patience.abort(), 100)
  return (await outcomeOf(holding(store.open(id, { signal: patience.signal }), async () => {}))) !== 'resolved'
}
