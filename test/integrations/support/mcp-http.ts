import { randomUUID } from 'node:crypto'
import { json } from 'node:stream/consumers'
import { listen } from './http.js'

export const text = (text) => ({ content: [{ type: 'text', text }] })

/**
 * An MCP server on the bare wire, which can say what no SDK would let it. `call` gives a result, `{ error }`,
 * or nothing if it dealt with the response itself.
 */
export async function startMcp({
  tools = [{ name: 'act' }],
  list = () => ({ tools }),
  call = () => text('ok'),
  gone = 404,
} = {}) {
  const state = { sessions: new Set(), calls: [], notices: [], handshakes: 0, headers: undefined }
  const server = await listen(async (request, response) => {
    const session = request.headers['mcp-session-id']
    state.headers = request.headers
    response.setHeader('connection', 'close')
    if (request.method === 'DELETE') state.sessions.delete(session)
    if (request.method !== 'POST') return response.writeHead(request.method === 'GET' ? 405 : 200).end()
    const { id, method, params } = await json(request)
    const reply = (body, status = 200) =>
      response
        .writeHead(status, { 'content-type': 'application/json' })
        .end(JSON.stringify({ jsonrpc: '2.0', id, ...body }))

    if (method === 'initialize') {
      const fresh = randomUUID()
      state.handshakes++
      state.sessions.add(fresh)
      response.setHeader('mcp-session-id', fresh)
      const serverInfo = { name: 'wire', version: '1' }
      return reply({ result: { protocolVersion: '2025-06-18', capabilities: { tools: {} }, serverInfo } })
    }
    if (!state.sessions.has(session)) {
      return reply({ error: { code: -32000, message: 'No valid session ID provided' } }, session ? gone : 400)
    }
    if (id === undefined) {
      state.notices.push(method)
      return response.writeHead(202).end()
    }
    if (method === 'tools/list') return reply({ result: list(params?.cursor) })
    if (method === 'ping') return reply({ result: {} })
    state.calls.push(params)
    const result = await call(params, response, id)
    if (result) reply(result.error ? result : { result })
  })
  return Object.assign(state, server)
}
