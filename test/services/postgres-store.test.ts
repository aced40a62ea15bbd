import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { PostgresStore, postgresSchema } from 'loopwright/postgres'
import { storeConformance } from 'loopwright/testing'
import pg from 'pg'
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest'
import { checkRandomListings, note, write } from '../stores/support/basics.js'
import { checkCrowdedPrefix } from '../stores/support/crowded-prefix.js'
import { SAMPLE_ID, sampleAgent, writeEveryEntry } from '../stores/support/every-entry.js'
import { checkRestoredLog } from '../stores/support/restored-log.js'
import { startPooler, startPostgres } from './support/servers.js'

let server
let pooler
let pool
const pools = []
const poolOn = (connectionString, max = 10) => pools[pools.push(new pg.Pool({ connectionString, max })) - 1]

beforeAll(async () => {
  server = await startPostgres()
  pooler = await startPooler(server.port)
  pool = poolOn(server.url)
})
afterAll(async () => {
  for (const each of pools) await each.on('error', () => {}).end()
  await pooler?.stop()
  await server?.stop()
})

let prefixes = 0
function create(options = {}) {
  const tablePrefix = `t${prefixes++}`
  return Object.assign(new PostgresStore({ pool, tablePrefix, ...options }), { prefix: tablePrefix })
}
const expire = (store) => pool.query(`update ${store.prefix}_sessions set expires_at = now()`)
const [A, B] = [note('a'), note('b')]

describe.each([
  ['directly', () => server.url],
  ['through a transaction pooler', () => pooler.url],
])('conformance %s', (_, url) => {
  let shared
  beforeAll(() => {
    shared = poolOn(url())
  })
  const checks = storeConformance({ create: () => create({ pool: shared, leaseMs: 600_000 }), expire })
  for (const { name, run } of checks) test(name, run)
})

test.each([1, 2])('a process forgets what a restored backup lacks, after %i turns elsewhere', (turns) => {
  const store = create()
  const { prefix } = store
  const backUp = () => pool.query(`create table ${prefix}_backup as select * from ${prefix}_sessions`)
  const restore = () =>
    pool.query(`
      update ${prefix}_sessions set entries = b.entries, bytes = b.bytes, checksum = b.checksum
      from ${prefix}_backup b;
      delete from ${prefix}_entries where seq > (select entries from ${prefix}_backup)`)
  return checkRestoredLog({ store, other: new PostgresStore({ pool, tablePrefix: prefix }), backUp, restore, turns })
})

test('replicas that start together create the tables once', async () => {
  for (let round = 0; round < 5; round++) {
    const replica = () => new PostgresStore({ pool, tablePrefix: `together${round}` })
    await Promise.all(Array.from({ length: 10 }, (_, n) => write(replica(), `s${n}`, A)))
    expect(await replica().list()).toHaveLength(10)
  }
})

test('a role that cannot create tables works on those of a migration', async () => {
  await pool.query('create schema own; create role app login; grant usage on schema own to app')
  const options = { pool: poolOn(server.url.replace('postgres@', 'app@')), tablePrefix: 'own.agents' }
  const store = new PostgresStore({ ...options, migrate: false })
  await expect(store.list()).rejects.toThrow(/postgresSchema\(\)/)
  await expect(new PostgresStore(options).list()).rejects.toThrow(/permission denied/)
  await pool.query(postgresSchema({ tablePrefix: 'own.agents' }))
  await pool.query('grant select, insert, update, delete on all tables in schema own to app')
  await write(store, 's', A)
  expect((await store.read('s')).entries).toEqual([A])
})

test('bad options and a server that is not there are clear errors', async () => {
  expect(() => new PostgresStore({ pool: server.url })).toThrow(/npm install pg/)
  expect(() => create({ tablePrefix: 'my table' })).toThrow(/"tablePrefix" must be/)
  const store = create({ pool: poolOn(server.url.replace(/postgres$/, 'missing')) })
  await expect(store.open('s')).rejects.toMatchObject({
    code: 'store_failed',
    message: expect.stringMatching(/missing/),
  })
})

test.each([
  [`update @_entries set entry = '{"at"' where seq = 2`, 'store_corrupt', 'seq 2'],
  ['delete from @_entries where seq = 1', 'store_corrupt', 'loss of 1'],
  ['update @_sessions set log_version = 3', 'store_version', 'Upgrade'],
  ['insert into @_schema values (3)', 'store_version', 'Upgrade'],
])('after "%s" the session is refused', async (damage, code, words) => {
  const first = create()
  await write(first, 's', A, B)
  await pool.query(damage.replace('@', first.prefix))
  const store = create({ tablePrefix: first.prefix })
  const refusal = { code, message: expect.stringContaining(words) }
  await expect(store.open('s')).rejects.toMatchObject(refusal)
  await expect(store.read('s')).rejects.toMatchObject(refusal)
  expect((await pool.query(`select holder from ${first.prefix}_sessions`)).rows).toEqual([{ holder: null }])
  if (damage.includes('_schema')) return
  expect((await store.sessions()).sessions).toMatchObject([{ id: 's' }])
  await store.delete('s')
  expect(await store.list()).toEqual([])
})

test('a pool of 10 holds and renews 1,000 leases', async () => {
  const store = create({ leaseMs: 5000 })
  const leases = await Promise.all(Array.from({ length: 1000 }, (_, n) => store.open(`s${n}`)))
  await expire(store)
  const live = async () => (await pool.query(`select from ${store.prefix}_sessions where expires_at > now()`)).rowCount
  await expect.poll(live, { timeout: 60_000 }).toBe(1000)
  await Promise.all(leases.map((lease) => lease.append([A]).then(lease.release)))
  expect(await store.list()).toHaveLength(1000)
})

test('with no free connection an open can be aborted, and a read gives up', async () => {
  const narrow = poolOn(server.url, 1)
  const store = create({ pool: narrow, leaseMs: 600_000 })
  await write(store, 's', A)
  const only = await narrow.connect()
  await expect(store.open('s', { signal: AbortSignal.timeout(50) })).rejects.toMatchObject({ name: 'TimeoutError' })
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
  const reading = create({ pool: narrow })
    .read('s')
    .catch((error) => error)
  await vi.advanceTimersByTimeAsync(30_000).finally(vi.useRealTimers)
  expect(await reading).toMatchObject({ code: 'store_failed', message: expect.stringContaining('no answer in 30') })
  only.release()
  await write(store, 's', B)
})

test('a pool whose connections are all in use costs no lease and delays no append', async () => {
  await pool.query('create schema busy')
  const narrow = poolOn(server.url, 2).on('connect', (client) => client.query('set search_path = busy'))
  const store = create({ pool: narrow, leaseMs: 2000 })
  const lease = await store.open('s')
  const inUse = [await narrow.connect(), await narrow.connect()]
  await lease.append([A], { state: 'running', title: '', pending: [] })
  await sleep(3000)
  expect(await create({ tablePrefix: `busy.${store.prefix}` }).status('s')).toMatchObject({ state: 'running' })
  await lease.release()
  for (const client of inUse) client.release()
})

/** A store, and the statements that it has sent. */
function counted(options) {
  const statements = []
  const query = (text, values) => statements.push(text) && pool.query(text, values)
  return { store: create({ pool: { query }, ...options }), statements }
}

test('sessions that write together share commits, and none is harmed by another that fails', async () => {
  const { store, statements } = counted({ leaseMs: 600_000 })
  const leases = await Promise.all(Array.from({ length: 40 }, (_, n) => store.open(`s${n}`)))
  statements.length = 0
  await Promise.all(leases.map((lease) => lease.append([A])))
  expect(statements).toHaveLength(1)

  await pool.query(`alter table ${store.prefix}_entries add check (entry not like '%poison%')`)
  await pool.query(`update ${store.prefix}_sessions set holder = gen_random_uuid() where session_id = 's1'`)
  const admin = await pool.connect()
  await admin.query(`begin; select from ${store.prefix}_sessions where session_id = 's2' for update`)
  const [refused, replaced, locked, ...others] = leases.map((lease, n) =>
    lease.append([n ? B : note('poison')]).then(
      ({ entries }) => entries,
      ({ code }) => code,
    ),
  )
  expect(await Promise.all([refused, replaced, ...others])).toEqual([
    'store_failed',
    'lease_lost',
    ...Array(37).fill(2),
  ])
  await admin.query('commit').finally(() => admin.release())
  expect(await locked).toBe(2)
  await Promise.all(leases.map((lease) => lease.release()))
})

test('an idle session sends no statement', async () => {
  const { store, statements } = counted({ leaseMs: 500 })
  const lease = await store.open('s')
  lease.inbox.watch(() => {})
  await lease.append([A]).then(lease.release)
  statements.length = 0
  await sleep(400)
  expect(statements).toEqual([])
})

test.each([
  ['the store', (store) => store.delete('s')],
  ['SQL', (store) => pool.query(`delete from ${store.prefix}_sessions`)],
])('a large value is stored once, and deleting through %s leaves no row', async (_, remove) => {
  const store = create()
  const photo = note('photo'.repeat(20_000))
  await write(store, 's', photo, { type: 'checkpoint', at: 1, position: 1, snapshot: { photo } })
  await write(store, 's', photo)
  await store.send('s', { id: 'm', type: 'message', body: {} })
  const tables = ['sessions', 'entries', 'values', 'checkpoints', 'inbox']
  const counts = () =>
    Promise.all(tables.map(async (name) => (await pool.query(`table ${store.prefix}_${name}`)).rowCount))
  expect(await counts()).toEqual([1, 3, 1, 1, 1])
  await remove(store)
  expect(await counts()).toEqual([0, 0, 0, 0, 0])
})

test('a prefix with many old sessions is paged in order', () => checkCrowdedPrefix(create()))

test('pages agree with a plain list', () => checkRandomListings(create, { seed: 1, numRuns: 10 }))

test('a holder is told when its lease has passed on', async () => {
  const store = create({ leaseMs: 500 })
  const lease = await store.open('s')
  await pool.query(`update ${store.prefix}_sessions set holder = gen_random_uuid()`)
  if (!lease.signal.aborted) await once(lease.signal, 'abort')
  expect(lease.signal.reason.code).toBe('lease_lost')
  await lease.release()
})

test('an append whose answer was lost is stored once', async () => {
  let dropAnswer = false
  const proxy = createServer((client) => {
    const upstream = connect(server.port, '127.0.0.1')
    client.pipe(upstream)
    upstream.on('data', (chunk) => {
      if (!dropAnswer) return client.write(chunk)
      dropAnswer = false
      client.destroy()
    })
    client.on('close', () => upstream.destroy())
    for (const socket of [client, upstream]) socket.on('error', () => {})
  }).listen(0, '127.0.0.1')
  await once(proxy, 'listening')
  const store = create({ pool: poolOn(server.url.replace(server.port, proxy.address().port)), leaseMs: 600_000 })
  const lease = await store.open('s')
  dropAnswer = true
  await lease.append([A, B])
  await lease.append([A])
  await lease.release()
  expect([dropAnswer, (await store.read('s')).entries]).toEqual([false, [A, B, A]])
  proxy.close()
})

test('a lease and its appends outlive a crash of the server', async () => {
  const store = create({ leaseMs: 120_000 })
  const lease = await store.open('s')
  await lease.append([A])
  await Promise.all([server.crashAndRestart(), lease.append([B])])
  await lease.append([A])
  await lease.release()
  expect((await store.read('s')).entries).toEqual([A, B, A])
})

test('interrupted() finds the runs that nobody holds and that neither ended nor paused', async () => {
  const store = create({ leaseMs: 600_000 })
  const started = { type: 'turnStarted', at: 1, runId: 'r', input: [] }
  await write(store, 'ended', started, { type: 'turnEnded', at: 2, stopReason: 'completed', text: '' })
  await write(store, 'paused', started, { type: 'paused', at: 2, pending: [] })
  const lease = await store.open('cut "off"\0')
  await lease.append([started])
  expect(await store.interrupted()).toEqual([])
  await expire(store)
  expect(await store.interrupted()).toEqual(['cut "off"\0'])
  await lease.release()
})

test('the views tell which tool fails most and what each day cost, sub-agents and odd text included', async () => {
  const store = create()
  await writeEveryEntry(store)
  // What a fork copies is not counted twice.
  await sampleAgent(store, []).session(SAMPLE_ID).fork('fork')
  const rowsOf = async (sql) => (await pool.query(sql.replace('@', store.prefix))).rows
  expect(await rowsOf('select tool, status, count(*)::int from @_tool_calls group by 1, 2 order by 1, 2')).toEqual([
    { tool: 'ask_clerk', status: 'ok', count: 1 },
    { tool: 'refund', status: 'ok', count: 1 },
    { tool: 'refund', status: 'pending', count: 1 },
    { tool: 'track', status: 'error', count: 2 },
  ])
  expect(await rowsOf(`select distinct error_message from @_tool_calls where status = 'error'`)).toEqual([
    { error_message: 'No such parcel: \ufffd \\u0000' },
  ])
  expect(await rowsOf(`select input from @_tool_calls where tool = 'refund' and status = 'ok'`)).toEqual([
    { input: { amount: 40 } },
  ])
  const days = await rowsOf('select at::date as day, sum(cost_usd)::float8 as usd from @_spend group by 1')
  const runs = await sampleAgent(store, []).session(SAMPLE_ID).runs()
  const total = (list, field) => list.reduce((sum, item) => sum + item[field], 0)
  expect(total(days, 'usd')).toBeCloseTo(8 * 0.12)
  expect(total(days, 'usd')).toBeCloseTo(total(runs, 'costUsd'))
})

test('the views show large values, and tell apart calls of different runs that have the same id', async () => {
  const store = create()
  const page = `${'page'.repeat(10_000)}\0`
  const call = (task, output) => [
    { type: 'modelReplied', at: 1, task, content: [{ type: 'toolCall', id: 'c', name: 'fetch', input: { page } }] },
    { type: 'toolFinished', at: 2, task, callId: 'c', status: 'unknown', error: { kind: 'unknown', message: '?' } },
    { type: 'toolFinished', at: 3, task, callId: 'c', status: 'ok', output },
  ]
  await write(store, 's', ...call('1', [page, page]), ...call('2', 'b'), ...call('2/c/agent', 'c'))
  const shown = page.replace('\0', '\ufffd')
  const { rows } = await pool.query(
    `select status, error_kind, input, output from ${store.prefix}_tool_calls order by output`,
  )
  expect(rows).toEqual(
    ['b', 'c', [shown, shown]].map((output) => ({ status: 'ok', error_kind: null, input: { page: shown }, output })),
  )
  const parents = await pool.query(`select distinct parent from ${store.prefix}_facts order by 1`)
  expect(parents.rows).toEqual([{ parent: '' }, { parent: '/c' }])
})
