import { Agent, keyFacts, MemoryStore } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test, vi } from 'vitest'
import { call, largestRequest, scripted, shown, talk, toolOf, words } from './support.js'

test('under model middleware, the tools count in the budget of the first request that a process makes', async () => {
  const store = new MemoryStore()
  const results = []
  for (let turn = 0; turn < 12; turn++) {
    const agent = new Agent({
      model: new ScriptedModel(() => words(300)),
      tools: [toolOf('look', () => '', { description: words(1_500) })],
      middleware: [{ model: (request, next) => next(request) }],
      context: keyFacts({ maxTokens: 3_000 }),
      store,
    })
    results.push(await agent.session('s')(`Question ${turn}.`))
  }
  expect(largestRequest(results)).toBeLessThanOrEqual(3_000)
  expect(results.flatMap(({ failedAttempts }) => failedAttempts)).toEqual([])
})

test('a rewound side effect that the ledger lists is not told again after the next rewind', async () => {
  const { agent, last, cuts } = scripted(
    ({ messages }) =>
      shown({ messages: messages.slice(-1) }).includes('Pay.') ? call('pay', { to: 'Ada' }) : words(300),
    { tools: [toolOf('pay', () => 'Paid.')], model: { contextWindow: 4_000 } },
  )
  await agent.rewind({ before: (await agent('Pay.')).runId })
  const results = await talk(agent, 40, () => words(100))
  expect(cuts.length).toBeGreaterThan(0)
  expect(shown(last())).not.toContain('effects stand')

  await agent.rewind({ before: results.at(-1).runId })
  await agent('Again.')
  expect(JSON.stringify(last().messages.map(({ content }) => content)).match(/Ada/g)).toHaveLength(1)
})

test("a model hook that catches errors meets none in a process's first request, and runs once", async () => {
  const store = new MemoryStore()
  const hook = vi.fn((request, next) => next(request).catch(() => ({ content: [{ type: 'text', text: 'Sorry.' }] })))
  for (let turn = 0; turn < 12; turn++) {
    const agent = new Agent({
      model: new ScriptedModel(() => words(300)),
      tools: [toolOf('look', () => '', { description: words(1_500) })],
      middleware: [{ model: hook }],
      context: keyFacts({ maxTokens: 3_000 }),
      store,
    })
    expect((await agent.session('s')(`Question ${turn}.`)).text).not.toBe('Sorry.')
  }
  expect(hook).toHaveBeenCalledTimes(12)
})
