import { Agent, FallbackModel, ModelError, ToolError, tool } from 'loopwright'
import { compareRuns } from 'loopwright/inspect'
import { ReplayModel, ScriptedModel } from 'loopwright/testing'
import { beforeAll, expect, test, vi } from 'vitest'
import { z } from 'zod'
import { calling, NO_WAIT, runWith, simple, viaJson } from './runs.js'

const refundTool = (execute, more = {}) =>
  tool({ name: 'refund', description: 'Refunds.', input: z.object({ id: z.string() }), execute, ...more })
const replay = (recording, tools, options = {}, more = {}) =>
  new Agent({ model: new ReplayModel(recording, { ignore: ['tools'], ...options }), tools, ...more })
const diverged = (pattern) => ({ code: 'replay_diverged', message: expect.stringMatching(pattern) })

let saved
beforeAll(async () => {
  const script = [calling('find'), calling('refund', { id: 'A1' }), { text: 'Refunded.', reasoning: 'It worked.' }]
  saved = viaJson(await runWith(script, [simple('find', () => ({ total: 84 })), refundTool(() => 'R-1')]))
})

test('replays a run with no option set, and runs no tool', async () => {
  const execute = vi.fn()
  const result = await new Agent({
    model: new ReplayModel(saved),
    tools: [simple('find', execute), refundTool(execute)],
  })('Hello')
  expect(result.messages.map((one) => one.content)).toEqual(saved.messages.map((one) => one.content))
  expect(result.usage).toEqual(saved.usage)
  expect(execute).not.toHaveBeenCalled()
})

test('behind another model it refuses, where its calls would reach real tools', async () => {
  const execute = vi.fn()
  const inner = new ReplayModel(saved)
  for (const model of [
    new FallbackModel([inner, inner]),
    { id: 'wrapper', generate: (request, io) => inner.generate(request, io) },
  ]) {
    await expect(new Agent({ model, tools: [simple('find', execute)] })('Hello')).rejects.toThrow(
      'answers only the rounds',
    )
  }
  expect(execute).not.toHaveBeenCalled()
})

test('runs only the tools that it is asked to, and says where one differs', async () => {
  const refund = vi.fn()
  const withTotal = (total) =>
    replay(saved, [simple('find', () => ({ total })), refundTool(refund)], { runTools: ['find'] })('Hello')
  expect((await withTotal(84)).text).toBe('Refunded.')
  await expect(withTotal(85)).rejects.toMatchObject(
    diverged(/turn 1, at find in round 1.\n.*"total":84.*\n.*"total":85/),
  )
  expect(refund).not.toHaveBeenCalled()
})

test.each([
  ['other input', /the input.*\n.*Hello\n.*Goodbye/, [refundTool(vi.fn())], {}, 'Goodbye'],
  ['a missing tool', /refund in round 2.*\n.*R-1.*\n.*no tool named/i, [], {}],
  [
    'a stricter schema',
    /refund in round 2.*\n.*\n.*invalid/,
    [refundTool(vi.fn(), { input: z.object({ id: z.number() }) })],
    {},
  ],
  [
    'a lower limit',
    /its end.*\n.*completed after round 3\n.*max_rounds/,
    [refundTool(vi.fn())],
    { limits: { maxRounds: 2 } },
  ],
  ['a new approval', /its end.*\n.*\n.*paused/, [refundTool(vi.fn(), { needsApproval: true })], {}],
])('says where it diverges on %s', async (_name, pattern, tools, more, input = 'Hello') => {
  await expect(replay(saved, [simple('find'), ...tools], {}, more)(input)).rejects.toMatchObject(diverged(pattern))
})

test('a call that was rejected then and passes now does not run, even with runTools', async () => {
  const recording = await runWith([calling('refund', { id: [1, 2] }), 'Sorry.'], [refundTool(vi.fn())])
  const execute = vi.fn()
  const agent = replay(recording, [refundTool(execute, { input: z.object({ id: z.array(z.number()) }) })], {
    runTools: true,
  })
  await expect(agent('Hello')).rejects.toMatchObject(diverged(/invalid_input.*\n.*let through/))
  expect(execute).not.toHaveBeenCalled()
})

test('replays a session with failures, refusals, an approval and a failed turn', async () => {
  const execute = vi.fn(({ id }) => {
    if (id === 'late') throw ToolError.business('Too late.')
    if (id === 'bug') throw new Error('A bug.')
    return id === 'void' ? undefined : { at: new Date(0) }
  })
  const tools = [refundTool(execute, { needsApproval: ({ id }) => id === 'big' })]
  const drive = async (agent) => {
    await agent('First')
    const { pending } = await agent('Second')
    await agent.resume({ decisions: { [pending[0].id]: { approved: true } } })
    await expect(agent('Third')).rejects.toMatchObject({ code: 'bad_credentials' })
    return viaJson(await agent.runs())
  }
  const script = [
    calling('refund', { id: 'late' }, { id: 'bug' }, { id: 'void' }, { id: 7 }),
    'No.',
    calling('refund', { id: 'big' }),
    'Yes.',
    new ModelError('bad_credentials', 'Wrong key.'),
  ]
  const recording = await drive(new Agent({ model: new ScriptedModel(script), tools, retry: NO_WAIT }))
  execute.mockClear()
  const agent = replay(recording, tools)
  const replayed = await drive(agent)
  expect(replayed.map((run, index) => compareRuns(run, recording[index]).same)).toEqual([true, true, true])
  expect(execute).not.toHaveBeenCalled()
  await expect(agent('Fourth')).rejects.toMatchObject(diverged(/turn 4.*\n.*no such turn/))
})
