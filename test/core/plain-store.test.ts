import { setTimeout as sleep } from 'node:timers/promises'
import { type Store, textOf, workflow } from 'loopwright'
import { storeConformance } from 'loopwright/testing'
import { describe, expect, it, vi } from 'vitest'
import { z } from 'zod'
import { approve, calls, collect, counting, failure, gate, never, onRequest, setup, textIn } from './helpers.js'

/** A store with only what the first release asked for: `open`, `read` and `list`. */
function plainStore(): Store {
  const logs = new Map<string, { logId: string; lines: string[] }>()
  const held = new Set<string>()
  const slice = (id: string, after?) => {
    const { logId = '', lines = [] } = logs.get(id) ?? {}
    const continues = logs.has(id) && after?.logId === logId && after.entries <= lines.length
    const entries = lines.slice(continues ? after.entries : 0).map((line) => JSON.parse(line))
    return { entries, continues, position: { logId, entries: lines.length, bytes: lines.join('').length } }
  }
  return {
    async open(id, { after, signal } = {}) {
      for (signal?.throwIfAborted(); held.has(id); ) await sleep(2, undefined, { signal })
      held.add(id)
      return {
        ...slice(id, after),
        async append(entries) {
          if (!logs.has(id)) logs.set(id, { logId: crypto.randomUUID(), lines: [] })
          logs.get(id).lines.push(...entries.map((entry) => JSON.stringify(entry)))
          return slice(id).position
        },
        delete: async () => void logs.delete(id),
        release: async () => void held.delete(id),
      }
    },
    read: async (id, { after } = {}) => slice(id, after),
    list: async () => [...logs.keys()],
  }
}

const textsOf = async (session) => (await session.history()).map(({ content }) => textOf(content))

describe('a store with only open, read and list', () => {
  it('passes the conformance suite', async () => {
    for (const { run } of storeConformance({ create: plainStore })) await run()
  })

  it('steers, rejects, attaches, interrupts and stops', async () => {
    const work = gate()
    const slow = counting('slow', () => work.opened)
    const hangs = counting('hangs', never)
    const script = [calls('slow'), 'Rome.', calls('hangs'), calls('hangs')]
    const { agent } = setup(script, { store: plainStore(), tools: [slow, hangs] })
    const session = () => agent.session('s')
    const turn = session()('Paris.')
    await vi.waitFor(() => expect(slow.runs).toHaveLength(1))
    expect((await agent.sessions({ state: 'running' })).sessions).toMatchObject([{ id: 's', title: 'Paris.' }])
    expect((await failure(session()('Oslo.', { whenBusy: 'reject' }))).code).toBe('conversation_busy')
    const attached = collect(session().attach())
    const steered = await session()('Make it Rome.', { whenBusy: 'steer', onAccepted: work.open })
    expect([steered.runId, textIn(await attached)]).toEqual([(await turn).runId, 'Rome.'])

    const second = session()('Two.')
    await vi.waitFor(() => expect(hangs.runs).toHaveLength(1))
    const third = session()('Three.', { whenBusy: 'interrupt' })
    await vi.waitFor(() => expect(hangs.runs).toHaveLength(2))
    await session().stop()
    expect([(await second).stopReason, (await third).stopReason]).toEqual(['aborted', 'aborted'])
  })

  it('waits across turns, rewinds, forks and clears', async () => {
    const store = plainStore()
    const refund = counting('refund', undefined, { needsApproval: true })
    const { agent } = setup(onRequest('refund'), { store, tools: [refund] })
    const session = agent.session('s')
    const { runId: before } = await session('Refund.')
    expect((await agent.sessions({ state: 'paused' })).sessions).toMatchObject([{ id: 's' }])
    await session('Any news?')
    await session.resume(approve(...(await session.status()).pending))
    const copy = await session.fork('copy', { before })
    await session.rewind({ before })
    for (const one of [session, copy]) expect((await one('Refund.')).toolCalls[0].replayed).toBe(true)
    await session.clear()
    expect([refund.runs.length, await store.list()]).toEqual([1, ['copy']])
  })

  it('runs a workflow in the background, which waits, and reports once', async () => {
    const store = plainStore()
    const flow = workflow({ name: 'w', run: (steps) => steps.wait('colour', z.string()) })
    const tools = [flow.asTool({ name: 'w', description: 'x', background: true })]
    const session = setup(onRequest(['w', { input: 'Ask.' }]), { store, tools }).agent.session('s')
    await session('Go.')
    await vi.waitFor(async () => expect((await session.status()).pending).toHaveLength(1), 10_000)
    await session.resume({ answers: { [(await session.status()).pending[0].id]: 'Blue' } })
    await vi.waitFor(async () => expect(await session.runs()).toHaveLength(2), 10_000)
    expect((await textsOf(session)).filter((text) => text.includes('Blue'))).toHaveLength(1)
    await session.clear()
    expect(await store.list()).toEqual([])
  })
})
