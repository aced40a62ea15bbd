import { MemoryStore, summarize, textOf, workflow } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test, vi } from 'vitest'
import { calls, counting, gate, setup } from './helpers.js'

const noting = (seen, label) => ({
  model(request, next) {
    seen.push(`${label} model ${request.agent}`)
    return next()
  },
  tool(request, next) {
    seen.push(`${label} tool ${request.name}`)
    return next()
  },
})

test("an interceptor goes around and inside the agent's middleware, for one session object only", async () => {
  const seen = []
  const { agent } = setup(['One.', 'Two.'], { name: 'a', middleware: [noting(seen, 'own')] })
  await agent.session('s', { interceptor: { outer: noting(seen, 'outer'), inner: noting(seen, 'inner') } })('Hi')
  await agent.session('s')('Again')
  expect(seen).toEqual(['outer model a', 'own model a', 'inner model a', 'own model a'])
})

test('it reaches handoffs, workflows, sub-agents and background work', async () => {
  const seen = []
  const deep = setup([calls('dig'), 'Dug.'], { name: 'deep', tools: [counting('dig')] }).agent
  const flow = workflow({ name: 'flow', run: async (flow) => (await flow.agent('ask', deep, 'Dig')).text })
  const later = setup([calls('sweep'), 'Swept.'], { name: 'later', tools: [counting('sweep')] }).agent
  const tools = [
    flow.asTool({ name: 'run_flow', description: 'Runs.' }),
    later.asTool({ name: 'start', description: 'Starts.', background: true }),
  ]
  const script = [calls(['run_flow', { input: 'Go' }], ['start', { input: 'Go' }]), 'Started.', 'Done.']
  const billing = setup(script, { name: 'billing', tools }).agent
  const { agent } = setup([calls('transfer_to_billing')], { name: 'triage', handoffs: [billing] })
  const session = agent.session('s', { interceptor: { inner: noting(seen, 'inner') } })
  await session('Hi')
  await vi.waitFor(async () => expect(await session.background()).toEqual([]), 20_000)
  const expected = ['model triage', 'model billing', 'model deep', 'model later', 'tool ask', 'tool dig', 'tool sweep']
  expect(seen).toEqual(expect.arrayContaining(expected.map((one) => `inner ${one}`)))
})

test('its summaryModel answers in place of the model of a summary', async () => {
  const [own, summaryModel] = [new ScriptedModel([]), new ScriptedModel(() => 'A summary.')]
  const { agent } = setup(() => 'word '.repeat(300), { context: summarize({ model: own, maxTokens: 1_500 }) })
  const session = agent.session('s', { interceptor: { summaryModel } })
  for (let turn = 0; turn < 8; turn++) await session(`Question ${turn}`)
  expect(own.requests).toEqual([])
  expect(summaryModel.requests.length).toBeGreaterThan(0)
})

test('a session with a store of its own leaves nothing in the store of the agent', async () => {
  const { agent } = setup(['Hello.'], { store: new MemoryStore() })
  const store = new MemoryStore()
  await agent.session('s', { store })('Hi')
  expect([await store.list(), await agent.store.list()]).toEqual([['s'], []])
})

test('a round has fingerprints where the prompt or the tools that were sent have changed', async () => {
  const [a, b] = [counting('a'), counting('b')]
  const fingerprints = async (options) => {
    const { agent } = setup([calls('a'), calls(['a', { n: 1 }]), 'Done.'], { systemPrompt: 'Hi.', ...options })
    await agent.session('s')('Hi')
    return (await agent.session('s').runs())[0].rounds.map((round) => round.fingerprints)
  }
  const [first, ...rest] = await fingerprints({ tools: [a, b] })
  expect(rest).toEqual([undefined, undefined])
  expect((await fingerprints({ tools: [b, a] }))[0]).toEqual(first)

  const [described] = await fingerprints({ tools: [a, { ...b, description: 'Other.' }] })
  expect([described.prompt === first.prompt, described.tools === first.tools]).toEqual([true, false])
  const model = (request, next) => next(request.round === 3 ? { ...request, system: 'Finish.' } : request)
  const [, , last] = await fingerprints({ tools: [a, b], middleware: [{ model }] })
  expect([last.prompt === first.prompt, last.tools === first.tools]).toEqual([false, true])
})

test('records say what a call waited for and whom it handed off to, and events how deep they are', async () => {
  const pay = counting('pay', undefined, { needsApproval: true })
  const billing = setup([calls('pay'), 'Paid.'], { name: 'billing', tools: [pay] }).agent
  const { agent } = setup([calls('transfer_to_billing')], { name: 'triage', handoffs: [billing] })
  const flow = workflow({ name: 'flow', run: async (flow, input) => (await flow.agent('ask', agent, input)).text })
  const depths = []
  flow.on('toolEnd', ({ call, depth }) => depths.push([call.name, depth]))
  const { pending } = await flow('Pay')
  const result = await flow.resume({ decisions: { [pending[0].id]: { approved: true } } })
  expect(result.input).toBe('Pay')
  expect(result.toolCalls[0].subRuns[0].toolCalls).toMatchObject([
    { handoff: 'billing' },
    { waitedFor: 'approval', approved: true },
  ])
  expect(depths).toEqual([
    ['transfer_to_billing', 1],
    ['pay', 1],
    ['ask', undefined],
  ])
})

test('its run hook checks a steering message too', async () => {
  const [started, release] = [gate(), gate()]
  const slow = counting('slow', () => {
    started.open()
    return release.opened
  })
  const { agent, model } = setup([calls('slow'), 'Done.'], { tools: [slow] })
  const run = (request, next) => (textOf(request.input).includes('hunter2') ? { text: 'No passwords.' } : next())
  const session = agent.session('s', { interceptor: { outer: { run } } })
  const turn = session('Go.')
  await started.opened
  const refused = await session('It is hunter2.', { whenBusy: 'steer', onAccepted: release.open })
  release.open()
  await turn
  expect([refused.text, JSON.stringify(model.requests).includes('hunter2')]).toEqual(['No passwords.', false])
})
