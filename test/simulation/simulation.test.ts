import { setImmediate } from 'node:timers/promises'
import { Agent } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { afterEach, expect, it, vi } from 'vitest'
import { seeded } from '../support/mocks/index.js'
import { live } from './world.js'

// SIMULATION_RUNS=100000 for the long version; SIMULATION_SEED picks the first session's seed.
const RUNS = Number(process.env.SIMULATION_RUNS ?? 600)
const FIRST_SEED = Number(process.env.SIMULATION_SEED ?? 1)
const RUNS_PER_SESSION = 20

afterEach(() => {
  vi.useRealTimers()
  vi.restoreAllMocks()
})

it(`holds every rule over ${RUNS} runs with faults, aborts, pauses, cuts and restarts`, {
  timeout: Infinity,
}, async () => {
  // What loads on first use must be there before the clock is taken over.
  await new Agent({ model: new ScriptedModel([]) }).asTool({ name: 'warm', description: 'up' }).validate({})
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'Date', 'performance'] })
  const jitter = vi.spyOn(Math, 'random')
  const seen = new Map<string, number>()

  for (let seed = FIRST_SEED; seed < FIRST_SEED + RUNS / RUNS_PER_SESSION; seed++) {
    jitter.mockClear().mockImplementation(seeded(seed))
    let over = false
    const outcome = live(seed, RUNS_PER_SESSION, seen)
      .catch((error) => error)
      .finally(() => {
        over = true
      })
    for (await setImmediate(); !over; await setImmediate()) {
      expect(vi.getTimerCount(), `seed ${seed} waits for nothing that can happen`).toBeGreaterThan(0)
      vi.advanceTimersToNextTimer()
    }
    const error = await outcome
    if (error) throw new Error(`Seed ${seed} broke a rule.`, { cause: error })
    expect(vi.getTimerCount(), `seed ${seed} left a timer`).toBe(0)
  }

  const endings =
    'completed paused aborted max_rounds max_tokens max_cost max_duration truncated refused tool_failure failed'
  const others = 'store_failed ok error denied cancelled unknown compaction modelRetry toolRetry subAgent alert'
  expect([...seen.keys()]).toEqual(expect.arrayContaining(`${endings} ${others}`.split(' ')))
})
