import { execFile } from 'node:child_process'
import {
  appendFileSync,
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { basename, join, resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import { build } from 'esbuild'
import { Agent } from 'loopwright'
import { FileStore } from 'loopwright/file'
import { memory } from 'loopwright/memory'
import { SqliteStore } from 'loopwright/sqlite'
import { ScriptedModel } from 'loopwright/testing'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { scratchFolders } from '../stores/support/basics.js'
import { approvalOf, journal, shopAgent } from '../stores/support/shop.js'

const scratch = scratchFolders()
let bundle

beforeAll(async () => {
  mkdirSync('.cache', { recursive: true })
  bundle = mkdtempSync(resolve('.cache/copy-'))
  await build({
    entryPoints: { cli: 'src/cli/main.ts', sqlite: 'src/entries/sqlite.ts', index: 'src/index.ts' },
    outdir: bundle,
    outExtension: { '.js': '.mjs' },
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    packages: 'external',
  })
})
afterAll(() => rmSync(bundle, { recursive: true }))

/** A folder with a FileStore and a SqliteStore, an agent on each, and the command run in it. */
function setUp() {
  const dir = scratch()
  const files = new FileStore({ dir: join(dir, 'files') })
  const sqlite = new SqliteStore({ path: join(dir, 'sessions.db') })
  const copy = (...args) =>
    new Promise((done) => {
      const options = { cwd: dir, env: { ...process.env, HOME: dir, TARGET: 'sqlite:sessions.db' } }
      execFile(process.execPath, [join(bundle, 'cli.mjs'), 'copy', ...args], options, (error, out, err) =>
        done({ code: error ? (error.signal ?? error.code) : 0, out, err }),
      )
    })
  return { dir, files, sqlite, copy, old: shopAgent({ store: files, dir }), next: shopAgent({ store: sqlite, dir }) }
}
const logOf = async (store, id) => (await store.read(id)).entries

test('sessions go on in the destination, and a second copy adds only what is new', async () => {
  const { dir, files, sqlite, copy, old, next } = setUp()
  await old.session('ann/1')(`thanks${'!'.repeat(40_000)}`)
  const paused = await old.session('ann/2')('refund_large A')
  await old.session('bob/1')('thanks')
  const first = await copy('file:files', 'env:TARGET', '--prefix', 'ann/')
  expect(first).toMatchObject({ code: 0, out: '2 sessions: 2 copied, 0 replaced, 0 already there, 0 not copied.\n' })
  expect((await sqlite.sessions()).sessions).toMatchObject([
    { id: 'ann/2', state: 'paused', title: 'refund_large A' },
    { id: 'ann/1', state: 'idle' },
  ])
  await next.session('ann/2').resume({ decisions: approvalOf(paused) })
  await old.session('ann/1')('thanks')

  const second = await copy('file:files', 'sqlite:sessions.db', '--json')
  expect(JSON.parse(second.out)).toEqual({ copied: 2, replaced: 0, unchanged: 1, notCopied: 0, problems: [] })
  expect(await logOf(sqlite, 'ann/1')).toEqual(await logOf(files, 'ann/1'))
  expect([(await logOf(sqlite, 'ann/2')).at(-1).type, journal(dir, 'refunds').lines()]).toEqual(['turnEnded', ['A']])
})

test('a new SQLite file can be moved elsewhere by itself', async () => {
  const { dir, files, copy, old } = setUp()
  await old.session('ann')('thanks')
  await copy('file:files', 'sqlite:sessions.db')
  const path = join(scratch(), 'moved.db')
  copyFileSync(join(dir, 'sessions.db'), path)
  expect(await logOf(new SqliteStore({ path }), 'ann')).toEqual(await logOf(files, 'ann'))
})

test('a different history, a session in use and a damaged one are reported, and the rest is copied', async () => {
  const { files, sqlite, copy, old, next } = setUp()
  for (const id of ['different\x1b[2J', 'in use', 'damaged', 'fine']) await old.session(id)('thanks')
  await next.session('different\x1b[2J')('hello')
  const kept = await logOf(sqlite, 'different\x1b[2J')
  appendFileSync(files.pathOf('damaged'), 'nonsense\n')
  const lease = await files.open('in use')

  const { code, out } = await copy('file:files', 'sqlite:sessions.db', '--wait', '2')
  await lease.release()
  expect(code).toBe(1)
  for (const words of ['--overwrite', '"in use": It is in use', '"damaged"', '1 copied']) expect(out).toContain(words)
  expect(out).not.toContain('\x1b')
  expect(await logOf(sqlite, 'different\x1b[2J')).toEqual(kept)

  expect((await copy('file:files', 'sqlite:sessions.db', '--overwrite')).out).toContain('1 copied, 1 replaced')
  expect(await logOf(sqlite, 'different\x1b[2J')).toEqual(await logOf(files, 'different\x1b[2J'))
})

test('a conversation is copied with its background sub-agent or not at all, so that nothing runs twice', async () => {
  const { dir, files, sqlite, copy } = setUp()
  const calls = [{ name: 'shop', input: { input: 'refund_large A' } }]
  const agentOn = (store) =>
    new Agent({
      store,
      model: new ScriptedModel(({ messages }) => (messages.length === 1 ? { toolCalls: calls } : 'Done.')),
      tools: [shopAgent({ dir }).asTool({ name: 'shop', description: 'Refunds.', background: true })],
    })
  for (const id of ['ann/"1"', 'bob/1']) {
    await agentOn(files).session(id)('Refund it.')
    await expect.poll(async () => (await files.status(id)).state, { timeout: 30_000 }).toBe('paused')
  }
  const [{ sessionId, pending }] = await agentOn(files).session('ann/"1"').background()
  await (await files.open(sessionId)).release()
  const whole = readFileSync(files.pathOf(sessionId))
  for (const damaged of [`${whole}nonsense\n`, `nonsense${whole}`]) {
    writeFileSync(files.pathOf(sessionId), damaged)
    const { code, out } = await copy('file:files', 'sqlite:sessions.db', '--prefix', 'ann/')
    expect([code, out, await sqlite.list()]).toEqual([1, expect.stringContaining('Its background sub-agent'), []])
  }

  writeFileSync(files.pathOf(sessionId), whole)
  expect((await copy('file:files', 'sqlite:sessions.db', '--prefix', 'ann/"')).code).toBe(0)
  expect((await sqlite.list()).sort()).toEqual(['ann/"1"', sessionId])
  const session = agentOn(sqlite).session('ann/"1"')
  await session.resume({ decisions: approvalOf({ pending }) })
  await expect.poll(() => session.background(), { timeout: 30_000 }).toEqual([])
  await (await sqlite.open(sessionId)).release()
  expect(journal(dir, 'refunds').lines()).toEqual(['A'])
})

test('a conversation that differs in the destination keeps its own background sub-agents, or loses them all', async () => {
  const { dir, files, sqlite, copy } = setUp()
  for (const [index, store] of [files, sqlite].entries()) {
    const toolCalls = [{ name: 'shop', input: { input: `refund_large ${index}` } }]
    const model = new ScriptedModel([{ toolCalls }, 'Started.'])
    const tools = [shopAgent({ dir }).asTool({ name: 'shop', description: 'Refunds.', background: true })]
    const session = new Agent({ store, model, tools }).session('ann')
    await session('Refund it.')
    await expect.poll(async () => (await store.status('ann')).state, { timeout: 30_000 }).toBe('paused')
    await (await store.open((await session.background())[0].sessionId)).release()
  }
  const idsIn = async (store) => (await store.list()).sort()
  const own = await idsIn(sqlite)
  expect((await copy('file:files', 'sqlite:sessions.db')).out).toContain('0 copied')
  expect(await idsIn(sqlite)).toEqual(own)
  expect((await copy('file:files', 'sqlite:sessions.db', '--overwrite')).code).toBe(0)
  expect(await idsIn(sqlite)).toEqual(await idsIn(files))
})

/** Runs one of the memory tools for Ann, and returns what is then remembered. */
async function memoriesAfter(store, name?, inputOf?) {
  const remembered = memory({ scope: () => 'ann', store })
  if (name) {
    const model = new ScriptedModel([{ toolCalls: [{ name, input: inputOf(await remembered.list('ann')) }] }, 'Done.'])
    await new Agent({ model, middleware: [remembered] })('Please.')
  }
  return (await remembered.list('ann')).map(({ text }) => text)
}
const remember = (store, text) => memoriesAfter(store, 'remember', () => ({ text }))
const forget = (store, text) => memoriesAfter(store, 'forget', (all) => ({ id: all.find((it) => it.text === text).id }))

test("a user's memories in the destination are replaced only by --overwrite, and then as a whole", async () => {
  for (const isRewrittenInSource of [true, false]) {
    const { files, sqlite, copy } = setUp()
    await remember(files, 'Likes tea.')
    await remember(sqlite, 'Lives in Rome.')
    await remember(isRewrittenInSource ? files : sqlite, 'Has a cat.')
    await forget(isRewrittenInSource ? files : sqlite, 'Has a cat.')
    expect((await copy('file:files', 'sqlite:sessions.db')).code).toBe(1)
    expect(await memoriesAfter(sqlite)).toEqual(['Lives in Rome.'])
    expect((await copy('file:files', 'sqlite:sessions.db', '--overwrite')).code).toBe(0)
    expect(await memoriesAfter(sqlite)).toEqual(['Likes tea.'])
  }
})

test('memories that have changed in the destination since the copy are left alone', async () => {
  const { files, sqlite, copy } = setUp()
  for (const text of ['Likes tea.', 'Lives in Rome.', 'Has a cat.']) await remember(files, text)
  await copy('file:files', 'sqlite:sessions.db')
  await forget(sqlite, 'Likes tea.')
  const kept = await forget(sqlite, 'Has a cat.')
  expect((await copy('file:files', 'sqlite:sessions.db', '--overwrite')).code).toBe(0)
  expect(await memoriesAfter(sqlite)).toEqual(kept)
})

test('a custom store may have a field called sessions', async () => {
  const { dir, files, copy, next } = setUp()
  await next.session('ann')('thanks')
  const source = `
    import { SqliteStore } from ${JSON.stringify(join(bundle, 'sqlite.mjs'))}
    const inner = new SqliteStore({ path: 'sessions.db' })
    export const store = { sessions: new Map(), open: (id) => inner.open(id), read: (id) => inner.read(id), list: () => inner.list() }`
  writeFileSync(join(dir, 'custom.mjs'), source)
  expect([(await copy('custom.mjs', 'file:files')).err, await files.list()]).toEqual(['', ['ann']])
})

test('a file that list() leaves out is reported, and --overwrite replaces a damaged destination', async () => {
  const { files, copy, old } = setUp()
  const edits = {
    header: (text) => `x${text}`,
    newer: (text) => text.replace('"version":2', '"version":3'),
    renamed: (text) => text.replace('"renamed"', '"other"'),
    emptied: () => '',
    fine: (text) => text,
  }
  for (const [id, edit] of Object.entries(edits)) {
    await old.session(id)('thanks')
    writeFileSync(files.pathOf(id), edit(readFileSync(files.pathOf(id), 'utf8')))
  }
  const { code, out } = await copy('file:files', 'file:new', '--json')
  const { problems, ...totals } = JSON.parse(out)
  expect([code, totals.copied, totals.notCopied]).toEqual([1, 1, 3])
  expect(problems.map(({ id }) => id).sort()).toEqual(
    ['header', 'newer', 'renamed'].map((id) => basename(files.pathOf(id))),
  )

  appendFileSync(files.pathOf('fine'), 'nonsense\n')
  expect((await copy('file:new', 'file:files')).code).toBe(1)
  expect((await copy('file:new', 'file:files', '--overwrite')).out).toContain('1 replaced')
  expect(await old.session('fine').history()).toHaveLength(2)
})

test('a copy that is killed can be run again, and brings unread messages once', async () => {
  const { dir, sqlite, copy, next } = setUp()
  for (const id of ['a', 'b', 'c']) await next.session(id)('thanks')
  const message = { id: 'm', type: 'message', body: {} }
  await sqlite.send('b', message)
  const open = (path) => `
    import { SqliteStore } from ${JSON.stringify(join(bundle, 'sqlite.mjs'))}
    export const store = new SqliteStore({ path: '${path}', leaseMs: 200 })`
  writeFileSync(join(dir, 'from.mjs'), open('sessions.db'))
  writeFileSync(join(dir, 'dying.mjs'), `${open('new.db')}\nstore.send = () => process.kill(process.pid, 'SIGKILL')`)

  expect((await copy('from.mjs', 'dying.mjs')).code).toBe('SIGKILL')
  expect((await copy('from.mjs', 'sqlite:new.db')).out).toContain('1 copied, 0 replaced, 2 already there')
  const target = new SqliteStore({ path: join(dir, 'new.db') })
  for (const id of ['a', 'b', 'c']) expect(await logOf(target, id)).toEqual(await logOf(sqlite, id))
  const lease = await target.open('b')
  const items = []
  lease.inbox.watch((item) => items.push(item))
  await lease.release()
  expect(items).toEqual([message])
})

test('a path may start with ~, or be a file: URL', async () => {
  const { dir, copy, old } = setUp()
  await old.session('s')('thanks')
  expect(await copy('file:~/files', pathToFileURL(join(dir, 'new 订单')).href)).toMatchObject({ code: 0 })
  expect(await new FileStore({ dir: join(dir, 'new 订单') }).list()).toEqual(['s'])
})

test('a bad address is a clear error that shows no password', async () => {
  const { dir, copy, old } = setUp()
  await old.session('s')('thanks')
  symlinkSync('files', join(dir, 'link'))
  const library = JSON.stringify(join(bundle, 'index.mjs'))
  writeFileSync(join(dir, 'app.mjs'), `import { MemoryStore } from ${library}; export const store = new MemoryStore()`)
  const cases = [
    ['file:files', 'app.mjs', 'is in memory'],
    ['file:files', 'file:link', 'the same store'],
    ['file:missing', 'sqlite:a.db', 'does not exist'],
    ['file:files', 'file:./files/', 'the same store'],
    ['s3://bucket/app', 's3://bucket/app/', 'the same store'],
    ['file:files', 'env:NOT_SET', 'not set'],
    ['file:files', 'host=127.0.0.1 password=hunter2', 'names no store'],
    ['file:files', 'postgres://app:hunter2@[bad/db', 'not a valid URL'],
    ['file:files', 's3://key:hunter2@bucket', 'must be s3://'],
  ]
  for (const [from, to, words] of cases) {
    const { code, out, err } = await copy(from, to)
    expect([code, out, err.includes(words), err.includes('hunter2')], err).toEqual([2, '', true, false])
  }
})
