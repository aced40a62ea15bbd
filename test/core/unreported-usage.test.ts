import { budget, summarize } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test } from 'vitest'
import { approve, calls, counting, setup } from './helpers.js'

// About 2,000 tokens of reasoning, which costs $2 at these prices. The input is nearly free.
const pricing = { input: 1, output: 1_000 }
const verbose = () => {
  let n = 0
  return () => ({ ...calls(['t', { n: n++ }]), reasoning: 'Let me think about it. '.repeat(330), usage: {} })
}

test('the output of a provider that reports no usage counts towards limits and budgets', async () => {
  for (const options of [{ limits: { maxCostUsd: 3 } }, { middleware: [budget({ maxCostUsd: 3 })] }]) {
    const { agent } = setup(verbose(), { tools: [counting('t')], ...options }, { pricing })
    const result = await agent('q')
    expect([result.stopReason, result.rounds.length, result.usage.outputTokens]).toEqual(['max_cost', 2, 0])
  }
  const { agent } = setup(verbose(), { tools: [counting('t')], limits: { maxTokens: 1_000 } })
  expect((await agent('q')).rounds).toHaveLength(1)
})

test('the estimate carries over a pause', async () => {
  const tools = [counting('t', undefined, { needsApproval: true })]
  const { agent } = setup(verbose(), { tools, limits: { maxCostUsd: 3 } }, { pricing })
  const { pending } = await agent('q')
  expect((await agent.resume(approve(...pending))).stopReason).toBe('max_cost')
})

test("a sub-agent's estimate is priced by its own model", async () => {
  const inner = setup(verbose(), { tools: [counting('t')] }, { pricing })
  const tools = [inner.agent.asTool({ name: 'ask', description: 'Asks.' })]
  const free = { pricing: { input: 0, output: 0 } }
  const { agent } = setup([calls(['ask', { input: 'q' }])], { tools, limits: { maxCostUsd: 3 } }, free)
  expect([(await agent('q')).stopReason, inner.model.requests.length]).toEqual(['max_cost', 2])
})

test('a summary counts too', async () => {
  const model = new ScriptedModel(() => ({ text: 'They talked. '.repeat(50), usage: {} }), { pricing })
  const limit = budget({ maxCostUsd: 100 })
  const messages = Array.from({ length: 20 }, (_, at) => ({
    role: at % 2 ? ('assistant' as const) : ('user' as const),
    content: 'Some words. '.repeat(100),
  }))
  const context = summarize({ model, maxTokens: 3_000 })
  const options = { messages, context, middleware: [limit], limits: { maxCostUsd: 0.1 } }
  const { agent } = setup(['Hi.'], options, { pricing: { input: 0, output: 0 } })
  expect((await agent('q')).stopReason).toBe('max_cost')
  expect(limit.spent.costUsd).toBeGreaterThan(0.1)
})
