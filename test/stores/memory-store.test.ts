import { Agent, budget, MemoryStore } from 'loopwright'
import { memory } from 'loopwright/memory'
import { ScriptedModel } from 'loopwright/testing'
import { afterEach, expect, test, vi } from 'vitest'
import { checkRandomListings, note, write } from './support/basics.js'

afterEach(() => vi.useRealTimers())

test('a session that grows without end leaves room for the others', async () => {
  const store = new MemoryStore({ maxBytes: 100_000 })
  const grow = async () => {
    for (;;) {
      store.admit('bob')
      await write(store, 'bob', note('x'.repeat(5000)))
    }
  }
  await expect(grow()).rejects.toMatchObject({ code: 'store_full', message: expect.stringContaining('This session') })
  expect((await store.read('bob')).entries).toHaveLength(10)
  expect(() => store.admit('ann')).not.toThrow()
})

test('a large value that is repeated counts once', async () => {
  const photo = note('p'.repeat(100_000))
  const { bytes } = await write(new MemoryStore(), 's', photo, photo, photo)
  expect(Math.round(bytes / 100_000)).toBe(1)
})

test('the ttl ignores changes of the wall clock', async () => {
  vi.useFakeTimers({ toFake: ['Date', 'performance'] })
  const store = new MemoryStore({ ttlMs: 1000 })
  await write(store, 's', note('a'))
  vi.setSystemTime(Date.now() + 3_600_000)
  expect(await store.list()).toEqual(['s'])
  vi.setSystemTime(0)
  vi.advanceTimersByTime(1000)
  expect(await store.list()).toEqual([])
})

test('pages agree with a plain list after any writes and deletions', () =>
  checkRandomListings(() => new MemoryStore(), { seed: 5, numRuns: 50 }))

test('the ttl deletes conversations, but no memory and no budget', async () => {
  vi.useFakeTimers({ toFake: ['performance'] })
  const store = new MemoryStore({ ttlMs: 1000 })
  const middleware = () =>
    [memory({ scope: () => 'ada', store }), budget({ maxTokens: 1e6, store, id: 'month' })] as const
  const [facts, limit] = middleware()
  await facts.add('ada', ['Is a vegetarian.'])
  const agent = new Agent({ model: new ScriptedModel(['Hello.']), store, middleware: [limit] })
  await agent.session('chat')('Hi')
  vi.advanceTimersByTime(1000)

  const [laterFacts, laterLimit] = middleware()
  expect(await agent.session('chat').history()).toEqual([])
  expect(await laterFacts.list('ada')).toHaveLength(1)
  expect((await laterLimit.refresh()).tokens).toBe(limit.spent.tokens)
})
