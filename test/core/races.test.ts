// Orders of events that one example would not think of. The simulation in test/simulation looks for more of them.
import { MemoryStore, ModelError, slidingWindow, ToolError, textOf, tool, workflow } from 'loopwright'
import { describe, expect, it, vi } from 'vitest'
import { z } from 'zod'
import {
  approve,
  calls,
  counting,
  crashedCopy,
  failure,
  gate,
  mortal,
  never,
  onRequest,
  promptOf,
  remote,
  setup,
  sleep,
  statuses,
} from './helpers.js'

const guarded = (name = 'refund') => counting(name, undefined, { needsApproval: true })
const down = () => new ModelError('quota_exceeded', 'Out of credit.')
const textsOf = async (session) => (await session.history()).map(({ content }) => textOf(content))
const entriesOf = async (store) => (await store.read('s')).entries
const sessionOf = (script, options) => setup(script, options).agent.session('s')

/** A copy of the session that ends with the last entry of this type. */
const tornAfter = async (store, type: string) =>
  crashedCopy(store, 's', (await entriesOf(store)).findLastIndex((entry) => entry.type === type) + 1)

/** Writes so much that is not kept, by deleting a long key, that the next turn begins with a checkpoint. */
const bulky = () => ({ state: { ['x'.repeat(600_000)]: undefined } })

describe('runs that wait beside a later one', () => {
  it('stays running, and resumable, after its model withdraws a call of an earlier turn', async () => {
    const store = new MemoryStore()
    const tools = [guarded()]
    const { pending } = await sessionOf([calls('refund')], { store, tools })('Refund.')
    const withdrawn = gate()
    const script = [calls(['withdraw_call', { id: pending[0].id }])]
    const session = sessionOf(() => script.shift() ?? Promise.resolve(withdrawn.open()).then(never), { store, tools })
    const turn = session('Never mind.')
    await withdrawn.opened
    expect((await store.status('s')).state).toBe('running')
    expect((await sessionOf(['Fine.'], { store: await crashedCopy(store, 's'), tools }).resume()).text).toBe('Fine.')
    await Promise.all([session.stop(), turn])
  })

  it('drops a decision on a call that the run before it withdraws', async () => {
    const refund = guarded()
    const script = [calls(['refund', { n: 1 }]), calls(['refund', { n: 2 }])]
    const session = sessionOf(script, { tools: [refund] })
    await session('One.')
    const { pending } = await session('Two.')
    script.push(calls(['withdraw_call', { id: pending[1].id }]), 'Only the first.')
    expect((await session.resume(approve(...pending))).pending).toEqual([])
    expect([refund.runs, (await session.runs()).map((run) => run.stopReason)]).toEqual([
      [{ n: 1 }],
      ['completed', 'aborted'],
    ])
  })

  it("goes on with the second run after the first one's time is up", async () => {
    const [slow, refund] = [counting('slow', never, { needsApproval: true }), guarded()]
    const session = sessionOf([calls('slow'), calls('refund'), 'Refunded.'], { tools: [slow, refund] })
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
    try {
      await session('One.', { limits: { maxDurationMs: 50_000 } })
      const resuming = session.resume(approve(...(await session('Two.')).pending))
      await vi.advanceTimersByTimeAsync(50_000)
      expect((await resuming).text).toBe('Refunded.')
    } finally {
      vi.useRealTimers()
    }
  })
})

describe('a steering message', () => {
  it('does not come between the calls of a refusal and their results', async () => {
    const [asked, sent] = [gate(), gate()]
    const replies = [{ ...calls('t'), ending: 'refused' }, 'Rome.']
    const t = counting('t')
    const reply = () => {
      asked.open()
      return sent.opened.then(() => replies.shift())
    }
    const session = sessionOf(reply, { tools: [t] })
    const turn = session('Paris.')
    await asked.opened
    const steered = await session('Rome.', { whenBusy: 'steer', onAccepted: sent.open })
    expect([(await turn).stopReason, steered.text, t.runs]).toEqual(['refused', 'Rome.', []])
  })

  /** What a crash leaves between a run's taking a message and its deleting that from the inbox. */
  async function takenAndLeft(store, options = {}) {
    const { runId } = await sessionOf(['One.'], { store })('Hello.', { requestId: 'r', ...options })
    const { input, request } = (await entriesOf(store)).find(({ type }) => type === 'turnStarted')
    await store.send('s', { id: 'r', type: 'message', body: { input, request } })
    return { runId, session: sessionOf(() => 'Two.', { store: remote(store) }) }
  }

  it('is not taken again after a checkpoint', async () => {
    const { session } = await takenAndLeft(new MemoryStore(), bulky())
    await session('Next.')
    expect(await textsOf(session)).toEqual(['Hello.', 'One.', 'Next.', 'Two.'])
  })

  it('can be sent again after a rewind took it out of a run that stays, also past a checkpoint', async () => {
    const [working, sent] = [gate(), gate()]
    const execute = () => Promise.resolve(working.open()).then(() => sent.opened)
    const refund = counting('refund', () => execute().then(() => ToolError.unknown('Lost.')), { needsApproval: true })
    const session = sessionOf([calls('refund'), ...Array(4).fill('Fine.')], { tools: [refund] })
    const { pending } = await session('Refund.', bulky())
    const { runId: before } = await session('Hello.')
    const resuming = session.resume({ ...approve(...pending), ...bulky() })
    await working.opened
    await Promise.all([resuming, session('Hurry.', { whenBusy: 'steer', requestId: 'r', onAccepted: sent.open })])
    await session.rewind({ before })
    await session('Next.')
    await session('Hurry.', { requestId: 'r' })
    expect(await textsOf(session)).toContain('Hurry.')
  })

  it('does not come back after a rewind', async () => {
    const { session, runId } = await takenAndLeft(new MemoryStore())
    await session.rewind({ before: runId })
    await session('Next.')
    expect(await textsOf(session)).toEqual(['Next.', 'Two.'])
  })
})

describe('an unknown outcome', () => {
  it('refuses an identical call that the model chose before the late result came', async () => {
    const finish = gate()
    const pay = counting('pay', () => finish.opened, { timeoutMs: 5 })
    const again = () => {
      finish.open()
      return sleep(20).then(() => calls('pay'))
    }
    const replies = [() => calls('pay'), again]
    const result = await sessionOf(() => replies.shift()?.() ?? 'Done.', { tools: [pay] })('Pay.')
    expect([statuses(result)[1], pay.runs.length]).toEqual(['denied', 1])
  })

  it('refuses a second call of a workflow that failed half way', async () => {
    let payments = 0
    const run = (flow) => flow.step('pay', () => ++payments).then(() => Promise.reject(new Error('bug')))
    const tools = [workflow({ name: 'w', run }).asTool({ name: 'w', description: 'x' })]
    const call = calls(['w', { input: 'Go.' }])
    expect([statuses(await sessionOf([call, call, 'Done.'], { tools })('Pay.')), payments]).toEqual([
      ['unknown', 'denied'],
      1,
    ])
  })
})

it('a call that ran, and whose answer is declined, is not said to have never run', async () => {
  const { agent, model } = setup([calls('sign'), 'Sent.'], {
    tools: [counting('sign', undefined, { answer: z.string() })],
  })
  const { pending } = await agent('Get it signed.')
  await agent.resume({ decisions: { [pending[0].id]: { approved: false } } })
  expect(promptOf(model)).toMatch(/The tool ran, so do not repeat/)
})

describe('code that has gone on from a failure', () => {
  const cancelled = () => Promise.reject(ToolError.cancelled('Not made.'))

  it.each([
    ['cancelled at once', [cancelled]],
    ['cancelled later', [() => undefined, cancelled]],
    ['found later', [() => undefined, () => 'paid']],
  ])('takes the same path when it is replayed, with the step %s', async (_, lookUps) => {
    const tried = []
    const session = workflow({
      name: 'w',
      async run(flow) {
        const pay = () => Promise.reject(ToolError.unknown(`Attempt ${tried.push('card')}`))
        const paid = await flow.step('card', pay, { recover: () => lookUps.shift()?.() }).catch(() => undefined)
        return paid ?? `${await flow.wait('first', z.string())} ${await flow.wait('second', z.string())}`
      },
    }).session('s')
    let result = await session('Pay.')
    for (const answer of ['by', 'invoice'])
      result = await session.resume({ answers: { [result.pending[0].id]: answer } })
    expect([result.output, tried]).toEqual(['by invoice', ['card']])
  })

  it('does not go on with the sub-agent that failed', async () => {
    const { agent: helper, model } = setup([down(), 'Too late.'])
    const refund = guarded()
    const execute = (_, { runAgent, runTool }) =>
      runAgent('a', helper, 'Go.').catch(async () => (await runTool('b', refund, {})).status)
    const session = sessionOf([calls('job'), 'Done.'], { tools: [counting('job', execute, { resumable: true })] })
    const { toolCalls } = await session.resume(approve(...(await session('Go.')).pending))
    expect([toolCalls[0].output, model.requests.length]).toEqual(['ok', 1])
  })
})

describe('a checkpoint', () => {
  it('that a crash left as the last entry hides no waiting call', async () => {
    const store = new MemoryStore()
    const tools = [guarded()]
    const session = sessionOf([calls('refund'), 'Hello.'], { store, tools })
    const { runId } = await session('Refund.', bulky())
    await session('Hello.')
    const reopened = sessionOf([], { store: await tornAfter(store, 'checkpoint'), tools })
    expect(await reopened.resume()).toMatchObject({ runId, stopReason: 'paused' })
  })

  it('does not turn a repeated decision into an error', async () => {
    const store = new MemoryStore()
    const refund = guarded()
    const session = sessionOf([calls('refund'), 'Refunded.', 'Hello.'], { store, tools: [refund] })
    const decision = approve(...(await session('Refund.', bulky())).pending)
    await session.resume(decision)
    await session('Hello.')
    expect([(await session.resume(decision)).text, refund.runs.length]).toEqual(['Refunded.', 1])
  })

  it('ignores a repeated decision on a call that waited across it', async () => {
    const refund = guarded()
    const session = sessionOf([calls('refund'), ...Array(6).fill('Fine.')], { tools: [refund] })
    const { pending, runId } = await session('Refund.', bulky())
    await session('Hello.')
    await session.resume(approve(...pending))
    for (const text of ['Three.', 'Four.', 'Five.']) await session(text)
    expect([(await session.resume(approve(...pending))).runId, refund.runs.length]).toEqual([runId, 1])
  })

  it('keeps a late result that the model has not been told', async () => {
    const store = new MemoryStore()
    const finish = gate<string>()
    const tools = [counting('pay', () => finish.opened, { timeoutMs: 5 })]
    const session = sessionOf([calls('pay'), ...Array(5).fill('Fine.')], { store, tools })
    for (const text of ['Pay.', 'Two.', 'Three.', 'Four.']) await session(text)
    await session('Five.', bulky())
    finish.open('receipt r_7')
    await vi.waitFor(async () => expect(statuses((await session.runs())[0])).toEqual(['ok']))
    const { agent, model } = setup(['Paid.'], { store, tools })
    await agent.session('s')('Six.')
    expect(promptOf(model)).toContain('r_7')
  })
})

describe('a rewind or a fork', () => {
  it.each(['rewind', 'fork'])('by %s covers what an earlier run did in the part that is left', async (how) => {
    const [pay, ship] = [counting('pay'), counting('ship', () => 'parcel p_7')]
    const script = [calls('refund'), calls('pay'), 'Paid.', calls('ship'), 'Shipped.', calls('pay'), 'Paid again.']
    const { agent, model } = setup(script, { tools: [guarded(), pay, ship] })
    let session = agent.session('s')
    const { pending } = await session('Refund.')
    const { runId: before } = await session('Pay.')
    await session.resume(approve(...pending))
    if (how === 'fork') session = await session.fork('copy', { before })
    else await session.rewind({ before })
    await session('Pay.')
    expect([pay.runs.length, promptOf(model)]).toEqual([1, expect.stringContaining('p_7')])
  })

  it('replays in a fork what a regenerated answer has not repeated yet', async () => {
    const pay = counting('pay')
    const [first, second] = [calls(['pay', { n: 1 }]), calls(['pay', { n: 2 }])]
    const session = sessionOf([first, second, 'Both.', first, 'One.', first, second, 'Both.'], { tools: [pay] })
    await session.rewind({ before: (await session('Pay.')).runId })
    const copy = await session.fork('copy', { before: (await session('Pay.')).runId })
    await copy('Pay.')
    expect(pay.runs).toHaveLength(2)
  })

  it('cancels a wait whose reply it takes out', async () => {
    const session = sessionOf([calls('refund'), 'Hello.', calls('other')], { tools: [guarded(), guarded('other')] })
    const { pending } = await session('Refund.')
    const { runId } = await session('Hello.')
    await session.resume(approve(...pending))
    await session.rewind({ before: runId })
    expect((await session.status()).pending).toEqual([])
  })

  it('tells the model what stands, also if the process dies as the next turn begins', async () => {
    const store = new MemoryStore()
    const tools = [counting('pay', () => 'receipt r_7')]
    const session = sessionOf([calls('pay'), 'Paid.', 'Hello.'], { store, tools })
    await session.rewind({ before: (await session('Pay.')).runId })
    await session('Hello.')
    const { agent, model } = setup(['Hello.'], { store: await tornAfter(store, 'turnStarted'), tools })
    await agent.session('s').resume()
    expect(promptOf(model)).toContain('r_7')
  })
})

it.each(['a late result', 'a rewind'])(
  'compaction keeps a side effect that the model knows only from %s',
  async (how) => {
    const refund = counting('refund', () => 'receipt r_7', { needsApproval: true })
    const script = [calls('refund'), ...Array(8).fill('Fine.')]
    const { agent, model } = setup(script, { tools: [refund], context: slidingWindow({ maxTurns: 2 }) })
    const { pending, runId } = await agent('Refund.')
    await agent('Any news?')
    await agent.resume(approve(...pending))
    if (how === 'a rewind') await agent.rewind({ before: runId })
    for (const text of ['One.', 'Two.', 'Three.', 'Four.']) await agent(text)
    expect(promptOf(model)).toMatch(/^Older replies.*\nrefund {} done.*r_7/m)
    const seeded = setup(['Fine.']).agent.session('s', { messages: await agent.history() })
    expect((await seeded('Hello.')).text).toBe('Fine.')
  },
)

it('the side effects of a rewound run are still listed when their notice has to be shortened', async () => {
  const refund = counting('refund', () => 'a long receipt '.repeat(30))
  const refunds = calls(...Array.from({ length: 30 }, (_, n) => ['refund', { n }]))
  const { agent, model } = setup([refunds, 'Done.', 'Fine.'], { tools: [refund] }, { contextWindow: 2_000 })
  await agent.rewind({ before: (await agent('Refund all.')).runId })
  await agent('Hello.')
  expect(promptOf(model)).toMatch(/do not repeat those that are done.*refund {"n":29} done/s)
})

describe('work that was cut short is not done again', () => {
  it('when the model asks again for a workflow that was stopped after a side effect', async () => {
    const pay = vi.fn(() => 'paid')
    const reached = gate()
    const run = async (flow) => {
      await flow.step('pay', pay)
      await flow.step('look', () => Promise.resolve(reached.open()).then(never), { readOnly: true })
    }
    const tools = [workflow({ name: 'order', run }).asTool({ name: 'order', description: 'x' })]
    const order = calls(['order', { input: 'Go.' }])
    const sign = counting('sign', undefined, { answer: z.string() })
    const script = [calls('sign', ['order', { input: 'Go.' }]), 'Hello.', order, 'Done.']
    const session = setup(script, { tools: [sign, ...tools] }).agent.session('s')
    const stopped = session('Order.')
    await reached.opened
    await session.stop()
    const answers = { [(await stopped).pending[0].id]: 'Signed.' }
    await session('Hi.')
    expect(statuses(await session.resume({ answers }))).toEqual(['ok', 'cancelled', 'denied'])
    expect(pay).toHaveBeenCalledOnce()
  })

  it('when the model asks again for a call that ran and got no answer', async () => {
    const sign = counting('sign', undefined, { answer: z.string() })
    const script = [calls('sign'), calls('other'), calls('sign'), 'Done.']
    const { agent } = setup(script, { tools: [sign, counting('other')] })
    const [{ id }] = (await agent('Sign.')).pending
    expect(statuses(await agent.resume({ decisions: { [id]: { approved: false } } }))).toEqual([
      'denied',
      'ok',
      'denied',
    ])
    expect(sign.runs).toHaveLength(1)
  })

  it.each([
    ['this', (store) => store],
    ['another', remote],
  ])('when a fork resumes, in %s process, a workflow that goes on in the original', async (_, elsewhere) => {
    const [store, ship] = [new MemoryStore(), counting('ship')]
    const run = async (steps) => {
      await steps.tool('refund', guarded(), {}).catch(() => {})
      return steps.tool('ship', ship, {})
    }
    const original = workflow({ name: 'flow', store, run }).session('a')
    const { pending } = await original('Go.', { requestId: 'go' })
    await original.fork('b')
    const copy = workflow({ name: 'flow', store: elsewhere(store), run }).session('b')
    for (const result of [await copy.resume(), await copy('Go.', { requestId: 'go' })]) {
      expect([result.stopReason, result.pending]).toEqual(['aborted', []])
    }
    await original.resume(approve(...pending))
    expect(ship.runs).toHaveLength(1)
  })
})

it('lists a question only once an abort would no longer cancel it', async () => {
  const [started, finish] = [gate(), gate()]
  const ask = tool({ name: 'ask', description: 'Asks.', input: z.object({}), answer: z.string() })
  const work = counting('work', () => started.open() ?? finish.opened)
  const session = setup(onRequest('ask', 'work'), { tools: [ask, work] }).agent.session('s')
  const turn = session('Go.')
  await started.opened
  await sleep(10)
  expect((await session.status()).pending).toEqual([])
  finish.open()
  expect((await turn).pending).toMatchObject([{ name: 'ask' }])
})

it('attach() goes on from the stored log when entries that it has read are lost', async () => {
  const store = new MemoryStore()
  const [writing, fail] = [gate(), gate()]
  const open = store.open.bind(store)
  vi.spyOn(store, 'open').mockImplementationOnce(async (...args) => {
    const lease = await open(...args)
    const append = async (entries, summary) => {
      if (!entries.some(({ type }) => type === 'toolFinished')) return lease.append(entries, summary)
      writing.open()
      await fail.opened
      throw new Error('The disk is gone.')
    }
    return { ...lease, append }
  })
  const session = setup(onRequest('look'), {
    tools: [counting('look', undefined, { readOnly: true })],
    store,
  }).agent.session('s')
  const turn = failure(session('Go.'))
  await writing.opened
  const resumed = session.resume()
  const stream = session.attach()
  for await (const event of stream) if (event.type === 'toolEnd') fail.open()
  expect([(await turn).code, (await resumed).text, (await stream.result).text]).toEqual([
    'store_failed',
    'Done.',
    'Done.',
  ])
})

describe('a background sub-agent', () => {
  const rests = (session) =>
    vi.waitFor(
      async () => expect([await session.background(), (await session.status()).state]).toEqual([[], 'idle']),
      10_000,
    )
  const reportsIn = async (session) => (await textsOf(session)).filter((text) => text.startsWith('The background task'))
  const pendingIn = (session) =>
    vi.waitFor(async () => (await session.status()).pending[0] ?? Promise.reject(new Error('None yet.')), 10_000)

  function office(work, store = new MemoryStore()) {
    const helper = setup(onRequest('work'), { name: 'helper', tools: [work] }).agent
    const script = ({ messages }) => {
      const text = textOf(messages.findLast(({ role }) => role !== 'assistant').content)
      return { 'Start.': calls(['later', { input: 'Work.' }]), 'Fail.': down() }[text] ?? 'Noted.'
    }
    return sessionOf(script, { store, tools: [helper.asTool({ name: 'later', description: 'x', background: true })] })
  }

  it('can be approved while the latest turn is one that failed', async () => {
    const work = guarded('work')
    const session = office(work)
    await session('Start.')
    const decision = approve(await pendingIn(session))
    await failure(session('Fail.'))
    await session.resume(decision)
    await rests(session)
    await session.resume(decision)
    expect(work.runs).toHaveLength(1)
  })

  it('has its waits denied by denyPending', async () => {
    const work = guarded('work')
    const session = office(work)
    await session('Start.')
    await pendingIn(session)
    await session('No.', { denyPending: true })
    await rests(session)
    expect(work.runs).toEqual([])
  })

  it('reports again when a rewind takes its report out, but never to a fork', async () => {
    const work = counting('work')
    const session = office(work)
    const { runId: before } = await session('Start.')
    await rests(session)
    const copy = await session.fork('copy')
    for (const one of [session, copy]) {
      await one.rewind({ before })
      await one('Hello.')
      await rests(one)
    }
    expect([(await reportsIn(session)).length, (await reportsIn(copy)).length, work.runs.length]).toEqual([1, 0, 1])
  })

  it('does not begin after another process has reported it as stopped', async () => {
    const store = new MemoryStore()
    const [reached, stopped] = [gate(), gate()]
    const open = async (id, options) => {
      if (id !== 's') await Promise.resolve(reached.open()).then(() => stopped.opened)
      return store.open(id, options)
    }
    const work = counting('work')
    const turn = office(
      work,
      new Proxy(remote(store), { get: (all, name) => (name === 'open' ? open : all[name]) }),
    )('Start.')
    await reached.opened
    const session = office(work, store)
    const [{ id, sessionId }] = await session.background()
    const stopping = session.stopBackground(id)
    await vi.waitFor(async () => expect((await store.read(sessionId)).entries).not.toEqual([]), 10_000)
    stopped.open()
    await Promise.all([turn, stopping])
    await rests(session)
    expect([await reportsIn(session), work.runs]).toEqual([[expect.stringContaining('before it began')], []])
  })

  it('does not report an ending that could not be stored', async () => {
    const printed = vi.spyOn(console, 'error').mockImplementation(() => {})
    const store = new MemoryStore()
    const failing = mortal(store, (entries) => entries.some(({ type }) => type === 'toolFinished'))
    const open = (id, options) => (id === 's' ? store : failing).open(id, options)
    const work = counting('work', undefined, { recover: () => 'found' })
    await office(work, new Proxy(remote(store), { get: (all, name) => (name === 'open' ? open : all[name]) }))('Start.')
    await vi.waitFor(() => expect(printed).toHaveBeenCalled(), 10_000).finally(() => printed.mockRestore())
    const session = office(work, store)
    await session.resume({ onlyInterrupted: true })
    await rests(session)
    expect(await reportsIn(session)).toEqual([expect.stringContaining('has finished')])
  })
})
