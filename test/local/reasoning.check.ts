// Runs SmolLM3, which reasons before it answers, with the chat template that its makers wrote.
import { Agent, tool } from 'loopwright'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { z } from 'zod'
import { startServer, WINDOW } from './server.js'

// With no system prompt, the template adds a long one of its own.
const systemPrompt = 'Be brief.'
const question = 'What is 17+25? Reply with the number only.'

let server
beforeAll(async () => {
  server = await startServer(WINDOW, 'smollm3')
})
afterAll(() => server?.stop())

test.each([
  ['in a field', { adapter: 'chat' }],
  ['in <think> tags', { adapter: 'chat', params: { reasoning_format: 'none' } }],
  ['as an item of the Responses API', { adapter: 'responses' }],
  ['as a block of the Messages API', { adapter: 'anthropic' }],
])('reasoning %s stays out of the text, and the next turn is accepted', async (name, options) => {
  const agent = new Agent({ model: server.model(`reasoning-${name.replace(/\W+/g, '-')}`, options), systemPrompt })
  const run = agent.stream(question)
  const heard = { reasoningDelta: '', textDelta: '' }
  for await (const event of run) if (event.type in heard) heard[event.type] += event.text
  const { text, rounds } = await run.result
  expect([text.trim(), rounds[0].reasoning]).toEqual(['42', expect.stringContaining('The user')])
  expect(heard).toEqual({ reasoningDelta: rounds[0].reasoning, textDelta: text })
  expect((await agent('Double it.')).text.trim()).toBe('84')
})

test('reasoning that the output limit cuts off is not the answer', async () => {
  const model = server.model('reasoning-cut', { maxOutputTokens: 8, params: { reasoning_format: 'none' } })
  const result = await new Agent({ model, systemPrompt, fallbackReply: 'Sorry.' })(question)
  expect(result).toMatchObject({ stopReason: 'truncated', text: 'Sorry.' })
  expect(result.rounds[0].reasoning).toContain('Okay')
})

test('a call that the server does not parse raises a warning', async () => {
  const input = z.object({ orderId: z.string() })
  const queryOrder = tool({ name: 'query_order', description: 'Look up an order.', input, execute: () => 'delayed' })
  const agent = new Agent({ model: server.model('call-as-text'), systemPrompt, tools: [queryOrder] })
  const warnings = []
  agent.on('warning', ({ code }) => warnings.push(code))
  expect([(await agent('Where is order A123?')).toolCalls, warnings]).toEqual([[], ['tool_call_as_text']])
})
