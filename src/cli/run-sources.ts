import { SessionLog } from '../log/session-log.js'
import type { RunResult } from '../protocol/result.js'
import { messageOf } from '../support/text.js'
import { misuse } from './command.js'
import { type Branches, filesIn, runsIn, runsOfLog } from './files.js'
import { isStoreAddress, type NamedStore, redact, storeAt } from './store-address.js'
import { unlistedFiles } from './unlisted-files.js'

/** A file, or a session in a store. */
export interface RunSource {
  name: string
  /** Reads its runs as they are iterated. */
  runs(): AsyncIterable<RunResult>
}

/** What a message may call an argument. The address of a store may hold a password. */
export const labelOf = (given: string): string => (isStoreAddress(given) ? 'the store' : given)

async function* runsOfSession(source: NamedStore, id: string, branches?: Branches): AsyncIterable<RunResult> {
  try {
    const { entries } = await source.store.read(id)
    yield* runsOfLog(new SessionLog().load(entries), id, branches)
  } catch (cause) {
    throw misuse(`Cannot read the session ${JSON.stringify(id)}. ${redact(messageOf(cause), source)}`)
  }
}

/** One file, or one session of the store at an address. */
export async function sourceAt(given: string, session: string | undefined): Promise<RunSource> {
  if (!isStoreAddress(given)) {
    if (session === undefined) return { name: given, runs: () => runsIn(given) }
    throw misuse('--session needs the address of a store, such as file:<folder> or sqlite:<file>.')
  }
  if (!session) throw misuse('Name one session of the store with --session <id>.')
  const source = await storeAt(given, 'store')
  return { name: `The session ${JSON.stringify(session)}`, runs: () => runsOfSession(source, session) }
}

/** The files at a path, or the sessions of the store at an address. Runs that were rewound were paid for, so they count. */
export async function* sourcesAt(given: string): AsyncIterable<RunSource> {
  if (!isStoreAddress(given)) {
    for await (const name of filesIn(given)) yield { name, runs: () => runsIn(name, 'all') }
    return
  }
  const source = await storeAt(given, 'store')
  const ids = await source.store.list().catch((cause) => {
    throw misuse(`Cannot read the store. ${redact(messageOf(cause), source)}`)
  })
  for (const name of ids) yield { name, runs: () => runsOfSession(source, name, 'all') }
  for (const { path } of await unlistedFiles(source.store, ids)) yield { name: path, runs: () => runsIn(path, 'all') }
}
