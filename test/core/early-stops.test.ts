// A stop or an interrupt that reaches a call before its turn has started, or after it has ended.
import { MemoryStore, textOf } from 'loopwright'
import { afterEach, describe, expect, it, vi } from 'vitest'
import { crashedCopy, failure, gate, never, remote, setup } from './helpers.js'

const said = async (session) =>
  (await session.history())
    .filter(({ role, origin }) => role === 'user' && !origin)
    .map(({ content }) => textOf(content))

afterEach(() => void vi.useRealTimers())

describe.each([
  ['a stop', (session) => session.stop(), []],
  ['an interrupt', (session) => session('Rome', { whenBusy: 'interrupt' }), ['Rome']],
])('%s', (_, abort, later) => {
  it.each([[[]], [['Crashed']]])('keeps a message that middleware is still checking, after %j', async (earlier) => {
    const past = setup(['OK.']).agent
    await past.session('s')('Crashed')
    const store = earlier.length ? await crashedCopy(past.store, 's', 1) : new MemoryStore()
    const [checking, verdict] = [gate(), gate()]
    const run = async ({ input }, next) => {
      if (textOf(input) === 'Paris') await Promise.resolve(checking.open()).then(() => verdict.opened)
      return next()
    }
    const { agent, model } = setup(() => 'OK.', { store, middleware: [{ run }] })
    const session = agent.session('s')
    const turn = session('Paris')
    await checking.opened
    vi.useFakeTimers()
    const aborting = abort(session)
    await vi.advanceTimersByTimeAsync(1_500)
    vi.useRealTimers()
    verdict.open()
    await aborting
    expect([(await turn).stopReason, model.requests.length]).toEqual(['aborted', later.length])
    expect(await said(session)).toEqual([...earlier, 'Paris', ...later])
  })

  it.each([
    ['never passes its message on', []],
    ['is still checking the answer', ['Paris']],
  ])('aborts a hook that %s', async (_, stored) => {
    const checking = gate()
    const run = async ({ input, signal }, next) => {
      if (textOf(input) !== 'Paris') return next()
      if (stored.length) await next()
      return never(checking.open(signal))
    }
    const session = setup(() => 'OK.', { middleware: [{ run }] }).agent.session('s')
    const turn = session('Paris')
    const signal = await checking.opened
    vi.useFakeTimers()
    const aborting = abort(session)
    await vi.advanceTimersByTimeAsync(2_500)
    vi.useRealTimers()
    expect(signal.aborted).toBe(true)
    await aborting
    expect([(await turn).stopReason, await said(session)]).toEqual(['aborted', [...stored, ...later]])
  })

  it("ends another process's turn, and not a call that has yet to learn that it must wait", async () => {
    const [working, store] = [gate(), new MemoryStore()]
    const { agent } = setup(({ messages }) => (messages.length === 1 ? never(working.open()) : 'OK.'), { store })
    const turn = agent.session('s')('Paris')
    await working.opened
    const session = agent.session('s', { store: remote(store) })
    const queued = session('Oslo')
    await abort(session)
    expect([(await turn).stopReason, (await queued).stopReason]).toEqual(['aborted', 'completed'])
    expect(await said(session)).toEqual(['Paris', 'Oslo', ...later])
  })
})

it('two stops at once both resolve, however slow the store is', async () => {
  const [store, answering] = [new MemoryStore(), gate()]
  const open = (id, options) => answering.opened.then(() => store.open(id, options))
  const slow = new Proxy(remote(store), { get: (target, name) => (name === 'open' ? open : target[name]) })
  const session = setup([], { store: slow }).agent.session('s')
  vi.useFakeTimers()
  const stops = Promise.allSettled([session.stop(), session.stop()])
  await vi.advanceTimersByTimeAsync(5_000)
  answering.open()
  expect((await stops).map(({ status }) => status)).toEqual(['fulfilled', 'fulfilled'])
})

describe("a stop for another process's turn, made before a local call has learned that it must wait", () => {
  async function busyElsewhere(send) {
    const [working, store] = [gate(), new MemoryStore()]
    const { agent } = setup(() => never(working.open()), { store })
    void agent.session('s')('Paris')
    await working.opened
    const get = (target, name) => (name === 'send' ? (...item) => send().then(() => store.send(...item)) : target[name])
    return agent.session('s', { store: new Proxy(remote(store), { get }) })
  }

  it('waits for that turn, even if the call gives up', async () => {
    const session = await busyElsewhere(() => new Promise(setImmediate))
    const rejected = failure(session('Oslo', { whenBusy: 'reject' }))
    await session.stop()
    expect([(await session.status()).state, (await rejected).code]).toEqual(['idle', 'conversation_busy'])
  })

  it('leaves that call to a second stop', async () => {
    const session = await busyElsewhere(async () => {})
    const queued = session('Oslo')
    const first = session.stop()
    await new Promise((started) => session.on('modelStart', started))
    await Promise.all([first, session.stop()])
    expect((await queued).stopReason).toBe('aborted')
  })

  it('throws if the store cannot pass it on', async () => {
    const session = await busyElsewhere(() => Promise.reject(new Error('Down.')))
    void session('Oslo')
    expect((await failure(session.stop())).code).toBe('store_failed')
  })
})
