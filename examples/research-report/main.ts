// A research workflow: a planner, five researchers at once, a writer, a review loop, and an editor's sign-off.
import assert from 'node:assert/strict'
import { MemoryStore } from 'loopwright'
import { timeline } from 'loopwright/inspect'
import { researchReport, type Site } from './report.js'
import { scriptedModel } from './scripted-model.js'

const pages = new Map<string, string>()
const site: Site = {
  async publish(_text, key) {
    pages.set(key, '/reports/q3')
    return '/reports/q3'
  },
  findPage: async (key) => pages.get(key),
}

// With a FileStore or a PostgresStore, the sign-off can come to another process, days later.
const store = new MemoryStore()
const paused = await researchReport(scriptedModel(), store, site).session('q3')('Battery recycling')
console.log('Waiting for', paused.pending)

// The code runs again from the top. Finished steps return their recorded results, so no model is called.
const model = scriptedModel()
const answers = Object.fromEntries(paused.pending.map(({ id }) => [id, true]))
const result = await researchReport(model, store, site).session('q3').resume({ answers })
console.log(timeline(result))
assert.deepEqual([result.output, pages.size, model.requests.length], ['/reports/q3', 1, 0])
