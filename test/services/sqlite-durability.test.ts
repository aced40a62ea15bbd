import { expect, test } from 'vitest'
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
