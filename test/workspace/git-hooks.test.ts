import { execFileSync, spawnSync } from 'node:child_process'
import { mkdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { setUp } from './support.js'

const hasGit = spawnSync('git', ['--version']).status === 0
const git = (cwd, ...args) => execFileSync('git', args, { cwd, env: { PATH: process.env.PATH }, stdio: 'pipe' })
const refused = { status: 'error', error: { kind: 'invalid_input', message: expect.stringContaining('git') } }
const writing = (call) => (path) => call('write_file', { path, content: 'touch ran' })

test('the file tools do not write in .husky, or in a git folder of another name', async () => {
  const files = { 'data/HEAD': '', 'data/objects/x': '' }
  const write = writing(setUp(files).call)
  for (const path of ['.husky/pre-commit', 'web/.Husky/pre-push', 'data/rebase-merge/git-rebase-todo'])
    expect(await write(path)).toMatchObject(refused)
  expect((await writing(setUp({}, { allowGitSettings: true }).call)('.husky/pre-commit')).status).toBe('ok')
})

test.runIf(hasGit)('nor in what the configuration or a linked hook names', async () => {
  const { root, call } = setUp()
  git(root, 'init')
  git(root, 'config', 'core.hooksPath', 'tools/hooks')
  git(root, 'config', 'include.path', '../team.gitconfig')
  mkdirSync(join(root, '.git/hooks'), { recursive: true })
  symlinkSync('../../scripts/check', join(root, '.git/hooks/pre-commit'))
  for (const path of ['tools/hooks/pre-commit', 'team.gitconfig', 'scripts/check'])
    expect(await writing(call)(path)).toMatchObject(refused)
  for (const path of ['tools/build.sh', 'src/hooks/use.ts']) expect((await writing(call)(path)).status).toBe('ok')
})

test.runIf(hasGit)('also when the repository begins above the root', async () => {
  const { folder, call } = setUp()
  git(folder, 'init')
  git(folder, 'config', 'core.hooksPath', 'root/hooks')
  expect(await writing(call)('hooks/pre-commit')).toMatchObject(refused)
})
