import { describe, expect, test } from 'vitest'
import { EVERY_TARGET, lookups, setup } from './setup.js'

async function converse(name, model?) {
  const { mock, agent } = await setup(name, { systemPrompt: 'You help with orders. '.repeat(1000), model })
  for (const turn of 'ABC') {
    mock.reply({ reasoning: 'Hm', ...lookups(turn, `${turn}2`) }, { reasoning: 'So', text: `Answer ${turn}` })
    await agent(`Question ${turn}`)
  }
  return mock.requests
}

/** The bytes that a provider caches, in its order: tools, prompt, then each block. Cache marks are not among them. */
function prefixOf({ body }) {
  const unmarked = (key, value) =>
    key === 'cache_control' ? undefined : Array.isArray(value) ? value.filter((block) => !block?.cachePoint) : value
  const parts = [body.tools ?? body.toolConfig, body.system ?? body.instructions, ...(body.messages ?? body.input)]
  return parts.map((part) => JSON.stringify(part, unmarked)).join('\n')
}

const marksIn = (value) => JSON.stringify(value ?? null).split(/"cache_control"|"cachePoint"/).length - 1

test.each(EVERY_TARGET)('on %s each request starts with the one before it', async (name) => {
  const prefixes = (await converse(name)).map(prefixOf)
  expect(prefixes).toHaveLength(6)
  for (let at = 1; at < 6; at++) expect(prefixes[at].startsWith(prefixes[at - 1]), `request ${at}`).toBe(true)
})

describe('cache points', () => {
  test.each(['anthropic', 'bedrock'])('on %s cover the prompt and the whole history', async (name) => {
    for (const { body } of await converse(name)) {
      expect(marksIn(body.system)).toBe(1)
      expect(marksIn(body.messages.at(-1).content.at(-1)) + marksIn({ cache_control: body.cache_control })).toBe(1)
    }
  })

  test.each(['anthropic', 'bedrock'])('on %s stay within the limit when replies follow each other', async (name) => {
    const says = (role: string) => ({ role, content: [{ type: 'text', text: `The ${role} speaks.` }] })
    const messages = ['user', ...Array(5).fill('assistant')].map(says)
    const { mock, agent } = await setup(name, { systemPrompt: 'You help with orders.', messages })
    mock.reply({ text: 'Hello.' })
    await agent('Hi.')
    expect(marksIn(mock.requests[0].body)).toBeLessThanOrEqual(4)
  })

  test.each(['anthropic', 'bedrock'])('on %s can be turned off, or kept for an hour', async (name) => {
    expect(marksIn((await converse(name, { cache: false })).at(-1).body)).toBe(0)
    const { body, raw } = (await converse(name, { cache: '1h' })).at(-1)
    expect([raw.split('"ttl":"1h"').length - 1, marksIn(body) > 1]).toEqual([marksIn(body), true])
  })

  test.each(['us.amazon.nova-pro-v1:0', 'us.anthropic.claude-3-7-sonnet-20250219-v1:0'])(
    'on %s last five minutes, which is all that it offers',
    async (modelId) => {
      expect((await converse('bedrock', { modelId, cache: '1h' })).at(-1).raw).not.toContain('"ttl"')
    },
  )

  test.each([
    ['us.amazon.nova-pro-v1:0', true],
    ['global.amazon.nova-2-lite-v1:0', true],
    ['eu.anthropic.claude-3-7-sonnet-20250219-v1:0', true],
    ['global.anthropic.claude-haiku-4-5-20251001-v1:0', true],
    ['arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-4-6', true],
    ['anthropic.claude-3-haiku-20240307-v1:0', false],
    ['anthropic.claude-3-5-sonnet-20240620-v1:0', false],
    ['mistral.mistral-large-2402-v1:0', false],
    ['openai.gpt-oss-120b-1:0', false],
    ['arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123', false],
  ])('on %s: %s', async (modelId, cached) => {
    for (const { body, model } of await converse('bedrock', { modelId })) {
      expect([model, marksIn(body) > 0]).toEqual([modelId, cached])
    }
  })
})

test.each([
  [['5m', '1h'], undefined],
  [['5m'], '1h'],
  [['1h', '1h', '1h', '1h'], '5m'],
])("through the AI SDK, the caller's markers %j and %s are made valid", async (ttls, last) => {
  const marked = (ttl) => ({ providerOptions: { anthropic: { cacheControl: ttl && { type: 'ephemeral', ttl } } } })
  const inputSchema = { type: 'object' }
  const tools = ttls.map((ttl, index) => ({ type: 'function', name: `t${index}`, inputSchema, ...marked(ttl) }))
  const [{ body }] = await converse('aiSdkAnthropic', { params: { tools, ...marked(last) } })
  expect(marksIn(body)).toBe(Math.min(4, ttls.length + Number(!!last)))
})
