// A process that stops before its nth synchronous file system call, until the file `wake` appears.
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { FileStore } from 'loopwright/file'
import { serveJobs } from './serve-jobs.js'

const { existsSync } = fs
let beforeCall = () => {}
let isInCall = false

for (const name of Object.keys(fs).filter((name) => name.endsWith('Sync') && fs[name])) {
  const original = fs[name]
  fs[name] = (...args) => {
    if (isInCall) return original(...args)
    isInCall = true
    try {
      beforeCall()
      return original(...args)
    } finally {
      isInCall = false
    }
  }
}
syncBuiltinESMExports()

serveJobs({
  /** Writes a turn of two entries, or deletes the session. It returns the texts that were acknowledged. */
  async work({ dir, id, stopAt, wake, deletes }) {
    const store = new FileStore({ dir, leaseMs: 600_000 })
    let calls = 0
    beforeCall = () => {
      if (calls++ !== stopAt) return
      process.send({ note: 'stopped' })
      while (!existsSync(wake)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1)
    }
    const acknowledged = []
    let lease
    try {
      if (deletes) await store.delete(id)
      else lease = await store.open(id)
      for (const state of lease ? ['running', 'idle'] : []) {
        await lease.append([{ type: 'noticed', at: 1, reason: 'repeating', text: state }], {
          state,
          title: '',
          pending: [],
        })
        acknowledged.push(state)
      }
    } catch (error) {
      if (error.code !== 'lease_lost') throw error
    }
    await lease?.release()
    return { acknowledged, calls }
  },
})
