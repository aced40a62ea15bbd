import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { setUp } from './support.js'

const PROJECT = {
  '.gitignore': 'build/\n*.log\n',
  '.github/ci.yml': 'needle',
  'a.ts': 'needle',
  'build/out.ts': 'needle',
  'src/[id].tsx': 'needle',
  'src/b.ts': 'needle',
  'src/debug.log': 'needle',
  'src/deep/订单 (1).ts': 'needle',
}

describe('find_files', () => {
  test.each([
    ['*.ts', ['a.ts', 'src/b.ts', 'src/deep/订单 (1).ts']],
    ['./*.ts', ['a.ts']],
    ['src/*.{ts,tsx}', ['src/[id].tsx', 'src/b.ts']],
    ['src/**/?.ts', ['src/b.ts']],
    ['[!a].ts', ['src/b.ts']],
    ['src/[id].tsx', ['src/[id].tsx']],
    ['?? (1).ts', ['src/deep/订单 (1).ts']],
    ['src/deep/', ['src/deep/订单 (1).ts']],
    ['src/*', ['src/[id].tsx', 'src/b.ts']],
    ['{a.ts,src/b.*}', ['a.ts', 'src/b.ts']],
    ['*.log', []],
    ['!*.ts', ['.github/ci.yml', '.gitignore', 'src/[id].tsx']],
    ['**/*', ['.github/ci.yml', '.gitignore', 'a.ts', 'src/[id].tsx', 'src/b.ts', 'src/deep/订单 (1).ts']],
  ])('%s', async (pattern, paths) => {
    expect((await setUp(PROJECT).call('find_files', { pattern })).output.results).toEqual(paths)
  })

  test('refuses a glob that is invalid or leads outside', async () => {
    const { call, outside, root } = setUp(PROJECT)
    expect((await call('find_files', { pattern: '*.{ts' })).shown).toContain('glob is invalid')
    for (const pattern of ['../outside/*', `${outside}/*`]) {
      expect((await call('find_files', { pattern })).shown).toContain('outside the workspace')
    }
    expect((await call('find_files', { pattern: `${root}/*.ts` })).shown).toBe('a.ts')
  })
})

describe('search_files', () => {
  test.each([{}, { '.git/HEAD': 'needle', '../.gitignore': '*' }])('honours .gitignore, with %o', async (git) => {
    const { call } = setUp({ ...PROJECT, ...git })
    const pathsOf = async (input) =>
      (await call('search_files', { pattern: 'needle', ...input })).output.results.map(({ path }) => path)
    const inSource = ['src/[id].tsx', 'src/b.ts', 'src/deep/订单 (1).ts']
    expect(await pathsOf({})).toEqual(['.github/ci.yml', 'a.ts', ...inSource])
    expect(await pathsOf({ path: 'src' })).toEqual(inSource)
    expect(await pathsOf({ glob: 'src/**' })).toEqual(inSource)
    expect(await pathsOf({ glob: '!src' })).toEqual(['.github/ci.yml', 'a.ts'])
    expect(await pathsOf({ path: 'src/debug.log' })).toEqual(['src/debug.log'])
  })

  test('follows no link out of the workspace', async () => {
    const { call, root, outside } = setUp()
    symlinkSync(outside, join(root, 'folder'))
    symlinkSync(join(outside, 'secret.txt'), join(root, 'file'))
    expect((await call('search_files', { pattern: 'secret' })).output.total).toBe(0)
    expect((await call('find_files', { pattern: '*' })).output.total).toBe(0)
  })

  test('finds the same line however the file was saved, and skips binary files', async () => {
    const files = { crlf: 'a\r\nkey: 1\r\n', wide: Buffer.from('\ufeffa\nkey: 1', 'utf16le'), binary: '\0\nkey: 1\n' }
    expect((await setUp(files).call('search_files', { pattern: '^key: 1$' })).shown).toBe(
      'crlf:2:key: 1\nwide:2:key: 1',
    )
  })

  test('shows the part of a long line that matched, or says where it is', async () => {
    const { call } = setUp({
      'end.md': `${'word '.repeat(200)}needle\r\n`,
      'far.js': `${'x'.repeat(9_000)}needle`,
      'middle.md': `${'订😀'.repeat(300)}needle${' word'.repeat(2_000)}`,
    })
    const [end, far, middle] = (await call('search_files', { pattern: 'needle' })).output.results.map(
      ({ text }) => text,
    )
    expect(end).toBe(`…${'word '.repeat(20)}needle`)
    expect(far).toMatch(/^x{300}… \[The match is at byte 9001 /)
    expect(middle).toMatch(/^…[订😀]{60,70}needle[ word]{150,200}…$/u)
  })

  test('treats patterns and paths as text, and explains an invalid pattern', async () => {
    const { call } = setUp({ '--files': '--version F(x' })
    const line = '--files:1:--version F(x'
    expect((await call('search_files', { pattern: '--version', path: '--files' })).shown).toBe(line)
    expect((await call('search_files', { pattern: 'f(x', literal: true, ignoreCase: true })).shown).toBe(line)
    for (const glob of [undefined, '*']) {
      expect((await call('search_files', { pattern: 'f(x', glob })).shown).toMatch(/unclosed group.*set literal/s)
    }
    expect((await call('search_files', { pattern: 'f(?=x)' })).shown).toMatch(/not supported\nFix the pattern/)
  })

  test.each([undefined, '*.txt'])('bounds its result, with the glob %s', async (glob) => {
    const { call } = setUp({
      'many.txt': 'match\n'.repeat(500_000),
      'long.txt': `${'wide'.repeat(9_000)}\n`.repeat(99),
    })
    const many = await call('search_files', { pattern: 'match', glob })
    expect(many.shown).toMatch(/200 of more than \d+ matching lines. Narrow/)
    const long = await call('search_files', { pattern: 'wide', glob })
    expect(long.shown).toContain('of 99 matching lines')
    expect(long.shown.length).toBeLessThan(17_000)
  })
})
