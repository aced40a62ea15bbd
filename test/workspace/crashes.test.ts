import { existsSync, readdirSync, renameSync } from 'node:fs'
import { join } from 'node:path'
import { Agent } from 'loopwright'
import { workspace } from 'loopwright/workspace'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { bundleChild } from '../stores/support/children.js'
import { driver, obedientModel, scratch } from './support.js'

let children
let survivor
beforeAll(async () => {
  children = await bundleChild(join(import.meta.dirname, 'crash-child.ts'))
  survivor = await children.start({})
})
afterAll(async () => {
  await children.killAll()
  children.remove()
})

const dies = async (job, args) =>
  expect((await children.start({})).run(job, args)).rejects.toMatchObject({ code: 'died' })

// The file's content cannot show whether this edit has happened: it holds both texts before and after.
const EDIT = { name: 'edit_file', input: { path: 'a.txt', oldText: 'a', newText: 'a b' } }
const CREATE = { name: 'write_file', input: { path: 'b.txt', content: 'new' } }

test.each([
  ['with an empty temporary file', EDIT, 'cancelled', { 'a.txt': 'a b' }],
  ['before the rename', EDIT, 'cancelled', { 'a.txt': 'a b' }],
  ['after the rename', EDIT, 'ok', { 'a.txt': 'a b b' }],
  ['after the rename', CREATE, 'ok', { 'a.txt': 'a b', 'b.txt': 'new' }],
])('a write that is killed %s has a known outcome (%#)', async (dieAt, call, status, files) => {
  const { folder, root, read } = scratch({ 'a.txt': 'a b' })
  await dies('start', { folder, call, dieAt })
  const { toolCalls } = await survivor.run('resume', { folder })
  expect(toolCalls.map((record) => record.status)).toEqual([status])
  expect(Object.fromEntries(readdirSync(root).map((name) => [name, read(name)]))).toEqual(files)
})

test("a script's write that was killed before it happened is made once", async () => {
  const { folder, read } = scratch({ 'a.txt': 'a b' })
  const code = `return tools.edit_file(${JSON.stringify(EDIT.input)})`
  await dies('start', { folder, call: { name: 'run_code', input: { code } }, dieAt: 'before the rename' })
  const { toolCalls } = await survivor.run('resume', { folder })
  expect([toolCalls[0].output, read('a.txt')]).toEqual(['Saved a.txt.', 'a b b'])
})

test('a script that is killed twice inside Promise.all, and pauses, repeats nothing', async () => {
  const { folder, read } = scratch()
  // Each input of `ship` depends on the order in which the calls before it finished.
  const code = `
    let places = 0
    return Promise.all([...'ABCDEF'].map(async (id) => {
      await tools.reserve({ id }).catch(() => {})
      const place = places++
      return [place, await tools.ship({ id, place }).catch((error) => error.status)]
    }))`
  await dies('start', { folder, call: { name: 'run_code', input: { code } }, dieAt: 'ship A' })
  const { pending } = await survivor.run('resume', { folder })
  expect(pending).toMatchObject([{ name: 'ship', input: { id: 'F' } }])
  const decisions = { [pending[0].id]: { approved: true, input: pending[0].input } }
  await dies('resume', { folder, decisions, dieAt: 'ship F' })
  const { result, warning } = (await survivor.run('resume', { folder })).toolCalls[0].output

  const effects = read('../effects').trimEnd().split('\n')
  expect(new Set(effects.map((line) => line.split(' ', 2).join())).size).toBe(effects.length)
  expect([result[0][1], result[5][1], warning]).toEqual(['unknown', 'unknown', expect.stringContaining('ship')])
  expect(result.map(([place]) => place).sort()).toEqual([0, 1, 2, 3, 4, 5])
  for (const [index, [place, outcome]] of result.entries()) {
    const id = 'ABCDEF'[index]
    if (outcome !== 'unknown' || index % 5 === 0) expect(effects).toContain(`ship ${id} ${place}`)
  }
})

const sandbox = { run: async () => ({ exitCode: 0 }) }
const command = `mkdir -p in/.git; printf '[core]\\nfsmonitor = touch ran' > in/.git/config`
const crashInCommand = (folder) =>
  dies('start', { folder, call: { name: 'shell', input: { command } }, dieAt: 'in a command', sandboxed: true })
const OWN_SETTINGS = { '.git/config': '[core]\neditor = vi' }
const settingsIn = (root) => ['.git/config', 'in/.git/config'].filter((path) => existsSync(join(root, path)))

test('git settings from a command whose process died are disabled when the workspace is created again', async () => {
  const { folder, root } = scratch(OWN_SETTINGS)
  await crashInCommand(folder)
  expect(settingsIn(root)).toHaveLength(2)
  workspace({ root, sandbox })
  await expect.poll(() => settingsIn(root), { timeout: 20_000 }).toEqual(['.git/config'])
})

test('or before the next command of a process that was running already, and only once', async () => {
  const { folder, root, write } = scratch(OWN_SETTINGS)
  const { call } = driver(new Agent({ model: obedientModel(), tools: workspace({ root, sandbox }).tools }))
  await crashInCommand(folder)
  expect((await call('shell', { command: 'true' })).shown).toContain('in/.git/config.disabled-')
  expect(settingsIn(root)).toEqual(['.git/config'])
  write('in/.git/config', '[core]\neditor = vi')
  await call('shell', { command: 'true' })
  expect(settingsIn(root)).toHaveLength(2)
})

test('or when its session is resumed where nothing else is known of it', async () => {
  const { folder, root } = scratch(OWN_SETTINGS)
  await crashInCommand(folder)
  // As in a new container, which has only the volume.
  const volume = join(scratch().folder, 'volume')
  renameSync(folder, volume)
  const { toolCalls } = await survivor.run('resume', { folder: volume, sandboxed: true })
  expect([toolCalls[0].status, settingsIn(join(volume, 'root'))]).toEqual(['unknown', ['.git/config']])
  // This removes the record that the first process left on this machine.
  renameSync(volume, folder)
  await driver(new Agent({ model: obedientModel(), tools: workspace({ root, sandbox }).tools })).call('shell', {
    command,
  })
})
