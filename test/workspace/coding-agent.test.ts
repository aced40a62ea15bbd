import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { PROJECT } from '../../examples/coding-agent/demo.js'
import { bundler } from '../support/bundle.js'
import { startMock } from '../support/mocks/index.js'
import { hasEnded, scratch } from './support.js'

const bundle = bundler()

const call = (name, input) => ({ toolCalls: [{ name, input }] })
const RUN_TESTS = call('shell', { command: 'node sum.test.mjs' })

function startAgent(main, root, sessions, url) {
  const args = [main, '--model', 'openai:coder', '--sessions', sessions]
  const child = spawn(process.execPath, [...args, root], { env: { ...process.env, OPENAI_BASE_URL: url } })
  onTestFinished(() => void child.kill('SIGKILL'))
  let [printed, read] = ['', 0]
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (printed += text))
  const exited = once(child, 'close')
  return {
    printed: () => printed,
    type: (line) => child.stdin.write(`${line}\n`),
    /** Waits for text after the last that was waited for. */
    async shows(text) {
      await expect.poll(() => printed.slice(read), { timeout: 40_000, interval: 10 }).toContain(text)
      read = printed.indexOf(text, read) + text.length
    },
    kill: (signal) => child.kill(signal) && exited,
    quit: () => child.stdin.end() && exited,
  }
}

test('the coding agent fixes a failing test, though it is killed twice on the way', async () => {
  const { root, folder, read, write } = scratch(PROJECT)
  const git = (...args) => execFileSync('git', args, { cwd: root, encoding: 'utf8' })
  git('init', '-q')
  git('add', '.')
  const mock = await startMock('chat')
  onTestFinished(() => mock.close())
  const main = await bundle.file('examples/coding-agent/main.ts')
  const start = () => startAgent(main, root, join(folder, 'sessions'), mock.url)
  mock.reply(
    call('load_skill', { name: 'fix-tests' }),
    RUN_TESTS,
    call('read_file', { path: 'sum.mjs' }),
    call('shell', { command: 'echo $$ >> ../builds; echo BUILD""ING; sleep 60' }),
    call('edit_file', { path: 'sum.mjs', oldText: 'a - b', newText: 'a + b' }),
    { fault: 'silent' },
    call('shell', { command: 'until [ -e ../go ]; do sleep 0.02; done' }),
    RUN_TESTS,
    'Fixed.\u001b[2J',
  )

  const first = start()
  await first.shows('> ')
  first.type('Fix the failing test.')
  await first.shows('why not: ')
  first.type('always')
  await first.shows('FAIL: sum(2, 3) is -1')
  await first.shows('why not: ')
  first.type('y')
  await first.shows('BUILDING')
  await first.kill('SIGKILL')
  await hasEnded(read('../builds'))

  // This one learns that the command was cut off, makes the edit, and gets Ctrl-C while it waits for the model.
  const second = start()
  await mock.received(5)
  await second.kill('SIGINT')
  expect(second.printed()).toContain('unknown')

  const third = start()
  await third.shows('why not: ')
  third.type('y')
  await third.shows('* shell')
  third.type('Keep the answer short.')
  await third.shows('[Noted]')
  write('../go', '')
  await third.shows('PASS')
  await third.shows('Fixed.')
  expect(await third.quit()).toEqual([0, null])

  expect(third.printed()).not.toContain('\u001b')
  expect([git('diff', '--numstat'), git('ls-files', '--others')]).toEqual(['1\t1\tsum.mjs\n', ''])
  expect(read('../builds')).toMatch(/^\d+\n$/)
  expect([mock.requests.length, mock.refusals]).toEqual([9, []])
  const { system, items } = mock.requests.at(-1)!
  expect(system).toContain(PROJECT['AGENTS.md'].trim())
  for (const text of ['never the test', 'Keep the answer short.']) expect(JSON.stringify(items)).toContain(text)
})
