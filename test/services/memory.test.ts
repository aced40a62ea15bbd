import { memory } from 'loopwright/memory'
import { PostgresStore } from 'loopwright/postgres'
import pg from 'pg'
import { expect, onTestFinished, test } from 'vitest'
import { startPostgres } from './support/servers.js'

test('memories are shared through PostgreSQL with one connection, and an erased one is in no table', async () => {
  const server = await startPostgres()
  const pool = new pg.Pool({ connectionString: server.url, max: 1 })
  onTestFinished(async () => {
    await pool.end()
    await server.stop()
  })
  const dump = async () => {
    const { rows } = await pool.query(
      "select query_to_xml('select * from ' || tablename, true, false, '')::text from pg_tables where schemaname = 'public'",
    )
    return JSON.stringify(rows)
  }
  const [one, other] = [0, 1].map(() => memory({ scope: () => 'ada', store: new PostgresStore({ pool }) }))
  const [[secret]] = await Promise.all([one.add('ada', ['SECRET']), other.add('ada', ['对花生过敏'])])
  expect(await one.search('ada', '过敏')).toMatchObject([{ text: '对花生过敏' }])
  expect(await dump()).toContain('SECRET')

  await other.delete('ada', secret.id)
  expect(await dump()).not.toContain('SECRET')
  expect(await one.list('ada')).toMatchObject([{ text: '对花生过敏' }])
  await one.clear('ada')
  expect(await dump()).not.toContain('loopwright:memory')
})
