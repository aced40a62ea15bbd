import { Agent, tool, workflow } from 'loopwright'
import { chatHandler } from 'loopwright/ai-sdk'
import { evaluate, ScriptedModel } from 'loopwright/testing'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { z } from 'zod'
import { calls, counting, setup } from '../core/helpers.js'

const authenticate = () => ({ userId: 'ann' })
const list = () => new Request('http://localhost/api/chat')
const agentWith = (options) => new Agent({ model: new ScriptedModel(() => 'Hi.'), ...options })
const billing = agentWith({ name: 'billing', tools: [counting('refund')] })
const asTool = (agent, background = false) => agent.asTool({ name: 'ask', description: 'Asks.', background })
const forbid = (agent, name) => evaluate({ agent, cases: [{ input: 'Hi', expect: { notCalled: [name] } }] })

describe.each([
  ['its own tools', billing],
  ['a handoff', agentWith({ handoffs: [billing] })],
  ['a sub-agent', agentWith({ tools: [asTool(billing)] })],
  ['a background sub-agent', agentWith({ tools: [asTool(billing, true)] })],
  ['middleware', agentWith({ middleware: [{ tools: [counting('refund')] }] })],
])('a name among %s', (_name, agent) => {
  test('is checked in userApproves', () => {
    chatHandler({ agent, authenticate, userApproves: ['refund'] })
    expect(() => chatHandler({ agent, authenticate, userApproves: ['refund', 'refnud'] })).toThrow(
      /chatHandler: userApproves names "refnud".*refund/,
    )
  })

  test('is checked in notCalled', async () => {
    expect((await forbid(agent, 'refund')).passed).toBe(true)
    expect((await forbid(agent, 'web_search')).passed).toBe(true)
    await expect(forbid(agent, 'refnud')).rejects.toThrow(/notCalled names "refnud".*refund/)
  })
})

test.each([
  ['a workflow', workflow({ name: 'w', run: () => 1 })],
  ['a workflow as a tool', agentWith({ tools: [asTool(workflow({ name: 'w', run: () => 1 }))] })],
  ['a resumable tool', agentWith({ tools: [counting('batch', () => 1, { resumable: true })] })],
  ['a tools function', agentWith({ tools: () => [] })],
])('%s may bring any name', async (_name, agent) => {
  expect((await chatHandler({ agent, authenticate, userApproves: ['later'] })(list())).status).toBe(200)
  expect((await forbid(agent, 'later')).passed).toBe(true)
})

test('a handoffs function is not called before the first request', async () => {
  const onError = vi.fn()
  const agent = agentWith({ name: 'triage', handoffs: () => [later] })
  const right = chatHandler({ agent, authenticate, userApproves: ['refund'] })
  const wrong = chatHandler({ agent, authenticate, userApproves: ['refnud'], onError })
  const later = agentWith({ name: 'later', tools: [counting('refund')], handoffs: [agent] })
  expect([(await right(list())).status, (await wrong(list())).status]).toEqual([200, 500])
  expect(onError.mock.calls[0][0].message).toContain('userApproves names "refnud"')
})

describe('a tool behind a handoffs function that reads deps', () => {
  const me = tool({
    name: 'me',
    description: 'Me.',
    input: z.object({}),
    readOnly: true,
    execute: (_, { deps }) => deps.user.id,
  })
  const team = (options = {}) => {
    const specialist = setup([calls('me'), 'Sorry.'], { name: 'specialist', tools: [me], ...options }).agent
    return setup([calls('transfer_to_specialist')], { name: 'triage', handoffs: () => [specialist] }).agent
  }

  test('fails with the cause and the fix, only if there are none', async () => {
    const logged = vi.spyOn(console, 'error').mockImplementation(() => {})
    onTestFinished(() => logged.mockRestore())
    const errorOf = async (agent) => (await agent('Hi')).toolCalls[1].error.message
    expect(await errorOf(team())).toMatch(/reading 'user'.*pass deps to the agent or the call/)
    expect(await errorOf(team({ deps: {} }))).not.toContain('no deps')
    expect(logged).toHaveBeenCalledOnce()
  })

  test('fails an eval, whatever the model then says', async () => {
    const cases = [{ input: 'Hi', expect: { calls: ['me'] } }]
    expect((await evaluate({ agent: team(), cases })).failures).toEqual([expect.stringContaining('has no deps')])
    expect((await evaluate({ agent: team(), cases, deps: { user: { id: 1 } } })).failures).toEqual([])
  })
})
