import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { TaskState } from '@a2a-js/sdk'
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio'
import { build } from 'esbuild'
import { remoteAgent } from 'loopwright/a2a'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { collect, failure, onRequest, setup } from '../core/helpers.js'
import { a2aClient, agUiClient, invokeRuntime, mcpClient, message } from './support/clients.js'

const ROOT = join(import.meta.dirname, '../..')
const ANSWER = 'Result: charge done'
mkdirSync(join(ROOT, '.cache'), { recursive: true })
const dir = mkdtempSync(join(ROOT, '.cache', 'protocols-'))
const outfile = join(dir, 'server.mjs')

beforeAll(async () => {
  const entryPoints = [join(import.meta.dirname, 'support/server.ts')]
  const tsconfig = join(ROOT, 'tsconfig.json')
  await build({ entryPoints, outfile, tsconfig, bundle: true, platform: 'node', format: 'esm', packages: 'external' })
})
afterAll(() => rmSync(dir, { recursive: true }))

async function startServer(settings: object) {
  const child = spawn(process.execPath, [outfile, JSON.stringify({ dir, ...settings })], {
    stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
  })
  onTestFinished(() => void child.kill('SIGKILL'))
  const [url] = await once(child, 'message')
  return { child, url }
}

test('a server that is killed in the middle of its tasks is replaced, and no side effect is repeated', async () => {
  const { child, url } = await startServer({ stalls: true })
  let count = 0
  const stalled = new Promise((resolve) => child.on('message', () => ++count === 7 && resolve(count)))

  const a2a = await a2aClient(`${url}/a2a`)
  const { id } = await a2a.sendMessage(message('charge', {}, { returnImmediately: true }))
  const blocking = message('charge')
  const agUi = agUiClient(`${url}/ag-ui`, 'charge')
  const clients = await Promise.all(['legacy', 'auto'].map((mode) => mcpClient(`${url}/mcp`, { mode })))
  const callTool = (index: number, signal?: AbortSignal) =>
    clients[index].callTool(
      { name: 'shop', arguments: { input: 'charge' }, _meta: { 'loopwright/requestId': index } },
      { signal },
    )
  const invoke = () => invokeRuntime(url, { prompt: 'charge', requestId: 'order-1' })
  const tools = [
    remoteAgent({ url: `${url}/a2a`, headers: { 'x-user': 'ann' } }).asTool({ name: 'shop', description: 'Sells.' }),
  ]
  const delegated = setup(onRequest(['shop', { input: 'charge' }]), { tools }).agent('Go')
  const giveUp = new AbortController()
  const cutOff = [a2a.sendMessage(blocking), callTool(0, giveUp.signal), callTool(1, giveUp.signal), invoke()].map(
    failure,
  )
  const halfRead = new Promise((resolve) => agUi.subscribe({ onTextMessageContentEvent: () => void resolve(true) }))
  const streaming = agUi.runAgent().catch(() => {})

  await Promise.all([stalled, halfRead])
  child.kill('SIGKILL')
  await once(child, 'exit')
  giveUp.abort()
  await Promise.all([...cutOff, streaming])
  expect(agUi.messages.at(-1).content).toBe('Half of an')
  await startServer({ port: Number(new URL(url).port) })

  const [updates, task, legacy, modern, invoked] = await Promise.all([
    collect(a2a.resubscribeTask({ id })),
    a2a.sendMessage(blocking),
    callTool(0),
    callTool(1),
    invoke(),
    agUi.runAgent(),
  ])
  expect(updates.at(-1).payload.value.status.state).toBe(TaskState.TASK_STATE_COMPLETED)
  expect(agUi.messages.map(({ role }) => role)).toEqual(['user', 'assistant', 'tool', 'assistant'])
  expect([
    task.artifacts[0].parts[0].content.value,
    agUi.messages.at(-1).content,
    legacy.content[0].text,
    modern.content[0].text,
    invoked.text,
    (await delegated).toolCalls[0].output,
  ]).toEqual(Array(6).fill(ANSWER))
  expect(readFileSync(join(dir, 'effects'), 'utf8')).toBe('charge\n'.repeat(7))
}, 120_000)

test.each(['legacy', 'auto'])(
  'over stdio, a %s client gets forms and the answer',
  async (mode) => {
    const settings = { dir: mkdtempSync(join(dir, 'stdio-')), stdio: true }
    const transport = new StdioClientTransport({ command: process.execPath, args: [outfile, JSON.stringify(settings)] })
    const client = await mcpClient(transport, {
      mode,
      onForm: () => ({ action: 'accept', content: { answer: 'Blue' } }),
    })
    expect((await client.callTool({ name: 'shop', arguments: { input: 'refund colour' } })).content[0].text).toBe(
      'Result: Blue',
    )
    expect(readFileSync(join(settings.dir, 'effects'), 'utf8')).toBe('refund\n')
  },
  60_000,
)
