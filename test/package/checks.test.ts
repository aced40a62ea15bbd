import { spawnSync } from 'node:child_process'
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join, resolve } from 'node:path'
import { describe, expect, onTestFinished, test } from 'vitest'
import { importProblems } from '../../scripts/support/imports.js'

/** Runs one of the check scripts on a folder that holds just these files. */
function check(script: string, files: Record<string, string>) {
  const folder = mkdtempSync(join(tmpdir(), 'loopwright-check-'))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true })
    writeFileSync(join(folder, path), text)
  }
  symlinkSync(resolve('node_modules'), join(folder, 'node_modules'))
  const args = [resolve('node_modules/tsx/dist/cli.mjs'), resolve(`scripts/${script}.ts`)]
  return spawnSync(process.execPath, args, { cwd: folder, encoding: 'utf8' })
}

test('the model id check knows which DeepSeek ids are served', () => {
  const ids = "'deepseek-chat', 'deepseek-v9', 'deepseek-flash', 'deepseek-r1:8b'"
  const { stderr } = check('check-model-ids', { 'docs/a.md': ids, 'examples/a.ts': '' })
  expect(stderr.match(/deepseek-\S+ is \w+/g)).toEqual(['deepseek-chat is deprecated', 'deepseek-v9 is not'])
})

describe('the import check', () => {
  test('fails the process on an outward import', () => {
    const { status, stderr } = check('check-imports', { 'src/loop/a.ts': "import '../agent/agent.js'" })
    expect(stderr).toContain('src/loop/a.ts imports agent/agent.ts, which is further out')
    expect(status).toBe(1)
  })

  test.each([
    ['a type', { 'protocol/a.ts': "import type { B } from '../loop/b.js'" }, 'further out'],
    ['an inline type', { 'protocol/a.ts': "type A = import('../loop/b.js').B" }, 'further out'],
    ['a re-export', { 'log/a.ts': "export * from '../stores/file/b.js'" }, 'further out'],
    ['a dynamic import', { 'agent/a.ts': "import('../inspect/b.js')" }, 'further out'],
    ['the package by name', { 'testing/a.ts': "import 'loopwright/openai'" }, 'further out'],
    ['a file outside src', { 'cli/a.ts': "import '../../test/b.js'" }, 'further out'],
    ['internals in an extension', { 'extensions/a/a.ts': "import type {} from '../../log/b.js'" }, 'public API'],
    ['one extension in another', { 'extensions/a/a.ts': "import '../b/b.js'" }, 'public API'],
    ['an extension in the core', { 'index.ts': "export * from './extensions/a/a.js'" }, 'is an extension'],
    [
      'a cycle of types',
      { 'log/a.ts': "import './b.js'", 'log/b.ts': "import './c.js'", 'log/c.ts': "import type { B } from './b.js'" },
      'cycle: log/b.ts -> log/c.ts -> log/b.ts',
    ],
    ['a new folder', { 'extras/a.ts': '' }, 'no known layer'],
    ['node:fs in the core', { 'index.ts': "import './log/a.js'", 'log/a.ts': "import('node:fs')" }, 'built-in node:fs'],
    ['an SDK in the core', { 'index.ts': "import 'openai'" }, 'package openai'],
    ['the zod 3 converter at start', { 'index.ts': "import 'zod-to-json-schema'" }, 'package zod-to-json-schema'],
  ])('reports %s', (_name, sources, problem) => {
    expect(importProblems(sources)).toEqual([expect.stringContaining(problem)])
  })

  test('accepts inward imports, types from anywhere, and the converter on demand', () => {
    const sources = {
      'index.ts': "import './tools/a.js'; import type { Agent } from 'node:http'",
      'tools/a.ts': "import '../support/b.js'; import('./zod3.js')",
      'tools/zod3.ts': "import 'zod-to-json-schema'",
      'stores/file/a.ts': "import 'node:fs'",
      'entries/a.ts': "export * from '../extensions/a/a.js'",
      'extensions/a/a.ts': "import './b.js'; import '../../index.js'; import '../../entries/file.js'",
    }
    expect(importProblems(sources)).toEqual([])
  })
})

test('the docs check reports broken links, type errors and blocks that throw, and nothing else', () => {
  const lines = [
    '[fine](docs/a.md#the-tool-options) [lost](docs/b.md) [renamed](docs/a.md#options) `[code](c.md)`',
    ...['```ts', "const count: number = 'one'", '```'],
    ...['```ts', "throw new Error('ran')", '```'],
    ...['```ts no-run', "throw new Error('must not run')", '```'],
  ]
  const { status, stdout, stderr } = check('check-docs', {
    'README.md': lines.join('\n'),
    'docs/a.md': '## The `tool()` options\n',
  })
  expect(stderr.match(/^README.md:.*/gm)).toEqual([
    'README.md:1: the link to docs/b.md leads nowhere',
    'README.md:1: the link to docs/a.md#options leads nowhere',
    "README.md:3: Type 'string' is not assignable to type 'number'.",
    'README.md:5: the block exited with 1',
  ])
  expect(stdout).toContain('4 problems')
  expect(status).toBe(1)
})

test('the lock file names no registry', () => {
  expect(readFileSync('package-lock.json', 'utf8')).not.toContain('"resolved"')
})
