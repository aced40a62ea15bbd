import { execFile } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { promisify } from 'node:util'
import { PostgresStore, postgresSchema } from 'loopwright/postgres'
import pg from 'pg'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { scratchFolders } from '../stores/support/basics.js'
import { SAMPLE_ID, sampleAgent } from '../stores/support/every-entry.js'
import { approvalOf, journal, shopAgent } from '../stores/support/shop.js'
import { startPostgres } from './support/servers.js'

const VERSION_1 = readFileSync(new URL('./samples/tables-version-1.sql', import.meta.url), 'utf8')
const scratch = scratchFolders()
const pools = []
const poolOn = (connectionString) => pools[pools.push(new pg.Pool({ connectionString })) - 1].on('error', () => {})

let server
let admin
beforeAll(async () => {
  server = await startPostgres()
  admin = poolOn(server.url)
})
afterAll(async () => {
  for (const pool of pools) await pool.end()
  await server?.stop()
})

/** A new database with the tables that 0.1.0 wrote. The leases of its crashed runs have expired. */
async function oldDatabase() {
  const name = `old${pools.length}`
  await admin.query(`create database ${name}`)
  const url = server.url.replace(/postgres$/, name)
  const pool = poolOn(url)
  await pool.query(`${VERSION_1}; update loopwright_sessions set expires_at = now(), updated_at = now()`)
  return { pool, url }
}
const entriesIn = async (pool) =>
  (await pool.query('select log_id, seq, entry from loopwright_entries order by 1, 2')).rows
const versionsIn = async (pool) =>
  (await pool.query('table loopwright_schema order by 1')).rows.map((row) => row.version)
const idsOf = async (store, state) => (await store.sessions({ state })).sessions.map(({ id }) => id).sort()

test('finished, paused and crashed runs are listed and go on, and their rows stay as they were', async () => {
  const { pool } = await oldDatabase()
  const before = await entriesIn(pool)
  const store = new PostgresStore({ pool })
  expect(await idsOf(store, 'paused')).toEqual([SAMPLE_ID, 'paused'])
  expect((await store.interrupted()).sort()).toEqual(['crashed in a model call', 'crashed in a tool'])
  expect((await store.sessions({ state: 'idle' })).sessions).toMatchObject([{ id: 'idle', title: 'refund A' }])
  const status = await store.status('paused')
  expect(status).toMatchObject({ state: 'paused', pending: [{ name: 'refund_large', input: { order: 'B' } }] })

  const dir = scratch()
  const agent = shopAgent({ store, dir })
  expect((await agent.session('idle')('refund A', { requestId: 'r' })).text).toBe('turn 1')
  expect((await agent.session('idle')('thanks')).text).toBe('turn 2')
  expect((await agent.session('paused').resume({ decisions: approvalOf(status) })).stopReason).toBe('completed')
  expect((await agent.session('crashed in a tool').resume()).toolCalls[0].status).toBe('unknown')
  expect((await agent.session('crashed in a model call').resume()).toolCalls[0].status).toBe('ok')
  const sample = sampleAgent(store, ['Done.']).session(SAMPLE_ID)
  expect((await sample.resume({ decisions: approvalOf(await store.status(SAMPLE_ID)) })).text).toBe('Done.')

  expect(journal(dir, 'refunds').lines()).toEqual(['B', 'D'])
  expect(await idsOf(store, 'idle')).toHaveLength(5)
  expect(await entriesIn(pool)).toEqual(expect.arrayContaining(before))
})

test('a run that a 0.1.0 replica pauses after the upgrade is listed as paused', async () => {
  const { pool } = await oldDatabase()
  const { rows } = await pool.query(`
    delete from loopwright_entries e using loopwright_sessions s
    where session_id = 'paused' and e.log_id = s.log_id and seq = entries returning e.*`)
  const [{ log_id, seq, entry }] = rows
  const setEnd = 'update loopwright_sessions set entries = $2, running = $3 where log_id = $1'
  await pool.query(setEnd, [log_id, seq - 1, true])
  const store = new PostgresStore({ pool })
  expect(await idsOf(store, 'paused')).toEqual([SAMPLE_ID])

  await pool.query('insert into loopwright_entries values ($1, $2, $3)', [log_id, seq, entry])
  await pool.query(setEnd, [log_id, seq, false])
  expect(await idsOf(store, 'paused')).toEqual([SAMPLE_ID, 'paused'])
})

test('the views give the same rows for old entries after the upgrade', async () => {
  const { pool } = await oldDatabase()
  const views = () =>
    Promise.all(
      ['facts', 'tool_calls', 'spend'].map(
        async (name) => (await pool.query(`select * from loopwright_${name} v order by v::text`)).rows,
      ),
    )
  const before = await views()
  await pool.query('create view mine as select tool from loopwright_tool_calls')
  await new PostgresStore({ pool }).list()
  expect(await views()).toMatchObject(before)
})

test('replicas that start together upgrade once', async () => {
  const { pool } = await oldDatabase()
  const lists = await Promise.all(Array.from({ length: 10 }, () => new PostgresStore({ pool }).list()))
  expect([lists.map(({ length }) => length), await versionsIn(pool)]).toEqual([Array(10).fill(5), [1, 2]])
})

test('an upgrade that is killed halfway changes nothing, and the next one succeeds', async () => {
  const { pool } = await oldDatabase()
  // The upgrade alters the sessions table, and then waits here to read the entries.
  const blocker = await pool.connect()
  await blocker.query('begin; lock loopwright_entries')
  const store = new PostgresStore({ pool })
  const killed = store.list().catch((error) => error)
  const kill = `select pg_terminate_backend(pid) from pg_stat_activity where wait_event = 'relation'`
  await expect.poll(async () => (await pool.query(kill)).rowCount, { timeout: 30_000 }).toBe(1)
  expect(await killed).toMatchObject({ code: 'store_failed', message: expect.stringContaining('migration failed') })
  await blocker.query('commit').finally(() => blocker.release())
  expect(await versionsIn(pool)).toEqual([1])
  expect(await idsOf(store, 'paused')).toHaveLength(2)
})

test('with migrate off, the error names the SQL to run, and that SQL is safe to run twice', async () => {
  const { pool } = await oldDatabase()
  const store = new PostgresStore({ pool, migrate: false })
  const message = expect.stringMatching(/have version 1, and this release needs 2.*postgresSchema\(\)/)
  await expect(store.open('idle')).rejects.toMatchObject({ code: 'invalid_config', message })
  expect(await versionsIn(pool)).toEqual([1])
  await pool.query(postgresSchema())
  await pool.query(postgresSchema())
  expect(await store.list()).toHaveLength(5)
})

test('a role that had access to the old tables has it to the new ones', async () => {
  const { pool, url } = await oldDatabase()
  await pool.query('create role app login; grant select, insert, update, delete on all tables in schema public to app')
  const restricted = poolOn(url.replace('postgres@', 'app@'))
  await expect(new PostgresStore({ pool: restricted }).list()).rejects.toThrow(/postgresSchema\(\) as their owner/)
  await pool.query(postgresSchema())
  const agent = shopAgent({ store: new PostgresStore({ pool: restricted, migrate: false }), dir: scratch() })
  expect((await agent.session('idle')(`thanks${'!'.repeat(40_000)}`)).text).toBe('turn 2')
})

test('trace and stats leave the tables of 0.1.0 to the processes that still use them', async () => {
  const { pool, url } = await oldDatabase()
  const cli = (...args) => promisify(execFile)(process.execPath, ['--import', 'tsx', 'src/cli/main.ts', ...args])
  const refused = { code: 2, stderr: expect.stringContaining('Nothing was changed') }
  await expect(cli('stats', url)).rejects.toMatchObject(refused)
  await expect(cli('trace', url, '--session', 'idle')).rejects.toMatchObject(refused)
  expect(await versionsIn(pool)).toEqual([1])
  await pool.query(postgresSchema())
  expect((await cli('trace', url, '--session', 'idle')).stdout).toContain('refund')
})
