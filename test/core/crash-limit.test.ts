// The limit on crashes must stop what kills its process, and cost nothing else.
import { Agent, textOf, workflow } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'
import { approve, calls, counting, never, sleep } from './helpers.js'
import { hello, listening, machine, modelFor, payer, sweep } from './machine.js'

describe('the call that ends a run for its crashes', () => {
  async function atTheLimit() {
    const { world, attempt } = machine(({ store, die, pay }) => {
      const model = new ScriptedModel(({ messages }) => {
        const text = textOf(messages.at(-1).content)
        if (text === 'Fatal') die()
        return text === 'Pay' ? calls('pay') : `Heard ${text}`
      })
      return new Agent({ name: 'payer', model, store, tools: [counting('pay', pay, { needsApproval: true })] })
    })
    await attempt((session) => session('Hi', { requestId: 'first' }))
    const { outcome } = await attempt((session) => session('Pay'))
    await attempt((session) => session('Fatal', { requestId: 'fatal' }))
    while (world.crashes < 6) await attempt(sweep)
    return { world, attempt, pending: outcome.pending }
  }

  test.each([
    ['a repeated request', (session) => session('Hi', { requestId: 'first' })],
    ['a resume', (session) => session.resume({ requestId: 'first' })],
  ])("gives %s for another run that run's result", async (_, call) => {
    const { attempt } = await atTheLimit()
    expect(await attempt(call)).toMatchObject({ outcome: { text: 'Heard Hi' } })
  })

  test('carries out a decision for another run', async () => {
    const { world, attempt, pending } = await atTheLimit()
    const { outcome } = await attempt((session) => session.resume(approve(...pending)))
    expect([outcome.stopReason, world.payments]).toEqual(['completed', 1])
  })

  test('throws if it repeats the request of that run', async () => {
    const { attempt } = await atTheLimit()
    const retry = (session) => session('Fatal', { requestId: 'fatal' })
    expect(await attempt(retry)).toMatchObject({ outcome: { code: 'crash_loop' } })
  })
})

test.each(['body', 'recover'])('a workflow whose fatal %s was fixed looks up its unknown step again', async (part) => {
  const { world, attempt, untilItLives } = machine(({ store, die, pay, world }) =>
    workflow({
      name: 'payer',
      store,
      async run(flow) {
        const dieIn = (where) => where === part && world.isBroken && die()
        dieIn('body')
        return flow.step('pay', () => pay() ?? die(), {
          recover: () => dieIn('recover') || (world.isBroken !== undefined && 'paid'),
        })
      },
    }),
  )
  const resume = (session) => session.resume()
  await attempt((session) => session('Pay'))
  expect(await untilItLives(resume)).toMatchObject({ code: 'step_unknown' })
  world.isBroken = true
  await attempt(resume)
  expect(await untilItLives(sweep)).toMatchObject({ result: { stopReason: 'failed' } })
  world.isBroken = false
  expect(await untilItLives(resume)).toMatchObject({ output: 'paid' })
  expect(world.payments).toBe(1)
})

test('a slow hook that dies on what recover found does not kill every later turn', async () => {
  const { world, attempt, untilItLives } = machine((host) => {
    const slowlyDie = () => sleep(150).then(host.die).then(never)
    const middleware = [{ tool: (call, next) => (host.world.isFound ? slowlyDie() : next(call)) }]
    return payer(host, { execute: host.die, recover: () => host.world.isFound }, { middleware })
  })
  await attempt((session) => session('Pay'))
  await attempt(hello)
  world.isFound = true
  expect(await untilItLives(hello)).toMatchObject({ stopReason: 'completed' })
})

const later = (options) =>
  new Agent({ name: 'child', model: new ScriptedModel(() => sleep(20).then(() => 'Fatal')), ...options }).asTool({
    name: 'later',
    description: 'x',
    background: true,
  })
const lead = (store, options) =>
  new Agent({ name: 'lead', model: modelFor(['later', { input: 'Pay' }]), store, tools: [later({})], ...options })
const reportsIn = (history) => history.filter(({ content }) => /^The background task/.test(textOf(content)))
const diesOn = (pattern, die, input) => void (pattern.test(textOf(input)) && die())

describe.each([
  [
    'a run hook, on its result',
    ({ store, die }) =>
      lead(store, { middleware: [{ run: (run, next) => diesOn(/Fatal/, die, run.input) ?? next(run) }] }),
  ],
  [
    'a listener, on any report',
    ({ store, die }) => listening(lead(store, {}), '*', ({ input = [] }) => diesOn(/^The background/, die, input)),
  ],
])('a report that kills the process in %s', (_, ownerIn) => {
  test.each([sweep, hello])('does not kill every process: %o', async (call) => {
    const { world, attempt, untilItLives } = machine(ownerIn)
    await attempt((session) => session('Pay'))
    expect(world.crashes).toBe(1)
    for (const each of [call, call, hello]) await untilItLives(each)
    expect(reportsIn(await untilItLives((session) => session.history()))).toHaveLength(1)
    expect((await world.shared.sessions({ state: 'interrupted' })).sessions).toEqual([])
  })
})

test('a sweep that fails still finds a background task that has yet to report', async () => {
  const { world, attempt, untilItLives } = machine(({ store, die, world }) =>
    lead(store, {
      middleware: [{ run: (run, next) => (world.crashes ? undefined : diesOn(/Fatal/, die, run.input)) ?? next(run) }],
    }),
  )
  await attempt((session) => session('Pay'))
  const lease = await world.shared.open('s')
  const refused = await attempt((session) => session.resume({ onlyInterrupted: true, whenBusy: 'reject' }))
  expect(refused.outcome.code).toBe('conversation_busy')
  await lease.release()
  expect(await untilItLives((session) => session.status())).toMatchObject({ state: 'interrupted' })
})

describe("another agent's sweep", () => {
  test('leaves a message in the inbox to the agent that it was sent to', async () => {
    const { world, attempt, untilItLives } = machine((host) => payer(host))
    await attempt(hello)
    const body = { input: [{ type: 'text', text: 'Pay' }], request: { id: 'm', fingerprint: '' } }
    await world.shared.send('s', { id: 'm', type: 'message', body })
    const other = workflow({ name: 'other', store: world.shared, run: () => 'Ran.' })
    await expect(sweep(other.session('s'))).rejects.toMatchObject({ code: 'cannot_resume' })
    expect(await untilItLives(sweep)).toMatchObject({ agent: 'payer', requestId: 'm' })
  })

  test('leaves a background task to the agent that started it', async () => {
    const { world, attempt, untilItLives } = machine(({ store, die, world }) => {
      const model = new ScriptedModel(() => sleep(20).then(() => (world.crashes ? undefined : die()) ?? 'Found.'))
      return lead(store, { tools: [later({ model })] })
    })
    await attempt((session) => session('Pay'))
    await attempt(() => sweep(lead(world.shared, { name: 'other' }).session('s')))
    await untilItLives(sweep)
    const runs = await untilItLives((session) => session.runs())
    expect(runs.map(({ agent }) => agent)).toEqual(['lead', 'lead'])
  })
})

test('a sweep that resumes all sessions at once fails only the run that kills the process', async () => {
  const { world, attempt, untilItLives } = machine(({ store, die }) => {
    const model = new ScriptedModel(({ messages }) => {
      const text = textOf(messages.at(-1).content)
      if (text === 'Fatal') return sleep(5).then(die).then(never)
      return text === 'Look' ? calls('look') : sleep(60).then(() => `Heard ${text}`)
    })
    const tools = [counting('look', () => sleep(60).then(() => 'it'), { readOnly: true })]
    const agent = new Agent({ name: 'a', model, store, tools })
    return { session: () => agent }
  })
  const inputs = ['Hi', 'Look', 'Fatal', 'Hey']
  await attempt((agent) => Promise.all(inputs.map((input) => agent.session(input)(input))))
  const outcomes = await untilItLives((agent) =>
    Promise.all(
      inputs.map((input) =>
        sweep(agent.session(input)).then(
          ({ text }) => text,
          ({ code }) => code,
        ),
      ),
    ),
  )
  expect([outcomes, world.crashes]).toEqual([['Heard Hi', 'Heard it', 'crash_loop', 'Heard Hey'], 6])
})
