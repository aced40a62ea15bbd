// Runs the library's main jobs on a real model, behind a server that this project did not write.
import { Agent, checkModel, summarize, tool } from 'loopwright'
import { afterAll, beforeAll, expect, test, vi } from 'vitest'
import { z } from 'zod'
import { queryOrder, refundOrder } from '../../examples/order-support/tools.js'
import { startServer, WINDOW } from './server.js'

const systemPrompt = 'You help customers with their orders. Look an order up before you speak about it.'
const callsOf = ({ toolCalls }) => toolCalls.map(({ name, input, status }) => [name, input.orderId, status])

let server
beforeAll(async () => {
  server = await startServer()
})
afterAll(() => server?.stop())

test('checkModel', async () => {
  expect(await checkModel(server.model('check'))).toMatchObject({ ok: true })
})

test('order support', async () => {
  const agent = new Agent({ model: server.model('orders'), systemPrompt, tools: [queryOrder, refundOrder] })
  const asked = await agent('Where is order A123?')
  expect(callsOf(asked)).toEqual([['query_order', 'A123', 'ok']])
  expect(asked.text).toMatch(/delayed/i)
  expect([asked.usage.outputTokens > 0, asked.costUsd]).toEqual([true, undefined])
  const refunded = await agent('That is too late. Refund it, please.')
  expect(callsOf(refunded)).toEqual([['refund_order', 'A123', 'ok']])
  expect(refunded.text).toMatch(/refund/i)
})

test.each([false, true])('typed output, with nativeOutput %s', async (nativeOutput) => {
  const output = z.object({ orderId: z.string(), quantity: z.number() })
  const agent = new Agent({ model: server.model(`output-${nativeOutput}`, { nativeOutput }), output })
  const result = await agent('Extract the order: I bought 3 lamps in order A123.')
  expect(result.output).toEqual({ orderId: 'A123', quantity: 3 })
})

test.each([
  ['approved', { approved: true }, ['B456'], /cancel/i],
  ['denied', { approved: false, reason: 'It has already shipped.' }, [], /shipped/i],
])('an approval that is %s', async (name, decision, expected, answer) => {
  const cancelled = []
  const cancelOrder = tool({
    name: 'cancel_order',
    description: 'Cancel an order.',
    input: z.object({ orderId: z.string() }),
    needsApproval: true,
    execute({ orderId }) {
      cancelled.push(orderId)
      return { status: 'cancelled' }
    },
  })
  const session = new Agent({ model: server.model(name), tools: [cancelOrder] }).session('customer')
  const { stopReason, pending } = await session('Cancel order B456.')
  expect([stopReason, cancelled]).toEqual(['paused', []])
  const result = await session.resume({ decisions: { [pending[0].id]: decision } })
  expect([result.stopReason, cancelled]).toEqual(['completed', expected])
  expect(result.text).toMatch(answer)
})

test('an abort, and the turn after it', async () => {
  const agent = new Agent({ model: server.model('abort') })
  const run = agent.stream('Count from 1 to 300.')
  let deltas = 0
  for await (const event of run) if (event.type === 'textDelta' && ++deltas === 5) break
  expect((await run.result).stopReason).toBe('aborted')
  expect((await agent('Stop counting. What is the capital of France?')).text).toContain('Paris')
})

test('a call that fails validation is corrected', async () => {
  const input = z.object({
    orderId: z.string().refine((id) => /^[A-Z]\d+$/.test(id), 'must start with a capital letter'),
  })
  const track = tool({ name: 'track', description: 'Track an order.', input, execute: () => ({ status: 'delivered' }) })
  const agent = new Agent({ model: server.model('invalid'), tools: [track], limits: { maxRounds: 3 } })
  expect(callsOf(await agent('Track order b456.'))).toEqual([
    ['track', 'b456', 'error'],
    ['track', 'B456', 'ok'],
  ])
})

test('the last round ends with an answer', async () => {
  const agent = new Agent({ model: server.model('last'), systemPrompt, tools: [queryOrder], limits: { maxRounds: 2 } })
  expect(await agent('Where is order B456?')).toMatchObject({
    stopReason: 'max_rounds',
    text: expect.stringMatching(/delivered/i),
  })
})

/** About 1,250 tokens, with a fact at each end. */
const longHistory = [
  'My order number is K742.',
  ...[1, 2, 3, 4, 5, 6, 7].map(
    (day) => `Day ${day}: ${'The parcel is still waiting at the depot, and nobody has called. '.repeat(11)}`,
  ),
  'The parcel holds a violin.',
].flatMap((content) => [
  { role: 'user', content },
  { role: 'assistant', content: 'Noted.' },
])

async function outgrow(model, question, context?) {
  const result = await new Agent({ model, messages: longHistory, context })(question)
  expect([result.stopReason, result.failedAttempts[0].error.code]).toEqual(['completed', 'context_overflow'])
  expect(result.rounds[0].context.omittedMessages).toBeGreaterThan(0)
  expect(result.rounds[0].usage.inputTokens).toBeLessThan(WINDOW)
  return result.text
}

test('a conversation that outgrows the window', async () => {
  expect(await outgrow(server.model('window'), 'What does the parcel hold?')).toContain('violin')
})

test('a conversation that outgrows the window, with a summary', async () => {
  const model = server.model('summary')
  const generate = vi.spyOn(model, 'generate')
  expect(await outgrow(model, 'What is my order number?', summarize())).toContain('K742')
  const [notes, ...rest] = generate.mock.lastCall[0].messages
  expect(JSON.stringify(notes)).toMatch(/<notes>.*K742.*<\/notes>/)
  expect(JSON.stringify(rest)).not.toContain('K742')
})
