import { createHash } from 'node:crypto'
import { inspect } from 'node:util'
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js'
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server'
import { createServer as createEverything } from '@modelcontextprotocol/server-everything/dist/server/index.js'
import { Agent } from 'loopwright'
import { connectMcp } from 'loopwright/mcp'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { callOnce, calls } from './support/calls.js'
import { listen, serve } from './support/http.js'
import { startMcp, text } from './support/mcp-http.js'
import { modernServer } from './support/modern-server.mjs'
import { browserSignIn } from './support/oauth.js'

const SECRET = 'DUMMYsecret123456'
const namesOf = ({ tools }) => tools.map(({ name }) => name)

async function connect(options) {
  const connection = await connectMcp(options)
  onTestFinished(connection.close)
  return connection
}

/** The reference server on the older SSE transport. */
async function everythingOverSse() {
  const { server, cleanup } = createEverything()
  let transport: SSEServerTransport
  const { url } = await listen(async (request, response) => {
    if (request.url.startsWith('/messages')) return transport.handlePostMessage(request, response)
    if (request.method !== 'GET') return response.writeHead(405).end()
    transport = new SSEServerTransport('/messages', response)
    onTestFinished(() => cleanup(transport.sessionId))
    await server.connect(transport)
  })
  return { url, server }
}

describe('the reference server on the SSE transport', () => {
  test('has instructions, and resources for your code and for the model', async () => {
    const mcp = await connect({ url: (await everythingOverSse()).url, resources: true, prefix: 'demo' })
    expect(mcp.instructions).toContain('Everything')
    const resources = await mcp.listResources()
    const { uri } = resources[0]
    expect(resources).toContainEqual(expect.objectContaining({ uriTemplate: expect.stringContaining('{resourceId}') }))
    const [content] = await mcp.readResource(uri)
    expect((await callOnce(mcp.tools, 'demo_list_resources')).seen).toContain(uri)
    expect((await callOnce(mcp.tools, 'demo_read_resource', { uri })).seen).toBe(`${uri}\n${content.text}`)
    expect((await callOnce(mcp.tools, 'demo_read_resource', { uri: 'demo://no' })).call.error.kind).toBe(
      'invalid_input',
    )
    await expect(mcp.readResource('demo://no')).rejects.toMatchObject({ code: 'mcp_failed' })
  })

  test('enables a tool that the model can call in the same run', async () => {
    const { url, server } = await everythingOverSse()
    server.registerTool('new_login', { description: 'Signs in.' }, () => {
      server.registerTool('new_orders', { description: 'Lists orders.' }, () => text('A123'))
      return text('Signed in.')
    })
    const mcp = await connect({ url, filter: ({ name }) => name.startsWith('new') })
    const model = new ScriptedModel([calls('new_login'), calls('new_orders'), 'Done.'])
    const { toolCalls } = await new Agent({ model, tools: () => mcp.tools })('Go.')
    expect([model.requests.slice(0, 2).map(namesOf), toolCalls[1].output]).toEqual([
      [['new_login'], ['new_login', 'new_orders']],
      text('A123'),
    ])
  })

  test('announces a changed list, to which the same rules apply', async () => {
    const { url, server } = await everythingOverSse()
    const mcp = await connect({ url, filter: ({ name }) => name.startsWith('new'), needsApproval: true })
    const added = server.registerTool('new', { description: 'New.' }, () => text('ok'))
    await vi.waitFor(() => expect(mcp.tools).toMatchObject([{ name: 'new', needsApproval: true }]), 30_000)
    added.remove()
    await vi.waitFor(() => expect(mcp.tools).toEqual([]), 30_000)
  })
})

test('a server on the 2026 protocol announces a changed list', async () => {
  const names = ['first']
  const handler = createMcpHandler(() => {
    const server = new McpServer({ name: 'modern', version: '1' }, { instructions: 'Be brief.' })
    for (const name of names) server.registerTool(name, { description: name }, () => text('ok'))
    return server
  })
  const mcp = await connect({ url: (await serve(handler.fetch)).url, resources: true })
  expect([mcp.instructions, namesOf(mcp)]).toEqual(['Be brief.', ['first']])
  names.push('second')
  handler.notify.toolsChanged()
  await vi.waitFor(() => expect(namesOf(mcp)).toEqual(names), 30_000)
})

describe('OAuth', () => {
  /** An MCP server with its own authorization server, which checks PKCE. */
  async function protectedServer() {
    const state = { token: 'none', signIns: 0, challenge: '' }
    const handler = createMcpHandler(modernServer)
    const { url } = await serve(async (request) => {
      const { origin, pathname, searchParams } = new URL(request.url)
      if (pathname === '/.well-known/oauth-authorization-server') {
        const endpoints = { authorization_endpoint: `${origin}/authorize`, token_endpoint: `${origin}/token` }
        return Response.json({ issuer: origin, ...endpoints, response_types_supported: ['code'] })
      }
      if (pathname === '/authorize') {
        state.challenge = searchParams.get('code_challenge')
        return Response.redirect(`${searchParams.get('redirect_uri')}?code=granted`)
      }
      if (pathname === '/token') {
        const form = new URLSearchParams(await request.text())
        const proof = createHash('sha256').update(form.get('code_verifier')).digest('base64url')
        if (proof !== state.challenge) return Response.json({ error: 'invalid_grant' }, { status: 400 })
        state.token = `token-${++state.signIns}`
        return Response.json({ access_token: state.token, token_type: 'Bearer' })
      }
      if (pathname !== '/mcp') return new Response(null, { status: 404 })
      const isSignedIn = request.headers.get('authorization') === `Bearer ${state.token}`
      return isSignedIn ? handler.fetch(request) : new Response(null, { status: 401 })
    })
    return Object.assign(state, { url })
  }
  const signIn = ({ url }) => browserSignIn({ registered: { client_id: 'app', issuer: new URL(url).origin } })

  test('signs in on connecting, and again when the token is revoked', async () => {
    const server = await protectedServer()
    const { tools } = await connect({ url: server.url, ...signIn(server) })
    server.token = 'revoked'
    expect((await callOnce(tools, 'locate', { region: 'north' })).seen).toBe('in north')
    expect(server.signIns).toBe(2)
  })

  test('without waitForRedirect, a missing sign-in is named', async () => {
    const server = await protectedServer()
    const { authProvider, waitForRedirect } = signIn(server)
    await expect(connectMcp({ url: server.url, authProvider })).rejects.toThrow(/Sign in first/)
    await connect({ url: server.url, authProvider, waitForRedirect })
    const { tools } = await connect({ url: server.url, authProvider })
    server.token = 'revoked'
    expect((await callOnce(tools, 'locate', { region: 'north' })).call.error.kind).toBe('systemic')
  })

  test('a user who never signs in does not hold the connection for ever', async () => {
    const server = await protectedServer()
    const options = { ...signIn(server), waitForRedirect: () => new Promise(() => {}), connectTimeoutMs: 200 }
    await expect(connectMcp({ url: server.url, ...options })).rejects.toThrow(/connectTimeoutMs/)
  })
})

describe('secrets stay out of printed errors', () => {
  const echo = async (status) =>
    (await listen((request, response) => response.writeHead(status).end(JSON.stringify(request.headers) + request.url)))
      .url
  const script = ['-e', 'console.error(process.argv, process.env.DB); process.exit(1)', '--']

  test.each([
    ['a header', async () => ({ url: await echo(401), headers: { 'x-gateway': `Custom ${SECRET}` } })],
    ['a query', async () => ({ url: `${await echo(500)}?t=${SECRET}` })],
    ['a path', async () => ({ url: `${await echo(404)}/${SECRET}/sse` })],
    ["a provider's token", async () => ({ url: await echo(500), authProvider: { token: async () => SECRET } })],
    ['an argument of a missing program', () => ({ command: './missing', args: ['--token', SECRET] })],
    ['a whole command line', () => ({ command: `missing --token=${SECRET}` })],
    [
      "the server's log",
      () => ({
        command: process.execPath,
        args: [...script, SECRET],
        env: { DB: `pg://a:x${SECRET}@b` },
        onStderr() {},
      }),
    ],
  ])('%s', async (_, options) => {
    const error = await connectMcp(await options()).catch((thrown) => thrown)
    expect(error.code).toBe('mcp_failed')
    expect(inspect(error, { depth: null })).not.toContain(SECRET)
  })

  test.each([
    ['an HTTP error', (_, response) => void response.writeHead(422).end(`bad ${SECRET}`)],
    ['a protocol error', () => ({ error: { code: -32602, message: `bad ${SECRET}`, data: SECRET } })],
    ['an error result', () => ({ ...text(`bad ${SECRET}`), isError: true })],
  ])('%s of a call', async (_, call) => {
    const { tools } = await connect({ url: (await startMcp({ call })).url, headers: { 'x-gateway': SECRET } })
    const printed = inspect((await callOnce(tools, 'act')).result, { depth: null, getters: true })
    expect(printed).toContain('bad [redacted]')
    expect(printed).not.toContain(SECRET)
  })
})
