import { execFile } from 'node:child_process'
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { expect, inject, onTestFinished } from 'vitest'
import { type ProtocolName, startMock } from '../support/mocks/index.js'

export const manifest = JSON.parse(readFileSync('package.json', 'utf8'))
export const optionalPeers = Object.keys(manifest.peerDependenciesMeta)
export const entries = Object.keys(manifest.exports)
  .filter((path) => path !== './package.json')
  .map((path) => `loopwright${path.slice(1)}`)

/** The path of a tool that the checkout has installed. */
export const bin = (name: string) => resolve('node_modules/.bin', name)

/** Gives what the command printed, and rejects with all of its output if it fails. */
export function run(cwd: string, [command, ...args]: string[], env = {}): Promise<string> {
  // A test runner and `npm run` both leave settings behind that an app's own shell would not have.
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(NODE_PATH|NODE_ENV|VITEST|npm_(?!config))/.test(name),
  )
  const options = { cwd, env: { ...Object.fromEntries(inherited), ...env }, timeout: 540_000, maxBuffer: 2 ** 26 }
  return new Promise((done, fail) => {
    execFile(command!, args, options, (error, stdout) =>
      error ? fail(new Error(`${error.message}\n${stdout}`)) : done(stdout),
    ).stdin?.end()
  })
}

/** A copy of test/package/app, outside the checkout. It is made once for each name. */
export function copyApp(name: string): string {
  const app = join(dirname(inject('tarball')), name)
  if (existsSync(app)) return app
  cpSync('test/package/app', app, { recursive: true })
  writeFileSync(join(app, 'package.json'), '{ "private": true }')
  return app
}

/** A copy of the app in which npm has installed these packages. */
export async function installApp(name: string, ...packages: string[]): Promise<string> {
  const app = copyApp(name)
  if (existsSync(join(app, 'package-lock.json'))) return app
  await run(app, ['npm', 'install', '--engine-strict', '--no-audit', '--no-fund', ...packages])
  return app
}

/** The tarball and nothing else: no optional peer. */
export const bareApp = () => installApp('bare', inject('tarball'))

/** Has `start` run app/job.cjs against a provider on loopback, and checks what both sides saw. */
export async function expectMainJob(protocol: ProtocolName, start: (env: { JOB: string }) => Promise<string>) {
  const mock = await startMock(protocol)
  onTestFinished(() => mock.close())
  const toolCalls = [
    { name: 'query_order', input: { orderId: 'A123' } },
    { name: 'zod3_stock', input: { item: 'lamp' } },
    { name: 'plain_weather', input: { city: 'Leipzig' } },
    { name: 'plain_weather', input: {} },
  ]
  mock.reply({ error: 'outage' }, { toolCalls }, { text: ['It has ', 'shipped.'] })

  const printed = await start({ JOB: JSON.stringify({ protocol, url: mock.url }) })

  expect(JSON.parse(/^\{"job".*$/m.exec(printed)?.[0] ?? printed).job).toEqual({
    text: 'It has shipped.',
    heard: 'It has shipped.',
    stopReason: 'completed',
    attempts: [2, 1],
    calls: [{ orderId: 'A123', includeLogistics: false }, { item: 'lamp' }, { city: 'Leipzig' }, 'invalid_input'],
  })
  expect(mock.refusals).toEqual([])
  const [query, stock] = mock.requests[0]!.tools.map(({ schema }) => schema)
  expect(query).toMatchObject({ required: ['orderId'], properties: { orderId: { description: 'Order number' } } })
  expect(stock).toMatchObject({ properties: { item: { type: 'string' } } })
}
