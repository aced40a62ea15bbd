import { basename } from 'node:path'
import pLimit from 'p-limit'
import { plural, printable } from '../inspect/format.js'
import type { Store } from '../protocol/store.js'
import { backgroundPrefix } from '../runtime/internal-ids.js'
import { hasIndex } from '../runtime/reading.js'
import { messageOf } from '../support/text.js'
import { type Command, misuse } from './command.js'
import { Copier, ownerOf } from './copy-parts.js'
import { redact, storeAt } from './store-address.js'
import { unlistedFiles } from './unlisted-files.js'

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

/** Whether a session is that of a background sub-agent, in a conversation whose id starts with `prefix`. */
const isBackground = (id: string, prefix: string): boolean =>
  id.startsWith(backgroundPrefix(prefix).slice(0, -'":'.length))

/** The ids with the prefix, and their background sub-agents. Copying in this order keeps the order of `sessions()`. */
async function oldestFirst(store: Store, all: string[], prefix: string): Promise<string[]> {
  const ranks = new Map<string, number>()
  let cursor: string | undefined
  do {
    const page = hasIndex(store) ? await store.sessions({ prefix, limit: 1000, cursor }) : undefined
    for (const { id } of page?.sessions ?? []) ranks.set(id, ranks.size + 1)
    cursor = page?.cursor
  } while (cursor)
  const ids = all.filter((id) => id.startsWith(prefix) || isBackground(id, prefix))
  return ids.sort((a, b) => (ranks.get(b) ?? 0) - (ranks.get(a) ?? 0))
}

async function copyAll(copier: Copier, ids: string[]): Promise<Totals> {
  const totals: Totals = { copied: 0, replaced: 0, unchanged: 0, problems: [] }
  let failuresInARow = 0
  let previous: Promise<unknown> = Promise.resolve()
  const copyOne = (id: string): Promise<void> | undefined => {
    if (failuresInARow >= MAX_FAILURES_IN_A_ROW) return undefined
    const copying = copier.copy(id, previous).then(
      (outcome) => {
        failuresInARow = 0
        if (outcome === 'conflict') return void totals.problems.push({ id, message: CONFLICT })
        totals[outcome]++
      },
      (error) => {
        if (error?.code === 'store_failed') failuresInARow++
        totals.problems.push({ id, message: messageOf(error) })
      },
    )
    previous = previous.then(() => copying)
    return copying
  }
  const isPart = (id: string): boolean => ownerOf(id) !== undefined
  for (const group of [ids.filter(isPart), ids.filter((id) => !isPart(id))]) {
    await pLimit(SESSIONS_AT_ONCE).map(group, copyOne)
  }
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
    const fail = (role: string) => (error: unknown) => {
      throw misuse(`Cannot use the ${role}. ${redact(messageOf(error), source, destination)}`)
    }

    const all = await source.store.list().catch(fail('source'))
    const ids = await oldestFirst(source.store, all, prefix as string).catch(fail('source'))
    const unlisted = await unlistedFiles(source.store, all).catch(fail('source'))
    const count = ids.length + unlisted.length
    if (count === 0) throw misuse(`The source has no sessions${prefix ? ' with that prefix' : ''}.`)
    await destination.store.read('loopwright connection check').catch(fail('destination'))
    const plan = { source: source.store, destination: destination.store, overwrite: overwrite === true, waitMs }
    const existing = plan.overwrite ? await destination.store.list().catch(fail('destination')) : []
    const totals = await copyAll(new Copier(plan, ids, existing), ids)
    destination.close?.()

    const { copied, replaced, unchanged, problems } = totals
    for (const { path, message } of unlisted) problems.push({ id: basename(path), message })
    for (const problem of problems) problem.message = redact(problem.message, source, destination)
    const notCopied = count - copied - replaced - unchanged
    const counts = `${copied} copied, ${replaced} replaced, ${unchanged} already there, ${notCopied} not copied`
    const lines = problems.map(({ id, message }) => `✗ ${JSON.stringify(id)}: ${message}`)
    const text = printable([...lines, `${plural(count, 'session')}: ${counts}.`].join('\n'))
    return { text, json: { ...totals, notCopied }, troubled: notCopied > 0 }
  },
}
