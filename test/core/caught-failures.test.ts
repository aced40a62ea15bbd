import { MemoryStore, ToolError, workflow } from 'loopwright'
import { describe, expect, it } from 'vitest'
import { approve, counting, failure, gate, onRequest, promptOf, remote, setup, sleep } from './helpers.js'

/** Steps that note what they do. Those in `broken` refuse. */
function world(...failing: string[]) {
  const done: string[] = []
  const broken = new Set(failing)
  const act = (name: string) => () => {
    if (broken.has(name)) throw ToolError.business(`${name} is not possible.`)
    done.push(name)
    return name
  }
  return { done, broken, act }
}

const saga =
  ({ act }, rethrows = false) =>
  async (flow) => {
    const flight = await flow.step('flight', act('flight'))
    try {
      return [flight, await flow.step('hotel', act('hotel'))]
    } catch (error) {
      await flow.step('cancel', act('cancel'))
      if (rethrows) throw error
      return []
    }
  }

async function regenerate(session, input = 'Rome') {
  await session.rewind({ before: (await session.runs()).at(-1).runId })
  return session(input)
}

describe('a workflow that runs again after a rewind', () => {
  it('does not build on a step that it had undone, however often it is rewound', async () => {
    const shop = world('hotel')
    const store = new MemoryStore()
    const open = () => workflow({ name: 'trip', run: saga(shop), store: remote(store) }).session('s')
    await open()('Rome')
    shop.broken.clear()
    for (let times = 0; times < 3; times++) {
      const { output, toolCalls } = await regenerate(open())
      expect([output, shop.done]).toEqual([[], ['flight', 'cancel']])
      expect(toolCalls.map(({ replayed, sideEffect }) => [replayed, sideEffect])).toEqual([
        [true, true],
        [true, undefined],
        [true, true],
      ])
    }
    const { sideEffects } = await open().rewind({ before: (await open().runs())[0].runId })
    expect(sideEffects.map(({ name }) => name)).toEqual(['flight', 'cancel'])
  })

  it('does not in a fork either, or when the run had failed', async () => {
    const shop = world('hotel')
    const session = workflow({ name: 'trip', run: saga(shop, true) }).session('s')
    const first = await failure(session('Rome'))
    shop.broken.clear()
    const copy = await session.fork('t', { before: first.result.runId })
    for (const error of [await failure(copy('Rome')), await failure(copy.resume()), await failure(regenerate(session))])
      expect(error.message).toBe(first.message)
    expect(shop.done).toEqual(['flight', 'cancel'])
  })

  it('does not pay by the first method after it has paid by the second', async () => {
    const shop = world('card')
    const run = (flow) => flow.step('card', shop.act('card')).catch(() => flow.step('bank', shop.act('bank')))
    const session = workflow({ name: 'pay', run }).session('s')
    await session('Rome')
    shop.broken.clear()
    expect([(await regenerate(session)).output, shop.done]).toEqual(['bank', ['bank']])
  })

  it('runs every step for another input, and in the turn after', async () => {
    const shop = world('hotel')
    const session = workflow({ name: 'trip', run: saga(shop) }).session('s')
    await session('Rome')
    shop.broken.clear()
    await regenerate(session)
    expect((await session('Rome')).output).toEqual(['flight', 'hotel'])
    expect((await regenerate(session, 'Oslo')).output).toEqual(['flight', 'hotel'])
    expect(shop.done).toEqual(['flight', 'cancel', 'flight', 'hotel', 'flight', 'hotel'])
  })

  it('tries a failed step again if no side effect came after it', async () => {
    const shop = world('hotel')
    const run = async (flow) => [
      await flow.step('flight', shop.act('flight')),
      await flow.step('hotel', shop.act('hotel')),
    ]
    const session = workflow({ name: 'trip', run }).session('s')
    await failure(session('Rome'))
    shop.broken.clear()
    expect([(await regenerate(session)).output, shop.done]).toEqual([
      ['flight', 'hotel'],
      ['flight', 'hotel'],
    ])
  })

  it('tries it again in a fan-out whose other steps were waiting for a slot', async () => {
    const shop = world('mail-0')
    const names = Array.from({ length: 12 }, (_, index) => `mail-${index}`)
    const run = (flow) => Promise.allSettled(names.map((name) => flow.step(name, shop.act(name)))).then(() => 'Sent.')
    const session = workflow({ name: 'mail', run }).session('s')
    await session('Rome')
    shop.broken.clear()
    await regenerate(session)
    expect(shop.done).toEqual([...names.slice(1), 'mail-0'])
  })

  it('uses up the side effects inside a nested workflow that had failed', async () => {
    const shop = world('hotel')
    const book = async (flow) => [
      await flow.step('flight', shop.act('flight')),
      await flow.step('hotel', shop.act('hotel')),
    ]
    const run = (flow, city) =>
      flow
        .agent('book', workflow({ name: 'book', run: book }), city)
        .catch(() => flow.step('cancel', shop.act('cancel')))
    const session = workflow({ name: 'trip', run }).session('s')
    await session('Rome')
    shop.broken.clear()
    expect((await regenerate(session)).output).toBe('cancel')
    await session('Rome')
    expect(shop.done).toEqual(['flight', 'cancel', 'flight', 'hotel'])
  })

  it('gives the failure to the one of two identical calls that had failed', async () => {
    const shop = world()
    const charge = counting('charge', () => (charge.runs.length > 1 ? ToolError.invalidInput('Declined.') : 'paid'))
    const run = async (flow) => {
      for (const month of [1, 2])
        await flow
          .tool(`charge-${month}`, charge, {})
          .catch(() => flow.step(`remind-${month}`, shop.act(`remind-${month}`)))
    }
    const session = workflow({ name: 'plan', run }).session('s')
    await session('Rome')
    await regenerate(session)
    expect([shop.done, charge.runs.length]).toEqual([['remind-2'], 2])
  })

  it('does not repeat a step because a faster one beside it has changed', async () => {
    const shop = world()
    const writer = setup(['Thanks!', 'Thank you!']).agent
    const run = async (flow) => {
      const { text } = await flow.agent('write', writer, 'Write a note.')
      const charge = flow.step('charge', () => sleep(5).then(shop.act('charge')))
      await Promise.all([charge, flow.step('note', shop.act(text), { input: { text } })])
    }
    const session = workflow({ name: 'order', run }).session('s')
    await session('Rome')
    await regenerate(session)
    expect(shop.done.toSorted()).toEqual(['Thank you!', 'Thanks!', 'charge'])
  })

  it('does not repeat a branch because another now gets further than the run that failed', async () => {
    const shop = world()
    const [published, retried] = [gate(), gate()]
    let isFirst = true
    const run = (flow) => {
      const branch = async (name, prepare) => {
        await flow.step(`prepare ${name}`, prepare, { readOnly: true })
        await flow.step(name, shop.act(name))
      }
      const failOnce = () => isFirst && published.opened.then(() => ToolError.business('Not yet.'))
      return Promise.all([
        branch('a', () => isFirst || retried.opened).then(published.open),
        branch('b', failOnce).then(retried.open),
      ])
    }
    const session = workflow({ name: 'publish', run }).session('s')
    await failure(session('Rome'))
    isFirst = false
    await regenerate(session)
    expect(shop.done).toEqual(['a', 'b'])
  })

  it.each([
    ['paused', (flow) => flow.step('ship', () => {}, { needsApproval: true }), false],
    ['paused as a tool', (flow) => flow.step('ship', () => {}, { needsApproval: true }), true],
    ['failed', () => Promise.reject(new Error('A bug.')), false],
  ])('runs the steps after one that has changed, if the old run had %s', async (_, end, isTool) => {
    const shop = world()
    const planner = setup(['Paris', 'Rome', 'Paris']).agent
    const run = async (flow, wish) => {
      const { text: city } = await flow.agent('plan', planner, wish)
      const booking = await flow.step('reserve', shop.act(city), { input: city })
      await flow.step('confirm', shop.act(`confirm ${booking}`))
      await end(flow)
    }
    const trip = workflow({ name: 'trip', run })
    const tools = [trip.asTool({ name: 'trip', description: 'x' })]
    const session = isTool ? setup(onRequest(['trip', { input: 'Rome' }]), { tools }).agent : trip
    await Promise.allSettled([session('Rome')])
    for (let times = 0; times < 2; times++) await Promise.allSettled([regenerate(session)])
    expect(shop.done).toEqual(['Paris', 'Rome', 'Paris'].flatMap((city) => [city, `confirm ${city}`]))
  })

  it('runs the steps after a tool call that has changed, if the old run had failed', async () => {
    const shop = world()
    const cities = ['Paris', 'Rome']
    const reserve = counting('reserve', ({ n }) => shop.act(cities[n])())
    const run = async (flow) => {
      const n = await flow.step('plan', () => reserve.runs.length, { readOnly: true })
      const [booking] = await Promise.all([
        flow.tool('reserve it', reserve, { n }),
        flow.step('read', () => 1, { readOnly: true }),
      ])
      await flow.step('confirm', shop.act(`confirm ${booking}`))
      throw new Error('A bug.')
    }
    const session = workflow({ name: 'trip', run }).session('s')
    await failure(session('Rome'))
    await failure(regenerate(session))
    expect(shop.done).toEqual(cities.flatMap((city) => [city, `confirm ${city}`]))
  })

  it('does not take a step that fails again for a change of the same step in a later run', async () => {
    const shop = world('A')
    const session = workflow({ name: 'pay', run: (flow, order) => flow.step('charge', shop.act(order)) }).session('s')
    const { result } = await failure(session('A'))
    await session('B')
    await session.rewind({ before: result.runId })
    await failure(session('A'))
    await session('B')
    expect(shop.done).toEqual(['B'])
  })

  it('asks again for an approval that was denied', async () => {
    const shop = world()
    const run = (flow) =>
      flow.step('pay', shop.act('pay'), { needsApproval: true }).catch(() => flow.step('decline', shop.act('decline')))
    const session = workflow({ name: 'pay', run }).session('s')
    const { pending } = await session('Rome')
    await session.resume({ decisions: { [pending[0].id]: { approved: false } } })
    const again = await regenerate(session)
    expect((await session.resume(approve(...again.pending))).output).toBe('pay')
  })

  it('gives an agent the same outcome, and does not tell it that the failed step took effect', async () => {
    const shop = world('hotel')
    const trip = workflow({ name: 'trip', run: saga(shop) }).asTool({ name: 'trip', description: 'Books a trip.' })
    const { agent, model } = setup(onRequest(['trip', { input: 'Rome' }]), { tools: [trip] })
    await agent('Rome')
    shop.broken.clear()
    const { toolCalls } = await regenerate(agent)
    expect([toolCalls[0].output, shop.done]).toEqual([[], ['flight', 'cancel']])
    expect(promptOf(model)).toContain('cancel')
    expect(promptOf(model)).not.toContain('hotel')
  })

  it.each([2, 8, 20])('has the same winner in a race of %i side effects', async (count) => {
    const shop = world()
    const offers = Array.from({ length: count }, (_, index) => `offer-${index}`)
    const run = async (flow) => {
      const ask = (name, index) => flow.step(name, () => sleep(3 * (count - index)).then(shop.act(name)))
      const asked = offers.map(ask)
      const winner = await Promise.race(asked)
      await flow.step('book', shop.act(`book ${winner}`), { input: { winner } })
      await Promise.all(asked)
      return winner
    }
    const session = workflow({ name: 'race', run }).session('s')
    const { output } = await session('Rome')
    const before = [...shop.done]
    for (let times = 0; times < 2; times++)
      expect([(await regenerate(session)).output, shop.done]).toEqual([output, before])
  })
})
