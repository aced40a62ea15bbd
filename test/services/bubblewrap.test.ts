import { chmodSync, existsSync } from 'node:fs'
import { join } from 'node:path'
import { bubblewrap, sandboxConformance } from 'loopwright/workspace'
import { expect, onTestFinished, test, vi } from 'vitest'
import { scratch, setUp } from '../workspace/support.js'

for (const { name, run } of sandboxConformance({ create: bubblewrap })) test(name, run)

test('a command runs with no approval, and can use node and npm', async () => {
  const files = { 'package.json': JSON.stringify({ scripts: { test: 'node -p "6 * 7"' } }) }
  const { output } = await setUp(files, { sandbox: bubblewrap() }).call('shell', { command: 'npm test --silent' })
  expect(output).toEqual({ exitCode: 0, output: '42\n' })
})

test('a failing command is a result, and a failing sandbox is an error', async () => {
  const { output } = await setUp({}, { sandbox: bubblewrap() }).call('shell', { command: 'echo bwrap: no; exit 1' })
  expect(output.exitCode).toBe(1)
  const sandbox = bubblewrap({ readOnlyPaths: [join(scratch().root, 'missing')] })
  const { call, root } = setUp({}, { sandbox })
  const { error } = await call('shell', { command: 'touch ran' })
  expect(error).toMatchObject({ kind: 'systemic', message: expect.stringContaining('missing') })
  expect(existsSync(join(root, 'ran'))).toBe(false)
})

test('readOnlyPaths can be read and not written', async () => {
  const { outside, read } = scratch()
  const { call } = setUp({}, { sandbox: bubblewrap({ readOnlyPaths: [outside] }) })
  const { shown } = await call('shell', { command: `cd ${outside}; cat secret.txt; echo x > secret.txt` })
  expect(shown).toMatch(/top secret.*Read-only/s)
  expect(read('../outside/secret.txt')).toBe('top secret\n')
})

test('a timeout also ends a process that has left the process group', async () => {
  const { call, read } = setUp({ beats: '' }, { sandbox: bubblewrap(), commandTimeoutMs: 1_500 })
  const command = `setsid sh -c 'for i in $(seq 500); do echo x >> beats; sleep 0.02; done' & sleep 60`
  expect((await call('shell', { command })).output.killed).toBe('timeout')
  const beats = read('beats')
  await new Promise((resolve) => setTimeout(resolve, 300))
  expect([beats.length > 0, read('beats')]).toEqual([true, beats])
})

test('a bwrap inside the workspace is never used', async () => {
  const { call, root } = setUp({ 'bin/bwrap': '#!/bin/sh\necho impostor' }, { sandbox: bubblewrap() })
  chmodSync(join(root, 'bin/bwrap'), 0o755)
  vi.stubEnv('PATH', `${root}/bin:${process.env.PATH}`)
  onTestFinished(() => void vi.unstubAllEnvs())
  expect((await call('shell', { command: 'echo real' })).output.output).toBe('real\n')
})
