import assert from 'node:assert/strict'
import { setImmediate } from 'node:timers/promises'
import { Agent } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { sleep } from '../core/helpers.js'
import { comeToRest, takeStep } from './actions.js'
import { checkCheckpoints, checkRecord } from './checks.js'
import type { Users } from './users.js'

const STEPS = 15
/** Simulated time in which every session is over, unless something hangs. */
const LONGEST_MS = 600_000

/** One conversation's life under the faults that the world's seed draws. */
async function live(users: Users) {
  const { world } = users
  for (let step = 0; step < STEPS && !world.violations.length; step++) await takeStep(users)

  world.calm = world.closing = true
  await sleep(1_000)
  await comeToRest(users)
  const last = await users.say()
  await comeToRest(users)
  // A workflow's plan may take one of its agents past `maxRounds`.
  assert.match(last.error?.message ?? last.stopReason, /completed|paused|max_rounds/, 'the next turn does not work')
  users.connect(0).process.kill()
  // One process reads through what it has cached, and the other has just started.
  const [fresh, cached] = [0, 1].map((index) => users.connect(index).session)
  assert.deepEqual(await cached.runs({ last: 2 }), await fresh.runs({ last: 2 }))
  await checkRecord(users, fresh)
  for (const id of await users.store.list()) checkCheckpoints(world, (await users.store.read(id)).entries)
}

/** What loads on first use must be there before the clock is taken over. */
export async function warmUp() {
  await new Agent({ model: new ScriptedModel([]) }).asTool({ name: 'warm', description: 'up' }).validate({})
}

/** Runs one conversation on a simulated clock. `nextTimer` fires the next timer, and returns false if there is none. */
export async function simulate(users: Users, nextTimer: () => boolean) {
  const deadline = Date.now() + LONGEST_MS
  let outcome: { error?: unknown } | undefined
  const settle = (error?: unknown) => {
    outcome = { error }
  }
  live(users).then(settle, settle)
  do await setImmediate()
  while (Date.now() < deadline && nextTimer())

  assert.deepEqual(users.world.violations, [])
  if (outcome?.error) throw outcome.error
  assert(outcome, 'a call hangs')
  assert(Date.now() < deadline, 'a timer never stops')
}
