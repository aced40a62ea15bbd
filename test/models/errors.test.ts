import { getGlobalDispatcher } from 'undici'
import { describe, expect, test } from 'vitest'
import { PROTOCOLS as WIRE } from '../support/mocks/index.js'
import { failureOf, generate, image, PROTOCOLS, setup, user } from './setup.js'

const openAI = (status, message, more = {}) => ({ status, body: { error: { message, ...more } } })
const aws = (status, type, message = 'Failed.') => ({
  status,
  headers: { 'x-amzn-errortype': type },
  body: { message },
})
const claude = (status, type, message, more) => ({ status, body: { type: 'error', error: { type, message, ...more } } })

async function classify(name, error) {
  const { mock, model } = await setup(name)
  mock.reply({ error })
  const failure = await failureOf(generate(model))
  expect(mock.requests, 'the SDK does not retry').toHaveLength(1)
  return failure
}

describe.each([...PROTOCOLS, 'aiSdkOpenAI', 'aiSdkAnthropic'])('%s', (name) => {
  test.each([
    ['auth', 'bad_credentials', 1],
    ['access', 'no_access', 1],
    ['model', 'unknown_model', 1],
    ['quota', 'quota_exceeded', 1],
    ['invalid', 'bad_request', 1],
    ['throttled', 'throttled', 4],
    ['outage', 'model_unavailable', 4],
  ])('%s is %s after %i attempts, and the next turn works', async (error, code, attempts) => {
    const { mock, agent } = await setup(name)
    mock.always({ error })
    expect(await failureOf(agent('Go'))).toMatchObject({ code, result: { stopReason: 'failed' } })
    expect(mock.requests).toHaveLength(attempts)
    mock.always('Back.')
    expect((await agent('Again')).text).toBe('Back.')
  })

  test('an overflow shrinks the view until the request fits', async () => {
    const messages = Array.from({ length: 40 }, (_, at) => ({
      role: at % 2 ? 'assistant' : 'user',
      content: 'word '.repeat(400),
    }))
    const { mock, agent } = await setup(name, { messages, mock: { contextWindow: 12_000 } })
    const { text, compactions } = await agent('Go')
    expect([text, compactions[0].reason]).toEqual(['ok', 'overflow'])
    expect(mock.requests.length).toBeLessThanOrEqual(4)
  })
})

describe('overflow', () => {
  test.each([
    'Input tokens exceed the configured limit of 272000 tokens. Your messages resulted in 300000 tokens.',
    "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.",
    'Your input exceeds the context window of this model.',
    'prompt is too long: 210000 tokens > 200000 maximum',
    'input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000',
    'input length and max_tokens exceed context limit: 198000 + 8192 > 200000',
    'Input is too long for requested model.',
    'too many total text bytes: 9000001 > 9000000',
    'The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).',
    'Please reduce the prompt. (parameter=input_tokens, value=9000)',
    "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
    'the request exceeds the available context size, try increasing it',
    'context shift is disabled',
    'prompt too long; exceeded max context length by 120 tokens',
    'The number of tokens to keep from the initial prompt is greater than the context length.',
    "This endpoint's maximum context length is 131072 tokens. However, you requested about 140000 tokens.",
    'Input length 140000 exceeds the maximum allowed input length of 131040 tokens.',
    'Context Window exceeded for this deployment',
    "Requested token count exceeds the model's maximum context length of 131072 tokens.",
    "Input length (265330) exceeds model's maximum context length (262144).",
    "You passed 9000 input tokens. However, the model's context length is only 8192 tokens",
    'Please reduce the length of the messages or completion.',
    "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
    'Prompt contains 40000 tokens, too large for model with 32768 maximum context length',
    'Invalid request: Your request exceeded model token limit: 262144',
    'invalid params, context window exceeds limit (2013)',
    'InternalError.Algo.InvalidParameter: Range of input length should be [1, 129024]',
    'Prompt too long',
    'PROMPT EXCEEDS MAX LENGTH',
  ])('%s', async (message) => {
    for (const name of PROTOCOLS) {
      expect(await classify(name, WIRE[name].error('invalid', message)), name).toMatchObject({
        code: 'context_overflow',
      })
    }
  })

  const words = "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens."
  const llama = { type: 'exceed_context_size_error', n_prompt_tokens: 9000, n_ctx: 8192 }

  test.each([
    ['chat', openAI(400, 'No.', { code: 'context_length_exceeded' }), {}],
    ['chat', openAI(400, 'No.', { code: '1261' }), {}],
    ['chat', openAI(500, 'No.', { code: 500, ...llama }), { contextWindow: 8192, inputTokens: 9000 }],
    ['chat', openAI(503, 'No.', { code: 400, ...llama }), { contextWindow: 8192 }],
    ['chat', openAI(500, 'no user query found in messages'), {}],
    ['chat', { status: 400 }, {}],
    ['chat', { status: 413 }, {}],
    ['chat', { status: 400, body: { object: 'error', message: words } }, { contextWindow: 8192 }],
    ['chat', { status: 400, body: { detail: words } }, { contextWindow: 8192 }],
    ['chat', { status: 400, body: { error: words } }, { contextWindow: 8192 }],
    ['chat', { status: 400, body: [{ error: { code: 400, message: words } }] }, { contextWindow: 8192 }],
    ['chat', { status: 400, body: words }, { contextWindow: 8192 }],
    ['chat', openAI(400, 'Provider returned error', { metadata: { raw: words } }), { contextWindow: 8192 }],
    ['anthropic', claude(413, 'request_too_large', 'Request exceeds the maximum size'), {}],
    [
      'anthropic',
      claude(400, 'invalid_request_error', 'prompt is too long: 9 tokens > 8 maximum'),
      { contextWindow: 8, inputTokens: 9 },
    ],
    ...[
      'The decoder prompt (length 9000) is longer than the maximum model length of 8192.',
      'Input length (9000 tokens) exceeds the maximum allowed length (8192 tokens). Use a shorter input.',
      'Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192. Given: 9000 `inputs` tokens and 1 `max_new_tokens`',
      'Input validation error: `inputs` must have less than 8192 tokens. Given: 9000',
      'Trying to keep the first 9000 tokens when context the overflows. However, the model is loaded with context length of only 8192 tokens, which is not enough.',
      'Cannot truncate prompt with n_keep (9000) >= n_ctx (8192)',
    ].map((message) => ['chat', openAI(400, message), { contextWindow: 8192 }]),
    ['chat', openAI(400, 'max_tokens must be at least 1, got -808.'), {}],
  ])('%s %j', async (name, error, details) => {
    expect(await classify(name, error)).toMatchObject({ code: 'context_overflow', retryable: false, ...details })
  })

  const history = Array.from({ length: 20 }, (_, at) => ({
    role: at % 2 ? 'assistant' : 'user',
    content: 'word '.repeat(400),
  }))

  test.each([
    ...PROTOCOLS.map((name) => [name, { stop: 'overflow' }]),
    ['chat', { stop: 'length', usage: { inputTokens: 128_000, outputTokens: 0 } }],
  ])('on %s, a reply that ends with %j shrinks the view', async (name, reply) => {
    const { mock, agent } = await setup(name, { messages: history, model: { contextWindow: 128_000 } })
    mock.reply(reply)
    expect((await agent('Go')).text).toBe('ok')
    expect(mock.requests[1].tokens).toBeLessThan(mock.requests[0].tokens)
  })
})

const perMinute = (limit, asked) =>
  `Request too large for model on tokens per min (TPM): Limit ${limit}, Requested ${asked}. Reduce the length of the messages.`

test.each([
  // Look-alikes of overflow, where dropping history is the wrong response.
  ['bedrock', aws(429, 'ThrottlingException', 'Too many tokens, please wait before trying again.'), 'throttled'],
  ['chat', openAI(429, perMinute(30000, 45000), { code: 'rate_limit_exceeded' }), 'quota_exceeded'],
  ['chat', openAI(413, perMinute(6000, 9000), { code: 'rate_limit_exceeded' }), 'quota_exceeded'],
  [
    'chat',
    openAI(429, 'Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000.'),
    'throttled',
  ],
  ['chat', { status: 413, body: '<html>413 Request Entity Too Large</html>' }, 'bad_request'],
  [
    'chat',
    openAI(400, "litellm.ContextWindowExceededError: Invalid 'tool_calls[0].id': string too long."),
    'bad_request',
  ],
  ['chat', { status: 400, body: { object: 'error', message: 'Unknown field: store' } }, 'bad_request'],
  [
    'chat',
    { status: 422, body: { object: 'error', message: { detail: [{ type: 'extra_forbidden' }] } } },
    'bad_request',
  ],
  // A 429 that waiting cannot mend, and one that it can.
  ...[
    'credit_balance_exhausted',
    'organization_spend_limit_exceeded',
    'project_spend_limit_exceeded',
    'organization_usage_limit_exceeded',
  ].map((code) => ['responses', openAI(429, 'No.', { code }), 'quota_exceeded']),
  ['responses', openAI(429, 'No.', { code: 'slow_down' }), 'throttled'],
  [
    'anthropic',
    claude(429, 'rate_limit_error', 'No.', { details: { error_code: 'enforced_spend_limit_reached' } }),
    'quota_exceeded',
  ],
  [
    'anthropic',
    claude(400, 'invalid_request_error', 'Your credit balance is too low to access the Anthropic API.'),
    'quota_exceeded',
  ],
  ['chat', openAI(402, 'Insufficient Balance'), 'quota_exceeded'],
  ['chat', openAI(429, 'Your prepayment credits are depleted.', { status: 'RESOURCE_EXHAUSTED' }), 'quota_exceeded'],
  ['chat', openAI(429, 'Usage limit reached for 5 hour.', { code: '1308' }), 'quota_exceeded'],
  ...[403, 429].map((status) => [
    'chat',
    {
      status,
      body: { error: 'Your team has either used all available credits or reached its monthly spending limit.' },
    },
    'quota_exceeded',
  ]),
  // Wrong keys and models under other statuses.
  [
    'chat',
    { status: 400, body: [{ error: { message: 'API key not valid. Please pass a valid API key.' } }] },
    'bad_credentials',
  ],
  [
    'chat',
    { status: 400, body: { code: 'Client specified an invalid argument', error: 'Incorrect API key provided' } },
    'bad_credentials',
  ],
  ['chat', openAI(404, 'model "llama9" not found, try pulling it first'), 'unknown_model'],
  ['chat', openAI(400, 'Model Not Exist'), 'unknown_model'],
  [
    'chat',
    openAI(404, 'The API deployment for this resource does not exist.', { code: 'DeploymentNotFound' }),
    'unknown_model',
  ],
  [
    'bedrock',
    aws(403, 'ExpiredTokenException', 'The security token included in the request is expired'),
    'bad_credentials',
  ],
  [
    'bedrock',
    aws(403, 'InvalidSignatureException', 'The request signature we calculated does not match'),
    'bad_credentials',
  ],
  [
    'bedrock',
    aws(403, 'AccessDeniedException', 'Authentication failed: Please make sure your API Key is valid.'),
    'bad_credentials',
  ],
  [
    'bedrock',
    aws(404, 'ResourceNotFoundException', 'This model version has reached the end of its life.'),
    'unknown_model',
  ],
  [
    'bedrock',
    aws(400, 'ValidationException', "Invocation of model ID m with on-demand throughput isn't supported."),
    'unknown_model',
  ],
  // Outages.
  ['chat', { status: 502, body: '<html>Bad Gateway</html>' }, 'model_unavailable'],
  ['chat', openAI(408, 'Timed out'), 'model_unavailable'],
  ['anthropic', claude(504, 'timeout_error', 'Timed out'), 'model_unavailable'],
  ['bedrock', aws(500, 'InternalServerException'), 'model_unavailable'],
  ['bedrock', aws(408, 'ModelTimeoutException'), 'model_unavailable'],
])('%s %j is %s', async (name, error, code) => {
  expect((await classify(name, error)).code).toBe(code)
})

test.each([
  openAI(404, 'No endpoints found that support image input'),
  openAI(403, 'openai/gpt-4.1 requires moderation on OpenAI. Your input was flagged for "violence".'),
  { status: 403, body: { code: 'permission-denied', error: 'Content violates usage guidelines.' } },
  openAI(403, 'You do not have permission to access the File abc or it may not exist.', {
    status: 'PERMISSION_DENIED',
  }),
])('content that is refused with %j does not fail later turns', async (error) => {
  const { mock, agent } = await setup('chat')
  mock.always(({ items }) => (items.some(({ type }) => type === 'image') ? { error } : 'Fine.'))
  const { code } = await failureOf(agent([{ type: 'text', text: 'Look.' }, image]))
  expect([code, (await agent('Never mind.')).text]).toEqual(['bad_request', 'Fine.'])
})

describe('a rate limit inside a successful response', () => {
  const limited = (message, code = 'rate_limit_exceeded') => ({ type: 'error', error: { code, message } })
  const failed = (error) => ({ type: 'response.failed', response: { status: 'failed', error, output: [] } })

  test.each([
    ['Rate limit reached for gpt-5 on tokens per min (TPM). Please try again in 11.054s. Visit', 12_000],
    ['Rate limit reached. Please try again in 28ms.', undefined],
    ['Rate limit reached. Please try again in 1m2.5s.', 63_000],
    ['Please retry after 35 seconds.', 35_000],
    ['Please try again in 2 more tabs.', undefined],
  ])('has the wait that its message names: %s', async (message, retryAfterMs) => {
    const { mock, model } = await setup('responses')
    mock.reply({ events: [limited(message)] })
    const error = await failureOf(generate(model))
    expect([error.code, error.retryAfterMs]).toEqual(['throttled', retryAfterMs])
  })

  test.each([
    ['an error event after the failed response', [failed(null), limited('No.')]],
    ['the code too_many_requests', [limited('No.', 'too_many_requests')]],
    ['no code', [failed({ message: 'Your requests to gpt-5 in eastus have exceeded the token rate limit.' })]],
  ])("has Azure's Retry-After header, with %s", async (_, events) => {
    for (const options of [{}, { dispatcher: getGlobalDispatcher() }]) {
      const { mock, model } = await setup('responses', { model: options })
      mock.reply({ events, headers: { 'retry-after': '7' } })
      expect(await failureOf(generate(model))).toMatchObject({ code: 'throttled', retryAfterMs: 7000 })
    }
  })

  test('has no wait that it only quotes from the user', async () => {
    const { mock, model } = await setup('responses')
    const said = 'My bank says to try again in 9000 seconds.'
    mock.reply({ events: [limited(`No capacity for "${said}"`)] })
    const error = await failureOf(generate(model, { messages: [user(said)] }))
    expect([error.code, error.retryAfterMs]).toEqual(['throttled', undefined])
  })

  test('is not awaited for long from a server that keeps the connection open', async () => {
    const { mock, agent } = await setup('responses', { limits: { modelIdleMs: 10_000 }, retry: { attempts: 1 } })
    mock.reply({ events: [`data: ${JSON.stringify(failed(null))}\n\n`], fault: 'stall' })
    expect((await failureOf(agent('Hi'))).message).toContain('ended with "failed"')
  })

  test('is not assumed for a failed response that no error follows', async () => {
    const { mock, model } = await setup('responses')
    mock.reply({ events: [failed(null)] })
    expect((await failureOf(generate(model))).code).toBe('broken_reply')
  })
})

test("a server's own words reach the message, whatever the shape of its body", async () => {
  const error = await classify('chat', { status: 400, body: { object: 'error', message: 'Unknown field: store' } })
  expect(error.message).toContain('Unknown field: store')
})

test.each([
  ['responses', { type: 'error', code: 'rate_limit_exceeded', message: 'No.' }, 'throttling'],
  ['responses', { type: 'error', error: { code: 'insufficient_quota', message: 'No.' } }, 'quota'],
  [
    'responses',
    { type: 'response.failed', response: { error: { code: 'invalid_prompt', message: 'No.' } } },
    'bad_request',
  ],
  ['anthropic', claude(0, 'api_error', 'No.').body, 'outage'],
  ['anthropic', claude(0, 'invalid_request_error', 'No.').body, 'bad_request'],
  ['bedrock', { throttlingException: { message: 'Too many tokens, please wait' } }, 'throttling'],
  ['bedrock', { internalServerException: { message: 'No.' } }, 'outage'],
  ['bedrock', { serviceUnavailableException: { message: 'No.' } }, 'outage'],
  ['bedrock', { validationException: { message: 'Input is too long for requested model.' } }, 'overflow'],
  ['bedrock', { validationException: { message: 'No.' } }, 'bad_request'],
])('on %s, a first event %j is %s', async (name, event, kind) => {
  const { mock, model } = await setup(name)
  mock.reply({ events: [event] })
  expect((await failureOf(generate(model))).kind).toBe(kind)
  expect(mock.requests).toHaveLength(1)
})

test.each([
  [
    'chat',
    "This model's maximum context length is 8192 tokens. However, you requested 9012 tokens (12 in the messages, 9000 in the completion).",
  ],
  ['anthropic', 'input length and `max_tokens` exceed context limit: 12 + 9000 > 8192'],
  ['bedrock', 'input length and max_tokens exceed context limit: 12 + 9000 > 8192'],
])(
  'on %s, a tiny prompt with too large an output limit lowers the limit and keeps the history',
  async (name, message) => {
    const messages = [
      { role: 'user', content: 'Hi' },
      { role: 'assistant', content: 'Hello' },
    ]
    const { mock, agent } = await setup(name, { messages, model: { maxOutputTokens: 9000 } })
    mock.always(({ maxOutputTokens }) =>
      maxOutputTokens > 8180 ? { error: WIRE[name].error('invalid', message) } : 'Fits.',
    )
    expect(await agent('Go')).toMatchObject({ text: 'Fits.', compactions: [] })
    expect(mock.requests.map((request) => request.items.length)).toEqual([3, 3])
  },
)
