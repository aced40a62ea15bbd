import { setTimeout as sleep } from 'node:timers/promises'
import { DeleteObjectCommand, GetObjectCommand, ListObjectsV2Command, PutObjectCommand } from '@aws-sdk/client-s3'
import { S3Store } from 'loopwright/s3'
import { storeConformance } from 'loopwright/testing'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { checkRandomListings, note, write } from '../stores/support/basics.js'
import { checkCrowdedPrefix } from '../stores/support/crowded-prefix.js'
import { s3ClientFor } from '../stores/support/open-store.js'
import { checkRestoredLog } from '../stores/support/restored-log.js'
import { startS3 } from './support/servers.js'

let server
let client
beforeAll(async () => {
  server = await startS3()
  client = await s3ClientFor(server.endpoint)
})
afterAll(() => server?.stop())

const [A, B] = [note('a'), note('b')]
const summary = (state) => ({ state, title: '', pending: [] })
/** Entries that are too long to stay in the head, but not large values. */
const pages = (count) => Array.from({ length: count }, (_, n) => note(`${n}`.repeat(20_000)))

let prefixes = 0
function create({ prefix = `store ${prefixes++}/`, ...options } = {}) {
  return Object.assign(new S3Store({ client, bucket: server.bucket, prefix, leaseMs: 600_000, ...options }), { prefix })
}
/** A client whose requests go through `intercept`. */
const through = (intercept) => ({ send: (command, options) => intercept(command, () => client.send(command, options)) })
const send = (Command, input) => client.send(new Command({ Bucket: server.bucket, ...input }))
const keysUnder = async (Prefix) =>
  ((await send(ListObjectsV2Command, { Prefix })).Contents ?? []).map(({ Key }) => Key)

async function editHead(store, edit) {
  const [Key] = await keysUnder(`${store.prefix}sessions/`)
  const text = await (await send(GetObjectCommand, { Key })).Body.transformToString()
  await send(PutObjectCommand, { Key, Body: edit(text) })
}
const expire = (store) => editHead(store, (text) => text.replace(/"expiresAt":\d+/, '"expiresAt":0'))

describe('conformance', () => {
  for (const { name, run } of storeConformance({ create: () => create(), expire })) test(name, run)
})

test('a prefix with many old sessions is paged in order', () => checkCrowdedPrefix(create()))

test('pages agree with a plain list', () => checkRandomListings(create, { seed: 1, numRuns: 2 }))

test('a long log is read from any position or checkpoint, and deleting it leaves no object', async () => {
  const store = create()
  const log = [
    ...pages(5),
    { type: 'checkpoint', at: 1, position: 5, snapshot: {} },
    ...pages(5),
    note('x'.repeat(50_000)),
  ]
  const positions = []
  for (const entry of log) positions.push(await write(store, 's', entry))
  for (const after of positions) expect((await store.read('s', { after })).entries).toEqual(log.slice(after.entries))
  for (const until of positions) {
    const { entries } = await store.read('s', { checkpoints: 1, until })
    expect(entries).toEqual(log.slice(until.entries > 5 ? 5 : 0, until.entries))
  }
  expect((await store.read('s', { checkpoints: 1 })).entries).toEqual(log.slice(5))
  await store.send('s', { id: 'm', type: 'message', body: {} })
  await store.delete('s')
  expect(await keysUnder(store.prefix)).toEqual([])
})

test('a listing finishes a delete that failed after it had emptied the session', async () => {
  const store = create()
  for (const entry of pages(5)) await write(store, 's', entry)
  const failing = through((command, pass) =>
    command instanceof DeleteObjectCommand && command.input.Key.includes('/logs/')
      ? Promise.reject(new Error('down'))
      : pass(),
  )
  await expect(create({ prefix: store.prefix, client: failing }).delete('s')).rejects.toThrow('down')
  expect((await create({ prefix: store.prefix, client: failing }).sessions()).sessions).toEqual([])
  expect(await keysUnder(`${store.prefix}logs/`)).not.toEqual([])
  expect((await store.sessions({ prefix: 's' })).sessions).toEqual([])
  expect(await keysUnder(`${store.prefix}logs/`)).toEqual([])
})

/** Restoring puts the saved objects back and deletes none, as `aws s3 sync` does. */
function backupOf(store) {
  const saved = new Map()
  return {
    async backUp() {
      for (const Key of await keysUnder(store.prefix)) {
        saved.set(Key, await (await send(GetObjectCommand, { Key })).Body.transformToString())
      }
    },
    async restore() {
      for (const [Key, Body] of saved) await send(PutObjectCommand, { Key, Body })
    },
  }
}

test.each([1, 2])('a process forgets what a restored backup lacks, after %i turns elsewhere', (turns) => {
  const store = create()
  return checkRestoredLog({ store, other: create({ prefix: store.prefix }), ...backupOf(store), turns })
})

test.each([2, 3])(
  'segments that a restore leaves behind are not read, if the new one has %i entries',
  async (count) => {
    const store = create()
    const { backUp, restore } = backupOf(store)
    await write(store, 's', A)
    await backUp()
    await write(store, 's', note('lost'.repeat(5000)), note('lost'.repeat(5000)))
    await restore()
    await write(store, 's', ...pages(count))
    expect((await store.read('s')).entries).toEqual([A, ...pages(count)])
  },
)

test('a process that dies before any one of its requests loses nothing, and leaves nothing after a delete', async () => {
  const log = [...pages(2), note('x'.repeat(50_000)), ...pages(2), A]
  for (let requests = 0, hasDied = true; hasDied; requests++) {
    let left = requests
    const dying = create({ client: through((_, next) => (left-- > 0 ? next() : Promise.reject(new Error('dead')))) })
    let acknowledged = 0
    try {
      const lease = await dying.open('s')
      for (const state of ['running', 'paused', 'idle']) {
        acknowledged = (await lease.append(log.slice(acknowledged, acknowledged + 2), summary(state))).entries
      }
      await lease.release()
    } catch (error) {
      expect(error.code).toBe('store_failed')
    }
    hasDied = left < 0
    await sleep(50)
    const store = create({ prefix: dying.prefix })
    if ((await keysUnder(`${store.prefix}sessions/`)).length > 0) await expire(store)
    expect((await store.read('s')).entries).toEqual(log.slice(0, acknowledged))
    const states = (await store.sessions()).sessions.map(({ state }) => state)
    expect(states).toEqual([[], ['interrupted'], ['paused'], ['idle']][acknowledged / 2])
    await write(store, 's', ...log.slice(acknowledged), B)
    expect((await store.read('s')).entries).toEqual([...log, B])
    await store.delete('s')
    expect(await keysUnder(store.prefix)).toEqual([])
  }
})

test('writes that the SDK sends twice, because a response was lost, take effect once', async () => {
  const store = create({ client: through((_, next) => next().then(next, next)) })
  await write(store, 's', A, B)
  await store.send('s', { id: 'm', type: 'message', body: {} })
  await write(store, 's', A)
  expect((await store.read('s')).entries).toEqual([A, B, A])
  expect((await store.sessions()).sessions).toMatchObject([{ id: 's', state: 'interrupted' }])
})

test('a release does not wait for an append that is stuck, and that append is then refused', async () => {
  let stuck
  const store = create({
    client: through(({ input }, next) => (`${input.Body}`.includes('late') ? stuck.then(next) : next())),
  })
  const lease = await store.open('s')
  await lease.append([A])
  let unstick
  stuck = new Promise((resolve) => {
    unstick = resolve
  })
  const late = lease.append([note('late')]).catch((error) => error.code)
  await lease.release()
  await write(store, 's', B)
  unstick()
  expect([await late, (await store.read('s')).entries]).toEqual(['lease_lost', [A, B]])
})

test.each([
  ['head', (store) => editHead(store, () => 'nonsense'), 's3://sessions/'],
  [
    'segment',
    async (store) => send(DeleteObjectCommand, { Key: (await keysUnder(`${store.prefix}logs/`))[0] }),
    'loss of 2',
  ],
])('a session with a damaged %s is refused, harms no other, and can be deleted', async (_, damage, words) => {
  const store = create()
  await write(store, 's', ...pages(2))
  await damage(store)
  await write(store, 'other', A)
  await expect(store.open('s')).rejects.toMatchObject({
    code: 'store_corrupt',
    message: expect.stringContaining(words),
  })
  expect([(await store.sessions()).sessions[0].id, (await store.list()).sort()]).toEqual(['other', ['other', 's']])
  await Promise.all([store.delete('s'), store.delete('other')])
  expect(await keysUnder(store.prefix)).toEqual([])
})

test('objects that an editor saved read the same, and those that other tools add are ignored', async () => {
  const store = create()
  const log = pages(5)
  for (const entry of log) await write(store, 's', entry)
  await write(store, 'other', A)
  for (const Key of (await keysUnder(store.prefix)).filter((key) => !key.includes('/by-'))) {
    const text = await (await send(GetObjectCommand, { Key })).Body.transformToString()
    await send(PutObjectCommand, { Key, Body: `\ufeff${text}\n`.replaceAll('\n', '\r\n') })
  }
  for (const folder of ['sessions/', 'by-id/', 'by-time/idle/']) {
    for (const name of ['', '.DS_Store']) await send(PutObjectCommand, { Key: store.prefix + folder + name, Body: ' ' })
  }
  await write(store, 's', B)
  expect([(await store.read('s')).entries, (await store.list()).sort()]).toEqual([
    [...log, B],
    ['other', 's'],
  ])
  const { sessions, cursor } = await store.sessions({ limit: 1 })
  const rest = (await store.sessions({ limit: 1, cursor })).sessions
  expect([...sessions, ...rest].map(({ id }) => id)).toEqual(['s', 'other'])
})

test('list() finds a session that is missing from the indexes, so that a copy brings it', async () => {
  const store = create()
  await write(store, 's', A)
  for (const Key of await keysUnder(`${store.prefix}by-`)) await send(DeleteObjectCommand, { Key })
  expect(await store.list()).toEqual(['s'])
})

test('bad options, a missing bucket and a server that ignores conditions are clear errors', async () => {
  expect(() => create({ client: {} })).toThrow(/npm install @aws-sdk\/client-s3/)
  expect(() => create({ bucket: 's3://sessions' })).toThrow(/"bucket" must be/)
  const missing = { code: 'store_failed', message: expect.stringContaining('NoSuchBucket') }
  await expect(create({ bucket: 'missing' }).read('s')).rejects.toMatchObject(missing)
  await expect(create({ bucket: 'missing' }).open('s')).rejects.toMatchObject(missing)

  const careless = create({ client: through(({ input }, next) => delete input.IfMatch && next()) })
  await expect(careless.open('s')).rejects.toMatchObject({
    code: 'invalid_config',
    message: expect.stringContaining('If-Match'),
  })
  expect(await keysUnder(careless.prefix)).toEqual([])
})
