import { MemoryStore, workflow } from 'loopwright'
import { describe, expect, it } from 'vitest'
import { approve, counting, failure, onRequest, setup, statuses } from './helpers.js'

/** One job, written as an agent and as a workflow: it pays, and then ships once that is approved. */
function versions(store?: MemoryStore) {
  const pay = counting('pay', undefined, { sequential: true })
  const ship = counting('ship', undefined, { needsApproval: true })
  const run = async (flow) => [await flow.tool('pay', pay, {}), await flow.tool('ship', ship, {})]
  const programs = {
    'an agent': setup(onRequest('pay', 'ship'), { name: 'orders', store, tools: [pay, ship] }).agent,
    'a workflow': workflow({ name: 'orders', store, run }),
  }
  return { programs, effects: () => [pay.runs.length, ship.runs.length] }
}

const lead = (store, tool) =>
  setup(onRequest(['orders', { input: 'Order.' }]), { name: 'lead', store, tools: [tool] }).agent.session('s')
const asTool = (program) => program.asTool({ name: 'orders', description: 'x' })

describe.each([
  ['an agent', 'a workflow'],
  ['a workflow', 'an agent'],
])('a run of %s that has been rewritten as %s', (old, now) => {
  it.each([false, true])('is refused, and the earlier code finishes it (takeOver: %s)', async (takeOver) => {
    const { programs, effects } = versions(new MemoryStore())
    const { pending } = await programs[old].session('s')('Order.')
    const error = await failure(programs[now].session('s').resume({ ...approve(...pending), takeOver }))
    expect([error.code, error.message, effects()]).toEqual(['cannot_resume', expect.stringContaining(old), [1, 0]])
    const result = await programs[old].session('s').resume(approve(...pending))
    expect([result.stopReason, effects()]).toEqual(['completed', [1, 1]])
  })

  it('repeats no side effect as a sub-agent', async () => {
    const store = new MemoryStore()
    const { programs, effects } = versions()
    const { pending } = await lead(store, asTool(programs[old]))('Order.')
    const { toolCalls } = await lead(store, asTool(programs[now])).resume(approve(...pending))
    expect([toolCalls[0].error?.message, effects()]).toEqual([expect.stringContaining(`started by ${old}`), [1, 0]])
  })
})

describe('a paused sub-agent whose tool has been rewritten as a plain one', () => {
  it('does not start again', async () => {
    const store = new MemoryStore()
    const { programs, effects } = versions()
    const { pending } = await lead(store, asTool(programs['an agent']))('Order.')
    const plain = counting('orders', undefined, { input: { type: 'object' } })
    const result = await lead(store, plain).resume(approve(...pending))
    expect([statuses(result), result.pending, plain.runs, effects()]).toEqual([['unknown'], [], [], [1, 0]])
  })
})
