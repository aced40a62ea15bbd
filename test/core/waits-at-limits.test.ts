import { MemoryStore, workflow } from 'loopwright'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import { approve, calls, counting, never, onRequest, remote, setup, statuses } from './helpers.js'

const usage = { inputTokens: 1_000, outputTokens: 0 }
const pricing = { input: 1_000, output: 0 }
const names = ({ pending }) => pending.map(({ name }) => name)

/** A tool that needs approval, and then uses 1,000 tokens, which cost a dollar. */
function costly() {
  const { agent } = setup(() => ({ text: 'Studied.', usage }), {}, { pricing })
  return counting('study', (_, context) => context.runAgent('a', agent, 'Study.').then(({ text }) => text), {
    needsApproval: true,
    resumable: true,
  })
}

const cheaply = (script) => (request) => {
  const reply = script(request)
  return { ...(typeof reply === 'string' ? { text: reply } : reply), usage: { inputTokens: 1, outputTokens: 0 } }
}

describe('a run that reaches a limit', () => {
  it.each([
    ['max_tokens', 'maxTokens', 500],
    ['max_cost', 'maxCostUsd', 0.5],
  ])('keeps a pending approval at %s, and runs the call once the limit is raised', async (reason, limit, value) => {
    const store = new MemoryStore()
    const refund = counting('refund', undefined, { needsApproval: true })
    const options = { name: 'a', tools: [costly(), refund], limits: { [limit]: value } }
    const open = () =>
      setup(cheaply(onRequest('study', 'refund')), { ...options, store: remote(store) }, { pricing }).agent.session('s')
    const { pending } = await open()('Go.')
    const stopped = await open().resume(approve(pending[0]))
    expect([stopped.stopReason, names(stopped), names(await open().status())]).toEqual([reason, ['refund'], ['refund']])

    const approved = await open().resume(approve(pending[1]))
    expect([approved.stopReason, names(approved), refund.runs.length]).toEqual([reason, ['refund'], 0])
    const raised = await open().resume({ limits: { [limit]: value * 10 } })
    expect([raised.stopReason, statuses(raised), refund.runs.length]).toEqual(['completed', ['ok', 'ok'], 1])
  })

  it('takes a denial without a higher limit', async () => {
    const tools = [costly(), counting('refund', undefined, { needsApproval: true })]
    const { agent } = setup(cheaply(onRequest('study', 'refund')), { tools, limits: { maxTokens: 500 } })
    const { pending } = await agent('Go.')
    await agent.resume(approve(pending[0]))
    const result = await agent.resume({ decisions: { [pending[1].id]: { approved: false } } })
    expect([result.stopReason, statuses(result), names(await agent.status())]).toEqual([
      'max_tokens',
      ['ok', 'denied'],
      [],
    ])
  })

  it('lets a sub-agent go on from such a denial once the limit is raised', async () => {
    const tools = [counting('refund', undefined, { needsApproval: true })]
    const clerk = setup(cheaply(onRequest('refund')), { tools }).agent.asTool({ name: 'clerk', description: 'x' })
    const { agent } = setup(cheaply(onRequest(['clerk', { input: 'Go.' }])), { tools: [clerk] })
    const { pending } = await agent('Go.')
    const denied = await agent.resume({ decisions: { [pending[0].id]: { approved: false } }, limits: { maxTokens: 1 } })
    const raised = await agent.resume({ limits: { maxTokens: 1e6 } })
    expect([denied.stopReason, denied.pending, statuses(raised)]).toEqual(['max_tokens', [], ['ok']])
  })

  it('keeps a wait for a webhook at max_duration, and records its answer', async () => {
    const sign = counting('sign', undefined, { answer: z.string() })
    const tools = [sign, counting('hang', never, { readOnly: true })]
    const { agent } = setup(onRequest('sign', 'hang'), { tools, limits: { maxDurationMs: 100 } })
    const stopped = await agent('Go.')
    expect([stopped.stopReason, names(stopped)]).toEqual(['max_duration', ['sign']])
    const result = await agent.resume({ answers: { [stopped.pending[0].id]: 'Ada' }, limits: { maxDurationMs: 1e6 } })
    expect([result.stopReason, result.toolCalls[0].output, sign.runs.length]).toEqual(['completed', 'Ada', 1])
  })

  it('keeps the pending approval of a sub-agent', async () => {
    const refund = counting('refund', undefined, { needsApproval: true })
    const clerk = setup(cheaply(onRequest('study', 'refund')), { tools: [costly(), refund] }).agent
    const tools = [clerk.asTool({ name: 'clerk', description: 'x' })]
    const { agent } = setup(cheaply(onRequest(['clerk', { input: 'Go.' }])), { tools, limits: { maxTokens: 500 } })
    const { pending } = await agent('Go.')
    const stopped = await agent.resume(approve(pending[0]))
    expect([stopped.stopReason, names(stopped)]).toEqual(['max_tokens', ['refund']])
    const raised = await agent.resume({ ...approve(pending[1]), limits: { maxTokens: 5_000 } })
    expect([raised.stopReason, refund.runs.length]).toEqual(['completed', 1])
  })

  it("keeps a workflow's wait at max_steps", async () => {
    const publish = counting('publish')
    const session = workflow({
      name: 'review',
      limits: { maxSteps: 2 },
      run: (flow) =>
        Promise.all([
          flow.wait('legal', z.string()),
          flow.wait('editor', z.string()).then(() => flow.tool('publish', publish, {})),
        ]),
    }).session('s')
    const [legal, editor] = (await session('Go.')).pending
    const stopped = await session.resume({ answers: { [editor.id]: 'Yes' } })
    expect([stopped.stopReason, names(stopped)]).toEqual(['max_steps', ['legal']])
    const raised = await session.resume({ answers: { [legal.id]: 'Fine' }, limits: { maxSteps: 3 } })
    expect([raised.output, publish.runs.length]).toEqual([['Fine', 'done'], 1])
  })

  it('takes a new turn while the call waits, and a decision after that', async () => {
    const refund = counting('refund', undefined, { needsApproval: true })
    const script = [calls('study', 'refund'), 'Hello.', 'Refunded.']
    const { agent } = setup(
      cheaply(() => script.shift()),
      { tools: [costly(), refund], limits: { maxTokens: 500 } },
    )
    const { pending } = await agent('Go.')
    await agent.resume(approve(pending[0]))
    expect(names(await agent('Hello?'))).toEqual(['refund'])
    const raised = await agent.resume({ ...approve(pending[1]), limits: { maxTokens: 5_000 } })
    expect([raised.text, refund.runs.length]).toEqual(['Refunded.', 1])
  })
})
