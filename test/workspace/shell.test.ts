import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { bubblewrap, sandboxConformance } from 'loopwright/workspace'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { runInProcessGroup, shellArguments } from '../../src/extensions/workspace/process-group.js'
import { hasEnded, setUp } from './support.js'

const unasked = (options = {}, agentOptions = {}) => setUp({}, { needsApproval: false, ...options }, agentOptions)
const turn = (command) => JSON.stringify([{ name: 'shell', input: { command } }])
/** Its child ignores the signals that can be ignored. */
const STUBBORN = '(trap "" TERM INT HUP; sleep 60) & echo $!'

test('with no sandbox, a command waits for approval', async () => {
  const { agent, root } = setUp()
  const { pending } = await agent(turn('touch ran'))
  expect(existsSync(join(root, 'ran'))).toBe(false)
  await agent.resume({ decisions: { [pending[0]!.id]: { approved: true } } })
  expect(existsSync(join(root, 'ran'))).toBe(true)
})

test('returns the exit code and both streams in order, and gives the command no input', async () => {
  const { call, root } = unasked()
  const { output, status, shown } = await call('shell', { command: 'pwd; echo err >&2; cat; echo out; exit 3' })
  expect([status, output]).toEqual(['ok', { exitCode: 3, output: `${root}\nerr\nout\n` }])
  expect(shown).toContain('Exit code 3')
})

test('streams progress while the command runs', async () => {
  const { call, agent, write } = unasked()
  agent.on('toolProgress', ({ data }) => write('seen', data))
  const { output } = await call('shell', { command: 'echo first; until [ -s seen ]; do sleep 0.01; done; cat seen' })
  expect(output.output).toBe('first\nfirst\n')
})

test('keeps the start and the end of long output', async () => {
  const { shown } = await unasked().call('shell', { command: 'echo START; yes 😀😀 | head -n 1000000; echo END' })
  expect(shown).toMatch(/^START\n.*\[49\d{5} characters omitted.*END\n\[Exit code 0]$/s)
  expect([shown.length < 25_000, shown.isWellFormed(), shown.includes('\ufffd')]).toEqual([true, true, false])
})

test('ends neither inside a key, which a hook could then not mask', async () => {
  const { output } = await unasked().call('shell', { command: 'yes sk-Zq7Zq7Zq7Zq7Zq7Zq7Z | head -n 20000' })
  expect(output.output.replaceAll('sk-Zq7Zq7Zq7Zq7Zq7Zq7Z', '').trim()).toMatch(/^\[\d+ characters omitted[^\]]*]$/)
})

test("passes on none of the process's secrets", async () => {
  vi.stubEnv('DATABASE_URL', 'hunter2')
  onTestFinished(() => void vi.unstubAllEnvs())
  const { shown } = await unasked({ env: { GIVEN: 'yes' } }).call('shell', { command: 'env' })
  expect(shown).toContain('GIVEN=yes')
  expect(shown).not.toMatch(/hunter2|dummy/)
})

describe('the whole process group is killed', () => {
  test.each([
    ['commandTimeoutMs', { commandTimeoutMs: 300 }, {}],
    ['limits.toolTimeoutMs', {}, { limits: { toolTimeoutMs: 300 } }],
  ])('at %s, which is a known outcome', async (_name, options, agentOptions) => {
    const { status, output, shown } = await unasked(options, agentOptions).call('shell', {
      command: `${STUBBORN}; wait`,
    })
    expect([status, output.killed]).toEqual(['ok', 'timeout'])
    expect(shown).toContain('timed out')
    if (output.output) await hasEnded(output.output)
  })

  test('when the run is stopped, which is a known outcome', async () => {
    const { call, agent } = unasked()
    const controller = new AbortController()
    agent.on('toolProgress', () => controller.abort())
    const { status, output } = await call('shell', { command: `${STUBBORN}; wait` }, { signal: controller.signal })
    expect([status, output.killed]).toEqual(['ok', 'stopped'])
    await hasEnded(output.output)
  })

  test('when the command ends', async () => {
    await hasEnded((await unasked().call('shell', { command: STUBBORN })).output.output)
  })
})

test('a sandbox that cannot start stops the run, and the command does not run on the host', async () => {
  const { agent, root } = setUp({}, { sandbox: bubblewrap({ executable: '/nonexistent/bwrap' }) })
  const { stopReason, toolCalls } = await agent(turn('touch ran'))
  expect([stopReason, existsSync(join(root, 'ran'))]).toEqual(['tool_failure', false])
  expect(toolCalls[0]!.error!.message).toMatch(/sandbox could not start.*nonexistent/)
})

test('the conformance suite fails a sandbox that confines nothing', async () => {
  const { outside } = setUp()
  vi.stubEnv('HOME', outside)
  onTestFinished(() => void vi.unstubAllEnvs())
  const checks = sandboxConformance({
    create: () => ({ run: (request) => runInProcessGroup(shellArguments(request.command), request) }),
  })
  const outcomes = await Promise.allSettled(checks.map(({ run }) => run()))
  const failed = checks.filter((_, index) => outcomes[index]!.status === 'rejected').map(({ name }) => name)
  expect(failed).toEqual([
    'writes nothing outside root',
    'hides the home folder',
    'enforces protectedPaths',
    'has no network',
  ])
})
