import { Agent, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { expect, it } from 'vitest'

const define = (name, options = {}) => tool({ name, description: name, input: {}, execute: () => name, ...options })
const call = (name) => ({ toolCalls: [{ name }] })
const namesOf = ({ tools }) => tools.map(({ name }) => name)

it('follows a tools function from step to step, beside middleware and handoffs', async () => {
  const swap = () => {
    tools = [define('second')]
  }
  let tools = [define('first', { execute: swap })]
  let prompts = 0
  const model = new ScriptedModel([call('first'), call('first'), call('second'), 'Done.'])
  const agent = new Agent({
    name: 'main',
    model,
    systemPrompt: () => `Prompt ${++prompts}`,
    tools: () => [...tools],
    middleware: [{ tools: [define('brought')] }],
    handoffs: [new Agent({ name: 'other', description: 'Helps.', model })],
  })
  const { toolCalls } = await agent('Go.')
  expect(toolCalls.map(({ status }) => status)).toEqual(['ok', 'error', 'ok'])
  expect(model.requests.slice(0, 2).map(namesOf)).toEqual([
    ['first', 'brought', 'transfer_to_other'],
    ['second', 'brought', 'transfer_to_other'],
  ])
  expect(model.requests[3].tools[0]).toBe(model.requests[1].tools[0])
  expect([namesOf(agent), prompts]).toEqual([['second', 'brought'], 1])
})

it('does not take a sub-agent whose tools can change for read-only', () => {
  const agent = new Agent({ model: new ScriptedModel([]), tools: () => [define('read', { readOnly: true })] })
  expect(agent.asTool({ name: 'ask', description: 'Asks.' }).readOnly).toBe(false)
})

it('refuses a tools function that returns a promise', () => {
  expect(() => new Agent({ model: new ScriptedModel([]), tools: async () => [] })).toThrow(
    /must return a list, not a promise/,
  )
})
