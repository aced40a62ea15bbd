// Twenty-five turns in a window of 8,000 tokens: with no option set, old results are shortened and can still be read in full.
import assert from 'node:assert/strict'
import { Agent, textOf, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { z } from 'zod'

const trackOrder = tool({
  name: 'track_order',
  description: 'Gives the status and the tracking history of an order.',
  input: z.object({ orderId: z.string() }),
  readOnly: true,
  execute: ({ orderId }) =>
    `Status: delivered\n${'Scanned at a depot.\n'.repeat(50)}Signed for by the neighbour of ${orderId}.\n${'Checked.\n'.repeat(50)}`,
})

// It stands in for a real model: it looks an order up, or searches the first result that it sees shortened.
const model = new ScriptedModel(
  ({ messages }) => {
    const last = messages.at(-1)
    const said = textOf(last?.content ?? [])
    if (last?.role === 'tool') return /Signed for by .*/.exec(said)?.[0] ?? 'I do not know.'
    const orderId = /A\d+/.exec(said)?.[0]
    if (orderId) return { toolCalls: [{ name: 'track_order', input: { orderId } }] }
    const callId = /call id (\w+)/.exec(JSON.stringify(messages))?.[1]
    return { toolCalls: [{ name: 'read_result', input: { callId, search: 'signed' } }] }
  },
  { contextWindow: 8_000 },
)

const agent = new Agent({
  model,
  tools: [trackOrder],
})
agent.on('compaction', ({ strategies, tokensBefore, tokensAfter }) =>
  console.log(`${strategies.join(', ')}: ${tokensBefore} -> ${tokensAfter} tokens`),
)

for (let order = 1; order <= 24; order++) await agent(`Where is order A${order}?`)
const { text, toolCalls } = await agent('Who signed for the first one?')
console.log(text)

assert.equal(toolCalls[0]?.name, 'read_result')
assert.equal(text, 'Signed for by the neighbour of A1.')
assert.equal((await agent.history()).length, 100)
