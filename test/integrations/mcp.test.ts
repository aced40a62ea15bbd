import fc from 'fast-check'
import { Agent } from 'loopwright'
import { connectMcp } from 'loopwright/mcp'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { callOnce, calls } from './support/calls.js'
import { listen } from './support/http.js'
import { startMcp, text } from './support/mcp-http.js'

async function setUp(behavior?, options?) {
  const server = await startMcp(behavior)
  const connection = await connectMcp({ url: server.url, ...options })
  onTestFinished(connection.close)
  return { server, ...connection, names: connection.tools.map(({ name }) => name) }
}

/** A client that lists these tools, and answers a call with the name that it was called by. */
const listing = (tools) => ({
  request: async ({ method, params }) => (method === 'tools/list' ? { tools } : text(`ran ${params.name}`)),
})

describe('listing', () => {
  test('follows cursors, also those that go round in a circle', async () => {
    const pages = { first: ['a', 'x'], x: ['b', 'y'], y: ['c', 'x'] }
    const list = (cursor = 'first') => ({ tools: [{ name: pages[cursor][0] }], nextCursor: pages[cursor][1] })
    expect((await setUp({ list })).names).toEqual(['a', 'b', 'c'])
  })

  test('refuses a list with no end', async () => {
    let page = 0
    const client = { request: async () => ({ tools: [], nextCursor: String(page++) }) }
    await expect(connectMcp({ client })).rejects.toThrow(/past 1000 pages/)
  })

  test('supplies a description', async () => {
    const { tools } = await setUp({
      tools: [
        { name: 'a', description: ' ' },
        { name: 'b', title: 'Bee', description: null },
      ],
    })
    expect(tools.map(({ description }) => description)).toEqual(['The tool "a" of an MCP server.', 'Bee'])
  })

  test.each([
    ['a Python type name', { properties: { a: { type: 'str' } } }],
    ['required on a field', { properties: { a: { type: 'string', required: true } } }],
    ['a dangling reference', { properties: { a: { $ref: '#/$defs/Gone' } } }],
    ['a reference to a file', { properties: { a: { $ref: 'other.json' } } }],
    ['a Python pattern', { properties: { a: { type: 'string', pattern: '(?P<x>.)' } } }],
    ['a root that is no object', { type: 'string' }],
  ])('a schema with %s costs neither its tool nor the others', async (_, inputSchema) => {
    const sound = { type: 'object', properties: { n: { $ref: '#/$defs/N' } }, $defs: { N: { type: 'number' } } }
    const { tools, server, skipped } = await setUp({
      tools: [{ name: 'odd', inputSchema }, null, { name: 'sound', inputSchema: sound }],
    })
    expect(skipped).toEqual([{ name: '', reason: 'It has no name.' }])
    expect(tools[0].definition.inputSchema).toEqual({ type: 'object', properties: {}, additionalProperties: true })
    expect(tools[0].description).toContain(JSON.stringify(inputSchema))
    expect((await callOnce(tools, 'odd', { a: 'x' })).call.status).toBe('ok')
    expect((await callOnce(tools, 'sound', { n: 'x' })).call.error.kind).toBe('invalid_input')
    expect(server.calls).toMatchObject([{ name: 'odd', arguments: { a: 'x' } }])
  })

  test('an array is given items', async () => {
    const { tools } = await setUp({ tools: [{ name: 'a', inputSchema: { properties: { list: { type: 'array' } } } }] })
    expect(tools[0].definition.inputSchema.properties).toEqual({ list: { type: 'array', items: {} } })
  })

  test('a pattern that may be slow is shown to the model, and left to the server', async () => {
    const slow = (source) => ({ type: 'string', pattern: source })
    const properties = {
      pattern: slow('^(a+)+$'),
      either: { oneOf: [slow('^(a|b)+$'), slow('^(c|d)+$')] },
      keys: { patternProperties: { '^(a+)+$': {} }, additionalProperties: false },
      code: slow('^[A-Z]{2}\\d+$'),
    }
    const { tools, server } = await setUp({ tools: [{ name: 'a', inputSchema: { type: 'object', properties } }] })
    expect(tools[0].definition.inputSchema.properties).toEqual(properties)
    const hard = `${'a'.repeat(100)}!`
    const input = { pattern: hard, either: 'a', keys: { [hard]: 1 }, code: 'AB1' }
    await callOnce(tools, 'a', input)
    await callOnce(tools, 'a', { code: 'ab' })
    await callOnce(tools, 'a', { pattern: {} })
    expect(server.calls.map((call) => call.arguments)).toEqual([input])
  })

  test('defaults are sent, except null, and a long integer is never rounded', async () => {
    const properties = { dryRun: { default: true }, note: { default: null }, id: { type: 'integer' } }
    const { tools, server } = await setUp({ tools: [{ name: 'a', inputSchema: { properties } }] })
    await callOnce(tools, 'a', { id: '7' })
    await callOnce(tools, 'a', { id: '7301122334455667789' })
    expect(server.calls.map((call) => call.arguments)).toEqual([{ id: 7, dryRun: true }])
  })

  test('any JSON as a schema gives a tool', async () => {
    const keyword = fc.constantFrom('type', 'properties', 'required', '$ref', 'anyOf', 'items', 'enum', '$schema', 'a')
    await fc.assert(
      fc.asyncProperty(fc.oneof(fc.jsonValue(), fc.dictionary(keyword, fc.jsonValue())), async (inputSchema) => {
        const { tools } = await connectMcp({ client: listing([{ name: 'a', inputSchema }]) })
        expect(tools[0].definition.inputSchema.type).toBe('object')
        await tools[0].validate({ a: 1 })
      }),
      { seed: 7, numRuns: 200 },
    )
  })
})

describe('names and rules', () => {
  test('aliases are legal, distinct and stable, and the server is called by its own name', async () => {
    const name = fc.oneof(fc.string({ unit: 'grapheme', minLength: 1 }), fc.stringMatching(/^x{60}[a._]{1,9}$/))
    await fc.assert(
      fc.asyncProperty(fc.uniqueArray(name, { minLength: 1 }), async (names) => {
        const connect = (some) => connectMcp({ client: listing(some.map((name) => ({ name }))), prefix: 'fs' })
        const { tools } = await connect(names)
        expect(new Set(tools.map(({ name }) => name)).size).toBe(names.length)
        for (const { name } of tools) expect(name).toMatch(/^fs_[\w-]{1,61}$/)
        const [alone] = (await connect(names.slice(-1))).tools
        expect((await callOnce(tools, alone.name)).seen).toBe(`ran ${names.at(-1)}`)
      }),
      { seed: 7, numRuns: 30 },
    )
  })

  const tools = [{ name: 'read', annotations: { readOnlyHint: true } }, { name: 'write' }]

  test('filters by name or by rule', async () => {
    expect((await setUp({ tools }, { filter: ['write'], prefix: 'fs_' })).names).toEqual(['fs_write'])
    expect((await setUp({ tools }, { filter: (one) => one.readOnly, trustHints: true })).names).toEqual(['read'])
    expect((await setUp({ tools }, { filter: (one) => one.readOnly })).names).toEqual([])
  })

  test.each([[true], [['write']], [(one, input) => one.name === 'write' && input.path === 'a']])(
    'approval rule %# holds a call until it is approved',
    async (needsApproval) => {
      const { server, tools: made } = await setUp({ tools }, { needsApproval, prefix: 'fs' })
      const { result, agent } = await callOnce(made, 'fs_write', { path: 'a' })
      expect([result.stopReason, server.calls]).toEqual(['paused', []])
      await agent.resume({ decisions: { [result.pending[0].id]: { approved: true } } })
      expect(server.calls).toHaveLength(1)
      expect((await callOnce(made, 'fs_read')).call.status).toBe(needsApproval === true ? 'pending' : 'ok')
    },
  )

  test.each([
    [undefined, 1],
    [['read'], 1],
    [['write'], 2],
    [true, 2],
    [(one) => one.name === 'write', 2],
  ])('repeatable rule %# decides whether identical calls reach the server', async (repeatable, count) => {
    const { server, tools: made } = await setUp({ tools }, { repeatable, prefix: 'fs' })
    const model = new ScriptedModel([{ toolCalls: [{ name: 'fs_write' }, { name: 'fs_write' }] }, 'Done.'])
    await new Agent({ model, tools: made })('Go.')
    expect(server.calls).toHaveLength(count)
  })

  test('a misspelt name is refused, and the session is ended', async () => {
    const server = await startMcp({ tools })
    await expect(connectMcp({ url: server.url, needsApproval: ['wrte'] })).rejects.toThrow(/"wrte".*read, write/)
    expect([server.handshakes, server.sessions.size]).toEqual([1, 0])
  })

  test.each([
    [undefined, /exactly one/],
    [{ command: 'x', url: 'http://127.0.0.1:9' }, /exactly one/],
    [{ url: 'localhost:3000' }, /"url" must be/],
    [{ url: 'http://127.0.0.1:9', args: [] }, /unknown option "args"/],
    [{ url: 'http://127.0.0.1:9', headers: { authorization: 'a\nb' } }, /"headers" must be/],
    [{ command: 'x', args: '-y' }, /"args" must be/],
  ])('refuses the options %j', async (options, message) => {
    await expect(connectMcp(options)).rejects.toMatchObject({
      code: 'invalid_config',
      message: expect.stringMatching(message),
    })
  })

  test('a missing SDK names what to install', async () => {
    vi.doMock('@modelcontextprotocol/client', () => Promise.reject(new Error('Cannot find package')))
    onTestFinished(() => vi.doUnmock('@modelcontextprotocol/client'))
    await expect(connectMcp({ url: 'http://127.0.0.1:9' })).rejects.toMatchObject({
      code: 'missing_dependency',
      message: expect.stringContaining('npm install @modelcontextprotocol/client'),
    })
  })
})

describe('results', () => {
  const shown = async (result) => callOnce((await setUp({ call: () => result })).tools, 'act')

  test('media become parts, other content is described, and all is kept in the record', async () => {
    const content = [
      { type: 'audio', mimeType: 'audio/wav', data: 'AAAA' },
      { type: 'image', mimeType: 'image/svg+xml', data: btoa('<svg/>') },
      { type: 'image', mimeType: 'image/png', data: 'not base64!' },
      { type: 'resource', resource: { uri: 'file:///a.pdf', mimeType: 'application/pdf', blob: 'JVBERg==' } },
      { type: 'hologram', depth: 3 },
    ]
    const { content: parts, call } = await shown({ content })
    expect(parts).toEqual([
      { type: 'audio', mediaType: 'audio/wav', data: 'AAAA' },
      { type: 'text', text: '<svg/>' },
      { type: 'text', text: expect.stringMatching(/cannot be shown.*image\/png/) },
      { type: 'document', mediaType: 'application/pdf', data: 'JVBERg==' },
      { type: 'text', text: '{"type":"hologram","depth":3}' },
    ])
    expect(call.output).toEqual({ content })
  })

  test.each([
    [{ structuredContent: { n: 1 } }, '{"n":1}'],
    [{ ...text('{ "n": 1 }'), structuredContent: { n: 1 } }, '{ "n": 1 }'],
    [{ ...text('one'), structuredContent: { result: 'one' } }, 'one'],
    [{ ...text('Found it.'), structuredContent: { n: 1 } }, 'Found it.{"n":1}'],
    [{ content: [] }, 'The tool succeeded and returned nothing.'],
  ])('%j reaches the model once', async (result, expected) => {
    expect((await shown(result)).seen).toBe(expected)
  })
})

test.each([
  ['application/json', (json) => json],
  ['text/event-stream', (json) => `data: ${json}\r\n\r\n`],
])('a long number in a structured result keeps its digits (%s)', async (type, frame) => {
  const call = (_, response, id) =>
    void response
      .writeHead(200, { 'content-type': type })
      .end(frame(`{"jsonrpc":"2.0","id":${id},"result":{"structuredContent":{"id":7301122334455667789,"n":1}}}`))
  const outcome = await callOnce((await setUp({ call })).tools, 'act')
  expect(outcome.call.output.structuredContent).toEqual({ id: '7301122334455667789', n: 1 })
})

describe('failures', () => {
  const http = (status) => (_, response) => void response.writeHead(status).end('internal detail')
  const cutOff = (_, response) => void response.destroy()
  const cutStream = (_, response) => {
    response.writeHead(200, { 'content-type': 'text/event-stream' }).write(':\n\n', () => response.destroy())
  }

  test.each([
    [
      'an error result',
      () => ({ ...text('No such file'), isError: true }),
      undefined,
      1,
      /reported an error: No such file/,
    ],
    [
      'refused input',
      () => ({ ...text('MCP error -32602: Input validation error: a'), isError: true }),
      'invalid_input',
      1,
      /validation error: a/,
    ],
    [
      'invalid params',
      () => ({ error: { code: -32602, message: 'a is too big' } }),
      'invalid_input',
      1,
      /a is too big/,
    ],
    [
      'an internal error',
      () => ({ error: { code: -32603, message: 'internal detail' } }),
      'unexpected',
      1,
      /internal error/,
    ],
    ["the server's own -32000", () => ({ error: { code: -32000, message: 'internal detail' } }), 'unexpected', 1, /./],
    ["the server's own -32001", () => ({ error: { code: -32001, message: 'internal detail' } }), 'unexpected', 1, /./],
    ['HTTP 401', http(401), 'systemic', 1, /internal error/],
    ['HTTP 429', http(429), 'transient', 3, /busy/],
    ['HTTP 503', http(503), 'unknown', 1, /Do not repeat/],
    ['a lost connection', cutOff, 'unknown', 1, /Do not repeat/],
    ['a stream that breaks off', cutStream, 'unknown', 1, /No usable answer/],
    ['a result that makes no sense', () => ({ content: 'text' }), 'unknown', 1, /No usable answer/],
  ])('%s', async (_, call, kind, requests, told) => {
    const { tools, server } = await setUp({ call })
    const outcome = await callOnce(tools, 'act')
    expect([outcome.call.error?.kind, server.calls.length]).toEqual([kind, requests])
    expect(outcome.seen).toMatch(told)
    expect(outcome.seen).not.toContain('internal detail')
  })

  test.each([
    [false, 1],
    [true, 3],
  ])('with trustHints %s, a read-only tool that is cut off is called %i times', async (trustHints, times) => {
    const tools = [{ name: 'act', annotations: { readOnlyHint: true } }]
    const made = await setUp({ tools, call: cutOff }, { trustHints })
    await callOnce(made.tools, 'act')
    expect(made.server.calls).toHaveLength(times)
  })

  test('an abort reaches the server', async () => {
    const controller = new AbortController()
    const { tools, server } = await setUp({ call: () => controller.abort() })
    const { result, call } = await callOnce(tools, 'act', {}, { signal: controller.signal })
    expect([result.stopReason, call.status]).toEqual(['aborted', 'unknown'])
    await vi.waitFor(() => expect(server.notices).toContain('notifications/cancelled'), 30_000)
  })

  test('timeoutMs ends a call', async () => {
    const { tools } = await setUp({ call() {} }, { timeoutMs: 50 })
    expect((await callOnce(tools, 'act')).call.error).toMatchObject({
      kind: 'unknown',
      message: expect.stringContaining('50 ms'),
    })
  })

  test('a refused connection says why, and quotes no secret', async () => {
    const { url } = await listen((_, response) => response.writeHead(401).end())
    const error = await connectMcp({ url: `${url}?key=s3cret`, headers: { authorization: 's3cret' } }).catch(
      (thrown) => thrown,
    )
    expect(error).toMatchObject({ code: 'mcp_failed', message: expect.stringMatching(/HTTP 401.*credentials/) })
    expect(error.message).not.toContain('s3cret')
  })
})

describe('reconnecting', () => {
  test('a new session brings its own tools', async () => {
    const listed = [{ name: 'act' }]
    const server = await startMcp({ tools: listed })
    const mcp = await connectMcp({ url: server.url })
    onTestFinished(mcp.close)
    listed.push({ name: 'new' })
    server.sessions.clear()
    await callOnce(mcp.tools, 'act')
    await vi.waitFor(() => expect(mcp.tools.map(({ name }) => name)).toEqual(['act', 'new']), 30_000)
  })

  test.each([404, 400])(
    'parallel calls on a session that is gone (%i) share one new one, and each runs once',
    async (gone) => {
      const { tools, server } = await setUp({ gone }, { headers: { authorization: 'Bearer t' } })
      server.sessions.clear()
      const toolCalls = [1, 2, 3, 4].flatMap((n) => calls('act', { n }).toolCalls)
      const result = await new Agent({ model: new ScriptedModel([{ toolCalls }, 'Done.']), tools })('Go.')
      expect(result.toolCalls.map(({ status, attempts }) => [status, attempts])).toEqual(Array(4).fill(['ok', 1]))
      expect([server.handshakes, server.calls.length, server.headers.authorization]).toEqual([2, 4, 'Bearer t'])
    },
  )

  test('a server that is down is a transient failure, and is found again when it is back', async () => {
    const { tools, server, close } = await setUp()
    await server.stop()
    server.sessions.clear()
    expect((await callOnce(tools, 'act')).call).toMatchObject({ attempts: 3, error: { kind: 'transient' } })
    await server.start()
    expect((await callOnce(tools, 'act')).call.status).toBe('ok')
    await close()
    expect([server.calls.length, server.sessions.size]).toEqual([1, 0])
  })
})
