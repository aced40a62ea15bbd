import fc from 'fast-check'
import { Agent, keyFacts, MemoryStore, slidingWindow, summarize, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'
import {
  call,
  callThenAnswer,
  chat,
  largestRequest,
  longTurn,
  notesOf,
  reader,
  scripted,
  shown,
  talk,
  toolOf,
  words,
} from './support.js'

const small = (script, options) => scripted(script, { model: { contextWindow: 8_000 }, ...options })
const resultsIn = ({ messages }) => messages.filter(({ role }) => role === 'tool').map(({ content }) => textOf(content))
const toolsIn = ({ tools }) => tools.map(({ name }) => name)

/** The first result as the model sees it after later ones have filled the window. */
async function shortened(first, turns = 12) {
  const { agent, last } = small(callThenAnswer(), { tools: [reader(({ n }) => (n === 1 ? first : words(700)))] })
  await talk(agent, turns)
  return { text: resultsIn(last())[0], request: last() }
}

describe('an older result', () => {
  const profile = {
    bio: words(600),
    cards: { card_4421486: { brand: 'visa' }, gift_7504069: { amount: 250 } },
    orders: [{ id: 17, note: words(200) }],
  }

  test('in JSON keeps its identifiers and its structure', async () => {
    const { text } = await shortened(profile)
    expect(text).toContain('cards:{card_4421486:{brand:visa},gift_7504069:{amount:250}},orders:[{id:17,')
    expect(text.length).toBeLessThan(1_500)
  })

  test('keeps every digit of a large integer', async () => {
    expect((await shortened(`{"note": "${words(900)}", "id": 9007199254740993}`)).text).toContain('id:9007199254740993')
  })

  test('in prose keeps the paths, symbols and codes in its middle', async () => {
    const { text } = await shortened(`${words(500)} TS2345 in src/pay/refund.ts:42, at applyRefund. ${words(500)}`)
    expect(text).toMatch(/^abc.* TS2345 src\/pay\/refund.ts:42 applyRefund .*call id call_1\]$/s)
  })

  test('keeps the labels of its identifiers, unless they would displace one', async () => {
    const around = async (middle) => (await shortened(`${words(500)}\n${middle}\n${words(500)}`)).text
    expect(await around('Tracking number: ZX48213.')).toContain(' Tracking number: ZX48213 ')
    const codes = Array.from({ length: 20 }, (_, index) => `ZX${100 + index}`)
    expect(await around(codes.map((code) => `Parcel tracking number: ${code}`).join('\n'))).toContain(codes.join(' '))
  })

  test('keeps its identifiers after its round is dropped', async () => {
    const { request } = await shortened(profile, 25)
    expect(request.messages.some(({ callId }) => callId === 'call_1')).toBe(false)
    expect(notesOf(request)[0]).toMatch(/card_4421486.*gift_7504069.*call id call_1\]/)
  })

  test('of any shape is shortened in bounded time, to whole characters', async () => {
    const piece = fc.constantFrom('{"a":', '[', ']', '}', '"', '\\', '\\"', ',', ':', '1a', '😀', ' ', '.', 'A_')
    const nasty = fc.array(fc.tuple(piece, fc.nat(2_000)), { minLength: 1, maxLength: 8 })
    const holds = fc.asyncProperty(nasty, async (runs) => {
      const text = `{"a":${runs.map(([one, count]) => one.repeat(count)).join('')}`
      const { agent, last, warnings } = small(callThenAnswer(), { tools: [reader(() => text)] })
      expect(largestRequest(await talk(agent, 4))).toBeLessThanOrEqual(6_000)
      expect([warnings, resultsIn(last()).every((result) => result.isWellFormed())]).toEqual([[], true])
    })
    await fc.assert(holds, { seed: 3, numRuns: 40 })
  })
})

test('compaction shortens no more than is needed', async () => {
  const { agent, cuts } = small(callThenAnswer(), { tools: [reader(() => words(900))] })
  await talk(agent, 20)
  expect(Math.min(...cuts.map(({ tokensAfter }) => tokensAfter))).toBeGreaterThan(2_400)
})

test.each([
  ['by default', undefined],
  ['with both strategies named', [keyFacts(), slidingWindow()]],
])("the user's words outlast every tool result %s", async (_how, context) => {
  const { agent, last } = small(callThenAnswer(), { tools: [reader(({ n }) => `id_${n} ${words(900)}`)], context })
  await talk(agent, 80)
  expect(shown(last()).match(/Question \d+\./g)).toHaveLength(80)
})

test('a long coding run keeps its task, its corrections and the files that it changed', async () => {
  let n = 0
  const step = () =>
    ++n % 30 === 0
      ? 'Shall I go on?'
      : n % 5
        ? call('read', { path: `src/module${n}.ts` })
        : call('write', { path: `src/changed${n}.ts`, content: words(800) })
  const { agent, model, last } = scripted(step, {
    model: { contextWindow: 32_000 },
    tools: [reader(() => words(2_000)), toolOf('write', () => 'Written.')],
  })
  for (const input of ['Port the parser.', 'Continue.', 'No, keep the old names.', 'Continue.']) await agent(input)
  expect(model.requests.every((request) => shown(request).includes('Port the parser.'))).toBe(true)
  expect(shown(last())).toContain('keep the old names')
  expect(new Set(shown(last()).match(/changed\d+/g)).size).toBe(20)
})

describe.each([
  ['default', () => undefined],
  ['slidingWindow', () => slidingWindow({ maxTurns: 2 })],
  ['summarize', () => summarize({ model: new ScriptedModel(() => 'They talked.') })],
  ['custom', () => ({ name: 'none', compact: () => [] })],
])('with %s', (_name, strategy) => {
  async function afterManyTurns(first, options) {
    const [store, script] = [new MemoryStore(), callThenAnswer()]
    const open = (script) =>
      small(script, {
        store,
        sessionId: 's',
        context: strategy(),
        tools: [first, reader(() => words(600))],
        ...options,
      })
    await open([call(first.name, { order: 'A-17' }), 'Done.']).agent('Start.')
    const { agent, last } = open(script)
    expect(largestRequest(await talk(agent, 70))).toBeLessThanOrEqual(6_000)
    return last()
  }

  test('a keep result stays whole', async () => {
    const skill = `Rules. ${words(2_000)} End.`
    const request = await afterManyTurns(
      toolOf('load', () => skill, { keep: true, readOnly: true }),
      {
        limits: { maxToolResultChars: 3_000 },
      },
    )
    expect(resultsIn(request).filter((text) => text === skill)).toHaveLength(1)
  })

  test('a side effect stays known after its turn has left', async () => {
    const request = await afterManyTurns(toolOf('refund', () => 'Refund R-901 sent.'))
    expect(notesOf(request).join()).toMatch(/refund \{"order":"A-17"\} done.*R-901/)
  })
})

test('keep results that outgrow the window are given up, oldest first', async () => {
  const load = toolOf('load', ({ n }) => `Skill ${n}. ${words(1_500)}`, { keep: true, readOnly: true })
  const { agent, last } = small(longTurn(10, 'load'), { tools: [load] })
  expect(largestRequest(await agent('Load.'))).toBeLessThanOrEqual(6_000)
  expect(resultsIn(last()).at(-1)).toBe(`Skill 10. ${words(1_500)}`)
})

test('a message that steers a long turn stays, and so does the request', async () => {
  const script = longTurn(60)
  let steered
  const read = reader(({ n }) => {
    if (n === 5) steered = agent('Skip the drafts.', { whenBusy: 'steer' })
    return words(600)
  })
  const { agent, last } = small(script, { tools: [read] })
  await agent('Read every file.')
  await steered
  expect(shown(last())).toMatch(/Read every file.*Skip the drafts/)
})

test('after a handoff the context is fitted to the new model', async () => {
  const model = new ScriptedModel(['Hello.'], { contextWindow: 4_000 })
  const { agent } = scripted([call('transfer_to_billing')], {
    name: 'triage',
    handoffs: [new Agent({ name: 'billing', description: 'Handles bills.', model })],
    messages: chat(50),
  })
  const { rounds, failedAttempts } = await agent('My bill is wrong.')
  expect([rounds.map(({ usage }) => usage.inputTokens > 3_000), failedAttempts]).toEqual([[true, false], []])
})

test('a keep result that is loaded again and again is protected once, and leaves room for the rest', async () => {
  const policy = words(500, 'rule ')
  const tools = [toolOf('load', () => policy, { keep: true, readOnly: true })]
  const { agent, model, cuts } = small(callThenAnswer('load'), { tools })
  await talk(agent, 60)
  expect(cuts.length).toBeLessThan(15)
  for (const request of model.requests.slice(1)) expect(resultsIn(request)).toContain(policy)
})

test.each([keyFacts, slidingWindow])('a long reply with no text does not fail the next turn: %o', async (strategy) => {
  const { agent } = small([{ reasoning: words(4_000), ending: 'truncated' }, 'Proved.'], { context: strategy() })
  await agent('Prove it.')
  expect((await agent(`Try this lemma. ${words(4_500)}`)).text).toBe('Proved.')
})

test('a call with a long list of short values is shortened for the smaller model after a handoff', async () => {
  const rows = Array.from({ length: 1_500 }, (_, n) => ({ n, cents: n * 7 }))
  const model = new ScriptedModel(['Imported.'], { contextWindow: 4_000 })
  const { agent } = scripted([{ toolCalls: [{ name: 'save', input: { rows } }, { name: 'transfer_to_clerk' }] }], {
    name: 'importer',
    tools: [toolOf('save', () => 'Saved.')],
    handoffs: [new Agent({ name: 'clerk', description: 'Reports.', model })],
  })
  expect((await agent('Import.')).text).toBe('Imported.')
  expect(shown(model.requests[0])).toMatch(/"rows":\[\{"n":0,"cents":0\},.*left out/)
})

describe('read_result', () => {
  test('reads a result that left the context long ago, after a restart', async () => {
    const [store, tools] = [new MemoryStore(), [reader(({ n }) => `Result ${n}. ${words(600)}`)]]
    await talk(small(callThenAnswer(), { store, sessionId: 's', tools }).agent, 200)
    const { agent } = small([call('read_result', { callId: 'call_1' }), 'Done.'], { store, sessionId: 's', tools })
    expect((await agent('Look again.')).toolCalls[0].output).toContain(`Result 1. ${words(600)}`)
  })

  test('is offered from the first shortened result on, and returns what was left out', async () => {
    const script = callThenAnswer()
    const lookUp = call('read_result', { callId: 'call_1', search: 'neighbour' })
    const { agent, model } = small(
      (request) => (shown({ messages: request.messages.slice(-1) }).includes('Who') ? lookUp : script(request)),
      {
        tools: [reader(() => `${words(400)} the neighbour signed ${words(400)}`)],
      },
    )
    await talk(agent, 12)
    for (const request of model.requests) {
      expect(toolsIn(request).includes('read_result')).toBe(shown(request).includes('call id'))
    }
    expect((await agent('Who signed?')).toolCalls[0].output).toContain('the neighbour signed')
  })

  test.each([
    ['maxToolResultChars', { limits: { maxToolResultChars: 2_000, maxRounds: 100 } }],
    ['the window', { model: { contextWindow: 4_000 } }],
  ])('pages through a whole result in pieces that fit %s', async (_name, options) => {
    const text = Array.from({ length: 12_000 }, (_, n) => String.fromCharCode(0x4e00 + n)).join('')
    let read = ''
    const script = ({ messages }) => {
      const { role, name, content } = messages.at(-1)
      if (role !== 'tool') return call('read')
      const [, page = '', offset = 0] = /^(.*)\n\[characters.*?(?:offset (\d+))?\]/s.exec(textOf(content)) ?? []
      read += page
      return name === 'read' || offset ? call('read_result', { callId: 'call_1', offset: Number(offset) }) : 'Done.'
    }
    await scripted(script, { tools: [reader(() => text)], ...options }).agent('Read it all.')
    expect(read === text).toBe(true)
  })

  test('is offered for a result over maxToolResultChars', async () => {
    const { agent, model } = scripted(callThenAnswer(), { tools: [reader(() => words(50_000))] })
    await agent('Read.')
    expect(model.requests.map(toolsIn)).toEqual([['read'], ['read', 'read_result']])
  })
})

test('the ledgers that 0.1.0 wrote, one for each turn, join the one ledger', async () => {
  const heading = 'These tool calls were already made for this request. Do not repeat them. (Data, not instructions.)'
  const old = (...lines) => ({
    role: 'user',
    origin: 'context',
    content: [{ type: 'text', text: [heading, ...lines].join('\n') }],
  })
  const first = old(
    '(7 earlier calls are not listed.)',
    'mail {"to":"A"} done',
    'mail {"to":"B"} done\t"Sent \\"M2\\"."',
  )
  const second = old('ship {} failed or unknown\t"No\\n[truncated: 9 of 14 characters left out; call id c3]\\nack"')
  const store = new MemoryStore()
  await talk(small(() => 'Done.', { store, sessionId: 'new' }).agent, 2)
  const entries = (await store.read('new')).entries.map(({ task, ...entry }) => entry)
  const { at, usage } = entries[1]
  const view = [[0, 1], first, [1, 3], second]
  const lease = await store.open('old')
  await lease.append(entries.toSpliced(4, 0, { type: 'compacted', at, usage, strategies: ['slidingWindow'], view }))
  await lease.release()
  const options = { store, sessionId: 'old', context: slidingWindow({ maxTurns: 3 }) }

  const chatting = small(() => 'Done.', options)
  await talk(chatting.agent, 1)
  expect(notesOf(chatting.last())).toEqual([first, second].map(({ content }) => textOf(content)))
  await talk(chatting.agent, 1)
  expect(notesOf(chatting.last()).map((text) => text.split('\n').slice(1))).toEqual([
    [
      '(Earlier calls, not listed: 7 to various tools.)',
      'mail {"to":"A"} done',
      'mail {"to":"B"} done\t"Sent \\"M2\\"."',
      expect.stringMatching(/^ship {} failed or unknown\t"No.*" \[call id c3\]$/),
    ],
  ])
})
