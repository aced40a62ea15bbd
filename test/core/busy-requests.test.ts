import { MemoryStore, workflow } from 'loopwright'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import { calls, counting, failure, gate, onRequest, remote, setup, sleep, statuses } from './helpers.js'

/** An agent whose tool `pay` runs until `finish` opens. `here` and `there` are one session in two processes. */
function shop(script: Parameters<typeof setup>[0] = onRequest('pay'), tools = []) {
  const [started, finish] = [gate(), gate()]
  const pay = counting('pay', () => {
    started.open()
    return finish.opened.then(() => 'paid')
  })
  const store = new MemoryStore()
  const { model, agent } = setup(script, { name: 'shop', store, tools: [pay, ...tools] })
  const [here, there] = [agent.session('s'), agent.session('s', { store: remote(store) })]
  return { agent, model, store, pay, started: started.opened, finish: finish.open, here, there }
}

/** Sends a steering message, and resolves once it is stored. */
async function steer(session, input: string, options = {}) {
  const accepted = gate()
  const result = session(input, { ...options, whenBusy: 'steer', onAccepted: accepted.open })
  await accepted.opened
  return { result }
}

describe('a repeated requestId that finds the conversation busy', () => {
  it.each(['interrupt', 'reject'] as const)('waits for its first try in another process, with %s', async (whenBusy) => {
    const { here, there, pay, started, finish } = shop()
    const first = here('Pay.', { requestId: 'r', whenBusy })
    await started
    const again = there('Pay.', { requestId: 'r', whenBusy })
    await Promise.race([again, sleep(20)])
    finish()
    const results = await Promise.all([first, again])
    expect(results.map(({ stopReason }) => stopReason)).toEqual(['completed', 'completed'])
    expect([results[1].runId, statuses(results[1]), pay.runs.length]).toEqual([results[0].runId, ['ok'], 1])
  })

  it('does not interrupt a later turn', async () => {
    const { here, started, finish } = shop(['Hello.', calls('pay'), 'Done.'])
    await here('Hi.', { requestId: 'r' })
    const later = here('Pay.')
    await started
    const again = here('Hi.', { requestId: 'r', whenBusy: 'interrupt' })
    await sleep(20)
    finish()
    expect([(await again).text, (await later).text]).toEqual(['Hello.', 'Done.'])
  })

  it("does not interrupt a workflow's first try", async () => {
    const { store, pay, started, finish } = shop()
    const flow = workflow({ name: 'checkout', store, run: (flow) => flow.tool('pay', pay, {}) })
    const options = { requestId: 'r', whenBusy: 'interrupt' } as const
    const first = flow.session('s')('Pay.', options)
    await started
    const again = flow.session('s', { store: remote(store) })('Pay.', options)
    await sleep(20)
    finish()
    expect([(await first).output, (await again).output, pay.runs.length]).toEqual(['paid', 'paid', 1])
  })

  it.each(['here', 'there'])('differs from a new one, which is rejected or interrupts (%s)', async (where) => {
    const world = shop([calls('pay'), 'Stopped.'])
    const first = world.here('Pay.', { requestId: 'a' })
    await world.started
    const rejected = await failure(world[where]('Stop.', { requestId: 'b', whenBusy: 'reject' }))
    const second = await world[where]('Stop.', { requestId: 'c', whenBusy: 'interrupt' })
    expect([rejected.code, (await first).stopReason, second.text]).toEqual(['conversation_busy', 'aborted', 'Stopped.'])
  })
})

describe('the state of a steering message', () => {
  it.each(['here', 'there'])('is set when the run takes the message (%s)', async (where) => {
    const look = counting('look', (_, { state }) => state.get('city'))
    const world = shop([calls('pay'), calls('look'), 'Done.'], [look])
    const turn = world.here('Pay.', { state: { city: 'Paris', coupon: 'A' } })
    await world.started
    const { result } = await steer(world[where], 'Rome.', { state: { city: 'Rome', coupon: undefined } })
    expect(await world.here.state()).toEqual({ city: 'Paris', coupon: 'A' })
    world.finish()
    expect((await turn).toolCalls[1].output).toBe('Rome')
    await result
    expect(await world.there.state()).toEqual({ city: 'Rome' })
  })

  it('can change a value back before the run has taken the first change', async () => {
    const { here, started, finish } = shop([calls('pay'), 'Done.'])
    const turn = here('Pay.', { state: { city: 'Paris' } })
    await started
    for (const city of ['Rome', 'Paris']) await steer(here, city, { state: { city } })
    finish()
    await turn
    expect(await here.state()).toEqual({ city: 'Paris' })
  })

  it('is set when the message becomes a turn of its own, and is rewound with that turn', async () => {
    const { here, started } = shop([calls('pay'), 'Done.'])
    const turn = here('Pay.', { state: { city: 'Paris' } })
    await started
    const { result } = await steer(here, 'Rome.', { state: { city: 'Rome' } })
    await here.stop()
    const { runId } = await result
    expect([runId === (await turn).runId, await here.state()]).toEqual([false, { city: 'Rome' }])
    await here.rewind({ before: runId })
    expect(await here.state()).toEqual({ city: 'Paris' })
  })

  it('is set by the resume that delivers a message whose sender has gone', async () => {
    const { here, there, started } = shop([calls('pay'), 'Done.'])
    void here('Pay.')
    await started
    const sender = new AbortController()
    const { result } = await steer(there, 'Rome.', { state: { city: 'Rome' }, signal: sender.signal })
    sender.abort()
    await result
    await here.stop()
    expect([(await here.resume()).text, await here.state()]).toEqual(['Done.', { city: 'Rome' }])
  })
})

describe('a steering message with an output schema', () => {
  const output = z.object({ total: z.number() })

  it('queues behind a turn that has none', async () => {
    const { here, started, finish } = shop([calls('pay'), 'Paid.', '{"total": 5}'])
    const turn = here('Pay.')
    await started
    const typed = here('How much?', { whenBusy: 'steer', output })
    await sleep(10)
    finish()
    expect([(await turn).text, (await typed).output]).toEqual(['Paid.', { total: 5 }])
  })

  it('queues behind a turn that has another', async () => {
    const { here, started, finish } = shop([calls('pay'), '{"paid": true}', '{"total": 5}'])
    const turn = here('Pay.', { output: z.object({ paid: z.boolean() }) })
    await started
    const typed = here('How much?', { whenBusy: 'steer', output })
    await sleep(10)
    finish()
    expect([(await turn).output, (await typed).output]).toEqual([{ paid: true }, { total: 5 }])
  })
})

describe('a steering message that its run has taken', () => {
  it.each([
    ['clear()', 'a store'],
    ['clear()', 'no store'],
    ['a rewind', 'a store'],
    ['a rewind', 'no store'],
  ])('does not come back after %s, with %s', async (removal, kept) => {
    const { agent, here, pay, started, finish } = shop()
    const session = kept === 'a store' ? here : agent.session()
    const runIds: string[] = []
    session.on('runStart', ({ runId }) => runIds.push(runId))
    void session('Pay.')
    await started
    const removed = removal === 'clear()' ? session.clear() : session.rewind({ before: runIds[0] })
    const { result } = await steer(session, 'And again.')
    finish()
    await removed
    const paid = pay.runs.length
    expect([(await result).stopReason, await session.history(), pay.runs.length]).toEqual(['aborted', [], paid])
  })
})
