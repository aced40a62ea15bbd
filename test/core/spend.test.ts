import { countTokens } from 'gpt-tokenizer/encoding/o200k_base'
import { Agent, budget } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, it } from 'vitest'
import { calls, counting, sleep } from './helpers.js'

const PRICING = { input: 3, output: 15 }

/** Texts whose tokens per character differ severalfold. */
const PAGES = {
  English: (n) => `Order ${n} left the warehouse on Monday and should arrive by the end of the week. `.repeat(12),
  Chinese: (n) => `订单${n}已于周一离开仓库，预计本周末前送达。`.repeat(24),
  ids: (n) => Array.from({ length: 60 }, (_, index) => Math.imul(n * 60 + index, 0x9e3779b9).toString(36)).join(),
}

/** A provider that never stops reading pages, and keeps its own bill with a real tokenizer. */
function provider(page, { reportsUsage = true } = {}) {
  const bill = []
  const reply = async ({ system = '', messages, tools }) => {
    const texts = messages.flatMap(({ content }) => content.map((part) => part.text ?? JSON.stringify(part.input)))
    const n = bill.length + 1
    const inputTokens = countTokens([system, JSON.stringify(tools), ...texts].join('\n'))
    const outputTokens = countTokens(`read {"n":${n}}`)
    const maxCostUsd = (inputTokens * PRICING.input + outputTokens * PRICING.output) / 1e6
    bill.push({ maxTokens: inputTokens + outputTokens, maxCostUsd })
    await sleep(1)
    return { ...calls(['read', { n }]), usage: reportsUsage ? { inputTokens, outputTokens } : {} }
  }
  const agent = (options = {}) =>
    new Agent({
      model: new ScriptedModel(reply, { pricing: PRICING, maxOutputTokens: 100 }),
      tools: [counting('read', ({ n }) => page(n), { readOnly: true })],
      ...options,
    })
  const billed = (unit) => bill.reduce((total, call) => total + call[unit], 0)
  const largest = (unit) => Math.max(...bill.map((call) => call[unit]))
  return { agent, billed, largest }
}

describe.each([
  ['maxTokens', 12_000, 'max_tokens'],
  ['maxCostUsd', 0.04, 'max_cost'],
])('%s, against a bill from a real tokenizer', (unit, limit, stopReason) => {
  const limits = { [unit]: limit }
  function expectWithinOneCall({ billed, largest }) {
    expect(billed(unit)).toBeGreaterThanOrEqual(limit)
    expect(billed(unit) - largest(unit)).toBeLessThan(limit)
  }

  it.each(Object.keys(PAGES))('stops a run and its sub-agent within one call, on %s', async (name) => {
    const paid = provider(PAGES[name])
    const reader = paid.agent().asTool({ name: 'reader', description: 'Reads.' })
    const delegate = { ...calls(['reader', { input: 'Read.' }]), usage: { inputTokens: 1 } }
    const lead = new Agent({ model: new ScriptedModel([delegate], { pricing: PRICING }), tools: [reader], limits })
    const { usage, costUsd, ...result } = await lead('Go.')
    expect([result.stopReason, usage.inputTokens + usage.outputTokens]).toEqual([
      stopReason,
      paid.billed('maxTokens') + 1,
    ])
    expect(costUsd).toBeCloseTo(paid.billed('maxCostUsd') + PRICING.input / 1e6, 9)
    expectWithinOneCall(paid)
  })

  it.each(Object.keys(PAGES))('holds as a budget() over five parallel runs, on %s', async (name) => {
    const paid = provider(PAGES[name])
    const shared = budget(limits)
    const results = await Promise.all([1, 2, 3, 4, 5].map(() => paid.agent({ middleware: [shared] })('Go.')))
    expect(results.map((result) => result.stopReason)).toEqual(Array(5).fill(stopReason))
    expect(shared.spent.tokens).toBe(paid.billed('maxTokens'))
    expectWithinOneCall(paid)
  })

  it.each(Object.keys(PAGES))('holds by the estimate when the provider reports no usage, on %s', async (name) => {
    const paid = provider(PAGES[name], { reportsUsage: false })
    expect((await paid.agent({ limits })('Go.')).stopReason).toBe(stopReason)
    expect(paid.billed(unit)).toBeGreaterThan(limit * 0.5)
    expect(paid.billed(unit) - paid.largest(unit)).toBeLessThan(limit * 1.2)
  })
})
