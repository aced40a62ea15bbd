// Compares PostgresStore with LangGraph's PostgreSQL checkpointer, and measures how its costs grow, on a server
// that this script starts. Run `bash .ci/services` once, then `npm run bench -- postgres`.
import { execFileSync, fork } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { startPostgres } from '../test/services/support/servers.js'
import { ANSWER, counts, QUESTION } from './durable/workload.ts'
import { figure, median, printTable } from './harness/figures.ts'

const PASSES = process.argv.includes('--quick') ? 1 : 5

/** Each returns a function that takes one turn and returns the answer. */
const CONTENDERS = {
  async loopwright(pool: pg.Pool) {
    const { PostgresStore } = await import('loopwright/postgres')
    const agent = (await import('./durable/loopwright.ts')).agentOn(new PostgresStore({ pool }))
    return async (id: string) => (await agent.session(id)(QUESTION)).text
  },
  async langgraph(pool: pg.Pool) {
    const { PostgresSaver } = await import('@langchain/langgraph-checkpoint-postgres')
    const checkpointer = new PostgresSaver(pool)
    await checkpointer.setup()
    return (await import('./durable/langgraph.ts')).turnsOn(checkpointer)
  },
}

interface Job {
  contender: keyof typeof CONTENDERS
  url: string
  sessions: number
  turns: number
  atOnce: boolean
}

/** In a process of its own: does the job once to warm up, and again when the parent says so. */
async function work({ contender, url, sessions, turns, atOnce }: Job): Promise<void> {
  const pool = new pg.Pool({ connectionString: url, max: 10 })
  const turn = await CONTENDERS[contender](pool)
  const converse = async (id: string): Promise<void> => {
    for (let n = 0; n < turns; n++)
      if ((await turn(id)) !== ANSWER) throw new Error(`${contender} gave a wrong answer.`)
  }
  const run = async (label: string): Promise<void> => {
    const ids = Array.from({ length: sessions }, (_, n) => `${label}-${n}`)
    counts.sideEffects = 0
    if (atOnce) await Promise.all(ids.map(converse))
    else for (const id of ids) await converse(id)
    if (counts.sideEffects !== sessions * turns) throw new Error(`${contender} ran ${counts.sideEffects} side effects.`)
  }
  await run('warm')
  process.send?.('ready')
  await once(process, 'message')
  const [start, cpuBefore] = [performance.now(), process.cpuUsage()]
  await run('timed')
  const { user, system } = process.cpuUsage(cpuBefore)
  process.send?.({ wallMs: performance.now() - start, cpuMs: (user + system) / 1000 })
  await once(process, 'disconnect')
  await pool.end()
}

/** The CPU time of the server's processes, those that have ended included. It needs Linux. */
async function serverCpuMs(admin: pg.Pool): Promise<number> {
  const fieldsOf = (pid: number | string): string[] =>
    readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ')
  const { rows } = await admin.query('select pid, pg_backend_pid() as own from pg_stat_activity')
  const postmaster = fieldsOf(rows[0].own)[1]
  const ticks = [postmaster, ...rows.map(({ pid }) => pid)].flatMap((pid) => fieldsOf(pid).slice(11, 15))
  return ticks.reduce((sum, count) => sum + Number(count), 0) * 10
}

let databases = 0

/** Runs a job on a new database, and returns its figures for one turn. */
async function measure(admin: pg.Pool, serverUrl: string, job: Omit<Job, 'url'>) {
  const name = `bench${databases++}`
  await admin.query(`create database ${name}`)
  const worker = fork(import.meta.filename, [JSON.stringify({ ...job, url: serverUrl.replace(/postgres$/, name) })])
  const exited = once(worker, 'exit')
  const hear = () =>
    Promise.race([once(worker, 'message'), exited.then(() => Promise.reject(new Error('A worker failed.')))])
  await hear()
  const before = await serverCpuMs(admin)
  worker.send('go')
  const [{ wallMs, cpuMs }] = await hear()
  const serverMs = (await serverCpuMs(admin)) - before
  worker.disconnect()
  await exited
  // A connection reports its counts when it closes.
  await sleep(200)
  const { rows } = await admin.query('select xact_commit from pg_stat_database where datname = $1', [name])
  await admin.query(`drop database ${name}`)
  const turns = job.sessions * job.turns
  return {
    'Turns a second': (1000 * turns) / wallMs,
    'Wall time, ms a turn': wallMs / turns,
    "The process's CPU, ms a turn": cpuMs / turns,
    "The database's CPU, ms a turn": serverMs / turns,
    'Transactions a turn': Number(rows[0].xact_commit) / (2 * turns),
  }
}

async function compare(url: string): Promise<void> {
  const admin = new pg.Pool({ connectionString: url, max: 1, idleTimeoutMillis: 0 })
  const workloads = {
    'One turn at a time': { sessions: 40, turns: 10, atOnce: false },
    '200 conversations at once': { sessions: 200, turns: 5, atOnce: true },
  }
  for (const [title, workload] of Object.entries(workloads)) {
    const passes: Record<string, number>[][] = []
    for (let pass = 0; pass < PASSES; pass++) {
      const ours = await measure(admin, url, { contender: 'loopwright', ...workload })
      passes.push([ours, await measure(admin, url, { contender: 'langgraph', ...workload })])
    }
    const rows = Object.keys(passes[0][0]).map((name) => {
      const ratios = passes.map(([ours, theirs]) => ours[name] / theirs[name])
      const figures = [0, 1].map((side) => figure(median(passes.map((pass) => pass[side][name]))))
      const [middle, least, most] = [median(ratios), Math.min(...ratios), Math.max(...ratios)].map((it) =>
        it.toFixed(2),
      )
      return [name, ...figures, `${middle} (${least}–${most})`]
    })
    printTable([title, 'loopwright', 'LangGraph', 'Ratio (range)'], rows)
  }
  await admin.end()
}

if (process.send) await work(JSON.parse(process.argv[2]))
else {
  const server = await startPostgres()
  try {
    await compare(server.url)
    const growth = [
      join(import.meta.dirname, 'stores.ts'),
      JSON.stringify({ url: server.url }),
      ...process.argv.slice(2),
    ]
    execFileSync(process.execPath, [...process.execArgv, ...growth], { stdio: 'inherit' })
  } finally {
    await server.stop()
  }
}
