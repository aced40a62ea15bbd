import { AgentCard, Task } from '@a2a-js/sdk'
import {
  AgentEvent,
  DefaultRequestHandler,
  InMemoryTaskStore,
  JsonRpcTransportHandler,
  ServerCallContext,
} from '@a2a-js/sdk/server'
import { MemoryStore } from 'loopwright'
import { a2aHandler, remoteAgent } from 'loopwright/a2a'
import { expect, test, vi } from 'vitest'
import { approve, crashedCopy, failure, onRequest, setup } from '../core/helpers.js'
import { served, shop } from './support/shop.js'
import { start } from './support/start.js'

/** A conversation with an agent that hands `task` to the remote. */
function parent(url: string, task: string, store = new MemoryStore(), options = {}) {
  const remote = remoteAgent({ url, headers: ({ userId }) => ({ 'x-user': userId }), ...options })
  const tools = [remote.asTool({ name: 'shop', description: 'The shop.' })]
  return setup(onRequest(['shop', { input: task }]), {
    name: 'parent',
    tools,
    store,
    deps: { userId: 'ann' },
  }).agent.session('s')
}

/** Serves a handler, and lists the JSON-RPC methods that it is sent. */
async function recorded(handler) {
  const methods: string[] = []
  const url = await start(async (request) => {
    if (request.method === 'POST') methods.push((await request.clone().json()).method)
    return handler(request)
  })
  return { url, methods, sends: () => methods.filter((method) => method === 'SendMessage').length }
}

/** The SDK's own server. It asks for a colour, and starts a new task for every message that names none. */
function foreignHandler() {
  const executor = {
    async execute({ taskId: id, contextId, userMessage, task }, bus) {
      const say = (text) => ({ messageId: crypto.randomUUID(), role: 'ROLE_AGENT', parts: [{ text }] })
      const status = task
        ? { state: 'TASK_STATE_COMPLETED', message: say(`Painted ${userMessage.parts[0].content.value}.`) }
        : { state: 'TASK_STATE_INPUT_REQUIRED', message: say('Which colour?') }
      const next = Task.fromJSON({ id, contextId, status })
      bus.publish(
        AgentEvent.task(task ?? { ...Task.fromJSON({ id, contextId, status: { state: 1 } }), history: [userMessage] }),
      )
      bus.publish(AgentEvent.statusUpdate({ taskId: id, contextId, status: next.status }))
    },
    async cancelTask(taskId, bus) {
      bus.publish(AgentEvent.statusUpdate({ taskId, status: Task.fromJSON({ status: { state: 5 } }).status }))
    },
  }
  const rpc = new JsonRpcTransportHandler(
    new DefaultRequestHandler(AgentCard.fromJSON({}), new InMemoryTaskStore(), executor),
  )
  return async (request: Request) => {
    const supportedInterfaces = [
      { url: new URL(request.url).origin, protocolBinding: 'JSONRPC', protocolVersion: '1.0' },
    ]
    if (request.method === 'GET') return Response.json({ name: 'painter', supportedInterfaces })
    return Response.json(await rpc.handle(await request.json(), new ServerCallContext()))
  }
}

test("the remote's questions and approvals become our waits", async () => {
  const { agent, effects } = shop()
  const { url, sends } = await recorded(a2aHandler({ agent, ...served }))
  const session = parent(`${url}/a2a`, 'size refund')
  const [size] = (await session('Go')).pending
  expect(size).toMatchObject({ kind: 'answer', input: { agent: 'shop', question: 'Which size?' } })
  expect((await failure(session.resume({ answers: { [size.id]: 'big' } }))).code).toBe('invalid_decision')
  const [refund] = (await session.resume({ answers: { [size.id]: { inches: 9 } } })).pending
  expect(refund).toMatchObject({ kind: 'approval', input: { tool: 'refund' } })
  expect((await session.resume(approve(refund))).toolCalls[0]).toMatchObject({
    status: 'ok',
    output: 'Result: refund done',
  })
  expect([effects, sends()]).toEqual([['refund ann'], 3])
})

test('an approval with edited input is never passed on as a plain approval', async () => {
  const { agent, effects } = shop()
  const session = parent(await start(a2aHandler({ agent, ...served })), 'refund')
  const [{ id, input }] = (await session('Go')).pending
  await session.resume({ decisions: { [id]: { approved: true, input: { ...input, input: { amount: 1 } } } } })
  expect(effects).toEqual([])
})

test.each([
  ['a2aHandler', () => a2aHandler({ agent: shop().agent, ...served }), 'Result: Blue'],
  ["the SDK's server", foreignHandler, 'Painted Blue.'],
])('after a crash in either send, the task on %s is found and nothing is sent twice', async (_name, make, output) => {
  const { url, sends } = await recorded(make())
  let store = new MemoryStore()
  /** Keeps the log up to the start of the latest send, whose response is then lost. */
  const crash = async () => {
    const { entries } = await store.read('s')
    const { callId } = entries.findLast(({ name }) => name === 'a2a_send')
    store = await crashedCopy(
      store,
      's',
      entries.findIndex((entry) => entry.type === 'toolStarted' && entry.callId === callId) + 1,
    )
    return parent(url, 'colour', store).resume()
  }
  await parent(url, 'colour', store)('Go')
  const [question] = (await crash()).pending
  expect(question.input.question).toBe('Which colour?')
  await parent(url, 'colour', store).resume({ answers: { [question.id]: 'Blue' } })
  expect((await crash()).toolCalls[0]).toMatchObject({ status: 'ok', output })
  expect(sends()).toBe(2)
})

test('stopping our run, or declining a question, cancels the remote task', async () => {
  const { agent } = shop()
  const ours = await recorded(a2aHandler({ agent, ...served }))
  const session = parent(ours.url, 'hang')
  const running = session('Go')
  await vi.waitFor(() => expect(ours.methods).toContain('GetTask'), 10_000)
  await session.stop()
  expect((await running).stopReason).toBe('aborted')
  await vi.waitFor(async () => expect((await agent.sessions()).sessions).toMatchObject([{ state: 'idle' }]), 10_000)

  const foreign = await recorded(foreignHandler())
  const other = parent(foreign.url, 'Paint')
  const [{ id }] = (await other('Go')).pending
  expect((await other.resume({ decisions: { [id]: { approved: false } } })).stopReason).toBe('completed')
  expect(foreign.methods.at(-1)).toBe('CancelTask')
})

test('a failed task is an unknown outcome, and a card cannot send credentials elsewhere', async () => {
  const { agent } = shop()
  const elsewhere = await recorded(a2aHandler({ agent, ...served }))
  expect((await parent(elsewhere.url, 'charge fail')('Go')).toolCalls[0].status).toBe('unknown')

  const url = await start(a2aHandler({ agent, ...served, url: elsewhere.url }))
  expect((await parent(url, 'Hi')('Go')).error.message).toContain('allowedOrigins')
  expect(elsewhere.sends()).toBe(1)
  expect((await parent(url, 'Hi', undefined, { allowedOrigins: [elsewhere.url] })('Go')).toolCalls[0].output).toBe(
    'Result: Hi',
  )
})

test("a task that waits for the remote's own staff is waited for", async () => {
  const { agent } = shop()
  const running = parent(await start(a2aHandler({ agent, ...served })), 'wire')('Go')
  const paused = async () => (await agent.sessions({ state: 'paused' })).sessions
  await vi.waitFor(async () => expect(await paused()).toHaveLength(1), 10_000)
  const session = agent.session((await paused())[0].id)
  await session.resume({ ...approve(...(await session.status()).pending), deps: {} })
  expect((await running).toolCalls[0].output).toBe('Result: wire done')
})
