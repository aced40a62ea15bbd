// A rewind reverts the state and the answers, while the side effects stand.
import { Agent, MemoryStore, textOf, tool, workflow } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, it, vi } from 'vitest'
import { z } from 'zod'
import { calls, counting, crashedCopy, gate, onRequest, setup, sleep } from './helpers.js'

async function regenerate(session, input = 'Go.') {
  await session.rewind({ before: (await session.runs({ last: 1 }))[0].runId })
  return session(input)
}

describe('the state that a replayed call had set', () => {
  const ordering = () =>
    counting('order', (_input, { state }) => {
      state.set('order', 'A-1')
      state.set('cart', undefined)
    })

  it('is set again, each time that the turn is regenerated', async () => {
    const order = ordering()
    const { agent } = setup(
      [
        'Hello.',
        ...Array(3)
          .fill([calls('order'), 'Done.'])
          .flat(),
      ],
      { tools: [order] },
    )
    await agent('Hi.', { state: { cart: ['tea'] } })
    await agent('Go.')
    for (let time = 0; time < 2; time++) {
      expect((await regenerate(agent)).toolCalls).toMatchObject([{ replayed: true }])
      expect(await agent.state()).toEqual({ order: 'A-1' })
    }
    expect(order.runs).toHaveLength(1)
  })

  it('is set in a fork, and by a process that has only the store', async () => {
    const [order, store] = [ordering(), new MemoryStore()]
    const connect = () => setup([calls('order'), 'Done.'], { tools: [order], store }).agent
    const { runId } = await connect().session('a')('Go.')
    await connect().session('a').fork('b', { before: runId })
    await connect().session('b')('Go.')
    expect([await connect().session('b').state(), order.runs.length]).toEqual([{ order: 'A-1' }, 1])
  })

  it('stays reverted if the call is not made again', async () => {
    const { agent } = setup([calls('order'), 'Done.', 'No.'], { tools: [ordering()] })
    await agent('Go.')
    await regenerate(agent)
    expect(await agent.state()).toEqual({})
  })

  it('includes that of its middleware and of the calls inside it', async () => {
    const inner = counting('inner', (_input, { state }) => state.set('inner', 1), { readOnly: true })
    const outer = counting('outer', async (_input, { runTool }) => (await runTool('a', inner, {})).status)
    const marking = {
      tool(request, next) {
        request.state.set(`saw ${request.name}`, true)
        return next(request)
      },
    }
    const script = [calls('outer'), 'Done.', calls('outer'), 'Done.']
    const { agent } = setup(script, { tools: [outer], middleware: [marking] })
    await agent('Go.')
    const before = await agent.state()
    await regenerate(agent)
    expect(Object.keys(before)).toHaveLength(3)
    expect([await agent.state(), outer.runs.length]).toEqual([before, 1])
  })

  it('holds what all calls of a reply added, in whichever order they come again', async () => {
    const add = counting('add', async ({ n }, { state }) => {
      await sleep(n)
      state.set('items', [...(state.get('items') ?? []), n])
    })
    const [one, two] = [1, 9].map((n) => ['add', { n }] as [string, unknown])
    const { agent } = setup([calls(one, two), 'Done.', calls(two, one), 'Done.'], { tools: [add] })
    await agent('Go.')
    const before = await agent.state()
    await regenerate(agent)
    expect(before.items).toHaveLength(2)
    expect([await agent.state(), add.runs.length]).toEqual([before, 2])
  })

  it('holds what parallel steps added, although they finished in another order than they began', async () => {
    const add = (flow, item: string, after?: Promise<unknown>) =>
      flow.step(item, async ({ state }) => {
        await after
        state.set('items', [...(state.get('items') ?? []), item])
      })
    const car = gate()
    const run = (flow) => Promise.all([add(flow, 'hotel', car.opened), add(flow, 'car').then(car.open)])
    const made = workflow({ name: 'w', run })
    await made('Go.')
    await regenerate(made)
    expect(await made.state()).toEqual({ items: ['car', 'hotel'] })
  })

  it('is set for a call of a sub-agent', async () => {
    const order = ordering()
    const clerk = new Agent({
      model: new ScriptedModel(
        Array(2)
          .fill([calls('order'), 'Done.'])
          .flat(),
      ),
      tools: [order],
    })
    const script = Array(2)
      .fill([calls(['clerk', { input: 'Order.' }]), 'Done.'])
      .flat()
    const { agent } = setup(script, { tools: [clerk.asTool({ name: 'clerk', description: 'Orders.' })] })
    await agent('Go.')
    await regenerate(agent)
    expect([await agent.state(), order.runs.length]).toEqual([{ order: 'A-1' }, 1])
  })
})

describe('the state that a turn sets outside its tools', () => {
  const add = (state, key) => state.set(key, (state.get(key) ?? 0) + 1)
  const counter = {
    name: 'counter',
    async run(request, next) {
      add(request.state, 'begun')
      const result = await next(request)
      add(request.state, 'ended')
      return result
    },
  }
  const read = counting('read', (_, { state }) => ['page', 'begun', 'ended'].map((key) => state.get(key) ?? 0), {
    readOnly: true,
  })
  const open = (store) =>
    setup(onRequest('read'), { name: 'a', tools: [read], middleware: [counter], store }).agent.session('s')
  const leave = {
    rewind: (session, before) => session.rewind({ before }).then(() => session),
    fork: (session, before) => session.fork('t', { before }),
  }

  it.each([
    ['rewind', 'completed', ['cart', 2, 1]],
    ['fork', 'completed', ['cart', 2, 1]],
    ['rewind', 'crashed', ['cart', 2, 0]],
    ['fork', 'crashed', ['cart', 2, 0]],
  ])('is taken out with it by a %s, and that of a turn before it that %s stays', async (how, ending, expected) => {
    let store = new MemoryStore()
    await open(store)('One.', { state: { page: 'cart' } })
    if (ending === 'crashed') store = await crashedCopy(store, 's', 4)
    const { runId } = await open(store)('Two.', { state: { page: 'checkout' } })
    const session = await leave[how](open(store), runId)
    expect((await session('Three.')).toolCalls[0].output).toEqual(expected)
  })

  it.each(['rewind', 'fork'])('stays after a %s of the next turn if its own message was refused', async (how) => {
    const run = (request, next) => {
      if (textOf(request.input) !== 'Abuse.') return next(request)
      add(request.state, 'strikes')
      return { text: 'No.' }
    }
    const session = setup(() => 'Hi.', { middleware: [{ name: 'guard', run }] }).agent.session('s')
    await session('Abuse.')
    const { runId } = await session('Hello.')
    expect(await (await leave[how](session, runId)).state()).toEqual({ strikes: 1 })
  })
})

describe('a step after an answer, in a workflow that is run again', () => {
  const askAmount = (flow) => flow.wait('amount', z.number())
  function paying(options = {}, ask = askAmount) {
    const paid = []
    const made = workflow({
      name: 'pay',
      async run(flow) {
        const amount = await ask(flow)
        return flow.step('pay', () => `paid ${paid[paid.push(amount) - 1]}`, options)
      },
    })
    const answer = async ({ pending }, amount: number) =>
      (await made.resume({ answers: { [pending[0].id]: amount } })).output
    return { made, paid, answer }
  }

  it('gets its recorded result if the answer is the same, and runs if it is another', async () => {
    const { made, paid, answer } = paying()
    const outputs = [await answer(await made('Go.'), 10)]
    for (const amount of [10, 20, 20]) outputs.push(await answer(await regenerate(made), amount))
    expect(outputs).toEqual(['paid 10', 'paid 10', 'paid 20', 'paid 20'])
    expect(paid).toEqual([10, 20])
  })

  it('runs if the other answer came to a nested workflow', async () => {
    const form = workflow({ name: 'form', run: askAmount })
    const { made, paid, answer } = paying({}, async (flow) => (await flow.agent('form', form, 'Go.')).output)
    await answer(await made('Go.'), 10)
    for (const amount of [10, 20]) await answer(await regenerate(made), amount)
    expect(paid).toEqual([10, 20])
  })

  it('runs if the wait had been denied', async () => {
    const { made, paid, answer } = paying({}, (flow) => askAmount(flow).catch(() => 5))
    await made.resume({ decisions: { [(await made('Go.')).pending[0].id]: { approved: false } } })
    await answer(await regenerate(made), 20)
    expect(paid).toEqual([5, 20])
  })

  it('tells the answers of two calls of one tool apart', async () => {
    const question = tool({
      name: 'ask',
      description: 'Asks.',
      input: z.object({}),
      answer: z.number(),
      repeatable: true,
    })
    const { made, paid, answer } = paying(
      {},
      async (flow) => 10 * (await flow.tool('a', question, {})) + (await flow.tool('b', question, {})),
    )
    for (const [index, [first, second]] of [
      [1, 2],
      [1, 2],
      [2, 1],
    ].entries()) {
      await answer(await (index ? regenerate(made) : made('Go.')), first)
      await answer(await made.status(), second)
    }
    expect(paid).toEqual([12, 21])
  })

  it("ignores the answers in another of an agent's workflows", async () => {
    const refund = vi.fn()
    const flows = { survey: askAmount, refund: (flow) => flow.step('refund', refund) }
    const tools = Object.entries(flows).map(([name, run]) =>
      workflow({ name, run }).asTool({ name, description: name }),
    )
    const turn = [calls(['survey', { input: 'A1' }]), calls(['refund', { input: 'A1' }]), 'Done.']
    const { agent } = setup([...turn, ...turn], { tools })
    await agent.resume({ answers: { [(await agent('Go.')).pending[0].id]: 1 } })
    await agent.resume({ answers: { [(await regenerate(agent)).pending[0].id]: 2 } })
    expect(refund).toHaveBeenCalledTimes(1)
  })

  it('goes by its input alone if it declares one', async () => {
    const { made, paid, answer } = paying({ input: { invoice: 7 } })
    await answer(await made('Go.'), 10)
    await answer(await regenerate(made), 20)
    expect(paid).toEqual([10])
  })
})
