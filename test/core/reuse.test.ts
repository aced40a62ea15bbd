// Work that is done once and then reused must give what doing it again would.
import { MemoryStore, textOf, workflow } from 'loopwright'
import { describe, expect, it, vi } from 'vitest'
import { z } from 'zod'
import { calls, counting, failure, gate, remote, setup, statuses } from './helpers.js'

const echo = ({ messages }) => `Heard ${textOf(messages.at(-1).content)}`
const latest = async (session) => (await session.runs({ last: 5 })).map(({ text }) => text)

describe('a read after a turn in this process', () => {
  function twoProcesses() {
    const store = new MemoryStore()
    const [here, there] = [store, remote(store)].map((one) => setup(echo, { store: one }).agent.session('s'))
    return { store, here, there }
  }

  it('loads no entry again', async () => {
    const { store, here } = twoProcesses()
    await here('a', { requestId: 'first' })
    const read = vi.spyOn(store, 'read')
    expect((await here.turn('first')).result.text).toBe('Heard a')
    expect(await here.state()).toEqual({})
    const slices = await Promise.all(read.mock.results.map(({ value }) => value))
    expect(slices.map(({ entries }) => entries)).toEqual([[], []])
  })

  it('sees what another process has added, rewound or replaced since', async () => {
    const { here, there } = twoProcesses()
    await here('a')
    await there('b')
    expect(await latest(here)).toEqual(['Heard a', 'Heard b'])
    expect(await latest(here)).toEqual(['Heard a', 'Heard b'])
    await there.rewind({ before: (await here('c')).runId })
    expect(await latest(here)).toEqual(['Heard a', 'Heard b'])
    await here('d')
    await there.clear()
    expect(await latest(here)).toEqual([])
    await here('e')
    await there.clear()
    await there('f')
    expect(await latest(here)).toEqual(['Heard f'])
  })

  it('shows nothing of a turn that overtook it and could not be stored', async () => {
    const { store, here } = twoProcesses()
    await here('a')
    const overtaken = gate()
    const [read, open] = [store.read.bind(store), store.open.bind(store)]
    vi.spyOn(store, 'read').mockImplementationOnce((...args) => overtaken.opened.then(() => read(...args)))
    vi.spyOn(store, 'open').mockImplementationOnce(async (...args) => ({
      ...(await open(...args)),
      append: () => Promise.reject(new Error('The disk is full.')),
    }))
    const reading = here.turns({ last: 5 })
    expect((await failure(here('b'))).code).toBe('store_failed')
    overtaken.open()
    expect((await reading).map(({ result }) => result.text)).toEqual(['Heard a'])
  })
})

it('each rewind restores the state that its run began with', async () => {
  const set = counting('set', ({ n }, { state }) => {
    for (const key of ['shared', '__proto__', `own${n}`]) state.set(key, { n })
    state.set(`own${n - 1}`, undefined)
  })
  const script = [1, 2, 3].flatMap((n) => [calls(['set', { n }]), 'Done.'])
  const session = setup(script, { tools: [set] }).agent.session('s')
  const runs = [await session('One'), await session('Two'), await session('Three')]
  for (const n of [3, 2, 1]) {
    expect(Object.entries(await session.state())).toEqual(['shared', '__proto__', `own${n}`].map((key) => [key, { n }]))
    await session.rewind({ before: runs[n - 1].runId })
  }
  expect(await session.state()).toEqual({})
})

it('among many waiting calls, only an identical one is refused', async () => {
  const pay = counting('pay', undefined, { needsApproval: true })
  const script = [calls(...[1, 2, 3, 2].map((n): [string, unknown] => ['pay', { n }]))]
  const result = await setup(script, { tools: [pay] }).agent('Pay them.')
  expect(result.pending.map(({ input }) => input)).toEqual([{ n: 1 }, { n: 2 }, { n: 3 }])
  expect(statuses(result).at(-1)).toBe('denied')
})

it('answers that come together are checked in one replay, each by its own schema', async () => {
  let replays = 0
  const numbers = Array.from({ length: 20 }, (_, n) => n)
  const session = workflow({
    name: 'survey',
    run(flow) {
      replays++
      return Promise.all(numbers.map((n) => flow.wait(`question-${n}`, z.literal(n), { input: { n } })))
    },
  })
  const { pending } = await session('Go')
  const answers = Object.fromEntries(pending.map(({ id, input }) => [id, input.n]))
  const refusal = await failure(session.resume({ answers: { ...answers, [pending[19].id]: 0 } }))
  expect(refusal.message).toContain('"question-19" is invalid')
  replays = 0
  expect((await session.resume({ answers })).output).toEqual(numbers)
  expect(replays).toBe(2)
})
