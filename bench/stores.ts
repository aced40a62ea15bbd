// How a store's costs grow: the first turn of a fresh process in a long session, and a page of many sessions.
// `npx tsx bench/stores.ts` measures FileStore. For another store, pass its description for `openStore` as JSON:
// `npx tsx bench/stores.ts '{"url":"postgres://…"}'`.
import { execFileSync } from 'node:child_process'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { type LogPosition, MemoryStore, type SessionQuery, type Store } from 'loopwright'
import pLimit from 'p-limit'
import { openStore } from '../test/stores/support/open-store.js'
import { agentOn } from './durable/loopwright.ts'
import { ANSWER, QUESTION } from './durable/workload.ts'
import { figure, median, printTable } from './harness/figures.ts'

const options = { 'first-turn': { type: 'boolean' }, quick: { type: 'boolean' } } as const
const { values, positionals } = parseArgs({ options, allowPositionals: true })
const description = JSON.parse(positionals[0] ?? '{}')
const SIZES = [1000, values.quick ? 10_000 : 100_000]
const SESSIONS_PER_USER = 20

const QUERIES: Record<string, SessionQuery> = {
  'The newest': {},
  'Paused, 1 in 10': { state: 'paused' },
  'Interrupted, the 20 oldest': { state: 'interrupted' },
  "One user's 20, by prefix": { prefix: 'user-7/' },
  'An owner of the older half': { prefix: 'team/' },
  'A prefix that half share': { prefix: 'user-' },
}

async function turn(agent: ReturnType<typeof agentOn>): Promise<void> {
  const { text } = await agent.session('long')(QUESTION)
  if (text !== ANSWER) throw new Error(`A turn ended with "${text}".`)
}

/** Takes the turns in memory, which is far quicker, and copies what they wrote. */
async function growSession(store: Store, turns: number): Promise<void> {
  const memory = new MemoryStore({ maxBytes: Infinity })
  const agent = agentOn(memory)
  const lease = await store.open('long')
  let after: LogPosition | undefined
  for (let done = 1; done <= turns; done++) {
    await turn(agent)
    if (done % 100 > 0) continue
    const { entries, position } = await memory.read('long', { after })
    await lease.append(entries, { state: 'idle', title: QUESTION, pending: [] })
    after = position
  }
  await lease.release()
}

async function addSessions(store: Store, count: number): Promise<void> {
  const users = count / 2 / SESSIONS_PER_USER
  await pLimit(64).map(Array.from({ length: count }).keys(), async (index) => {
    const lease = await store.open(index < count / 2 ? `team/${index}` : `user-${index % users}/${index}`)
    const state = index < 20 ? 'running' : index % 10 === 0 ? 'paused' : 'idle'
    await lease.append([{ type: 'noticed', at: 1, reason: 'repeating', text: '' }], {
      state,
      title: QUESTION,
      pending: [],
    })
    await lease.release()
  })
}

/** The wall time and this process's CPU time, in milliseconds. */
async function timed(work: () => Promise<void>): Promise<number[]> {
  const [start, before] = [performance.now(), process.cpuUsage()]
  await work()
  const { user, system } = process.cpuUsage(before)
  return [performance.now() - start, (user + system) / 1000]
}

async function reportFirstTurn(): Promise<void> {
  const { store, close } = await openStore(description)
  const times = await timed(() => turn(agentOn(store)))
  console.log(JSON.stringify([...times, process.resourceUsage().maxRSS / 1024]))
  await close()
}

/** The median of each figure, for each size. The sizes take turns, so that a change in load falls on both alike. */
async function rowsOf(titles: string[], passes: number, measure: (size: number) => Promise<number[]>) {
  const samples = SIZES.map((): number[][] => [])
  for (let pass = 0; pass < passes; pass++) for (const [size, list] of samples.entries()) list.push(await measure(size))
  return titles.map((title, row) => {
    const [small = 0, large = 0] = samples.map((list) => median(list.map((figures) => figures[row] as number)))
    return [title, figure(small), figure(large), (large / small).toFixed(2)]
  })
}

async function compareSizes(root: string): Promise<void> {
  const places = SIZES.map((size) => ({
    ...description,
    dir: mkdtempSync(join(root, 'store-')),
    tablePrefix: `bench_${process.pid}_${size}`,
  }))
  const opened = await Promise.all(places.map(openStore))

  for (const [size, { store }] of opened.entries()) await growSession(store, SIZES[size] as number)
  const firstTurn = async (size: number): Promise<number[]> => {
    const args = [...process.execArgv, import.meta.filename, '--first-turn', JSON.stringify(places[size])]
    return JSON.parse(execFileSync(process.execPath, args, { encoding: 'utf8' }))
  }
  printTable(
    ['First turn in a fresh process', ...SIZES.map((size) => `At ${figure(size)} turns`), 'Ratio'],
    await rowsOf(['Wall time, ms', 'CPU, ms', 'Peak memory of the process, MB'], 9, firstTurn),
  )

  for (const [size, { store }] of opened.entries()) await addSessions(store, SIZES[size] as number)
  const pages = async (size: number): Promise<number[]> => {
    const times: number[] = []
    for (const query of Object.values(QUERIES)) {
      const page = async (): Promise<void> => {
        const { sessions } = await opened[size].store.sessions(query)
        if (sessions.length < 20) throw new Error(`${JSON.stringify(query)} found ${sessions.length} sessions.`)
      }
      times.push(...(await timed(page)))
    }
    return times
  }
  printTable(
    ['A page of `sessions()`, ms', ...SIZES.map((size) => `Of ${figure(size)}`), 'Ratio'],
    await rowsOf(
      Object.keys(QUERIES).flatMap((title) => [`${title}: wall time`, `${title}: CPU`]),
      41,
      pages,
    ),
  )
  for (const { close } of opened) await close()
}

if (values['first-turn']) await reportFirstTurn()
else {
  const root = mkdtempSync(join(tmpdir(), 'loopwright-bench-'))
  await compareSizes(root).finally(() => rmSync(root, { recursive: true, force: true }))
}
