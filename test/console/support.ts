import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises'
import { dirname, join, resolve } from 'node:path'
import { build } from 'esbuild'
import { afterAll, beforeAll, onTestFinished, vi } from 'vitest'

/** A module in TypeScript, whose model does what the message says. */
export const SHOP = `
import { existsSync, appendFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { Agent, slidingWindow, textOf, tool, workflow } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { z } from 'zod'
import { prompt } from './lib/prompt.js'

enum Tools { refund, ask, hold }
const description = 'A tool.'
const tools = [
  tool({ name: 'refund', description, input: z.object({ usd: z.number().default(500) }), needsApproval: true,
    execute: ({ usd }) => { appendFileSync('refunds.log', usd + '\\n'); return 'refunded ' + usd } }),
  tool({ name: 'ask', description, input: z.object({}), answer: z.string() }),
  tool({ name: 'hold', description, input: z.object({}), readOnly: true,
    async execute(_input, { signal }) { while (!existsSync('release')) await sleep(10, 0, { signal }); return 'released' } }),
]
const model = new ScriptedModel(({ messages }) => {
  const last = messages.findLast((one) => !('origin' in one))!
  const text: string = textOf(last.content)
  return last.role === 'user' && text in Tools ? { toolCalls: [{ name: text }] } : 'Heard: ' + text
})
const middleware = [{ model: (request, next) => next({ ...request, system: request.system + ' Added by middleware.' }) }]
export const shop = new Agent({ name: 'shop', model, tools, systemPrompt: prompt, middleware, context: slidingWindow({ maxTokens: 1200 }) })
export const report = workflow({ name: 'report', run: async (flow, { topic }) => topic + ': ' + await flow.wait('review', z.boolean()) })
`

export const SHOP_FILES = { 'agent.ts': SHOP, 'lib/prompt.ts': "export const prompt: string = 'First prompt.'" }

/** Builds the package once for a test file. Returns a function that makes a project which has it installed. */
export function projects() {
  let root: string
  let count = 0
  beforeAll(async () => {
    await mkdir('.cache', { recursive: true })
    root = await mkdtemp(resolve('.cache/console-'))
    const outdir = join(root, 'node_modules/loopwright')
    const entries = Object.fromEntries(['testing', 'openai'].map((name) => [name, `src/entries/${name}.ts`]))
    const entryPoints = { cli: 'src/cli/main.ts', index: 'src/index.ts', ...entries }
    await build({
      entryPoints,
      outdir,
      bundle: true,
      splitting: true,
      format: 'esm',
      platform: 'node',
      packages: 'external',
    })
    await writeFile(join(outdir, 'package.json'), '{"type":"module","exports":{".":"./index.js","./*":"./*.js"}}')
    await writeFile(join(root, 'package.json'), '{}')
    await writeFile(join(root, 'tsconfig.json'), '{}')
  })
  afterAll(() => rm(root, { recursive: true }))

  return async (files: Record<string, string>) => {
    const dir = join(root, `project-${++count}`)
    const write = async (name: string, text: string) => {
      await mkdir(dirname(join(dir, name)), { recursive: true })
      await writeFile(join(dir, name), text)
    }
    for (const [name, text] of Object.entries(files)) await write(name, text)
    const start = (args: string[], env = {}) =>
      spawn(process.execPath, [join(root, 'node_modules/loopwright/cli.js'), ...args], {
        cwd: dir,
        env: { ...process.env, ...env },
      })
    return {
      dir,
      write,
      start,
      /** Starts the console, and returns its address. It stops with the test. */
      async dev(module = 'agent.ts', env = {}) {
        const child = start(['dev', module, '--port', '0', '--json'], env)
        child.stderr.resume()
        const exited = once(child, 'exit')
        onTestFinished(async () => void (child.kill() && (await exited)))
        return JSON.parse(String(await once(child.stdout, 'data'))).url as string
      },
    }
  }
}

export const eventually = (check) => vi.waitFor(check, { timeout: 50_000, interval: 30 })
