import { execFile } from 'node:child_process'
import { beforeAll, expect, onTestFinished, test } from 'vitest'
import { bundler } from '../support/bundle.js'
import { type ProtocolName, startMock } from '../support/mocks/index.js'

const bundle = bundler()

const MAIN = 'examples/order-support/main.ts'
let bundled: string
beforeAll(async () => {
  bundled = await bundle.file(MAIN)
})

const start = (args: string[], env = {}, input = '') => node([bundled, ...args], env, input)

function node(command: string[], env = {}, input = '') {
  return new Promise<{ code: unknown; stdout: string; stderr: string }>((resolve) => {
    execFile(process.execPath, command, { env: { ...process.env, ...env } }, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    ).stdin?.end(input)
  })
}

async function provider(protocol: ProtocolName) {
  const mock = await startMock(protocol)
  onTestFinished(() => mock.close())
  return mock
}

test('with no model named it says so, and shows the answers, calls, timings and tokens', async () => {
  const { code, stdout, stderr } = await node(['--import', 'tsx', MAIN])
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' })
  for (const part of ['scripted server', 'query_order', 'Held at customs', 'refund_order', 'refunded $49']) {
    expect(stdout).toContain(part)
  }
  expect(stdout).toMatch(/\d ?ms/)
  expect(stdout).toContain('tokens')
})

test.each([
  ['openai', 'gpt-4.1', 'chat', 'OPENAI_BASE_URL'],
  ['ollama', 'qwen3:8b', 'chat', 'OLLAMA_BASE_URL'],
  ['bedrock', 'us.amazon.nova-pro-v1:0', 'bedrock', 'AWS_ENDPOINT_URL'],
] as const)("--model %s:%s answers the user's questions in one conversation", async (name, id, protocol, variable) => {
  const mock = await provider(protocol)
  mock.reply({ toolCalls: [{ name: 'query_order', input: { orderId: 'B456' } }] }, 'It has arrived.', 'Any time.')
  const { code, stdout } = await start(['--model', `${name}:${id}`], { [variable]: mock.url }, 'B456?\n\nThanks\n')
  expect(code).toBe(0)
  expect(stdout).toMatch(/It has arrived\..*Any time\./s)
  expect(mock.refusals).toEqual([])
  const last = mock.requests.at(-1)!
  expect(last.model).toBe(id)
  expect(last.items.filter(({ type }) => type === 'user').map(({ text }) => text)).toEqual(['B456?', 'Thanks'])
  expect(last.raw).toContain('delivered')
})

test('a wrong key gives the fix and no stack trace', async () => {
  const mock = (await provider('chat')).always({ error: 'auth' })
  const { code, stderr } = await start(['--model', 'openai:gpt-4.1'], { OPENAI_BASE_URL: mock.url }, 'Hello\n')
  expect(code).toBe(1)
  expect(stderr).toContain('OPENAI_API_KEY')
  expect(stderr).not.toMatch(/^\s+at /m)
})

test('a model with no provider is refused, with the forms that work', async () => {
  const { code, stderr } = await start(['--model', 'gpt-4.1'])
  expect(code).toBe(1)
  expect(stderr).toContain('openai:MODEL_ID, bedrock:MODEL_ID, ollama:MODEL_ID')
})
