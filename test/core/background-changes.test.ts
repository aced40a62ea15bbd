// Background tasks while their conversation is cleared, rewound, crashes or gets new code.
import { MemoryStore, textOf, workflow } from 'loopwright'
import { describe, expect, it, onTestFinished, vi } from 'vitest'
import { z } from 'zod'
import { approve, calls, counting, failure, gate, never, onRequest, remote, setup, sleep, statuses } from './helpers.js'
import { machine } from './machine.js'

const until = (check: () => unknown) => vi.waitFor(check, { timeout: 10_000, interval: 2 })
const settled = (session) =>
  until(async () => expect([await session.background(), (await session.status()).state]).toEqual([[], 'idle']))
const pendingOf = async (session, count = 1) => {
  await until(async () => expect((await session.status()).pending).toHaveLength(count))
  return (await session.status()).pending
}
const reportsIn = async (session) =>
  (await session.history())
    .map(({ content }) => textOf(content))
    .filter((text) => text.startsWith('The background task'))
const recordIn = async (session) => (await session.runs()).flatMap(({ backgroundRuns }) => backgroundRuns ?? [])[0]

const worker = (tools, options = {}) =>
  setup(onRequest(...tools.map(({ name }) => name)), { name: 'worker', tools, ...options }).agent
const inBackground = (program) => program.asTool({ name: 'delegate', description: 'x', background: true })

/** An agent that hands each message that starts with "Do" to `program`, word for word. */
function lead(program, store?, options = {}) {
  const script = ({ messages }) => {
    const last = messages.findLast(({ origin }) => !origin)
    const input = textOf(last.content)
    if (last.role !== 'user') return 'Noted.'
    return input.startsWith('Do') ? calls(['delegate', { input }]) : 'Hello.'
  }
  return setup(script, { name: 'lead', store, tools: [inBackground(program)], ...options }).agent
}

describe('clear()', () => {
  it('is not undone by a report that was waiting for the conversation', async () => {
    const store = new MemoryStore()
    const [finish, checking, pass] = [gate(), gate(), gate()]
    const slowCheck = {
      name: 'check',
      async run(request, next) {
        if (textOf(request.input).startsWith('The background task')) {
          checking.open()
          await pass.opened
        }
        return next(request)
      },
    }
    const agent = lead(worker([counting('work', () => finish.opened)]), store, { middleware: [slowCheck] })
    const session = agent.session('s')
    await session('Do it.')
    const held = await store.open('s')
    finish.open()
    await checking.opened
    const cleared = session.clear()
    await held.release()
    await until(async () => expect(await session.history()).toEqual([]))
    pass.open()
    await cleared
    await sleep(20)
    expect([await session.history(), await store.list()]).toEqual([[], []])
  })

  it('leaves the tasks of a turn that began meanwhile', async () => {
    const store = new MemoryStore()
    const [listing, list] = [gate(), gate()]
    const sessions = async (query) => {
      listing.open()
      await list.opened
      return store.sessions(query)
    }
    const slow = new Proxy(remote(store), { get: (target, name) => (name === 'sessions' ? sessions : target[name]) })
    const work = counting('work', undefined, { needsApproval: true })
    const session = lead(worker([work]), store, { limits: { maxTokens: 1e6 } }).session('s')
    await session('Do the old one.')
    await pendingOf(session)
    const old = await store.list()
    const cleared = lead(worker([work]), slow)
      .session('s')
      .clear()
    await listing.opened
    await session('Do the new one.')
    const pending = await pendingOf(session)
    const kept = (await store.list()).filter((id) => id === 's' || !old.includes(id))
    list.open()
    await cleared
    expect((await store.list()).sort()).toEqual(kept.sort())
    await session.resume(approve(...pending))
    await settled(session)
    expect([work.runs.length, (await reportsIn(session)).length]).toEqual([1, 1])
  })
})

describe('a regenerated turn that rewords a task', () => {
  const programs = {
    'an agent': (pay) => worker([pay]),
    'a workflow': (pay) => workflow({ name: 'worker', run: (flow) => flow.tool('pay', pay, {}) }),
  }

  it.each(Object.keys(programs))('does not repeat the side effects of %s', async (kind) => {
    const store = new MemoryStore()
    const pay = counting('pay')
    for (const input of ['Do pay.', 'Do the payment.', 'Do pay it.']) {
      const session = lead(programs[kind](pay), remote(store)).session('s')
      const [first] = await session.runs()
      if (first) await session.rewind({ before: first.runId })
      await session(input)
      await settled(session)
    }
    expect(pay.runs.length).toBe(1)
  })

  it('does not repeat them if it is regenerated again before the new task has got that far', async () => {
    const pay = counting('pay')
    const finish = gate()
    const script = async (request) => {
      if (textOf(request.messages[0].content) === 'Do it slowly.') await finish.opened
      return onRequest('pay')(request)
    }
    const session = lead(setup(script, { tools: [pay] }).agent).session('s')
    const first = await session('Do pay.')
    await settled(session)
    await session.rewind({ before: first.runId })
    await session.rewind({ before: (await session('Do it slowly.')).runId })
    await session('Do the payment.')
    finish.open()
    await settled(session)
    expect(pay.runs.length).toBe(1)
  })

  it('does not repeat them after a turn with no side effect was tried in between', async () => {
    const pay = counting('pay')
    const session = lead(worker([pay])).session('s')
    const first = await session('Do pay.')
    await settled(session)
    await session.rewind({ before: first.runId })
    const second = await session('Hi.')
    await settled(session)
    await session.rewind({ before: second.runId })
    await session('Do the payment.')
    await settled(session)
    expect(pay.runs.length).toBe(1)
  })

  it('does not repeat them if the old task has reported since the rewind', async () => {
    const finish = gate()
    const pay = counting('pay', () => finish.opened.then(() => 'paid'))
    const session = lead(worker([pay])).session('s')
    await session.rewind({ before: (await session('Do pay.')).runId })
    finish.open()
    await settled(session)
    await session('Do the payment.')
    await settled(session)
    expect(pay.runs.length).toBe(1)
  })

  it('does not repeat them in a fork', async () => {
    const pay = counting('pay')
    const session = lead(worker([pay])).session('s')
    const { runId } = await session('Do pay.')
    await settled(session)
    const copy = await session.fork('copy', { before: runId })
    await copy('Do the payment.')
    await settled(copy)
    expect([pay.runs.length, (await recordIn(copy)).toolCalls[0].replayed]).toEqual([1, true])
  })

  it.each(['this process', 'another process'])('stops the old task first, which runs in %s', async (where) => {
    const [store, finish, pay] = [new MemoryStore(), gate(), counting('pay')]
    const look = counting('look', () => finish.opened, { readOnly: true, sequential: true })
    const session = lead(worker([look, pay]), store).session('s')
    const other = where === 'this process' ? session : lead(worker([look, pay]), remote(store)).session('s')
    await other.rewind({ before: (await session('Do pay.')).runId })
    await other('Do the payment.')
    finish.open()
    await settled(other)
    expect(pay.runs.length).toBe(1)
    expect((await reportsIn(other)).map((text) => text.includes('stopped early')).sort()).toEqual([false, true])
  })

  it('cancels what waits in the old task, so that staff are asked once', async () => {
    const pay = counting('pay', undefined, { needsApproval: true })
    const session = lead(worker([pay])).session('s')
    const { runId } = await session('Do pay.')
    const [old] = await pendingOf(session)
    await session.rewind({ before: runId })
    await session('Do the payment.')
    const [asked] = await pendingOf(session)
    expect(asked.id).not.toBe(old.id)
    await session.resume(approve(old, asked))
    await settled(session)
    expect(pay.runs.length).toBe(1)
  })

  it('stops the old task also if its first try was aborted', async () => {
    const [finish, pay] = [gate(), counting('pay')]
    const session = lead(worker([counting('look', () => finish.opened, { readOnly: true, sequential: true }), pay]))
    await session.rewind({ before: (await session('Do pay.')).runId })
    const stop = new AbortController()
    await session('Do the payment.', { signal: stop.signal, onAccepted: () => stop.abort() })
    await session('Do the payment.')
    finish.open()
    await settled(session)
    expect(pay.runs.length).toBe(1)
  })

  it.each(['regenerated', 'followed'])(
    'does not repeat them if it is aborted while it stops the old task, and %s',
    async (next) => {
      const [finish, looking, stop] = [gate(), gate(), new AbortController()]
      const wait = (_input, { signal }) => {
        signal.addEventListener('abort', () => stop.abort())
        looking.open()
        return finish.opened
      }
      const pay = counting('pay')
      const session = lead(worker([pay, counting('look', wait, { readOnly: true, sequential: true })]))
      const first = await session('Do pay.')
      await looking.opened
      await session.rewind({ before: first.runId })
      const second = await session('Do the payment.', { signal: stop.signal })
      finish.open()
      await settled(session)
      if (next === 'regenerated') await session.rewind({ before: second.runId })
      await session('Do pay it.')
      await settled(session)
      expect([second.stopReason, pay.runs.length]).toEqual(['aborted', 1])
    },
  )

  describe('and is cut short after it has ended the replay', () => {
    /** The first task has paid a deposit and waits for approval, and its turn has been rewound. */
    async function rewound(edit: Parameters<typeof calls>) {
      const searching = gate()
      const deposit = counting('deposit', undefined, { sequential: true })
      const program = worker([deposit, counting('book', undefined, { needsApproval: true })])
      const search = counting('search', () => never(searching.open()), { readOnly: true, sequential: true })
      const script = ({ messages }) => {
        const input = textOf(messages.findLast(({ origin }) => !origin).content)
        return input === 'Edited.' ? calls(...edit) : input.startsWith('Do') ? calls(['delegate', { input }]) : 'Noted.'
      }
      const session = setup(script, { tools: [inBackground(program), counting('note'), search] }).agent.session('s')
      const { runId } = await session('Do Paris.')
      await pendingOf(session)
      await session.rewind({ before: runId })
      void session('Edited.')
      await searching.opened
      const expectOpen = async (inputs: string[], deposits: number) => {
        const open = inputs.map((input) => ({ input, state: 'paused' }))
        await until(async () => expect(await session.background()).toMatchObject(open))
        expect(deposit.runs).toHaveLength(deposits)
      }
      return { session, expectOpen }
    }

    it('leaves the old task for the next turn to replace, and for no later one', async () => {
      const { session, expectOpen } = await rewound(['note', 'search'])
      await session('Do Rome.', { whenBusy: 'interrupt' })
      await expectOpen(['Do Rome.'], 1)
      await session('Do Oslo too.')
      await expectOpen(['Do Rome.', 'Do Oslo too.'], 2)
    })

    it('still does so if the next turn is aborted and rewound', async () => {
      const { session, expectOpen } = await rewound(['note', 'search'])
      const stop = new AbortController()
      const next = await session('Hm.', { whenBusy: 'interrupt', signal: stop.signal, onAccepted: () => stop.abort() })
      await session.rewind({ before: next.runId })
      await session('Do Rome.')
      await expectOpen(['Do Rome.'], 1)
    })

    it('does not let the next turn replace a task that is already replaced', async () => {
      const { session, expectOpen } = await rewound([['delegate', { input: 'Do Rome.' }], 'search'])
      await session('Do Oslo too.', { whenBusy: 'interrupt' })
      await expectOpen(['Do Rome.', 'Do Oslo too.'], 2)
    })
  })

  it('leaves alone the task of an earlier turn that has the same words', async () => {
    const session = lead(worker([counting('pay', undefined, { needsApproval: true })])).session('s')
    await session('Do pay.')
    const [earlier] = await pendingOf(session)
    const { runId } = await session('Do pay.')
    await session.resume(approve((await pendingOf(session, 2)).find(({ id }) => id !== earlier.id)))
    await until(async () => expect(await session.background()).toHaveLength(1))
    await session.rewind({ before: runId })
    await session('Do the payment.')
    await until(async () => expect(await session.background()).toHaveLength(1))
    expect((await session.status()).pending).toEqual([earlier])
  })

  it('is only the first turn after the rewind, so a later task stops none', async () => {
    const pay = counting('pay', undefined, { needsApproval: true })
    const session = lead(worker([pay])).session('s')
    const { runId } = await session('Do pay.')
    await pendingOf(session)
    await session.rewind({ before: runId })
    await session('Hi.')
    await session('Do something else.')
    expect(await pendingOf(session, 2)).toHaveLength(2)
  })

  it('leaves a task alone that the turn asks for again in the same words', async () => {
    const finish = gate()
    const done = []
    const helper = setup(async ({ messages }) => {
      await finish.opened
      return textOf(messages[0].content)
    }).agent
    helper.on('runEnd', ({ result }) => result.stopReason === 'completed' && done.push(result.text))
    const start = (...tasks) => calls(...tasks.map((input) => ['delegate', { input }] as [string, unknown]))
    const replies = [start('Kept.', 'Old.'), 'Started.', start('New.', 'Kept.')]
    const session = setup(() => replies.shift() ?? 'Noted.', { tools: [inBackground(helper)] }).agent.session('s')
    await session.rewind({ before: (await session('Go.')).runId })
    await session('Go.')
    finish.open()
    await settled(session)
    expect(done.sort()).toEqual(['Kept.', 'New.'])
  })

  it('makes a different side effect, and a later turn makes the same one again', async () => {
    const book = counting('book')
    const script = (request) => onRequest(['book', { n: Number(textOf(request.messages[0].content)[3]) }])(request)
    const session = lead(setup(script, { tools: [book] }).agent).session('s')
    for (const input of ['Do 1.', 'Do 2.', 'Do 1 after all.']) {
      const [first] = await session.runs()
      if (first) await session.rewind({ before: first.runId })
      await session(input)
      await settled(session)
    }
    await session('Do 1 once more.')
    await settled(session)
    expect(book.runs).toEqual([{ n: 1 }, { n: 2 }, { n: 1 }, { n: 1 }])
  })
})

describe('a background task', () => {
  it('starts with a copy of the state, and keeps what it sets', async () => {
    const work = counting('work', (_, { state }) => {
      state.set('city', `${state.get('city')}!`)
      return state.get('city')
    })
    const session = lead(worker([work])).session('s')
    const state = { city: 'Paris', stopped: true }
    await session('Do it.', { state })
    await settled(session)
    expect([(await recordIn(session)).toolCalls[0].output, await session.state()]).toEqual(['Paris!', state])
  })

  it("runs in the foreground if its tool came with one call's options", async () => {
    const work = counting('work')
    const session = lead(worker([]), undefined, { tools: [] }).session('s')
    const { toolCalls } = await session('Do it.', { tools: [inBackground(worker([work]))] })
    expect([toolCalls[0].output, work.runs.length, await session.background()]).toEqual(['Done.', 1, []])
  })

  it.each(["one call's options", 'a workflow', 'a sub-agent'])('can wait in the foreground, in %s', async (where) => {
    const pay = counting('pay', undefined, { needsApproval: true })
    const delegate = inBackground(worker([pay]))
    const options = where === "one call's options" ? { tools: [delegate] } : {}
    const inner = lead(worker([pay])).asTool({ name: 'delegate', description: 'x' })
    const session =
      where === 'a workflow'
        ? workflow({ name: 'w', run: (flow) => flow.tool('pay', delegate, { input: 'Do pay.' }) })
        : lead(worker([]), undefined, { tools: where === 'a sub-agent' ? [inner] : [] })
    const { pending } = await session('Do pay.', options)
    expect(pending).toMatchObject([{ name: 'pay' }])
    const { stopReason } = await session.resume({ ...approve(...pending), ...options })
    expect([stopReason, pay.runs.length]).toEqual(['completed', 1])
  })

  it('still needs the approval that a copy of its tool asks for, in the foreground', async () => {
    const pay = counting('pay')
    const guarded = { ...inBackground(worker([pay])), needsApproval: true }
    const { pending } = await workflow({ name: 'w', run: (flow) => flow.tool('a', guarded, { input: 'Do pay.' }) })('x')
    expect([pending.map(({ name }) => name), pay.runs]).toEqual([['delegate'], []])
  })

  it('continues after the prompt of its unnamed agent has changed', async () => {
    const store = new MemoryStore()
    const work = counting('work', undefined, { needsApproval: true })
    const open = (systemPrompt) => lead(worker([work], { name: undefined, systemPrompt }), remote(store)).session('s')
    await open('Today is Monday.')('Do it.')
    const session = open('Today is Tuesday.')
    await session.resume(approve(...(await pendingOf(session))))
    await settled(session)
    expect(work.runs.length).toBe(1)
  })

  it('does not fail a turn with denyPending if its tool is gone', async () => {
    const logged = vi.spyOn(console, 'error').mockImplementation(() => {})
    onTestFinished(() => logged.mockRestore())
    const store = new MemoryStore()
    const program = worker([counting('work', undefined, { needsApproval: true })])
    await lead(program, store).session('s')('Do it.')
    const session = lead(program, store, { tools: [] }).session('s')
    await pendingOf(session)
    expect([(await session('Hi.', { denyPending: true })).text, logged.mock.calls.length]).toEqual(['Hello.', 1])
  })

  it('cannot start after 10 turns with no user, also if the log is read from a checkpoint', async () => {
    // Each report starts a turn of its own, since its task outlasts the turn before.
    const work = counting('work', () => until(async () => expect((await session.status()).state).toBe('idle')))
    let count = 0
    // Large values bring checkpoints, which keep only a summary of the turns before them.
    const script = ({ messages }) =>
      messages.at(-1).role === 'tool' || count > 15 ? 'Noted.' : calls(['delegate', { input: `Task ${++count}.` }])
    const store = new MemoryStore()
    const pad = {
      name: 'pad',
      run(request, next) {
        request.state.set('pad', String(count).repeat(100_000))
        return next(request)
      },
    }
    const { agent } = setup(script, { store, tools: [inBackground(worker([work]))], middleware: [pad] })
    const session = agent.session('s')
    await session('Go.')
    await settled(session)
    expect((await store.read('s')).entries.some(({ type }) => type === 'checkpoint')).toBe(true)
    expect(work.runs.length).toBe(10)
    expect(statuses(await session('Go on.'))).toEqual(['ok'])
    await session.clear()
  })

  it('can be stopped after its agent has been rewritten as a workflow', async () => {
    const store = new MemoryStore()
    const [pay, ship] = [counting('pay'), counting('ship', undefined, { needsApproval: true })]
    await lead(worker([pay, ship]), store).session('s')('Do it.')
    const session = lead(workflow({ name: 'worker', run: (flow) => flow.tool('pay', pay, {}) }), store).session('s')
    expect((await failure(session.resume(approve(...(await pendingOf(session)))))).code).toBe('cannot_resume')
    await session.stopBackground((await session.background())[0].id)
    await settled(session)
    expect([await reportsIn(session), pay.runs.length]).toEqual([[expect.stringContaining('pay {}: done')], 1])
  })
})

describe('a background task whose start the store fails', () => {
  /** `fails` gets each operation on the task's session. With `'after'`, the store fails only once it has done that. */
  async function start(fails: (operation: string) => boolean | 'after') {
    const logged = vi.spyOn(console, 'error').mockImplementation(() => {})
    onTestFinished(() => logged.mockRestore())
    const shared = new MemoryStore()
    const attempt = async (name: string, id: string, operation: () => unknown) => {
      const fault = id !== 's' && fails(name)
      const value = fault === true || (await operation())
      if (fault) throw new Error('connection reset')
      return value
    }
    const inboxes = new Set<string>()
    const own = {
      send: (id, item) => attempt('send', id, () => inboxes.add(id) && shared.send(id, item)),
      async open(id, options) {
        const lease = await attempt('open', id, () => shared.open(id, options))
        return { ...lease, append: (...args) => attempt('append', id, () => lease.append(...args)) }
      },
    }
    const work = counting('work')
    const store = new Proxy(remote(shared), { get: (target, name) => own[name] ?? target[name] })
    const result = await lead(worker([work]), store).session('s')('Do it.')
    return { result, work, shared, inboxes, session: lead(worker([work]), store).session('s') }
  }

  it.each(['send', 'open', 'append'])('runs all the same after one failed %s', async (failing) => {
    let count = 0
    const { result, work, session } = await start((operation) => operation === failing && !count++)
    await settled(session)
    expect([statuses(result), work.runs.length]).toEqual([['ok'], 1])
  })

  it('is not listed and never runs if the model is told that it failed', async () => {
    let isDown = true
    const { result, work, session } = await start(() => isDown)
    isDown = false
    expect([statuses(result).includes('ok'), await session.background()]).toEqual([false, []])
    await session('Hi.')
    await settled(session)
    expect(work.runs).toEqual([])
  })

  it('leaves none of its input in an inbox once the conversation is cleared', async () => {
    const { result, session, shared, inboxes } = await start((operation) => operation === 'open')
    await session.clear()
    const left: unknown[] = []
    for (const id of inboxes) {
      const lease = await shared.open(id)
      lease.inbox?.watch((item) => left.push(item))
      await lease.release()
    }
    expect(inboxes.size).toBe(1)
    expect(JSON.stringify(left)).not.toContain(result.toolCalls[0].input.input)
  })

  it('is continued by a sweep if its first write was stored after all', async () => {
    let state = 'up'
    const { result, work, session } = await start((operation) => {
      if (state !== 'up' || operation !== 'append') return state === 'down'
      state = 'down'
      return 'after'
    })
    state = 'back'
    expect([statuses(result), (await session.status()).state]).toEqual([['ok'], 'interrupted'])
    await session.resume({ onlyInterrupted: true })
    await settled(session)
    expect(work.runs).toHaveLength(1)
  })
})

it('a report is not lost to a stop that comes while middleware checks it', async () => {
  const [finish, checking] = [gate(), gate()]
  let checks = 0
  const run = (request, next) =>
    textOf(request.input).startsWith('The background task') && !checks++ ? never(checking.open()) : next(request)
  const program = worker([counting('work', () => finish.opened)])
  const session = lead(program, undefined, { middleware: [{ run }] }).session('s')
  await session('Do it.')
  finish.open()
  await checking.opened
  await session.stop()
  await settled(session)
  expect(await reportsIn(session)).toHaveLength(1)
})

describe('a background task that reaches a limit', () => {
  /** Starts a task that waits for `other`, and approves a call of it that uses up its tokens. */
  async function atLimit(other) {
    const thinker = setup(() => ({ text: 'Studied.', usage: { inputTokens: 9_000, outputTokens: 0 } })).agent
    const think = (_, context) => context.runAgent('a', thinker, 'Study.').then(({ text }) => text)
    const study = counting('study', think, { needsApproval: true, resumable: true })
    const program = worker([study, other], { limits: { maxTokens: 5_000 } })
    const session = lead(program).session('s')
    await session('Do it.')
    const [first, second] = await pendingOf(session, 2)
    const stopped = gate()
    program.on('runEnd', () => stopped.open())
    await session.resume(approve(first))
    await stopped.opened
    return { session, second }
  }

  it('reports without waiting for an approval, since the call could not run', async () => {
    const refund = counting('refund', undefined, { needsApproval: true })
    const { session, second } = await atLimit(refund)
    await settled(session)
    await session.resume(approve(second))
    expect([await reportsIn(session), refund.runs]).toEqual([[expect.stringContaining('max_tokens')], []])
  })

  it('waits for an answer, and reports that', async () => {
    const { session, second } = await atLimit(counting('sign', undefined, { answer: z.string() }))
    expect(await pendingOf(session)).toEqual([second])
    await session.resume({ answers: { [second.id]: 'Ada' } })
    await settled(session)
    expect(await reportsIn(session)).toEqual([expect.stringMatching(/max_tokens.*Ada/s)])
  })
})

describe('an answer to a call of a background task', () => {
  it('settles a call that a crash interrupted', async () => {
    const sent: string[] = []
    const { attempt } = machine(({ store, die }) => {
      const send = (_, { callId }) => {
        sent.push(callId)
        die()
      }
      return lead(worker([counting('sign', send, { answer: z.string() })]), store)
    })
    await attempt((session) => session('Do it.'))
    const answer = (value) => attempt((session) => session.resume({ answers: { [sent[0]]: value } }))
    expect((await answer(7)).outcome.code).toBe('invalid_decision')
    await answer('Ada')
    const { outcome } = await attempt((session) => settled(session).then(() => recordIn(session)))
    expect([outcome.toolCalls[0].output, sent.length]).toEqual(['Ada', 1])
  })

  it('settles a call that was approved and then interrupted', async () => {
    const sent: string[] = []
    const { attempt } = machine(({ store, die }) => {
      const send = (_input, { callId }) => void (sent.push(callId) && die())
      return lead(worker([counting('sign', send, { answer: z.string(), needsApproval: true })]), store)
    })
    const pending = (await attempt((session) => session('Do sign.').then(() => pendingOf(session)))).outcome
    await attempt((session) =>
      session.resume(approve(...pending)).then(() => until(() => expect(sent).toHaveLength(1))),
    )
    const { outcome } = await attempt(async (session) => {
      await session.resume({ answers: { [sent[0]]: 'Ada' } })
      await settled(session)
      return recordIn(session)
    })
    expect([outcome.toolCalls[0].output, sent.length]).toEqual(['Ada', 1])
  })

  it('is taken while the tool is still running', async () => {
    const [sent, finish] = [gate<string>(), gate()]
    const send = (_, { callId }) => {
      sent.open(callId)
      return finish.opened
    }
    const sign = counting('sign', send, { answer: z.string() })
    const session = lead(worker([sign])).session('s')
    await session('Do it.')
    const answered = session.resume({ answers: { [await sent.opened]: 'Ada' } })
    await Promise.race([answered, sleep(10)])
    finish.open()
    await answered
    await settled(session)
    expect([(await recordIn(session)).toolCalls[0].output, sign.runs.length]).toEqual(['Ada', 1])
  })
})
