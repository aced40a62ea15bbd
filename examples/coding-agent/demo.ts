import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import type { Model } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { print, type Terminal } from './terminal.js'

/** A project with one failing test. */
export const PROJECT = {
  'AGENTS.md': 'Run the tests with: node sum.test.mjs\n',
  '.agents/skills/fix-tests/SKILL.md':
    '---\nname: fix-tests\ndescription: Use it when a test fails.\n---\nChange the code, never the test.\n',
  'sum.mjs': 'export const sum = (a, b) => a - b\n',
  'sum.test.mjs': `import { sum } from './sum.mjs'
console.log(sum(2, 3) === 5 ? 'PASS' : \`FAIL: sum(2, 3) is \${sum(2, 3)}\`)
process.exitCode = sum(2, 3) === 5 ? 0 : 1
`,
}

const call = (name: string, input: object) => ({ toolCalls: [{ name, input }] })

/** A temporary copy of the project, with a scripted model and a scripted user. */
export function demo(): { model: Model; root: string; sessions: string; openTerminal(): Terminal } {
  const folder = mkdtempSync(join(tmpdir(), 'coding-agent-'))
  process.on('exit', () => rmSync(folder, { recursive: true }))
  const root = join(folder, 'project')
  for (const [path, content] of Object.entries(PROJECT)) {
    mkdirSync(dirname(join(root, path)), { recursive: true })
    writeFileSync(join(root, path), content)
  }
  print('No model is named, so a scripted model and a scripted user work on a temporary project.\n')

  const model = new ScriptedModel([
    call('load_skill', { name: 'fix-tests' }),
    call('shell', { command: 'node sum.test.mjs' }),
    call('read_file', { path: 'sum.mjs' }),
    call('edit_file', { path: 'sum.mjs', oldText: 'a - b', newText: 'a + b' }),
    call('shell', { command: 'node sum.test.mjs' }),
    'sum() subtracted its arguments. It now adds them, and the test passes.\n',
  ])
  const requests = ['Fix the failing test.']
  async function ask(prompt: string): Promise<string | undefined> {
    const line = prompt.startsWith('Run') ? 'always' : requests.shift()
    if (line) print(`\n${prompt}${line}\n`)
    return line
  }
  return { model, root, sessions: join(folder, 'sessions'), openTerminal: () => ({ ask, onInterjection() {} }) }
}
