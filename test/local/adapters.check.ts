// Runs the same real model through the server's other APIs. The checks beside this file use Chat Completions.
import { Agent, MemoryStore, tool } from 'loopwright'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { z } from 'zod'
import { startServer, WINDOW } from './server.js'

let server
beforeAll(async () => {
  server = await startServer()
})
afterAll(() => server?.stop())

const queryOrder = tool({
  name: 'query_order',
  description: 'Look up an order.',
  // A call that has lost its arguments would still be valid.
  input: z.object({ orderId: z.string().optional() }),
  execute: ({ orderId }) => ({ status: orderId === 'A123' ? 'delayed' : 'delivered' }),
})

describe.each(['responses', 'anthropic', 'aiSdk'])('%s', (adapter) => {
  const model = (name: string, options = {}) => server.model(`${adapter}-${name}`, { adapter, ...options })

  test('a tool call and the answer after it', async () => {
    const result = await new Agent({ model: model('call'), tools: [queryOrder] })('Where is order A123?')
    expect(result.toolCalls).toMatchObject([{ input: { orderId: 'A123' }, status: 'ok' }])
    expect(result).toMatchObject({ stopReason: 'completed', text: expect.stringMatching(/delayed/i) })
    expect(result.rounds[1].usage.cacheReadTokens).toBeGreaterThan(0)
  })

  test('a call that the output limit cuts off does not run', async () => {
    const agent = new Agent({ model: model('cut-call', { maxOutputTokens: 17 }), tools: [queryOrder] })
    const [call] = (await agent('Where is order A123?', { limits: { maxRounds: 2 } })).toolCalls
    expect(call).toMatchObject({ attempts: 0, error: { message: expect.stringContaining('cut off') } })
  })

  test('an answer that the output limit cuts off is truncated', async () => {
    const agent = new Agent({ model: model('cut-answer', { maxOutputTokens: 16 }) })
    expect((await agent('Count from 1 to 300.')).stopReason).toBe('truncated')
  })

  test('an overflow error teaches the window', async () => {
    const messages = [
      { role: 'user', content: 'The parcel is still waiting at the depot. '.repeat(130) },
      { role: 'assistant', content: 'Noted.' },
    ]
    const result = await new Agent({ model: model('window'), messages })('What is the capital of France?')
    expect([result.failedAttempts[0].error.code, result.text]).toEqual([
      'context_overflow',
      expect.stringContaining('Paris'),
    ])
    expect(result.rounds[0].context.budgetTokens).toBeLessThan(WINDOW)
  })
})

test('one stored conversation continues on each API', async () => {
  const store = new MemoryStore()
  const turn = (adapter: string, input: string) =>
    new Agent({ model: server.model(`switch-${adapter}`, { adapter }), tools: [queryOrder], store }).session('ada')(
      input,
    )
  expect((await turn('responses', 'Where is order A123?')).text).toMatch(/delayed/i)
  expect((await turn('anthropic', 'Where is order B456?')).text).toMatch(/delivered/i)
  expect((await turn('chat', 'Which of my orders is delayed?')).text).toContain('A123')
})
