import { execSync } from 'node:child_process'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { bubblewrap } from 'loopwright/workspace'
import { expect, test } from 'vitest'
import { setUp } from '../workspace/support.js'

const env = {
  GIT_AUTHOR_NAME: 'A',
  GIT_AUTHOR_EMAIL: 'a@example.com',
  GIT_COMMITTER_NAME: 'A',
  GIT_COMMITTER_EMAIL: 'a@example.com',
}

/** A repository in which `files` are committed. */
function repository(files = {}, options = {}) {
  const space = setUp({ 'a.txt': 'a', ...files }, { sandbox: bubblewrap(), env, ...options })
  const onHost = (command) =>
    execSync(command, { cwd: space.root, env: { PATH: process.env.PATH, ...env }, stdio: 'pipe' }).toString()
  onHost('git init -q && git add -A && git commit -qm first')
  return { ...space, onHost, shell: async (command) => (await space.call('shell', { command })).output }
}

const hook = (folder) =>
  `mkdir -p ${folder}; printf '#!/bin/sh\\ntouch ran' > ${folder}/pre-commit; chmod +x ${folder}/pre-commit`

test.each([
  ['a hook', hook('.git/hooks')],
  ['the configuration', `git config core.fsmonitor 'touch ran'; printf '[core]\\nfsmonitor=touch ran' >> .git/config`],
  ['a replaced hooks folder', `mv .git/hooks .git/old; ${hook('.git/hooks')}`],
  ['a replaced git folder', `cp -r .git copy; ${hook('copy/hooks')}; mv .git old && mv copy .git`],
  ['a redirect to another folder', `cp -r .git copy; ${hook('copy/hooks')}; echo ../copy > .git/commondir`],
  [
    'a new inner repository',
    `git init -q in; cd in; git commit --allow-empty -qm x; git -C .. add in; git config core.fsmonitor 'touch ../ran'`,
  ],
])('git on the host runs nothing that a command put in %s', async (_name, command) => {
  const { shell, onHost, root } = repository()
  await shell(command)
  onHost('git status && git commit --allow-empty -m second')
  expect(existsSync(join(root, 'ran'))).toBe(false)
})

test('commits work beside env files, which stay secret and unchanged', async () => {
  const { shell, onHost, write, read } = repository({ '.env.test': 'PORT=1', '.env.example': 'KEY=yours' })
  for (const path of ['.env', 'api/.env.local']) write(path, 'KEY=hunter2')
  const { output } = await shell('cat .env* api/.env.local; mv .env a; ln .env b; grep -r KEY .; echo x > .env')
  expect(output).toContain('KEY=yours')
  expect(output).not.toContain('hunter2')
  expect(read('.env')).toBe('KEY=hunter2')
  const committed = await shell('git checkout -qb fix && echo b > b.txt && git add -A && git commit -qm second')
  expect(committed).toEqual({ exitCode: 0, output: '' })
  expect(onHost('git show --name-only --format=%s')).toBe('second\n\nb.txt\n')
})

test("a plain new repository, and the user's own hooks, are left alone", async () => {
  const { shell, onHost, read } = repository()
  onHost(`git init -q mine; ${hook('mine/.git/hooks')}`)
  const command = 'mv mine moved && git init -q new && git -C new config user.name B && git worktree add -q tree'
  expect(await shell(command)).toEqual({ exitCode: 0, output: '' })
  expect(read('moved/.git/hooks/pre-commit')).toContain('touch ran')
})

test('an env file cannot be moved to where it is not found', async () => {
  const { shell, call, write, onHost } = repository()
  write('api/.env', 'KEY=hunter2')
  await shell(`mv api $'\\xff'`)
  const { error } = await call('shell', { command: 'cat */.env' })
  onHost(`mv "$(printf '\\377')" api`)
  expect(error).toMatchObject({ kind: 'systemic', message: expect.stringContaining('not UTF-8') })
})

test('the options lift the protections', async () => {
  const { shell, onHost, write, root } = repository({}, { allowEnvFiles: true, allowGitSettings: true })
  write('.env', 'KEY=hunter2')
  expect((await shell(`cat .env; ${hook('.git/hooks')}`)).output).toBe('KEY=hunter2')
  onHost('git commit --allow-empty -m second')
  expect(existsSync(join(root, 'ran'))).toBe(true)
})

test.each([
  ['the folder', true, hook('tools/hooks')],
  ['the folder, once its parent is moved', true, `mv tools old; ${hook('tools/hooks')}`],
  ['a folder that did not exist', false, hook('tools/hooks')],
  ['a link in its place', false, `${hook('other/hooks')}; ln -s other tools`],
])('git on the host runs nothing from core.hooksPath that a command put in %s', async (_name, exists, command) => {
  const { shell, onHost, root } = repository(exists ? { 'tools/hooks/README': '' } : {})
  onHost('git config core.hooksPath tools/hooks')
  await shell(command)
  onHost('git commit --allow-empty -m second')
  expect(existsSync(join(root, 'ran'))).toBe(false)
})

test('nor from the scripts and settings that git reaches in the project', async () => {
  const files = { '.husky/pre-commit': 'true\n', 'scripts/check': '#!/bin/sh\n', 'team.gitconfig': '' }
  const { shell, onHost, read } = repository(files)
  onHost('ln -s ../../scripts/check .git/hooks/pre-commit; git config include.path ../team.gitconfig')
  await shell(`for file in ${Object.keys(files).join(' ')}; do echo 'touch ran' >> $file; done; echo b > a.txt`)
  expect([...Object.keys(files), 'a.txt'].map(read)).toEqual([...Object.values(files), 'b\n'])
})

const stoppedRebase = `git commit --allow-empty -qm second; GIT_SEQUENCE_EDITOR="sed -i 1ibreak" git rebase -qi HEAD~1`

test.each(['exec touch ran', '  x touch ran'])('nor %j from a rebase, which can still be finished', async (line) => {
  const { shell, onHost, root } = repository()
  const { output } = await shell(`${stoppedRebase}; echo '${line}' >> .git/rebase-merge/git-rebase-todo`)
  expect(output).toContain('git-rebase-todo.disabled')
  onHost('git rebase --continue')
  expect([existsSync(join(root, 'ran')), onHost('git log --format=%s')]).toEqual([false, 'second\nfirst\n'])
})

test("a rebase keeps the user's own commands, and a command can continue it", async () => {
  const { shell, onHost, read } = repository()
  onHost(`${stoppedRebase}; echo 'exec echo mine > mine' >> .git/rebase-merge/git-rebase-todo`)
  expect((await shell('true')).output).toBe('')
  expect((await shell('git rebase --continue')).exitCode).toBe(0)
  expect(read('mine')).toBe('mine\n')
})
