import { workflow } from 'loopwright'
import { agentCoreHandler } from 'loopwright/bedrock'
import { expect, test, vi } from 'vitest'
import { z } from 'zod'
import { approve, failure } from '../core/helpers.js'
import { invokeRuntime } from './support/clients.js'
import { served, shop } from './support/shop.js'
import { post, start } from './support/start.js'

test('an invocation is a turn, whole or streamed, and decisions go on with it', async () => {
  const { agent, effects } = shop()
  const url = await start(agentCoreHandler({ agent, ...served }))
  const { pending } = await invokeRuntime(url, { prompt: 'refund' })
  expect((await failure(invokeRuntime(url, approve(...pending), { user: 'bob' }))).$metadata.httpStatusCode).toBe(400)
  const text = await invokeRuntime(url, approve(...pending), { accept: 'text/event-stream' })
  const events = text
    .trim()
    .split('\n\n')
    .map((frame) => JSON.parse(frame.slice('data: '.length)))
  expect(events).toContainEqual({ type: 'textDelta', text: 'Result: ' })
  expect(events.at(-1).result).toMatchObject({ stopReason: 'completed', text: 'Result: refund done' })
  expect((await invokeRuntime(url, approve(...pending))).text).toBe('Result: refund done')
  expect(effects).toEqual(['refund ann'])
})

test('ping needs no sign-in, and is busy for as long as a run outlives its response', async () => {
  const url = await start(agentCoreHandler({ agent: shop().agent, ...served }))
  const ping = async () => (await fetch(`${url}/ping`)).json()
  expect(await ping()).toEqual({ status: 'Healthy', time_of_last_update: expect.any(Number) })
  const response = await post(`${url}/invocations`, { prompt: 'hang', sessionId: 's' }, { accept: 'text/event-stream' })
  await response.body.cancel()
  expect((await ping()).status).toBe('HealthyBusy')
  await post(`${url}/invocations`, { stop: true, sessionId: 's' })
  await vi.waitFor(async () => expect((await ping()).status).toBe('Healthy'), 10_000)
})

test('refusals and failures have a status and an error text', async () => {
  const url = await start(agentCoreHandler({ agent: shop().agent, ...served, maxBodyBytes: 100 }))
  const cases = [
    ['{', 400],
    [{ prompt: 'Hi' }, 400],
    [{ sessionId: 's' }, 400],
    [{ sessionId: 's', prompt: 7 }, 400],
    ['x'.repeat(200), 413],
    [{ sessionId: 's', prompt: 'fail' }, 500],
  ]
  for (const [body, status] of cases) {
    const response = await post(`${url}/invocations`, body)
    expect([response.status, (await response.json()).error]).toEqual([
      status,
      expect.not.stringContaining('db.internal'),
    ])
  }
})

test("a run that fails on the input of an inner call is the server's failure, not the client's", async () => {
  const inner = workflow({
    name: 'secret_ledger',
    input: z.object({ account: z.string() }),
    run: async () => 'Booked.',
  })
  const onError = vi.fn()
  const agent = workflow({ name: 'order', run: () => inner({}) })
  const url = await start(agentCoreHandler({ agent, authenticate: served.authenticate, onError }))
  const response = await post(`${url}/invocations`, { sessionId: 's', prompt: 'Go.' })
  expect([response.status, await response.text()]).toEqual([500, expect.not.stringContaining('secret_ledger')])
  expect(onError.mock.calls).toMatchObject([[{ code: 'invalid_input' }]])
})
