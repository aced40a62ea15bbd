import { MemoryStore, textOf } from 'loopwright'
import { expect, it } from 'vitest'
import { approve, calls, counting, crashedCopy, mortal, promptOf, setup } from './helpers.js'

it('a run that continues after a checkpoint has the same context in a store that reads the whole log', async () => {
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

  const prompts = []
  for (const wrap of [(copy) => copy, (copy) => mortal(copy, () => false)]) {
    const { agent, model } = open(wrap(await crashedCopy(store, 's', checkpointAt + 1)), undefined, 100_000)
    await agent.session('s').resume(approve(...pending))
    prompts.push(promptOf(model))
  }
  expect(prompts[1]).toBe(prompts[0])
})
