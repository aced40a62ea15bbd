import { setTimeout as sleep } from 'node:timers/promises'
import { Agent, ToolError, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'

const define = (name, options) => tool({ name, description: 'Does it.', input: z.object({}), ...options })
const agentWith = (one) =>
  new Agent({ model: new ScriptedModel([{ toolCalls: [{ name: one.name }] }, 'Done.']), tools: [one] })
const aborted = (signal) => new Promise((resolve) => signal.addEventListener('abort', resolve))

describe('context.notes', () => {
  test('carry a value from execute to recover, and cannot be set after the call', async () => {
    let kept
    const send = define('send', {
      async execute(_input, { notes }) {
        kept = notes
        await notes.set('ticket', { id: 7 })
        throw ToolError.unknown('The connection was lost.')
      },
      recover: (_input, { notes }) => notes.get('ticket'),
    })
    expect((await agentWith(send)('Go')).toolCalls).toMatchObject([{ status: 'ok', output: { id: 7 } }])
    await expect(kept.set('ticket', 8)).rejects.toThrow('while the call is running')
  })
})

test('delayPause lets a resumable tool start more tasks before the run pauses', async () => {
  const ask = define('ask', { needsApproval: true, repeatable: true, execute: () => 'yes' })
  const both = define('both', {
    resumable: true,
    execute: (_input, { runTool, delayPause }) =>
      Promise.all([runTool('first', ask, {}), delayPause(sleep(30)).then(() => runTool('second', ask, {}))]),
  })
  expect((await agentWith(both)('Go')).pending).toHaveLength(2)
})

describe.each(['timeout', 'stop'])('stopGraceMs, after a %s', (cause) => {
  test.each([
    ['ok', 10_000, () => 'half done'],
    ['cancelled', 10_000, () => Promise.reject(ToolError.cancelled('Nothing was sent.'))],
    ['unknown', 10_000, () => Promise.reject(new Error('Broken.'))],
    ['unknown', 10, () => new Promise(() => {})],
  ])('makes the outcome %s with %i ms', async (status, stopGraceMs, ending) => {
    const controller = new AbortController()
    const send = define('send', {
      stopGraceMs,
      timeoutMs: cause === 'timeout' ? 10 : undefined,
      execute(_input, { signal }) {
        if (cause === 'stop') setTimeout(() => controller.abort())
        return aborted(signal).then(ending)
      },
    })
    const { toolCalls } = await agentWith(send)('Go', { signal: controller.signal })
    expect(toolCalls[0]!.status).toBe(status)
  })
})

test('what a tool returns in its grace period passes through middleware', async () => {
  const controller = new AbortController()
  const send = define('send', {
    stopGraceMs: 10_000,
    execute(_input, { signal }) {
      setTimeout(() => controller.abort())
      return aborted(signal).then(() => 'killed')
    },
  })
  const shout = { tool: async (_request, next) => ({ status: 'ok', output: (await next()).output.toUpperCase() }) }
  const model = new ScriptedModel([{ toolCalls: [{ name: 'send' }] }])
  const result = await new Agent({ model, tools: [send], middleware: [shout] })('Go', { signal: controller.signal })
  expect([result.stopReason, result.toolCalls[0]!.output]).toEqual(['aborted', 'KILLED'])
})
