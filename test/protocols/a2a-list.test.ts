import fc from 'fast-check'
import { Agent, MemoryStore } from 'loopwright'
import { a2aHandler } from 'loopwright/a2a'
import { ScriptedModel } from 'loopwright/testing'
import { expect, onTestFinished, test, vi } from 'vitest'

/** A server whose clock moves by `stepMs` with each message, and whose store's clock is `behindMs` behind it. */
function server({ stepMs = 1, behindMs = 0 } = {}) {
  vi.useFakeTimers({ toFake: ['Date'] })
  onTestFinished(() => void vi.useRealTimers())
  const store = new MemoryStore()
  const list = store.sessions.bind(store)
  store.sessions = async (query) => {
    const page = await list(query)
    return { ...page, sessions: page.sessions.map((one) => ({ ...one, updatedAt: one.updatedAt - behindMs })) }
  }
  const agent = new Agent({ model: new ScriptedModel(() => 'Done.'), store })
  const handler = a2aHandler({ agent, authenticate: () => ({ userId: 'ann' }) })
  const call = async (method, params) => {
    const headers = { 'a2a-version': '1.0', 'content-type': 'application/json' }
    const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method, params })
    return (await (await handler(new Request('http://localhost/', { method: 'POST', headers, body }))).json()).result
  }
  const send = async (contextId) => {
    vi.setSystemTime(Date.now() + stepMs)
    const message = { messageId: crypto.randomUUID(), contextId, role: 'ROLE_USER', parts: [{ text: 'Hi' }] }
    return (await call('SendMessage', { message })).task.id
  }
  return { store, send, list: (query) => call('ListTasks', query) }
}

test('a later page reads no more logs than the second, though a long conversation stays at the top', async () => {
  const { store, send, list } = server()
  for (let index = 0; index <= 600; index++) await send(index % 20 ? undefined : 'long')
  const reads = vi.spyOn(store, 'read')
  let page = await list({})
  expect(page.totalSize).toBeGreaterThanOrEqual(500)
  while (page.nextPageToken) {
    reads.mockClear()
    page = await list({ pageToken: page.nextPageToken })
    expect(new Set(reads.mock.calls.map(([id]) => id)).size).toBeLessThan(110)
  }
  expect(page.totalSize).toBe(601)
})

test('the pages hold each task once, in any mix of contexts, and while those get new tasks', async () => {
  const context = fc.oneof(fc.nat(3), fc.nat(40), fc.nat(5_000)).map((number) => `${'x'.repeat(number % 50)}${number}`)
  const contexts = fc.array(context, { minLength: 60, maxLength: 200, size: 'max' })
  const clocks = fc.constantFrom({ stepMs: 0 }, { stepMs: 1 }, { stepMs: 1, behindMs: 60 })
  const property = fc.asyncProperty(contexts, clocks, fc.integer({ min: 3, max: 40 }), async (ids, clock, pageSize) => {
    const { send, list } = server(clock)
    const sent = []
    for (const id of ids) sent.push(await send(id))
    const tasks = []
    let pageToken = ''
    do {
      const page = await list({ pageSize, pageToken })
      tasks.push(...page.tasks)
      pageToken = page.nextPageToken
      expect(page.totalSize).toBeGreaterThanOrEqual(sent.length)
      expect(pageToken.length).toBeLessThan(2_000)
      if (!clock.behindMs) await send(ids[tasks.length % ids.length])
    } while (pageToken)
    expect(tasks.flatMap(({ id }) => (sent.includes(id) ? id : [])).sort()).toEqual(sent.sort())
    const times = tasks.map(({ status }) => status.timestamp)
    if (!clock.behindMs) expect(times).toEqual(times.toSorted().reverse())
  })
  await fc.assert(property, { numRuns: 15, seed: 20 })
})
