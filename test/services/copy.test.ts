import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { FileStore } from 'loopwright/file'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { scratchFolders, write } from '../stores/support/basics.js'
import { SAMPLE_ID, writeEveryEntry } from '../stores/support/every-entry.js'
import { startPostgres, startS3 } from './support/servers.js'

const scratch = scratchFolders()
let postgres
let s3
beforeAll(async () => {
  postgres = await startPostgres()
  s3 = await startS3()
})
afterAll(() => Promise.all([postgres?.stop(), s3?.stop()]))

function copy(from, to) {
  const aws = { AWS_ENDPOINT_URL: s3.endpoint, AWS_REGION: 'us-east-1', AWS_EC2_METADATA_DISABLED: 'true' }
  const env = { ...process.env, ...aws, AWS_ACCESS_KEY_ID: 'dummy', AWS_SECRET_ACCESS_KEY: 'dummy' }
  return promisify(execFile)(process.execPath, ['--import', 'tsx', 'src/cli/main.ts', 'copy', from, to], { env })
}

test('sessions, one of them too large for one write, come back whole through every kind of store', async () => {
  const dir = scratch()
  const [first, last] = ['first', 'last'].map((name) => new FileStore({ dir: join(dir, name) }))
  await writeEveryEntry(first)
  const values = [...'abcde'].map((key) => ({ type: 'stateSet', at: 1, key, value: key.repeat(9_000_000) }))
  await write(first, 'large', ...values)
  const stores = [
    `file:${dir}/first`,
    `${postgres.url}?tablePrefix=agents`,
    `s3://${s3.bucket}/agents`,
    `sqlite:${dir}/sessions.db`,
    `file:${dir}/last`,
  ]
  for (let n = 1; n < stores.length; n++) expect((await copy(stores[n - 1], stores[n])).stdout).toContain('2 copied')
  for (const id of [SAMPLE_ID, 'large']) expect((await last.read(id)).entries).toEqual((await first.read(id)).entries)
  expect(await last.status(SAMPLE_ID)).toEqual(await first.status(SAMPLE_ID))
})

test('a database that refuses the connection is reported without the password', async () => {
  const failure = await copy(postgres.url.replace('postgres@', 'hunter2:hunter2@'), `file:${scratch()}`).catch(
    (it) => it,
  )
  expect([failure.code, failure.stderr]).toEqual([2, expect.stringContaining('role "[hidden]" does not exist')])
})
