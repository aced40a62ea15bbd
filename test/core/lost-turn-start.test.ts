import { MemoryStore, textOf } from 'loopwright'
import { expect, it } from 'vitest'
import { approve, calls, counting, crashedCopy, promptOf, setup } from './helpers.js'

it('a checkpoint ends a provisional compaction, also if a crash has lost the turn after it', async () => {
  const pay = counting('pay', undefined, { needsApproval: true })
  const script = ({ messages }) => (textOf(messages.at(-1).content).startsWith('Pay') ? calls('pay') : 'OK.')
  const down = { name: 'down', compact: () => Promise.reject(new Error('The summarizer is down.')) }
  const open = (store, context, contextWindow) =>
    setup(script, { name: 'a', store, tools: [pay], context }, { contextWindow })
  const store = new MemoryStore()
  const session = open(store, [down], 4_000).agent.session('s')
  for (const topic of ['apples', 'pears', 'figs']) await session(`${topic} `.repeat(800))
  // This turn's compaction is provisional, and its state makes a checkpoint due before the next.
  const { pending } = await session(`Pay for ${'plums '.repeat(1_200)}`, { state: { padding: 'x'.repeat(600_000) } })
  await session('Hello.', { state: { padding: undefined } })
  const { entries } = await store.read('s')
  const checkpointAt = entries.findLastIndex(({ type }) => type === 'checkpoint')

  expect(entries.slice(0, checkpointAt).some(({ provisional }) => provisional)).toBe(true)

  const { agent, model } = open(await crashedCopy(store, 's', checkpointAt + 1), undefined, 100_000)
  await agent.session('s').resume(approve(...pending))
  // A later reader starts from the checkpoint, which holds the whole text.
  expect(promptOf(model)).toContain('apples '.repeat(800))
})
