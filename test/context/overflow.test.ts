import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { failureOf, setup } from '../models/setup.js'
import { PROTOCOLS as WIRE } from '../support/mocks/index.js'
import { chat, talk, words } from './support.js'

const W = 6_000
const said = (protocol, message) => [
  protocol,
  (n) => ({ error: WIRE[protocol].error('invalid', message.replace('#', n)) }),
  message,
]
const http = (protocol, status, error) => [
  protocol,
  () => ({ error: { status, body: error && { error } } }),
  `${status} ${JSON.stringify(error)}`,
]
const ends = (protocol, reply) => [protocol, () => reply, JSON.stringify(reply)]
const named = ([protocol, refuse, label]) => [protocol, label, refuse]

const WORDINGS = [
  http('chat', 400, { message: 'No.', code: 'context_length_exceeded' }),
  said('chat', `Input tokens exceed the configured limit of ${W} tokens. Your messages resulted in # tokens.`),
  said('chat', `This model's maximum context length is ${W} tokens. However, your messages resulted in # tokens.`),
  said('responses', 'Your input exceeds the context window of this model.'),
  said('anthropic', `prompt is too long: # tokens > ${W} maximum`),
  said('anthropic', `input length and \`max_tokens\` exceed context limit: # + 1000 > ${W}`),
  said('anthropic', 'input length and max_tokens exceed context limit'),
  http('anthropic', 413, { type: 'request_too_large', message: 'Request exceeds the maximum size' }),
  ...['anthropic', 'bedrock', 'chat'].map((protocol) => ends(protocol, { stop: 'model_context_window_exceeded' })),
  said('bedrock', 'Input is too long for requested model.'),
  said('bedrock', 'too many total text bytes: 9000001 > 9000000'),
  said('bedrock', 'The model returned the following errors: prompt is too long'),
  said('bedrock', `This model's maximum context length is ${W} tokens.`),
  said('bedrock', `input length and \`max_tokens\` exceed context limit: # + 1000 > ${W}`),
  said('chat', `The input token count (#) exceeds the maximum number of tokens allowed (${W}).`),
  said('chat', 'Please shorten the prompt. (parameter=input_tokens, value=#)'),
  said('chat', `The input (# tokens) is longer than the model's context length (${W} tokens).`),
  http('chat', 500, {
    code: 500,
    message: 'No.',
    type: 'exceed_context_size_error',
    n_prompt_tokens: 40_000,
    n_ctx: W,
  }),
  http('chat', 503, { code: 400, message: 'the request exceeds the available context size' }),
  http('chat', 500, { message: 'context shift is disabled' }),
  said('chat', 'prompt too long; exceeded max context length by 120 tokens'),
  http('chat', 500, { message: 'no user query found in messages' }),
  said('chat', 'The number of tokens to keep from the initial prompt is greater than the context length.'),
  said('chat', `This endpoint's maximum context length is ${W} tokens. However, you requested about # tokens.`),
  said('chat', `Input length # exceeds the maximum allowed input length of ${W} tokens.`),
  said('chat', 'Context Window exceeded for this deployment'),
  said('chat', `Requested token count exceeds the model's maximum context length of ${W} tokens.`),
  said('chat', `Input length (#) exceeds model's maximum context length (${W}).`),
  said('chat', `You passed # input tokens. However, the model's context length is only ${W} tokens`),
  said('chat', 'Please reduce the length of the messages or completion.'),
  said('chat', `This model's maximum prompt length is ${W} but the request contains # tokens.`),
  said('chat', `Prompt contains # tokens, too large for model with ${W} maximum context length`),
  said('chat', `Invalid request: Your request exceeded model token limit: ${W}`),
  said('chat', 'invalid params, context window exceeds limit (2013)'),
  said('chat', `InternalError.Algo.InvalidParameter: Range of input length should be [1, ${W}]`),
  http('chat', 400, { message: 'No.', code: '1261' }),
  said('chat', 'Prompt too long'),
  said('chat', 'PROMPT EXCEEDS MAX LENGTH'),
  said('chat', `prompt token count of # exceeds the limit of ${W}`),
  http('chat', 400),
  http('chat', 413),
  ends('chat', { stop: 'length', usage: { inputTokens: W, outputTokens: 0 } }),
].map(named)

/** An agent with a long history, on a server that refuses requests over its window. */
async function overflowing(protocol, refuse, { window = W, ...options } = {}) {
  const { mock, agent } = await setup(protocol, { messages: chat(20, 1_000), ...options })
  mock.always((request) => (request.tokens > window ? refuse(request.tokens) : 'ok'))
  return { mock, agent, refused: () => mock.requests.filter((request) => request.tokens > window).length }
}

test.each(WORDINGS)('%s: %s', async (protocol, _label, refuse) => {
  const { agent, mock, refused } = await overflowing(protocol, refuse)
  const result = await agent('Go.')
  expect(result.text).toBe('ok')
  expect(result.compactions.at(-1).reason).toBe('overflow')
  expect(mock.requests.at(-1).items.length).toBeGreaterThan(1)
  const failures = refused()
  expect(failures).toBeLessThanOrEqual(3)

  await talk(agent.session('other'), 4, () => words(2_000))
  expect(refused(), 'the window is remembered').toBe(failures)
  expect(await agent.history()).toHaveLength(42)
})

const [, unnamed] = said('chat', 'Prompt too long')

test.each([1_000, 2_500, 16_000, 60_000])('an unnamed window of %i is found within three failures', async (window) => {
  const { agent, refused } = await overflowing('chat', unnamed, { window, messages: chat(110, 500) })
  expect((await agent('Go.')).text).toBe('ok')
  expect(refused()).toBeLessThanOrEqual(3)
})

test('a guessed window is tried again after an hour', async () => {
  const { mock, agent } = await setup('chat', { messages: chat(10) })
  mock.reply(unnamed())
  await agent('Go.')
  const budget = async () => (await agent.session()('Hi.')).rounds[0].context.budgetTokens
  expect(await budget()).toBeLessThan(2_000)
  const now = performance.now.bind(performance)
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + 3_600_001)
  onTestFinished(() => clock.mockRestore())
  expect(await budget()).toBeGreaterThan(100_000)
})

test('an unfamiliar wording is not retried, and overflowPatterns teaches it', async () => {
  const [, refuse] = said('chat', 'Zu viel Text')
  const unknown = await overflowing('chat', refuse)
  expect([(await failureOf(unknown.agent('Go.'))).code, unknown.refused()]).toEqual(['bad_request', 1])
  const taught = await overflowing('chat', refuse, { model: { overflowPatterns: [/zu viel/i] } })
  expect((await taught.agent('Go.')).text).toBe('ok')
})

test.each(['chat', 'anthropic', 'bedrock'])(
  '%s: an unknown stop reason is surfaced, and cuts nothing',
  async (protocol) => {
    const { mock, agent } = await setup(protocol, { messages: chat(10) })
    const warnings = []
    agent.on('warning', ({ code }) => warnings.push(code))
    mock.reply({ text: 'Hm.', stop: 'novel_reason' })
    expect([(await agent('Go.')).compactions, warnings]).toEqual([[], ['unknown_finish_reason']])
  },
)

test.each(['anthropic', 'bedrock'])('%s: cached tokens count toward a cut', async (protocol) => {
  const { mock, agent } = await setup(protocol, { model: { contextWindow: 16_000, maxOutputTokens: 1_000 } })
  mock.always(({ tokens }) => ({ text: 'ok', usage: { inputTokens: tokens * 2, cacheReadTokens: tokens * 2 - 5 } }))
  await talk(agent, 14, () => words(800))
  expect(Math.max(...mock.requests.map(({ tokens }) => tokens * 2))).toBeLessThan(16_000)
})

describe('a look-alike never cuts the history', () => {
  const perMinute =
    'Request too large for model on tokens per min (TPM): Limit 6000, Requested 9000. Reduce the length of the messages.'
  const throttled = {
    status: 429,
    headers: { 'x-amzn-errortype': 'ThrottlingException' },
    body: { message: 'Too many tokens, please wait before trying again.' },
  }

  test.each(
    [
      ends('bedrock', { error: throttled }),
      http('chat', 413, { message: perMinute, code: 'rate_limit_exceeded' }),
      http('chat', 429, { message: perMinute, code: 'rate_limit_exceeded' }),
      ends('chat', { error: { status: 413, body: '<html>413 Request Entity Too Large</html>' } }),
      said('chat', "litellm.ContextWindowExceededError: Invalid 'tool_calls[0].id': string too long."),
    ].map(named),
  )('%s: %s', async (protocol, _label, refuse) => {
    const { mock, agent } = await setup(protocol, { messages: chat(10) })
    mock.always(refuse())
    const { code, result } = await failureOf(agent('Go.'))
    expect(code).not.toBe('context_overflow')
    expect(result.compactions).toEqual([])
    mock.always('ok')
    await agent('Again.')
    expect(mock.requests.at(-1).items[0].text).toContain('Question 0')
  })

  const sizes = `This model's maximum context length is 16000 tokens. However, you requested 66000 tokens (# in the messages, 64000 in the completion).`
  test.each([
    [{ maxOutputTokens: 64_000 }, sizes],
    [{}, sizes],
    [{ maxOutputTokens: 64_000 }, 'Your input exceeds the context window of this model.'],
  ])('a small prompt with %j gets a lower output limit: %s', async (model, message) => {
    const { mock, agent } = await setup('chat', { messages: chat(10), model })
    const [, refuse] = said('chat', message)
    mock.always(({ tokens, maxOutputTokens = 64_000 }) => (tokens + maxOutputTokens > 16_000 ? refuse(tokens) : 'ok'))
    const results = await talk(agent, 2)
    expect(results.flatMap(({ compactions }) => compactions)).toEqual([])
    expect(mock.requests).toHaveLength(3)
  })
})
