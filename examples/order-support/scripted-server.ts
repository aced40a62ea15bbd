// Stands in for a model: a loopback server that streams four prepared replies in OpenAI's Chat Completions format.
import { once } from 'node:events'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { text } from 'node:stream/consumers'

const call = (name: string, input: object) => ({
  tool_calls: [
    { index: 0, id: `call_${name}`, type: 'function', function: { name, arguments: JSON.stringify(input) } },
  ],
})

/** Each reply is made from the request's last message, so the answers quote what the tools really returned. */
const replies: ((last: string) => object)[] = [
  () => call('query_order', { orderId: 'A123', includeLogistics: true }),
  (last) => {
    const { status, tracking } = JSON.parse(last)
    return { content: `Order A123 is ${status}. The latest news is: ${tracking.at(-1)}.` }
  },
  () => call('refund_order', { orderId: 'A123', reason: 'Arrives too late' }),
  (last) => ({ content: `Done. I have refunded $${JSON.parse(last).refundedUsd} for order A123.` }),
]

const roughTokens = (json: string): number => Math.ceil(json.length / 4)

/** Returns the server's base URL. The server does not keep the process alive. */
export async function startScriptedServer(): Promise<string> {
  const server = createServer(async (request, response) => {
    const body = await text(request)
    const delta = replies.shift()?.(JSON.parse(body).messages.at(-1).content) ?? {}
    const chunk = {
      choices: [{ index: 0, delta, finish_reason: 'tool_calls' in delta ? 'tool_calls' : 'stop' }],
      usage: { prompt_tokens: roughTokens(body), completion_tokens: roughTokens(JSON.stringify(delta)) },
    }
    response.writeHead(200, { 'content-type': 'text/event-stream', connection: 'close' })
    response.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`)
  })
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`
}
