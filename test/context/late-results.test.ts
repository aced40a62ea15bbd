import { keyFacts, ModelError, slidingWindow, summarize, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'
import { call, notesOf, scripted, shown, talk, toolOf, words } from './support.js'

/** An agent whose first turn has left a refund waiting for each order. It makes the calls that are pushed to `queue`. */
async function waiting({ orders = ['A1'], result = 'Refunded as R77.', contextWindow = 4_000, ...options } = {}) {
  const queue = [{ toolCalls: orders.map((order) => ({ name: 'refund', input: { order } })) }]
  const tools = [toolOf('refund', () => result, { needsApproval: true }), toolOf('book', () => 'Booked.')]
  const made = scripted(() => queue.shift() ?? words(300), { model: { contextWindow }, tools, ...options })
  const ids = (await made.agent('Refund my orders.')).pending.map(({ id }) => id)
  await made.agent('Any news?')
  const decide = (approves = (_index) => true) =>
    made.agent.resume({ decisions: Object.fromEntries(ids.map((id, index) => [id, { approved: approves(index) }])) })
  const ledgerLines = () => notesOf(made.last()).flatMap((note) => note.match(/^(refund|book) .*/gm) ?? [])
  return { ...made, queue, ids, decide, ledgerLines }
}

describe.each([
  ['keyFacts', keyFacts],
  ['slidingWindow', slidingWindow],
  ['summarize', () => summarize({ model: new ScriptedModel(() => 'They talked.'), prompt: 'Be brief.' })],
])('with %s', (_name, strategy) => {
  test('the model can still withdraw a waiting call after many compactions', async () => {
    const { agent, queue, last } = await waiting({ context: strategy() })
    for (let turn = 0; turn < 45; turn++) {
      queue.push(call('book', { turn }))
      await agent('Book one more.')
    }
    const id = /withdraw_call with the id \\"(\w+)/.exec(shown(last()))?.[1]
    expect(shown(last())).toContain('"order":"A1"')
    queue.push(call('withdraw_call', { id }))
    expect((await agent('Cancel the refund.')).pending).toEqual([])
  })

  test.each([
    [true, /^refund \S+ done/],
    [false, /^refund \S+ failed/],
  ])('the ledger lists a late decision in place of the wait (approved: %s)', async (approved, line) => {
    const { agent, decide, last, ledgerLines } = await waiting({ context: strategy() })
    await decide(() => approved)
    await talk(agent, 20)
    expect(ledgerLines()).toEqual([expect.stringMatching(line)])
    expect(shown(last())).not.toContain('No result yet')
  })

  test('the ledger lists a late result after the calls that ran before it', async () => {
    const { agent, queue, decide, ledgerLines } = await waiting({ context: strategy() })
    queue.push(call('book'), 'Booked.')
    await agent('Book it.')
    queue.push('Refunded.')
    await decide()
    await talk(agent, 20)
    expect(ledgerLines().map((line) => line.split(' ')[0])).toEqual(['book', 'refund'])
  })

  test('late results that exceed the window are shortened, and each outcome is told', async () => {
    const orders = ['A1', 'B2', 'C3']
    const options = { context: strategy(), orders, result: words(7_000), contextWindow: 8_000 }
    const { decide, last, ledgerLines } = await waiting(options)
    expect((await decide((index) => index !== 1)).stopReason).toBe('completed')
    expect(textOf(last().messages.at(-1).content)).toMatch(/^Earlier tool calls now have their results/)
    expect(ledgerLines().sort().join()).toMatch(/A1"} done.*B2"} failed.*C3"} done/)
    expect(last().tools.map(({ name }) => name)).toContain('read_result')
  })
})

test('a late result over maxToolResultChars can be read with read_result', async () => {
  const { decide, last } = await waiting({ result: words(20_000), contextWindow: 100_000 })
  await decide()
  expect(last().tools.map(({ name }) => name)).toContain('read_result')
})

test.each([
  ['guardrail', new Error('Blocked.')],
  ['provider', new ModelError('bad_request', 'Filtered.')],
])('a late result that a %s refuses fails no later turn, and its call is not forgotten', async (_name, error) => {
  const filter = { model: (request, next) => (shown(request).includes('forbidden') ? Promise.reject(error) : next()) }
  const { agent, decide, last, ledgerLines } = await waiting({ result: 'It is forbidden.', middleware: [filter] })
  await decide().catch(() => {})
  expect((await agent('Hello?')).stopReason).toBe('completed')
  expect(shown(last())).toMatch(/refund \S+A1\S+ done/)
  expect(shown(last())).toContain('Any news?')
  await talk(agent, 20)
  expect(ledgerLines()).toEqual(['refund {"order":"A1"} done'])
})
