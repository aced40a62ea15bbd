// An HTTP service with one durable session for each user. The script then plays a customer who closes the page
// in the middle of a turn and comes back after a restart, and a colleague who approves the refund twice.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { createServer, type IncomingMessage } from 'node:http'
import type { AddressInfo } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { json } from 'node:stream/consumers'
import { Agent, AgentError, type RunResult, tool } from 'loopwright'
import { FileStore } from 'loopwright/file'
import { ScriptedModel } from 'loopwright/testing'
import { z } from 'zod'

const dir = mkdtempSync(join(tmpdir(), 'sessions-'))
const refunds: string[] = []

const refundOrder = tool({
  name: 'refund_order',
  description: 'Refund an order in full.',
  input: z.object({ orderId: z.string() }),
  needsApproval: true,
  execute: ({ orderId }) => `Refund number ${refunds.push(orderId)} is on its way.`,
})

// A real service takes these from its sign-in. Only staff may approve, or customers would approve their own refunds.
const ACCOUNTS = new Map([
  ['token-of-ada', { user: 'ada', isStaff: false }],
  ['token-of-grace', { user: 'grace', isStaff: true }],
])
const Chat = z.object({ text: z.string(), requestId: z.string() })
const Approval = z.object({ user: z.string(), callId: z.string(), approved: z.boolean() })

/** A result also holds tool output and error details, which are not for the browser. */
const forPage = ({ text, stopReason, pending }: RunResult) => ({ text, stopReason, pending })

async function startService() {
  const model = new ScriptedModel(({ messages }) =>
    messages.at(-1)?.role === 'tool'
      ? 'Order A123 is refunded.'
      : { toolCalls: [{ name: 'refund_order', input: { orderId: 'A123' } }] },
  )
  const agent = new Agent({ model, tools: [refundOrder], store: new FileStore({ dir }) })

  async function answer(request: IncomingMessage): Promise<[status: number, body: unknown]> {
    const account = ACCOUNTS.get(request.headers.authorization ?? '')
    if (!account) return [401, 'Sign in first.']
    if (request.method === 'GET') return [200, (await agent.session(account.user).runs()).map(forPage)]
    if (!(Number(request.headers['content-length']) < 100_000)) return [413, 'Send less than 100 kB.']
    if (request.url === '/chat') {
      // No signal is passed, so the turn continues when the page closes.
      const { text, requestId } = Chat.parse(await json(request))
      return [200, forPage(await agent.session(account.user)(text, { requestId }))]
    }
    if (request.url !== '/approvals' || !account.isStaff) return [404, 'Not found.']
    const { user, callId, approved } = Approval.parse(await json(request))
    return [200, forPage(await agent.session(user).resume({ decisions: { [callId]: { approved } } }))]
  }

  const server = createServer(async (request, response) => {
    const [status, body] = await answer(request).catch((error): [number, string] => {
      console.error(error)
      if (!(error instanceof AgentError)) return [400, 'Bad request.']
      return [/^(invalid_(input|decision)|request_conflict)$/.test(error.code) ? 400 : 503, error.code]
    })
    response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body))
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')

  async function call(user: string, path: string, body?: object, signal?: AbortSignal) {
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}${path}`
    const headers = { authorization: `token-of-${user}` }
    return (await fetch(url, { method: body ? 'POST' : 'GET', headers, body: JSON.stringify(body), signal })).json()
  }
  return { agent, call, stop: () => server.close().closeAllConnections() }
}

const message = { text: 'Please refund order A123.', requestId: 'message-1' }
let service = await startService()
const page = new AbortController()
service.agent.on('modelStart', () => page.abort())
await assert.rejects(service.call('ada', '/chat', message, page.signal))
console.log('Ada closed the page before the answer came.')

const paused = await service.call('ada', '/chat', message)
console.log('Reopened, her page sends the message again and finds its turn:', paused.stopReason)

service.stop()
service = await startService()
const approval = { user: 'ada', callId: paused.pending[0].id, approved: true }
await Promise.all([service.call('grace', '/approvals', approval), service.call('grace', '/approvals', approval)])
const turns = await service.call('ada', '/chat')
console.log('After a restart and a double click on Approve:', { turns, refunds })

service.stop()
rmSync(dir, { recursive: true })
assert.deepEqual(refunds, ['A123'])
assert.deepEqual(turns, [{ text: 'Order A123 is refunded.', stopReason: 'completed', pending: [] }])
