// Finds out why a run went badly, replays it with no model and no tool, and checks the fixed agent against it.
import assert from 'node:assert/strict'
import { Agent, type RunResult, tool } from 'loopwright'
import { compareRuns, diagnose, lintTools, timeline } from 'loopwright/inspect'
import { ReplayModel, ScriptedModel } from 'loopwright/testing'
import { z } from 'zod'

let lookups = 0
const getData = tool({
  name: 'get_data',
  description: 'Gets data.',
  input: z.object({ id: z.string() }),
  readOnly: true,
  execute: () => {
    lookups++
    return []
  },
})
const question = 'Where is order Z9?'
const circling = new ScriptedModel(() => ({ toolCalls: [{ name: 'get_data', input: { id: 'Z9' } }] }))
const agent = new Agent({ model: circling, tools: [getData] })
const saved: RunResult = JSON.parse(JSON.stringify(await agent(question)))

console.log(timeline(saved))
for (const { code, message, fix } of [...diagnose(saved), ...lintTools(agent)]) {
  console.log(`\n${code}: ${message}\n  ${fix}`)
}

const lookupsBefore = lookups
const replayed = await new Agent({ model: new ReplayModel(saved), tools: [getData] })(question)
assert(compareRuns(saved, replayed).same)
assert.equal(lookups, lookupsBefore)

const queryOrder = tool({
  name: 'query_order',
  description: 'Look up the status of an order. Use it when a customer asks where an order is.',
  input: z.object({ orderId: z.string().describe('Order number, such as A123') }),
  readOnly: true,
  execute: ({ orderId }) => `There is no order ${orderId}. Ask the customer to check the number.`,
})
const script = [{ toolCalls: [{ name: 'query_order', input: { orderId: 'Z9' } }] }, 'Please check the order number.']
const fixed = new Agent({ model: new ScriptedModel(script), tools: [queryOrder] })
const result = await fixed(question)

console.log(`\n${compareRuns(saved, result)}`)
assert.deepEqual([...diagnose(result), ...lintTools(fixed)], [])
