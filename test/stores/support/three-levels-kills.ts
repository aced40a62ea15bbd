import { join } from 'node:path'
import pLimit from 'p-limit'
import { expect, test } from 'vitest'
import { sharedStores } from './durability.js'
import { finishTurn, journal } from './shop.js'
import { threeLevels } from './three-levels.js'

const subRunsOf = (run) => [run, ...run.toolCalls.flatMap((call) => (call.subRuns ?? []).flatMap(subRunsOf))]

/** Holds one session on each side of every entry of a turn, kills their process, and finishes each in this one. */
export function threeLevelKillTest(describeStore) {
  const setUp = sharedStores(describeStore, join(import.meta.dirname, 'three-levels-worker.ts'))

  test('three levels of agents, killed at every entry, repeat and lose nothing', { timeout: 300_000 }, async () => {
    const { child, store, place } = await setUp({ leaseMs: 120_000 })
    const victim = await child({ leaseMs: 3_000 })
    const steps = await victim.run('advance', { id: 'whole' })
    const ids = Array.from({ length: steps }, (_, step) => `step${step}`)
    const atOnce = pLimit(4)
    await atOnce.map(ids, (id, stopAt) => victim.run('advance', { id, stopAt }))
    expect(await victim.kill()).toBe('SIGKILL')

    const linesOf = (name, id) =>
      journal(place.dir, name)
        .lines()
        .filter((line) => line.split(/[/ ]/)[0] === id)
    const agent = threeLevels({ store, dir: place.dir })
    const cancelled = await atOnce.map(ids, async (id) => {
      const stored = (await store.read(id)).entries.filter(({ type }) => type === 'modelReplied').length
      const askedBefore = linesOf('replies', id).length
      const runs = subRunsOf(await finishTurn(agent.session(id), id))
      expect(
        runs.map(({ text }) => text),
        id,
      ).toEqual(['lead is done', 'manager is done', 'clerk is done'])
      const jobs = ['manager/pay', 'manager/clerk/pay', 'manager/clerk/pay_large'].map((job) => `${id}/${job}`)
      expect(linesOf('payments', id)).toEqual(jobs)
      // Only the replies that were not stored are asked for after the kill.
      expect(linesOf('replies', id).length - askedBefore, id).toBe(runs.flatMap(({ rounds }) => rounds).length - stored)
      return runs.some(({ toolCalls }) => toolCalls.some(({ status }) => status === 'cancelled'))
    })
    // One kill for each payment falls between its stored start and the tool.
    expect(cancelled.filter(Boolean)).toHaveLength(3)
  })
}
