// Streams that gateways and self-hosted servers get wrong, in ways that would run a tool wrongly or hide a failure.
import { tool } from 'loopwright'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import { chunk, fragments, generate, lookups, PROTOCOLS, setup } from './setup.js'

const [A, B] = ['{"id":"A"}', '{"id":"B"}']
const header = (index, id, args = '') => fragments({ index, id, function: { name: 'lookup', arguments: args } })
const rest = (index, args) => fragments({ index, function: { arguments: args } })
const callsEnd = chunk({}, 'tool_calls')
const completed = (...output) => ({ type: 'response.completed', response: { status: 'completed', output } })

/** The arguments that the tool ran with, and the run's result, when the first reply is `events`. */
async function replay(name, events) {
  const { mock, agent, ran } = await setup(name)
  mock.reply({ events })
  return { ran, ...(await agent('Go')) }
}

describe("the upstream's own finish reason", () => {
  const end = (finish_reason, native_finish_reason) => ({
    choices: [{ index: 0, delta: {}, finish_reason, native_finish_reason }],
  })

  test.each(['length', 'max_output_tokens'])('%s keeps a call from running', async (native) => {
    const { ran, rounds } = await replay('chat', [header(0, 'a'), end('tool_calls', native)])
    expect([ran, rounds[0].ending]).toEqual([[], 'truncated'])
  })

  test('still counts when the usage chunk repeats only the common reason', async () => {
    const { ran, rounds } = await replay('chat', [header(0, 'a'), end('tool_calls', 'length'), end('tool_calls', null)])
    expect([ran, rounds[0].ending]).toEqual([[], 'truncated'])
  })

  test('network_error gets the reply retried', async () => {
    const result = await replay('chat', [chunk({ content: 'The refund was' }), end('stop', 'network_error')])
    expect(result).toMatchObject({ text: 'ok', rounds: [{ attempts: 2 }] })
  })

  test.each([
    ['stop', 'a_new_word', 'complete'],
    ['length', 'completed', 'truncated'],
    ['content_filter', 'OTHER', 'refused'],
  ])('leaves %s as it is when it is %s', async (reason, native, ending) => {
    const { rounds } = await replay('chat', [chunk({ content: 'Hi' }), end(reason, native)])
    expect(rounds).toMatchObject([{ finishReason: reason, ending }])
  })
})

describe('a reply with no content', () => {
  const nothing = [chunk({ role: 'assistant', content: '' }), chunk({}, 'stop')]
  const usage = { choices: [], usage: { prompt_tokens: 9, completion_tokens: 1 } }
  const call = [header(0, 'a', A), callsEnd]

  test.each([
    ['is retried if it lacks the usage that the server reported before', [...call, usage], nothing, 'ok'],
    ['is the answer if it has usage', [...call, usage], [...nothing, usage], ''],
    ['is the answer from a server that never reports usage', call, nothing, ''],
  ])('%s', async (_, first, second, text) => {
    const { mock, agent } = await setup('chat')
    mock.reply({ events: first }, { events: second }, 'ok')
    expect(await agent('Go')).toMatchObject({ stopReason: 'completed', text })
  })
})

describe('arguments reach their call', () => {
  test.each([
    ['under another index', [header(2, 'a'), rest(0, A), header(3, 'b'), rest(1, B)]],
    ['under a new index each', [header(0, 'a'), rest(1, '{"id"'), rest(2, ':"A"}'), header(3, 'b', B)]],
    ['in a second copy of the call', [header(0, 'a'), header(1, 'a', A), header(2, 'b', B), header(3, 'b')]],
  ])('on Chat Completions %s', async (_, events) => {
    const { ran, toolCalls } = await replay('chat', [...events, callsEnd])
    expect([ran, toolCalls.length]).toEqual([['A', 'B'], 2])
  })

  test('on Chat Completions, or the reply is retried if they could belong to two calls', async () => {
    const events = [header(2, 'a'), header(3, 'b'), rest(0, A), rest(1, B), callsEnd]
    expect(await replay('chat', events)).toMatchObject({ ran: [], rounds: [{ attempts: 2 }] })
  })

  test('with the signature of the copy that has them', async () => {
    const { mock, agent } = await setup('chat')
    const extra_content = { google: { thought_signature: 'signed' } }
    const copy = fragments({ index: 1, id: 'a', function: { name: 'lookup', arguments: A }, extra_content })
    mock.reply({ events: [header(0, 'a'), copy, callsEnd] })
    await agent('Go')
    expect(mock.requests[1].body.messages[1].tool_calls).toMatchObject([{ function: { arguments: A }, extra_content }])
  })

  const item = (id, args = '') => ({ type: 'function_call', call_id: id, name: 'lookup', arguments: args })
  const streamed = (output_index, id, args) => [
    { type: 'response.output_item.added', output_index, item: item(id) },
    { type: 'response.function_call_arguments.done', output_index, arguments: args },
    { type: 'response.output_item.done', output_index, item: item(id) },
  ]

  test.each([
    ['their own done event', [...streamed(0, 'a', A), ...streamed(1, 'b', B), completed()]],
    ['the last event', [...streamed(0, 'a', ''), ...streamed(1, 'b', ''), completed(item('a', A), item('b', B))]],
    ...['a', ''].map((id) => [
      `the last event, and both calls have the id "${id}"`,
      [...streamed(0, id, ''), ...streamed(1, id, ''), completed(item(id, A), item(id, B))],
    ]),
  ])('on Responses when they are only in %s', async (_, events) => {
    expect((await replay('responses', events)).ran).toEqual(['A', 'B'])
  })

  test('on Responses, and not an earlier call that has the same index and no arguments', async () => {
    const done = (item) => ({ type: 'response.output_item.done', output_index: 0, item })
    const args = { type: 'response.function_call_arguments.done', output_index: 0, arguments: B }
    const { ran } = await replay('responses', [done(item('a')), args, done(item('b', B)), completed()])
    expect(ran).toEqual(['none', 'B'])
  })
})

test('on Responses, an answer that is only in the last event is read after streamed reasoning', async () => {
  const thought = { type: 'reasoning', id: 'rs', summary: [{ type: 'summary_text', text: 'Hm' }] }
  const message = { type: 'message', id: 'msg', content: [{ type: 'output_text', text: 'Hi' }] }
  const events = [{ type: 'response.output_item.done', output_index: 0, item: thought }, completed(thought, message)]
  expect((await replay('responses', events)).rounds).toMatchObject([{ reasoning: 'Hm', text: 'Hi' }])
})

test('on Responses, the parts of a reasoning summary are separate paragraphs', async () => {
  const { mock, model } = await setup('responses')
  const texts = ['**Plan** Look.', '**Check** Fine.']
  const thought = { type: 'reasoning', id: 'rs', summary: texts.map((text) => ({ type: 'summary_text', text })) }
  const events = texts.flatMap((delta, summary_index) => [
    { type: 'response.reasoning_summary_part.added', output_index: 0, summary_index },
    { type: 'response.reasoning_summary_text.delta', output_index: 0, summary_index, delta },
  ])
  mock.reply({
    events: [...events, { type: 'response.output_item.done', output_index: 0, item: thought }, completed(thought)],
  })
  const heard = []
  const { content } = await generate(model, {}, ({ text }) => heard.push(text))
  expect([heard.join(''), content[0].text]).toEqual(Array(2).fill(texts.join('\n\n')))
})

test('on Responses, streamed text is not sent again when the last event divides it into messages', async () => {
  const { mock, model } = await setup('responses')
  const thought = { type: 'reasoning', id: 'rs', summary: [] }
  const texts = ['One. ', 'Two.']
  const events = [
    { type: 'response.output_item.done', output_index: 0, item: thought },
    ...texts.map((delta) => ({ type: 'response.output_text.delta', delta })),
    completed(thought, ...texts.map((text) => ({ type: 'message', content: [{ type: 'output_text', text }] }))),
  ]
  mock.reply({ events })
  const heard = []
  await generate(model, {}, ({ type, text }) => type === 'text' && heard.push(text))
  expect(heard).toEqual(texts)
})

test('calls that share an id run once each when all of them are sent again', async () => {
  const ran = []
  const input = z.object({ id: z.string() })
  const poll = tool({
    name: 'lookup',
    description: 'Poll.',
    input,
    repeatable: true,
    execute: ({ id }) => ran.push(id),
  })
  const { mock, agent } = await setup('chat', { tools: [poll] })
  mock.reply({ events: [...[A, B, A, B].map((args, index) => header(index, 'a', args)), callsEnd] })
  await agent('Go')
  expect(ran).toEqual(['A', 'B'])
})

test.each(PROTOCOLS)('on %s, a call that is sent twice under one id runs once, even if it may repeat', async (name) => {
  let runs = 0
  const input = z.object({})
  const roll = tool({ name: 'roll', description: 'Roll a die.', input, repeatable: true, execute: () => ++runs })
  const { mock, agent } = await setup(name, { tools: [roll] })
  mock.reply({ toolCalls: ['a', 'a', 'b'].map((id) => ({ id, name: 'roll', input: {} })) })
  await agent('Go')
  expect(runs).toBe(2)
})

test.each([
  ['zeros do not erase the input', 0, 90],
  ['a corrected count replaces the first', 100, 100],
])('on Messages, %s', async (_, cache_read_input_tokens, cacheReadTokens) => {
  const { mock, model } = await setup('anthropic')
  const message = { content: [{ type: 'text', text: 'Hi' }], usage: { input_tokens: 10, cache_read_input_tokens: 90 } }
  const usage = { input_tokens: 0, cache_read_input_tokens, output_tokens: 5 }
  const end = { type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage }
  mock.reply({ events: [{ type: 'message_start', message }, end, { type: 'message_stop' }] })
  expect((await generate(model)).usage).toMatchObject({ inputTokens: 100, outputTokens: 5, cacheReadTokens })
})

test.each([
  [
    'anthropic',
    'messages.1.content.0: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified.',
  ],
  ['responses', "Invalid 'input[1].id': string too long. Expected a string with maximum length 64."],
  ['responses', "Invalid 'input[2].id': 'call_1'. Expected an ID that begins with 'fc'."],
  ['chat', "messages.1.assistant.reasoning_content: property 'messages.1.assistant.reasoning_content' is unsupported"],
  ['chat', 'Unable to submit request because Thought signature is not valid.'],
])('on %s, the session goes on without its reasoning after: %s', async (name, message) => {
  const { mock, agent, ran } = await setup(name)
  const refusal = { error: { status: 400, body: { error: { type: 'invalid_request_error', message } } } }
  const answer = ({ raw }) => (raw.includes('Pondering') ? refusal : 'Shipped.')
  mock.always(answer).reply({ reasoning: 'Pondering', ...lookups('A') })
  expect([(await agent('Go')).text, ran, mock.requests.length]).toEqual(['Shipped.', ['A'], 3])
  expect(mock.requests[2].raw).toContain('Order A has shipped')
})
