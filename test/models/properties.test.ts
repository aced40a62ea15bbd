// Seeded. MODEL_TEST_RUNS multiplies the number of cases, and MODEL_TEST_SEED picks other ones.
import fc from 'fast-check'
import { Agent, AgentError, FallbackModel, keyFacts, MemoryStore, slidingWindow, summarize, tool } from 'loopwright'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { PROTOCOLS as WIRE } from '../support/mocks/index.js'
import { EVERY_TARGET, generate, image, PROTOCOLS, pdf, setup } from './setup.js'

const runs = (count) => ({
  numRuns: count * Number(process.env.MODEL_TEST_RUNS ?? 1),
  includeErrorInReport: true,
  seed: Number(process.env.MODEL_TEST_SEED ?? 1),
})
const rarely = (arbitrary) => fc.oneof({ weight: 5, arbitrary: fc.constant(undefined) }, { weight: 1, arbitrary })
const awkward = ['data: [DONE]\n\n', '\r\n', '"\\', '\u2028', '\0', '\ufeff', '"error":{}', '尺寸📦']
const words = fc.oneof(fc.string({ unit: 'grapheme', minLength: 1 }), fc.constantFrom(...awkward))

test.each(PROTOCOLS)('%s reads any reply, split anywhere', async (name) => {
  const { mock, model } = await setup(name)
  const call = fc.record({
    name: fc.constantFrom('a', 'aa', 'b'),
    input: fc.record({ key: words, other: fc.integer() }),
  })
  const replies = fc.record({
    text: fc.array(words),
    reasoning: words,
    toolCalls: fc.array(call, { maxLength: 4 }),
    split: fc.nat(),
  })
  await fc.assert(
    fc.asyncProperty(replies, async (reply) => {
      mock.always(reply)
      const deltas = []
      const { content } = await generate(model, {}, (delta) => deltas.push(delta))
      const answer = reply.text.join('').replace(/^\s*(\n|$)/, '')
      for (const parts of [content, deltas]) {
        const joined = (type) => parts.map((part) => (part.type === type ? part.text : '')).join('')
        expect([joined('text'), joined('reasoning')]).toEqual([answer, reply.reasoning])
      }
      expect(content.filter((part) => part.type === 'toolCall')).toMatchObject(reply.toolCalls)
    }),
    runs(25),
  )
})

function* slotsOf(value) {
  for (const key of Object.keys(value)) {
    yield [value, key]
    if (typeof value[key] === 'object' && value[key]) yield* slotsOf(value[key])
  }
}

test.each(PROTOCOLS)('%s turns a damaged stream into a well-formed reply or a ModelError', async (name) => {
  const { mock, model } = await setup(name)
  const usage = { inputTokens: 9, outputTokens: 5, cacheReadTokens: 2, cacheWriteTokens: 1, reasoningTokens: 1 }
  const reply = { text: ['a', 'b'], reasoning: ['r', null], toolCalls: [{ name: 'f', arguments: '{"a":1}' }], usage }
  const junk = fc.constantFrom(undefined, null, -1, 2 ** 31, '', '__proto__', true, [], [null], {})
  const damage = fc.array(fc.tuple(fc.noBias(fc.nat(9999)), junk), { minLength: 1, maxLength: 6 })
  await fc.assert(
    fc.asyncProperty(damage, async (changes) => {
      mock.always((request) => {
        const ledger = { nextId: () => 'id', issued: new Map() }
        const events = JSON.parse(JSON.stringify(WIRE[name].events(reply, request, ledger)))
        const slots = events.flatMap((event) => [...slotsOf(event)])
        for (const [at, value] of changes) {
          const [holder, key] = slots[at % slots.length]
          holder[key] = name === 'bedrock' && value === undefined ? null : structuredClone(value)
        }
        return { events }
      })
      const deltas = []
      const outcome = await generate(model, {}, (delta) => deltas.push(delta)).catch((error) => error)
      for (const delta of deltas) if ('text' in delta) expect(delta.text).toBeTypeOf('string')
      if (outcome instanceof Error) return void expect(outcome.name).toBe('ModelError')
      for (const part of outcome.content) {
        for (const field of part.type === 'toolCall' ? [part.id, part.name] : [part.text])
          expect(field).toBeTypeOf('string')
      }
      for (const count of Object.values(outcome.usage ?? {}))
        expect(count === undefined || (Number.isFinite(count) && count >= 0)).toBe(true)
    }),
    runs(80),
  )
})

const call = fc.record({
  name: fc.constantFrom('text', 'text', 'big', 'media', 'blank', 'throws', 'aborts', 'guarded', 'no such.tool'),
  id: rarely(fc.constantFrom('same', 'functions.f:0', 'x'.repeat(70), '')),
  arguments: rarely(fc.constantFrom('', '{"cut', '[]')),
})
const reply = fc.record({
  text: fc.constantFrom(undefined, 'Well.', ' ', '\n\n', 'Long. '.repeat(300)),
  reasoning: fc.constantFrom(undefined, 'Hm', [''], ['One', null, 'Two']),
  toolCalls: fc.array(call, { maxLength: 3 }),
  stop: rarely(fc.constantFrom('length', 'refusal', 'filter', 'overflow')),
  fault: rarely(fc.constantFrom('cut', 'unfinished', 'outage', 'stall')),
  after: fc.nat(12),
  error: rarely(fc.constantFrom('throttled', 'outage', 'quota', 'overflow', 'invalid')),
})
const turn = fc.record({
  // Most turns keep the model and the prompt, since that is when reasoning is replayed.
  models: fc.option(fc.uniqueArray(fc.constantFrom(...EVERY_TARGET), { minLength: 1, maxLength: 2 }), { freq: 2 }),
  input: fc.constantFrom('Go', 'Long. '.repeat(200), [image], [{ type: 'text', text: ' ' }, pdf]),
  replies: fc.array(reply, { maxLength: 4 }),
  systemPrompt: rarely(fc.constant('Another prompt')),
  withoutTools: rarely(fc.constant(true)),
  maxRounds: fc.constantFrom(20, 20, 2),
  approved: fc.constantFrom(true, false, undefined),
})

test('no provider refuses any conversation, through aborts, failures, cuts and switches', async () => {
  const sides = Object.fromEntries(await Promise.all(EVERY_TARGET.map(async (name) => [name, await setup(name)])))
  const mocks = Object.values(sides).map((side) => side.mock)
  const seen = new Set()
  let controller
  const behaviours = {
    text: () => 'Fine',
    big: () => '📦 data '.repeat(600),
    media: () => 'See',
    blank: () => '',
    throws: () => Promise.reject(new Error('Broken')),
    aborts: () => new Promise(() => controller.abort()),
    guarded: () => 'Allowed',
  }
  const extras = { media: { toModel: () => [image, pdf] }, guarded: { needsApproval: true } }
  const tools = Object.entries(behaviours).map(([name, execute]) =>
    tool({ name, description: 'A tool.', input: z.object({}), execute, ...extras[name] }),
  )
  const strategies = { none: () => undefined, slidingWindow, summarize, keyFacts }
  const conversation = fc.tuple(
    fc.constantFrom(...Object.keys(strategies)),
    fc.array(turn, { minLength: 3, maxLength: 8 }),
  )

  await fc.assert(
    fc.asyncProperty(conversation, async ([strategy, turns]) => {
      const shared = { store: new MemoryStore(), sessionId: 's', retry: { attempts: 2, baseDelayMs: 1 } }
      for (const mock of mocks) mock.refusals.length = 0
      let names = ['anthropic']
      for (const { models, input, replies, systemPrompt, withoutTools, maxRounds, approved } of turns) {
        names = models ?? names
        controller = new AbortController()
        const queue = [...replies]
        const next = () => {
          if (queue[0]?.fault === 'stall' && !queue[0].error) setTimeout((own) => own.abort(), 5, controller)
          return queue.shift() ?? 'Done.'
        }
        for (const mock of mocks) mock.always(next)
        const chosen = names.map((name) => sides[name].model)
        const model = chosen.length > 1 ? new FallbackModel(chosen) : chosen[0]
        const context = strategies[strategy]({ maxTokens: 4000 })
        const agent = new Agent({ ...shared, model, systemPrompt, context, tools: withoutTools ? [] : tools })
        agent.on('compaction', () => seen.add('compaction'))
        const options = { signal: controller.signal, limits: { maxRounds } }
        const resultOf = (error) => (error instanceof AgentError && error.result) || Promise.reject(error)
        const { stopReason, pending } = await agent(input, options).catch(resultOf)
        seen.add(stopReason)
        if (stopReason === 'paused' && approved !== undefined) {
          const decisions = Object.fromEntries(pending.map(({ id }) => [id, { approved }]))
          await agent.resume({ decisions, ...options }).catch(resultOf)
        }
        expect(
          mocks.flatMap((mock) => mock.refusals),
          names.join(),
        ).toEqual([])
      }
      for (const mock of mocks) mock.always('Done.')
      expect((await new Agent({ ...shared, model: sides[names[0]].model, tools })('Last')).text).toBe('Done.')
    }),
    runs(40),
  )
  expect([...seen]).toEqual(
    expect.arrayContaining(['completed', 'aborted', 'failed', 'paused', 'refused', 'compaction']),
  )
  for (const mock of mocks) expect(mock.requests.length).toBeGreaterThan(0)
})
