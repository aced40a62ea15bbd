import { ToolError, tool } from 'loopwright'
import { callTool } from 'loopwright/testing'
import { expect, onTestFinished, test, vi } from 'vitest'
import { z } from 'zod'
import { counting, onRequest, record, setup } from './helpers.js'

test('callTool validates, approves, and reports state and progress', async () => {
  const execute = ({ n }, { deps, state, progress }) => {
    progress('half')
    state.set('total', state.get('total') + n)
    return deps.user
  }
  const add = counting('add', execute, { needsApproval: ({ n }) => n > 1 })
  const options = { deps: { user: 'ann' }, state: { total: 1 } }
  expect(await callTool(add, { n: 2 }, options)).toMatchObject({
    output: 'ann',
    neededApproval: true,
    state: { total: 3 },
    progress: ['half'],
  })
  expect(await callTool(add, { n: 'x' }, options)).toMatchObject({
    error: { kind: 'invalid_input' },
    neededApproval: false,
  })
  expect(add.runs).toHaveLength(1)
})

test('callTool returns failures and waits as records', async () => {
  expect(
    (
      await callTool(
        counting('t', () => Promise.reject(ToolError.unknown('cut'))),
        {},
      )
    ).status,
  ).toBe('unknown')
  const ask = tool({ name: 'ask', description: 'Asks.', input: z.object({}), answer: z.number() })
  expect([(await callTool(ask, {})).status, (await callTool(ask, {}, { answer: 3 })).output]).toEqual(['pending', 3])
})

test('missing deps are reported on the console if nobody listens for warnings', async () => {
  const logged = vi.spyOn(console, 'error').mockImplementation(() => {})
  onTestFinished(() => logged.mockRestore())
  await setup(onRequest('t'), { tools: [counting('t', (_input, { deps }) => deps.userId)] }).agent('Go.')
  expect(logged.mock.calls).toEqual([[expect.stringContaining('This run has no deps')]])
})

test('a tool that reads deps in a run with none raises a warning', async () => {
  const { agent } = setup(onRequest('t'), { tools: [counting('t', (_input, { deps }) => deps.userId)] })
  const events = record(agent)
  await agent('Go.')
  expect(events.filter(({ type }) => type === 'warning')).toMatchObject([{ code: 'missing_deps' }])
})
