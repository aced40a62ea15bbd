import pLimit from 'p-limit'
import { plural, printable } from '../inspect/format.js'
import type { Store } from '../protocol/store.js'
import { messageOf } from '../support/text.js'
import { type Command, misuse } from './command.js'
import { type CopyPlan, copySession } from './copy-session.js'
import { storeAt } from './store-address.js'

/** Longer than a default lease, so that the leases of a copy that was killed have expired. */
const DEFAULT_WAIT_SECONDS = 15
const SESSIONS_AT_ONCE = 8
/** After this many failures in a row, the cause is taken to be the store and not the sessions. */
const MAX_FAILURES_IN_A_ROW = 25
const CONFLICT = 'The destination has a different history. Pass --overwrite to replace it.'

interface Totals {
  copied: number
  replaced: number
  unchanged: number
  problems: { id: string; message: string }[]
}

/** Copying in this order keeps the order in which the sessions are listed. */
async function oldestFirst(store: Store, prefix: string): Promise<string[]> {
  const ranks = new Map<string, number>()
  let cursor: string | undefined
  do {
    const page = await store.sessions?.({ prefix, limit: 1000, cursor })
    for (const { id } of page?.sessions ?? []) ranks.set(id, ranks.size + 1)
    cursor = page?.cursor
  } while (cursor)
  const ids = (await store.list()).filter((id) => id.startsWith(prefix))
  return ids.sort((a, b) => (ranks.get(b) ?? 0) - (ranks.get(a) ?? 0))
}

async function copyAll(plan: CopyPlan, ids: string[]): Promise<Totals> {
  const totals: Totals = { copied: 0, replaced: 0, unchanged: 0, problems: [] }
  let failuresInARow = 0
  let previous: Promise<unknown> = Promise.resolve()
  await pLimit(SESSIONS_AT_ONCE).map(ids, (id) => {
    if (failuresInARow >= MAX_FAILURES_IN_A_ROW) return undefined
    const copying = copySession(plan, id, previous).then(
      (outcome) => {
        failuresInARow = 0
        if (outcome === 'conflict') totals.problems.push({ id, message: CONFLICT })
        else totals[outcome]++
      },
      (error) => {
        if (error?.code === 'store_failed') failuresInARow++
        totals.problems.push({ id, message: messageOf(error) })
      },
    )
    previous = previous.then(() => copying)
    return copying
  })
  return totals
}

export const copy: Command = {
  usage: '<from> <to>',
  summary: 'Copy sessions from one store to another',
  takes: [2, 2],
  flags: {
    prefix: ['Copy only the sessions whose id starts with this', 'text'],
    overwrite: ['Replace sessions that have a different history in the destination'],
    wait: [`How long to wait for a session that is in use. Default: ${DEFAULT_WAIT_SECONDS}`, 'seconds'],
  },
  async run([from = '', to = ''], { prefix = '', overwrite = false, wait = DEFAULT_WAIT_SECONDS }) {
    const waitMs = Math.ceil(Number(wait) * 1000)
    if (!(waitMs > 0 && waitMs <= 86_400_000)) throw misuse('--wait must be a number of seconds above 0, up to 86400.')
    const source = await storeAt(from, 'source')
    const destination = await storeAt(to, 'destination')
    if (source.identity === destination.identity) throw misuse('The source and the destination are the same store.')
    const secrets = [...source.secrets, ...destination.secrets].filter(Boolean)
    const redact = (text: string): string => secrets.reduce((rest, secret) => rest.replaceAll(secret, '[hidden]'), text)
    const fail = (role: string) => (error: unknown) => {
      throw misuse(`Cannot use the ${role}. ${redact(messageOf(error))}`)
    }

    const ids = await oldestFirst(source.store, prefix as string).catch(fail('source'))
    if (ids.length === 0) throw misuse(`The source has no sessions${prefix ? ' with that prefix' : ''}.`)
    await destination.store.read('loopwright connection check').catch(fail('destination'))
    const plan = { source: source.store, destination: destination.store, overwrite: overwrite === true, waitMs }
    const totals = await copyAll(plan, ids)
    destination.close?.()

    const { copied, replaced, unchanged, problems } = totals
    for (const problem of problems) problem.message = redact(problem.message)
    const notCopied = ids.length - copied - replaced - unchanged
    const counts = `${copied} copied, ${replaced} replaced, ${unchanged} already there, ${notCopied} not copied`
    const lines = problems.map(({ id, message }) => `✗ ${JSON.stringify(id)}: ${message}`)
    const text = printable([...lines, `${plural(ids.length, 'session')}: ${counts}.`].join('\n'))
    return { text, json: { ...totals, notCopied }, troubled: notCopied > 0 }
  },
}
