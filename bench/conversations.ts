// Times the calls on a live conversation at two sizes, and how long they take to reach a run in another process.
// Run `bash .ci/services` once, then `npm run bench -- conversations`.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { Agent, type Conversation, type Store, textOf, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { startPostgres } from '../test/services/support/servers.js'
import { openStore } from '../test/stores/support/open-store.js'
import { figure, median, printTable } from './harness/figures.ts'

const SIZES = [500, 5_000]
const PASSES = 15
const TRIALS = 20
const REPLY = 'word '.repeat(200)

type Place = { dir: string; url?: string; tablePrefix?: string }

/** Milliseconds on a monotonic clock that all processes of one machine share. */
const now = (): number => Number(process.hrtime.bigint() / 1_000n) / 1_000

/** On "Work." it calls a short tool until it is steered. On "Talk." it streams the time until it is stopped. */
function agentOn(store: Store): Agent {
  const pause = tool({ name: 'pause', description: 'Waits.', input: {}, readOnly: true, execute: () => sleep(5, 'ok') })
  const model = new ScriptedModel(
    async ({ messages }, io) => {
      model.requests.length = 0
      const said = textOf(messages.findLast((message) => message.role === 'user' && !message.origin)?.content ?? [])
      if (said === 'Work.') return { toolCalls: [{ name: 'pause', id: crypto.randomUUID() }] }
      while (said === 'Talk.') {
        io.emit({ type: 'text', text: `${now()};` })
        await sleep(10, undefined, { signal: io.signal })
      }
      return said === 'Steer.' ? String(now()) : REPLY
    },
    { contextWindow: 16_000 },
  )
  return new Agent({
    name: 'bench',
    model,
    store,
    tools: [pause],
    limits: { maxRounds: Infinity, maxRepeats: Infinity },
  })
}

async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = now()
  await work()
  return now() - start
}

/** Starts a turn, and resolves once its model has been called. */
async function begin(session: Conversation, input: string): Promise<{ ended: Promise<unknown> }> {
  let started = (): void => {}
  const unsubscribe = session.on('modelStart', () => started())
  const ended = session(input)
  await new Promise<void>((resolve) => {
    started = resolve
  })
  unsubscribe()
  return { ended }
}

/** Each returns the milliseconds of one call on a session that this store object has not read before. */
const CALLS: Record<string, (session: Conversation, agent: Agent, runId: string) => Promise<number>> = {
  '`status()`': (session) => timed(() => session.status()),
  '`attach()`, to its end': (session) => timed(() => session.attach().result),
  '`history({ last: 20 })`': (session) => timed(() => session.history({ last: 20 })),
  '`runs({ last: 20 })`': (session) => timed(() => session.runs({ last: 20 })),
  '`sessions()`, a page of 50': (_, agent) => timed(() => agent.sessions()),
  async 'Steer, to the result'(session) {
    await begin(session, 'Work.')
    return timed(() => session('Steer.', { whenBusy: 'steer' }))
  },
  async '`stop()`'(session) {
    await begin(session, 'Talk.')
    return timed(() => session.stop())
  },
  '`rewind()` of the last run': (session, _, before) => timed(() => session.rewind({ before })),
  async '`fork()`'(session, agent) {
    const ms = await timed(() => session.fork('copy'))
    await agent.session('copy').clear()
    return ms
  },
}

/** A store with `size` sessions, one of which has `size` turns, and a function that times each call on it once. */
async function fill(place: Place, size: number): Promise<{ pass(): Promise<number[]>; close(): Promise<void> }> {
  const { store, close } = await openStore(place)
  const writer = agentOn(store)
  const long = writer.session('long')
  for (let turn = 0; turn < size; turn++)
    await Promise.all([long(`Turn ${turn}.`), writer.session(`other-${turn}`)('Hi.')])
  const pass = async (): Promise<number[]> => {
    const times: number[] = []
    for (const call of Object.values(CALLS)) {
      // The added turns also move the passes through the stretch between two checkpoints.
      const { runId } = await long('One more.')
      const fresh = await openStore(place)
      const agent = agentOn(fresh.store)
      await agent.session('other-0').status()
      times.push(await call(agent.session('long'), agent, runId))
      await fresh.close()
    }
    return times
  }
  return { pass, close }
}

/** The median of each call at each size. The sizes take turns, so that other load on the machine affects both. */
async function timeCalls(placeOf: (name: string) => Place): Promise<number[][]> {
  const stores = await Promise.all(SIZES.map((size) => fill(placeOf(`size${size}`), size)))
  const passes = stores.map((): number[][] => [])
  for (let pass = 0; pass < PASSES; pass++)
    for (const [index, store] of stores.entries()) passes[index]?.push(await store.pass())
  for (const store of stores) await store.close()
  return passes.map((rows) => Object.keys(CALLS).map((_, call) => median(rows.map((row) => row[call] as number))))
}

/** In the other process: runs each turn that the parent asks for. */
async function runTurns(place: Place): Promise<void> {
  const { store, close } = await openStore(place)
  const agent = agentOn(store)
  process.on('message', async ([id, input]: string[]) => {
    await begin(agent.session(id as string), input as string)
    process.send?.('started')
  })
  process.send?.('ready')
  await once(process, 'disconnect')
  await close()
}

async function timeDelays(place: Place): Promise<Record<string, number[]>> {
  const { store, close } = await openStore(place)
  const agent = agentOn(store)
  const child = fork(process.argv[1] as string, ['--run', JSON.stringify(place)])
  await once(child, 'message')
  const started = async (id: string, input: string): Promise<Conversation> => {
    child.send([id, input])
    await once(child, 'message')
    // The call then falls anywhere in the other process's polling interval.
    await sleep(Math.random() * 200)
    return agent.session(id)
  }
  const [steer, first, text, stop]: [number[], number[], number[], number[]] = [[], [], [], []]
  for (let trial = 0; trial < TRIALS; trial++) {
    const working = await started(`work-${trial}`, 'Work.')
    const sentAt = now()
    steer.push(Number((await working('Steer.', { whenBusy: 'steer' })).text) - sentAt)

    const talking = await started(`talk-${trial}`, 'Talk.')
    const attachedAt = now()
    let deltas = 0
    for await (const event of talking.attach()) {
      if (event.type !== 'textDelta') continue
      if (deltas++ === 0) first.push(now() - attachedAt)
      else
        text.push(
          ...event.text
            .split(';')
            .filter(Boolean)
            .map((stamp) => now() - Number(stamp)),
        )
      if (deltas > 5) break
    }
    await sleep(Math.random() * 100)
    stop.push(await timed(() => talking.stop()))
  }
  child.disconnect()
  await Promise.all([once(child, 'exit'), close()])
  return {
    'A steering message reaches the model': steer,
    '`attach()` has its first text': first,
    'Later text reaches the reader': text,
    '`stop()` resolves': stop,
  }
}

async function main(): Promise<void> {
  const root = mkdtempSync(join(tmpdir(), 'loopwright-bench-'))
  const postgres = await startPostgres()
  const stores: Record<string, (name: string) => Place> = {
    Files: (name) => ({ dir: join(root, name) }),
    PostgreSQL: (name) => ({ dir: root, url: postgres.url, tablePrefix: name }),
  }
  try {
    const delays: Record<string, number[]>[] = []
    const calls: number[][] = []
    for (const placeOf of Object.values(stores)) {
      delays.push(await timeDelays(placeOf('delays')))
      calls.push(...(await timeCalls(placeOf)))
    }
    const names = Object.keys(stores)
    printTable(
      ['Milliseconds', ...names.flatMap((name) => SIZES.map((size) => `${name}, ${figure(size)}`))],
      Object.keys(CALLS).map((call, index) => [call, ...calls.map((column) => figure(column[index] as number))]),
    )
    printTable(
      ['Milliseconds until', ...names.flatMap((name) => [`${name}, median`, `${name}, worst`])],
      Object.keys(delays[0] ?? {}).map((row) => [
        row,
        ...delays.flatMap(({ [row]: times = [] }) => [median(times), Math.max(...times)].map(figure)),
      ]),
    )
  } finally {
    await postgres.stop()
    rmSync(root, { recursive: true, force: true })
  }
}

await (process.argv[2] === '--run' ? runTurns(JSON.parse(process.argv[3] as string)) : main())
