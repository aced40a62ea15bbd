import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { connectMcp } from 'loopwright/mcp'
import { describe, test, vi } from 'vitest'
import { bundler } from '../support/bundle.js'
import { callOnce } from './support/calls.js'

const bundle = bundler()

/** A zombie has ended: in a container, nobody may be there to reap it. */
const isRunning = (pid) => /^\s*[^Z\s]/.test(spawnSync('ps', ['-o', 'stat=', '-p', pid], { encoding: 'utf8' }).stdout)

function server({ onTestFinished }, ...args) {
  const dir = mkdtempSync(join(tmpdir(), 'mcp-'))
  const JOURNAL = join(dir, 'journal')
  writeFileSync(JOURNAL, '')
  onTestFinished(() => rmSync(dir, { recursive: true }))
  const lines = () => readFileSync(JOURNAL, 'utf8').split('\n').filter(Boolean)
  const pids = () => lines().flatMap((line) => /^pid (\d+)/.exec(line)?.[1] ?? [])
  return {
    options: {
      command: process.execPath,
      args: ['test/integrations/support/stdio-server.mjs', ...args],
      env: { JOURNAL },
    },
    pids,
    running: () => pids().filter(isRunning),
    calls: () => lines().filter((line) => !line.startsWith('pid')),
  }
}

describe.skipIf(process.platform === 'win32').concurrent('a stdio server', () => {
  test('is ended together with its wrapper, though it ignores EOF and SIGTERM', async (context) => {
    const { options, running } = server(context, 'wrapper', 'stubborn')
    const { tools, close } = await connectMcp(options)
    context.expect(running()).toHaveLength(2)
    await Promise.all([close(), close()])
    context.expect(running()).toEqual([])
    context.expect((await callOnce(tools, 'act')).result.stopReason).toBe('tool_failure')
    context.expect(running()).toEqual([])
  })

  test('is replaced when it hangs, and no call is sent twice', async (context) => {
    const { options, running, pids, calls } = server(context)
    const { tools, close } = await connectMcp(options)
    context.onTestFinished(close)
    const hung = await callOnce([{ ...tools[0], timeoutMs: 50 }], 'act', { wedge: true })
    const later = await Promise.all([callOnce(tools, 'act'), callOnce(tools, 'act')])
    context.expect([hung, ...later].map(({ call }) => call.status)).toEqual(['unknown', 'ok', 'ok'])
    context.expect([pids().length, calls()]).toEqual([2, ['act', 'act']])
    await vi.waitFor(() => context.expect(running()).toEqual(pids().slice(1)), 30_000)
  })

  test('is kept when only one call is slow, and its long numbers keep their digits', async (context) => {
    const { options, pids } = server(context)
    const { tools, close } = await connectMcp(options)
    context.onTestFinished(close)
    await callOnce([{ ...tools[0], timeoutMs: 3_000 }], 'act', { ignore: true })
    const { call } = await callOnce(tools, 'act', { long: '7301122334455667789' })
    context.expect([pids().length, call.output.structuredContent]).toEqual([1, ['7301122334455667789']])
  })

  test('is ended when it never answers', async (context) => {
    const { options, running, pids } = server(context, 'wrapper', 'mute')
    await context.expect(connectMcp({ ...options, connectTimeoutMs: 2_000 })).rejects.toThrow(/connectTimeoutMs/)
    context.expect(pids()).not.toEqual([])
    context.expect(running()).toEqual([])
  })

  test('that fails to start is quoted, and leaves no child behind', async (context) => {
    const { options, running, pids } = server(context, 'orphan')
    await context.expect(connectMcp({ ...options, onStderr() {} })).rejects.toMatchObject({
      code: 'mcp_failed',
      message: context.expect.stringContaining('API_TOKEN is not set'),
    })
    context.expect(pids()).toHaveLength(1)
    context.expect(running()).toEqual([])
  })

  test('is ended when the application is killed', async (context) => {
    const { options, running } = server(context, 'wrapper', 'stubborn')
    const program = `import('loopwright/mcp').then((mcp) => mcp.connectMcp(${JSON.stringify(options)})).then(() => console.log('up'))`
    const application = spawn(process.execPath, [await bundle.program(program)])
    await once(application.stdout, 'data')
    context.expect(running()).toHaveLength(2)
    application.kill('SIGKILL')
    await vi.waitFor(() => context.expect(running()).toEqual([]), { timeout: 30_000, interval: 250 })
  })

  test.for(['crash', 'flood'])('is restarted after a %s, and the call is not repeated', async (name, context) => {
    const { options, calls, pids, running } = server(context)
    const { tools, close } = await connectMcp(options)
    context.expect((await callOnce(tools, name)).call).toMatchObject({ status: 'unknown', attempts: 1 })
    context.expect((await callOnce(tools, 'act')).call).toMatchObject({ status: 'ok', attempts: 1 })
    await close()
    context.expect(calls()).toEqual([name, 'act'])
    context.expect(pids()).toHaveLength(2)
    context.expect(running()).toEqual([])
  })

  test('that is not installed is named, without its arguments', async ({ expect }) => {
    const error = await connectMcp({ command: './no-such-server', args: ['--token=s3cret'] }).catch((thrown) => thrown)
    expect(error).toMatchObject({ code: 'mcp_failed', message: expect.stringMatching(/no-such-server.*ENOENT/) })
    expect(error.message).not.toContain('s3cret')
  })
})
