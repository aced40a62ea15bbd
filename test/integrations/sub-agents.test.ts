import { Agent, MemoryStore, ModelError, ToolError, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test, vi } from 'vitest'
import { z } from 'zod'
import { callOnce, calls, untilAborted } from './support/calls.js'

const pricing = { input: 1e6, output: 1e6 }
const usage = { inputTokens: 90, outputTokens: 10 }
const TASK = { input: 'Do it.' }
const work = (execute, more = {}) => tool({ name: 'work', description: 'Works.', input: {}, execute, ...more })
const asTool = (script, options = {}) =>
  new Agent({ model: new ScriptedModel(script, { pricing }), ...options }).asTool({ name: 'ask', description: 'Asks.' })

test('deps flow down; records, usage and cost flow up, also out of the store', async () => {
  const ask = asTool(
    [
      { ...calls('work'), usage },
      { text: 'Found.', usage },
    ],
    { name: 'inner', tools: [work((_, { deps }) => deps.user)] },
  )
  const model = new ScriptedModel(
    [
      { ...calls('ask', TASK), usage },
      { text: 'Done.', usage },
    ],
    { pricing },
  )
  const store = new MemoryStore()
  const result = await new Agent({ model, tools: [ask], store }).session('s')('Go.', { deps: { user: 'ada' } })
  expect(result).toMatchObject({ usage: { inputTokens: 360, outputTokens: 40 }, costUsd: 400 })
  expect(result.toolCalls).toMatchObject([
    { output: 'Found.', subRuns: [{ agent: 'inner', costUsd: 200, toolCalls: [{ output: 'ada' }] }] },
  ])
  expect(await new Agent({ model, store }).session('s').runs()).toEqual([result])
})

test('its tool events carry parentCallId, and its text cannot pass for the answer', async () => {
  const { events, call } = await callOnce([asTool([calls('work'), 'Inner.'], { tools: [work(() => 1)] })], 'ask', TASK)
  const of = (type) => events.filter((event) => event.type === type)
  expect(of('textDelta').map(({ text }) => text)).toEqual(['Done.'])
  expect(of('runEnd')).toHaveLength(1)
  expect(of('toolEnd').map((event) => [event.call.name, event.parentCallId])).toEqual([
    ['work', call.id],
    ['ask', undefined],
  ])
  expect(of('subAgent').map(({ event }) => event.text)).toContain('Inner.')
})

test('parallel calls are fresh conversations, with typed answers, and outlast the tool timeout', async () => {
  const script = async ({ messages }) => {
    await new Promise((resolve) => setTimeout(resolve, 30))
    return JSON.stringify({ seen: messages.map(({ content }) => content[0].text) })
  }
  const tools = [asTool(script, { output: z.object({ seen: z.array(z.string()) }) })]
  const model = new ScriptedModel([
    { toolCalls: ['a', 'b'].map((input) => ({ name: 'ask', input: { input } })) },
    'Done.',
  ])
  const { toolCalls } = await new Agent({ model, tools, limits: { toolTimeoutMs: 1 } })('Go.')
  expect(toolCalls.map(({ output }) => output)).toEqual([{ seen: ['a'] }, { seen: ['b'] }])
})

test('an abort reaches its tools, and both runs are recorded as aborted', async () => {
  const controller = new AbortController()
  let inner
  const hang = work((_, { signal }) => {
    inner = signal
    queueMicrotask(() => controller.abort())
    return untilAborted(signal)
  })
  const { result, call, agent } = await callOnce([asTool([calls('work')], { tools: [hang] })], 'ask', TASK, {
    signal: controller.signal,
  })
  expect([inner.aborted, result.stopReason]).toEqual([true, 'aborted'])
  expect(call).toMatchObject({
    status: 'unknown',
    subRuns: [{ stopReason: 'aborted', toolCalls: [{ status: 'unknown' }] }],
  })
  expect((await agent('Again.')).text).toBe('Done.')
})

test.each([
  [{ maxTokens: 350 }, 'max_tokens'],
  [{ maxCostUsd: 350 }, 'max_cost'],
])("it stops at the parent's %j", async (limits, stopReason) => {
  let count = 0
  const ask = asTool(() => ({ ...calls('work'), usage }), { tools: [work(() => count++, { readOnly: true })] })
  const model = new ScriptedModel([{ ...calls('ask', TASK), usage }], { pricing })
  expect(await new Agent({ model, tools: [ask], limits })('Go.')).toMatchObject({ stopReason, costUsd: 400 })
})

test('depth is bounded', async () => {
  const script = ({ messages }) => (messages.length === 1 ? calls('ask', TASK) : 'Done.')
  let ask = asTool(['Bottom.'])
  for (let level = 0; level < 8; level++) ask = asTool(script, { tools: [ask] })
  let { call } = await callOnce([ask], 'ask', TASK)
  let depth = 0
  for (; call.subRuns; depth++) call = call.subRuns[0].toolCalls[0]
  expect([depth, call.error.kind]).toEqual([5, 'invalid_input'])
})

describe('when it does not finish', () => {
  const outage = new ModelError('unreachable', 'SECRET', {
    cause: Object.assign(new Error('reset'), { code: 'ECONNRESET' }),
  })
  const fail = (error) => () => Promise.reject(error)

  test.each([
    ['an outage before any work', [outage], () => 1, 'transient'],
    ['an outage after a side effect', [calls('work'), outage], () => 1, 'unknown'],
    ['refused credentials', [new ModelError('bad_credentials', 'SECRET')], () => 1, 'systemic'],
    ['a systemic tool failure', [calls('work')], fail(ToolError.systemic('SECRET')), 'systemic'],
    ['an answer after an unknown outcome', [calls('work'), 'Perhaps.'], fail(ToolError.unknown('cut')), 'unknown'],
    ['a refusal', [{ text: 'No.', ending: 'refused' }], () => 1, undefined],
  ])('%s', async (_, script, execute, kind) => {
    const { call, seen } = await callOnce(
      [asTool(script, { tools: [work(execute)], retry: { attempts: 1 } })],
      'ask',
      TASK,
    )
    expect([call.error?.kind, call.attempts]).toEqual([kind, 1])
    expect(seen).not.toMatch(/SECRET|Sorry/)
  })

  test.each([
    [{ readOnly: true }, 'ok', 2],
    [{ idempotent: true }, 'ok', 2],
    [{}, 'unknown', 1],
  ])('after a crash, one whose tool is %j ends %s', async (flags, status, runs) => {
    const [first, second] = [new MemoryStore(), new MemoryStore()]
    const execute = vi.fn(async () => {
      if (execute.mock.calls.length > 1) return
      await copy(first, second)
    })
    const script =
      (name, input) =>
      ({ messages }) =>
        messages.length === 1 ? calls(name, input) : 'Done.'
    const inner = asTool(script('work'), { tools: [work(execute, flags)] })
    const tools = [asTool(script('ask', TASK), { tools: [inner] })]
    const session = (store) => new Agent({ model: new ScriptedModel(script('ask', TASK)), tools, store }).session('s')
    await session(first)('Go.')
    expect((await session(second).resume()).toolCalls[0].status).toBe(status)
    expect(execute).toHaveBeenCalledTimes(runs)
  })
})

/** Leaves in `to` what a crash at this moment would have left in `from`. */
async function copy(from, to) {
  const lease = await to.open('s')
  await lease.append((await from.read('s')).entries)
  await lease.release()
}
