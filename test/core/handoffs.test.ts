import { Agent, slidingWindow } from 'loopwright'
import { describe, expect, it, vi } from 'vitest'
import { setup as onMock } from '../models/setup.js'
import { calls, counting, failure, onRequest, setup, statuses } from './helpers.js'

describe('a handoff between providers', () => {
  const PROVIDERS = ['responses', 'anthropic', 'gemini', 'bedrock', 'deepseek', 'sonnet', 'mistral', 'nova']
  const pairs = PROVIDERS.map((from, index) => [from, PROVIDERS[(index + 1) % PROVIDERS.length]])

  it.each(pairs)('from %s to %s and back is a history that both accept', async (from, to) => {
    const [first, second] = [await onMock(from), await onMock(to)]
    const billing = new Agent({
      name: 'billing',
      model: second.model,
      tools: [second.lookup],
      handoffs: () => [triage],
    })
    const triage = new Agent({ name: 'triage', model: first.model, tools: [first.lookup], handoffs: [billing] })
    const thinking = (...names) => ({ reasoning: 'Hm.', toolCalls: names.map((name) => ({ name, input: {} })) })
    first.mock.reply(thinking('lookup', 'transfer_to_billing'), 'Triage again.')
    second.mock.reply(thinking('lookup'), 'Refunded.', thinking('transfer_to_triage'))

    expect(await triage('Refund me.')).toMatchObject({ agent: 'billing', text: 'Refunded.' })
    expect(await triage('Something else.')).toMatchObject({ agent: 'triage', text: 'Triage again.' })
    expect(JSON.stringify(second.mock.requests[0].items)).toMatch(/Refund me.*has shipped/)
  })

  it.each(['anthropic', 'bedrock', 'gemini'])('reaches an agent on %s that has no tools', async (to) => {
    const [first, second] = [await onMock('responses'), await onMock(to)]
    const handoffs = [new Agent({ name: 'billing', model: second.model })]
    first.mock.reply({ reasoning: 'Hm.', toolCalls: [{ name: 'transfer_to_billing', input: {} }] })
    second.mock.reply('Hello.')
    expect((await new Agent({ model: first.model, handoffs })('Hi.')).text).toBe('Hello.')
  })
})

describe('the agent that takes over', () => {
  function desk(options, script = () => 'Card 4242.', triageOptions = {}) {
    const billing = setup(script, { name: 'billing', ...options })
    const { agent } = setup(onRequest('transfer_to_billing'), { handoffs: [billing.agent], ...triageOptions })
    return { agent, model: billing.model }
  }

  it('has its run middleware applied from the handoff on, and shared middleware only once', async () => {
    const shared = { run: vi.fn((_request, next) => next()) }
    const redact = { run: async (_request, next) => ({ ...(await next()), text: 'Card ****.' }) }
    const { agent } = desk({ middleware: [shared, redact] }, undefined, { middleware: [shared] })
    expect([(await agent('Hi.')).text, (await agent('Again.')).text, shared.run.mock.calls.length]).toEqual([
      'Card ****.',
      'Card ****.',
      2,
    ])
  })

  it('can refuse in its run middleware before its model is called', async () => {
    const answering = desk({ middleware: [{ run: () => ({ text: 'Sign in first.' }) }] })
    expect(await answering.agent('Hi.')).toMatchObject({ text: 'Sign in first.', rounds: { length: 1 } })
    const throwing = desk({ middleware: [{ run: () => Promise.reject(new Error('no access')) }] })
    expect(await failure(throwing.agent('Hi.'))).toMatchObject({ code: 'middleware_failed', result: { rounds: [{}] } })
    expect([answering.model.requests, throwing.model.requests]).toEqual([[], []])
    expect([(await answering.agent.status()).state, (await throwing.agent.status()).state]).toEqual(['idle', 'idle'])
  })

  it.each([
    [undefined, 'own'],
    ['caller', 'caller'],
  ])('with the deps %s works with those of %s', async (deps, expected) => {
    const tools = [counting('look', (_input, context) => context.deps)]
    const { agent, model } = desk({ deps: 'own', tools, systemPrompt: (own) => own }, [calls('look'), 'Done.'])
    expect([(await agent('Hi.', { deps })).toolCalls[1].output, model.requests[0].system]).toEqual([expected, expected])
  })

  it("stays active once the handoff is compacted away, under the first agent's limits", async () => {
    const { agent, model } = desk({ context: slidingWindow({ maxTurns: 1 }) })
    for (const text of ['One.', 'Two.', 'Three.', 'Four.']) expect((await agent(text)).agent).toBe('billing')
    expect(model.requests.at(-1).messages.some(({ role }) => role === 'tool')).toBe(false)

    const busy = ({ messages }) => calls(['look', { n: messages.length }])
    const limited = desk({ tools: [counting('look')] }, busy, { limits: { maxRounds: 3 } })
    expect(await limited.agent('Hi.')).toMatchObject({ stopReason: 'max_rounds', rounds: { length: 3 } })
  })
})

it('a swarm can share one list of members, with names in any script', async () => {
  const pass = ({ tools }) => calls(tools[1].name)
  const members = ['售前', '售后', '账单'].map((name, index) =>
    setup(index ? ['好的。'] : pass, { name, handoffs: () => members.map(({ agent }) => agent) }),
  )
  const result = await members[0].agent('你好')
  expect([result.agent, statuses(result), members[0].model.requests[0].tools.length]).toEqual(['账单', ['ok'], 2])
})
