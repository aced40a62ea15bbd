import { ModelError, textOf, workflow } from 'loopwright'
import { describe, expect, it, vi } from 'vitest'
import { z } from 'zod'
import { approve, calls, counting, failure, gate, never, onRequest, promptOf, setup, statuses } from './helpers.js'

describe('a run that a fork has copied', () => {
  it('continues only in the original after a failure', async () => {
    const pay = counting('pay')
    const down = new ModelError('quota_exceeded', 'Out of credit.')
    const session = setup([down, calls('pay'), 'Paid.', calls('pay'), 'Paid.'], { tools: [pay] }).agent.session('s')
    await failure(session('Pay.', { requestId: 'r' }))
    const copy = await session.fork('copy')
    await Promise.allSettled([copy.resume(), copy('Pay.', { requestId: 'r' })])
    expect(pay.runs.length).toBe(0)
    expect([(await session.resume()).text, pay.runs.length]).toEqual(['Paid.', 1])
  })

  it('takes the answer to an interrupted call only in the original', async () => {
    let id = ''
    const send = (_input, { callId }) => {
      id = callId
      return never()
    }
    const [sign, publish] = [counting('sign', send, { answer: z.string(), timeoutMs: 1 }), counting('publish')]
    const run = async (flow) => [await flow.tool('sign', sign, {}), await flow.tool('publish', publish, {})]
    const session = workflow({ name: 'w', run }).session('s')
    await failure(session('Go.'))
    const refusal = await failure((await session.fork('copy')).resume({ answers: { [id]: 'Ada' } }))
    await session.resume({ answers: { [id]: 'Ada' } })
    expect([refusal.code, publish.runs.length]).toEqual(['invalid_decision', 1])
  })

  it('continues only in the original after a limit', async () => {
    const pay = counting('pay')
    const script = [calls('pay'), calls('pay'), 'Paid.']
    const session = setup(script, { tools: [pay], limits: { maxRounds: 1 } }).agent.session('s')
    await session('Pay.')
    const raised = { limits: { maxRounds: 5 } }
    expect([(await (await session.fork('copy')).resume(raised)).stopReason, pay.runs.length]).toEqual(['max_rounds', 0])
    expect([(await session.resume(raised)).text, pay.runs.length]).toEqual(['Paid.', 1])
  })

  it.each(['an agent', 'a sub-agent'])('does not look up a call that %s is still running', async (kind) => {
    const [started, finish] = [gate(), gate()]
    const recover = vi.fn()
    const execute = () => {
      started.open()
      return finish.opened
    }
    const pay = counting('pay', execute, { recover })
    const clerk = setup(onRequest('pay'), { tools: [pay] }).agent.asTool({ name: 'clerk', description: 'x' })
    const first = kind === 'an agent' ? calls('pay') : calls(['clerk', { input: 'Pay.' }])
    const session = setup([first, 'Hello.', 'Paid.'], { tools: [pay, clerk] }).agent.session('s')
    const turn = session('Pay.')
    await started.opened
    const copy = await session.fork('copy')
    await copy('Hello?')
    finish.open()
    expect([statuses(await turn), statuses((await copy.runs())[0])]).toEqual([['ok'], ['unknown']])
    expect([recover.mock.calls.length, pay.runs.length]).toEqual([0, 1])
  })

  it("tells the fork's model that a pending call may still run in the original", async () => {
    const pay = counting('pay', undefined, { needsApproval: true })
    const { agent, model } = setup([calls('pay'), 'Hello.'], { tools: [pay] })
    await agent('Pay.')
    await (await agent.fork('copy'))('Hello?')
    expect(promptOf(model)).toContain('may still run')
  })
})

describe('the messages that a conversation starts from', () => {
  const messages = [
    { role: 'user', content: 'I am Ada.' },
    { role: 'assistant', content: 'Hello, Ada.' },
  ] as const
  const textsIn = async (session) => (await session.history()).map(({ content }) => textOf(content))

  it('are in a fork that is made before the first turn, once', async () => {
    const { agent, model } = setup(() => 'Ada.')
    const copy = await agent.session('s', { messages }).fork('copy')
    expect(await textsIn(copy)).toEqual(['I am Ada.', 'Hello, Ada.'])
    expect(await textsIn(await copy.fork('second'))).toEqual(await textsIn(copy))
    await agent.session('copy', { messages })('Who am I?')
    expect(promptOf(model)).toBe('I am Ada.\nHello, Ada.\nWho am I?')
  })

  it('are in a fork of the part before the first turn, once', async () => {
    const { agent } = setup(() => 'Ada.')
    const session = agent.session('s', { messages })
    const copy = await session.fork('copy', { before: (await session('Who am I?')).runId })
    expect(await textsIn(copy)).toEqual(['I am Ada.', 'Hello, Ada.'])
    await agent.session('copy', { messages })('And now?')
    expect(await textsIn(copy)).toEqual(['I am Ada.', 'Hello, Ada.', 'And now?', 'Ada.'])
  })
})

describe('a rewind that takes out the latest reply of an earlier run', () => {
  it('asks mayCancel about the calls that wait in that reply', async () => {
    const tools = ['quote', 'refund'].map((name) => counting(name, undefined, { needsApproval: true }))
    const { agent } = setup([calls('quote'), 'Hello.', calls('refund')], { tools })
    const { pending } = await agent('Refund.')
    const { runId: before } = await agent('Hello?')
    await agent.resume(approve(...pending))
    expect((await failure(agent.rewind({ before, mayCancel: () => false }))).code).toBe('invalid_decision')
    expect((await agent.status()).pending).toMatchObject([{ name: 'refund' }])
  })
})
