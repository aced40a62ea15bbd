import { randomUUID } from 'node:crypto'
import { McpServer as McpServer1 } from '@modelcontextprotocol/sdk/server/mcp.js'
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js'
import { createMcpHandler, inputRequired, McpServer } from '@modelcontextprotocol/server'
import { Agent, MemoryStore } from 'loopwright'
import { connectMcp } from 'loopwright/mcp'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { z } from 'zod'
import { callOnce, calls } from './support/calls.js'
import { listen, serve } from './support/http.js'
import { text } from './support/mcp-http.js'

const requestedSchema = {
  type: 'object',
  properties: { seats: { type: 'integer', minimum: 1 }, window: { type: 'boolean', default: true } },
  required: ['seats'],
}
const formFor = (train) => ({ message: `How many seats on ${train}?`, requestedSchema })
const definition = { description: 'Books a train.', inputSchema: z.object({ train: z.string() }) }

/** Asks while the call stays open. */
async function serverOf2025(timeout = 60_000) {
  const state = { booked: [], gaveUp: false }
  const { url } = await listen(async (request, response) => {
    if (!state.transport || !request.headers['mcp-session-id']) {
      const server = new McpServer1({ name: 'trains', version: '1' })
      server.registerTool('book', definition, async ({ train }, { requestId }) => {
        const asking = server.server.elicitInput(formFor(train), { relatedRequestId: requestId, timeout })
        asking.catch(() => Object.assign(state, { gaveUp: true }))
        const { action, content } = await asking
        if (content) state.booked.push({ train, ...content })
        return text(action)
      })
      state.transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID })
      await server.connect(state.transport)
    }
    await state.transport.handleRequest(request, response)
  })
  return Object.assign(state, { url })
}

/** Returns its question, and is called again with the answer. */
async function serverOf2026() {
  const booked = []
  const handler = createMcpHandler(() => {
    const server = new McpServer({ name: 'trains', version: '1' })
    server.registerTool('book', definition, ({ train }, { mcpReq }) => {
      const response = mcpReq.inputResponses?.seats
      if (!response) return inputRequired({ inputRequests: { seats: inputRequired.elicit(formFor(train)) } })
      if (response.content) booked.push({ train, ...response.content })
      return text(response.action)
    })
    return server
  })
  return { url: (await serve(handler.fetch)).url, booked }
}

async function connect({ url }) {
  const mcp = await connectMcp({ url, elicitation: true })
  onTestFinished(mcp.close)
  return mcp
}

describe.each([
  ['2025', serverOf2025],
  ['2026', serverOf2026],
])('a server on the %s protocol', (_, start) => {
  test('pauses the run with its form, and gets the validated answer once', async () => {
    const server = await start()
    const { result, agent } = await callOnce((await connect(server)).tools, 'book', { train: 'IC1' })
    expect(result).toMatchObject({
      stopReason: 'paused',
      pending: [{ kind: 'answer', name: 'mcp_elicitation', input: { tool: 'book', ...formFor('IC1') } }],
    })
    const answer = (value) => agent.resume({ answers: { [result.pending[0].id]: value } })
    await expect(answer({ seats: 0 })).rejects.toMatchObject({ code: 'invalid_decision' })
    expect((await answer({ seats: 2 })).toolCalls).toMatchObject([
      { name: 'book', status: 'ok', output: text('accept') },
    ])
    await answer({ seats: 3 })
    expect(server.booked).toEqual([{ train: 'IC1', seats: 2, window: true }])
  })

  test('gets its arguments also if the model wraps them in the whole call', async () => {
    const call = { name: 'book', arguments: { train: 'IC1' } }
    const { result } = await callOnce((await connect(await start())).tools, 'book', call)
    expect(result.pending).toMatchObject([{ input: formFor('IC1') }])
  })

  test('hears that the user declined', async () => {
    const { result, agent } = await callOnce((await connect(await start())).tools, 'book', { train: 'IC1' })
    const { toolCalls } = await agent.resume({ decisions: { [result.pending[0].id]: { approved: false } } })
    expect(toolCalls[0].output).toEqual(text('decline'))
  })

  test('asks each of several users their own question', async () => {
    const server = await start()
    const { tools } = await connect(server)
    const runs = await Promise.all([1, 2, 3].map((n) => callOnce(tools, 'book', { train: `IC${n}` })))
    expect(runs.map(({ result }) => result.pending[0].input.message)).toEqual(
      [1, 2, 3].map((n) => formFor(`IC${n}`).message),
    )
    await Promise.all(
      runs.map(({ agent, result }, n) => agent.resume({ answers: { [result.pending[0].id]: { seats: n + 1 } } })),
    )
    expect(server.booked.map(({ train, seats }) => `${train}:${seats}`).sort()).toEqual(['IC1:1', 'IC2:2', 'IC3:3'])
  })
})

test.each([
  ['2025', serverOf2025, 'unknown', 0],
  ['2026', serverOf2026, 'ok', 1],
])('an answer that arrives after a restart (%s)', async (_, start, status, bookings) => {
  const [server, store] = [await start(), new MemoryStore()]
  const session = ({ tools }, ...replies) => new Agent({ model: new ScriptedModel(replies), tools, store }).session('s')
  const before = await connect(server)
  const { pending } = await session(before, calls('book', { train: 'IC1' }))('Book it.')
  await before.close()
  const { toolCalls } = await session(await connect(server), 'Done.').resume({
    answers: { [pending[0].id]: { seats: 2 } },
  })
  expect([toolCalls[0].status, server.booked.length]).toEqual([status, bookings])
})

test('an answer that the server no longer waits for books nothing', async () => {
  const server = await serverOf2025(1_000)
  const { result, agent } = await callOnce((await connect(server)).tools, 'book', { train: 'IC1' })
  await vi.waitFor(() => expect(server.gaveUp).toBe(true), 30_000)
  const { toolCalls } = await agent.resume({ answers: { [result.pending[0].id]: { seats: 2 } } })
  expect(JSON.stringify(toolCalls[0])).toMatch(/stopped waiting|timed out/)
  expect(server.booked).toEqual([])
})
