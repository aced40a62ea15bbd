// The CPU time of one turn through each protocol handler, against calling the agent directly.
import { Agent, tool } from 'loopwright'
import { a2aHandler } from 'loopwright/a2a'
import { agUiHandler } from 'loopwright/ag-ui'
import { agentCoreHandler } from 'loopwright/bedrock'
import { mcpHandler } from 'loopwright/mcp'
import { ScriptedModel } from 'loopwright/testing'
import { z } from 'zod'
import { figure, median, printTable } from './harness/figures.ts'

const TURNS = 300
const PASSES = 15
const WARM_UP_PASSES = 6
const QUESTION = 'Where is order A123?'
const LAST_WORD = 'Friday.'
const ANSWER = [...Array(19).fill('word '), LAST_WORD]

function makeAgent() {
  const lookUp = tool({
    name: 'look_up',
    description: 'Looks up an order.',
    input: z.object({ orderId: z.string() }),
    readOnly: true,
    execute: () => 'shipped',
  })
  const call = { toolCalls: [{ name: 'look_up', input: { orderId: 'A123' } }] }
  const model = new ScriptedModel(({ messages }) => (messages.at(-1)?.role === 'tool' ? { text: ANSWER } : call))
  return new Agent({ name: 'support', model, tools: [lookUp] })
}

type Contender = (agent: ReturnType<typeof makeAgent>) => (id: string) => Promise<string>

/** Calls a handler with no socket in between, and reads the whole response. */
const through =
  (make: typeof agentCoreHandler, path: string, body: (id: string) => object, headers = {}): Contender =>
  (agent) => {
    const handler = make({ agent, authenticate: () => ({ userId: 'ann' }) })
    const init = { method: 'POST', headers: { 'content-type': 'application/json', ...headers } }
    return async (id) =>
      (await handler(new Request(`http://127.0.0.1${path}`, { ...init, body: JSON.stringify(body(id)) }))).text()
  }

const rpc = (method: string, params: object) => ({ jsonrpc: '2.0', id: 1, method, params })
const a2a = (method: string) =>
  through(
    a2aHandler,
    '/',
    (messageId) => rpc(method, { message: { messageId, role: 'ROLE_USER', parts: [{ text: QUESTION }] } }),
    { 'a2a-version': '1.0' },
  )
const agentCore = (accept: string) =>
  through(agentCoreHandler, '/invocations', (sessionId) => ({ sessionId, prompt: QUESTION }), { accept })
const _meta = {
  'io.modelcontextprotocol/protocolVersion': '2026-07-28',
  'io.modelcontextprotocol/clientCapabilities': {},
}

const CONTENDERS: Record<string, Contender> = {
  'Direct call': (agent) => async (id) => (await agent.session(id)(QUESTION)).text,
  'Direct call inside a bare `Request` to `Response` function': through(
    ({ agent }) =>
      async (request) => {
        const { id, prompt } = await request.json()
        return Response.json((await agent.session(id)(prompt as never)).text)
      },
    '/',
    (id) => ({ id, prompt: QUESTION }),
  ),
  'AgentCore, JSON': agentCore('application/json'),
  'AgentCore, streamed': agentCore('text/event-stream'),
  'AG-UI, streamed': through(agUiHandler, '/', (id) => ({
    threadId: id,
    runId: id,
    messages: [{ id, role: 'user', content: QUESTION }],
  })),
  'A2A `SendMessage`': a2a('SendMessage'),
  'A2A `SendStreamingMessage`': a2a('SendStreamingMessage'),
  'MCP `tools/call`': through(
    mcpHandler,
    '/',
    () => rpc('tools/call', { name: 'support', arguments: { input: QUESTION }, _meta }),
    {
      accept: 'application/json, text/event-stream',
      'mcp-protocol-version': '2026-07-28',
      'mcp-method': 'tools/call',
      'mcp-name': 'support',
    },
  ),
}

const times = new Map(Object.keys(CONTENDERS).map((name) => [name, [] as number[]]))
for (let pass = -WARM_UP_PASSES; pass < PASSES; pass++) {
  // Each contender collects some garbage of the one before it, so the order changes with every pass.
  const order = Object.entries(CONTENDERS).map((entry) => ({ entry, place: Math.random() }))
  for (const {
    entry: [name, contender],
  } of order.sort((one, other) => one.place - other.place)) {
    const turn = contender(makeAgent())
    const before = process.cpuUsage()
    for (let index = 0; index < TURNS; index++) {
      const text = await turn(`turn-${index}`)
      if (!text.includes(LAST_WORD)) throw new Error(`${name} did not answer: ${text}`)
    }
    const { user, system } = process.cpuUsage(before)
    if (pass >= 0) times.get(name)?.push((user + system) / 1_000 / TURNS)
  }
}
const medians = [...times].map(([name, values]) => [name, median(values)] as const)
const direct = medians[0]?.[1] as number
printTable(
  ['One turn', 'CPU, ms', 'Against a direct call'],
  medians.map(([name, ms]) => [name, figure(ms), `${figure(ms / direct)}×`]),
)
