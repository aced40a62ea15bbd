import { Agent, MemoryStore, ModelError, ToolError, tool, workflow } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, it, vi } from 'vitest'
import { z } from 'zod'
import {
  approve,
  calls,
  collect,
  counting,
  crashedCopy,
  failure,
  gate,
  never,
  onRequest,
  record,
  remote,
  setup,
  sleep,
  statuses,
  textIn,
} from './helpers.js'

const TASK = { input: 'Do it.' }

describe('sub-agents', () => {
  function team(store, refund, ask = []) {
    const models = [
      onRequest('refund', ...ask.map(({ name }) => name)),
      onRequest(['clerk', TASK]),
      onRequest(['billing', TASK]),
    ].map((script) => new ScriptedModel(script))
    const clerk = new Agent({ name: 'clerk', model: models[0], tools: [refund, ...ask] }).asTool({
      name: 'clerk',
      description: 'x',
    })
    const billing = new Agent({ name: 'billing', model: models[1], tools: [clerk] }).asTool({
      name: 'billing',
      description: 'x',
    })
    const session = new Agent({ model: models[2], tools: [billing], store }).session('s')
    return { session, requests: () => models.reduce((total, model) => total + model.requests.length, 0) }
  }

  it('put their approvals and questions into the outermost pending, and go on in another process', async () => {
    const store = new MemoryStore()
    const refund = counting('refund', undefined, { needsApproval: true })
    const ask = [tool({ name: 'ask', description: 'Asks.', input: z.object({}), answer: z.number() })]
    const { pending } = await team(store, refund, ask).session('Go.')
    expect(pending).toMatchObject([
      { name: 'refund', agent: 'clerk' },
      { name: 'ask', kind: 'answer' },
    ])

    const { session, requests } = team(remote(store), refund, ask)
    for (let idle = 0; idle < 6; idle++) expect((await session.resume()).pending).toEqual(pending)
    expect((await session('Thanks.', { toolChoice: 'none' })).pending).toEqual(pending)
    const decisions = (input) => ({ [pending[0].id]: { approved: true, input } })
    for (const [input, answer] of [
      [{ n: 'x' }, 1],
      [{ n: 2 }, 'one'],
    ]) {
      expect(
        (await failure(session.resume({ decisions: decisions(input), answers: { [pending[1].id]: answer } }))).code,
      ).toBe('invalid_decision')
    }
    const before = requests()
    const result = await session.resume({ decisions: decisions({ n: 2 }), answers: { [pending[1].id]: 1 } })
    expect([statuses(result), refund.runs, requests() - before]).toEqual([['ok'], [{ n: 2 }], 3])
  })

  it('resume at their exact call after a crash at any entry', async () => {
    const store = new MemoryStore()
    await team(store, counting('refund')).session('Go.')
    const { entries } = await store.read('s')
    for (let count = 1; count < entries.length; count++) {
      const kept = entries.slice(0, count)
      const started = kept.some(({ type, resumable }) => type === 'toolStarted' && !resumable)
      const refund = counting('refund', undefined, { recover: () => 'found' })
      const { session, requests } = team(await crashedCopy(store, 's', count), refund)
      expect([statuses(await session.resume()), refund.runs.length]).toEqual([['ok'], started ? 0 : 1])
      expect(requests()).toBe(6 - kept.filter(({ type }) => type === 'modelReplied').length)
    }
  })

  it('have their recover asked when a new turn ends a crashed run', async () => {
    const store = new MemoryStore()
    let crashed
    await team(
      store,
      counting('refund', async () => {
        crashed = await crashedCopy(store, 's')
      }),
    ).session('Go.')
    const { session } = team(crashed, counting('refund', undefined, { recover: () => 'found re_9' }))
    await session('Hello?', { toolChoice: 'none' })
    expect(JSON.stringify((await session.history())[2])).toContain('found re_9')
  })

  it('take typed input', async () => {
    const { agent: inner, model } = setup(['Fine.'])
    const check = inner.asTool({ name: 'check', description: 'x', input: z.object({ orderId: z.string() }) })
    await setup(onRequest(['check', { orderId: 'A1' }]), { tools: [check] }).agent('Go.')
    expect(model.requests[0].messages[0].content).toEqual([{ type: 'text', text: '{"orderId":"A1"}' }])
  })

  it("count towards their parent's limits when a tool runs them, and cannot wait in a tool that is not resumable", async () => {
    const refund = counting('refund', undefined, { needsApproval: true })
    const inner = setup(onRequest('refund'), { tools: [refund] }).agent
    const outer = counting('outer', async (_input, { runAgent }) => statuses(await runAgent('inner', inner, 'Go.')))
    const { toolCalls, usage, rounds } = await setup(onRequest('outer'), { tools: [outer] }).agent('Go.')
    expect(toolCalls[0].output).toEqual(['denied'])
    expect(usage.inputTokens).toBe(
      rounds[0].usage.inputTokens + rounds[1].usage.inputTokens + toolCalls[0].subRuns[0].usage.inputTokens,
    )
  })
})

describe('a resumable tool', () => {
  it('pauses inside Promise.all, and runs each child call once', async () => {
    const [pay, refund] = [counting('pay', () => sleep(5)), counting('refund', undefined, { needsApproval: true })]
    const caught = vi.fn()
    const execute = async (_input, { runTool }) => {
      const chain = runTool('a', pay, { n: 1 }).then(() => runTool('b', pay, { n: 2 }))
      return (await Promise.all([chain, runTool('c', refund, {}).catch(caught)])).map(({ status }) => status)
    }
    const { agent } = setup(onRequest('script'), { tools: [counting('script', execute, { resumable: true })] })
    const events = record(agent)
    const { pending } = await agent('Go.')
    expect([pending.length, pay.runs.length]).toEqual([1, 2])
    const [call] = (await agent.resume(approve(...pending))).toolCalls
    expect([call.output, call.subCalls.length, pay.runs.length, refund.runs.length]).toEqual([['ok', 'ok'], 3, 2, 1])
    expect(events.filter(({ type, parentCallId }) => type === 'toolEnd' && parentCallId === call.id)).toHaveLength(3)
    expect(caught).not.toHaveBeenCalled()
  })
})

describe('handoffs', () => {
  function desk(store = new MemoryStore(), withBilling = true) {
    const refund = counting('refund', undefined, { needsApproval: true })
    const billing = setup([calls('refund'), 'Refunded.', 'Still me.'], {
      name: 'billing',
      description: 'Handles money.',
      systemPrompt: 'Bill.',
      tools: [refund],
    })
    const triage = setup(onRequest('transfer_to_billing'), {
      name: 'triage',
      store,
      handoffs: withBilling ? [billing.agent] : [],
    })
    return { session: triage.agent.session('s'), triage, billing, store }
  }

  it('make the other agent answer, now and in later turns, until a rewind', async () => {
    const { session, triage, billing } = desk()
    const events = record(session)
    const first = await session('Refund me.')
    expect([first.agent, first.pending[0].agent, (await session.status()).agent]).toEqual([
      'billing',
      'billing',
      'billing',
    ])
    expect(triage.model.requests[0].tools[0].description).toContain('Handles money.')
    expect(billing.model.requests[0]).toMatchObject({ system: 'Bill.', tools: [{ name: 'refund' }] })
    expect(events.filter(({ type }) => type === 'handoff')).toMatchObject([{ from: 'triage', to: 'billing' }])
    await session.resume(approve(...first.pending))
    expect([(await session('More.')).text, triage.model.requests.length]).toEqual(['Still me.', 1])
    await session.rewind({ before: first.runId })
    await session('Hi.', { limits: { maxRounds: 1 } })
    expect(triage.model.requests).toHaveLength(2)
  })

  it('name an agent that a deploy has removed, and lose nothing', async () => {
    const { session, store } = desk()
    const { pending } = await session('Refund me.')
    const before = await store.read('s')
    const later = desk(remote(store), false).session
    for (const call of [later('Hi.'), later.resume(approve(...pending))]) {
      expect(await failure(call)).toMatchObject({
        code: 'cannot_resume',
        message: expect.stringContaining('"billing"'),
      })
    }
    expect(await store.read('s')).toEqual(before)
    expect((await later('Hi.', { takeOver: true })).agent).toBe('triage')
  })

  it('stop passing a user back and forth', async () => {
    const a = setup(() => calls('transfer_to_b'), { name: 'a', handoffs: () => [b] }).agent
    const b = setup(() => calls('transfer_to_a', 'transfer_to_a'), { name: 'b', handoffs: [a] }).agent
    expect(await a('Go.')).toMatchObject({ stopReason: 'repeating', rounds: { length: 7 } })
  })
})

describe('a workflow', () => {
  const Plan = z.object({ parts: z.array(z.string()), due: z.coerce.date() })
  function report(store, published = []) {
    const planner = setup(() => '{"parts":["a","b","c"],"due":"2030-01-01"}')
    const researcher = setup(({ messages }) => `on ${messages[0].content[0].text}`)
    const made = workflow({
      name: 'report',
      store,
      async run(flow, topic) {
        const plan = await flow.agent('plan', planner.agent, topic, { output: Plan })
        const notes = await Promise.all(
          plan.output.parts.map((part, i) => flow.agent(`research-${i}`, researcher.agent, part)),
        )
        if (!(await flow.wait('review', z.boolean()))) return 'Rejected.'
        const text = `${notes.join(', ')} by ${plan.output.due.getUTCFullYear()}`
        return flow.step('publish', () => published.push(text) && text, { recover: () => text })
      },
    })
    return {
      session: made.session('s'),
      made,
      requests: () => planner.model.requests.length + researcher.model.requests.length,
    }
  }
  const finish = async (session, { pending }) => session.resume({ answers: { [pending[0].id]: true } })

  it('pauses, and goes on in another process without paying again', async () => {
    const store = new MemoryStore()
    const paused = await report(store).session('Batteries', { requestId: 'r' })
    expect(paused.pending).toMatchObject([{ kind: 'answer', name: 'review', agent: 'report' }])
    const { session, requests } = report(remote(store))
    expect((await failure(session.resume({ answers: { [paused.pending[0].id]: 'yes' } }))).code).toBe(
      'invalid_decision',
    )
    const result = await finish(session, paused)
    expect([result.output, requests(), result.usage]).toEqual(['on a, on b, on c by 2030', 0, paused.usage])
    expect([await session('Batteries', { requestId: 'r' }), textIn(await collect(session.attach()))]).toEqual([
      result,
      result.text,
    ])
  })

  it('survives a crash at any entry', async () => {
    const store = new MemoryStore()
    const whole = report(store).session
    await finish(whole, await whole('Batteries'))
    const { entries } = await store.read('s')
    for (let count = 1; count < entries.length; count++) {
      const kept = entries.slice(0, count)
      const published = []
      const { session, requests } = report(await crashedCopy(store, 's', count), published)
      const resumed = await session.resume()
      expect((resumed.pending.length ? await finish(session, resumed) : resumed).output).toBe(
        'on a, on b, on c by 2030',
      )
      expect(published).toHaveLength(kept.some(({ type, safe }) => type === 'toolStarted' && !safe) ? 0 : 1)
      expect(requests()).toBe(4 - kept.filter(({ type }) => type === 'modelReplied').length)
    }
  })

  it('names a step that is used twice or whose input has changed, and takes a new one', async () => {
    const twice = workflow({
      name: 'w',
      run: (flow) => Promise.all(['a', 'a'].map((name) => flow.step(name, () => 1))),
    })
    expect(await failure(twice('x'))).toMatchObject({ code: 'step_conflict', message: expect.stringContaining('"a"') })

    const store = new MemoryStore()
    const charge = vi.fn()
    const deploy = (amount, extra) =>
      workflow({
        name: 'w',
        store,
        async run(flow) {
          if (extra) await flow.step('added', () => 1)
          await flow.step('charge', charge, { input: { amount } })
          return flow.step('ship', () => 'shipped', { needsApproval: true })
        },
      }).session('s')
    const decisions = approve(...(await deploy(5)('x')).pending)
    expect((await failure(deploy(6).resume(decisions))).message).toMatch(/"charge" has changed/)
    expect([(await deploy(5, true).resume()).output, charge.mock.calls.length]).toEqual(['shipped', 1])
  })

  it('throws at a step whose outcome is unknown, never runs it again, and goes on once recover knows', async () => {
    const pay = vi.fn(() => Promise.reject(ToolError.unknown('cut')))
    const recover = vi.fn()
    const made = workflow({ name: 'w', run: (flow) => flow.step('pay', pay, { recover }) })
    for (const call of [() => made('x'), () => made.resume()]) expect((await failure(call())).code).toBe('step_unknown')
    recover.mockReturnValue('paid')
    expect([(await made.resume()).output, pay.mock.calls.length]).toEqual(['paid', 1])
  })

  it('takes up a failed agent step where it stopped, and replays a failure that the code caught', async () => {
    const { agent, model } = setup([calls('t'), new ModelError('quota_exceeded', 'x'), 'Fine.'], {
      tools: [counting('t')],
    })
    const flaky = vi.fn(() => Promise.reject(new Error('no')))
    const made = workflow({
      name: 'w',
      run: async (flow) => [
        await flow.step('flaky', flaky, { readOnly: true }).catch(() => 'skipped'),
        (await flow.agent('a', agent, 'Go.')).text,
      ],
    })
    expect((await failure(made('x'))).code).toBe('step_failed')
    expect([(await made.resume()).output, flaky.mock.calls.length, model.requests.length]).toEqual([
      ['skipped', 'Fine.'],
      1,
      3,
    ])
  })

  it('holds its limits over all steps, and goes on when one is raised', async () => {
    const { agent, model } = setup(
      () => ({ text: 'x', usage: { inputTokens: 1e6 } }),
      {},
      { pricing: { input: 1, output: 1 } },
    )
    const run = async (flow) => {
      for (let i = 0; i < 6; i++) await flow.agent(`a${i}`, agent, 'Go.').catch(() => {})
      return 'all'
    }
    const made = workflow({ name: 'w', limits: { maxCostUsd: 2, maxSteps: 4 }, run })
    expect(await made('x')).toMatchObject({ stopReason: 'max_cost', costUsd: 2 })
    expect((await made.resume({ limits: { maxCostUsd: 10 } })).stopReason).toBe('max_steps')
    expect([(await made.resume({ limits: { maxSteps: 9 } })).output, model.requests.length]).toEqual(['all', 6])
  })

  it('bounds how many steps run at once, can be stopped, and resumes after that', async () => {
    let [now, most] = [0, 0]
    const started = gate()
    const hold = vi.fn(() => 'done').mockImplementationOnce(() => never(started.open()))
    const step = async () => {
      most = Math.max(most, ++now)
      await sleep(1)
      now--
    }
    const made = workflow({
      name: 'w',
      limits: { toolConcurrency: 3 },
      async run(flow) {
        await Promise.all(Array.from({ length: 12 }, (_, i) => flow.step(`s${i}`, step)))
        return flow.step('hold', hold, { readOnly: true })
      },
    })
    const running = made('x')
    await started.opened
    await made.stop()
    expect([most, (await running).stopReason, (await made.resume()).output]).toEqual([3, 'aborted', 'done'])
  })

  it('replays its side effects after a rewind only for the same input', async () => {
    const published = []
    const made = workflow({ name: 'w', run: (flow, topic) => flow.step('publish', () => published.push(topic)) })
    for (const topic of ['Paris', 'Paris', 'Rome']) await made.rewind({ before: (await made(topic)).runId })
    expect(published).toEqual(['Paris', 'Rome'])
  })

  it("throws a step's refusal instead of returning its message", async () => {
    const book = () => Promise.reject(ToolError.business('No rooms.'))
    const error = await failure(workflow({ name: 'w', run: (flow) => flow.step('book', book) })('x'))
    expect(error).toMatchObject({ code: 'step_failed', message: expect.stringContaining('No rooms.') })
  })

  it('streams its steps, and works in the background as a tool that waits', async () => {
    const run = async (flow) => `${await flow.step('one', () => 1)} ${await flow.wait('two', z.number())}`
    const made = workflow({ name: 'w', run })
    const events = await collect(made.session().stream('x'))
    expect(events.filter(({ type }) => type === 'toolEnd').map(({ call }) => call.name)).toEqual(['one'])

    const tools = [made.asTool({ name: 'count', description: 'Counts.', background: true })]
    const { agent, model } = setup([calls(['count', TASK]), 'Started.', 'Counted.'], { tools })
    const session = agent.session('s')
    await session('Go.')
    await vi.waitFor(async () => expect((await session.status()).pending).toHaveLength(1), 10_000)
    await session.resume({ answers: { [(await session.status()).pending[0].id]: 2 } })
    await vi.waitFor(() => expect(model.requests.at(-1).messages.at(-1).content[0].text).toMatch(/1 2$/), 10_000)
  })

  it('gives a race the same winner on every replay', async () => {
    const run = async (flow) => {
      const racing = [flow.step('slow', () => sleep(10).then(() => 'slow')), flow.step('quick', () => 'quick')]
      const winner = await Promise.race(racing)
      await flow.wait('go', z.boolean())
      return winner
    }
    const made = workflow({ name: 'w', run })
    expect((await finish(made, await made('x'))).output).toBe('quick')
  })

  it('checks its input before anything is stored, and serves as a tool that waits', async () => {
    const input = z.object({ usd: z.number().transform((usd) => usd * 100) })
    const made = workflow({
      name: 'w',
      input,
      run: (flow, { usd }) => flow.step('pay', () => usd, { needsApproval: true }),
    })
    expect([(await failure(made({ usd: 'x' }))).code, await made.history()]).toEqual(['invalid_input', []])
    const { agent } = setup(onRequest(['pay', { usd: 5 }]), {
      tools: [made.asTool({ name: 'pay', description: 'Pays.' })],
    })
    expect((await agent.resume(approve(...(await agent('Go.')).pending))).toolCalls[0].output).toBe(500)
  })
})

it('run middleware checks a steering message with the name and deps of the active agent', async () => {
  const [working, finish, seen] = [gate(), gate(), []]
  const run = ({ agent, deps }, next) => next(void seen.push([agent, deps]))
  const tools = [counting('work', () => finish.opened.then(working.open()))]
  const options = { name: 'billing', description: 'x', deps: 'ledger', tools, middleware: [{ run }] }
  const billing = setup(['Hello.', calls('work'), 'Done.'], options).agent
  const session = setup([calls('transfer_to_billing')], { name: 'triage', handoffs: [billing] }).agent.session('s')
  await session('Hi')
  void session('Work.')
  await working.opened
  await session('Faster.', { whenBusy: 'steer', onAccepted: () => finish.open() })
  expect(seen).toEqual(Array(3).fill(['billing', 'ledger']))
})
