import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { createAnthropic } from '@ai-sdk/anthropic'
import { createOpenAI } from '@ai-sdk/openai'
import { calcPrice } from '@pydantic/genai-prices'
import { Agent, FallbackModel } from 'loopwright'
import { AiSdkModel } from 'loopwright/ai-sdk'
import { AnthropicModel } from 'loopwright/anthropic'
import { BedrockModel } from 'loopwright/bedrock'
import { OpenAIModel } from 'loopwright/openai'
import { describe, expect, test } from 'vitest'
import { bundler } from '../support/bundle.js'
import { generate, setup } from './setup.js'

const bundle = bundler()

const listed = (modelId, providerId, priceContext?) => calcPrice({}, modelId, { providerId, priceContext })!
const inputRate = (...where) => {
  const rate = listed(...where).model_price.input_mtok
  return rate.base ?? rate
}
const openAI = (modelId, baseURL, more?) => new OpenAIModel({ modelId, baseURL, ...more })
const OPENAI = 'https://api.openai.com/v1'
const LOCAL = 'http://127.0.0.1:11434/v1'
const CLAUDE = 'us.anthropic.claude-opus-5-5'

// None of these models is called.
test.each([
  ['OpenAI', openAI('gpt-5.4', OPENAI), 'gpt-5.4', 'openai'],
  ['Azure', openAI('gpt-5.4', 'https://shop.openai.azure.com/openai/v1'), 'gpt-5.4', 'azure'],
  ['Groq', openAI('openai/gpt-oss-120b', 'https://api.groq.com/openai/v1'), 'openai/gpt-oss-120b', 'groq'],
  [
    'Anthropic',
    new AnthropicModel({ modelId: 'claude-opus-5-5', baseURL: 'https://api.anthropic.com' }),
    'claude-opus-5-5',
    'anthropic',
  ],
  ['Bedrock', new BedrockModel({ modelId: `arn:aws:bedrock:us-east-1:1:inference-profile/${CLAUDE}` }), CLAUDE, 'aws'],
  ['the AI SDK', new AiSdkModel(createAnthropic()('claude-haiku-4-5')), 'claude-haiku-4-5', 'anthropic'],
  ['a fallback', new FallbackModel([openAI('gpt-4o', OPENAI), openAI('gpt-5.4', OPENAI)]), 'gpt-4o', 'openai'],
])('a model at %s knows its window and price', async (_, model, modelId, provider) => {
  await model.ready()
  expect(model.contextWindow).toBe(listed(modelId, provider).model.context_window)
  expect(model.pricing.input).toBe(inputRate(modelId, provider))
  expect(model.ready()).toBeUndefined()
})

test.each([
  [openAI('gpt-oss-20b', LOCAL), undefined],
  [openAI('deepseek-r1', LOCAL), undefined],
  [openAI('no-such-model', OPENAI), undefined],
  [new AiSdkModel(createOpenAI({ baseURL: LOCAL }).chat('gpt-oss-20b')), undefined],
  [new AiSdkModel(createOpenAI({ baseURL: LOCAL, name: 'my-openai' }).chat('gpt-4o')), 128_000],
  [openAI('openai/gpt-4o', LOCAL), 128_000],
  [openAI('gpt-6.2-sol', LOCAL), 1_050_000],
  [openAI('gemini-pro-latest', LOCAL), 1_048_576],
  [new AnthropicModel({ modelId: 'claude-opus-9', baseURL: LOCAL }), 1_000_000],
])('$id has no price at a server that does not list it', async (model, window) => {
  await model.ready()
  expect([model.pricing, model.contextWindow]).toEqual([undefined, window])
})

test('a tier is priced through the AI SDK too, and a dearer one that the data lacks has no price', async () => {
  const params = { providerOptions: { openai: { serviceTier: 'priority' } } }
  const priority = new AiSdkModel({ model: createOpenAI()('gpt-5.4'), params })
  const fast = new AnthropicModel({
    modelId: 'claude-opus-5-5',
    baseURL: 'https://api.anthropic.com',
    params: { speed: 'fast' },
  })
  const bedrock = new BedrockModel({
    modelId: 'us.amazon.nova-pro-v1:0',
    params: { serviceTier: { type: 'priority' } },
  })
  const ultrafast = openAI('gpt-5.4', OPENAI, { params: { service_tier: 'ultrafast' } })
  await priority.ready()
  expect(priority.pricing.input).toBeGreaterThan(inputRate('gpt-5.4', 'openai'))
  expect([fast.pricing, bedrock.pricing, ultrafast.pricing]).toEqual([undefined, undefined, undefined])
})

test.each(['models/gemini-2.5-flash', 'google/gemini-2.5-flash'])('Google prices %s as that model', async (modelId) => {
  const model = openAI(modelId, 'https://generativelanguage.googleapis.com/v1beta/openai')
  await model.ready()
  expect(model.pricing.input).toBe(inputRate('gemini-2.5-flash', 'google'))
})

test.each([
  [
    'v2',
    {
      usage: { inputTokens: 9 },
      providerMetadata: {
        anthropic: { cacheCreationInputTokens: 50, usage: { cache_creation: { ephemeral_1h_input_tokens: 20 } } },
      },
    },
  ],
  [
    'v3',
    {
      usage: {
        inputTokens: { total: 59, cacheWrite: 50 },
        outputTokens: {},
        raw: { cacheDetails: [{ ttl: '1h', inputTokens: 20 }] },
      },
    },
  ],
])('one-hour cache writes are counted through an AI SDK provider of %s', async (specificationVersion, counts) => {
  const doStream = async () => ({ stream: ReadableStream.from([{ type: 'finish', finishReason: 'stop', ...counts }]) })
  const model = new AiSdkModel({ specificationVersion, provider: 'any', modelId: 'claude-opus-5-5', doStream })
  expect((await new Agent({ model })('Hi')).usage).toMatchObject({ cacheWriteTokens: 50, cacheWrite1hTokens: 20 })
})

test('options win over the data, and a service tier has its own price', async () => {
  const pricing = { input: 1, output: 2 }
  const flex = openAI('gpt-5.4', OPENAI, { params: { service_tier: 'flex' } })
  await flex.ready()
  expect(openAI('gpt-5.4', OPENAI, { pricing, contextWindow: 9000 })).toMatchObject({ pricing, contextWindow: 9000 })
  expect(flex.pricing.input).toBeLessThan(inputRate('gpt-5.4', 'openai'))
})

test.each([
  ['bedrock', { modelId: CLAUDE }, 128_000],
  ['bedrock', { modelId: 'us.anthropic.claude-sonnet-4-5-20250929-v1:0' }, 64_000],
  ['bedrock', { modelId: 'anthropic.claude-3-haiku-20240307-v1:0' }, 4096],
  ['bedrock', { maxOutputTokens: 500 }, 500],
  ['bedrock', { params: { inferenceConfig: { maxTokens: 700 } } }, 700],
  ['anthropic', {}, 128_000],
  ['anthropic', { modelId: 'claude-opus-4-1' }, 32_000],
  ['anthropic', { contextWindow: 30_000 }, 10_000],
])('on %s with %j the output limit is %i', async (name, options, limit) => {
  const { mock, model } = await setup(name, { model: options })
  await generate(model)
  expect([mock.requests[0].maxOutputTokens, model.maxOutputTokens]).toEqual([limit, limit])
})

describe('in a new process', () => {
  async function run(name, body) {
    const { mock } = await setup(name)
    const program = `
      import { Agent } from 'loopwright'
      import { BedrockModel } from 'loopwright/bedrock'
      const bedrock = (modelId) => new BedrockModel({ modelId, clientConfig: { endpoint: process.argv[2] } })
      ${body}`
    const flags = [await bundle.program(program), mock.url]
    return JSON.parse((await promisify(execFile)(process.execPath, flags, { timeout: 50_000 })).stdout)
  }

  test('the first request does not wait for the data, and its cost is known', async () => {
    const body = `
      const model = bedrock('${CLAUDE}')
      const agent = new Agent({ model })
      let during
      agent.on('textDelta', () => { during = model.pricing })
      const { costUsd } = await agent('Go')
      console.log(JSON.stringify([during ?? 'not loaded', costUsd > 0]))`
    expect(await run('bedrock', body)).toEqual(['not loaded', true])
  })

  test('a cost limit needs no pricing option, and is refused if the price is unknown', async () => {
    const body = `
      const agents = ['${CLAUDE}', 'unlisted'].map((id) => new Agent({ model: bedrock(id), limits: { maxCostUsd: 1 } }))
      const ends = agents.map((agent) => agent('Go').then((result) => result.stopReason, (error) => error.code))
      console.log(JSON.stringify(await Promise.all(ends)))`
    expect(await run('bedrock', body)).toEqual(['completed', 'invalid_config'])
  })

  test('a history that fits the real window is not compacted to the assumed one', async () => {
    const body = `
      const turn = [{ role: 'user', content: 'word '.repeat(40_000) }, { role: 'assistant', content: 'ok' }]
      const agent = new Agent({ model: bedrock('us.amazon.nova-pro-v1:0'), messages: [...turn, ...turn, ...turn, ...turn] })
      console.log((await agent('Go')).rounds[0].context.omittedMessages)`
    expect(await run('nova', body)).toBe(0)
  })
})
