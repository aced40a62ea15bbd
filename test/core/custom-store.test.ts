// A store with only the three required methods.
import { MemoryStore } from 'loopwright'
import { expect, it } from 'vitest'
import { setup } from './helpers.js'

function plainStore(inner = new MemoryStore()) {
  return { open: (id, options) => inner.open(id, options), read: (id) => inner.read(id), list: () => inner.list() }
}
const idsOf = async (agent) => (await agent.sessions()).sessions.map(({ id }) => id).sort()

it('may have a field named sessions', async () => {
  const { agent } = setup(() => 'Hello.', { store: { ...plainStore(), sessions: new Map() } })
  for (const id of ['a', 'b']) await agent.session(id)('Hi.')
  await agent.session('a').clear()
  expect(await idsOf(agent)).toEqual(['b'])
})

it('lists the other sessions if one is damaged', async () => {
  const store = plainStore()
  const { agent } = setup(() => 'Hello.', { store })
  await agent.session('whole')('Hi.')
  const lease = await store.open('damaged', {})
  const orphan = { type: 'toolStarted', at: 1, task: '7', callId: 'a', safe: true } as const
  await lease.append([orphan], { state: 'idle', title: '', pending: [] })
  await lease.release()
  expect(await idsOf(agent)).toEqual(['whole'])
})
