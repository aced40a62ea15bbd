import { openStore } from './open-store.js'
import { serveJobs } from './serve-jobs.js'
import { finishTurn } from './shop.js'
import { threeLevels } from './three-levels.js'

const place = JSON.parse(process.argv[2])
const { store } = await openStore(place)

/** Takes a turn, writing entry by entry, and stands still for good on one side of a write. It returns the steps so far. */
function advance(id, stopAt) {
  return new Promise((resolve, reject) => {
    let steps = 0
    const step = () => (steps++ === stopAt ? new Promise(() => resolve(steps)) : undefined)
    async function open(...args) {
      const lease = await store.open(...args)
      async function append(entries) {
        let position
        for (const entry of entries) {
          await step()
          position = await lease.append([entry])
          await step()
        }
        return position
      }
      return { ...lease, append }
    }
    const stepping = { open, read: (...args) => store.read(...args), list: () => store.list() }
    finishTurn(threeLevels({ store: stepping, dir: place.dir }).session(id), id).then(() => resolve(steps), reject)
  })
}

serveJobs({ advance: ({ id, stopAt }) => advance(id, stopAt) })
