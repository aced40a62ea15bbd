import { Agent, budget, MemoryStore, type Middleware, textOf, toolSearch, workflow } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'
import { approve, calls, collect, counting, textIn } from './helpers.js'

const noRefunds: Middleware = {
  tool: (request, next) =>
    request.name === 'refund' ? { status: 'denied', error: { kind: 'denied', message: 'No.' } } : next(),
}
const redact: Middleware = {
  async tool(_request, next) {
    const response = await next()
    return response.output === 'card 4242' ? { status: 'ok', output: 'card [hidden]' } : response
  },
}
const noPromises: Middleware = {
  async model(request, next) {
    const response = await next({ ...request, emit() {} })
    return /guarantee/.test(textOf(response.content)) ? { content: [{ type: 'text', text: 'No promise.' }] } : response
  },
}
function watcher(more = {}) {
  const seen = []
  const note = (kind) => (request, next) => {
    seen.push(`${kind} ${request.agent}`)
    return next()
  }
  return { seen, middleware: { model: note('model'), tool: note('tool'), ...more } }
}

const billingWith = (tool, options = {}) =>
  new Agent({
    name: 'billing',
    model: new ScriptedModel([calls(tool.name), 'I guarantee it.', 'I guarantee it.']),
    tools: [tool],
    ...options,
  })
const asTool = (agent, options = {}) => agent.asTool({ name: 'ask', description: 'Asks.', ...options })
const asking = () =>
  new ScriptedModel(({ messages }) =>
    messages.some(({ name }) => name === 'ask') ? 'Done.' : calls(['ask', { input: 'Go.' }]),
  )

const TEAMS = {
  handoff: (billing, options) =>
    new Agent({
      name: 'lead',
      model: new ScriptedModel([calls('transfer_to_billing')]),
      handoffs: [billing],
      ...options,
    }),
  'sub-agent': (billing, options) => new Agent({ name: 'lead', model: asking(), tools: [asTool(billing)], ...options }),
  'sub-agent of a sub-agent': (billing, options) => TEAMS['sub-agent'](TEAMS['sub-agent'](billing, {}), options),
  'sub-agent after a handoff': (billing, options) =>
    TEAMS.handoff(TEAMS['sub-agent'](billing, { name: 'billing' }), options),
  'handoff in a sub-agent': (billing, options) => TEAMS['sub-agent'](TEAMS.handoff(billing, {}), options),
  'background sub-agent': (billing, options) =>
    new Agent({
      name: 'lead',
      model: new ScriptedModel([calls(['ask', { input: 'Go.' }]), 'Started.', 'Done.']),
      tools: [asTool(billing, { background: true })],
      ...options,
    }),
  workflow: (billing, options) =>
    workflow({ name: 'lead', run: async (flow) => (await flow.agent('ask', billing, 'Go.')).text, ...options }),
}

async function settled(session) {
  await expect.poll(() => session.background()).toEqual([])
  await expect.poll(async () => (await session.status()).state).toBe('idle')
}

describe.each(Object.entries(TEAMS))('with a %s', (_name, team) => {
  test("the owner's tool hook can deny a call", async () => {
    const refund = counting('refund')
    const billing = billingWith(refund)
    const session = team(billing, { middleware: [noRefunds] }).session('s')
    await session('Refund me.')
    await settled(session)
    expect(refund.runs).toEqual([])
  })

  test('what it redacts reaches no store, also after an approval', async () => {
    const store = new MemoryStore()
    const lookup = counting('lookup', () => 'card 4242', { needsApproval: true })
    const session = team(billingWith(lookup), { store, middleware: [redact] }).session('s')
    await session('Look it up.')
    await expect.poll(async () => (await session.status()).pending.length).toBe(1)
    await session.resume(approve(...(await session.status()).pending))
    await settled(session)
    const stored = JSON.stringify(await Promise.all((await store.list()).map((id) => store.read(id))))
    expect([stored.includes('card [hidden]'), stored.includes('card 4242')]).toEqual([true, false])
  })

  test("the owner's budget counts its model calls", async () => {
    const limit = budget({ maxTokens: 1e9 })
    const session = team(billingWith(counting('lookup')), { middleware: [limit] }).session('s')
    await session('Go.')
    await settled(session)
    const used = (await session.runs()).reduce((sum, { usage }) => sum + usage.inputTokens + usage.outputTokens, 0)
    expect(limit.spent.tokens).toBe(used)
  })
})

test("the owner's model hook filters the answers of the agent that it handed off to, in later turns too", async () => {
  const lead = TEAMS.handoff(billingWith(counting('lookup')), { middleware: [noPromises] })
  expect(textIn(await collect(lead.stream('Today?')))).toBe('No promise.')
  expect(textIn(await collect(lead.stream('Tomorrow?')))).toBe('No promise.')
  expect(JSON.stringify(await lead.history())).not.toContain('guarantee')
})

test.each([
  ['handoff', undefined, ['model billing', 'tool billing', 'model billing']],
  ['handoff', false, []],
  ['sub-agent', undefined, ['tool billing']],
  ['sub-agent', true, ['model billing', 'tool billing', 'model billing']],
  ['sub-agent', false, []],
  ['workflow', undefined, ['model billing', 'tool billing', 'model billing']],
])('with a %s and inherit: %s, the hooks see %j', async (team, inherit, expected) => {
  const { seen, middleware } = watcher({ inherit })
  await TEAMS[team](billingWith(counting('lookup')), { middleware: [middleware] })('Go.')
  expect(seen.filter((line) => line.endsWith('billing'))).toEqual(expected)
})

test.each(['handoff', 'sub-agent'])('middleware that both agents of a %s have runs once', async (team) => {
  const { seen, middleware } = watcher()
  const options = { middleware: [middleware] }
  await TEAMS[team](billingWith(counting('lookup'), options), options)('Go.')
  expect(seen.filter((line) => line.endsWith('billing'))).toEqual(['model billing', 'tool billing', 'model billing'])
})

test('a model hook that presents tools of its own stays with their agent', async () => {
  const { seen, middleware } = watcher({ tools: [counting('note')] })
  const search = toolSearch({ tools: [counting('lookup')] })
  const lookup = counting('lookup')
  await TEAMS.handoff(billingWith(lookup), { middleware: [search, middleware] })('Go.')
  expect([lookup.runs.length, seen.filter((line) => line.endsWith('billing'))]).toEqual([1, ['tool billing']])
})
