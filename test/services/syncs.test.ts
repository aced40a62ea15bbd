// A killed process loses nothing that reached the kernel, so the kill tests would pass with no sync at all.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, expect, test } from 'vitest'
import { scratchFolders } from '../stores/support/basics.js'
import { bundleChild } from '../stores/support/children.js'

const scratch = scratchFolders()
const worker = await bundleChild(join(import.meta.dirname, 'support/syncing-worker.ts'))
afterAll(() => worker.killAll().then(worker.remove))

test.for([
  ['FileStore', {}],
  ['SqliteStore', { isSqlite: true }],
])('%s syncs every entry, message and deletion before it returns, and no draft or release', async ([, kind]) => {
  const dir = scratch()
  const trace = join(dir, 'trace')
  const wrapper = ['strace', '--daemonize', '--follow-forks', '--trace=fsync,fdatasync', '--output', trace]
  const child = await worker.start({ dir, leaseMs: 600_000, ...kind }, { wrapper })
  const finishedSyncs = () => readFileSync(trace, 'utf8').match(/ = 0$/gm)?.length ?? 0
  const syncs = async (job) => {
    const before = finishedSyncs()
    await child.run(job)
    return finishedSyncs() > before
  }

  await child.run('open')
  for (const job of ['append', 'append', 'publish', 'append', 'release', 'send', 'delete']) {
    expect([job, await syncs(job)]).toEqual([job, job !== 'publish' && job !== 'release'])
  }
})
