import { afterAll, beforeAll } from 'vitest'
import { durabilityTests, sharedStores } from '../stores/support/durability.js'
import { startS3 } from './support/servers.js'

let server
beforeAll(async () => {
  server = await startS3()
})
afterAll(() => server?.stop())

durabilityTests(sharedStores(() => ({ endpoint: server.endpoint, bucket: server.bucket })))
