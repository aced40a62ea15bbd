import { expect } from 'vitest'
import { note } from './basics.js'

/** Checks the pages of a prefix that has many sessions, all of them older than many others. */
export async function checkCrowdedPrefix(store) {
  const save = async (id, state) => {
    const lease = await store.open(id)
    await lease.append([note('a')], { state, title: '', pending: [] }).finally(lease.release)
  }
  const old = Array.from({ length: 36 }, (_, n) => `old-${(n * 7) % 36}`)
  for (const [n, id] of old.entries()) await save(id, n % 2 ? 'idle' : 'paused')
  await Promise.all(Array.from({ length: 24 }, (_, n) => save(`new-${n}`, n % 2 ? 'idle' : 'paused')))
  for (const state of [undefined, 'paused']) {
    const found = []
    let cursor
    do {
      const page = await store.sessions({ prefix: 'old', state, limit: 1, cursor })
      found.unshift(...page.sessions.map(({ id }) => id))
      cursor = page.cursor
    } while (cursor)
    expect(found).toEqual(old.filter((_, n) => !state || n % 2 === 0))
  }
}
