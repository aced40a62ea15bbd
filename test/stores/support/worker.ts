import { setTimeout as sleep } from 'node:timers/promises'
import { entryByEntry } from './entry-by-entry.js'
import { openStore } from './open-store.js'
import { serveJobs } from './serve-jobs.js'
import { finishTurn, journal, shopAgent, visitOf } from './shop.js'

const place = JSON.parse(process.argv[2])
const { store } = await openStore(place)
let isCounting = true
const agentWith = (options) => shopAgent({ store, dir: place.dir, ...options })

async function visit(agent, id, beforeTurn = () => {}) {
  for (const text of visitOf(id)) {
    beforeTurn()
    const { runId } = await finishTurn(agent.session(id), text)
    journal(place.dir, 'acknowledged').add(`${id} ${runId}`)
  }
}

serveJobs({
  /** Dies at step `dieAt`. If the visit ends first, it gives the number of steps. */
  async visitUntil({ id, dieAt }) {
    let steps = 0
    await visit(
      agentWith({ store: entryByEntry(store, () => steps++ === dieAt && process.kill(process.pid, 'SIGKILL')) }),
      id,
    )
    return steps
  },

  /** Tells the parent of each turn and event, so that it can strike anywhere in between. */
  async visitAloud({ id }) {
    let ticks = 0
    const tick = () => process.send({ note: `tick ${ticks++}` })
    const agent = agentWith()
    agent.on('*', tick)
    await visit(agent, id, tick)
    return ticks
  },

  /** With `stopIn` it freezes in the first model call or refund, and with `lingerMs` it is slow in a refund. */
  turn({ id, text, requestId, stopIn, lingerMs }) {
    async function at(where) {
      if (where === stopIn) {
        stopIn = undefined
        await new Promise((sent) => process.send({ note: 'frozen' }, sent))
        process.kill(process.pid, 'SIGSTOP')
      } else if (where === 'tool' && lingerMs) {
        process.send({ note: 'lingering' })
        await sleep(lingerMs)
      }
    }
    return agentWith({ at }).session(id)(text, { requestId })
  },

  /** Appends entries that state their own place in the log. It gives those acknowledged, and the leases lost. */
  async count({ name }) {
    const outcome = { acknowledged: [], lost: 0 }
    for (let after; isCounting; await sleep(2)) {
      let lease
      try {
        lease = await store.open('s', { after })
        after = lease.position
        for (let n = 0; n < 5; n++) {
          const text = `${after.entries} ${name}`
          after = await lease.append([{ type: 'noticed', at: 1, reason: 'repeating', text }])
          outcome.acknowledged.push(text)
        }
      } catch (error) {
        if (error.code !== 'lease_lost') throw error
        outcome.lost++
      }
      await lease?.release()
    }
    return outcome
  },

  stopCounting() {
    isCounting = false
  },

  resume: ({ id, decisions }) => agentWith().session(id).resume({ decisions }),

  finishTurn: ({ id, text, callMs }) => finishTurn(agentWith({ at: () => sleep(callMs) }).session(id), text),
})
