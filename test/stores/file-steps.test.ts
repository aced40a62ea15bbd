import * as fs from 'node:fs'
import { join } from 'node:path'
import { FileStore } from 'loopwright/file'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { note, scratchFolders, write } from './support/basics.js'
import { bundleChild } from './support/children.js'
import { SAMPLE_ID as id } from './support/every-entry.js'
import { expire } from './support/files.js'

const scratch = scratchFolders()
let bundle
let child
beforeAll(async () => {
  bundle = await bundleChild(join(import.meta.dirname, 'support/stepping-worker.ts'))
  child = await bundle.start({})
})
afterAll(async () => {
  await bundle.killAll()
  bundle.remove()
})

async function listed(store, state) {
  const [all, owned] = await Promise.all(['', 'Sample/'].map((prefix) => store.sessions({ state, prefix })))
  expect(owned).toEqual(all)
  return all.sessions.map((session) => session.id)
}

async function leaveTornFile(store, { inWrite }) {
  await write(store, id, note('first'))
  const home = `${store.pathOf(id)}.lock/1.elsewhere.old`
  fs.mkdirSync(home, { recursive: true })
  fs.writeFileSync(join(home, 'token.1.elsewhere.old'), inWrite ? '1' : '0')
  fs.appendFileSync(store.pathOf(id), '{"type":"noti')
  expire(store, id)
}

const STARTS = {
  'creates a session': () => {},
  'adds a turn': (store) => write(store, id, note('first')),
  'upgrades a version 1 file': (store) =>
    fs.copyFileSync(join(import.meta.dirname, 'samples/version-1.jsonl'), store.pathOf(id)),
  'removes a torn entry': (store) => leaveTornFile(store, { inWrite: false }),
  'takes over from a holder who is in a write': (store) => leaveTornFile(store, { inWrite: true }),
  'deletes a session': (store) => write(store, id, note('first')),
}

// While the child is stopped, the folder is exactly as a kill at that point would leave it.
test.each(Object.keys(STARTS))('a process that %s can stop at any call', { timeout: 300_000 }, async (name) => {
  const deletes = name.startsWith('deletes')
  for (let stopAt = 0; ; stopAt++) {
    const dir = scratch()
    const wake = join(dir, 'wake')
    const store = new FileStore({ dir, leaseMs: 600_000 })
    await STARTS[name](store)
    const before = (await store.read(id)).entries
    await store.sessions({})
    const stopped = child.noted('stopped').then(
      () => undefined,
      () => undefined,
    )
    const working = child.run('work', { dir, id, stopAt, wake, deletes })
    if (await Promise.race([stopped, working])) return expect(stopAt).toBeGreaterThan(10)

    expire(store, id)
    const { entries } = await store.read(id)
    const { state } = (await store.status(id)) ?? {}
    const at = `at call ${stopAt}`
    if (!deletes || entries.length > 0) expect(entries.slice(0, before.length), at).toEqual(before)
    expect(state === 'interrupted', at).toBe(entries.at(-1)?.text === 'running')
    expect(await listed(store, state), at).toEqual(state ? [id] : [])

    const taker = await store.open(id)
    expect(taker.entries, at).toEqual(entries)
    await taker.append([note('taker')], { state: 'paused', title: '', pending: [] })
    await taker.release()
    fs.writeFileSync(wake, '')
    const { acknowledged } = await working

    const after = (await store.read(id)).entries
    // A child that had not yet won the lease does all of its work afterwards. Any other does none of the rest.
    const startedOver = deletes ? after.length === 0 : acknowledged.length === 2 && entries.length === before.length
    const own = startedOver ? acknowledged.map(note) : []
    if (!(deletes && startedOver)) expect(after, at).toEqual([...entries, note('taker'), ...own])
    expect(
      after.map(({ text }) => text),
      at,
    ).toEqual(expect.arrayContaining(acknowledged))
    const expected = after.length > 0 ? [id] : []
    expect([await listed(store), await listed(store, (await store.status(id))?.state)], at).toEqual([
      expected,
      expected,
    ])
  }
})
