// Replays what llama.cpp's server sent for SmolLM2 and SmolLM3 during `npm run test:local`.
import { readFileSync } from 'node:fs'
import { Agent } from 'loopwright'
import { expect, test } from 'vitest'
import { queryOrder } from '../../examples/order-support/tools.js'
import { failureOf, generate, setup } from './setup.js'

const recording = (name) => readFileSync(new URL(`../local/recordings/${name}`, import.meta.url))
const stream = (name) => ({ events: [recording(name)], fault: 'unfinished' })

test('a tool call and the answer after it', async () => {
  const { mock, model } = await setup('chat')
  mock.reply(stream('tool-call.sse'), stream('answer.sse'))
  const { text, toolCalls, usage } = await new Agent({ model, tools: [queryOrder] })('Where is order A123?')
  expect(toolCalls).toMatchObject([{ name: 'query_order', input: { orderId: 'A123' }, status: 'ok' }])
  expect(text).toMatch(/A123 is delayed\.$/)
  expect(usage.cacheReadTokens).toBeGreaterThan(0)
})

test('an overflow error names the window', async () => {
  const { mock, model } = await setup('chat')
  mock.reply({ error: { status: 400, body: JSON.parse(recording('overflow.txt')) } })
  expect(await failureOf(generate(model))).toMatchObject({ code: 'context_overflow', contextWindow: 1024 })
})

test('a call that the output limit cut off, in a response that is called completed', async () => {
  const { mock, model } = await setup('responses', { model: { maxOutputTokens: 17 } })
  mock.reply(stream('responses-cut-call.sse'))
  expect(await generate(model)).toMatchObject({ finishReason: 'completed', ending: 'truncated' })
})

test.each([
  ['responses', 'responses-reasoning.sse'],
  ['anthropic', 'messages-reasoning.sse'],
])('reasoning on %s is kept out of the text', async (name, file) => {
  const { mock, agent } = await setup(name)
  mock.reply(stream(file))
  const { text, rounds } = await agent('What is 17+25?')
  expect([text.trim(), rounds[0].reasoning]).toEqual(['42', expect.stringContaining('The user is asking')])
})
