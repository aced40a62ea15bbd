import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, expect, test } from 'vitest'
import { bareApp, bin, expectMainJob, run } from './apps.js'

let app: string
let tools: string
const tool = (name: string) => join(tools, 'node_modules/.bin', name)
/** Bundles are written outside the app, where no package can be found. */
const bundled = (name: string) => join(app, '../bundles', name)

beforeAll(async () => {
  app = await bareApp()
  tools = join(app, '../runtimes')
  cpSync('test/package/runtimes', tools, { recursive: true })
  await run(tools, ['npm', 'ci', '--no-audit', '--no-fund'])
})

async function esbuild(entry: string, outfile: string, ...flags: string[]) {
  await run(app, [bin('esbuild'), entry, '--bundle', `--outfile=${bundled(outfile)}`, ...flags])
  return bundled(outfile)
}

test('Bun', () =>
  expectMainJob('chat', (env) => run(app, [tool('bun'), '--no-install', 'openai.mjs'], { ...env, DO_NOT_TRACK: '1' })))

test('Deno', () => {
  const command = [tool('deno'), 'run', '--allow-net=127.0.0.1', '--allow-env', '--allow-read=.', 'openai.mjs']
  const settings = { DENO_NO_UPDATE_CHECK: '1', DENO_DIR: join(tools, 'deno') }
  return expectMainJob('chat', (env) => run(app, command, { ...env, ...settings }))
})

test.each([
  ['without', ''],
  ['with', '"nodejs_compat"'],
])('workerd %s nodejs_compat', async (_name, flags) => {
  const bundle = await esbuild('worker.mjs', 'worker.js', '--format=esm', '--conditions=workerd,worker')
  // workerd refuses this option, which a run as short as the one below would not reach.
  expect(readFileSync(bundle, 'utf8')).not.toContain('redirect: "error", window: null')
  const config = `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (services = [
      (name = "main", worker = (
        modules = [(name = "worker.js", esModule = embed "worker.js")],
        compatibilityDate = "2025-10-01",
        compatibilityFlags = [${flags}],
        bindings = [(name = "JOB", fromEnvironment = "JOB")],
      )),
      (name = "internet", network = (allow = ["local"])),
    ]);`
  writeFileSync(bundled('config.capnp'), config)
  await expectMainJob('chat', (env) => run(app, [tool('workerd'), 'test', bundled('config.capnp')], env))
})

test.each([
  ['chat', 'openai.mjs', 'browser.mjs', '--platform=browser --format=esm --minify'],
  ['chat', 'openai.mjs', 'node.mjs', '--platform=node --format=esm'],
  ['bedrock', 'bedrock.mjs', 'bedrock.cjs', '--platform=node --format=cjs --minify'],
] as const)('an esbuild bundle on %s, from %s to %s', async (protocol, entry, outfile, flags) => {
  const bundle = await esbuild(entry, outfile, ...flags.split(' '))
  await expectMainJob(protocol, (env) => run(app, [process.execPath, bundle], env))
})

test('a Vite bundle', async () => {
  const build = { outDir: bundled('vite'), lib: { entry: 'openai.mjs', formats: ['es'], fileName: 'main' } }
  // Vite only warns when it replaces a Node module with an empty one.
  const config = `export default { build: { ...${JSON.stringify(build)}, emptyOutDir: true,
    rolldownOptions: { onwarn(warning) { throw new Error(warning.message) } } } }`
  writeFileSync(join(app, 'vite.config.mjs'), config)
  expect(await run(app, [tool('vite'), 'build'])).not.toContain('externalized')
  await expectMainJob('chat', (env) => run(app, [process.execPath, bundled('vite/main.mjs')], env))
})

test('Jest, with no transform', () => {
  const config = JSON.stringify({ rootDir: app, transform: {}, cacheDirectory: join(tools, 'jest'), watchman: false })
  return expectMainJob('chat', (env) => run(app, [tool('jest'), '--runInBand', '--config', config], env))
})
