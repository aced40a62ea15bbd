import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { bundleWorkflowCode, DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker'
import { Agent, ModelError, tool, workflow } from 'loopwright'
import { agentActivities } from 'loopwright/temporal'
import {
  agentTurn,
  answerSignal,
  answerUpdate,
  decideSignal,
  decideUpdate,
  turnStatus,
} from 'loopwright/temporal-workflow'
import { ScriptedModel } from 'loopwright/testing'
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest'
import { z } from 'zod'
import { scratchFolders } from '../stores/support/basics.js'
import { checkVisit, FULL_SIZE, sharedStores } from '../stores/support/durability.js'
import { approvalOf, visitOf } from '../stores/support/shop.js'
import { Fleet } from './support/fleet.js'
import { startPostgres, startTemporal } from './support/servers.js'

const codePath = join(scratchFolders()(), 'workflows.js')
let postgres
let temporal
let connection
let count = 0
const stops = []

beforeAll(async () => {
  const logger = new DefaultLogger('ERROR')
  Runtime.install({ logger })
  postgres = await startPostgres()
  temporal = await startTemporal()
  connection = await NativeConnection.connect({ address: temporal.address })
  const workflowsPath = join(import.meta.dirname, '../../src/entries/temporal-workflow.ts')
  writeFileSync(codePath, (await bundleWorkflowCode({ workflowsPath, logger })).code)
})
afterEach(() => Promise.all(stops.splice(0).map((stop) => stop())))
afterAll(async () => {
  await connection?.close()
  await temporal?.stop()
  await postgres?.stop()
})

const setUp = sharedStores(
  () => ({
    url: postgres.url,
    tablePrefix: `t${count++}`,
    address: temporal.address,
    taskQueue: `q${count}`,
    codePath,
  }),
  join(import.meta.dirname, 'support/temporal-worker.ts'),
)

const start = (taskQueue, turn, options = { heartbeatTimeout: '5 seconds' }) =>
  temporal.client.workflow.start(agentTurn, { taskQueue, workflowId: `w${count++}`, args: [turn, options] })

async function pauseOf(handle) {
  for (; ; await sleep(100)) {
    const status = await handle.query(turnStatus)
    if (status.state !== 'running') return status
  }
}

/** Runs a worker in this process for an agent with these replies and this tool. */
async function serve(replies, toolOptions = {}, deps = undefined) {
  const input = { type: 'object', properties: { amount: { type: 'number' } }, required: ['amount'] }
  const refund = tool({ name: 'refund', description: 'Refunds.', input, execute: () => 'done', ...toolOptions })
  const model = new ScriptedModel(replies)
  return { model, ...(await serveAgent(new Agent({ model, tools: [refund], retry: { attempts: 1 } }), deps)) }
}

async function serveAgent(agent, deps = undefined) {
  const taskQueue = `q${count++}`
  const activities = await agentActivities({ agent, deps })
  const worker = await Worker.create({ connection, taskQueue, workflowBundle: { codePath }, activities })
  const running = worker.run()
  const stop = () => {
    if (worker.getState() === 'RUNNING') worker.shutdown()
    return running
  }
  stops.push(stop)
  const turn = { sessionId: 's', requestId: 'r', input: 'Refund me' }
  return { agent, stop, session: agent.session('s'), begin: (more) => start(taskQueue, { ...turn, ...more }) }
}
const REFUND = { toolCalls: [{ name: 'refund', input: { amount: 4242 } }] }

test('an update edits and approves a call, with deps from the worker and no transcript in the history', async () => {
  const paid = []
  const execute = ({ amount }, { deps }) => `${deps.pay(amount)} secret ${'x'.repeat(3_000_000)}`
  const deps = ({ sessionId }) => ({ pay: (amount) => paid.push([sessionId, amount]) })
  const { begin, session } = await serve([REFUND, 'secret answer'], { needsApproval: true, execute }, deps)
  const handle = await begin()
  const { runId, pending } = await pauseOf(handle)
  const decide = (decisions) => handle.executeUpdate(decideUpdate, { args: [decisions] })
  const refused = { cause: { type: 'invalid_decision' } }

  await expect(decide({ other: { approved: true } })).rejects.toMatchObject(refused)
  await expect(decide(null)).rejects.toMatchObject(refused)
  await expect(decide({ [pending[0].id]: { approved: 'yes' } })).rejects.toMatchObject(refused)
  await expect(decide({ [pending[0].id]: { approved: true, input: { amount: 'all' } } })).rejects.toMatchObject(refused)
  const ended = await decide({ [pending[0].id]: { approved: true, input: { amount: 7 } } })

  expect([ended, await handle.result()]).toEqual(Array(2).fill({ runId, state: 'completed', pending: [] }))
  expect([paid, (await session.runs())[0].text]).toEqual([[['s', 7]], 'secret answer'])
  const payloads = JSON.stringify(await handle.fetchHistory(), (key, value) => (key === 'data' ? atob(value) : value))
  expect(payloads).toContain('Refund me')
  expect(payloads).not.toMatch(/secret|"amount\\":4242/)
})

test('of two signals for one call the first counts', async () => {
  const { begin, session } = await serve([REFUND, 'Sorry'], { needsApproval: true })
  const handle = await begin()
  const [{ id }] = (await pauseOf(handle)).pending
  await handle.signal(decideSignal, { [id]: { approved: false } })
  await handle.signal(decideSignal, { [id]: { approved: true } }).catch(() => 'the workflow has ended already')
  expect((await handle.result()).state).toBe('completed')
  expect((await session.runs())[0].toolCalls).toMatchObject([{ status: 'denied' }])
})

test('a retry after an outage resumes the run, and so does a second workflow for the request', async () => {
  const { begin, session, model } = await serve([REFUND, new ModelError('model_unavailable', 'Down.'), 'Done'])
  const first = await (await begin()).result()
  expect(await (await begin()).result()).toEqual(first)
  expect(await session.runs()).toMatchObject([{ text: 'Done', toolCalls: [{ status: 'ok', attempts: 1 }] }])
  expect(model.requests).toHaveLength(3)
})

test.each([
  ['bad_credentials', {}, 1],
  ['invalid_config', { requestId: undefined }, 0],
])('%s is not retried', async (type, turn, modelCalls) => {
  const { begin, model } = await serve(() => new ModelError('bad_credentials', 'Wrong key.'))
  const handle = await begin(turn)
  await expect(handle.result()).rejects.toMatchObject({ cause: { cause: { type, nonRetryable: true } } })
  expect([model.requests.length, (await handle.query(turnStatus)).state]).toEqual([modelCalls, 'failed'])
})

test.each(['running', 'paused'])('a %s workflow can be cancelled, and the next turn works', async (state) => {
  const toolOptions = { needsApproval: state === 'paused', execute: () => new Promise(() => {}) }
  const { begin, agent, session } = await serve([REFUND, 'Hello'], toolOptions)
  const started = new Promise((resolve) => agent.on('toolStart', resolve))
  const handle = await begin()
  await (state === 'paused' ? pauseOf(handle) : started)
  await handle.cancel()
  await expect(handle.result()).rejects.toThrow()
  expect((await handle.describe()).status.name).toBe('CANCELLED')
  expect(await session.runs()).toMatchObject([{ stopReason: 'aborted', pending: [] }])
  expect((await (await begin({ requestId: 'next' })).result()).state).toBe('completed')
})

test('a workflow takes typed input, an answer and a decision, and retries an outage inside a step', async () => {
  const model = new ScriptedModel([new ModelError('model_unavailable', 'Down.'), 'A draft.'])
  const writer = new Agent({ model, retry: { attempts: 1 } })
  const done = []
  const report = workflow({
    name: 'report',
    input: z.object({ topic: z.string() }),
    async run(flow, { topic }) {
      await flow.step('reserve', () => done.push('reserve'))
      const draft = await flow.agent('write', writer, topic)
      const title = await flow.wait('title', z.string())
      const copies = await flow.wait('copies', z.number())
      await flow.step('publish', () => done.push('publish'), { needsApproval: true })
      return `${title} x${copies}: ${draft.text}`
    },
  })
  const { begin, session } = await serveAgent(report)
  const handle = await begin({ input: { topic: 'Batteries' } })
  const [title] = (await pauseOf(handle)).pending
  const answer = (value) => handle.executeUpdate(answerUpdate, { args: [{ [title.id]: value }] })
  expect(title).toMatchObject({ kind: 'answer', name: 'title' })
  await expect(answer(7)).rejects.toMatchObject({ cause: { type: 'invalid_decision' } })
  const [copies] = (await answer('Q3')).pending
  await handle.signal(answerSignal, { [copies.id]: 2 })
  await expect.poll(async () => (await pauseOf(handle)).pending[0].name, { timeout: 30_000 }).toBe('publish')
  await handle.signal(decideSignal, approvalOf(await pauseOf(handle)))

  expect((await handle.result()).state).toBe('completed')
  expect([(await session.turn('r')).result.output, done]).toEqual(['Q3 x2: A draft.', ['reserve', 'publish']])
  const invalid = await begin({ requestId: 'other', input: { topic: 1 } })
  await expect(invalid.result()).rejects.toMatchObject({ cause: { cause: { type: 'invalid_input' } } })
})

test('an approval outlives later turns, and each workflow lists and decides only its own', async () => {
  const paid = []
  const second = { toolCalls: [{ name: 'refund', input: { amount: 2 } }] }
  const toolOptions = { needsApproval: true, execute: ({ amount }) => paid.push(amount) }
  const { begin } = await serve([REFUND, 'Hello.', second, 'First done.', 'Second done.'], toolOptions)
  const first = await begin()
  const paused = await pauseOf(first)
  expect(await (await begin({ requestId: 'chat' })).result()).toMatchObject({ state: 'completed', pending: [] })
  const third = await begin({ requestId: 'again' })
  const decide = (handle, status) => handle.executeUpdate(decideUpdate, { args: [approvalOf(status)] })
  expect((await pauseOf(third)).pending).toHaveLength(1)
  await expect(decide(third, paused)).rejects.toMatchObject({ cause: { type: 'invalid_decision' } })

  expect(await decide(first, paused)).toEqual({ runId: paused.runId, state: 'completed', pending: [] })
  expect([(await decide(third, await pauseOf(third))).state, paid]).toEqual(['completed', [4242, 2]])
})

test.each([
  ['a later turn denied', ({ begin }) => begin({ requestId: 'next', denyPending: true }).then((next) => next.result())],
  ['was stopped', ({ session }) => session.stop({ requestId: 'r' })],
  ['was deleted', ({ session }) => session.clear()],
])('a decision on a turn that %s runs nothing, and ends its workflow', async (_, interfere) => {
  const paid = []
  const served = await serve([REFUND, 'Hello.'], { needsApproval: true, execute: (input) => paid.push(input) })
  const handle = await served.begin()
  const paused = await pauseOf(handle)
  await interfere(served)
  const requests = served.model.requests.length
  await handle.signal(decideSignal, approvalOf(paused))
  expect([(await handle.result()).state, paid, served.model.requests.length]).toEqual(['aborted', [], requests])
})

test('a workflow ends by itself after its turn was decided directly', async () => {
  const { begin, session } = await serve([REFUND, 'Done.'], { needsApproval: true })
  const handle = await begin()
  await session.resume({ decisions: approvalOf(await pauseOf(handle)) })
  expect((await handle.result()).state).toBe('completed')
})

test('a worker that shuts down lets a running refund finish', async () => {
  const execute = async () => {
    served.stop()
    await sleep(500)
    return 'done'
  }
  const served = await serve([REFUND, 'Done'], { execute })
  const ended = new Promise((resolve) => served.agent.on('runEnd', resolve))
  await served.begin()
  expect((await ended).result).toMatchObject({ stopReason: 'completed', toolCalls: [{ status: 'ok' }] })
})

test('an approval outlives all workers', async () => {
  const { place, child, refunds } = await setUp()
  const first = await child()
  const handle = await start(place.taskQueue, { sessionId: 's', requestId: 'r', input: 'refund_large A' })
  const paused = await pauseOf(handle)
  await first.kill()
  await handle.signal(decideSignal, approvalOf(paused))
  expect(refunds()).toEqual([])
  await child()
  expect([(await handle.result()).state, refunds()]).toEqual(['completed', ['A']])
})

/** A poll finds no runs while the database is down, and so tries again. Any other error fails the test. */
function noneWhileRestarting(error) {
  if (error.code !== 'store_failed') throw error
  return []
}

test('four workers finish every turn through kills, freezes and a database crash', { timeout: 1_800_000 }, async () => {
  const leaseMs = FULL_SIZE ? 10_000 : 2000
  const { place, child, agent, refunds } = await setUp({ leaseMs })
  const ids = Array.from({ length: FULL_SIZE ? 1000 : 40 }, (_, n) => `c${n}`)
  const fleet = await Fleet.start(child)
  const visits = ids.map(async (sessionId) => {
    for (const input of visitOf(sessionId)) {
      const handle = await start(place.taskQueue, { sessionId, requestId: input, input }, FULL_SIZE ? {} : undefined)
      while (input.startsWith('refund_large')) {
        const run = (await agent.session(sessionId).runs().catch(noneWhileRestarting))[1]
        if (run?.stopReason === 'paused') {
          await handle.signal(decideSignal, approvalOf(run))
          break
        }
        await sleep(FULL_SIZE ? 3000 : 200)
      }
      expect((await handle.result()).state).toBe('completed')
    }
  })
  const progress = () => refunds().length / (2 * ids.length)
  const faults = await fleet.disturb(Promise.all(visits), {
    progress,
    freezeMs: FULL_SIZE ? 20_000 : 6000,
    server: postgres,
  })

  const made = refunds()
  let unknown = 0
  for (const id of ids) unknown += await checkVisit(agent.session(id), id, made)
  expect(faults).toContain('restart')
  if (FULL_SIZE) console.log({ faults, refunds: made.length, unknown })
})
