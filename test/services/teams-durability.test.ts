import { join } from 'node:path'
import pLimit from 'p-limit'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { FULL_SIZE, sharedStores } from '../stores/support/durability.js'
import { startPostgres } from './support/servers.js'
import { finishExample } from './support/teams.js'

let server
beforeAll(async () => {
  server = await startPostgres()
})
afterAll(() => server?.stop())

const repliesIn = (entries) => entries.filter(({ type }) => type === 'modelReplied').length

describe.each([
  ['files', () => ({})],
  ['PostgreSQL', () => ({ url: server.url })],
])('on %s', (place, describeStore) => {
  const setUp = sharedStores(describeStore, join(import.meta.dirname, 'support/teams-worker.ts'))

  test.each(['triage', 'research'])(
    'the %s example, killed at every entry, acts once and pays for no finished model call again',
    { timeout: 1_800_000 },
    async (name) => {
      const {
        store,
        child,
        place: { dir },
      } = await setUp({ leaseMs: 120_000 })
      const whole = await finishExample(name, { store, dir, id: name })
      const { entries } = await store.read(name)
      // A kill before a write loses the most. One after the start of a side effect finds it recorded but not yet run.
      const steps = entries.flatMap(({ type, safe }, index) =>
        FULL_SIZE || (type === 'toolStarted' && !safe) ? [2 * index, 2 * index + 1] : [2 * index],
      )

      await pLimit(3).map(steps, async (dieAt) => {
        const id = `${name}-${dieAt}`
        const victim = await child({ leaseMs: 1000 })
        await expect(victim.run('runUntil', { name, id, dieAt })).rejects.toMatchObject({ code: 'died' })
        const finishedBefore = repliesIn((await store.read(id)).entries)
        const { result, modelCalls, sideEffects } = await finishExample(name, { store, dir, id })
        // The model asks once more for a refund that `recover` found was never made.
        const askedAgain = result.toolCalls.filter(({ status }) => status === 'cancelled').length
        expect([result.text, sideEffects, finishedBefore + modelCalls], id).toEqual([
          whole.result.text,
          1,
          whole.modelCalls + askedAgain,
        ])
      })
      console.log(`${name} on ${place}: ${entries.length} entries, ${steps.length} kills`)
    },
  )
})
