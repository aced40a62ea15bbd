// Whatever user code kills its process every time, a session must come out of it, with no side effect made twice.
import { Agent, ToolError, textOf, workflow } from 'loopwright'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import { counting, failure, never, sleep } from './helpers.js'
import { hello, listening, machine, modelFor, payer, sweep } from './machine.js'

const fatalSchema = (die) => z.object({}).refine(() => die() ?? true)

const KILLERS = {
  needsApproval: (host) => payer(host, { needsApproval: host.die }),
  'an input schema': (host) => payer(host, { input: fatalSchema(host.die) }),
  'an input schema, once its tool has crashed': (host) =>
    payer(host, { execute: host.die, recover() {}, input: fatalSchema(() => void (host.world.crashes && host.die())) }),
  'toModel, also after recover': (host) => payer(host, { toModel: host.die, recover: () => 'found' }),
  'a tool hook': (host) =>
    payer(host, {}, { middleware: [{ tool: (call, next) => (call.name === 'check' && host.die()) || next(call) }] }),
  'a model hook': (host) =>
    payer(host, {}, { middleware: [{ model: (call, next) => (call.round === 2 && host.die()) || next(call) }] }),
  'a run hook': (host) =>
    payer(
      host,
      { execute: host.die },
      { middleware: [{ run: (run, next) => (run.resumed && host.die()) || next(run) }] },
    ),
  'a listener': (host) => listening(payer(host), 'toolEnd', ({ call }) => call.name === 'check' && host.die()),
  "a workflow's body": ({ store, die, pay }) =>
    workflow({
      name: 'payer',
      store,
      async run(flow, input) {
        if (input !== 'Pay') return
        await flow.step('pay', pay)
        await flow.step('check', () => sleep(1))
        die()
      },
    }),
  "a workflow's body, beside a step": ({ store, die, pay, world }) =>
    workflow({
      name: 'payer',
      store,
      async run(flow, input) {
        if (input !== 'Pay') return
        if (world.crashes) die()
        await flow.step('pay', () => pay() ?? die())
      },
    }),
  'a step that recover always cancels': ({ store, die, pay }) =>
    workflow({
      name: 'payer',
      store,
      async run(flow, input) {
        if (input !== 'Pay') return
        await flow.step('pay', pay)
        await flow.step('check', die, { recover: () => Promise.reject(ToolError.cancelled('Not made.')) })
      },
    }),
}

describe.each(Object.keys(KILLERS))('%s', (name) => {
  test.each([sweep, hello])('does not kill every process: %o', async (call) => {
    const { world, attempt, untilItLives } = machine(KILLERS[name])
    await attempt((session) => session('Pay'))
    expect(world.crashes).toBe(1)
    await untilItLives(call)
    expect(await untilItLives(hello)).toMatchObject({ stopReason: 'completed' })
    expect([world.payments, (await world.shared.status('s')).state]).toEqual([1, 'idle'])
  })
})

const childOf = (options) => new Agent({ name: 'child', model: modelFor('check'), ...options })

test.each([
  ['needsApproval', (die) => childOf({ tools: [counting('check', undefined, { needsApproval: die })] })],
  ['system prompt', (die) => childOf({ systemPrompt: die })],
  ['run hook', (die) => childOf({ middleware: [{ run: (run, next) => die() ?? next(run) }] })],
])('a background sub-agent whose %s kills the process reports that it failed', async (_, childWith) => {
  const { world, attempt, untilItLives } = machine(({ store, die }) => {
    const tools = [childWith(die).asTool({ name: 'later', description: 'x', background: true })]
    return new Agent({ name: 'lead', model: modelFor(['later', { input: 'Pay' }]), store, tools })
  })
  await attempt((session) => session('Pay'))
  await untilItLives(sweep)
  const history = await untilItLives((session) => session.history())
  expect(history.filter(({ content }) => /stopped early \(failed\)/.test(textOf(content)))).toHaveLength(1)
  expect((await world.shared.sessions({ state: 'interrupted' })).sessions).toEqual([])
})

test('a message in the inbox that kills the process becomes a failed turn', async () => {
  const { world, untilItLives } = machine((host) =>
    listening(payer(host), '*', ({ input }) => input && textOf(input) === 'Fatal' && host.die()),
  )
  const body = { input: [{ type: 'text', text: 'Fatal' }], request: { id: 'm', fingerprint: '' } }
  await world.shared.send('s', { id: 'm', type: 'message', body })
  expect(await untilItLives(hello)).toMatchObject({ stopReason: 'completed' })
  expect(await untilItLives((session) => session.turn('m'))).toMatchObject({
    result: { error: { code: 'crash_loop' } },
  })
})

test('a run that was ended for its crashes can be resumed once the code is fixed', async () => {
  const { world, attempt, untilItLives } = machine((host) =>
    payer(host, { needsApproval: () => (host.world.isFixed ? false : host.die()) }),
  )
  await attempt((session) => session('Pay'))
  expect(await untilItLives(sweep)).toMatchObject({ code: 'crash_loop' })
  expect(world.crashes).toBe(6)
  world.isFixed = true
  expect(await untilItLives((session) => session.resume())).toMatchObject({ stopReason: 'completed' })
  expect(world.payments).toBe(1)
})

test('neither refused calls nor crashes with progress between them end a run', async () => {
  const { attempt, untilItLives } = machine(({ store, die, world }) =>
    workflow({
      name: 'payer',
      store,
      middleware: [{ run: (run, next) => (run.deps === 'stranger' ? Promise.reject(new Error('No.')) : next(run)) }],
      async run(flow) {
        for (let index = 0; index < 10; index++)
          await flow.step(`${index}`, () => void (world.crashes === index && die()), { readOnly: true })
      },
    }),
  )
  await attempt((session) => session('Pay'))
  for (let tries = 0; tries < 10; tries++) await attempt((session) => failure(session.resume({ deps: 'stranger' })))
  expect(await untilItLives(sweep)).toMatchObject({ stopReason: 'completed' })
})

test.each(['needsApproval', 'a tool hook'])(
  'a reply is not paid for again after a crash while %s is slow',
  async (slow) => {
    const model = modelFor('check')
    const { attempt } = machine((host) => {
      const decide = () =>
        sleep(150)
          .then(() => sleep(1))
          .then(host.die)
          .then(never)
      return slow === 'needsApproval'
        ? payer(host, { needsApproval: decide }, { model })
        : payer(host, {}, { model, middleware: [{ tool: decide }] })
    })
    await attempt((session) => session('Pay'))
    await attempt(sweep)
    expect(model.requests).toHaveLength(1)
  },
)
