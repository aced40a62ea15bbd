import fc from 'fast-check'
import { Agent, keyFacts, MemoryStore, slidingWindow, summarize, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test } from 'vitest'
import { seeded } from '../support/mocks/index.js'
import { reader, shown, toolOf } from './support.js'

const text = (value) => [{ type: 'text', text: value }]
const own = (compact) => (random) => ({ name: 'own', compact: (request) => compact(request, random) })
const writer = (script) => new ScriptedModel(script, { contextWindow: 3_000 })

const STRATEGIES = {
  slidingWindow: () => slidingWindow(),
  maxTurns: () => slidingWindow({ maxTurns: 3 }),
  keyFacts: () => keyFacts(),
  extract: () => keyFacts({ extract: (result) => [...result].slice(0, 20).join('') }),
  summarize: () => summarize({ model: writer(() => 'They talked 😀.') }),
  wordySummary: () => summarize({ model: writer(() => '😀字'.repeat(3_000)) }),
  flakySummary: (random) => summarize({ model: writer(() => (random() < 0.5 ? '' : 'They talked.')) }),
  nothing: own(() => []),
  everything: own(({ messages }) => messages),
  lastFew: own(({ messages }, random) => messages.slice(-1 - Math.floor(random() * 6))),
  firstFew: own(({ messages }) => messages.slice(0, 4)),
  anyHalf: own(({ messages }, random) => messages.filter(() => random() < 0.5)),
  noResults: own(({ messages }) => messages.filter(({ role }) => role !== 'tool')),
  noReplies: own(({ messages }) => messages.filter(({ role }) => role !== 'assistant')),
  copies: own(({ messages }) => structuredClone(messages.slice(-7))),
  twice: own(({ messages }) => [...messages, ...messages]),
  reversed: own(({ messages }) => messages.toReversed()),
  endsOnReply: own(({ messages }) => [...messages.slice(-3), { role: 'assistant', content: text('They talked.') }]),
  sliced: own(({ messages }) =>
    messages.map((one) => (one.role === 'tool' ? { ...one, content: text(textOf(one.content).slice(0, 10)) } : one)),
  ),
  garbage: own(() => ['text']),
}

const size = fc.oneof({ weight: 6, arbitrary: fc.nat(300) }, { weight: 1, arbitrary: fc.nat(9_000) })
const calls = fc.array(fc.record({ name: fc.constantFrom('read', 'pay'), size }), { minLength: 1, maxLength: 3 })
const turn = fc.record({ ask: fc.nat(200), rounds: fc.array(calls, { maxLength: 5 }), answer: fc.nat(300) })
const scenario = fc.record({
  more: fc.array(fc.constantFrom(...Object.keys(STRATEGIES)), { maxLength: 2 }),
  turns: fc.array(turn, { minLength: 3, maxLength: 8 }),
  contextWindow: fc.integer({ min: 3_000, max: 9_000 }),
  filler: fc.constantFrom('abc ', '字', '😀', 'é😀 '),
  seed: fc.nat(),
})

test.each(Object.keys(STRATEGIES))('every request is valid and fits, with %s first', async (first) => {
  let cuts = 0
  const holds = fc.asyncProperty(scenario, async ({ more, turns, contextWindow, filler, seed }) => {
    const random = seeded(seed)
    const context = [first, ...more].map((name) => STRATEGIES[name](random))
    const store = new MemoryStore()
    const fill = ({ size }) => `Result ${filler.repeat(size)}`
    const tools = [reader(fill), toolOf('pay', fill)]
    let serial = 0
    let previous

    for (const [index, { ask, rounds, answer }] of turns.entries()) {
      const input = `Request ${index}. ${filler.repeat(ask)}`
      const replies = rounds.map((round) => ({
        text: 'Working.',
        toolCalls: round.map(({ name, size }) => ({ name, id: `c${++serial}`, input: { size, key: `K${serial}K` } })),
      }))
      // ScriptedModel refuses unpaired calls. A new agent for each turn reads the view back from the store.
      const model = new ScriptedModel([...replies, `Answer ${filler.repeat(answer)}`], { contextWindow })
      const agent = new Agent({ model, tools, context, store, sessionId: 's', systemPrompt: 'Help.' })
      const result = await agent(input)
      expect(result.stopReason).toBe('completed')
      cuts += result.compactions.length
      const mayBeProvisional = [first, ...more].some((name) => name === 'flakySummary' || name === 'garbage')

      for (const [round, request] of model.requests.entries()) {
        const { messages } = request
        const json = shown(request)
        expect([request.system, messages[0].role]).toEqual(['Help.', 'user'])
        expect(messages.at(-1).role).not.toBe('assistant')
        expect(messages.filter((message) => message.role === 'user' && textOf(message.content) === input)).toHaveLength(
          1,
        )
        expect(json, 'a split character').not.toMatch(/\\ud[89a-f]/)
        expect(result.rounds[round].usage.inputTokens).toBeLessThanOrEqual(Math.ceil(contextWindow * 0.75))
        for (const { name, input } of replies.slice(0, round).flatMap((reply) => reply.toolCalls)) {
          if (name === 'pay') expect(json, 'a forgotten side effect').toContain(input.key)
        }
        const wasCut = result.compactions.some((cut) => cut.round === round + 1) || (mayBeProvisional && !round)
        if (previous && !wasCut) expect(json.startsWith(previous), 'a changed prefix').toBe(true)
        previous = json.slice(0, -1)
      }
      expect((await agent.history()).filter(({ role }) => role === 'tool')).toHaveLength(serial)
    }
  })
  await fc.assert(holds, {
    seed: Number(process.env.SEED ?? 4) + first.length,
    endOnFailure: true,
    numRuns: Number(process.env.RUNS ?? 10),
  })
  expect(cuts).toBeGreaterThan(5)
})
