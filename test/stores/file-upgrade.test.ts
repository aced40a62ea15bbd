import { copyFileSync, mkdirSync, readFileSync, utimesSync } from 'node:fs'
import { join } from 'node:path'
import { FileStore } from 'loopwright/file'
import { expect, test } from 'vitest'
import { scratchFolders } from './support/basics.js'
import { SAMPLE_ID } from './support/every-entry.js'
import { expire } from './support/files.js'
import { journal, shopAgent } from './support/shop.js'

const scratch = scratchFolders()

/** Both were written by 0.1.0, the second by a process that was killed during a refund. Never write them again. */
const SAMPLES = { [SAMPLE_ID]: 'version-1.jsonl', crashed: 'version-1-crashed.jsonl' }

function oldFolder() {
  const dir = scratch()
  const store = new FileStore({ dir })
  for (const [index, [id, name]] of Object.entries(SAMPLES).entries()) {
    copyFileSync(join(import.meta.dirname, 'samples', name), store.pathOf(id))
    utimesSync(store.pathOf(id), 1000 + index, 1000 + index)
  }
  mkdirSync(`${store.pathOf('crashed')}.lock/1.elsewhere.old`, { recursive: true })
  expire(store, 'crashed')
  return { dir, store }
}

test('old sessions have a status and are listed, and their files stay as they are', async () => {
  const { store } = oldFolder()
  const before = readFileSync(store.pathOf(SAMPLE_ID))
  expect(await store.status(SAMPLE_ID)).toMatchObject({ state: 'paused', pending: [{ name: 'refund' }] })
  expect((await store.sessions({})).sessions).toEqual([
    { id: 'crashed', state: 'interrupted', title: 'refund first', updatedAt: 1_001_000 },
    { id: SAMPLE_ID, state: 'paused', title: 'Hello', updatedAt: 1_000_000 },
  ])
  expect((await store.sessions({ state: 'paused', prefix: 'Sample/' })).sessions).toHaveLength(1)
  await (await store.open(SAMPLE_ID)).release()
  expect(readFileSync(store.pathOf(SAMPLE_ID))).toEqual(before)
})

test('a crashed run goes on without a second refund, under a header that 0.1.0 refuses', async () => {
  const { dir, store } = oldFolder()
  const linesOf = () => readFileSync(store.pathOf('crashed'), 'utf8').trimEnd().split('\n')
  const [oldHeader, ...oldEntries] = linesOf()
  const result = await shopAgent({ store, dir }).session('crashed').resume()
  expect([result.text, result.toolCalls[0].status, journal(dir, 'refunds').lines()]).toEqual(['turn 2', 'unknown', []])
  const [header, ...entries] = linesOf()
  expect(JSON.parse(header).version).toBe(2)
  expect(JSON.parse(header).logId).not.toBe(JSON.parse(oldHeader).logId)
  expect(entries.slice(0, oldEntries.length)).toEqual(oldEntries)
})
