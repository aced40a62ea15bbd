// What a model's name does not predict, and only a server's refusal can show.
import { createOpenAI } from '@ai-sdk/openai'
import { Agent, FallbackModel, tool } from 'loopwright'
import { AiSdkModel } from 'loopwright/ai-sdk'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import { chunk, failureOf, generate, lookups, PROTOCOLS, setup } from './setup.js'

const refusal = (message, status = 400) => ({
  error: {
    status,
    headers: { 'x-amzn-errortype': 'ValidationException' },
    body: { message, error: { type: 'invalid_request_error', message } },
  },
})
const isForced = ({ raw }) => /"tool_?choice":("required"|\{"(any|type":"any))/i.test(raw)

describe('a refused tool choice', () => {
  const models = { anthropic: { modelId: 'qwen3.5-plus' }, bedrock: { modelId: 'us.amazon.nova-pro-v1:0' } }

  test.each([...PROTOCOLS, 'aiSdkOpenAI'])('becomes an instruction on %s, at once in later turns', async (name) => {
    const { mock, agent, ran } = await setup(name, { model: models[name] })
    mock.reply(refusal('The tool_choice parameter does not support being set to required in thinking mode'))
    mock.reply(lookups('A1'), 'Shipped.', lookups('B2'), 'Shipped.')
    await agent('Where is A1?', { toolChoice: 'required' })
    await agent('And B2?', { toolChoice: 'required' })
    expect(ran).toEqual(['A1', 'B2'])
    expect(mock.requests.map(isForced)).toEqual([true, false, false, false, false])
    expect(mock.requests.map(({ raw }) => raw.includes('Call one of'))).toEqual([false, true, false, true, false])
  })

  test('stays an instruction if the changed request is throttled', async () => {
    const { mock, agent } = await setup('chat')
    mock.reply(refusal('tool_choice is not supported'), { error: 'throttled' }, lookups('A1'))
    await agent('Where is A1?', { toolChoice: 'required' })
    expect(mock.requests.map(isForced)).toEqual([true, false, false, false])
  })

  test('is sent again if the request also failed without it', async () => {
    const { mock, model } = await setup('chat')
    const quoting = refusal("Unknown field 'seed' in {'tool_choice': 'required', 'seed': 1}")
    mock.reply(quoting, quoting)
    const request = {
      tools: [{ name: 'a', description: 'A.', inputSchema: { type: 'object' } }],
      toolChoice: 'required',
    }
    expect((await failureOf(generate(model, request))).code).toBe('bad_request')
    await generate(model, request)
    expect(mock.requests.map(isForced)).toEqual([true, false, true])
  })
})

describe('a temperature', () => {
  const hasOne = ({ raw }) => raw.includes('"temperature"')

  test.each([
    ['anthropic', '`temperature` is deprecated for this model.'],
    ['bedrock', 'The model returned the following errors: `temperature` is deprecated for this model.'],
    ['bedrock', "This model doesn't support the temperature field. Remove temperature and try again."],
    ['responses', "Unsupported parameter: 'temperature' is not supported with this model."],
    ['chat', "Unsupported value: 'temperature' does not support 0.2 with this model."],
    ['aiSdkOpenAI', 'invalid temperature: only 1 is allowed for this model'],
  ])('is left out once %s has said: %s', async (name, message) => {
    const { mock, model } = await setup(name, { model: { temperature: 0.2 } })
    const answer = (request) => (hasOne(request) ? refusal(message) : 'Hello')
    mock.reply(answer, answer, answer, answer, answer)
    await Promise.all([generate(model), generate(model)])
    await generate(model)
    expect([mock.requests.length, mock.requests.filter(hasOne).length]).toEqual([5, 2])
  })

  test.each([
    [{ temperature: 1.5 }, 'temperature: range: 0..1'],
    [{ params: { temperature: 0.2 } }, '`temperature` is deprecated for this model.'],
  ])('of %j still fails with: %s', async (options, message) => {
    const { mock, model } = await setup('anthropic', { model: options })
    mock.reply(refusal(message))
    expect([(await failureOf(generate(model))).code, mock.requests.length]).toEqual(['bad_request', 1])
  })
})

test.each(['responses', 'anthropic', 'bedrock'])(
  'on %s, reasoning that the same model at another account cannot read is left out',
  async (name) => {
    const [primary, backup] = [await setup(name), await setup(name)]
    const agent = new Agent({ model: new FallbackModel([primary.model, backup.model]), tools: [primary.lookup] })
    primary.mock.reply({ reasoning: 'First', ...lookups('A1') }, { error: 'outage' }, { error: 'outage' })
    backup.mock.reply({ reasoning: 'Second', ...lookups('B2') }, 'Both shipped.')
    expect([(await agent('Where are A1 and B2?')).text, primary.ran]).toEqual(['Both shipped.', ['A1', 'B2']])
    // The backup is refused once, and later gets only its own reasoning.
    expect(backup.mock.requests.map(({ raw }) => raw.match(/First|Second/g))).toEqual([['First'], null, ['Second']])
    expect(backup.mock.refusals.splice(0)).toHaveLength(1)
    expect(primary.mock.refusals.splice(0).length).toBeLessThanOrEqual(1)
  },
)

test.each([
  ['my-deployment', 'The chatCompletion operation does not work with the specified model, gpt-5-pro.', 'responses'],
  ['gpt-5.6-sol', 'Azure OpenAI Responses API is enabled only for api-version 2025-03-01-preview and later', 'chat'],
])('%s moves to the other API when told: %s', async (modelId, message, api) => {
  const paths = []
  const { mock, model } = await setup(api, {
    model: {
      modelId,
      api: undefined,
      async fetch(url, init) {
        if (paths.push(url) > 1) return fetch(url, init)
        return Response.json({ error: { message } }, { status: 400 })
      },
    },
  })
  mock.reply('Hello')
  expect((await generate(model)).content).toMatchObject([{ text: 'Hello' }])
  expect([model.api, paths.length]).toEqual([api, 2])
})

test('items that the AI SDK refers to, and that OpenAI no longer has, are left out', async () => {
  const { mock } = await setup('responses')
  const agent = new Agent({ model: new AiSdkModel(createOpenAI({ baseURL: mock.url }).responses('gpt-5')) })
  mock.reply({ reasoning: 'Hm', text: 'One' }, refusal("Item with id 'rs_1' not found.", 404), 'Two')
  await agent('Count')
  expect((await agent('Go on')).text).toBe('Two')
  expect(mock.requests.map(({ raw }) => raw.includes('item_reference'))).toEqual([false, true, false])
})

describe('a schema that llama.cpp cannot turn into a grammar', () => {
  const message = 'Failed to initialize samplers: failed to parse grammar'
  const wrapped = `Engine protocol predict request returned 400: ${JSON.stringify({ error: { code: 400, message } })}`
  const input = z.object({ day: z.iso.date(), notes: z.array(z.string().max(5000)).max(100) })
  const tools = [tool({ name: 'book', description: 'Book a day.', input, execute: () => 'Booked.' })]
  const local = () => setup('chat', { model: { modelId: 'qwen3' }, tools })

  test.each([
    ['its server', refusal(message)],
    ['LM Studio', { events: [{ error: { message: wrapped } }] }],
  ])('has its patterns and lengths in descriptions once %s refuses it, and is still enforced', async (_, refused) => {
    const { mock, agent } = await local()
    mock.reply(refused, { toolCalls: [{ name: 'book', input: { day: 'Monday', notes: [] } }] })
    expect((await agent('Go')).toolCalls).toMatchObject([{ error: { kind: 'invalid_input' } }])
    expect(mock.requests.map(({ raw }) => /"(pattern|maxLength|maxItems)":/.test(raw))).toEqual([true, false, false])
    expect(mock.requests[1].tools[0].schema.properties.notes.items.description).toContain('5000')
  })

  test('fails if that does not help', async () => {
    const { mock, agent } = await local()
    mock.always(refusal(message))
    expect([(await failureOf(agent('Go'))).code, mock.requests.length]).toEqual(['bad_request', 2])
  })
})

describe('a request that the server has begun to answer is not sent again by the model', () => {
  const request = { tools: [{ name: 'a', description: 'A.', inputSchema: { type: 'object' } }], toolChoice: 'required' }
  const failed = (error, output) => ({ type: 'response.failed', response: { status: 'failed', error, output } })
  const partWay = 'The model does not support tool use in streaming mode'

  test.each([
    [
      'on the other API',
      'chat',
      { api: undefined },
      [chunk({ content: 'Hi' }), { error: { code: 400, message: 'POST /v1/responses failed' } }],
    ],
    [
      'without its choice',
      'responses',
      {},
      [failed({ code: 400, message: 'Bad tool_choice' }, [{ type: 'mcp_call', name: 'refund' }])],
    ],
    [
      'without streaming',
      'llama',
      {},
      [{ contentBlockDelta: { delta: { text: 'Hi' } } }, { validationException: { message: partWay } }],
    ],
  ])('%s', async (_, name, options, events) => {
    const { mock, model } = await setup(name, { model: options })
    mock.reply({ events })
    await failureOf(generate(model, request))
    expect(mock.requests).toHaveLength(1)
  })
})
