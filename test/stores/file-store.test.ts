import * as fs from 'node:fs'
import { open } from 'node:fs/promises'
import { basename, join } from 'node:path'
import fc from 'fast-check'
import { FileStore, readSessionFile } from 'loopwright/file'
import { storeConformance } from 'loopwright/testing'
import { afterEach, describe, expect, test, vi } from 'vitest'
import { note, scratchFolders, write } from './support/basics.js'

const scratch = scratchFolders()
const create = (options = {}) => new FileStore({ dir: join(scratch(), 'sessions'), ...options })
const [A, B, C] = [note('a'), note('订单 b'), note('c')]

function expire(store, id) {
  const lock = `${store.pathOf(id)}.lock`
  for (const holder of fs.readdirSync(lock)) fs.utimesSync(join(lock, holder), 1, 1)
}

/** A store with a session `s` of three entries, whose file then goes through `change`. */
async function changed(change) {
  const store = create()
  const after = await write(store, 's', A, B, C)
  const path = store.pathOf('s')
  fs.writeFileSync(path, change(fs.readFileSync(path, 'utf8')))
  return { store, path, after }
}

/** Holds up the `nth` next call of a FileHandle method, as if its process froze just before it. */
async function freezeBefore(method, nth = 1) {
  const handle = await open(import.meta.filename)
  await handle.close()
  const prototype = Object.getPrototypeOf(handle)
  const original = prototype[method]
  return {
    frozen: new Promise<() => void>((reached) => {
      const spy = vi.spyOn(prototype, method).mockImplementation(async function (...args) {
        if (--nth === 0) {
          spy.mockRestore()
          await new Promise((wake) => reached(wake))
        }
        return original.apply(this, args)
      })
    }),
  }
}
afterEach(() => vi.restoreAllMocks())

describe('conformance', () => {
  for (const { name, run } of storeConformance({ create: () => create({ leaseMs: 600_000 }), expire })) test(name, run)
})

test('a session is one private file inside the folder, and nothing else stays', async () => {
  const dir = join(scratch(), 'deep', 'sessions')
  const store = new FileStore({ dir })
  await write(store, '../User 7', A)
  await (await store.open('unused')).release()
  expect(fs.readdirSync(dir)).toEqual([expect.stringMatching(/^user-7-[0-9a-f]{32}\.jsonl$/)])
  expect(fs.statSync(dir).mode & 0o777).toBe(0o700)
  expect(fs.statSync(store.pathOf('../User 7')).mode & 0o777).toBe(0o600)
  expect(await readSessionFile(store.pathOf('../User 7'))).toEqual({ sessionId: '../User 7', entries: [A] })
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

describe('takeovers', () => {
  async function held() {
    const store = create({ leaseMs: 600_000 })
    const lease = await store.open('s')
    await lease.append([A])
    return { store, lease }
  }

  test('a holder that wakes between its check and its write is neither seen nor acknowledged', async () => {
    const { store, lease } = await held()
    const beforeWrite = await freezeBefore('appendFile')
    const late = lease.append([note('late')]).catch((error) => error.code)
    const wakeHolder = await beforeWrite.frozen
    expire(store, 's')
    // The taker stops too, with its copy not yet in place: the late entry lands in the file that readers open.
    const beforeRename = await freezeBefore('sync')
    const taking = store.open('s')
    const wakeTaker = await beforeRename.frozen
    wakeHolder()
    expect(await late).toBe('lease_lost')
    expect(lease.signal.reason.code).toBe('lease_lost')
    expect(fs.readFileSync(store.pathOf('s'), 'utf8')).toContain('late')
    expect((await store.read('s')).entries).toEqual([A])
    wakeTaker()
    const taker = await taking
    await taker.append([B])
    await Promise.all([taker.release(), lease.release()])
    expect((await store.read('s')).entries).toEqual([A, B])
  })

  test.each(['stat', 'appendFile', 'sync'])('a taker that froze before %s cannot undo its successor', async (step) => {
    const { store, lease } = await held()
    expire(store, 's')
    const { frozen } = await freezeBefore(step)
    const slow = store.open('s').catch((error) => error.code)
    const wake = await frozen
    expire(store, 's')
    await write(store, 's', B)
    wake()
    expect(await slow).toBe('lease_lost')
    await lease.release()
    expect((await store.read('s')).entries).toEqual([A, B])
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
