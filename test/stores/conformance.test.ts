import { MemoryStore } from 'loopwright'
import { storeConformance } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'

describe('MemoryStore', () => {
  for (const { name, run } of storeConformance({ create: () => new MemoryStore() })) test(name, run)
})

/** A MemoryStore whose every call goes through `alter` first. */
function flawed(alter) {
  const store = new MemoryStore()
  return {
    list: () => store.list(),
    read: (...args) => store.read(...alter(...args)),
    open: (...args) => store.open(...alter(...args)),
  }
}

describe('a store with none of the optional members', () => {
  const create = () => flawed((id, { after, signal } = {}) => [id, { after, signal }])
  for (const { name, run } of storeConformance({ create })) test(name, run)
})

test('a field of the store that has the name of an optional member is not checked', async () => {
  const create = () => ({ ...flawed((id, options) => [id, options]), sessions: new Map(), status: 'connected' })
  for (const { run } of storeConformance({ create })) await run()
})

test.each([
  ['readsFromCheckpoints', true, 'a read can start at a checkpoint'],
  ['status', async () => undefined, 'status returns the latest summary'],
  ['sessions', async () => ({ sessions: [] }), 'a bad query is refused'],
  ['send', async () => {}, 'inbox items reach the holder once and in order, and stay until removed'],
  ['delete', async () => {}, 'delete waits for the lease, and removes the inbox too'],
])('the suite fails a store that only pretends to have %s', async (member, value, check) => {
  const create = () => ({ ...flawed((id) => [id]), [member]: value })
  const { run } = storeConformance({ create }).find(({ name }) => name === check)
  await expect(run()).rejects.toThrow(/expected .* but got/s)
})

test.each([
  ['folds case', (id, options) => [id.toLowerCase(), options], 'any string is a session of its own'],
  [
    'ignores positions',
    (id, { signal } = {}) => [id, { signal }],
    'a read after a position returns only what follows it',
  ],
])('the suite fails a store that %s', async (_, alter, check) => {
  const { run } = storeConformance({ create: () => flawed(alter) }).find(({ name }) => name === check)
  await expect(run()).rejects.toThrow(/expected .* but got/s)
})
