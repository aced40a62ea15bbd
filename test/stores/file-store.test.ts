import * as fs from 'node:fs'
import { basename, dirname, join } from 'node:path'
import fc from 'fast-check'
import { Agent } from 'loopwright'
import { FileStore, readSessionFile } from 'loopwright/file'
import { ScriptedModel, storeConformance } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'
import { checkRandomListings, note, scratchFolders, write } from './support/basics.js'
import { everythingIn, expire } from './support/files.js'

const scratch = scratchFolders()
const create = (options = {}) => new FileStore({ dir: join(scratch(), 'sessions'), ...options })
const [A, B, C] = [note('a'), note('订单 b'), note('c')]

/** A store with a session `s` of three entries, whose file then goes through `change`. */
async function changed(change) {
  const store = create()
  const after = await write(store, 's', A, B, C)
  const path = store.pathOf('s')
  fs.writeFileSync(path, change(fs.readFileSync(path, 'utf8')))
  return { store, path, after }
}

describe('conformance', () => {
  for (const { name, run } of storeConformance({ create: () => create({ leaseMs: 600_000 }), expire })) test(name, run)
})

test('a file whose keys a JSON tool has sorted has the same status', async () => {
  const store = create()
  const session = new Agent({ store, model: new ScriptedModel(() => 'ok') }).session('s')
  await session('long '.repeat(10_000))
  const sorted = (line) => {
    const fields = Object.entries(JSON.parse(line)).map(([key, value]) => `"${key}": ${JSON.stringify(value)}`)
    return line.startsWith('{"type"') ? `{${fields.sort().join(', ')}}` : line
  }
  fs.writeFileSync(store.pathOf('s'), fs.readFileSync(store.pathOf('s'), 'utf8').replace(/^.+$/gm, sorted))
  expect((await session.status()).state).toBe('idle')
  await write(store, 's', { type: 'stateSet', at: 1, key: 'k', value: { $store: 'running' } })
  expect((await session.status()).state).toBe('idle')
})

test('a session is one private file inside the folder, beside the index', async () => {
  const dir = join(scratch(), 'deep', 'sessions')
  const store = new FileStore({ dir })
  const entry = { type: 'stateSet', at: 1, key: 'a', value: 1 }
  await write(store, '../User 7', entry)
  await (await store.open('unused')).release()
  expect(fs.readdirSync(dir)).toEqual(['.index', expect.stringMatching(/^user-7-[0-9a-f]{32}\.jsonl$/)])
  expect(fs.statSync(dir).mode & 0o777).toBe(0o700)
  expect(fs.statSync(store.pathOf('../User 7')).mode & 0o777).toBe(0o600)
  expect(await readSessionFile(store.pathOf('../User 7'))).toEqual({ sessionId: '../User 7', entries: [entry] })
})

test('reading makes no folder, and listing skips foreign files', async () => {
  const dir = join(scratch(), 'sessions')
  const store = new FileStore({ dir })
  expect([await store.list(), (await store.read('s')).entries, fs.existsSync(dir)]).toEqual([[], [], false])
  await write(store, 's', A)
  fs.writeFileSync(join(dir, 'notes.jsonl'), 'hello')
  fs.copyFileSync(store.pathOf('s'), join(dir, `copy-${basename(store.pathOf('s'))}`))
  expect(await store.list()).toEqual(['s'])
})

test('bad options and paths name themselves', async () => {
  expect(() => new FileStore({})).toThrow(/"dir" must be/)
  expect(() => new FileStore({ dir: 'x', leaseMs: Infinity })).toThrow(/"leaseMs" must be/)
  const failed = { code: 'store_failed', message: expect.stringContaining('ENOTDIR') }
  await expect(new FileStore({ dir: import.meta.filename }).open('s')).rejects.toMatchObject(failed)
  await expect(readSessionFile(import.meta.filename)).rejects.toMatchObject({ code: 'store_corrupt' })
})

test.each([
  ['a byte order mark', (text) => `\ufeff${text}`],
  ['CRLF', (text) => text.replaceAll('\n', '\r\n')],
  ['blank lines', (text) => `\n${text.replaceAll('\n', '\n\n')}  \n `],
  [
    'other spacing and another order of fields',
    (text) =>
      text.replace(/^.+$/gm, (line) => JSON.stringify(Object.fromEntries(Object.entries(JSON.parse(line)).reverse()))),
  ],
  ['no final line break', (text) => text.trimEnd()],
])('a file saved with %s reads the same, also from an earlier position', async (_, change) => {
  const { store, after } = await changed(change)
  expect(await store.list()).toEqual(['s'])
  const lease = await store.open('s', { after })
  expect([lease.entries, lease.continues, lease.repaired]).toEqual([[A, B, C], false, undefined])
  await lease.append([A])
  await lease.release()
  expect((await store.read('s')).entries).toEqual([A, B, C, A])
  expect((await store.read('s', { after: lease.position })).entries).toEqual([A])
})

test('a file cut anywhere after its header keeps its whole entries, reports the rest and goes on', async () => {
  const cutAnywhere = fc.asyncProperty(
    fc.array(fc.string({ unit: 'binary' }), { minLength: 1 }),
    fc.nat(),
    async (texts, n) => {
      const store = create()
      const entries = texts.map(note)
      await write(store, 's', ...entries)
      const path = store.pathOf('s')
      const whole = fs.readFileSync(path)
      const header = whole.indexOf('\n')
      const cut = header + (n % (whole.length - header))
      fs.truncateSync(path, cut)
      const kept = entries.slice(0, whole.subarray(header + 1, cut + 1).filter((byte) => byte === 10).length)
      expect((await store.read('s')).entries).toEqual(kept)
      expect(fs.statSync(path).size).toBe(cut)
      const lease = await store.open('s')
      expect(lease.repaired?.includes(path) ?? false).toBe(whole[cut] !== 10 && whole[cut - 1] !== 10)
      await lease.append([C])
      await lease.release()
      expect((await store.read('s')).entries).toEqual([...kept, C])
    },
  )
  await fc.assert(cutAnywhere, { seed: 5, numRuns: 60 })
})

test.each([
  ['broken JSON', (text) => text.replace('"订单 b"', '"订单 b'), 'store_corrupt', 'line 3: it is not valid JSON'],
  ['a missing field', (text) => text.replace('"text":"a"', '"txet":"a"'), 'store_corrupt', 'line 2: the "text"'],
  ['an unknown entry', (text) => `${text}{"type":"toString","at":1}`, 'store_corrupt', 'line 5'],
  ['a damaged last line', (text) => `${text}{"type\n`, 'store_corrupt', 'line 5'],
  ['no header', (text) => text.slice(text.indexOf('\n') + 1), 'store_corrupt', 'line 1'],
  ['carriage returns alone', (text) => text.replaceAll('\n', '\r'), 'store_corrupt', 'line 1'],
  ['Latin-1', (text) => Buffer.from(text.replace('订单', 'é'), 'latin1'), 'store_corrupt', 'line 3'],
  ['the id of another session', (text) => text.replace('"s"', '"t"'), 'store_corrupt', 'another session'],
  ['a newer version', (text) => `${text.replace('"version":2', '"version":3')}{"to`, 'store_version', 'Upgrade'],
])('a file with %s is refused and left as it is', async (_, change, code, words) => {
  const { store, path, after } = await changed(change)
  const before = fs.readFileSync(path)
  for (const attempt of [() => store.read('s'), () => store.open('s'), () => store.open('s', { after })]) {
    const error = await attempt().catch((error) => error)
    expect([error.code, error.message]).toEqual([code, expect.stringContaining(words)])
    expect(error.message).toContain(path)
  }
  expect(fs.readFileSync(path)).toEqual(before)
  expect(fs.existsSync(`${path}.lock`)).toBe(false)
})

test('an append to a file that another program removed is not acknowledged', async () => {
  const store = create()
  const lease = await store.open('s')
  await lease.append([A])
  fs.rmSync(store.pathOf('s'))
  await expect(lease.append([B])).rejects.toThrow(/Another program changed/)
  await lease.release()
})

const checkpoint = (position, photo = '') => ({ at: 1, type: 'checkpoint', position, snapshot: { photo } })
const summary = (state, title = 'Hello') => ({ state, title, pending: [] })
const PHOTO = 'photo'.repeat(20_000)

async function save(store, id, state, title) {
  const lease = await store.open(id)
  await lease.append([A], summary(state, title))
  await lease.release()
}

describe('checkpoints and large values', () => {
  const log = [note(PHOTO), B, checkpoint(2, PHOTO), C]

  async function stored(change = (text) => text) {
    const store = create()
    for (const entry of log) await write(store, 's', entry)
    const path = store.pathOf('s')
    fs.writeFileSync(path, change(fs.readFileSync(path, 'utf8')))
    return { store, path }
  }

  test('a value is stored once, also by a writer that has not read it, and the file alone is enough', async () => {
    const { store, path } = await stored()
    await write(store, 's', note(`other ${PHOTO}`), checkpoint(5))
    const lease = await store.open('s', { checkpoints: 1 })
    await lease.append([note(PHOTO)])
    await lease.release()
    expect(Math.round(fs.statSync(path).size / PHOTO.length)).toBe(2)
    const copy = new FileStore({ dir: scratch() })
    fs.copyFileSync(path, copy.pathOf('s'))
    expect((await copy.read('s')).entries).toEqual([...log, note(`other ${PHOTO}`), checkpoint(5), note(PHOTO)])
  })

  test('what precedes the checkpoint is read neither for it nor for the status', async () => {
    const { store } = await stored((text) => text.replace('"订单 b"', '"订单 b_'))
    expect((await store.read('s', { checkpoints: 1 })).entries).toEqual(log.slice(2))
    expect((await store.status('s')).state).toBe('idle')
    await expect(store.read('s')).rejects.toMatchObject({ code: 'store_corrupt' })
  })

  test.each([
    ['its lines have moved', (text) => text.replaceAll('\n', '\r\n')],
    [
      'a value has its fields in another order',
      (text) => text.replace(/("\$value":"\w+"),("previous":null)/, '$2, $1'),
    ],
    ['a checkpoint was written behind a fence', (text) => `${text}\0fenced\0\n${text.split('\n')[4]}\n`],
  ])('the whole file is read if %s', async (_, change) => {
    const { store } = await stored(change)
    expect((await store.read('s', { checkpoints: 1 })).entries).toEqual(log)
    await write(store, 's', checkpoint(4, PHOTO))
    expect((await store.read('s', { checkpoints: 1 })).entries).toEqual([checkpoint(4, PHOTO)])
  })

  test('a torn checkpoint does not count', async () => {
    const { store } = await stored((text) => `${text}{"type":"checkpoint","at":1,"posi`)
    expect((await store.read('s', { checkpoints: 1 })).entries).toEqual(log.slice(2))
  })

  test('a missing value is reported at the line that needs it', async () => {
    const { store } = await stored((text) => text.split('\n').toSpliced(1, 1).join('\n'))
    await expect(store.read('s', { checkpoints: 1 })).rejects.toThrow(/line 2: its large value \w+ is missing/)
  })
})

describe('sessions()', () => {
  const idsOf = async (store, query) => (await store.sessions(query)).sessions.map(({ id }) => id)

  test('pages agree with a plain list after any writes and deletions', () =>
    checkRandomListings(create, { seed: 5, numRuns: 4 }))

  test('an index that outgrows its folders loses nothing, and shrinks to nothing', async () => {
    const store = create()
    const ids = Array.from({ length: 200 }, (_, n) => `Tenant/${n % 7}/${n}`)
    await Promise.all(ids.map((id) => save(store, id, 'idle')))
    const found = []
    for (let page = { cursor: undefined, sessions: [] }; page.cursor || found.length === 0; ) {
      page = await store.sessions({ cursor: page.cursor, limit: 90 })
      found.push(...page.sessions.map(({ id }) => id))
    }
    expect(found.toSorted()).toEqual(ids.toSorted())
    expect(await idsOf(store, { prefix: 'Tenant/3/3' })).toEqual(found.filter((id) => id.startsWith('Tenant/3/3')))
    await Promise.all(ids.map((id) => store.delete(id)))
    expect(fs.readdirSync(join(dirname(store.pathOf('s')), '.index/ids'))).toEqual([])
  })

  test.each([
    ['was deleted', (index) => fs.rmSync(index, { recursive: true })],
    [
      'lost its last changes in a power cut',
      (index, backup) => {
        fs.rmSync(index, { recursive: true })
        fs.cpSync(backup, index, { recursive: true })
        fs.writeFileSync(join(index, 'checked-since-boot'), '1')
      },
    ],
  ])('an index that %s is rebuilt', async (_, harm) => {
    const store = create()
    const [index, backup] = [join(dirname(store.pathOf('s')), '.index'), scratch()]
    await save(store, 'ann/old', 'idle')
    fs.cpSync(index, backup, { recursive: true })
    await save(store, 'ann/old', 'running')
    await save(store, 'ann/new', 'paused')
    harm(index, backup)
    expect([await idsOf(store, { state: 'interrupted' }), await idsOf(store, { prefix: 'ann/n' })]).toEqual([
      ['ann/old'],
      ['ann/new'],
    ])
    await save(store, 'ann/old', 'idle')
    expect(await idsOf(store, {})).toEqual(['ann/old', 'ann/new'])
  })
})

test('deleting a session leaves none of its bytes, in any name or file', async () => {
  const store = create({ leaseMs: 600_000 })
  const dir = dirname(store.pathOf('s'))
  await save(store, 'other', 'idle')
  const crashed = await store.open('secret/id')
  await crashed.append([note(`secret ${PHOTO}`)], summary('running', 'secret title'))
  await crashed.publish({ text: 'secret draft' })
  await store.send('secret/id', { id: 'secret', type: 'message', body: { text: 'secret message' } })
  const traces = new RegExp(`secret|${store.pathOf('secret/id').slice(-38, -6)}`)
  expect(everythingIn(dir)).toMatch(traces)
  expire(store, 'secret/id')
  await store.delete('secret/id')
  await crashed.release()
  expect(everythingIn(dir)).not.toMatch(traces)
  expect(await store.list()).toEqual(['other'])
})

test.each([
  ['header', (text) => `X${text.slice(1)}`, ['good']],
  ['last line', (text) => `${text}oops\n`, ['bad', 'good']],
])('a session with a damaged %s harms no other, and can be deleted', async (_, change, listed) => {
  const store = create()
  for (const id of ['bad', 'good']) await save(store, id, 'idle')
  fs.writeFileSync(store.pathOf('bad'), change(fs.readFileSync(store.pathOf('bad'), 'utf8')))
  expect((await store.list()).sort()).toEqual(listed)
  expect((await store.sessions({})).sessions.map(({ id }) => id)).toEqual(['good', 'bad'])
  await store.delete('bad')
  expect(everythingIn(dirname(store.pathOf('s')))).not.toContain('bad-')
})

test.each([
  ['whole', []],
  ['with a draft that a power cut left', ['draft.json']],
])('spare locks of other processes are reused or deleted: %s', async (_, leftovers) => {
  const store = create()
  const spares = join(dirname(store.pathOf('s')), '.index/spare-locks')
  for (const holder of ['1.elsewhere.a', '2.elsewhere.b']) {
    const home = join(spares, holder, holder)
    fs.mkdirSync(home, { recursive: true })
    for (const name of [`token.${holder}`, ...leftovers]) fs.writeFileSync(join(home, name), '1')
    for (const folder of [home, dirname(home)]) fs.utimesSync(folder, 1, 1)
  }
  const lease = await store.open('s')
  for (const entry of [A, B]) await lease.append([entry], summary('running'))
  expect(await store.status('s')).toEqual(summary('running'))
  await lease.release()
  expect(fs.readdirSync(spares)).toEqual([expect.stringMatching(`^${process.pid}\\.`)])
})

describe('takeovers', () => {
  async function held() {
    const store = create({ leaseMs: 600_000 })
    const lease = await store.open('s')
    await lease.append([A])
    return { store, lease }
  }

  test('a takeover and a torn entry cost no copy of the file', async () => {
    const { store, lease } = await held()
    const path = store.pathOf('s')
    const { ino } = fs.statSync(path)
    fs.appendFileSync(path, '{"type":"noti')
    expire(store, 's')
    await write(store, 's', B)
    await lease.release()
    expect([fs.statSync(path).ino, (await store.read('s')).entries]).toEqual([ino, [A, B]])
  })

  test('a release during an append lets the next holder in', async () => {
    const { store, lease } = await held()
    const late = lease.append([B]).catch((error) => error.code)
    await lease.release()
    await write(store, 's', C)
    expect([await late, (await store.read('s')).entries]).toEqual(['lease_lost', [A, B, C]])
  })

  test('of eight takers one holds the lease at a time', async () => {
    const { store, lease } = await held()
    expire(store, 's')
    await Promise.all(Array.from({ length: 8 }, () => write(store, 's', B)))
    await lease.release()
    expect((await store.read('s')).entries).toEqual([A, ...Array(8).fill(B)])
  })

  test('a live holder renews its lease', async () => {
    const store = create({ leaseMs: 500 })
    const lease = await store.open('s')
    const lock = `${store.pathOf('s')}.lock`
    expire(store, 's')
    await expect
      .poll(() => fs.statSync(join(lock, fs.readdirSync(lock)[0])).mtimeMs, { timeout: 30_000 })
      .toBeGreaterThan(1000)
    await lease.append([A])
    await lease.release()
  })
})
