// What one maker's models or one server need, by their documentation, their SDKs or public reports.
import Ajv from 'ajv/dist/2020.js'
import { Agent, tool } from 'loopwright'
import { AiSdkModel } from 'loopwright/ai-sdk'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import { subschemas } from '../support/mocks/rules.js'
import { chunk, generate, itemsOf, lookups, PDF, pdf, setup, user } from './setup.js'

const named = (name, input = z.object({})) => tool({ name, description: 'Do.', input, execute: () => name })

async function sentSchema(modelId, input) {
  const { mock, agent } = await setup('chat', { model: { modelId }, tools: [named('act', input)] })
  await agent('Go')
  return mock.requests[0].tools[0].schema
}
const nodesOf = (schema) => [...subschemas(schema)].map(([node]) => node)
const verdicts = (schema, ...values) => values.map((value) => new Ajv({ strict: false }).validate(schema, value))

describe('Responses', () => {
  test('every item has a type, as Azure AI Foundry and llama.cpp demand', async () => {
    const { mock, agent } = await setup('responses')
    await agent('Hi')
    await agent('Again')
    expect(mock.requests[1].body.input.map(({ type }) => type)).toEqual(['message', 'message', 'message'])
  })

  test.each([
    ['gpt-35-turbo', 'Help.', 'user'],
    ['gpt-6.1-sol', 'Help.', 'user'],
    ['gpt-6.2-sol', undefined, 'developer'],
    ['openai/gpt-7', undefined, 'developer'],
  ])('%s gets the system prompt before the history', async (modelId, instructions, role) => {
    const { mock, agent } = await setup('responses', { model: { modelId }, systemPrompt: 'Help.' })
    await agent('Hi')
    const [{ body, system }] = mock.requests
    expect([body.instructions, body.input[0].role, system]).toEqual([instructions, role, 'Help.'])
  })

  test('the hosted clock has its result, and a reply that broke off after it is retried', async () => {
    const { mock, agent } = await setup('responses')
    const output = [
      { type: 'clock_call', id: 'clk_1', call_id: 'c' },
      { type: 'clock_call_output', id: 'clko_1', call_id: 'c', output: '2027-01-03T09:00:00Z' },
      { type: 'message', id: 'msg_1', content: [{ type: 'output_text', text: 'Nine.' }] },
    ]
    const events = output.map((item, output_index) => ({ type: 'response.output_item.done', output_index, item }))
    const completed = { type: 'response.completed', response: { status: 'completed', output } }
    mock.reply({ events: events.slice(0, 2) }, { events: [...events, completed] })
    expect(await agent('What time is it?')).toMatchObject({
      text: 'Nine.',
      toolCalls: [{ name: 'clock', byProvider: true, output: { output: '2027-01-03T09:00:00Z' } }],
    })
  })
})

describe.each(['gemini-3-pro-preview', 'kimi-k3'])('a tool name that %s refuses', (modelId) => {
  const names = ['21st_magic', 'p_21st_magic', `9${'x'.repeat(63)}`, '-dash']

  test('has an alias in the tools, the choice and the history', async () => {
    const params = modelId.startsWith('kimi') ? { thinking: { type: 'disabled' } } : {}
    const { mock, agent } = await setup('chat', { model: { modelId, params }, tools: names.map((one) => named(one)) })
    mock.reply(({ tools }) => ({ toolCalls: tools.map(({ name }) => ({ name, input: {} })) }))
    const { toolCalls } = await agent('Go', { toolChoice: { name: '21st_magic' } })
    expect(toolCalls.map(({ name, output }) => [name, output])).toEqual(names.map((name) => [name, name]))
    const sent = mock.requests[0].tools.map(({ name }) => name)
    for (const name of sent) expect(name).toMatch(/^[A-Za-z_][\w-]{0,63}$/)
    expect(mock.requests[0].body.tool_choice.function.name).toBe(sent[0])
    expect(itemsOf(mock.requests[1], 'call').map(({ name }) => name)).toEqual(sent)
  })
})

describe('the schema for an open model, which llama.cpp turns into a grammar,', () => {
  test('has only anchored patterns, while GPT keeps all', async () => {
    const input = z.object({ file: z.string().endsWith('.md'), code: z.string().regex(/^[A-Z]+$/) })
    expect((await sentSchema('qwen3', input)).properties).toEqual({
      file: expect.toSatisfy(({ pattern, description }) => !pattern && description.includes('.md$')),
      code: { type: 'string', pattern: '^[A-Z]+$' },
    })
    expect((await sentSchema('gpt-4.1', input)).properties.file.pattern).toContain('.md$')
  })

  test.each(['qwen3', 'kimi-k3'])('does not refer to its root, for %s', async (modelId) => {
    const tree = z.object({ Root: z.number(), children: z.lazy(() => z.array(tree)).optional() })
    const schema = await sentSchema(modelId, tree)
    for (const { $ref } of nodesOf(schema)) if ($ref) expect($ref).toMatch(/^#\/\$defs\/\w+$/)
    const nested = (Root) => ({ Root: 1, children: [{ Root: 2, children: [{ Root }] }] })
    expect(verdicts(schema, nested(3), nested('three'))).toEqual([true, false])
  })

  test('has no boolean in place of a schema', async () => {
    const properties = { value: true, never: false, either: { oneOf: [{ type: 'null' }, true] } }
    expect((await sentSchema('qwen3', { type: 'object', properties })).properties).toEqual({
      value: {},
      never: { not: {} },
      either: { oneOf: [{ type: 'null' }, {}] },
    })
  })
})

describe('the schema for Kimi', () => {
  test('has no type beside anyOf', async () => {
    const anyOf = [{ required: ['content'] }, { type: 'object', required: ['url'] }]
    const schema = await sentSchema('kimi-k3', { type: 'object', anyOf })
    expect(nodesOf(schema).filter((node) => node.anyOf && node.type)).toEqual([])
    expect(verdicts(schema, { value: { content: 'a' } }, { value: 'a' }, { value: {} })).toEqual([true, false, false])
  })

  test('has nothing beside a reference but a description that its target lacks', async () => {
    const $defs = { id: { type: 'string' }, kind: { type: 'string', description: 'A kind.' } }
    const properties = {
      id: { $ref: '#/$defs/id', type: 'string', description: 'The id.' },
      kind: { $ref: '#/$defs/kind', description: 'Its kind.' },
    }
    expect((await sentSchema('kimi-k3', { type: 'object', properties, $defs })).properties).toEqual({
      id: { $ref: '#/$defs/id', description: 'The id. Must also fit: {"type":"string"}' },
      kind: { $ref: '#/$defs/kind' },
    })
  })
})

describe('the schema for Gemini behind a gateway', () => {
  const sent = async (field, $defs?) =>
    (await sentSchema('gemini-3-pro-preview', { type: 'object', properties: { field }, $defs })).properties.field

  test.each([
    [{ enum: ['a', 'b'] }, { type: 'string', enum: ['a', 'b'] }],
    [{ properties: { a: { const: 'a' } } }, { type: 'object', properties: { a: { type: 'string', enum: ['a'] } } }],
    [
      { type: 'string', enum: ['', 'a'] },
      { type: 'string', description: 'Must also fit: {"enum":["","a"]}' },
    ],
    [
      { type: ['array', 'null'], items: { type: 'number' } },
      { type: 'array', nullable: true, items: { type: 'number' } },
    ],
    [
      { type: ['string', 'array'], items: { type: 'string' } },
      { anyOf: [{ type: 'string' }, { type: 'array', items: { type: 'string' } }] },
    ],
    [
      { anyOf: [{ type: 'integer' }, { type: 'null' }], description: 'Age.' },
      { type: 'integer', nullable: true, description: 'Age.' },
    ],
    [
      { type: ['string', 'number', 'null'], minLength: 2, minimum: 1 },
      {
        anyOf: [
          { type: 'string', minLength: 2, nullable: true },
          { type: 'number', minimum: 1, nullable: true },
        ],
      },
    ],
    [
      { type: 'string', description: 'Size.', oneOf: [{ const: 'S', description: 'Small.' }, { pattern: '^X' }] },
      {
        anyOf: [
          { type: 'string', enum: ['S'], description: 'Size. Small.' },
          { type: 'string', pattern: '^X', description: 'Size.' },
        ],
      },
    ],
    [
      { properties: { a: { type: 'string' } }, anyOf: [{ required: ['a'] }] },
      {
        type: 'object',
        properties: { a: { type: 'string' } },
        description: 'Must also fit: {"anyOf":[{"required":["a"]}]}',
      },
    ],
  ])('has %j as %j', async (field, expected) => {
    expect(await sent(field)).toEqual(expected)
  })

  test('has items in the last level of a recursive list', async () => {
    const list = { $ref: '#/$defs/list' }
    const lists = nodesOf(await sent(list, { list: { type: 'array', items: list } })).filter(
      ({ type }) => type === 'array',
    )
    expect(lists.map(({ items }) => !!items)).toEqual([true, true, true, true])
  })
})

describe('Mistral', () => {
  test('gets its thinking back as a part of the content', async () => {
    const { mock, agent } = await setup('mistral')
    const thinking = (text) => ({ type: 'thinking', thinking: [{ type: 'text', text }] })
    const deltas = [[thinking('H')], [thinking('m'), { type: 'text', text: 'Hel' }], 'lo']
    mock.reply({ events: [...deltas.map((content) => chunk({ content })), chunk({}, 'stop')] })
    await agent('Hi')
    await agent('Again')
    expect(mock.requests[1].body.messages[1].content).toEqual([thinking('Hm'), { type: 'text', text: 'Hello' }])
  })

  test('gets a PDF as a document_url', async () => {
    const { mock, agent } = await setup('mistral')
    await agent([pdf])
    expect(mock.requests[0].body.messages[0].content).toEqual([
      { type: 'document_url', document_url: `data:application/pdf;base64,${PDF}` },
    ])
  })
})

test('Workers AI gets no null as the content of a reply with only calls', async () => {
  const { mock, agent } = await setup('chat', { model: { modelId: '@cf/openai/gpt-oss-120b' } })
  mock.reply(lookups('A1'))
  await agent('Go')
  expect(mock.requests[1].body.messages[1].content).toBe('')
})

test("an alias of Gemini gets a stand-in signature on another model's call", async () => {
  const { mock, model } = await setup('chat', { model: { modelId: 'gemini-flash-latest' } })
  const call = { role: 'assistant', content: [{ type: 'toolCall', id: 'a', name: 'lookup', input: {} }] }
  await generate(model, { messages: [user('Go'), call] })
  expect(mock.requests[0].raw).toContain('skip_thought_signature_validator')
})

describe('Claude', () => {
  test('keeps the effort of `reasoning` when `params` asks to see the thinking', async () => {
    const thinking = { type: 'adaptive', display: 'summarized' }
    const { mock, model } = await setup('anthropic', { model: { reasoning: 'max', params: { thinking } } })
    await generate(model)
    expect(mock.requests[0].body).toMatchObject({ thinking, output_config: { effort: 'max' } })
  })

  test("after the server's fallback, the calls of the model that declined neither run nor go back", async () => {
    const { mock, agent, ran } = await setup('anthropic')
    const use = (id) => ({ type: 'tool_use', id, name: 'lookup', input: { id } })
    const fallback = { type: 'fallback', from: { model: 'claude-opus-5-5' }, to: { model: 'claude-opus-5' } }
    const search = (id) => ({ type: 'server_tool_use', id, name: 'web_search', input: {} })
    const found = { type: 'web_search_tool_result', tool_use_id: 'done', content: [] }
    const before = [{ type: 'text', text: 'I will look.' }, search('done'), found]
    const kept = [...before, fallback, use('new')]
    const thinking = { type: 'thinking', thinking: 'Hm', signature: 'S' }
    const blocks = [thinking, ...before, use('old'), search('cut'), fallback, use('new')]
    const events = blocks.flatMap((content_block, index) => [
      { type: 'content_block_start', index, content_block },
      { type: 'content_block_stop', index },
    ])
    const end = [{ type: 'message_delta', delta: { stop_reason: 'tool_use' } }, { type: 'message_stop' }]
    mock.reply({ events: [{ type: 'message_start', message: { id: 'one' } }, ...events, ...end] })
    await agent('Go')
    expect([ran, mock.requests[1].body.messages[1].content]).toEqual([['new'], kept])
  })
})

test.each([
  [
    'us.anthropic.claude-opus-5-5',
    'max',
    { thinking: { type: 'adaptive' }, output_config: { effort: 'max' } },
    128_000,
  ],
  [
    'us.anthropic.claude-haiku-4-5-20251001-v1:0',
    'max',
    { thinking: { type: 'enabled', budget_tokens: 48_000 } },
    64_000,
  ],
  ['us.amazon.nova-2-lite-v1:0', 'low', { reasoningConfig: { type: 'enabled', maxReasoningEffort: 'low' } }, undefined],
])("%s gets reasoning: %s through the AI SDK's Bedrock provider", async (modelId, reasoning, fields, limit) => {
  let sent
  const doStream = async (options) => {
    sent = options
    const finish = { type: 'finish', finishReason: { unified: 'stop' } }
    return { stream: ReadableStream.from([{ type: 'text-delta', id: '1', delta: 'Hi' }, finish]) }
  }
  const model = { specificationVersion: 'v3', provider: 'amazon-bedrock', modelId, doStream }
  await new Agent({ model: new AiSdkModel({ model, reasoning }) })('Hi')
  expect([sent.providerOptions, sent.maxOutputTokens]).toEqual([
    { bedrock: { additionalModelRequestFields: fields } },
    limit,
  ])
})
