import { entryByEntry } from '../../stores/support/entry-by-entry.js'
import { openStore } from '../../stores/support/open-store.js'
import { serveJobs } from '../../stores/support/serve-jobs.js'
import { finishExample } from './teams.js'

const place = JSON.parse(process.argv[2])
const { store } = await openStore(place)

serveJobs({
  /** Dies at step `dieAt`: step 2n comes just before entry n is written, and 2n + 1 just after. */
  async runUntil({ name, id, dieAt }) {
    let steps = 0
    const dying = entryByEntry(store, () => steps++ === dieAt && process.kill(process.pid, 'SIGKILL'))
    await finishExample(name, { store: dying, dir: place.dir, id })
  },
})
