import { MemoryStore, textOf, workflow } from 'loopwright'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import { calls, counting, crashedCopy, gate, never, onRequest, promptOf, remote, setup, statuses } from './helpers.js'

const usage = { inputTokens: 100, outputTokens: 0 }
const paid = (script) => async (request) => {
  const reply = await script(request)
  return { ...(typeof reply === 'string' ? { text: reply } : reply), usage }
}

/** A lead with `depth` levels of sub-agents. The last one files four records, each in a round of its own. */
function team(depth: number, { beforeRound = (_round): unknown => undefined, beside = [] } = {}) {
  const file = counting('file', undefined, { idempotent: true })
  const work = async ({ messages }) => {
    const n = messages.filter(({ role, isError }) => role === 'tool' && !isError).length
    await beforeRound(n)
    return n < 4 ? calls(['file', { n }]) : 'All four are filed.'
  }
  const worker = setup(paid(work), { tools: [file] })
  const delegate = (...others) =>
    paid((request) => {
      const hasAsked = request.messages.at(-1).role !== 'user' || request.messages.at(-1).origin
      return hasAsked
        ? textOf(request.messages.at(-1).content)
        : onRequest(['help', { input: 'File.' }], ...others)(request)
    })
  let helper = worker.agent
  for (let level = 1; level < depth; level++)
    helper = setup(delegate(), { tools: [helper.asTool({ name: 'help', description: 'x' })] }).agent
  const tools = [helper.asTool({ name: 'help', description: 'x' }), ...beside]
  const lead = (store) =>
    setup(delegate(...beside.map(({ name }) => name)), { name: 'lead', tools, store: remote(store) })
  return { file, open: (store) => lead(store).agent.session('s') }
}

function abortAtRound(last: number) {
  const controller = new AbortController()
  const beforeRound = (round) => {
    if (round !== last || controller.signal.aborted) return
    controller.abort()
    return never()
  }
  return { signal: controller.signal, beforeRound }
}

const filed = (file) => file.runs.map(({ n }) => n)

describe('a sub-agent that its parent stopped', () => {
  it.each([1, 2])('continues where it was once the limit is raised, %i deep', async (depth) => {
    const store = new MemoryStore()
    const { file, open } = team(depth)
    const stopped = await open(store)('Go.', { limits: { maxTokens: 100 * (depth + 3) } })
    expect([stopped.stopReason, statuses(stopped), filed(file)]).toEqual(['max_tokens', ['cancelled'], [0, 1]])

    const result = await open(store).resume({ limits: { maxTokens: 10_000 } })
    expect([result.stopReason, statuses(result), filed(file)]).toEqual(['completed', ['ok'], [0, 1, 2, 3]])
    expect(result.text).toBe('All four are filed.')
    expect((await open(store).history()).map(({ role }) => role)).toEqual(['user', 'assistant', 'tool', 'assistant'])
    // Each level above asks and answers. The worker needs five rounds, and the one whose call the limit cancelled.
    expect(result.usage.inputTokens).toBe(100 * (2 * depth + 6))
  })

  it('continues after a crash at any point of that', async () => {
    const store = new MemoryStore()
    const { open } = team(2)
    await open(store)('Go.', { limits: { maxTokens: 500 } })
    const { length: from } = (await store.read('s')).entries
    await open(store).resume({ limits: { maxTokens: 10_000 } })
    const { length: to } = (await store.read('s')).entries
    for (let count = from + 1; count < to; count++) {
      const { open } = team(2)
      const result = await open(await crashedCopy(store, 's', count)).resume()
      expect([result.stopReason, result.usage.inputTokens], `entry ${count}`).toEqual(['completed', 1_000])
    }
  })

  it('continues when an aborted request is repeated', async () => {
    const store = new MemoryStore()
    const { signal, beforeRound } = abortAtRound(2)
    const { file, open } = team(1, { beforeRound })
    expect((await open(store)('Go.', { requestId: 'r', signal })).stopReason).toBe('aborted')
    const result = await open(store)('Go.', { requestId: 'r' })
    expect([result.stopReason, statuses(result), filed(file)]).toEqual(['completed', ['ok'], [0, 1, 2, 3]])
  })

  it.each([
    ['continues beside a call that waits', (session) => session.resume(), 'ok', [0, 1, 2, 3]],
    ['stays cancelled if the user only answers that call', () => {}, 'cancelled', [0, 1]],
    [
      'stays cancelled once a later turn has seen that',
      (session, hi) => hi().then(() => session.resume({ requestId: 'r' })),
      'cancelled',
      [0, 1],
    ],
  ])('%s', async (_, between, status, records) => {
    const store = new MemoryStore()
    const { signal, beforeRound } = abortAtRound(2)
    const sign = counting('sign', undefined, { answer: z.string() })
    const { file, open } = team(1, { beforeRound, beside: [sign] })
    const { pending } = await open(store)('Go.', { signal, requestId: 'r' })
    await between(open(store), () => setup(['Hello.'], { name: 'lead', store }).agent.session('s')('Hi.'))
    const result = await open(store).resume({ answers: { [pending[0].id]: 'Signed.' } })
    expect([result.stopReason, statuses(result), filed(file)]).toEqual(['completed', [status, 'ok'], records])
  })
})

it('a stopped sub-agent stays stopped while the user answers the calls beside it one by one', async () => {
  const store = new MemoryStore()
  const { signal, beforeRound } = abortAtRound(2)
  const beside = ['sign', 'seal'].map((name) => counting(name, undefined, { answer: z.string() }))
  const { file, open } = team(1, { beforeRound, beside })
  const { pending } = await open(store)('Go.', { signal })
  for (const { id } of pending) await open(store).resume({ answers: { [id]: 'Done.' } })
  expect([pending.length, filed(file)]).toEqual([2, [0, 1]])
})

it('a sub-agent whose only wait is denied at a limit is closed, and continues once that is raised', async () => {
  const pay = counting('pay', undefined, { needsApproval: true })
  const clerk = setup(paid(onRequest('pay')), { tools: [pay] }).agent.asTool({ name: 'help', description: 'x' })
  const { agent } = setup(paid(onRequest(['help', { input: 'Pay.' }])), { tools: [clerk] })
  const { pending } = await agent('Go.')
  const stopped = await agent.resume({ decisions: { [pending[0].id]: { approved: false } }, limits: { maxTokens: 50 } })
  expect([stopped.stopReason, statuses(stopped), stopped.pending]).toEqual(['max_tokens', ['cancelled'], []])
  const result = await agent.resume({ limits: { maxTokens: 10_000 } })
  expect([result.stopReason, statuses(result), pay.runs]).toEqual(['completed', ['ok'], []])
})

describe('a request that is repeated after a stop', () => {
  const help: [string, unknown] = ['help', { input: 'Pay.' }]
  const asTool = (agent) => agent.asTool({ name: 'help', description: 'x' })

  it('tells the sub-agent what came of the call that was interrupted', async () => {
    const began = gate()
    const pay = counting('pay', () => Promise.resolve(began.open()).then(never), { recover: () => 'Receipt 7' })
    const clerk = setup(onRequest('pay'), { tools: [pay] })
    const { agent } = setup(onRequest(help), { tools: [asTool(clerk.agent)] })
    const turn = agent('Go.', { requestId: 'r' })
    await began.opened
    await Promise.all([turn, agent.stop()])
    expect(statuses(await agent('Go.', { requestId: 'r' }))).toEqual(['ok'])
    expect([promptOf(clerk.model), pay.runs.length]).toEqual([expect.stringContaining('Receipt 7'), 1])
  })

  it('lets a later turn withdraw a sub-agent that then waits', async () => {
    const { signal, beforeRound } = abortAtRound(0)
    const pay = counting('pay', undefined, { needsApproval: true })
    const clerk = setup(() => beforeRound(0) ?? calls('pay'), { tools: [pay] })
    const { agent, model } = setup([calls(help), 'Hello.'], { tools: [asTool(clerk.agent)] })
    await agent('Go.', { requestId: 'r', signal })
    expect((await agent('Go.', { requestId: 'r' })).stopReason).toBe('paused')
    await agent('Never mind.')
    expect(promptOf(model)).toContain('withdraw_call')
  })

  it('does not bring back an approval that stop() has cancelled', async () => {
    const run = (flow) => flow.step('pay', () => 'paid', { needsApproval: true })
    const { agent } = setup(onRequest(help), { tools: [asTool(workflow({ name: 'w', run }))] })
    await agent('Go.', { requestId: 'r' })
    await agent.stop({ requestId: 'r' })
    expect(await agent('Go.', { requestId: 'r' })).toMatchObject({ stopReason: 'completed', pending: [] })
  })
})
