// Between a task's outcome and the code that gets it there may be real work: middleware, a schema, or another thread.
import { MemoryStore, ToolError, tool, workflow } from 'loopwright'
import { codeMode } from 'loopwright/code-mode'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import { approve, calls, counting, gate, never, onRequest, remote, setup, sleep, statuses } from './helpers.js'

const composite = (execute) => tool({ name: 'buy', description: 'x', input: z.object({}), resumable: true, execute })

describe('a race has the same winner after a pause', () => {
  it.each([
    ['before', (request, next) => sleep(5).then(() => next(request))],
    [
      'after',
      (request, next) => next(request).then((result) => sleep(result.text === '1' ? 40 : 0).then(() => result)),
    ],
  ])('between agents whose run middleware waits %s the run', async (_, run) => {
    const [order, ship] = [counting('order'), counting('ship', undefined, { needsApproval: true })]
    const firstEnded = gate()
    const quote = (reply) => setup(reply, { middleware: [{ run }] }).agent
    const slow = quote(() => firstEnded.opened.then(() => sleep(5)).then(() => '2'))
    const fast = quote(() => Promise.resolve(firstEnded.open()).then(() => '1'))
    const buy = composite(async (_input, { runAgent, runTool }) => {
      const { text } = await Promise.race([runAgent('slow', slow, 'Quote.'), runAgent('fast', fast, 'Quote.')])
      await runTool(`order-${text}`, order, { n: Number(text) })
      await runTool('ship', ship, {})
    })
    const { agent } = setup(onRequest('buy'), { tools: [buy] })
    await agent.resume(approve(...(await agent('Buy.')).pending))
    expect([order.runs, ship.runs]).toEqual([[{ n: 1 }], [{}]])
  })

  it('between a deadline and an agent whose output schema is slower the second time', async () => {
    const done = []
    const accepted = gate()
    const output = z.object({ price: z.number() }).refine(() => !done.length || sleep(5).then(() => true))
    const { agent } = setup(() => '{"price": 1}')
    const run = async (flow) => {
      const deadline = flow.step('deadline', () => accepted.opened, { readOnly: true })
      const verdict = (await Promise.race([flow.agent('quote', agent, 'Quote.', { output }), deadline])) ? 'yes' : 'no'
      await flow.step(verdict, () => void done.push(verdict))
      accepted.open()
      await deadline
      return flow.wait(`sign-${verdict}`, z.string())
    }
    const session = workflow({ name: 'w', run }).session('s')
    const [{ id }] = (await session('Go.')).pending
    expect([(await session.resume({ answers: { [id]: 'Signed.' } })).output, done]).toEqual(['Signed.', ['yes']])
  })
})

describe('a queued call', () => {
  const banking = () =>
    ['check', 'debit', 'credit'].map((name) => {
      return counting(name, () => (name === 'debit' ? ToolError.business('No funds.') : 'done'), { sequential: true })
    })

  it.each([
    ['await Promise.all([tools.debit(), tools.credit()])', 0],
    ['await Promise.all([tools.check(), tools.debit(), tools.credit()])', 0],
    ['await Promise.allSettled([tools.debit(), tools.credit()])', 1],
  ])('of a script starts after a failure only if the script survives it: %s', async (code, credits) => {
    const tools = banking()
    await setup(onRequest(['run_code', { code }]), { middleware: [codeMode({ tools })] }).agent('Go.')
    expect([tools[1].runs.length, tools[2].runs.length]).toEqual([1, credits])
  })

  it('starts although the work of delayPause waits for it', async () => {
    const [, debit, credit] = banking()
    const buy = composite((_input, { runTool, delayPause }) =>
      delayPause(Promise.all([runTool('debit', debit, {}), runTool('credit', credit, {})]).then(() => 'done')),
    )
    expect([statuses(await setup(onRequest('buy'), { tools: [buy] }).agent('Go.')), credit.runs]).toEqual([
      ['ok'],
      [{}],
    ])
  })
})

describe('a workflow that is stopped and resumed', () => {
  it('continues the script of its agent', async () => {
    const reading = gate()
    const pay = counting('pay')
    const hang = () => Promise.resolve(reading.open()).then(never)
    const read = counting('read', () => (read.runs.length > 1 ? 'Read.' : hang()), { readOnly: true })
    const code = 'await tools.pay({ n: 1 }); await tools.read(); await tools.pay({ n: 2 })'
    const { agent } = setup([calls(['run_code', { code }]), 'Paid.'], {
      middleware: [codeMode({ tools: [pay, read] })],
    })
    const run = async (flow) => (await flow.agent('payroll', agent, 'Go.')).text
    const session = workflow({ name: 'w', run }).session('s')
    const first = session('Go.')
    await reading.opened
    await Promise.all([first, session.stop()])
    expect([(await session.resume()).output, pay.runs]).toEqual(['Paid.', [{ n: 1 }, { n: 2 }]])
  })

  it('gets the result of a step that succeeded while the run was ending', async () => {
    const [booked, writing, written] = [gate(), gate(), gate()]
    const data = new MemoryStore()
    const open = async (id, options) => {
      const lease = await data.open(id, options)
      const append = async (entries, summary) => {
        if (entries.some(({ name }) => name === 'hotel'))
          await Promise.resolve(writing.open()).then(() => written.opened)
        return lease.append(entries, summary)
      }
      return { ...lease, append }
    }
    const store = new Proxy(remote(data), { get: (target, name) => (name === 'open' ? open : target[name]) })
    const run = (flow) =>
      Promise.all([
        flow.step('flight', () => booked.opened.then(() => 'FL-1')),
        flow.step('car', () => sleep(5)).then(() => flow.step('hotel', () => 'H-1')),
      ])
    const session = workflow({ name: 'trip', store, run }).session('s')
    const first = session('Rome')
    await writing.opened
    const stopping = session.stop()
    await sleep(5).then(() => booked.open())
    await sleep(5).then(() => written.open())
    await Promise.all([first, stopping])
    expect((await session.resume()).output).toEqual(['FL-1', 'H-1'])
  })
})
