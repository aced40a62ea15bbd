import assert from 'node:assert/strict'
import { collect, sleep } from '../core/helpers.js'
import type { Users } from './users.js'

/** The events that stand for entries, and so must be the same for every reader. */
const recorded = (events) =>
  events
    .filter(({ type }) => /^(toolStart|toolEnd|modelEnd|steered|handoff)$/.test(type))
    .map(({ id }) => id.split('.', 3).join())

/** Follows the latest run as a page does that is reloaded again and again, and checks for gaps and repeats. */
export async function follow(users: Users) {
  const { world } = users
  // A reader in the run's own process also gets events whose entries are lost, until that run has wound down.
  const since = Date.now() - 1_000
  const wereEntriesLost = () => world.lastLossAt > since
  const events = []
  for (let reloads = 0; events.at(-1)?.type !== 'runEnd' && reloads < 8; reloads++) {
    const until = events.length + 1 + world.dice.upTo(reloads < 7 ? 8 : 1_000)
    await users.attempt(async (session) => {
      for await (const event of session.attach({ after: events.at(-1)?.id })) if (events.push(event) === until) break
    }, /cannot_resume|invalid_input/)
  }
  if (!events.length || wereEntriesLost()) return

  let text = ''
  for (const event of events) {
    if (event.type === 'modelStart' || event.type === 'modelRetry') text = ''
    if (event.type === 'textDelta') text += event.text
    if (event.type === 'modelEnd') assert.equal(text, event.text, 'attached text has a gap or a repeat')
  }
  // The last entries that were read may still be on their way to the store.
  await sleep(20)
  const whole = await users.attempt((session) => collect(session.attach({ after: events[0].id })), /invalid_input/)
  if (!whole || wereEntriesLost()) return
  const pieced = recorded(events.slice(1))
  assert.deepEqual(pieced, recorded(whole).slice(0, pieced.length), 'attached events have a gap or a repeat')
  world.count('followed')
}
