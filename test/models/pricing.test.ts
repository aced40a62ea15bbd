import { Socket } from 'node:net'
import { calcPrice, waitForUpdate } from '@pydantic/genai-prices'
import { pricingFor } from 'loopwright/pricing'
import { expect, test, vi } from 'vitest'
import { costOf } from '../../src/protocol/usage.js'

const at = new Date('2026-06-01T12:00:00Z')

test('gives rates per million tokens, with cache rates and tiers', () => {
  expect(pricingFor('gpt-4o', { at })).toEqual({ input: 2.5, output: 10, cacheRead: 1.25, webSearch: 0.01 })
  expect(pricingFor('claude-sonnet-4-5', { at })).toEqual({
    ...{ input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75, cacheWrite1h: 6, webSearch: 0.01 },
    tiers: [{ aboveInputTokens: 200_000, input: 6, output: 22.5, cacheRead: 0.6, cacheWrite: 7.5, cacheWrite1h: 12 }],
  })
})

test.each([
  ['us.anthropic.claude-sonnet-4-5-20250929-v1:0', 3.3],
  ['global.anthropic.claude-sonnet-4-5-20250929-v1:0', 3],
  ['arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.amazon.nova-pro-v1:0', 0.8],
  ['meta.llama3-3-70b-instruct-v1:0', 0.72],
  ['gpt-4.1', 2],
])('knows who serves %s', (modelId, input) => {
  expect(pricingFor(modelId, { at })?.input).toBe(input)
})

test.each(['no-such-model', 'deepseek-r1:8b', 'arn:aws:bedrock:us-east-1:1:application-inference-profile/abc'])(
  'the price of %s is unknown',
  (modelId) => expect(pricingFor(modelId)).toBeUndefined(),
)

test('a price that depends on the hour is the highest of the day', () => {
  const night = new Date('2025-06-01T18:00:00Z')
  expect(calcPrice({}, 'deepseek-chat', { timestamp: night })!.model_price.output_mtok).toBeLessThan(1.1)
  expect(pricingFor('deepseek-chat', { at: night })?.output).toBe(1.1)
})

test('names a wrong argument', () => {
  expect(() => pricingFor('')).toThrow(/"modelId"/)
  expect(() => pricingFor('gpt-4o', { provider: 'nobody' })).toThrow(/"provider"/)
  expect(() => pricingFor('gpt-4o', { at: new Date('never') })).toThrow(/"at"/)
})

test('a cost agrees with that of the data package, on both sides of a tier', async () => {
  const providers = (await waitForUpdate())!.filter(({ id }) => ['openai', 'anthropic', 'aws', 'google'].includes(id))
  let compared = 0
  for (const { id: provider, models } of providers) {
    for (const { id } of models) {
      const pricing = pricingFor(id, { provider, at })
      for (const inputTokens of pricing ? [5000, 200_000, 200_001, 300_000] : []) {
        const usage = {
          inputTokens,
          outputTokens: 700,
          cacheReadTokens: 2000,
          cacheWriteTokens: 900,
          reasoningTokens: 0,
          cacheWrite1hTokens: 400,
          webSearches: 2,
        }
        const counts = {
          input_tokens: inputTokens,
          output_tokens: 700,
          cache_read_tokens: 2000,
          cache_write_tokens: 900,
          cache_write_1h_tokens: 400,
          web_searches: 2,
        }
        const theirs = calcPrice(counts, id, { providerId: provider, timestamp: at })!.total_price
        expect(costOf(usage, pricing), `${id} at ${inputTokens}`).toBeCloseTo(theirs, 9)
        compared++
      }
    }
  }
  expect(compared).toBeGreaterThan(400)
})

test('loading it and looking a price up makes no network call', async () => {
  const refuse = () => expect.unreachable('a network call')
  const spies = [
    vi.spyOn(globalThis, 'fetch').mockImplementation(refuse),
    vi.spyOn(Socket.prototype, 'connect').mockImplementation(refuse),
  ]
  const { createRequire } = await import('node:module')
  // The CommonJS build has not been loaded yet, so this also watches the package start.
  expect(createRequire(import.meta.url)('@pydantic/genai-prices').calcPrice({}, 'gpt-4o')).not.toBeNull()
  expect([pricingFor('gpt-4o')?.input, pricingFor('no-such-model')]).toEqual([2.5, undefined])
  await new Promise(setImmediate)
  for (const spy of spies) expect(spy).not.toHaveBeenCalled()
  vi.restoreAllMocks()
})
