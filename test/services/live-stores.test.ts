import { Agent, textOf, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { scratchFolders } from '../stores/support/basics.js'
import { openStore } from '../stores/support/open-store.js'
import { startPostgres, startS3 } from './support/servers.js'

const scratch = scratchFolders()
const closers = []
let postgres
let s3
beforeAll(async () => {
  postgres = await startPostgres()
  s3 = await startS3()
})
afterAll(async () => {
  for (const close of closers) await close()
  await Promise.all([postgres?.stop(), s3?.stop()])
})

const PATIENT = { timeout: 30_000 }

describe.each([
  ['PostgresStore', () => ({ url: postgres.url, tablePrefix: `t${closers.length}` })],
  ['SqliteStore', () => ({ isSqlite: true })],
  ['S3Store', () => ({ endpoint: s3.endpoint, bucket: s3.bucket })],
])('two instances of %s', (_, describeStore) => {
  /** Two agents that share nothing but what is stored. */
  async function replicas(options) {
    const place = { dir: scratch(), ...describeStore() }
    const opened = [await openStore(place), await openStore(place)]
    closers.push(...opened.map(({ close }) => close))
    return opened.map(({ store }) => new Agent({ ...options, store }))
  }

  /** A turn that the first replica holds in its tool until `finish` is called, and the session on the second. */
  async function running() {
    let finish
    const execute = () =>
      new Promise((resolve) => {
        finish = resolve
      })
    const tools = [tool({ name: 'work', description: 'Works.', input: { type: 'object' }, readOnly: true, execute })]
    const model = new ScriptedModel(({ messages }) =>
      messages.length === 1 ? { toolCalls: [{ name: 'work' }] } : textOf(messages.at(-1).content),
    )
    const [first, second] = await replicas({ model, tools })
    const turn = first.session('s')('First.')
    await expect.poll(() => finish, PATIENT).toBeDefined()
    return { turn, finish, agent: second, other: second.session('s') }
  }

  test('one sees and stops the turn that the other runs', async () => {
    const { turn, agent, other } = await running()
    expect((await agent.sessions({ state: 'running' })).sessions).toMatchObject([{ id: 's', title: 'First.' }])
    await expect(other('No.', { whenBusy: 'reject' })).rejects.toMatchObject({ code: 'conversation_busy' })
    await other.stop()
    expect([(await turn).stopReason, (await other.status()).state]).toEqual(['aborted', 'idle'])
  })

  test('a steering message reaches the model once, and an attached reader sees the end', async () => {
    const { turn, finish, other } = await running()
    const events = []
    const attached = (async () => {
      for await (const { type } of other.attach()) events.push(type)
    })()
    await expect.poll(() => events.length, PATIENT).toBeGreaterThan(0)
    const steered = other('Second.', { whenBusy: 'steer' })
    setTimeout(finish, 500, 'worked')
    await Promise.all([turn, attached])
    expect([(await steered).text, events.at(-1)]).toEqual(['Second.', 'runEnd'])
    expect(
      (await other.history()).filter(({ content }) => textOf(content) === 'Second.').map(({ role }) => role),
    ).toEqual(['user', 'assistant'])
    expect((await other.status()).state).toBe('idle')
  })

  test('a session with checkpoints and an image continues, forks and clears on the other', async () => {
    const model = new ScriptedModel(() => 'word '.repeat(6000), { contextWindow: 32_000 })
    const [first, second] = await replicas({ model })
    await first.session('s')([{ type: 'image', mediaType: 'image/png', data: new Uint8Array(100_000).fill(7) }])
    for (let turn = 1; turn < 30; turn++) await first.session('s')(`Turn ${turn}.`)
    expect((await second.store.read('s', { checkpoints: 1 })).entries[0].type).toBe('checkpoint')
    await second.session('s')('Last.')
    await second.session('s').fork('copy')
    const history = await first.session('s').history()
    await second.session('s').clear()
    expect([history.length, await first.store.list()]).toEqual([62, ['copy']])
    expect(await first.session('copy').history()).toEqual(history)
  })
})
