import { MemoryStore, textOf } from 'loopwright'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import { calls, counting, crashedCopy, never, onRequest, remote, setup, statuses } from './helpers.js'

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
    expect(result.text).toContain('All four are filed.')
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
    ['continues beside a call that waits', false, ['ok', 'ok'], [0, 1, 2, 3]],
    ['stays cancelled once a later turn has seen that', true, ['cancelled', 'ok'], [0, 1]],
  ])('%s', async (_, hasLaterTurn, expected, records) => {
    const store = new MemoryStore()
    const { signal, beforeRound } = abortAtRound(2)
    const sign = counting('sign', undefined, { answer: z.string() })
    const { file, open } = team(1, { beforeRound, beside: [sign] })
    const { pending } = await open(store)('Go.', { signal })
    if (hasLaterTurn) await setup(['Hello.'], { name: 'lead', store }).agent.session('s')('Hi.')
    const result = await open(store).resume({ answers: { [pending[0].id]: 'Signed.' } })
    expect([result.stopReason, statuses(result), filed(file)]).toEqual(['completed', expected, records])
  })
})
