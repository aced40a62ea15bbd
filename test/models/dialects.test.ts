// One behaviour, in the spellings of other servers and through other adapters.

import { createAnthropic } from '@ai-sdk/anthropic'
import { createOpenAI } from '@ai-sdk/openai'
import { Agent, FallbackModel } from 'loopwright'
import { AiSdkModel } from 'loopwright/ai-sdk'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'
import { chunk, failureOf, fragments, generate, itemsOf, lookups, setup } from './setup.js'

const call = fragments({ index: 0, id: 'call_1', function: { name: 'lookup', arguments: '{}' } })
const calling = (...deltas) => ({ events: [...deltas.map((delta) => chunk(delta)), call, chunk({}, 'tool_calls')] })

const responses = (output, more = {}) => ({
  events: [
    { type: 'response.created', response: { id: 'resp_1', created_at: 1, model: 'm' } },
    ...output.flatMap((item, output_index) =>
      ['added', 'done'].map((state) => ({ type: `response.output_item.${state}`, output_index, item })),
    ),
    {
      type: `response.${more.status ?? 'completed'}`,
      response: { status: 'completed', output, usage: { input_tokens: 5, output_tokens: 5 }, ...more },
    },
  ],
})

const claude = (stop_reason, ...blocks) => ({
  events: [
    { type: 'message_start', message: { id: 'msg_1', role: 'assistant', usage: { input_tokens: 5 } } },
    ...blocks.flatMap(([content_block, ...deltas], index) => [
      { type: 'content_block_start', index, content_block },
      ...deltas.map((delta) => ({ type: 'content_block_delta', index, delta })),
      { type: 'content_block_stop', index },
    ]),
    { type: 'message_delta', delta: { stop_reason }, usage: { output_tokens: 5 } },
    { type: 'message_stop' },
  ],
})
const say = (text, ...more) => [{ type: 'text', text: '' }, ...more, { type: 'text_delta', text }]

describe('reasoning', () => {
  test.each([
    { content: [{ type: 'reasoning', summary: [{ type: 'summary_text', text: 'Hm' }] }] },
    { content: [{ type: 'reasoning', text: 'Hm' }] },
    { reasoning_details: [{ type: 'reasoning.text', text: 'Hm' }] },
    { thinking_blocks: [{ type: 'thinking', thinking: 'Hm' }] },
  ])('is read from %j', async (delta) => {
    const { mock, agent } = await setup('chat')
    mock.reply({ events: [chunk(delta), chunk({ content: 'Yes' }, 'stop')] })
    expect((await agent('Go')).rounds).toMatchObject([{ text: 'Yes', reasoning: 'Hm' }])
  })

  test.each([
    ['<reasoning>H</reasoning><reasoning>m</reasoning>\n<reasons>', '<reasons>'],
    ['<think>H</think>\n<think>m</think> <thin', '<thin'],
    ['<|channel>thoughtHm<channel|>Yes', 'Yes'],
    ['<|START_THINKING|>Hm<|END_THINKING|>Yes', 'Yes'],
  ])('is split from %j in deltas of any size', async (written, text) => {
    const { mock, model } = await setup('chat', { model: { modelId: 'openai.gpt-oss-120b-1:0' } })
    for (const size of [1, 2, 5, 100]) {
      mock.reply({ text: written.match(new RegExp(`.{1,${size}}`, 'gs')) })
      const streamed = { reasoning: '', text: '' }
      const { content } = await generate(model, {}, (delta) => {
        if (delta.text) streamed[delta.type] += delta.text
      })
      expect(streamed).toEqual({ reasoning: 'Hm', text })
      expect(content.map((part) => part.text)).toEqual(['Hm', text])
    }
  })

  test('goes back to DeepSeek also on a reply with no calls', async () => {
    const { mock, agent } = await setup('chat', { model: { modelId: 'deepseek-flash' } })
    mock.reply({ reasoning: 'Hm', text: 'Hello' })
    await agent('Hi')
    await agent('Again')
    expect(mock.requests[1].body.messages[1]).toEqual({ role: 'assistant', content: 'Hello', reasoning_content: 'Hm' })
  })

  test.each(['', 'Hm, so'])("goes back in LiteLLM's blocks, when %j comes with the signature", async (thinking) => {
    const { mock, agent } = await setup('chat', { model: { modelId: 'claude-sonnet-4-6' } })
    const delta = (text) => ({ reasoning_content: text, thinking_blocks: [{ type: 'thinking', thinking: text }] })
    const redacted = { type: 'redacted_thinking', data: 'R' }
    const signed = { type: 'thinking', thinking, signature: 'S' }
    mock.reply(calling(delta('Hm,'), delta(' so'), { thinking_blocks: [signed, redacted] }))
    expect((await agent('Go')).rounds[0].reasoning).toBe('Hm, so')
    expect(mock.requests[1].body.messages[1].thinking_blocks).toEqual([{ ...signed, thinking: 'Hm, so' }, redacted])
  })

  test('of an open model goes back on Responses as text', async () => {
    const { mock, agent } = await setup('responses', { model: { modelId: 'deepseek-flash' } })
    const thought = { type: 'reasoning', id: 'rs_1', summary: [], content: [{ type: 'reasoning_text', text: 'Hm' }] }
    mock.reply(
      responses([thought, { type: 'function_call', id: 'fc_1', call_id: 'c', name: 'lookup', arguments: '{}' }]),
    )
    await agent('Go')
    expect(mock.requests[1].body.input[1]).toEqual(thought)
  })

  test('of an open model goes back on Messages with no signature, and under a changed prompt', async () => {
    let round = 0
    const middleware = [{ model: (request, next) => next({ ...request, system: `Round ${++round}` }) }]
    const { mock, agent } = await setup('anthropic', { model: { modelId: 'MiniMax-M2' }, middleware })
    const thought = [
      { type: 'thinking', thinking: '' },
      { type: 'thinking_delta', thinking: 'Hm' },
    ]
    mock.reply(claude('tool_use', thought, [{ type: 'tool_use', id: 'toolu_1', name: 'lookup', input: {} }]))
    await agent('Go')
    expect(mock.requests[1].body.messages[1].content[0]).toEqual({ type: 'thinking', thinking: 'Hm', signature: '' })
  })

  test("with a budget is off through the AI SDK while the turn has another model's calls", async () => {
    const first = await setup('chat')
    const { mock } = await setup('anthropic')
    const provider = createAnthropic({ baseURL: `${mock.url}/v1`, apiKey: 'dummy' })
    const backup = new AiSdkModel({ model: provider('claude-sonnet-4-5'), reasoning: 'low' })
    first.mock.reply(lookups('A1'), { error: 'outage' }, { error: 'outage' })
    const agent = new Agent({ model: new FallbackModel([first.model, backup]), tools: [first.lookup] })
    await agent('Go')
    await agent('Again')
    expect(mock.requests.map(({ body }) => body.thinking?.type)).toEqual([undefined, 'enabled'])
  })
})

describe('an unfinished reply', () => {
  test.each([
    ...['repetition', 'timeout', 'max_completion_tokens', 'TOO_MANY_TOOL_CALLS', 'OTHER'].map((one) => [
      one,
      'truncated',
    ]),
    ...['content_filter: OTHER', 'LANGUAGE', 'MODEL_ARMOR'].map((one) => [one, 'refused']),
  ])('that ends with %s is %s', async (stop, stopReason) => {
    for (const name of ['chat', 'aiSdkOpenAI']) {
      const { mock, agent } = await setup(name)
      mock.reply({ text: 'Half', stop })
      expect(await agent('Go')).toMatchObject({ stopReason, text: 'Half' })
    }
  })

  test('on Responses is not completed through the AI SDK', async () => {
    const { mock } = await setup('responses')
    const model = new AiSdkModel(createOpenAI({ baseURL: mock.url, apiKey: 'dummy' }).responses('gpt-5.6-sol'))
    mock.reply(responses([], { status: 'incomplete', incomplete_details: { reason: 'max_messages' } }))
    expect((await generate(model)).ending).toBe('truncated')
    mock.reply(responses([{ type: 'computer_call', id: 'cu_1', status: 'completed' }]))
    expect((await failureOf(generate(model))).message).toContain('waits for the client')
  })
})

describe("through Anthropic's provider for the AI SDK", () => {
  test('the summary of a compaction is not part of the answer', async () => {
    const { mock, model } = await setup('aiSdkAnthropic')
    const summary = [
      { type: 'compaction', content: null },
      { type: 'compaction_delta', content: 'Summary' },
    ]
    mock.reply(claude('end_turn', summary, say('Answer')))
    expect((await new Agent({ model })('Go')).text).toBe('Answer')
  })

  test('a paused search goes on with no message after it, and its source has the quotation', async () => {
    const tools = [{ type: 'provider', id: 'anthropic.web_search_20250305', name: 'web_search', args: {} }]
    const { mock, agent } = await setup('aiSdkAnthropic', { model: { params: { tools } } })
    const page = { url: 'https://ferries.example', title: 'Ferries' }
    const search = { type: 'server_tool_use', id: 'srvtoolu_1', name: 'web_search', input: {} }
    const content = [{ type: 'web_search_result', ...page, encrypted_content: 'E' }]
    const citation = { type: 'web_search_result_location', ...page, cited_text: 'At six', encrypted_index: 'I' }
    mock.reply(
      claude('pause_turn', [search], say('One.')),
      claude(
        'end_turn',
        [{ type: 'web_search_tool_result', tool_use_id: search.id, content }],
        say(' Two.', { type: 'citations_delta', citation }),
      ),
    )
    expect(await agent('Go')).toMatchObject({ text: 'One. Two.', sources: [{ ...page, citedText: 'At six' }] })
    expect(mock.requests[1].body.messages.at(-1).role).toBe('assistant')
  })
})

test.each([
  [{}, 64_000],
  [{ params: { providerOptions: { bedrock: { reasoningConfig: { budgetTokens: 4000 } } } } }, 60_000],
])("Bedrock's provider for the AI SDK, with %j, gets an output limit of %i for Claude", (options, limit) => {
  const modelId = 'us.anthropic.claude-sonnet-4-5-20250929-v1:0'
  const model = { specificationVersion: 'v3', provider: 'amazon-bedrock', modelId, doStream() {} }
  expect(new AiSdkModel({ model, ...options }).maxOutputTokens).toBe(limit)
})

describe.each(['chat', 'aiSdkOpenAI'])('on %s', (name) => {
  const failing = (status, error) => ({ error: { status, body: { error } } })

  test.each([
    failing(500, { type: 'server_error', message: 'image input is not supported - hint: provide the mmproj' }),
    failing(500, { type: 'server_error', message: 'tools param requires --jinja flag' }),
    failing(500, { type: 'invalid_request_error', message: 'Unknown field' }),
    failing(501, { type: 'not_supported_error', message: 'Not on this server' }),
    { events: [{ error: { code: 'content_filter', message: 'Filtered' } }] },
    { events: [{ error: { code: 'bio_policy', message: 'Flagged' } }] },
  ])('%j is neither retried nor passed to a fallback', async (reply) => {
    const { mock, model } = await setup(name)
    mock.reply(reply)
    const agent = new Agent({ model: new FallbackModel([model, new ScriptedModel(['Backup'])]) })
    expect([(await failureOf(agent('Go'))).code, mock.requests.length]).toEqual(['bad_request', 1])
  })

  test.each([
    [failing(400, { message: 'Failed to parse tool call arguments as JSON' }), 'broken_reply'],
    [failing(400, 'Invalid function calling output.'), 'broken_reply'],
    [failing(400, { message: 'litellm.BadRequestError: GroqException - Failed to call a function.' }), 'broken_reply'],
    [
      failing(400, { message: 'Provider returned error', metadata: { raw: 'Failed to call a function.' } }),
      'broken_reply',
    ],
    [
      failing(503, { type: 'service_unavailable_error', code: 'invalid_request_error', message: 'Busy' }),
      'model_unavailable',
    ],
    [
      failing(429, { message: 'Over quota', details: [{ quotaId: 'GenerateRequestsPerDayPerProject' }] }),
      'quota_exceeded',
    ],
  ])('%j is %s', async (reply, code) => {
    const { mock, model } = await setup(name)
    mock.reply(reply)
    expect((await failureOf(generate(model))).code).toBe(code)
  })
})

describe('a schema', () => {
  async function sent(name, modelId, inputSchema) {
    const { mock, model } = await setup(name, { model: { modelId } })
    await generate(model, { tools: [{ name: 'pin', description: 'Pin.', inputSchema }] })
    return mock.requests[0].tools[0].schema
  }

  test.each(['chat', 'responses'])('has no lookaround on %s, and keeps other patterns', async (name) => {
    const [email, code] = ['^(?!\\.)\\S+@\\S+$', '^(?:[A-Z]\\d)+$'].map((pattern) => ({ type: 'string', pattern }))
    const { properties } = await sent(name, 'gpt-4.1', { type: 'object', properties: { email, code } })
    expect(properties).toEqual({ email: { type: 'string', description: expect.stringContaining('(?!') }, code })
  })

  test('has its references in $defs for Kimi', async () => {
    const list = (group) => ({ type: 'object', properties: { next: { $ref: `#/${group}/Item` } } })
    const schema = await sent('chat', 'kimi-k2.6', {
      ...list('definitions'),
      definitions: { Item: list('definitions') },
    })
    expect(schema).toEqual({ ...list('$defs'), $defs: { Item: list('$defs') } })
  })

  test('has a bare root for Nova 1', async () => {
    const bare = { type: 'object', properties: { title: { type: 'string', title: 'Title' } }, required: ['title'] }
    const given = { ...bare, title: 'Pin', description: 'A pin.', additionalProperties: false }
    expect(await sent('nova', 'us.amazon.nova-pro-v1:0', given)).toEqual(bare)
  })
})

test.each([
  ['chat', 'kimi-k2.6'],
  ['anthropic', 'deepseek-flash'],
])('on %s, %s gets no forced choice while it thinks by default', async (name, modelId) => {
  const { mock, agent } = await setup(name, { model: { modelId } })
  await agent('Go', { toolChoice: 'required' })
  expect(mock.requests[0].body.tool_choice).toBeUndefined()
  expect(itemsOf(mock.requests[0], 'user').at(-1).text).toContain('Call one of')
})

test("a call that one of OpenAI's programs made goes back with its caller, and so does its result", async () => {
  const { mock, agent } = await setup('responses')
  const caller = { type: 'program', caller_id: 'call_p' }
  const program = { type: 'program', id: 'prog_1', call_id: 'call_p', code: 'lookup()', fingerprint: 'F' }
  mock.reply(
    responses([program, { type: 'function_call', id: 'fc_1', call_id: 'c', name: 'lookup', arguments: '{}', caller }]),
  )
  await agent('Go')
  expect(mock.requests[1].body.input.slice(1)).toMatchObject([
    program,
    { caller },
    { type: 'function_call_output', caller },
  ])
})
