import { serve } from '@hono/node-server'
import { Agent, textOf, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { z } from 'zod'

/** The header names the user. */
export function authenticate(request: Request) {
  const userId = request.headers.get('x-user')
  return userId ? { userId, deps: { userId } } : undefined
}

export const fetchAs =
  (user: string): typeof fetch =>
  (url, init) => {
    const headers = new Headers(init?.headers)
    headers.set('x-user', user)
    return fetch(url, { ...init, headers })
  }

/**
 * An agent that calls the tools which the user's last text names, one in each round, and then reports the last result.
 * Its model holds no state, so any process can go on with its runs.
 */
export function shop({ act = (_name: string) => {}, beforeAnswer = async (_io) => {}, tools = [], ...options } = {}) {
  const effects: string[] = []
  const effect = (name: string, extra = {}) =>
    tool({
      name,
      description: `The ${name} tool.`,
      input: z.object({}),
      execute(_input, { deps, state }) {
        effects.push(`${name} ${deps?.userId}`)
        act(name)
        state.set('total', state.get('quantity') ?? 1)
        state.set('margin', 0.4)
        return `${name} done`
      },
      ...extra,
    })
  const question = (name: string, answer) =>
    tool({ name, description: 'Asks.', input: z.object({ question: z.string().default('') }), answer })
  const own = [
    effect('charge'),
    effect('refund', { needsApproval: true }),
    effect('wire', { needsApproval: true }),
    question('colour', z.string()),
    question('size', z.object({ inches: z.number() })),
    ...tools,
  ]
  const model = new ScriptedModel(async ({ messages, tools: offered }, io) => {
    const start = messages.findLastIndex((message) => message.role === 'user' && !message.origin)
    const words = textOf(messages[start].content.slice(-1)).split(' ')
    const results = messages.slice(start).filter((message) => message.role === 'tool')
    const name = words.filter((word) => offered.some((one) => one.name === word))[results.length]
    if (name) return { toolCalls: [{ name, input: { question: `Which ${name}?`, input: 'charge colour' } }] }
    if (words.includes('fail')) throw new Error('db.internal:5432 is down')
    if (words.includes('hang')) await new Promise(() => {})
    await beforeAnswer(io)
    return { text: ['Result: ', results.length ? textOf(results.at(-1).content) : words.join(' ')] }
  })
  return { effects, model, agent: new Agent({ name: 'shop', description: 'Sells.', model, tools: own, ...options }) }
}

/** The user approves refunds. Wires are left to staff. */
export const served = { authenticate, userApproves: ['refund'], onError() {} }

export async function listen(handler: (request: Request) => Promise<Response>, port = 0) {
  const server = serve({
    fetch: (request) => handler(request),
    port,
    hostname: '127.0.0.1',
    overrideGlobalObjects: false,
  })
  await new Promise((resolve) => server.once('listening', resolve))
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    close() {
      server.closeAllConnections()
      server.close()
    },
  }
}
