// An interrupting message passes through `run` middleware before it stops anything.
import { Agent, MemoryStore, textOf, workflow } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, it, vi } from 'vitest'
import { calls, counting, failure, gate, never, record, remote, setup, sleep } from './helpers.js'

const INTERRUPT = { whenBusy: 'interrupt' } as const

const said = (messages) =>
  messages.filter(({ role, origin }) => role === 'user' && !origin).map(({ content }) => textOf(content))

describe.each(['this process', 'another process'])('an interrupt of a turn in %s', (where) => {
  /** The turn "Paris" searches until `finish` is called. `run` is the hook for every later message. */
  async function searching(run, store = new MemoryStore()) {
    const [started, finish] = [gate(), gate()]
    const search = counting('search', () => Promise.resolve(started.open()).then(() => finish.opened))
    const hook = vi.fn(run)
    const middleware = [{ run: (request, next) => (textOf(request.input) === 'Paris' ? next() : hook(request, next)) }]
    const script = ({ messages }) => (messages.length === 1 ? calls('search') : 'OK.')
    const { agent } = setup(script, { store, tools: [search], middleware })
    const turn = agent.session('s')('Paris')
    await started.opened
    const session = agent.session('s', { store: where === 'this process' ? store : remote(store) })
    return { session, turn, hook, finish: finish.open }
  }

  it.each([
    ['answers', () => ({ text: 'No.' }), 'No.'],
    ['throws', () => Promise.reject(new Error('No.')), 'middleware_failed'],
  ])('stops nothing, and does not wait, if middleware %s', async (_, refuse, outcome) => {
    const { session, turn, finish } = await searching((request, next) =>
      textOf(request.input) === 'Abuse' ? refuse() : next(),
    )
    const accepted = gate()
    const steered = session('Rome', { whenBusy: 'steer', onAccepted: accepted.open })
    await accepted.opened
    const refusal = await session('Abuse', INTERRUPT).catch((error) => error)
    expect(refusal.code ?? refusal.text).toBe(outcome)
    finish()
    expect([(await turn).stopReason, (await steered).stopReason]).toEqual(['completed', 'completed'])
    expect(said(await session.history())).toEqual(['Paris', 'Rome'])
  })

  it('runs the middleware once, around the whole new turn', async () => {
    const { session, turn, hook } = await searching(async (request, next) => {
      await sleep(1)
      const result = await next({ ...request, input: 'Card [removed]' })
      return { ...result, text: `${result.text} ${result.runId === request.runId}` }
    })
    expect((await session('Card 4111', { ...INTERRUPT, requestId: 'r' })).text).toBe('OK. true')
    expect([(await turn).stopReason, hook.mock.calls.length]).toEqual(['aborted', 1])
    expect(said(await session.history())).toEqual(['Paris', 'Card [removed]'])
  })

  it('keeps its place before later calls while it is checked', async () => {
    const [checking, verdict] = [gate(), gate()]
    const { session, turn, finish } = await searching(async (request, next) => {
      if (textOf(request.input) === 'Rome') await Promise.resolve(checking.open()).then(() => verdict.opened)
      return next()
    })
    const later = [session('Rome', INTERRUPT), session('Oslo')]
    await checking.opened
    finish()
    expect((await turn).stopReason).toBe('completed')
    verdict.open()
    expect((await Promise.all(later)).map(({ stopReason }) => stopReason)).toEqual(['completed', 'completed'])
    expect(said(await session.history())).toEqual(['Paris', 'Rome', 'Oslo'])
  })

  it("lets middleware use the message's state, which belongs to the new turn", async () => {
    const { session, turn } = await searching(async ({ state }, next) => {
      state.set('city', state.get('city').toUpperCase())
      state.set('before', state.get('city'))
      const result = await next()
      state.set('after', state.get('before'))
      return result
    })
    const { runId } = await session('Rome', { ...INTERRUPT, state: { city: 'Rome' } })
    expect([(await turn).stopReason, await session.state()]).toEqual([
      'aborted',
      { city: 'ROME', before: 'ROME', after: 'ROME' },
    ])
    await session.rewind({ before: runId })
    expect(await session.state()).toEqual({})
  })

  it('keeps the state that middleware sets as it refuses', async () => {
    const { session, turn, finish } = await searching(({ state }) => {
      state.set('strikes', 1)
      return { text: 'No.' }
    })
    await session('Abuse', INTERRUPT)
    finish()
    expect((await turn).stopReason).toBe('completed')
    await vi.waitFor(async () => expect(await session.state()).toEqual({ strikes: 1 }))
  })

  it('stops nothing if its caller gives up during the check', async () => {
    const caller = new AbortController()
    const { session, turn, finish } = await searching(() => never(caller.abort()))
    expect((await session('Rome', { ...INTERRUPT, signal: caller.signal })).stopReason).toBe('aborted')
    finish()
    expect((await turn).stopReason).toBe('completed')
  })

  it('stops nothing if the store is full', async () => {
    const { session, turn, finish } = await searching((_, next) => next(), new MemoryStore({ maxBytes: 400 }))
    expect((await failure(session('Rome', INTERRUPT))).code).toBe('store_full')
    finish()
    expect((await turn).stopReason).toBe('completed')
  })
})

it('middleware that passes an interrupt on at once lets no further tool start', async () => {
  const book = counting('book')
  const middleware = [{ run: (_, next) => next() }]
  const session = setup([calls('book'), 'OK.'], { tools: [book], middleware }).agent.session()
  const interrupted = gate()
  session.on('toolStart', () => interrupted.open(session('Book nothing', INTERRUPT)))
  await session('Book Paris')
  expect([(await interrupted.opened).text, book.runs]).toEqual(['OK.', []])
})

it('an interrupt also passes the middleware of an agent that takes over during the check', async () => {
  const [checking, handedOff] = [gate(), gate()]
  const seen: string[] = []
  const noting = (name, wait?) => ({
    async run({ input }, next) {
      if (textOf(input) === 'Two') await wait?.(seen.push(name))
      return next()
    },
  })
  const model = new ScriptedModel(() => (model.requests.length === 1 ? never(handedOff.open()) : 'OK.'))
  const billing = new Agent({ name: 'billing', description: 'Bills.', model, middleware: [noting('billing', sleep)] })
  const middleware = [noting('triage', () => Promise.resolve(checking.open()).then(() => handedOff.opened))]
  const transfer = () => checking.opened.then(() => calls('transfer_to_billing'))
  const session = setup(transfer, { name: 'triage', handoffs: [billing], middleware }).agent.session('s')
  const turn = session('One')
  await sleep(1)
  expect((await session('Two', INTERRUPT)).text).toBe('OK.')
  expect([(await turn).stopReason, seen]).toEqual(['aborted', ['triage', 'billing']])
})

it('middleware that changes the answer to an interrupt is warned', async () => {
  const working = gate()
  const middleware = [{ run: async (_, next) => ({ ...(await next()), text: 'Hidden.' }) }]
  const script = ({ messages }) => (messages.length === 1 ? never(working.open()) : 'Secret.')
  const session = setup(script, { middleware }).agent.session()
  const events = record(session)
  void session('One')
  await working.opened
  await session('Two', INTERRUPT)
  expect(events.filter(({ type }) => type === 'warning').map(({ code }) => code)).toEqual(['answer_not_filtered'])
})

it('a workflow gets the value of an interrupt that middleware has passed', async () => {
  const working = gate()
  const run = (flow, { n }) => flow.step('count', () => n || never(working.open()), { readOnly: true })
  const session = workflow({ name: 'count', run, middleware: [{ run: (_, next) => next() }] }).session('s')
  void session({ n: 0 })
  await working.opened
  expect((await session({ n: 2 }, INTERRUPT)).output).toBe(2)
})
