import { join } from 'node:path'
import Database from 'libsql'
import { expect, test } from 'vitest'
import { note } from '../stores/support/basics.js'
import { durabilityTests, sharedStores } from '../stores/support/durability.js'

const setUp = sharedStores(() => ({ isSqlite: true }))

durabilityTests(setUp)

test('a file that cannot grow starts no further side effect, and the session goes on once it can', async () => {
  for (const maxFileBlocks of [300, 400, 500]) {
    const { child, store, refunds, recover } = await setUp({ leaseMs: 500 })
    await store.list()
    await expect((await child({}, { maxFileBlocks })).run('visitAloud', { id: 's' })).rejects.toMatchObject({
      code: 'store_failed',
    })
    const started = (await store.read('s')).entries.filter((entry) => entry.type === 'toolStarted' && !entry.safe)
    expect(refunds().length).toBeLessThanOrEqual(started.length)
    await recover('s')
  }
})

test('writes that queue for a locked file all fail after one wait, and work once it is free', async () => {
  const { place, store } = await setUp()
  const leases = await Promise.all(Array.from({ length: 400 }, (_, n) => store.open(`s${n}`)))
  const other = new Database(join(place.dir, 'sessions.db'))
  other.exec('begin immediate')
  // They take seven transactions. If each had its own wait, the test would time out.
  const failures = await Promise.all(leases.map((lease) => lease.append([note('a')]).catch(({ message }) => message)))
  await Promise.all(leases.map((lease) => lease.release()))
  expect([...new Set(failures)]).toEqual([expect.stringContaining('locked for 30 seconds')])
  other.exec('rollback')
  expect((await store.open('s0').then((lease) => lease.append([note('a')]).finally(lease.release))).entries).toBe(1)
})
