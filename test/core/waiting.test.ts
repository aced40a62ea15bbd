import { Agent, MemoryStore, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import { approve, calls, counting, failure, onRequest, promptOf, resultsSeen, setup, statuses } from './helpers.js'

const askUser = tool({ name: 'ask', description: 'Asks.', input: z.object({}), answer: z.enum(['Blue', 'Red']) })
const refundTool = () => counting('refund', () => 'refunded', { needsApproval: true })

describe('a tool with an answer', () => {
  it('waits, refuses an invalid answer, and keeps the first valid one', async () => {
    const { agent, model } = setup([calls('ask'), 'Blue it is.'], { name: 'shop', tools: [askUser] })
    const { pending, stopReason } = await agent('Pick.')
    expect([stopReason, pending]).toMatchObject(['paused', [{ kind: 'answer', name: 'ask', input: {}, agent: 'shop' }]])
    expect(pending[0].answerSchema).toMatchObject({ enum: ['Blue', 'Red'] })
    const { id } = pending[0]
    for (const bad of [{ answers: { [id]: 'Green' } }, approve({ id }), { answers: { other: 'Blue' } }]) {
      expect((await failure(agent.resume(bad))).code).toBe('invalid_decision')
    }
    expect((await agent.status()).pending).toEqual(pending)

    const result = await agent.resume({ answers: { [id]: 'Blue' } })
    const again = await agent.resume({ answers: { [id]: 'Red' } })
    expect([result.text, again.toolCalls[0].output, resultsSeen(model)]).toEqual(['Blue it is.', 'Blue', ['Blue']])
  })

  it('runs its execute once, with the id under which it then waits', async () => {
    const sent = []
    const sign = tool({
      name: 'sign',
      description: 'Signs.',
      input: z.object({}),
      answer: z.object({ signed: z.boolean() }),
      needsApproval: true,
      execute: (_input, { callId }) => void sent.push(callId),
    })
    const { agent } = setup([calls('sign'), 'Signed.'], { tools: [sign] })
    const waiting = await agent.resume(approve(...(await agent('Go.')).pending))
    expect(waiting.pending).toMatchObject([{ id: sent[0], kind: 'answer' }])
    expect((await agent.resume(approve(...waiting.pending))).stopReason).toBe('paused')
    const result = await agent.resume({ answers: { [sent[0]]: { signed: true } } })
    expect([result.toolCalls[0].output, sent.length]).toEqual([{ signed: true }, 1])
  })

  it('passes the answer through tool middleware before it is stored', async () => {
    const store = new MemoryStore()
    const redact = async (request, next) => ({ ...(await next(request)), output: '[hidden]' })
    const session = setup([calls('ask'), 'Fine.'], {
      store,
      tools: [askUser],
      middleware: [{ tool: redact }],
    }).agent.session('s')
    await session.resume({ answers: { [(await session('Go.')).pending[0].id]: 'Red' } })
    const stored = (await store.read('s')).entries.filter(({ type }) => type !== 'waiting')
    expect(JSON.stringify(stored)).toMatch(/hidden/)
    expect(JSON.stringify(stored)).not.toMatch(/Red/)
  })

  it('can be declined', async () => {
    const { agent, model } = setup([calls('ask'), 'Never mind.'], { tools: [askUser] })
    const [{ id }] = (await agent('Go.')).pending
    expect(statuses(await agent.resume({ decisions: { [id]: { approved: false, reason: 'Private' } } }))).toEqual([
      'denied',
    ])
    expect(resultsSeen(model)[0]).toContain('Private')
  })
})

describe('a new turn', () => {
  it('decides nothing, and a later approval runs the call and lets the model report it', async () => {
    const refund = refundTool()
    const { agent, model } = setup([calls('refund'), 'You are welcome.', 'It is refunded.'], { tools: [refund] })
    const session = agent.session('s')
    const first = await session('Refund.')
    const thanks = await session('Thanks!')
    expect([thanks.stopReason, thanks.pending, refund.runs]).toEqual(['completed', first.pending, []])
    expect(resultsSeen(model)[0]).toMatch(/waits for approval of refund/)
    expect(await session.status()).toEqual({ state: 'paused', pending: first.pending })
    expect((await session.runs()).at(-1).pending).toEqual(first.pending)

    const done = await session.resume(approve(...first.pending))
    expect([done.runId, done.text, statuses(done), done.pending]).toEqual([first.runId, 'It is refunded.', ['ok'], []])
    expect(promptOf(model)).toMatch(/Thanks![\s\S]*You are welcome[\s\S]*refunded/)
    await session.resume(approve(...first.pending))
    expect([refund.runs.length, (await session.status()).state]).toEqual([1, 'idle'])
  })

  it('lets the model withdraw what waits, and offers that only then', async () => {
    const refund = refundTool()
    let id
    const script = [() => calls('refund'), () => calls(['withdraw_call', { id }]), () => 'Dropped.', () => 'Hello.']
    const { agent, model } = setup(() => script.shift()(), { tools: [refund] })
    const { pending } = await agent('Refund.')
    id = pending[0].id
    expect((await agent('Never mind.')).pending).toEqual([])
    expect(statuses(await agent.resume(approve(...pending)))).toEqual(['cancelled'])
    await agent('Hi.')
    expect([refund.runs, model.requests.map(({ tools }) => tools.length)]).toEqual([[], [1, 2, 2, 1]])
  })

  it('cannot put the same call up for approval a second time', async () => {
    const { agent } = setup(onRequest('refund'), { tools: [refundTool()] })
    const { pending } = await agent('Refund.')
    const again = await agent('Refund, I said.')
    expect([statuses(again), again.pending]).toEqual([['denied'], pending])
  })

  it('leaves waits of several turns to be decided in one call', async () => {
    const refund = refundTool()
    const { agent } = setup([calls(['refund', { n: 1 }]), calls(['refund', { n: 2 }]), 'One.', 'Two.'], {
      tools: [refund],
    })
    await agent('First.')
    const result = await agent.resume(approve(...(await agent('Second.')).pending))
    expect([result.text, refund.runs]).toEqual(['Two.', [{ n: 1 }, { n: 2 }]])
  })
})

describe('a decision', () => {
  it('binds to one call, also with a provider that reuses ids', async () => {
    const refund = refundTool()
    const script = ({ messages }) =>
      messages.at(-1).role === 'tool' ? 'Done.' : { toolCalls: [{ id: 'functions.refund:0', name: 'refund' }] }
    const session = setup(script, { tools: [refund] }).agent.session('s')
    const decisions = approve(...(await session('Five dollars.')).pending)
    await session.resume(decisions)
    await session.clear()
    await session('Five thousand dollars.')
    expect((await failure(session.resume(decisions))).code).toBe('invalid_decision')
    expect(refund.runs).toHaveLength(1)
  })

  it.each(['runStart', 'toolStart'])('outlasts an abort at %s', async (type) => {
    const refund = refundTool()
    const session = setup(onRequest('refund'), { tools: [refund] }).agent.session('s')
    const decisions = approve(...(await session('Go.')).pending)
    const stop = new AbortController()
    const unsubscribe = session.on(type, () => stop.abort())
    const aborted = await session.resume({ ...decisions, signal: stop.signal })
    unsubscribe()
    expect([aborted.stopReason, aborted.pending.length, refund.runs]).toEqual(['aborted', 1, []])
    expect([statuses(await session.resume()), refund.runs.length]).toEqual([['ok'], 1])
  })
})

describe('another agent on the same store', () => {
  const agentOf = (store, options) => new Agent({ model: new ScriptedModel(onRequest('refund')), store, ...options })

  it.each([
    [{ name: 'billing' }, { name: 'shipping' }],
    [{ name: 'billing' }, {}],
    [{ systemPrompt: 'You refund.' }, { systemPrompt: 'You ship.' }],
  ])('cannot go on with a run of %j as %j, and changes nothing', async (own, other) => {
    const store = new MemoryStore()
    const [mine, theirs] = [refundTool(), refundTool()]
    const owner = agentOf(store, { ...own, tools: [mine] }).session('s')
    const stranger = agentOf(store, { ...other, tools: [theirs, counting('ship')] }).session('s')
    const { pending } = await owner('Refund.')
    const before = await store.read('s')
    for (const options of [{}, approve(...pending)])
      expect((await failure(stranger.resume(options))).code).toBe('cannot_resume')
    expect(await store.read('s')).toEqual(before)
    await stranger('Hello.', { denyPending: true }).catch(() => {})
    await owner.resume(approve(...pending))
    expect([mine.runs.length, theirs.runs.length]).toEqual([1, 0])
  })

  it('takes a run over when told to, as after a rename', async () => {
    const store = new MemoryStore()
    const { pending } = await agentOf(store, { name: 'old', tools: [refundTool()] }).session('s')('Refund.')
    const renamed = agentOf(store, { name: 'new', tools: [refundTool()] }).session('s')
    expect(await renamed.resume({ ...approve(...pending), takeOver: true })).toMatchObject({
      agent: 'new',
      text: 'Done.',
    })
  })
})
