import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import { inspect } from 'node:util'
import Anthropic from '@anthropic-ai/sdk'
import { BedrockRuntimeClient } from '@aws-sdk/client-bedrock-runtime'
import { LLMock } from '@copilotkit/aimock'
import { NodeHttpHandler } from '@smithy/node-http-handler'
import { Agent, checkModel, FallbackModel } from 'loopwright'
import { AnthropicModel } from 'loopwright/anthropic'
import { BedrockModel } from 'loopwright/bedrock'
import { fromOpenAIMessages, OpenAIModel, toOpenAIMessages } from 'loopwright/openai'
import OpenAI, { AzureOpenAI } from 'openai'
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest'
import { z } from 'zod'
import { PROTOCOLS as WIRE } from '../support/mocks/index.js'
import { failureOf, generate, image, lookups, PDF, PNG, PROTOCOLS, setup, targets } from './setup.js'

afterEach(() => vi.unstubAllEnvs())

const http1 = () => ({ clientConfig: { requestHandler: new NodeHttpHandler() } })
const azure = (url, more) =>
  new AzureOpenAI({ baseURL: `${url}/openai`, apiKey: 'azure-key', apiVersion: 'v9', ...more })

describe('a client that is passed in', () => {
  test.each([
    ['chat', (baseURL) => new OpenAIModel({ modelId: 'm', client: new OpenAI({ baseURL }) })],
    ['anthropic', (baseURL) => new AnthropicModel({ modelId: 'm', client: new Anthropic({ baseURL }) })],
    ['bedrock', (endpoint) => new BedrockModel({ modelId: 'm', client: new BedrockRuntimeClient({ endpoint }) })],
  ])('is used on %s, with its own retries off', async (name, create) => {
    const { mock } = await setup(name)
    const model = create(mock.reply({ error: 'outage' }, 'Hi').url)
    expect((await failureOf(generate(model))).code).toBe('model_unavailable')
    expect((await generate(model)).content).toMatchObject([{ text: 'Hi' }])
  })

  test.each([
    ['chat', {}, '/v1/openai/deployments/gpt-5/chat/completions?api-version=v9'],
    ['chat', { deployment: 'mine' }, '/v1/openai/deployments/mine/chat/completions?api-version=v9'],
    ['responses', {}, '/v1/openai/responses?api-version=v9'],
  ])('may be Azure, on %s with %j', async (api, more, path) => {
    const { mock } = await setup(api)
    await generate(new OpenAIModel({ modelId: 'gpt-5', api, maxOutputTokens: 50, client: azure(mock.url, more) }))
    expect(mock.requests[0]).toMatchObject({ path, headers: { 'api-key': 'azure-key' } })
  })

  test.each([
    ['OpenAI', 'chat', OpenAIModel, (baseURL, fetch) => new OpenAI({ baseURL, fetch })],
    ['AzureOpenAI', 'chat', OpenAIModel, (url, fetch) => azure(url, { fetch })],
    ['Anthropic', 'anthropic', AnthropicModel, (baseURL, fetch) => new Anthropic({ baseURL, fetch })],
  ])('gives the fetch of %s a body of text, as the SDK does', async (_, name, Model, create) => {
    const { mock } = await setup(name)
    const own = vi.fn(fetch)
    await generate(new Model({ modelId: 'test-model', client: create(mock.url, own) }))
    expect(JSON.parse(own.mock.calls[0][1].body)).toMatchObject({ model: 'test-model', stream: true })
  })

  test('may rewrite the body, as those for Anthropic on other clouds do', async () => {
    class Hosted extends Anthropic {
      buildRequest(options, more) {
        return super.buildRequest({ ...options, body: { ...options.body, model: `${options.body.model}@1` } }, more)
      }
    }
    const { mock } = await setup('anthropic')
    await generate(new AnthropicModel({ modelId: 'm', client: new Hosted({ baseURL: mock.url }) }))
    expect(mock.requests[0].body.model).toBe('m@1')
  })

  test('is left as it was', async () => {
    const { mock } = await setup('chat')
    const client = new OpenAI({ baseURL: mock.url })
    const before = Object.getOwnPropertyDescriptors(client)
    mock.always({ error: 'outage' })
    await failureOf(generate(new OpenAIModel({ modelId: 'm', client })))
    expect(Object.getOwnPropertyDescriptors(client)).toEqual(before)
  })

  const frames = [{ contentBlockDelta: { delta: { text: 'Hi' } } }, { messageStop: { stopReason: 'end_turn' } }].map(
    (event) => Buffer.from(WIRE.bedrock.frame(event)),
  )
  const handledBy = (respond) => {
    const handle = async (request) => ({ response: { statusCode: 200, headers: {}, ...respond(request) } })
    return new BedrockModel({ modelId: 'm', client: new BedrockRuntimeClient({ requestHandler: { handle } }) })
  }
  async function* generated() {
    yield* frames
  }

  test.each([
    ['a Node stream', () => Readable.from(frames)],
    ['a web stream', () => new Blob(frames).stream()],
    ['a generator', generated],
    ['bytes', () => Buffer.concat(frames)],
  ])('may have a Bedrock handler that reads the request as text, and answers with %s', async (_, body) => {
    const sent = []
    const model = handledBy((request) => {
      sent.push(JSON.parse(request.body).messages[0].content)
      return { body: body() }
    })
    expect([(await generate(model)).content, sent]).toEqual([[{ type: 'text', text: 'Hi' }], [[{ text: 'Hi' }]]])
  })

  test('may have a Bedrock handler that refuses with bytes', async () => {
    const model = handledBy(() => ({ statusCode: 400, body: Buffer.from('{"message":"Input is too long"}') }))
    expect((await failureOf(generate(model))).code).toBe('context_overflow')
  })

  test('is told at once that a stand-in for send() cannot work', async () => {
    const send = vi.fn(async () => ({ stream: [] }))
    const error = await failureOf(new Agent({ model: new BedrockModel({ modelId: 'm', client: { send } }) })('Go'))
    expect([error.code, send.mock.calls.length]).toEqual(['invalid_config', 1])
    expect(error.message).toContain('requestHandler')
  })
})

test('a local server gets Chat Completions, needs no key, and is not sent the one for OpenAI', async () => {
  const { mock } = await setup('chat')
  await generate(new OpenAIModel({ modelId: 'llama3', baseURL: mock.url, temperature: 0, params: { top_k: 5 } }))
  expect(mock.requests[0].body).toMatchObject({ temperature: 0, top_k: 5 })
  expect(JSON.stringify(mock.requests[0].headers)).not.toContain(process.env.OPENAI_API_KEY)
})

test("checkModel passes a Claude whose thinking budget is above the probe's output limit", async () => {
  expect(await checkModel((await setup('sonnet')).model)).toMatchObject({ ok: true })
})

test('a temperature does not get an Anthropic request refused', async () => {
  const { mock, model } = await setup('anthropic', { model: { modelId: 'claude-haiku-4-5', temperature: 0 } })
  await generate(model)
  expect(mock.requests[0].body.temperature).toBe(0)
})

test.each(PROTOCOLS)('%s takes media, overflowPatterns and nativeOutput', async (name) => {
  const options = { media: false, overflowPatterns: [/zu lang/], nativeOutput: true }
  const { mock, model, agent } = await setup(name, { model: options, tools: [] })
  mock.reply('{"days":2}', { error: WIRE[name].error('invalid', 'Die Eingabe ist zu lang') })
  expect((await agent([image], { output: z.object({ days: z.number() }) })).output).toEqual({ days: 2 })
  expect(mock.requests[0].raw).toContain('"json_schema"')
  expect(mock.requests[0].raw).not.toContain(PNG)
  expect((await failureOf(generate(model))).code).toBe('context_overflow')
})

test.each([
  ['"modelId"', () => new BedrockModel({})],
  ['"model"', () => new AnthropicModel({ model: 'claude-opus-5-5' })],
  ['"api"', () => new OpenAIModel({ modelId: 'm', api: 'completions' })],
  ['"params"', () => new OpenAIModel({ modelId: 'm', params: { messages: [] } })],
  ['apiKey', () => new OpenAIModel({ modelId: 'm', client: new OpenAI(), apiKey: 'unused' })],
])('a wrong option is refused at once, naming %s', (words, create) => {
  expect(create).toThrow(expect.objectContaining({ code: 'invalid_config', message: expect.stringContaining(words) }))
})

describe('Bedrock', () => {
  const authorization = async (model?) => {
    const made = await setup('bedrock', { model })
    await generate(made.model)
    return made.mock.requests[0].headers.authorization
  }

  test('signs with the credentials and region of a profile', async () => {
    const folder = mkdtempSync(join(tmpdir(), 'profile-'))
    onTestFinished(() => rmSync(folder, { recursive: true }))
    const profile = '[profile work]\nregion=eu-west-3\naws_access_key_id=WORKKEY\naws_secret_access_key=dummy\n'
    writeFileSync(join(folder, 'config'), profile)
    vi.stubEnv('AWS_CONFIG_FILE', join(folder, 'config')).stubEnv('AWS_REGION', undefined)
    expect(await authorization({ clientConfig: { profile: 'work' } })).toMatch(/Credential=WORKKEY\/\d+\/eu-west-3\//)
  })

  test('takes a region, and a bearer token from the environment or from code', async () => {
    expect(await authorization({ region: 'ap-south-1' })).toContain('/ap-south-1/bedrock/')
    expect(await authorization({ clientConfig: { token: { token: 'from-code' } } })).toBe('Bearer from-code')
    vi.stubEnv('AWS_BEARER_TOKEN_BEDROCK', 'from-env')
    expect(await authorization()).toBe('Bearer from-env')
  })

  test('passes a guardrail on, and reports its intervention', async () => {
    const guardrailConfig = { guardrailIdentifier: 'g1', guardrailVersion: '1' }
    const params = { guardrailConfig, inferenceConfig: { topP: 0.5 } }
    const { mock, agent } = await setup('nova', { model: { params, maxOutputTokens: 50 } })
    mock.reply({ text: 'Blocked.', stop: 'guardrail_intervened' })
    expect(await agent('Go')).toMatchObject({ stopReason: 'refused', text: 'Blocked.' })
    expect(mock.requests[0].body).toMatchObject({ guardrailConfig, inferenceConfig: { topP: 0.5, maxTokens: 50 } })
  })

  test('works over HTTP/1.1, where an abort also closes the request', async () => {
    const { mock, agent, ran } = await setup('bedrock', { mock: { http1: true }, model: http1() })
    mock.reply(lookups('A'), { text: 'Partial', fault: 'stall' })
    for await (const event of agent.stream('Go')) if (event.type === 'textDelta') break
    expect([ran, await mock.requests[1].closed]).toEqual([['A'], true])
  })
})

describe.each(PROTOCOLS)('checkModel on %s', (name) => {
  const variable = { anthropic: 'ANTHROPIC_API_KEY', bedrock: 'AWS_SECRET_ACCESS_KEY' }[name] ?? 'OPENAI_API_KEY'

  async function fromEnvironment() {
    const { mock } = await setup(name)
    for (const endpoint of ['OPENAI_BASE_URL', 'ANTHROPIC_BASE_URL', 'AWS_ENDPOINT_URL']) vi.stubEnv(endpoint, mock.url)
    const model = targets[name].create(undefined, name === 'bedrock' ? {} : { apiKey: undefined })
    return { mock, model, agent: new Agent({ model }) }
  }

  test('makes one small call', async () => {
    const { mock, model } = await setup(name)
    expect(await checkModel(model)).toMatchObject({ ok: true, durationMs: expect.any(Number) })
    expect(mock.requests.map((request) => request.tokens < 50 && request.maxOutputTokens <= 100)).toEqual([true])
  })

  test('tells the causes apart, with the fix that an ordinary run gives', async () => {
    const { mock, model, agent } = await setup(name)
    const causes = []
    for (const error of ['auth', 'access', 'model', undefined]) {
      if (error) mock.always({ error })
      else await mock.close()
      const { ok, cause, fix } = await checkModel(model)
      expect([ok, fix.length > 10]).toEqual([false, true])
      expect((await failureOf(agent('Go'))).message).toContain(fix)
      causes.push(cause)
    }
    expect(causes).toEqual(['bad_credentials', 'no_access', 'unknown_model', 'unreachable'])
  })

  test('says where credentials are looked for', async () => {
    vi.stubEnv(variable, undefined).stubEnv('AWS_ACCESS_KEY_ID', undefined)
    const { mock, model } = await fromEnvironment()
    mock.always({ error: 'auth' })
    const { cause, fix } = await checkModel(model)
    expect(cause).toBe('no_credentials')
    expect(fix).toMatch(name === 'bedrock' ? /AWS_ACCESS_KEY_ID.*(profile|\.aws).*instance/s : variable)
  })

  test('prints no secret, even one that the server repeats', async () => {
    const secret = 'dummy0secret0value0for0this0test'
    vi.stubEnv(name === 'bedrock' ? 'AWS_BEARER_TOKEN_BEDROCK' : variable, secret)
    const { mock, model, agent } = await fromEnvironment()
    mock.always({ error: WIRE[name].error('auth', `Incorrect API key provided: ${secret}`) })
    const error = await failureOf(agent('Go'))
    expect(JSON.stringify(mock.requests[0].headers)).toContain(secret)
    const printed = [await checkModel(model), error, error.result, model].map((value) => inspect(value, { depth: 9 }))
    expect([...printed, JSON.stringify(model)].join()).not.toContain(secret)
  })
})

test('checkModel on Bedrock names a missing region', async () => {
  vi.stubEnv('AWS_REGION', undefined)
  const { model } = await setup('bedrock')
  expect(await checkModel(model)).toMatchObject({ cause: 'no_region', fix: expect.stringContaining('AWS_REGION') })
})

describe('FallbackModel', () => {
  async function pair() {
    const [first, second] = [await setup('anthropic'), await setup('responses')]
    const model = new FallbackModel([first.model, second.model])
    return { first, second, agent: new Agent({ model, tools: [first.lookup], retry: { baseDelayMs: 1 } }) }
  }

  test.each(['outage', 'throttled', 'quota'])('moves on after %s in mid-turn, and says who answered', async (error) => {
    const { first, second, agent } = await pair()
    first.mock.always({ error }).reply({ reasoning: 'Hm', ...lookups('A') })
    const { text, rounds } = await agent('Go')
    expect([text, first.ran]).toEqual(['ok', ['A']])
    expect(rounds.map((round) => round.model)).toEqual([first.model.id, second.model.id])
    expect(second.mock.requests[0].raw).toContain('Order A has shipped')
  })

  test('fails when every model is down, and the next turn works', async () => {
    const { first, second, agent } = await pair()
    for (const { mock } of [first, second]) mock.always({ error: 'outage' })
    expect((await failureOf(agent('Go'))).code).toBe('model_unavailable')
    first.mock.always('Back.')
    expect((await agent('Again')).text).toBe('Back.')
  })
})

test('OpenAI messages seed a conversation on any provider, and come back the same', async () => {
  const call = { id: 'call_1', type: 'function', function: { name: 'lookup', arguments: '{"id":"A"}' } }
  const parts = [
    { type: 'text', text: 'Where is this?' },
    { type: 'image_url', image_url: { url: `data:image/png;base64,${PNG}` } },
    { type: 'file', file: { filename: 'a.pdf', file_data: `data:application/pdf;base64,${PDF}` } },
  ]
  const original = [
    { role: 'user', content: parts },
    { role: 'assistant', content: 'Checking.', tool_calls: [call] },
    { role: 'tool', tool_call_id: 'call_1', content: 'Shipped' },
    { role: 'assistant', content: 'It has shipped.' },
  ]
  const { mock, agent } = await setup('bedrock', { messages: fromOpenAIMessages(original) })
  await agent('Thanks')
  const types = ['user', 'image', 'document', 'assistant', 'call', 'result', 'assistant', 'user']
  expect(mock.requests[0].items.map((item) => item.type)).toEqual(types)
  const added = [
    { role: 'user', content: 'Thanks' },
    { role: 'assistant', content: 'ok' },
  ]
  expect(toOpenAIMessages(await agent.history())).toEqual([...original, ...added])
})

test.each(PROTOCOLS)('%s works against aimock, a server that this project did not write', async (name) => {
  const server = new LLMock({ host: '127.0.0.1', port: 0 })
  server.on({ toolResultContains: 'Order A has shipped' }, { content: 'It is on its way.' })
  server.onMessage('Where', { toolCalls: [{ name: 'lookup', arguments: '{"id":"A"}' }] })
  const url = await server.start()
  onTestFinished(() => server.stop())
  const { lookup, ran } = await setup(name)
  const model = targets[name].create(/chat|responses/.test(name) ? `${url}/v1` : url, name === 'bedrock' ? http1() : {})
  const { text } = await new Agent({ model, tools: [lookup] })('Where is order A?')
  expect([text, ran]).toEqual(['It is on its way.', ['A']])
})
