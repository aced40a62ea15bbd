// The order in which the model gets messages that wait: behind an interrupt, in other processes, and after a crash.
import { MemoryStore, textOf, workflow } from 'loopwright'
import { describe, expect, it, vi } from 'vitest'
import { calls, counting, gate, never, onRequest, record, remote, setup, sleep } from './helpers.js'
import { machine, sweep } from './machine.js'

const said = (messages) =>
  messages.filter(({ role, origin }) => role === 'user' && !origin).map(({ content }) => textOf(content))

/** Sends a steering message, and resolves once its call waits for the session. */
async function steer(session, input: string, options = {}) {
  const accepted = gate()
  const result = session(input, { ...options, whenBusy: 'steer', onAccepted: accepted.open })
  await accepted.opened.then(() => sleep(1))
  return { result }
}

describe.each([
  ['one process', [0, 0, 0]],
  ['a conversation that is not stored', []],
  ['the process of the waiting call', [0, 1, 1]],
])('an interrupting message, in %s,', (_, places) => {
  /** Its first turn searches for ever. Any later one books, unless the user has just called that off. */
  async function searching(tools = [], first = []) {
    const working = gate()
    const book = counting('book')
    const search = counting('search', () => never(working.open()), { readOnly: true })
    const script = ({ messages }) => {
      if (said(messages).at(-1) === 'Book Paris' && messages.length === 1) return calls(...first, 'search')
      return said(messages).at(-1) === 'Book nothing' || book.runs.length ? 'OK.' : calls('book')
    }
    const { agent, model } = setup(script, { tools: [search, book, ...tools] })
    const store = new MemoryStore()
    const stores = [store, remote(store), remote(store)]
    const unsaved = agent.session()
    const [holder = unsaved, waiter = unsaved, interrupter = unsaved] = places.map((place) =>
      agent.session('s', { store: stores[place] }),
    )
    void holder('Book Paris')
    await working.opened
    const interrupt = () => interrupter('Book nothing', { whenBusy: 'interrupt' })
    return { book, model, holder, waiter, interrupt }
  }

  it('is answered next, after a steering message', async () => {
    const { book, model, holder, waiter, interrupt } = await searching()
    const { result } = await steer(waiter, 'Make that Rome')
    const [{ text }] = await Promise.all([interrupt(), result])
    expect([text, book.runs, model.requests.length]).toEqual(['OK.', [], 2])
    expect(said(await holder.history())).toEqual(['Book Paris', 'Make that Rome', 'Book nothing'])
  })

  it('is answered next, also if a sweep waits before it', async () => {
    const { book, model, holder, waiter, interrupt } = await searching()
    const { result } = await steer(waiter, 'Make that Rome')
    await Promise.all([result, sweep(waiter), interrupt()])
    expect([book.runs, model.requests.length]).toEqual([[], 2])
    expect(said(await holder.history())).toEqual(['Book Paris', 'Make that Rome', 'Book nothing'])
  })

  it.each(['clear', 'rewind'])(
    'does not carry a steering message past a %s that was asked for between them',
    async (how) => {
      const { holder, waiter, interrupt } = await searching()
      const { runId: before } = (await holder.attach()[Symbol.asyncIterator]().next()).value
      const { result } = await steer(waiter, 'Make that Rome')
      await Promise.all([result, how === 'clear' ? waiter.clear() : waiter.rewind({ before }), interrupt()])
      expect(said(await holder.history())).toEqual(['Book nothing'])
    },
  )

  it('comes after a queued turn, which it does not abort', async () => {
    const { holder, waiter, interrupt } = await searching()
    const results = await Promise.all([waiter('Make that Rome'), sleep(5).then(interrupt)])
    expect(results.map(({ stopReason }) => stopReason)).toEqual(['completed', 'completed'])
    expect(said(await holder.history())).toEqual(['Book Paris', 'Make that Rome', 'Book nothing'])
  })

  it('is answered next, with a background report that waits', async () => {
    const researcher = setup(['Found.']).agent
    const research = researcher.asTool({ name: 'research', description: 'x', background: true })
    const { book, model, holder, interrupt } = await searching([research], [['research', { input: 'Hotels' }]])
    await sleep(50)
    await interrupt()
    await vi.waitFor(async () => expect(await holder.background()).toEqual([]))
    const reports = model.requests[1].messages.filter(({ content }) => textOf(content).includes('Found.'))
    expect([book.runs, reports.length]).toEqual([[], 1])
  })

  it('does not abort a later call', async () => {
    const { waiter, interrupt } = await searching()
    const results = await Promise.all([interrupt(), sleep(1).then(() => waiter('Book Oslo')), waiter('And Bern')])
    expect(results.map(({ stopReason }) => stopReason)).toEqual(['completed', 'completed', 'completed'])
  })
})

describe('an interrupt from a process that gets the session last', () => {
  const paris = (session) => session('Book Paris', { requestId: 'paris' })
  const rome = async (session) => (await steer(session, 'Make that Rome')).result

  /** "Book Paris" is running. The interrupting call waits for the session until `turn` opens. */
  async function overtaken() {
    const [working, sent, turn, store] = [gate(), gate(), gate(), new MemoryStore()]
    const { agent, model } = setup(() => (model.requests.length === 1 ? never(working.open()) : 'OK.'), { store })
    const slow = {
      send: (id, item) => store.send(id, item).then(sent.open),
      async open(id, { onBusy, ...options }) {
        onBusy()
        await turn.opened
        return store.open(id, options)
      },
    }
    const late = new Proxy(remote(store), { get: (target, name) => slow[name] ?? target[name] })
    const [here, there] = [agent.session('s'), agent.session('s', { store: remote(store) })]
    void paris(here)
    await working.opened
    const interrupt = () => agent.session('s', { store: late })('Book nothing', { whenBusy: 'interrupt' })
    const seen = () => model.requests.slice(1).map(({ messages }) => said(messages))
    return { store, here, there, interrupt, seen, sent: sent.opened, turn: turn.open }
  }

  describe.each(['here', 'there'])('with calls that wait %s', (where) => {
    it.each([
      ['a steering message', [rome], ['Make that Rome']],
      ['a sweep and a steering message', [sweep, rome], ['Make that Rome']],
      ['a retry and a steering message', [paris, rome], ['Make that Rome']],
      ['a retry', [paris], []],
    ])('is read before the model acts on %s', async (_, waiters, between) => {
      const world = await overtaken()
      const waiting = waiters.map((call) => call(world[where]))
      await sleep(10)
      const interrupting = world.interrupt()
      const results = await Promise.all(waiting)
      expect([results.map(({ stopReason }) => stopReason), world.seen()]).toEqual([waiters.map(() => 'aborted'), []])
      world.turn()
      expect([(await interrupting).text, world.seen()]).toEqual(['OK.', [['Book Paris', ...between, 'Book nothing']]])

      const lease = await world.store.open('s')
      const left = []
      lease.inbox.watch((item) => left.push(item))
      expect(left).toEqual([])
    })
  })

  it('stops nothing that is sent later, also if its own turn never starts', async () => {
    const { here, interrupt, seen, sent } = await overtaken()
    void interrupt()
    await sent
    // It finds the session busy, since the aborted turn is still being stored.
    expect((await here('Book Oslo', { whenBusy: 'steer' })).text).toBe('OK.')
    expect(seen()).toEqual([['Book Paris', 'Book Oslo']])
  })
})

it('a sweep ends a crashed turn that an interrupt was sent for', async () => {
  const working = gate()
  const book = counting('book')
  let kill: () => void
  const { attempt, world } = machine(({ store, die, world }) => {
    kill = die
    const script = ({ messages }) => (world.crashes ? onRequest('book')({ messages }) : never(working.open()))
    return setup(script, { name: 'travel', store, tools: [book] }).agent
  })
  // Both processes die: that of the turn before it reads the interrupt, and that of the interrupt as it sends it.
  const send = async (id, item) => {
    kill()
    await sleep(1)
    await world.shared.send(id, item)
  }
  const own = { send, open: (_id, { onBusy }) => never(onBusy()) }
  const store = new Proxy(remote(world.shared), { get: (target, name) => own[name] ?? target[name] })
  await attempt(async (session) => {
    void session('Book Paris')
    await working.opened
    return setup([], { name: 'travel', store }).agent.session('s')('Book nothing', { whenBusy: 'interrupt' })
  })
  await sleep(10)
  expect([(await attempt(sweep)).outcome.stopReason, book.runs]).toEqual(['aborted', []])
})

describe("an interrupt's signal", () => {
  const guard = { name: 'guard', run: (turn, next) => (textOf(turn.input) === 'Abuse' ? { text: 'No.' } : next(turn)) }
  const withOwn = (store, own) => new Proxy(remote(store), { get: (target, name) => own[name] ?? target[name] })
  const slow = (store) => (id, item) => sleep(20).then(() => store.send(id, item))

  /** "Book Paris" is running `here`, in a process that sends signals with `send`. Later turns get `reply`. */
  async function running(send, reply: () => unknown = () => 'OK.') {
    const [working, store] = [gate(), new MemoryStore()]
    const script = () => (model.requests.length === 1 ? never(working.open()) : reply())
    const { agent, model } = setup(script, { store, middleware: [guard] })
    const here = agent.session('s', { store: withOwn(store, send ? { send: send(store) } : {}) })
    void here('Book Paris', { requestId: 'paris' })
    await working.opened
    return { model, here, there: agent.session('s') }
  }

  it('does not abort a later turn if the store is slow to take it', async () => {
    const replies = [() => 'OK.', () => sleep(50).then(() => 'Booked.')]
    const { here, there } = await running(slow, () => replies.shift()())
    await here('Book nothing', { whenBusy: 'interrupt' })
    expect(await there('Book Oslo')).toMatchObject({ stopReason: 'completed', text: 'Booked.' })
  })

  it('is stored before a steering message from another process gets the session', async () => {
    const { model, here, there } = await running(slow)
    const { result } = await steer(there, 'Make that Rome')
    await Promise.all([result, here('Book nothing', { whenBusy: 'interrupt' })])
    expect(said(model.requests[1].messages)).toEqual(['Book Paris', 'Make that Rome', 'Book nothing'])
  })

  it('need not reach the store if the turn runs in the same process', async () => {
    const { here } = await running(() => () => Promise.reject(new Error('the connection was reset')))
    expect((await here('Book nothing', { whenBusy: 'interrupt' })).text).toBe('OK.')
  })

  it.each(['here', 'there'])('from a call that was refused %s lets a retry continue the turn', async (where) => {
    const world = await running(undefined)
    await world[where]('Abuse', { whenBusy: 'interrupt' })
    expect((await world.here('Book Paris', { requestId: 'paris' })).text).toBe('OK.')
  })

  it('does not keep a sweep from finishing a run that has since been resumed', async () => {
    const working = gate()
    const travel = (store, search?) =>
      workflow({ name: 'travel', store, run: (flow) => flow.step('search', search, { readOnly: true }) })
    const searches = [() => never(working.open()), (die) => never(die()), () => 'Found.']
    const { attempt, world } = machine(({ store, die }) => travel(store, () => searches.shift()(die)))
    // The interrupting call never gets the session, as if its process had died.
    const dying = withOwn(world.shared, { open: (_id, { onBusy }) => never(onBusy()) })
    await attempt(async (session) => {
      const turn = session('Paris')
      await working.opened
      void travel(dying).session('s')('Rome', { whenBusy: 'interrupt' })
      return turn
    })
    await attempt((session) => session.resume())
    expect([world.crashes, (await attempt(sweep)).outcome.output]).toEqual([1, 'Found.'])
  })
})

it('an interrupt from a listener stops the turn before its tool runs', async () => {
  const book = counting('book')
  const session = setup([calls('book'), 'OK.'], { tools: [book] }).agent.session()
  const interrupted = gate()
  session.on('toolStart', () => interrupted.open(session('Book nothing', { whenBusy: 'interrupt' })))
  await session('Book Paris')
  expect([(await interrupted.opened).text, book.runs]).toEqual(['OK.', []])
})

it('an interrupt that is refused for lack of room stops nothing', async () => {
  const [working, done] = [gate(), gate()]
  const session = setup(() =>
    Promise.resolve(working.open())
      .then(() => done.opened)
      .then(() => 'OK.'),
  ).agent.session('s')
  const turns = Array.from({ length: 17 }, () => session('Hi.'))
  await working.opened
  await expect(session('Stop.', { whenBusy: 'interrupt' })).rejects.toMatchObject({ code: 'conversation_busy' })
  done.open()
  expect(new Set((await Promise.all(turns)).map(({ stopReason }) => stopReason))).toEqual(new Set(['completed']))
})

it('a steering message stays behind a queued one that was sent before it', async () => {
  const working = gate()
  const { agent, model } = setup(({ messages }) => (messages.length === 1 ? never(working.open()) : 'OK.'))
  const session = agent.session('s')
  void session('One')
  await working.opened
  const queued = session('Two')
  const { result } = await steer(session, 'Three')
  await session.stop()
  expect((await result).runId).toBe((await queued).runId)
  expect(said(model.requests[1].messages)).toEqual(['One', 'Two', 'Three'])
})

it('a steering message that becomes a turn is accepted once', async () => {
  const [working, accepted] = [gate(), gate()]
  const session = setup(({ messages }) => (messages.length === 1 ? never(working.open()) : 'OK.')).agent.session('s')
  void session('One')
  await working.opened
  const onAccepted = vi.fn(() => accepted.open())
  const steered = session('Two', { whenBusy: 'steer', onAccepted })
  await accepted.opened.then(() => session.stop())
  expect([(await steered).text, onAccepted.mock.calls.length]).toEqual(['OK.', 1])
})

it('a steering message that another process overtakes keeps its place, and gets the answer to both', async () => {
  const [working, slow, store] = [gate(), gate(), new MemoryStore()]
  const { agent, model } = setup(({ messages }) => (messages.length === 1 ? never(working.open()) : 'OK.'), { store })
  let opens = 0
  const open = async (id, options) => (opens++ ? slow.opened : Promise.resolve()).then(() => store.open(id, options))
  const late = new Proxy(remote(store), { get: (target, name) => (name === 'open' ? open : target[name]) })
  const session = agent.session('s')
  void session('One')
  await working.opened
  const first = await steer(agent.session('s', { store: late }), 'Two')
  const second = await steer(session, 'Three')
  await session.stop()
  const { runId } = await second.result
  slow.open()
  expect(await first.result).toMatchObject({ runId, text: 'OK.' })
  expect(model.requests.map(({ messages }) => said(messages))).toEqual([['One'], ['One', 'Two', 'Three']])
})

describe('a steering message that has survived a crash', () => {
  /** The process died during a search. When the run is resumed, it pauses for the approval of a booking. */
  async function crashed(middleware = []) {
    const working = gate()
    let kill: () => void
    const { attempt } = machine(({ store, die, world }) => {
      kill = die
      const search = counting('search', () => (world.crashes ? 'Found.' : never(working.open())), { readOnly: true })
      const tools = [search, counting('book', undefined, { needsApproval: true })]
      const script = ({ messages }) => (messages.length === 1 ? calls('search', 'book') : 'OK.')
      return setup(script, { name: 'travel', store, tools, middleware }).agent
    })
    await attempt(async (session) => {
      void session('Book Paris')
      await working.opened
      return session('Make that Rome', { whenBusy: 'steer', state: { city: 'Rome' }, onAccepted: kill })
    })
    return (await attempt(async (session) => session)).outcome
  }

  const runEvents = (events) => events.filter(({ type }) => type === 'runStart' || type === 'runEnd')

  it('comes before a later message, in the same turn', async () => {
    const session = await crashed()
    const events = record(session)
    const { runId, text } = await session('No, Oslo', { state: { city: 'Oslo' }, requestId: 'r' })
    expect([text, said(await session.history())]).toEqual(['OK.', ['Book Paris', 'Make that Rome', 'No, Oslo']])
    expect([runEvents(events).map((event) => event.runId), await session.state()]).toEqual([
      [runId, runId],
      { city: 'Oslo' },
    ])
    expect(await session('No, Oslo', { requestId: 'r' })).toMatchObject({ runId, requestId: 'r' })
    await session.rewind({ before: runId })
    expect([said(await session.history()), await session.state()]).toEqual([['Book Paris'], {}])
  })

  it("leaves the later message's state as middleware has corrected it", async () => {
    const run = (request, next) => {
      if (request.state.get('city') === 'oslo') request.state.set('city', 'Oslo')
      return next(request)
    }
    const session = await crashed([{ name: 'spelling', run }])
    await session('No, Oslo', { state: { city: 'oslo' } })
    expect(await session.state()).toEqual({ city: 'Oslo' })
  })

  it('takes its state along when the turn that a sweep began for it is left out', async () => {
    const session = await crashed()
    const { runId: before } = await sweep(session)
    const [copy, state] = [await session.fork('copy', { before }), await session.state()]
    await session.rewind({ before })
    expect([state, await copy.state(), await session.state()]).toEqual([{ city: 'Rome' }, {}, {}])
  })

  it('still waits if middleware refuses the later message', async () => {
    const run = (request, next) => (textOf(request.input) === 'Abuse' ? { text: 'No.' } : next(request))
    const session = await crashed([{ name: 'guard', run }])
    await session('Abuse')
    expect([(await sweep(session)).text, said(await session.history())]).toEqual([
      'OK.',
      ['Book Paris', 'Make that Rome'],
    ])
  })

  it('is delivered by a sweep, also if the resumed run pauses', async () => {
    const session = await crashed()
    const events = record(session)
    expect(await sweep(session)).toMatchObject({ text: 'OK.', pending: [{ name: 'book' }] })
    expect(said(await session.history())).toEqual(['Book Paris', 'Make that Rome'])
    const [first, second] = (await session.runs()).map((run) => run.runId)
    expect(runEvents(events).map((event) => event.runId)).toEqual([first, first, second, second])
    expect([(await session.status()).state, first === second]).toEqual(['paused', false])
  })
})
