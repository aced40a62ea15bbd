// Makes one store call for each job, so that a tracer's output can be read between the calls.
import { openStore } from '../../stores/support/open-store.js'
import { serveJobs } from '../../stores/support/serve-jobs.js'

const { store } = await openStore(JSON.parse(process.argv[2]))
let lease

serveJobs({
  async open() {
    lease = await store.open('s')
  },
  append: () => lease.append([{ type: 'stateSet', at: 1, key: 'seen', value: true }]),
  publish: () => lease.publish({ text: 'so far' }),
  release: () => lease.release(),
  send: () => store.send('s', { id: 'm', type: 'message', body: {} }),
  delete: () => store.delete('s'),
})
