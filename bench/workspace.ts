// The workspace's search tools against bare ripgrep, over 50,000 files. Run it with `npm run bench -- workspace`.
import { execFile } from 'node:child_process'
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { rgPath } from '@vscode/ripgrep'
import { Agent } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { type SearchResults, workspace } from 'loopwright/workspace'
import { figure, median, printTable } from './harness/figures.ts'

const FILES = 50_000
const PASSES = 15
const TARGET_RATIO = 1.5

const CASES = [
  { title: 'Text in 50 files', name: 'search_files', input: { pattern: 'rareName' }, args: ['-n', 'rareName'] },
  {
    title: 'Expression in 5,000 files',
    name: 'search_files',
    input: { pattern: 'TODO\\(\\w+\\)' },
    args: ['-n', 'TODO\\(\\w+\\)'],
  },
  {
    title: 'The same, with a glob',
    name: 'search_files',
    input: { pattern: 'TODO\\(\\w+\\)', glob: '*.ts' },
    args: ['-n', '-g', '*.ts', 'TODO\\(\\w+\\)'],
  },
  { title: 'Names of 500 files', name: 'find_files', input: { pattern: '*00.ts' }, args: ['--files', '-g', '*00.ts'] },
]

function createFiles(root: string): void {
  const body = 'export const total = (items) => items.reduce((sum, item) => sum + item.price, 0)\n'.repeat(25)
  for (let index = 0; index < FILES; index++) {
    const folder = join(root, `package-${Math.floor(index / 1_000)}`, `module-${Math.floor(index / 50)}`)
    if (index % 50 === 0) mkdirSync(folder, { recursive: true })
    const marks = `${index % 1_000 ? '' : 'rareName()\n'}${index % 10 ? '' : '// TODO(ana): round\n'}`
    writeFileSync(join(folder, `file-${String(index).padStart(5, '0')}.ts`), body + marks)
  }
}

async function timed(count: () => Promise<number>): Promise<{ ms: number; found: number }> {
  const startedAt = performance.now()
  const found = await count()
  return { ms: performance.now() - startedAt, found }
}

const root = mkdtempSync(join(tmpdir(), 'loopwright-bench-'))
try {
  createFiles(root)
  const { tools } = workspace({ root })
  const rows: string[][] = []
  for (const { title, name, input, args } of CASES) {
    const bare = async (): Promise<number> => {
      const { stdout } = await promisify(execFile)(rgPath, [...args, '.'], { cwd: root })
      return stdout.split('\n').length - 1
    }
    const wholeRun = async (): Promise<number> => {
      const model = new ScriptedModel([{ toolCalls: [{ name, input }] }, 'Done.'])
      const { toolCalls } = await new Agent({ model, tools })('Search.')
      return (toolCalls[0]?.output as unknown as SearchResults<unknown> | undefined)?.total ?? 0
    }
    const passes = []
    for (let pass = 0; pass <= PASSES; pass++) passes.push({ bare: await timed(bare), ours: await timed(wholeRun) })
    if (passes.some((pass) => pass.bare.found !== pass.ours.found)) throw new Error(`${title}: the results differ.`)

    const warm = passes.slice(1)
    const ratio = median(warm.map((pass) => pass.ours.ms / pass.bare.ms))
    if (ratio > TARGET_RATIO) process.exitCode = 1
    const times = (['bare', 'ours'] as const).map((side) => figure(median(warm.map((pass) => pass[side].ms))))
    rows.push([title, ...times, ratio.toFixed(2)])
  }
  printTable(['Search', 'Bare ripgrep, ms', 'A run with the tool, ms', 'Ratio'], rows)
  if (process.exitCode) console.error(`A search took more than ${TARGET_RATIO} times as long as bare ripgrep.`)
} finally {
  rmSync(root, { recursive: true })
}
