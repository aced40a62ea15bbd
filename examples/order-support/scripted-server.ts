// Stands in for a model: a loopback server that follows a few rules and streams in OpenAI's Chat Completions format.
import { once } from 'node:events'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'

interface Message {
  role: string
  content: string | null
  tool_calls?: { function: { name: string } }[]
}

type Reply = string | { name: string; input: object }

/** The answers quote what the tools really returned. */
function replyTo(all: Message[]): Reply {
  // After a rewind or a fork, the loop adds a note about the side effects that stand.
  const messages = all.filter(({ content }) => !content?.startsWith('Part of this conversation'))
  const request = messages.findLast(({ role }) => role === 'user')?.content ?? ''
  const said = messages.flatMap(({ role, content }) => (role === 'assistant' ? [] : (content ?? '')))
  const orderId = said
    .join(' ')
    .match(/\b[A-Z]\d{3}\b/gi)
    ?.at(-1)
    ?.toUpperCase()
  const last = messages.at(-1) as Message
  const result = (last.role === 'tool' || request.startsWith('Earlier tool calls') ? last.content : undefined) ?? ''
  const tool = result && messages.findLast(({ tool_calls }) => tool_calls)?.tool_calls?.[0]?.function.name

  if (tool === 'refund_order') {
    const refunded = /refundedUsd\\?":(\d+)/.exec(result)?.[1]
    return refunded ? `Done. I have refunded $${refunded} for order ${orderId}.` : `I could not refund it. ${result}`
  }
  if (tool === 'query_order') {
    if (!result.startsWith('{')) return result
    const { item, status, tracking } = JSON.parse(result)
    if (/refund|money back/i.test(request))
      return { name: 'refund_order', input: { orderId, reason: request.slice(0, 60) } }
    return `Order ${orderId} (${item}) is ${status}. The latest news is: ${tracking.at(-1)}.`
  }
  if (orderId && (tool || /order|refund|where|\d{3}/i.test(request))) {
    return { name: 'query_order', input: { orderId, includeLogistics: true } }
  }
  if (!tool && /order|refund|parcel/i.test(request))
    return { name: 'ask_customer', input: { question: 'Which order is it, A123 or B456?' } }
  return 'I am a script, not a model. Ask me where order A123 is, or for a refund of order B456.'
}

const roughTokens = (json: string): number => Math.ceil(json.length / 4)

/** Returns the server's base URL. It waits `pauseMs` before each word, and does not keep the process alive. */
export async function startScriptedServer(pauseMs = 0): Promise<string> {
  const server = createServer(async (request, response) => {
    const body = await text(request)
    const { messages } = JSON.parse(body)
    const reply = replyTo(messages)
    const send = (chunk: object): boolean => response.write(`data: ${JSON.stringify(chunk)}\n\n`)
    const call = typeof reply !== 'string' && { name: reply.name, arguments: JSON.stringify(reply.input) }
    const deltas = call
      ? [{ tool_calls: [{ index: 0, id: `call_${messages.length}`, type: 'function', function: call }] }]
      : `${reply}`.split(/(?= )/).map((content) => ({ content }))

    response.writeHead(200, { 'content-type': 'text/event-stream', connection: 'close' })
    await sleep(pauseMs * 8)
    for (const delta of deltas) {
      await sleep(pauseMs)
      send({ choices: [{ index: 0, delta }] })
    }
    const usage = { prompt_tokens: roughTokens(body), completion_tokens: roughTokens(JSON.stringify(reply)) }
    send({ choices: [{ index: 0, delta: {}, finish_reason: call ? 'tool_calls' : 'stop' }], usage })
    response.end('data: [DONE]\n\n')
  })
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`
}
