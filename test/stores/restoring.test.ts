import { cpSync, rmSync, truncateSync } from 'node:fs'
import { basename, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { FileStore } from 'loopwright/file'
import { SqliteStore } from 'loopwright/sqlite'
import { expect, test } from 'vitest'
import { note, scratchFolders, write } from './support/basics.js'
import { checkRestoredLog } from './support/restored-log.js'
import { approvalOf, shopAgent } from './support/shop.js'

const scratch = scratchFolders()
/** A change that comes at once after the store's own write is taken to be that write. */
const aMomentLater = () => sleep(200)
const listed = async (agent, state?) => (await agent.sessions({ state })).sessions.map(({ id }) => id).sort()

test.each([1, 2])('SQLite: a process forgets what a restored backup lacks, after %i turns elsewhere', (turns) => {
  const [path, backup] = [join(scratch(), 'sessions.db'), join(scratch(), 'backup.db')]
  const store = new SqliteStore({ path })
  const copy = (from, to) => {
    store.close()
    cpSync(from, to)
  }
  const [backUp, restore] = [() => copy(path, backup), () => copy(backup, path)]
  return checkRestoredLog({ store, other: new SqliteStore({ path }), backUp, restore, turns })
})

test.each([1, 2])('files: a process forgets what a restored backup lacks, after %i turns elsewhere', (turns) => {
  const [dir, backup] = [scratch(), join(scratch(), 'backup')]
  const [store, other] = [new FileStore({ dir }), new FileStore({ dir })]
  const [backUp, restore] = [() => cpSync(store.pathOf('s'), backup), () => cpSync(backup, store.pathOf('s'))]
  return checkRestoredLog({ store, other, backUp, restore, turns })
})

test('files: a position within a lost turn is not continued in another turn that ends the same way', async () => {
  const store = new FileStore({ dir: scratch() })
  async function begin(runId) {
    const lease = await store.open('s')
    const entries = [
      { type: 'turnStarted', at: 1, task: '1', runId, input: [] },
      { type: 'toolFinished', at: 1, task: '1', callId: 'a', status: 'ok', output: 'long '.repeat(100) },
    ]
    return lease.append(entries, { state: 'running', title: '', pending: [] }).finally(lease.release)
  }
  const { bytes } = await write(store, 's', note('saved'))
  const after = await begin('lost')
  expect((await store.read('s', { after })).continues).toBe(true)
  truncateSync(store.pathOf('s'), bytes)
  expect((await begin('kept')).bytes).toBe(after.bytes)
  expect((await store.read('s', { after })).continues).toBe(false)
})

test('session files that were restored are listed in their own states after a restart', async () => {
  const [dir, backup] = [scratch(), scratch()]
  const start = () => shopAgent({ store: new FileStore({ dir: join(dir, 'sessions') }), dir })
  const agent = start()
  const paused = await agent.session('ann/paused')('refund_large A')
  await agent.session('ann/cleared')('thanks')
  const paths = ['ann/paused', 'ann/cleared'].map((id) => agent.store.pathOf(id))
  for (const path of paths) cpSync(path, join(backup, basename(path)), { preserveTimestamps: true })
  await agent.session('ann/paused').resume({ decisions: approvalOf(paused) })
  await agent.session('ann/cleared').clear()
  expect(await listed(start(), 'idle')).toEqual(['ann/paused'])

  await aMomentLater()
  for (const path of paths) cpSync(join(backup, basename(path)), path, { preserveTimestamps: true })
  expect([await listed(start(), 'paused'), await listed(start(), 'idle')]).toEqual([['ann/paused'], ['ann/cleared']])
})

test('a backup of a folder that was in use lists every session', async () => {
  const dir = scratch()
  const [live, backup] = [join(dir, 'live'), join(dir, 'backup')]
  const agent = shopAgent({ store: new FileStore({ dir: live }), dir })
  await agent.session('first')('thanks')
  cpSync(join(live, '.index'), join(dir, 'index'), { recursive: true })
  await agent.session('first')('refund_large A')
  await agent.session('second')('refund_large B')
  await aMomentLater()
  cpSync(live, backup, { recursive: true })
  rmSync(join(backup, '.index'), { recursive: true })
  cpSync(join(dir, 'index'), join(backup, '.index'), { recursive: true })
  expect(await listed(new FileStore({ dir: backup }), 'paused')).toEqual(['first', 'second'])
})
