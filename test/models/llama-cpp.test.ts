// Replays what llama.cpp's server sent for SmolLM2 during `npm run test:local`.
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
