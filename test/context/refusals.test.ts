import { Agent, FallbackModel, ModelError, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'
import { call, chat, scripted, shown, talk, toolOf, words } from './support.js'

const refusal = (details) => new ModelError('bad_request', 'No.', details)
const overflow = (details) => new ModelError('context_overflow', 'Too long.', details)
const photo = (name) => ({ type: 'image', mediaType: 'image/png', data: btoa(name) })
const link = (name) => ({ type: 'image', url: `https://files.test/${name}.png` })
const imagesIn = ({ messages }) => messages.flatMap(({ content }) => content.filter(({ type }) => type === 'image'))
const tokensIn = ({ messages }) => messages.reduce((sum, { content }) => sum + textOf(content).length / 4 + 4, 0)
const codesOf = (warnings) => warnings.map(({ code }) => code)
const outcome = (run) => run.then(({ stopReason }) => stopReason).catch(({ code }) => code)

describe('a refused request', () => {
  test('loses only the image whose URL has expired', async () => {
    let expired = false
    const { agent, last, warnings } = scripted((request) =>
      expired && shown(request).includes('second.png') ? refusal() : 'ok',
    )
    for (const image of [photo('inline'), link('first'), link('second')]) await agent([image])
    expired = true
    const [next, later] = await talk(agent, 2)
    expect(imagesIn(last())).toEqual([photo('inline'), link('first')])
    expect([next.compactions.map(({ reason }) => reason), later.failedAttempts]).toEqual([['rejected'], []])
    expect(codesOf(warnings)).toEqual(['content_removed'])
    expect(imagesIn({ messages: await agent.history() })).toHaveLength(3)
  })

  test.each([refusal(), refusal({ status: 413 }), overflow({ status: 413 })])(
    'with too many images loses the oldest, and no text: %o',
    async (error) => {
      const { agent, last } = scripted((request) => (imagesIn(request).length > 4 ? error : 'ok'))
      for (let n = 0; n < 12; n++) {
        await agent([{ type: 'text', text: `Photo ${n}` }, photo(`photo ${n}`)])
        expect(imagesIn(last()).at(-1)).toEqual(photo(`photo ${n}`))
      }
      expect(last().messages).toHaveLength(23)
    },
  )

  test('with too many bytes of text is compacted', async () => {
    const { agent } = scripted((request) => (tokensIn(request) > 3_000 ? refusal({ status: 413 }) : 'ok'))
    await talk(agent, 30, () => words(300))
    expect(await agent.history()).toHaveLength(60)
  })

  test('for its input fails that turn alone, and costs no other content', async () => {
    const { agent, last } = scripted((request) => (shown(request).includes('forbidden') ? refusal() : 'ok'), {
      messages: chat(5),
    })
    await agent([photo('old')])
    for (const input of ['forbidden one', 'forbidden two']) expect(await outcome(agent(input))).toBe('bad_request')
    await agent('Hello.')
    expect([last().messages.length, imagesIn(last())]).toEqual([13, [photo('old')]])
  })

  test.each([
    ['image', photo('forbidden'), btoa('forbidden')],
    ['text', 'forbidden words', 'forbidden'],
  ])("for a result's %s goes on without it, and keeps the call", async (_kind, result, refused) => {
    const script = (request) =>
      shown(request).includes(refused) ? refusal() : request.messages.length === 1 ? call('pay') : 'ok'
    const { agent, last } = scripted(script, { tools: [toolOf('pay', () => result)] })
    expect((await agent('Pay.')).text).toBe('ok')
    expect(last().messages[2]).toMatchObject({ name: 'pay', content: [{ text: expect.stringContaining('left out') }] })
    expect(JSON.stringify(await agent.history())).toContain(refused)
  })

  test('in unknown words for its size does not fail the turns after it', async () => {
    const { agent } = scripted((request) => (tokensIn(request) > 3_000 ? refusal() : 'ok'), { messages: chat(30) })
    expect([await outcome(agent('One.')), await outcome(agent('Two.'))]).toEqual(['bad_request', 'completed'])
  })

  test.each([1, 100])('that had another cause %i times loses nothing', async (times) => {
    const { agent, last, cuts } = scripted(({ messages }) => (messages.length > 1 && times-- > 0 ? refusal() : 'ok'))
    await agent([photo('old')])
    for (const input of ['One.', 'Two.']) await outcome(agent(input))
    times = 0
    await agent('Three.')
    expect([cuts, imagesIn(last()).length]).toEqual([[], 1])
    expect(shown(last())).toMatch(/One.*Two.*Three/)
  })
})

describe('a model middleware', () => {
  test.each([
    [new TypeError('fetch failed'), 3],
    [Object.assign(new Error('Busy.'), { status: 503 }), 3],
    [new Error('The check is not available.'), 2],
  ])('that fails for a while with %s erases nothing', async (error, failures) => {
    const flaky = {
      model: (request, next) => (request.messages.length > 1 && failures-- > 0 ? Promise.reject(error) : next()),
    }
    const { agent, last, cuts } = scripted(({ messages }) => (messages.length === 1 ? call('refund') : 'ok'), {
      tools: [toolOf('refund', () => 'Refund R-77')],
      middleware: [flaky],
    })
    for (const input of ['Refund it.', 'My address is new.', 'Hello?', 'Well?']) await outcome(agent(input))
    expect(shown(last())).toMatch(/R-77.*My address is new.*Hello.*Well/)
    expect(cuts).toEqual([])
  })

  test('that rejects an input every time fails only that turn', async () => {
    const guard = {
      model: (request, next) => (shown(request).includes('secret') ? Promise.reject(new Error('Blocked.')) : next()),
    }
    const { agent, last, warnings } = scripted(() => 'ok', { middleware: [guard], messages: chat(2) })
    expect(await outcome(agent('My secret.'))).toBe('middleware_failed')
    await talk(agent, 2)
    expect([last().messages.length, codesOf(warnings)]).toEqual([7, ['content_removed']])
  })

  test.each([
    [4_000, 100_000],
    [100_000, 4_000],
  ])('that swaps a window of %i for one of %i gets a context fitted to it', async (own, contextWindow) => {
    const model = new ScriptedModel(() => 'ok', { contextWindow })
    const { agent } = scripted([], {
      model: { contextWindow: own },
      middleware: [{ model: (request, next) => next({ ...request, model }) }],
      messages: chat(40),
    })
    const results = await talk(agent, 3)
    expect(results.flatMap(({ compactions }) => compactions)).toHaveLength(contextWindow < own ? 1 : 0)
    expect(results.flatMap(({ failedAttempts }) => failedAttempts)).toEqual([])
    expect(Math.max(...model.requests.map(tokensIn))).toBeLessThan(contextWindow * 0.75)
  })
})

describe('a window is learned', () => {
  const budgetOf = async (agent) => (await agent.session()('Hi.')).rounds[0].context.budgetTokens

  test('only for the candidate that raised the error', async () => {
    const primary = new ScriptedModel(
      [new ModelError('model_unavailable', 'Down.'), 'ok'].toSpliced(
        1,
        0,
        new ModelError('model_unavailable', 'Down.'),
      ),
    )
    const backup = new ScriptedModel((request) =>
      tokensIn(request) > 4_000 ? overflow({ contextWindow: 4_000 }) : 'ok',
    )
    const agent = new Agent({ model: new FallbackModel([primary, backup]), messages: chat(40) })
    await agent('Go.')
    expect([await budgetOf(agent), await budgetOf(new Agent({ model: backup }))]).toEqual([119_808, 3_000])
  })

  test("not from a user's text that an error quotes", async () => {
    const { agent } = scripted((request) =>
      shown(request).includes('4096') ? overflow({ contextWindow: 4_096 }) : 'ok',
    )
    const bob = agent.session('bob')
    await talk(bob, 10, () => words(1_000))
    expect(await outcome(bob('Why is the maximum context length 4096 tokens?'))).toBe('context_overflow')
    expect((await bob('Never mind.')).rounds[0].context.messages).toBe(21)
    expect(await budgetOf(agent)).toBe(119_808)
  })

  test('from what works, when errors name a larger one than the server enforces', async () => {
    const { agent } = scripted((request) => (tokensIn(request) > 8_000 ? overflow({ contextWindow: 32_000 }) : 'ok'))
    const results = await talk(agent, 150, () => words(400))
    expect(results.flatMap(({ failedAttempts }) => failedAttempts)).toHaveLength(1)
  })
})
