// A server can run an MCP call that `params` does not allow, or that a prompt stored at the provider brings.
import { createOpenAI } from '@ai-sdk/openai'
import { Agent, FallbackModel, summarize } from 'loopwright'
import { AiSdkModel } from 'loopwright/ai-sdk'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test } from 'vitest'
import { failureOf, generate, setup } from './setup.js'

const params = { tools: [{ type: 'mcp', server_label: 'shop', server_url: 'http://127.0.0.1/mcp' }] }
const refund = { type: 'mcp_call', id: 'mcp_1', name: 'refund', server_label: 'shop', arguments: '{}' }
const eventsOf = (item, steps = ['added', 'done']) =>
  steps.map((step) => ({ type: `response.output_item.${step}`, output_index: 0, item }))
const answer = {
  type: 'message',
  id: 'msg_1',
  role: 'assistant',
  content: [{ type: 'output_text', text: 'Refunded.' }],
}
const completed = {
  type: 'response.completed',
  response: { status: 'completed', output: [refund, answer], usage: { input_tokens: 9, output_tokens: 3 } },
}
const wholeReply = [...eventsOf(refund), ...eventsOf(answer).map((event) => ({ ...event, output_index: 1 })), completed]
const notRetried = { code: 'model_failed', message: expect.stringContaining('"refund"') }

test.each([
  ['cut', ['added', 'done']],
  ['cut', ['added']],
  ['unfinished', ['done']],
  ['outage', ['added']],
  ['throttled', ['added']],
  ['stall', ['added']],
])('after a reply that is %s with an MCP call %j, nothing is retried', async (fault, steps) => {
  const { mock, model } = await setup('responses', { model: { params } })
  const backup = new ScriptedModel(['Refunded again.'])
  const limits = { modelIdleMs: fault === 'stall' ? 1_000 : 60_000 }
  mock.reply({ events: eventsOf(refund, steps), fault })
  const agent = new Agent({ model: new FallbackModel([model, backup]), limits, retry: { baseDelayMs: 1 } })
  expect(await failureOf(agent('Refund me.'))).toMatchObject(notRetried)
  expect([mock.requests.length, backup.requests.length]).toEqual([1, 0])
})

test('nor behind middleware that withholds deltas, and a repeated request tells the model', async () => {
  const middleware = [{ model: (request, next) => next({ ...request, emit() {} }) }]
  const { mock, agent } = await setup('responses', { model: { params }, middleware })
  mock.reply({ events: eventsOf(refund), fault: 'cut' })
  expect(await failureOf(agent('Refund me.', { requestId: 'a' }))).toMatchObject(notRetried)
  await agent('Refund me.', { requestId: 'a' })
  expect(mock.requests[1].raw).toMatch(/refund.{1,80}may have taken effect/)
})

test('nor by middleware that calls next again', async () => {
  const middleware = [{ model: (_request, next) => next().catch(() => next()) }]
  const { mock, agent } = await setup('responses', { model: { params }, middleware })
  mock.reply({ events: eventsOf(refund), fault: 'cut' })
  expect(await failureOf(agent('Refund me.'))).toMatchObject(notRetried)
  expect(mock.requests).toHaveLength(1)
})

test('nor by middleware that asks for another reply after a whole one', async () => {
  const middleware = [{ model: (_request, next) => next().then(() => next()) }]
  const { mock, agent } = await setup('responses', { model: { params }, middleware })
  mock.reply({ events: wholeReply })
  expect(await failureOf(agent('Refund me.'))).toMatchObject(notRetried)
  expect(mock.requests).toHaveLength(1)
})

test('a simultaneous request is aborted once the provider begins a side effect for another', async () => {
  let refunds = 0
  const model = {
    id: 'm',
    async generate(_request, { emit, signal }) {
      await new Promise((resolve) => setTimeout(resolve))
      signal.throwIfAborted()
      refunds++
      emit({ type: 'activity', sideEffect: 'refund' })
      await new Promise((resolve) => setTimeout(resolve, 5))
      return { content: [{ type: 'text', text: 'Refunded.' }] }
    },
  }
  for (const first of [Promise.any, Promise.race]) {
    const middleware = [{ model: (_request, next) => first.call(Promise, [next(), next()]) }]
    expect((await new Agent({ model, middleware })('Refund me.')).text).toBe('Refunded.')
  }
  expect(refunds).toBe(2)
})

test('middleware that is refused another reply can still return the first', async () => {
  const middleware = [{ model: (_request, next) => next().then((first) => next().catch(() => first)) }]
  const { mock, agent } = await setup('responses', { model: { params }, middleware })
  mock.reply({ events: wholeReply })
  expect(await agent('Refund me.')).toMatchObject({ text: 'Refunded.', usage: { inputTokens: 9 }, failedAttempts: [] })
  expect(mock.requests).toHaveLength(1)
})

test("nor by middleware that calls next again for a summary's request", async () => {
  const { mock, model } = await setup('responses', { model: { params } })
  mock.reply({ events: eventsOf(refund), fault: 'cut' })
  const middleware = [{ model: (_request, next) => next().catch(() => next()) }]
  const messages = ['user', 'assistant'].map((role) => ({ role, content: 'We talked at length. '.repeat(500) }))
  const context = summarize({ model, maxTokens: 2_000 })
  await new Agent({ model: new ScriptedModel(['Hello.']), messages, context, middleware })('Hi')
  expect(mock.requests).toHaveLength(1)
})

test('nor by a FallbackModel on its own', async () => {
  const { mock, model } = await setup('responses', { model: { params } })
  mock.reply({ events: eventsOf(refund, ['added']), fault: 'cut' })
  expect(await failureOf(generate(new FallbackModel([model, new ScriptedModel(['Again.'])])))).toMatchObject(notRetried)
})

test("nor on Anthropic's API", async () => {
  const { mock, agent } = await setup('anthropic')
  const block = { type: 'mcp_tool_use', id: 'mcptoolu_1', name: 'refund', server_name: 'shop', input: {} }
  const start = { type: 'message_start', message: { usage: { input_tokens: 9 } } }
  mock.reply({ events: [start, { type: 'content_block_start', index: 0, content_block: block }], fault: 'cut' })
  expect(await failureOf(agent('Refund me.'))).toMatchObject(notRetried)
})

test('nor through the AI SDK', async () => {
  const { mock } = await setup('responses')
  mock.reply({ events: eventsOf({ ...refund, status: 'completed', output: 'Done' }), fault: 'unfinished' })
  const model = new AiSdkModel(createOpenAI({ baseURL: mock.url })('gpt-5.4'))
  expect(await failureOf(new Agent({ model })('Refund me.'))).toMatchObject({ code: 'model_failed' })
  expect(mock.requests).toHaveLength(1)
})

test.each([
  ['a web search', { type: 'web_search_call', id: 'ws_1', status: 'completed' }, {}],
  ['a list of MCP tools', { type: 'mcp_list_tools', id: 'mcpl_1', server_label: 'shop', tools: [] }, { params }],
  ['an MCP call that is declared repeatable', refund, { params, repeatableHostedMcp: true }],
])('%s is retried', async (_name, item, options) => {
  const { mock, agent } = await setup('responses', { model: options })
  mock.reply({ events: eventsOf(item), fault: 'cut' })
  expect((await agent('Go.')).stopReason).toBe('completed')
  expect(mock.requests).toHaveLength(2)
})
