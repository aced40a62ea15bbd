import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { inspect, promisify } from 'node:util'
import { gzipSync } from 'node:zlib'
import { BedrockRuntimeClient } from '@aws-sdk/client-bedrock-runtime'
import { Agent } from 'loopwright'
import { AnthropicModel } from 'loopwright/anthropic'
import { BedrockModel } from 'loopwright/bedrock'
import { OpenAIModel } from 'loopwright/openai'
import { Agent as Pool } from 'undici'
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest'
import { bundler } from '../support/bundle.js'
import { PROTOCOLS as WIRE } from '../support/mocks/index.js'
import { chunk, failureOf, generate, lookups, PROTOCOLS, setup } from './setup.js'

const bundle = bundler()

afterEach(() => {
  vi.restoreAllMocks()
  vi.unstubAllEnvs()
})

const hi = WIRE.chat.frame(chunk({ content: 'Hi' }, 'stop'))

test.each(PROTOCOLS)('%s reuses its connections', async (name) => {
  const { mock, agent } = await setup(name)
  mock.reply(...[...'ABCDEFGHI'].map((id) => lookups(id)))
  await agent('Go')
  expect(mock.requests).toHaveLength(10)
  expect(mock.connections).toBeLessThan(5)
})

test('Bedrock reaches an HTTP/1.1 endpoint with no option set', async () => {
  const { agent } = await setup('bedrock', { mock: { http1: true } })
  expect((await agent('Go')).text).toBe('ok')
})

test('a compressed reply is read', async () => {
  const { mock, agent } = await setup('chat')
  mock.reply({ events: [gzipSync(hi)], headers: { 'content-encoding': 'gzip' }, fault: 'unfinished' })
  expect((await agent('Go')).text).toBe('Hi')
})

test('a redirect to another server does not take the key along', async () => {
  for (const name of ['chat', 'anthropic']) {
    const [first, second] = [await setup(name), await setup(name)]
    const location = second.mock.url + (name === 'chat' ? '/chat/completions' : '/v1/messages')
    first.mock.always({ error: { status: 307, headers: { location } } })
    await generate(first.model).catch(() => {})
    expect(JSON.stringify(first.mock.requests[0].headers)).toContain('dummy-key')
    expect(JSON.stringify(second.mock.requests.map((request) => request.headers))).not.toContain('dummy-key')
  }
})

test.each([
  ['anthropic', { temperature: 0 }],
  ['chat', { headers: { 'api-key': 'dummy-key' } }],
])('on %s with %j, a key in a header of its own follows no redirect', async (name, model) => {
  const [first, second] = [await setup(name, { model }), await setup(name)]
  first.mock.always({ error: { status: 307, headers: { location: second.mock.url } } })
  const { code, message } = await failureOf(generate(first.model))
  expect([code, message, second.mock.requests]).toEqual(['bad_request', expect.stringContaining('baseURL'), []])
})

describe('after many direct replies', () => {
  async function warmed(name, options) {
    const made = await setup(name, options)
    const fetched = vi.spyOn(globalThis, 'fetch')
    for (let call = 0; call < 21; call++) await generate(made.model)
    expect(fetched.mock.lastCall[1]).toMatchObject({ redirect: 'error', window: null })
    return made
  }

  test('a new redirect costs one retry, and is followed from then on', async () => {
    const [{ mock, agent }, moved] = [await warmed('chat'), await setup('chat')]
    mock.always({ error: { status: 307, headers: { location: `${moved.mock.url}/chat/completions` } } })
    const attempts = []
    for (let turn = 0; turn < 25; turn++) attempts.push((await agent.session()('Go')).rounds[0].attempts)
    expect(attempts).toEqual([2, ...Array(24).fill(1)])
  })

  test('a key in a header of its own still follows no redirect', async () => {
    const [{ mock, agent }, moved] = [
      await warmed('anthropic', { model: { temperature: 0 } }),
      await setup('anthropic'),
    ]
    mock.always({ error: { status: 307, headers: { location: moved.mock.url } } })
    const { message } = await failureOf(agent('Go'))
    expect([message, moved.mock.requests]).toEqual([expect.stringContaining('Set baseURL to the new'), []])
  })

  test("a runtime that refuses redirect: 'error' gets the request again without it", async () => {
    const refusing = (url, init) => {
      if (init.redirect === 'error') throw new TypeError('Invalid redirect value. Use "follow" or "manual".')
      return fetch(url, init)
    }
    const { mock, agent } = await setup('chat', { model: { fetch: refusing }, retry: { baseDelayMs: 100_000 } })
    let attempts = 0
    for (let turn = 0; turn < 25; turn++) attempts += (await agent.session()('Go')).rounds[0].attempts
    expect([attempts, mock.requests.length]).toEqual([26, 25])
  })

  test('a refusal is read', async () => {
    const { mock, model } = await warmed('chat')
    mock.reply({ error: 'auth' })
    expect((await failureOf(generate(model))).code).toBe('bad_credentials')
  })

  test.each([0, undefined])('an abort after %s events closes the request', async (after) => {
    const { mock, agent } = await warmed('chat')
    const stop = new AbortController()
    mock.reply({ text: 'Par', fault: 'stall', after })
    const running = agent('Go', { signal: stop.signal })
    const request = await mock.received(21)
    stop.abort()
    expect([(await running).stopReason, await request.closed]).toEqual(['aborted', true])
  })
})

test('a server that holds the connection after its last event holds nothing up', async () => {
  const { mock, agent } = await setup('chat')
  mock.reply({ events: [hi, WIRE.chat.trailer], fault: 'stall' })
  expect((await agent('Go')).text).toBe('Hi')
})

test.each(['chat', 'anthropic'])('%s uses the fetch and headers that it is given', async (name) => {
  const own = vi.fn(fetch)
  const { mock, model } = await setup(name, { model: { fetch: own, headers: { 'x-team': 'orders' } } })
  await generate(model)
  expect([own.mock.calls.length, mock.requests[0].headers['x-team']]).toEqual([1, 'orders'])
})

test('a global fetch that an application has patched is used', async () => {
  const patched = vi.spyOn(globalThis, 'fetch')
  await generate((await setup('chat')).model)
  expect(patched).toHaveBeenCalledOnce()
})

test.each(['chat', 'anthropic'])(
  'on %s a key that no header can hold is a wrong key, and is not printed',
  async (name) => {
    const { model } = await setup(name, { model: { apiKey: 'dummy…secret' } })
    const error = await failureOf(generate(model))
    expect([error.code, error.message.includes('secret')]).toEqual(['bad_credentials', false])
  },
)

test('a process ends by itself while its connections are idle', async () => {
  const [chat, bedrock] = [await setup('chat'), await setup('bedrock')]
  const program = `
    import { Agent } from 'loopwright'
    import { BedrockModel } from 'loopwright/bedrock'
    import { OpenAIModel } from 'loopwright/openai'
    const [baseURL, endpoint] = process.argv.slice(2)
    const models = [new OpenAIModel({ modelId: 'm', baseURL }), new BedrockModel({ modelId: 'm', clientConfig: { endpoint } })]
    for (const model of models) console.log(String(await new Agent({ model })('Go')))`
  const flags = [await bundle.program(program), chat.mock.url, bedrock.mock.url]
  const { stdout } = await promisify(execFile)(process.execPath, flags, { timeout: 50_000 })
  expect(stdout).toBe('ok\nok\n')
})

test('Bedrock calls that share a client keep their own body, answer and signal', async () => {
  const { mock, agent } = await setup('bedrock')
  mock.always(({ items: [{ text }] }) => (text === 'stall' ? { text, fault: 'stall' } : { text, delayMs: 2 }))
  const stop = new AbortController()
  const stalled = agent.session()('stall', { signal: stop.signal })
  const first = await mock.received(0)
  const questions = [...'abcdefgh']
  const answers = Promise.all(questions.map((question) => agent.session()(question)))
  await mock.received(1)
  stop.abort()
  expect([(await stalled).stopReason, await first.closed]).toEqual(['aborted', true])
  expect((await answers).map(({ text, rounds }) => [text, rounds[0].attempts])).toEqual(
    questions.map((text) => [text, 1]),
  )
})

/** A loopback server. `answer` returns `[status, body, headers]`. */
async function serve(answer) {
  const requests = []
  const server = createServer(async (request, response) => {
    requests.push({ path: request.url, headers: request.headers, body: await json(request) })
    const [status, body, headers] = answer(requests.at(-1))
    response.writeHead(status, headers).end(body.constructor === Object ? JSON.stringify(body) : body)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close().closeAllConnections())
  return { url: `http://127.0.0.1:${server.address().port}`, requests }
}

describe.each(['chat', 'responses', 'anthropic'])('a dispatcher on %s', (name) => {
  async function dispatched(options = {}) {
    const dispatcher = new Pool()
    onTestFinished(() => dispatcher.destroy())
    const fetched = vi.spyOn(globalThis, 'fetch')
    return { ...(await setup(name, { model: { dispatcher, ...options } })), fetched }
  }

  test('carries a whole run, with a retry, and fetch is not called', async () => {
    const { mock, agent, ran, fetched } = await dispatched({ headers: { 'x-team': 'orders' } })
    mock.reply({ error: 'throttled' }, lookups('A'), { text: 'Par', fault: 'cut' }, 'Shipped.')
    expect([(await agent('Go')).text, ran, fetched.mock.calls]).toEqual(['Shipped.', ['A'], []])
    expect(mock.requests[0].headers).toMatchObject({ authorization: 'Bearer dummy-key', 'x-team': 'orders' })
  })

  test('sends the same body as fetch, whatever the characters', async () => {
    const text = 'é 漢 😀 \ud800 \b , ['
    const model = { params: { metadata: { user_id: text } } }
    const bodies = []
    for (const { mock, lookup, ...made } of [await setup(name, { model }), await dispatched(model)]) {
      await new Agent({ model: made.model, tools: [lookup], systemPrompt: text })(text)
      bodies.push(mock.requests[0].body)
    }
    expect(bodies[1]).toEqual(bodies[0])
    expect(bodies[1].metadata.user_id).toBe(text.toWellFormed())
  })

  test.each([0, undefined])('closes the request on an abort after %s events', async (after) => {
    const { mock, agent } = await dispatched()
    const stop = new AbortController()
    mock.reply({ text: 'Par', fault: 'stall', after })
    const running = agent('Go', { signal: stop.signal })
    const request = await mock.received(0)
    stop.abort()
    expect([(await running).stopReason, await request.closed]).toEqual(['aborted', true])
  })

  test('reports a refusal, a redirect and a server that is down', async () => {
    const { mock, model } = await dispatched()
    mock.reply({ error: 'auth' }, { error: { status: 307, headers: { location: mock.url } } })
    const codes = [(await failureOf(generate(model))).code, (await failureOf(generate(model))).code]
    await mock.close()
    expect([...codes, (await failureOf(generate(model))).code]).toEqual([
      'bad_credentials',
      'bad_request',
      'unreachable',
    ])
  })
})

test('a dispatcher reads a compressed reply', async () => {
  const { mock, agent } = await setup('chat', { model: { dispatcher: new Pool() } })
  mock.reply({ events: [gzipSync(hi)], headers: { 'content-encoding': 'gzip' }, fault: 'unfinished' })
  expect((await agent('Go')).text).toBe('Hi')
})

test('a dispatcher is also used when the SDK finds the credentials', async () => {
  const { mock } = await setup('anthropic')
  vi.stubEnv('ANTHROPIC_API_KEY', undefined)
    .stubEnv('ANTHROPIC_AUTH_TOKEN', 'token')
    .stubEnv('ANTHROPIC_BASE_URL', mock.url)
  const fetched = vi.spyOn(globalThis, 'fetch')
  const { content } = await generate(new AnthropicModel({ modelId: 'm', dispatcher: new Pool() }))
  expect([content[0].text, mock.requests[0].headers.authorization, fetched.mock.calls]).toEqual([
    'ok',
    'Bearer token',
    [],
  ])
})

test.each([{ dispatcher: {} }, { dispatcher: new Pool(), fetch }])(
  'a wrong dispatcher option is refused',
  (options) => {
    expect(() => new OpenAIModel({ modelId: 'm', ...options })).toThrow(/"dispatcher"/)
  },
)

describe('the API at a gateway', () => {
  const useResponses = { error: { message: 'Function tools are not supported here. Use /v1/responses instead.' } }
  const completed = { type: 'response.completed', response: { status: 'completed', output: [] } }

  test.each([
    ['gpt-6.2-sol', 'responses'],
    ['openai/gpt-5.6-terra', 'responses'],
    ['gpt-5.1-codex', 'responses'],
    ['gpt-5.2', 'chat'],
    ['gpt-oss-20b', 'chat'],
    ['DeepSeek-V3', 'chat'],
  ])('for %s is %s', (modelId, api) => {
    expect(new OpenAIModel({ modelId, baseURL: 'https://shop.openai.azure.com/openai/v1' }).api).toBe(api)
  })

  test.each([
    [
      'my-deployment',
      [400, useResponses],
      [200, WIRE.responses.frame(completed)],
      'chat/completions responses responses',
    ],
    [
      'gpt-6.1-sol',
      [200, hi + WIRE.chat.frame(WIRE.chat.trailer)],
      [404, 'Not found'],
      'responses chat/completions chat/completions',
    ],
  ])('for %s follows what the server says, and is remembered', async (modelId, chat, responses, paths) => {
    const { url, requests } = await serve(({ path }) => (path === '/responses' ? responses : chat))
    const model = new OpenAIModel({ modelId, baseURL: url })
    await generate(model)
    await generate(model)
    expect(requests.map(({ path }) => path.slice(1)).join(' ')).toBe(paths)
  })

  test('stays as it was if the server knows the model on neither', async () => {
    const { url } = await serve(() => [404, { error: { message: 'No such model' } }])
    const model = new OpenAIModel({ modelId: 'gpt-6.1-sol', baseURL: url })
    expect([(await failureOf(generate(model))).code, model.api]).toEqual(['unknown_model', 'responses'])
  })
})

describe('Bedrock', () => {
  const bedrockAt = (endpoint, modelId = 'm') => new BedrockModel({ modelId, clientConfig: { endpoint } })
  const events = [{ contentBlockDelta: { delta: { text: 'Hi' } } }, { messageStop: { stopReason: 'end_turn' } }]
  const frames = Buffer.concat(events.map((event) => Buffer.from(WIRE.bedrock.frame(event))))

  test.each([20, -20])('signs again for a server whose clock is %i minutes ahead', async (minutes) => {
    const { url, requests } = await serve(({ headers }) => {
      const now = new Date(Date.now() + minutes * 60_000)
      const signedAt = Date.parse(headers['x-amz-date'].replace(/(....)(..)(..)T(..)(..)/, '$1-$2-$3T$4:$5:'))
      if (Math.abs(signedAt - now) < 300_000) return [200, frames, { date: now.toUTCString() }]
      return [
        403,
        { message: 'Signature expired' },
        { date: now.toUTCString(), 'x-amzn-errortype': 'InvalidSignatureException' },
      ]
    })
    const model = bedrockAt(url)
    const replies = [await generate(model), await generate(model)]
    expect([replies[1].content[0].text, requests.length]).toEqual(['Hi', 3])
  })

  test('runs tools without streaming on a model that needs that', async () => {
    const { url, requests } = await serve(({ path, body }) => {
      if (path.endsWith('-stream')) return [400, { message: "This model doesn't support tool use in streaming mode." }]
      const asks = body.messages.length === 1
      const content = [
        asks ? { toolUse: { toolUseId: 't1', name: 'lookup', input: { id: 'A' } } } : { text: 'Shipped.' },
      ]
      const usage = { inputTokens: 30, outputTokens: 9 }
      return [200, { output: { message: { content } }, stopReason: asks ? 'tool_use' : 'end_turn', usage }]
    })
    const { lookup, ran } = await setup('llama')
    const { text, usage } = await new Agent({ model: bedrockAt(url, 'meta.llama'), tools: [lookup] })('Go')
    expect([text, ran, usage.outputTokens]).toEqual(['Shipped.', ['A'], 18])
    expect(requests.map(({ path }) => path.split('/').pop())).toEqual(['converse-stream', 'converse', 'converse'])
  })

  test.each(['outage', 'throttled'])("runs a client's own middleware, and does not retry after %s", async (error) => {
    const { mock } = await setup('bedrock')
    const client = new BedrockRuntimeClient({ endpoint: mock.url, maxAttempts: 5 })
    const tag = (next) => (args) =>
      next({
        ...args,
        request: Object.assign(args.request, { headers: { ...args.request.headers, 'x-team': 'orders' } }),
      })
    client.middlewareStack.add(tag, { step: 'build' })
    const before = client.middlewareStack.identify()
    mock.always({ error })
    await failureOf(generate(new BedrockModel({ modelId: 'm', client })))
    expect(mock.requests.map(({ headers }) => headers['x-team'])).toEqual(['orders'])
    expect(client.middlewareStack.identify()).toEqual(before)
  })

  test('streams more than 50 replies at once', async () => {
    const { mock, agent } = await setup('bedrock', { mock: { http1: true } })
    const stop = new AbortController()
    mock.always({ text: 'Par', fault: 'stall' })
    const runs = Array.from({ length: 60 }, () => agent.session()('Go', { signal: stop.signal }))
    await mock.received(59)
    stop.abort()
    expect(new Set((await Promise.all(runs)).map((run) => run.stopReason))).toEqual(new Set(['aborted']))
  })
})

const SECRET = 'dummy0secret/value+0'
const basic = `Basic ${SECRET}`
test.each([
  ['a key', (baseURL) => new OpenAIModel({ modelId: 'm', baseURL, apiKey: SECRET })],
  ['a header', (baseURL) => new OpenAIModel({ modelId: 'm', baseURL, headers: { 'x-gateway': SECRET } })],
  [
    'a header with a scheme',
    (baseURL) => new OpenAIModel({ modelId: 'm', baseURL, headers: { authorization: basic } }),
  ],
  [
    'a header with a line break',
    (baseURL) => new OpenAIModel({ modelId: 'm', baseURL, headers: { 'x-gateway': `${SECRET}\nx` } }),
  ],
  ['a query', (url) => new OpenAIModel({ modelId: 'm', baseURL: `${url}/v1?code=${encodeURIComponent(SECRET)}&` })],
  ['a password', (url) => new OpenAIModel({ modelId: 'm', baseURL: url.replace('//', '//user:dummy0secret@') })],
  ['a key for Anthropic', (baseURL) => new AnthropicModel({ modelId: 'm', baseURL, apiKey: SECRET })],
  [
    'a session token',
    (endpoint) => {
      const credentials = async () => ({ accessKeyId: 'dummy', secretAccessKey: 'dummy', sessionToken: SECRET })
      return new BedrockModel({ modelId: 'm', clientConfig: { endpoint, credentials } })
    },
  ],
])('a printed error does not show %s that the server repeats', async (_, create) => {
  const { url } = await serve(({ path, headers }) => {
    const message = `Refused ${headers.authorization?.split(' ')[1]} ${path} ${JSON.stringify(headers)}`
    return [401, { error: { message } }]
  })
  const error = await failureOf((async () => new Agent({ model: create(url) })('Go'))())
  expect(inspect(error, { depth: 9 })).not.toContain('dummy0secret')
})
