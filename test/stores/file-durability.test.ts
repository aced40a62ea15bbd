import { mkdtempSync, rmSync, statfsSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { durabilityTests, sharedStores } from './support/durability.js'
import { finishTurn, visitOf } from './support/shop.js'

const setUp = sharedStores(() => ({}))

durabilityTests(setUp)

test('a store that cannot write starts no further side effect, says why, and goes on once it can', async () => {
  const { child, store, refunds, recover } = await setUp()
  const refundCounts = new Set()
  for (let maxFileBlocks = 1; !refundCounts.has(2); maxFileBlocks++) {
    const id = `limit${maxFileBlocks}`
    const failure = { code: 'store_failed', message: expect.stringContaining('is full') }
    await expect((await child({}, { maxFileBlocks })).run('visitAloud', { id })).rejects.toMatchObject(failure)
    const started = (await store.read(id)).entries.filter((entry) => entry.type === 'toolStarted' && !entry.safe)
    const done = refunds().filter((order) => order.startsWith(id))
    expect(done.length).toBeLessThanOrEqual(started.length)
    refundCounts.add(done.length)
    await recover(id)
  }
  expect(refundCounts).toEqual(new Set([0, 1, 2]))
})

// SMALL_DISK names a file system of a megabyte or so that the test may fill, such as a tmpfs.
test.runIf(process.env.SMALL_DISK)('the same holds on a disk that is really full', async () => {
  const { place, agent, refunds, recover } = await setUp()
  const disk = mkdtempSync(join(process.env.SMALL_DISK, 'sessions-'))
  symlinkSync(disk, join(place.dir, 'sessions'))
  const ballast = join(disk, 'ballast')
  const failure = { code: 'store_failed', message: expect.stringMatching(/ENOSPC.*is full/) }
  for (const freeBlocks of [0, 1]) {
    const id = `free${freeBlocks}`
    const { bavail, bsize } = statfsSync(disk)
    writeFileSync(ballast, Buffer.alloc((bavail - freeBlocks) * bsize))
    const visit = async () => {
      for (const text of visitOf(id)) await finishTurn(agent.session(id), text)
    }
    await expect(visit()).rejects.toMatchObject(failure)
    const before = refunds()
    await expect(visit()).rejects.toMatchObject(failure)
    expect(refunds()).toEqual(before)
    rmSync(ballast)
    await recover(id)
  }
  rmSync(disk, { recursive: true })
})
