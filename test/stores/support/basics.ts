import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import fc from 'fast-check'
import { afterAll, expect } from 'vitest'

export const note = (text) => ({ type: 'noticed', at: 1, reason: 'repeating', text })

export async function write(store, id, ...entries) {
  const lease = await store.open(id)
  return lease.append(entries).finally(() => lease.release())
}

/** Gives a maker of empty folders, which are removed after the tests of the file. */
export function scratchFolders() {
  const root = mkdtempSync(join(tmpdir(), 'loopwright-'))
  afterAll(() => rmSync(root, { recursive: true, force: true }))
  return () => mkdtempSync(join(root, 'case-'))
}

/** Writes and deletions of sessions whose ids share prefixes. */
const listingSteps = fc.array(
  fc.record({
    id: fc.string({ unit: fc.constantFrom('a', 'b', '/'), minLength: 1, maxLength: 4 }),
    state: fc.constantFrom('idle', 'idle', 'paused', 'running', 'deleted'),
  }),
  { maxLength: 80, size: 'max' },
)

/** Checks the listing of a new store from `create` after each of several random series of steps. */
export const checkRandomListings = (create, parameters) =>
  fc.assert(
    fc.asyncProperty(listingSteps, (steps) => checkListing(create(), steps)),
    parameters,
  )

/** Takes the steps, and then compares the pages of many queries with a plain list. */
async function checkListing(store, steps) {
  let newestFirst = []
  for (const { id, state } of steps) {
    const lease = await store.open(id)
    await (state === 'deleted' ? lease.delete() : lease.append([note('a')], { state, title: id, pending: [] }))
    await lease.release()
    newestFirst = newestFirst.filter((session) => session.id !== id)
    if (state !== 'deleted') newestFirst.unshift({ id, state: state === 'running' ? 'interrupted' : state })
  }
  for (const prefix of ['', 'a', 'a/', 'ab/', 'c']) {
    for (const state of [undefined, 'idle', 'paused', 'interrupted', 'running']) {
      const found = []
      let cursor
      do {
        const page = await store.sessions({ prefix, state, limit: 3, cursor })
        found.push(...page.sessions.map(({ id, state }) => ({ id, state })))
        cursor = page.cursor
      } while (cursor)
      expect(found).toEqual(newestFirst.filter((it) => it.id.startsWith(prefix) && (!state || it.state === state)))
    }
  }
}
