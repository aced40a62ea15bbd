import { Agent, keyFacts, MemoryStore, ModelError, slidingWindow, summarize, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'
import { call, largestRequest, notesOf, scripted, shown, talk, toolOf, words } from './support.js'

const POLICY = `Policy. ${words(400, 'rule ')}The end.`
const copiesOf = (text, { messages }) => messages.filter(({ content }) => textOf(content).includes(text)).length

/** An agent whose first turn has left a refund waiting for each order. It makes the calls that are pushed to `queue`. */
async function waiting({ orders = ['A1'], result = 'Refunded as R77.', contextWindow = 4_000, keep, ...options } = {}) {
  const queue = [{ toolCalls: orders.map((order) => ({ name: 'refund', input: { order } })) }]
  const tools = [toolOf('refund', () => result, { needsApproval: true, keep }), toolOf('book', () => 'Booked.')]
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

  test('a late keep result stays whole, also in another process', async () => {
    const options = { context: strategy(), store: new MemoryStore(), sessionId: 's' }
    const { agent, decide, model, last } = await waiting({ ...options, result: POLICY, keep: true })
    await decide()
    const from = model.requests.length - 1
    await talk(agent, 20)
    await talk(new Agent({ ...options, model }), 20)
    expect(model.requests.slice(from).filter((request) => !copiesOf(POLICY, request))).toEqual([])
    expect(copiesOf(POLICY, last())).toBe(1)
    expect(shown(last())).not.toContain('No result yet')
    expect(notesOf(last()).join()).not.toContain('refund {')
  })

  test('a late keep result stays whole when the others in its notice do not fit', async () => {
    const tools = [
      toolOf('policy', () => POLICY, { needsApproval: true, keep: true }),
      toolOf('export', () => words(7_000), { needsApproval: true }),
    ]
    const queue = [{ toolCalls: ['export', 'policy', 'export'].map((name, n) => ({ name, input: { n } })) }]
    const options = { model: { contextWindow: 4_000 }, tools, context: strategy() }
    const { agent, last } = scripted(() => queue.shift() ?? words(300), options)
    const { pending } = await agent('Go.')
    await agent('Any news?')
    const result = await agent.resume({
      decisions: Object.fromEntries(pending.map(({ id }) => [id, { approved: true }])),
    })
    expect(largestRequest(result)).toBeLessThanOrEqual(3_000)
    expect(copiesOf(POLICY, last())).toBe(1)
    await talk(agent, 20)
    expect(copiesOf(POLICY, last())).toBe(1)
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

test('a late result that only mentions a call id does not bring in read_result', async () => {
  const { decide, last } = await waiting({ result: 'Phoned the customer; call id 7.', contextWindow: 100_000 })
  await decide()
  expect(last().tools.map(({ name }) => name)).not.toContain('read_result')
})

/** A keep tool that times out, and returns the policy once `finish` is called. */
function slowPolicy() {
  const made = { tools: [toolOf('load', () => result, { keep: true, timeoutMs: 1 })] }
  const result = new Promise((resolve) => {
    made.finish = () => resolve(POLICY)
  })
  return made
}

test('a keep result that comes after its timeout stays whole', async () => {
  const { tools, finish } = slowPolicy()
  const queue = [call('load')]
  const { agent, last } = scripted(() => queue.shift() ?? words(300), { model: { contextWindow: 4_000 }, tools })
  await agent('Load it.')
  finish()
  await expect.poll(async () => (await agent.runs())[0].toolCalls[0].status).toBe('ok')
  await talk(agent, 20)
  expect(copiesOf(POLICY, last())).toBe(1)
})

test("a sub-agent's late keep result does not become a result of its parent", async () => {
  const { tools, finish } = slowPolicy()
  const helper = scripted([call('load'), 'It timed out.'], { tools }).agent
  const queue = [call('ask', { input: 'Load it.' })]
  const { agent, last } = scripted(() => queue.shift() ?? words(300), {
    model: { contextWindow: 4_000 },
    tools: [helper.asTool({ name: 'ask', description: 'Asks the helper.' })],
  })
  await agent('Load it.')
  finish()
  await expect.poll(async () => (await agent.runs())[0].toolCalls[0].subRuns[0].toolCalls[0].status).toBe('ok')
  await talk(agent, 20)
  expect(last().messages.filter(({ name }) => name === 'load')).toEqual([])
})

test.each([
  ['small', 100],
  ['too large for its notice to stay whole', 1_700],
])('a late keep result that is refused does not come back (%s)', async (_size, tokens) => {
  const error = new Error('Blocked.')
  const filter = { model: (request, next) => (shown(request).includes('forbidden') ? Promise.reject(error) : next()) }
  const result = `${words(tokens / 2)}forbidden ${words(tokens / 2)}`
  const { agent, decide, warnings } = await waiting({ result, keep: true, middleware: [filter] })
  await talk(agent, 4)
  await decide().catch(() => {})
  await talk(agent, 20)
  expect(warnings).toMatchObject([{ code: 'content_removed' }])
})

test.each([keyFacts, slidingWindow])('a small late keep result is in each request once (%o)', async (strategy) => {
  const result = 'Policy: no refunds on Sundays.'
  const { agent, decide, model } = await waiting({ result, keep: true, context: strategy() })
  await talk(agent, 6)
  await decide()
  const from = model.requests.length - 1
  await talk(agent, 20)
  expect(new Set(model.requests.slice(from).map((request) => copiesOf(result, request)))).toEqual(new Set([1]))
})
