// One agent on one Hono server, called over AG-UI, A2A, MCP and the AgentCore Runtime contract.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import type { AddressInfo } from 'node:net'
import { HttpAgent } from '@ag-ui/client'
import { serve } from '@hono/node-server'
import { Hono } from 'hono'
import { Agent, tool } from 'loopwright'
import { a2aHandler, remoteAgent } from 'loopwright/a2a'
import { agUiHandler } from 'loopwright/ag-ui'
import { agentCoreHandler } from 'loopwright/bedrock'
import { connectMcp, mcpHandler } from 'loopwright/mcp'
import { ScriptedModel } from 'loopwright/testing'
import { z } from 'zod'

const ANSWER = 'Order A123 has shipped.'
const QUESTION = 'Where is order A123?'

const queryOrder = tool({
  name: 'query_order',
  description: 'Look up the status of an order.',
  input: z.object({ orderId: z.string() }),
  readOnly: true,
  execute: () => 'shipped',
})
const agent = new Agent({
  name: 'support',
  description: 'Answers questions about orders.',
  tools: [queryOrder],
  model: new ScriptedModel(({ messages }) =>
    messages.at(-1)?.role === 'tool' ? ANSWER : { toolCalls: [{ name: 'query_order', input: { orderId: 'A123' } }] },
  ),
})

const headers = { authorization: `Bearer ${crypto.randomUUID()}` }
const authenticate = (request: Request) =>
  request.headers.get('authorization') === headers.authorization ? { userId: 'ann' } : undefined

const agUi = agUiHandler({ agent, authenticate })
const a2a = a2aHandler({ agent, authenticate })
const mcp = mcpHandler({ agent, authenticate })
const agentCore = agentCoreHandler({ agent, authenticate })

const app = new Hono()
app.post('/ag-ui', (c) => agUi(c.req.raw))
app.all('/a2a/*', (c) => a2a(c.req.raw))
app.all('/mcp', (c) => mcp(c.req.raw))
app.on(['GET', 'POST'], ['/ping', '/invocations'], (c) => agentCore(c.req.raw))
const server = serve({ fetch: app.fetch, hostname: '127.0.0.1', port: 0 })
await once(server, 'listening')
const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`

const page = new HttpAgent({ url: `${origin}/ag-ui`, headers })
page.addMessage({ id: 'message-1', role: 'user', content: QUESTION })
await page.runAgent()

const mcpServer = await connectMcp({ url: `${origin}/mcp`, headers })
const remote = remoteAgent({ url: `${origin}/a2a`, headers }).asTool({
  name: 'over_a2a',
  description: 'Order support.',
})
const toolCalls = ['over_a2a', 'support'].map((name) => ({ name, input: { input: QUESTION } }))
const caller = new Agent({
  model: new ScriptedModel([{ toolCalls }, 'Both agree.']),
  tools: [remote, ...mcpServer.tools],
})
const [overA2a, overMcp] = (await caller('Ask support twice.')).toolCalls
await mcpServer.close()

const body = JSON.stringify({ sessionId: 'session-1', prompt: QUESTION })
const invocation = await fetch(`${origin}/invocations`, { method: 'POST', headers, body })

const answers = {
  agUi: page.messages.at(-1)?.content,
  a2a: overA2a?.output,
  mcp: overMcp?.output,
  agentCore: await invocation.json(),
}
console.dir(answers, { depth: 4 })
for (const answer of Object.values(answers)) assert.ok(JSON.stringify(answer).includes(ANSWER))
server.close()
