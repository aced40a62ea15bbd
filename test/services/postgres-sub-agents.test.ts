import { afterAll, beforeAll } from 'vitest'
import { threeLevelKillTest } from '../stores/support/three-levels-kills.js'
import { startPostgres } from './support/servers.js'

let server
beforeAll(async () => {
  server = await startPostgres()
})
afterAll(() => server?.stop())

threeLevelKillTest(() => ({ url: server.url }))
