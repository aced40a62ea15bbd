// What each provider is sent. `setup` fails a test whose mock refused anything.
import Ajv from 'ajv/dist/2020.js'
import { Agent, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import {
  EVERY_TARGET,
  failureOf,
  generate,
  image,
  itemsOf,
  lookups,
  PNG,
  PROTOCOLS,
  pdf,
  setup,
  user,
} from './setup.js'

const text = (text) => ({ type: 'text', text })
const echoing = (input) => tool({ name: 'lookup', description: 'Look.', input, execute: (given) => given })

describe('schemas', () => {
  const legacy = {
    type: 'object',
    properties: {
      at: { type: 'array', items: [{ type: 'number' }, { type: 'string' }], additionalItems: false },
      again: { $ref: '#/properties/at/items/0' },
      list: { type: 'array' },
      word: { type: 'string', pattern: '^\\p{L}+$' },
      items: { type: 'number', minimum: 0, exclusiveMinimum: true, required: true },
    },
  }

  test.each(EVERY_TARGET)('%s gets valid draft 2020-12', async (name) => {
    const { mock, model } = await setup(name)
    await generate(model, { tools: [{ name: 'pin', description: 'Pin.', inputSchema: legacy }] })
    const validate = new Ajv({ strict: false }).compile(mock.requests[0].tools[0].schema)
    expect([{ at: [1, 'a'], again: 2, items: 1 }, { at: [true] }, { again: 'a' }].map((one) => validate(one))).toEqual([
      true,
      false,
      false,
    ])
    expect(mock.requests[0].raw).toContain('p{L}')
  })

  test.each(['anthropic', 'bedrock', 'gemini', 'aiSdkAnthropic'])(
    '%s gets legal property names, and the tool its own',
    async (name) => {
      const long = 'x'.repeat(70)
      const input = z.object({
        'filter[id]': z.string(),
        filter_id: z.string(),
        rows: z.array(z.object({ $top: z.number(), 名前: z.string(), [long]: z.boolean() })),
        labels: z.record(z.string(), z.string()),
      })
      const { mock, agent } = await setup(name, { tools: [echoing(input)] })
      let written
      mock.reply(({ tools: [{ schema }] }) => {
        const [bracketed] = Object.keys(schema.properties)
        const [top, japanese, shortened] = Object.keys(schema.properties.rows.items.properties)
        const rows = [{ [top]: 1, [japanese]: 'n', [shortened]: true }]
        written = { [bracketed]: 'a', filter_id: 'b', rows, labels: { [top]: 'kept' } }
        return { toolCalls: [{ name: 'lookup', input: written }] }
      })
      expect((await agent('Go')).toolCalls[0].output).toEqual({
        'filter[id]': 'a',
        filter_id: 'b',
        rows: [{ $top: 1, 名前: 'n', [long]: true }],
        labels: { top: 'kept' },
      })
      expect(itemsOf(mock.requests[1], 'call')[0].input).toEqual(written)
    },
  )
})

describe('media', () => {
  /** A PNG's header, with a number after it that tells images apart. */
  function png(number, { side = 1, bytes = 40 } = {}) {
    const data = Buffer.alloc(bytes)
    Buffer.from(PNG, 'base64').copy(data, 0, 0, 33)
    data.writeUInt32BE(side, 16)
    data[34] = number
    return { type: 'image', data }
  }
  const numbersIn = (request) => itemsOf(request, 'image').map(({ source }) => Buffer.from(source, 'base64')[34])
  const turns = (parts) =>
    parts.flatMap((part) => [
      { role: 'user', content: [part] },
      { role: 'assistant', content: 'Seen.' },
    ])
  const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index)

  test.each(PROTOCOLS)('%s gets the type that the bytes show', async (name) => {
    const { mock, agent } = await setup(name)
    await agent([
      { ...image, mediaType: 'image/jpeg' },
      { ...image, type: 'document', mediaType: 'application/octet-stream' },
      { ...pdf, type: 'image', mediaType: 'image/png' },
      { ...image, data: btoa('\0\0\0\x18ftypheic and so on') },
    ])
    const [request] = mock.requests
    expect([itemsOf(request, 'image').length, itemsOf(request, 'document').length]).toEqual([2, 1])
    expect(request.raw).not.toContain('jpeg')
    expect(request.raw).toMatch(/Not shown.*image\/heic/)
  })

  test.each(PROTOCOLS)('%s warns once a run of each file that becomes a note', async (name) => {
    const { mock, agent } = await setup(name)
    const warnings = []
    agent.on('warning', ({ code, message }) => warnings.push(`${code} ${message}`))
    mock.reply(lookups('1'))
    const table = { type: 'document', mediaType: 'text/csv', data: btoa('a,b') }
    await agent([image, table, { type: 'audio', name: 'call.flac', data: btoa('fLaC and so on') }])
    expect(mock.requests).toHaveLength(2)
    expect(warnings).toEqual([expect.stringMatching(/^media_omitted .*call\.flac, as it cannot be sent/)])
  })

  test('a file past a limit is warned of', async () => {
    const { agent } = await setup('anthropic')
    const warnings = []
    agent.on('warning', ({ message }) => warnings.push(message))
    await agent([png(1, { side: 8001 })])
    expect(warnings).toEqual([expect.stringContaining('image/png, as it is too large')])
  })

  test.each([
    ['bedrock', 23, {}, range(3, 23)],
    ['anthropic', 103, {}, range(3, 103)],
    ['anthropic', 23, { side: 2001 }, range(3, 23)],
    ['anthropic', 2, { side: 8001 }, []],
    ['bedrock', 5, { bytes: 3.5e6 }, range(1, 5)],
  ])('%s gets the newest of %i images %j', async (name, count, shape, kept) => {
    const messages = turns(range(0, count).map((number) => png(number, shape)))
    const { mock, agent } = await setup(name, { messages })
    await agent('Compare')
    expect(numbersIn(mock.requests[0])).toEqual(kept)
    expect(mock.requests[0].raw).toContain('Not shown')
  })

  const file = (mediaType, start) => (bytes) => ({
    type: 'document',
    mediaType,
    data: Buffer.concat([Buffer.from(start)], bytes),
  })
  const FILES = {
    PDF: file('application/pdf', '%PDF-1.7'),
    DOCX: file('application/vnd.openxmlformats-officedocument.wordprocessingml.document', 'PK\x03\x04'),
    PNG: (bytes) => png(0, { bytes }),
    'wide PNG': (bytes) => png(0, { bytes, side: 10_001 }),
  }

  test.each([
    ['bedrock', 'PDF', 5e6, true],
    ['bedrock', 'PDF', 15e6, false],
    ['bedrock', 'DOCX', 5e6, false],
    ['nova', 'PDF', 5e6, true],
    ['nova', 'DOCX', 5e6, true],
    ['llama', 'PDF', 5e6, false],
    ['gemini', 'PDF', 16e6, true],
    ['gemini', 'PDF', 50.1e6, false],
    ['mistral', 'PNG', 9.9e6, true],
    ['mistral', 'PNG', 10.1e6, false],
    ['mistral', 'wide PNG', 40, false],
  ])('on %s, a %s of %i bytes is sent: %s', async (name, kind, bytes, isSent) => {
    const { mock, agent } = await setup(name)
    await agent([text('Read it'), FILES[kind](bytes)])
    const { raw } = mock.requests[0]
    expect([raw.length > 1e6, raw.includes('too large')]).toEqual([isSent, !isSent])
  })

  test('Bedrock gets the newest five documents of a conversation, and no cache point directly after a spreadsheet', async () => {
    const sheet = (number) => ({
      type: 'document',
      name: `q${number}`,
      mediaType: 'application/vnd.ms-excel',
      data: 'UEsDBA==',
    })
    const { mock, agent } = await setup('bedrock', { messages: turns(range(0, 6).map(sheet)) })
    await agent([text('Sum up'), sheet(6)])
    expect(mock.requests[0].raw.match(/(?<="name":"q)\d/g).join('')).toBe('23456')
    expect(mock.requests[0].body.messages.at(-1).content.at(-1)).toHaveProperty('cachePoint')
  })

  const wav = btoa('RIFF\0\0\0\0WAVEfmt ')
  const mp4 = btoa('\0\0\0\x18ftypmp42 and so on')

  test.each([
    ['chat', 'gpt-audio', [{ type: 'input_audio', input_audio: { data: wav, format: 'wav' } }, { type: 'text' }]],
    ['chat', 'Qwen/Qwen3-Omni', [{ type: 'input_audio' }, { video_url: { url: `data:video/mp4;base64,${mp4}` } }]],
    [
      'bedrock',
      'us.amazon.nova-pro-v1:0',
      [{ text: expect.any(String) }, { video: { format: 'mp4', source: { bytes: mp4 } } }],
    ],
    ['bedrock', 'mistral.voxtral-small-24b-2507', [{ audio: { format: 'wav' } }, { text: expect.any(String) }]],
    ['anthropic', 'claude-opus-5-5', [{ type: 'text' }, { type: 'text' }]],
  ])('audio and video on %s reach %s as it takes them, or as a note', async (name, modelId, expected) => {
    const { mock, agent } = await setup(name, { model: { modelId } })
    await agent([
      { type: 'audio', data: wav },
      { type: 'video', data: mp4 },
    ])
    expect(mock.requests[0].body.messages[0].content.slice(0, 2)).toMatchObject(expected)
  })

  test.each([
    ['characters of text', () => 'x'.repeat(10_000_001)],
    ['parts', () => Array(1001).fill(text('x'))],
    ['bytes of media', () => Array(101).fill({ ...image, data: new Uint8Array(1e6) })],
    ['must start with', () => [{ type: 'image', url: `data:${'A'.repeat(5e6)}` }]],
    ['name of part 0', () => [{ ...image, name: 'x'.repeat(1001) }]],
  ])('input past a limit is refused and not stored: %s', async (words, input) => {
    const agent = new Agent({ model: new ScriptedModel([]) })
    await expect(agent(input())).rejects.toMatchObject({
      code: 'invalid_input',
      message: expect.stringContaining(words),
    })
    expect(await agent.history()).toEqual([])
  })
})

describe.each(['anthropic', 'bedrock'])("the caller's own cache marks on %s", (name) => {
  test.each([
    [true, ['5m'], 4],
    ['1h', ['5m', '5m'], 4],
    [true, ['1h', '5m', '1h'], 4],
    ['1h', Array(6).fill('1h'), 4],
    [false, ['1h'], 1],
  ])('with cache %j and %j leave %i legal ones', async (cache, ttls, count) => {
    const tools = ttls.flatMap((ttl, index) =>
      name === 'anthropic'
        ? { name: `own_${index}`, input_schema: { type: 'object' }, cache_control: { type: 'ephemeral', ttl } }
        : [
            { toolSpec: { name: `own_${index}`, inputSchema: { json: { type: 'object' } } } },
            { cachePoint: { type: 'default', ttl } },
          ],
    )
    const params = name === 'anthropic' ? { tools } : { toolConfig: { tools } }
    const { mock, agent } = await setup(name, { model: { cache, params }, systemPrompt: 'Help.' })
    mock.reply(lookups('A'))
    await agent('Go')
    expect(mock.requests[1].raw.match(/cache_control|cachePoint/g)).toHaveLength(count)
  })
})

describe('toolChoice', () => {
  const choiceIn = ({ body }) => body.tool_choice ?? body.toolConfig?.toolChoice

  test.each([
    ['chat', {}, 'required', { type: 'function', function: { name: 'lookup' } }],
    ['aiSdkOpenAI', {}, 'required', { type: 'function', function: { name: 'lookup' } }],
    ['responses', {}, 'required', { type: 'function', name: 'lookup' }],
    ['anthropic', { modelId: 'claude-opus-4-8' }, { type: 'any' }, { type: 'tool', name: 'lookup' }],
    ['nova', {}, { any: {} }, { tool: { name: 'lookup' } }],
  ])('is spelled for %s, and lasts one round also in params', async (name, model, required, named) => {
    const { mock, agent } = await setup(name, { model })
    mock.reply(lookups('A'), 'Done.', lookups('B'))
    await agent('Go', { toolChoice: 'required' })
    await agent('Go', { toolChoice: { name: 'lookup' } })
    expect(mock.requests.map(choiceIn)).toEqual([required, undefined, named, undefined])

    const own = { nova: { toolConfig: { toolChoice: required } }, aiSdkOpenAI: { toolChoice: { type: 'required' } } }
    const always = await setup(name, { model: { ...model, params: own[name] ?? { tool_choice: required } } })
    always.mock.reply(lookups('A'))
    await always.agent('Go')
    await always.agent('Again')
    expect(always.mock.requests.map(choiceIn)).toEqual([required, undefined, required])
  })

  test.each(['anthropic', 'sonnet', 'bedrock', 'llama', 'deepseek', 'aiSdkAnthropic'])(
    'becomes an instruction where %s would refuse it',
    async (name) => {
      const { mock, agent } = await setup(name)
      mock.reply({ reasoning: 'Hm', ...lookups('A') })
      await agent('Go', { toolChoice: { name: 'lookup' } })
      expect(mock.requests.map(({ raw }) => raw.includes('Call the tool'))).toEqual([true, false])
    },
  )
})

test.each([
  ['responses', 'gpt-5.6-sol', 'max', { reasoning: { effort: 'max' } }],
  ['responses', 'gpt-5.4', 'max', { reasoning: { effort: 'xhigh' } }],
  ['responses', 'gpt-5-mini', 'none', { reasoning: { effort: 'minimal' } }],
  ['responses', 'gpt-6.2-sol', 'none', { reasoning: { effort: 'low' } }],
  ['chat', 'gpt-5.4', 'none', { reasoning_effort: 'none', temperature: 0.5 }],
  ['chat', 'deepseek-v4-pro', 'max', { thinking: { type: 'enabled' }, reasoning_effort: 'max', temperature: 0.5 }],
  ['chat', 'deepseek-v4-pro', 'none', { thinking: { type: 'disabled' }, temperature: 0.5 }],
  ['chat', 'glm-4.6', 'high', { thinking: { type: 'enabled' }, temperature: 0.5 }],
  ['chat', 'gpt-4.1', 'high', { temperature: 0.5 }],
  ['chat', 'gpt-5.6-sol', 'max', { reasoning_effort: 'xhigh' }],
  ['chat', 'gemini-pro-latest', 'none', { reasoning_effort: 'low', temperature: 0.5 }],
  ['chat', 'kimi-k2.6', 'none', { thinking: { type: 'disabled' }, temperature: 0.5 }],
  ['chat', 'kimi-k2.7-code', 'none', { temperature: 0.5 }],
  ['chat', 'kimi-k3', 'none', { reasoning_effort: 'low', temperature: 0.5 }],
  ['chat', 'kimi-k3', 'medium', { reasoning_effort: 'high', temperature: 0.5 }],
  ['chat', 'kimi-k3', 'max', { reasoning_effort: 'max', temperature: 0.5 }],
  ['chat', 'mistral-small-latest', 'low', { reasoning_effort: 'high', temperature: 0.5 }],
  ['chat', 'mistral-medium-3-5', 'none', { reasoning_effort: 'none', temperature: 0.5 }],
  ['chat', 'mistral-large-2512', 'none', { temperature: 0.5 }],
  ['chat', 'mistral-large-4-0', 'none', { reasoning_effort: 'low', temperature: 0.5 }],
  ['bedrock', 'us.openai.gpt-5.6-sol', 'high', { reasoning: { effort: 'high' } }],
  ['anthropic', 'claude-opus-4-6', 'high', { thinking: { type: 'adaptive' }, output_config: { effort: 'high' } }],
  ['anthropic', 'claude-haiku-4-5', 'medium', { thinking: { type: 'enabled', budget_tokens: 8192 } }],
  ['anthropic', 'claude-haiku-4-5', 'none', { thinking: { type: 'disabled' }, temperature: 0.5 }],
  ['anthropic', 'claude-opus-5-5', 'none', { output_config: { effort: 'low' }, temperature: 0.5 }],
  [
    'bedrock',
    'us.anthropic.claude-opus-5-5',
    'max',
    { thinking: { type: 'adaptive' }, output_config: { effort: 'max' } },
  ],
  ['aiSdkAnthropic', undefined, 'high', { thinking: { type: 'adaptive' }, output_config: { effort: 'high' } }],
])('on %s, %s gets reasoning: %s as %j', async (name, modelId, reasoning, expected) => {
  const { mock, model } = await setup(name, { model: { ...(modelId && { modelId }), reasoning, temperature: 0.5 } })
  await generate(model)
  const { body } = mock.requests[0]
  const fields = Object.entries({ ...body, ...body.inferenceConfig, ...body.additionalModelRequestFields })
  expect(
    Object.fromEntries(fields.filter(([key]) => /^(reasoning|thinking|output_config|temperature)/.test(key))),
  ).toEqual(expected)
})

test.each([
  [{ reasoning: 'medium' }, 'medium', { maxTokens: 900, temperature: 0.5 }],
  [{ reasoning: 'max' }, 'high', {}],
  [
    { params: { additionalModelRequestFields: { reasoningConfig: { type: 'enabled', maxReasoningEffort: 'high' } } } },
    'high',
    {},
  ],
])('Nova 2 with %j gets the effort %s and the settings %j', async (options, maxReasoningEffort, expected) => {
  const modelId = 'us.amazon.nova-2-lite-v1:0'
  const { mock, model } = await setup('nova', {
    model: { modelId, maxOutputTokens: 900, temperature: 0.5, ...options },
  })
  await generate(model)
  const { inferenceConfig, additionalModelRequestFields } = mock.requests[0].body
  expect(additionalModelRequestFields).toEqual({ reasoningConfig: { type: 'enabled', maxReasoningEffort } })
  expect(inferenceConfig).toEqual(expected)
})

test.each([
  [{ modelId: 'deepseek-v4-pro' }, false],
  [{ modelId: 'deepseek-v4-pro', reasoning: 'none' }, true],
  [{ modelId: 'deepseek-v4-pro', params: { thinking: { type: 'disabled' } } }, true],
  [{ modelId: 'deepseek-chat' }, true],
  [{ modelId: 'deepseek-chat', reasoning: 'low' }, false],
])('DeepSeek with %j is sent a forced choice: %s', async (model, isForced) => {
  const { mock, agent } = await setup('deepseek', { model })
  await agent('Go', { toolChoice: 'required' })
  const { body, raw } = mock.requests[0]
  expect([body.tool_choice === 'required', raw.includes('Call one of your tools')]).toEqual([isForced, !isForced])
})

test.each([
  ['responses', { reasoning: { effort: 'low', summary: 'auto' } }],
  ['anthropic', { output_config: { effort: 'low' } }],
])('params win over reasoning on %s', async (name, params) => {
  const { mock, model } = await setup(name, { model: { reasoning: 'high', params } })
  await generate(model)
  expect(mock.requests[0].body).toMatchObject(params)
})

test.each([...PROTOCOLS, 'aiSdkOpenAI'])(
  "%s gets a call's original id, unless an earlier call has it",
  async (name) => {
    const { mock, model } = await setup(name)
    const messages = ['unique_1', 'unique_2'].flatMap((id) => [
      { role: 'assistant', content: [{ type: 'toolCall', id, originalId: 'call_0', name: 'lookup', input: {} }] },
      { role: 'tool', callId: id, name: 'lookup', content: [text('r')] },
    ])
    await generate(model, { messages: [user('Go'), ...messages] })
    expect(mock.requests[0].items.flatMap(({ id }) => id ?? [])).toEqual(['call_0', 'call_0', 'unique_2', 'unique_2'])
  },
)

describe('a hosted MCP server', () => {
  const url = 'http://127.0.0.1/mcp'
  const hosted = { type: 'mcp', server_label: 'shop', server_url: url, require_approval: 'never' }
  const servers = [{ type: 'url', name: 'shop', url }]

  test.each([
    ['responses', { tools: [hosted] }],
    ['responses', { tools: [{ ...hosted, allowed_tools: ['refund'] }] }],
    ['anthropic', { mcp_servers: servers }],
    ['aiSdkOpenAI', { tools: [{ type: 'provider', id: 'openai.mcp', name: 'shop', args: { serverUrl: url } }] }],
    ['aiSdkOpenAI', { providerOptions: { anthropic: { mcpServers: servers } } }],
  ])('is refused by %s in %j, unless it is declared repeatable', async (name, params) => {
    const refusal = { code: 'invalid_config', message: expect.stringContaining('repeatableHostedMcp') }
    await expect(setup(name, { model: { params } })).rejects.toMatchObject(refusal)
    await expect(setup(name, { model: { params, repeatableHostedMcp: true } })).resolves.toHaveProperty('model')
  })

  test.each([
    ['is limited to read-only tools', { allowed_tools: { read_only: true } }],
    ['runs nothing without an approval', { require_approval: 'always' }],
    ['leaves approvals at their default', { require_approval: undefined }],
  ])('is sent if it %s', async (_, limit) => {
    const tools = [{ ...hosted, ...limit }]
    const { mock, agent } = await setup('responses', { model: { params: { tools } } })
    await agent('Go')
    expect(mock.requests[0].body.tools).toContainEqual(tools[0])
  })
})

describe('a text file with invalid base64', () => {
  const file = (data) => ({ type: 'document', mediaType: 'text/csv', name: 'orders.csv', data }) as const

  test.each(['QUJDR', 'QQ==QQ==', 'QQ=', 'Q==='])('is refused as input: %s', async (data) => {
    const { agent } = await setup('chat')
    expect(await failureOf(agent([file(data)]))).toMatchObject({ code: 'invalid_input' })
  })

  test('is reported when it is already in the history', async () => {
    const { model } = await setup('chat')
    const { omittedMedia } = await generate(model, { messages: [{ role: 'user', content: [file('QUJDR')] }] })
    expect(omittedMedia).toEqual(['orders.csv, as its data is not valid base64'])
  })

  test('is not one that only lacks its padding', async () => {
    const { mock, agent } = await setup('chat')
    await agent([file('QUJDRA')])
    expect(mock.requests[0].raw).toContain('ABCD')
  })
})
