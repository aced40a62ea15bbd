import { ListTasksRequest, Task, TaskState } from '@a2a-js/sdk'
import { MemoryStore, tool, workflow } from 'loopwright'
import { a2aHandler } from 'loopwright/a2a'
import { userSessions } from 'loopwright/http'
import { describe, expect, test, vi } from 'vitest'
import { z } from 'zod'
import { collect, failure, gate, never } from '../core/helpers.js'
import { a2aClient, message } from './support/clients.js'
import { served, shop } from './support/shop.js'
import { post, start } from './support/start.js'

const json = (task) => Task.toJSON(task)
const answerOf = (task) => json(task).artifacts?.[0].parts[0].text
const reasonOf = async (promise) => (await failure(promise)).reason

describe.each(['JSONRPC', 'HTTP+JSON'])('over %s', (binding) => {
  async function open(options = {}) {
    const made = shop(options)
    const url = `${await start(a2aHandler({ agent: made.agent, ...served }))}/agents/shop`
    return { ...made, url, client: await a2aClient(url, { binding }) }
  }

  test('a message is a task, a context is a conversation, and a redelivery repeats nothing', async () => {
    const { client, effects, model } = await open()
    const request = message('charge')
    const [task, again] = await Promise.all([client.sendMessage(request), client.sendMessage(request)])
    expect(json(task)).toMatchObject({
      status: { state: 'TASK_STATE_COMPLETED' },
      history: [{ role: 'ROLE_USER' }, {}],
    })
    expect(answerOf(task)).toBe('Result: charge done')
    expect([again, await client.sendMessage(request), await client.getTask({ id: task.id })]).toEqual([
      task,
      task,
      task,
    ])
    expect(effects).toEqual(['charge ann'])

    const { contextId, id } = task
    await client.sendMessage(message('Thanks', { contextId }))
    expect(model.requests.at(-1).messages).toHaveLength(5)
    const reused = message('Other', { contextId, messageId: request.message.messageId })
    expect((await failure(client.sendMessage(reused))).message).toContain('already used')
    expect((await client.getTask({ id, historyLength: 0 })).history).toEqual([])
    expect(json(await client.getTask({ id, historyLength: 1 })).history).toMatchObject([{ role: 'ROLE_AGENT' }])
  })

  test('an answer may have a field named answers, whether or not the reply names its call', async () => {
    const answer = z.object({ answers: z.array(z.string()) })
    const { client } = await open({
      tools: [tool({ name: 'quiz', description: 'Asks.', input: z.object({}), answer })],
    })
    const given = { answers: ['A'] }
    for (const dataFor of [() => given, (id) => ({ answers: { [id]: given } })]) {
      const task = await client.sendMessage(message('quiz'))
      const data = dataFor(json(task).status.message.parts[1].data.pending[0].id)
      expect(answerOf(await client.sendMessage(message({ data }, { taskId: task.id })))).toBe(
        'Result: {"answers":["A"]}',
      )
    }
  })

  test('a stream has the task, the answer in chunks, and the last status', async () => {
    const { client } = await open()
    const events = (await collect(client.sendMessageStream(message('charge')))).map(({ payload }) => payload)
    expect(events[0]).toMatchObject({ $case: 'task', value: { status: { state: TaskState.TASK_STATE_WORKING } } })
    const chunks = events
      .slice(1, -1)
      .map(({ value }) => [value.artifact.parts[0].content.value, value.append, value.lastChunk])
    expect(chunks).toEqual([
      ['Result: ', false, false],
      ['charge done', true, false],
      ['', true, true],
    ])
    expect(events.at(-1).value.status.state).toBe(TaskState.TASK_STATE_COMPLETED)
  })

  test('waits are input-required, and a reply that comes twice answers only its own question', async () => {
    const { client, effects } = await open()
    const task = await client.sendMessage(message('colour size refund'))
    const { id: taskId } = task
    expect(json(task).status).toMatchObject({
      state: 'TASK_STATE_INPUT_REQUIRED',
      message: { parts: [{ text: 'Which colour?' }, { data: { pending: [{ name: 'colour' }] } }] },
    })
    const blue = message('Blue', { taskId })
    await client.sendMessage(blue)
    expect(json(await client.sendMessage(blue)).status.message.parts[0].text).toBe('Which size?')
    expect(await reasonOf(client.sendMessage(message('Large', { taskId })))).toBe('INVALID_PARAMS')
    await client.sendMessage(message({ data: { inches: 9 } }, { taskId }))
    expect(await reasonOf(client.sendMessage(message('Yes, but only half', { taskId })))).toBe('INVALID_PARAMS')

    await client.sendMessage(message('Another task', { contextId: task.contextId }))
    const updates = client.resubscribeTask({ id: taskId })
    expect((await updates.next()).value.payload.value.status.state).toBe(TaskState.TASK_STATE_INPUT_REQUIRED)
    const done = await client.sendMessage(message('Yes', { taskId }))
    expect(done.status.state).toBe(TaskState.TASK_STATE_COMPLETED)
    expect(json(done).history[1]).toMatchObject({ messageId: blue.message.messageId, parts: [{ text: 'Blue' }] })
    expect((await collect(updates)).at(-1).payload.value.status.state).toBe(TaskState.TASK_STATE_COMPLETED)
    expect(effects).toEqual(['refund ann'])
    expect(await reasonOf(client.sendMessage(message('More', { taskId })))).toBe('UNSUPPORTED_OPERATION')
  })

  test('a client cannot approve what is left to staff', async () => {
    const { client, effects, agent } = await open()
    const { id, contextId } = await client.sendMessage(message('wire'))
    const session = userSessions(agent, 'ann').session(contextId)
    const decisions = { [(await session.status()).pending[0].id]: { approved: true } }
    expect(await reasonOf(client.sendMessage(message({ data: { decisions } }, { taskId: id })))).toBe(
      'UNSUPPORTED_OPERATION',
    )
    expect(effects).toEqual([])
    await session.resume({ decisions, deps: { userId: 'staff' } })
    expect(answerOf(await client.getTask({ id }))).toBe('Result: wire done')
  })

  test('cancel ends a working or waiting task for good, and only for its owner', async () => {
    const { client, url } = await open()
    const other = await a2aClient(url, { binding, user: 'bob' })
    for (const request of [message('hang', {}, { returnImmediately: true }), message('refund')]) {
      const { id, contextId } = await client.sendMessage(request)
      const attempts = [
        other.getTask({ id }),
        other.cancelTask({ id }),
        other.sendMessage(message('yes', { taskId: id })),
        collect(other.resubscribeTask({ id })),
      ]
      expect(await Promise.all(attempts.map(reasonOf))).toEqual(Array(4).fill('TASK_NOT_FOUND'))
      expect((await other.listTasks(ListTasksRequest.fromJSON({ contextId }))).tasks).toEqual([])
      expect((await client.cancelTask({ id })).status.state).toBe(TaskState.TASK_STATE_CANCELED)
      expect((await client.sendMessage(request)).status.state).toBe(TaskState.TASK_STATE_CANCELED)
    }
    const { id } = await client.sendMessage(message('Hi'))
    expect(await reasonOf(client.cancelTask({ id }))).toBe('TASK_NOT_CANCELABLE')
    expect(await reasonOf(collect(client.resubscribeTask({ id })))).toBe('UNSUPPORTED_OPERATION')
  })

  test('tasks are listed newest first, in pages and by filter', async () => {
    const { client } = await open()
    const list = (query) => client.listTasks(ListTasksRequest.fromJSON(query))
    for (const [index, text] of ['a', 'b', 'colour', 'c', 'd'].entries()) {
      await client.sendMessage(message(text, { contextId: `context-${index % 2}` }))
    }
    const all = await list({})
    const times = all.tasks.map(({ status }) => status.timestamp)
    expect(all).toMatchObject({ totalSize: 5, nextPageToken: '', tasks: Array(5).fill({ artifacts: [] }) })
    expect(times).toEqual(times.toSorted().reverse())
    const first = await list({ pageSize: 3 })
    expect([...first.tasks, ...(await list({ pageSize: 3, pageToken: first.nextPageToken })).tasks]).toEqual(all.tasks)
    expect((await list({ status: 'TASK_STATE_INPUT_REQUIRED' })).totalSize).toBe(1)
    expect((await list({ contextId: 'context-1', includeArtifacts: true })).tasks.map(answerOf).sort()).toEqual([
      'Result: b',
      'Result: c',
    ])
    expect((await list({ statusTimestampAfter: times[0] })).totalSize).toBe(times.lastIndexOf(times[0]) + 1)
    for (const query of [{ pageSize: 101 }, { pageToken: 'x' }, { historyLength: -1 }, { statusTimestampAfter: '1' }]) {
      expect(await reasonOf(list(query))).toBe('INVALID_PARAMS')
    }
  })

  test('a failure is a failed task that tells nothing of the server, and the rest is refused by name', async () => {
    const { client } = await open()
    const task = json(await client.sendMessage(message('fail')))
    expect(task.status.state).toBe('TASK_STATE_FAILED')
    expect(JSON.stringify(task)).not.toContain('db.internal')
    const program = message({ raw: 'AAAA', mediaType: 'application/x-executable' })
    expect(await reasonOf(client.sendMessage(program))).toBe('CONTENT_TYPE_NOT_SUPPORTED')
    const pushed = message('Hi', {}, { taskPushNotificationConfig: { url: 'http://127.0.0.1:9' } })
    expect(await reasonOf(client.sendMessage(pushed))).toBe('PUSH_NOTIFICATION_NOT_SUPPORTED')
  })
})

test("a bad request gets the protocol's own error", async () => {
  const url = await start(a2aHandler({ agent: shop().agent, ...served, maxBodyBytes: 500 }))
  const version = { 'a2a-version': '1.0' }
  const call = (method, params?) => ({ jsonrpc: '2.0', id: 1, method, params })
  const cases = [
    ['{', version, 200, -32700],
    [{ id: 1, method: 'GetTask' }, version, 200, -32600],
    [call('Nothing'), version, 200, -32601],
    [call('SendMessage', {}), version, 200, -32602],
    [call('SendMessage', { message: { parts: [null] } }), version, 200, -32602],
    [call('CreateTaskPushNotificationConfig'), version, 200, -32003],
    [call('GetExtendedAgentCard'), version, 200, -32004],
    [call('ListTasks'), { ...version, 'content-type': 'text/plain' }, 200, -32005],
    [call('ListTasks'), {}, 200, -32009],
    [call('ListTasks'), { ...version, 'x-user': '' }, 401, -32600],
    [call('GetTask', { id: 'x'.repeat(500) }), version, 413, -32600],
  ]
  for (const [body, headers, status, code] of cases) {
    const response = await post(url, body, headers)
    expect([response.status, (await response.json()).error.code]).toEqual([status, code])
  }
  expect(await (await post(`${url}/message:send`, '{', version)).json()).toMatchObject({
    error: { code: 400, status: 'INVALID_ARGUMENT' },
  })
})

test('the card needs no sign-in, names the endpoint and can be cached', async () => {
  const url = await start(a2aHandler({ agent: shop().agent, ...served, url: '/a2a', card: { version: '2.0.0' } }))
  const response = await fetch(`${url}/.well-known/agent-card.json`)
  expect(await response.json()).toMatchObject({
    name: 'shop',
    version: '2.0.0',
    supportedInterfaces: [{ url: `${url}/a2a` }, {}],
  })
  expect((await fetch(response.url, { headers: { 'if-none-match': response.headers.get('etag') } })).status).toBe(304)
})

test('a workflow takes and returns data, and a reply by middleware is a message', async () => {
  const double = workflow({ name: 'double', input: z.object({ n: z.number() }), run: (_flow, { n }) => ({ n: n * 2 }) })
  const client = await a2aClient(await start(a2aHandler({ agent: double, ...served })))
  expect(json(await client.sendMessage(message({ data: { n: 2 } }))).artifacts[0].parts[0].data).toEqual({ n: 4 })
  expect(await reasonOf(client.sendMessage(message('two')))).toBe('INVALID_PARAMS')

  const { agent } = shop({ middleware: [{ run: () => ({ text: 'Closed today.' }) }] })
  const closed = await a2aClient(await start(a2aHandler({ agent, ...served })))
  expect((await closed.sendMessage(message('Hi'))).parts[0].content.value).toBe('Closed today.')
  expect(await collect(closed.sendMessageStream(message('Hi')))).toMatchObject([{ payload: { $case: 'message' } }])
})

test('a message for a working task joins its run', async () => {
  const release = gate()
  const { agent } = shop({ beforeAnswer: () => release.opened })
  const client = await a2aClient(await start(a2aHandler({ agent, ...served })))
  const { id, contextId } = await client.sendMessage(message('Paris', {}, { returnImmediately: true }))
  const sent = vi.spyOn(agent.store, 'send')
  const steered = client.sendMessage(message('Rome', { taskId: id, contextId }))
  await vi.waitFor(() => expect(sent).toHaveBeenCalled(), 10_000)
  release.open()
  expect([(await steered).id, answerOf(await steered)]).toEqual([id, 'Result: Rome'])
})

test("a file's bytes reach the model, and a link only as text", async () => {
  const { agent, model } = shop()
  const client = await a2aClient(await start(a2aHandler({ agent, ...served })))
  const parts = [{ raw: btoa('a,b'), mediaType: 'text/csv', filename: 'order.csv' }, { url: 's3://bucket/key' }]
  await client.sendMessage(message('', { parts }))
  expect(model.requests[0].messages[0].content).toEqual([
    { type: 'document', mediaType: 'text/csv', name: 'order.csv', data: btoa('a,b') },
    { type: 'text', text: expect.stringContaining('s3://bucket/key') },
  ])
})

test('a task whose server died can be cancelled, and otherwise ends before the next task of its context', async () => {
  const first = shop({ beforeAnswer: never })
  const client = await a2aClient(await start(a2aHandler({ agent: first.agent, ...served })))
  const { id } = await client.sendMessage(message('Paris', { contextId: 'c' }, { returnImmediately: true }))
  const replacement = async () => {
    const store = new MemoryStore()
    const lease = await store.open('@ann/c')
    await lease.append((await first.agent.store.read('@ann/c')).entries, { state: 'running', title: '', pending: [] })
    await lease.release()
    return a2aClient(await start(a2aHandler({ agent: shop({ store }).agent, ...served })))
  }
  expect((await (await replacement()).cancelTask({ id })).status.state).toBe(TaskState.TASK_STATE_CANCELED)
  const next = await replacement()
  await next.sendMessage(message('Rome', { contextId: 'c' }))
  expect(answerOf(await next.getTask({ id }))).toBe('Result: Paris')
  await client.cancelTask({ id })
})
