import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { setUp } from './support.js'

const SECRET = ['.env', '.env.local', 'api/.ENV.production', 'deploy/prod.env', '.envrc']
const ORDINARY = ['.env.example', '.env.local.sample', 'src/env.ts', 'venv/.env/site.py']
const FILES = Object.fromEntries([...SECRET, ...ORDINARY].map((path) => [path, 'KEY=hunter2\n']))

test('no file tool reveals or changes an env file, also through a link', async () => {
  const { calls, root, read } = setUp(FILES)
  symlinkSync('.env', join(root, 'notes.txt'))
  for (const path of [...SECRET, 'notes.txt']) {
    const records = await calls([
      ['read_file', { path }],
      ['search_files', { path, pattern: 'KEY' }],
      ['edit_file', { path, oldText: 'KEY=h', newText: 'x' }],
      ['write_file', { path, content: 'x' }],
    ])
    expect(records.map(({ shown }) => shown)).toEqual(Array(4).fill(expect.stringContaining('may hold secrets')))
    expect(read(path)).toBe('KEY=hunter2\n')
  }
})

test('examples, and folders named .env, stay readable', async () => {
  const { call } = setUp(FILES)
  const { output } = await call('search_files', { pattern: 'KEY' })
  expect([output.results.map(({ path }) => path), output.total]).toEqual([ORDINARY, ORDINARY.length])
  expect((await call('search_files', { pattern: 'KEY', path: 'venv/.env' })).output.total).toBe(1)
  expect((await call('read_file', { path: '.env.example' })).shown).toContain('KEY')
})

test('the options lift the protections', async () => {
  const { call } = setUp(FILES, { allowEnvFiles: true, allowGitSettings: true })
  expect((await call('read_file', { path: '.env' })).shown).toContain('hunter2')
  expect((await call('search_files', { pattern: 'KEY' })).output.total).toBe(SECRET.length + ORDINARY.length)
  expect((await call('write_file', { path: '.git/hooks/pre-commit', content: 'true' })).status).toBe('ok')
})
