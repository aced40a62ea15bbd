import { readResultTool, tool, workflow } from 'loopwright'
import { consoleLogger } from 'loopwright/inspect'
import { expect, it, vi } from 'vitest'
import { z } from 'zod'
import { calls, counting, gate, setup, sleep } from './helpers.js'

it.each([
  ['an agent', setup([]).agent, 'asTool('],
  ['a list', [counting('t')], '[...list]'],
  ['an MCP connection', { tools: [counting('t')], close() {} }, '[...server.tools]'],
  ['a function that makes one', readResultTool, 'call it'],
  ['undefined', undefined, 'tool()'],
])('names the fix for %s in place of a tool', (_name, given, fix) => {
  expect(() => setup([], { tools: [given] })).toThrow(fix)
})

it('refuses zod fields inside JSON Schema', () => {
  const input = { type: 'object', properties: { email: z.email() } }
  expect(() => tool({ name: 't', description: 'd', input, execute() {} })).toThrow('z.object(')
})

it('names the fix for a result in place of its text', async () => {
  const { agent } = setup(['a'])
  await expect(agent(await agent('q'))).rejects.toThrow('result.text')
})

it.each([
  ['throws', consoleLogger],
  ['rejects', async (event) => consoleLogger(event)],
])('prints, once, the failure of a listener that %s on every event', async (_name, listener) => {
  const { agent } = setup(['a'])
  agent.on('*', listener)
  const printed = vi.spyOn(console, 'error').mockImplementation(() => {})
  await agent('q')
  const lines = [...printed.mock.calls]
  printed.mockRestore()
  expect(lines).toEqual([[expect.stringContaining('consoleLogger()')]])
})

it.each([
  ['a Map', (decisions) => new Map(Object.entries(decisions)), 'Object.fromEntries'],
  ['a promise', async (decisions) => decisions, 'await'],
])('refuses decisions in %s', async (_name, wrap, fix) => {
  const { agent } = setup([calls('t')], { tools: [counting('t', undefined, { needsApproval: true })] })
  const [{ id }] = (await agent('q')).pending
  await expect(agent.resume({ decisions: wrap({ [id]: { approved: true } }) })).rejects.toThrow(fix)
})

// vitest fails the file on an unhandled rejection, which would end an application's process.
it('fails a workflow for a step that it never awaited, and retries that step on resume', async () => {
  const notify = vi.fn().mockRejectedValueOnce(new Error('Mail is down.')).mockResolvedValue('sent')
  const run = async (flow) => {
    flow.step('notify', notify, { idempotent: true })
    return flow.step('save', () => 'saved')
  }
  const session = workflow({ name: 'job', run }).session('a')
  await expect(session('q')).rejects.toMatchObject({ code: 'step_failed', message: expect.stringContaining('Mail') })
  expect((await session.resume()).output).toBe('saved')
  expect(notify).toHaveBeenCalledTimes(2)
})

it.each([
  ['returns', () => 'Sent.', 20],
  ['throws', () => Promise.reject(new Error('No.')), 1],
])('starts the steps that a workflow asked for without await, unless it throws: it %s', async (_, end, count) => {
  const first = gate()
  const send = vi.fn(() => first.open() ?? sleep(1))
  const run = (flow) => {
    for (let index = 0; index < 20; index++) flow.step(`send-${index}`, send)
    return first.opened.then(end)
  }
  await Promise.allSettled([workflow({ name: 'job', run, limits: { toolConcurrency: 1 } })('q')])
  expect(send).toHaveBeenCalledTimes(count)
})

it('starts the calls that a tool asked for without await', async () => {
  const send = counting('send')
  const sendAll = counting('send_all', (_input, { runTool }) => {
    for (let n = 0; n < 20; n++) runTool(`send-${n}`, send, { n })
  })
  await setup([calls('send_all'), 'Sent.'], { tools: [sendAll] }).agent('q')
  expect(send.runs).toHaveLength(20)
})

it("keeps a step's failure until the workflow awaits it", async () => {
  const run = async (flow) => {
    const failing = flow.step('fail', () => Promise.reject(new Error('No.')))
    await flow.step('slow', () => sleep(20))
    try {
      return await failing
    } catch (error) {
      return error.code
    }
  }
  expect((await workflow({ name: 'job', run })('q')).output).toBe('step_failed')
})
