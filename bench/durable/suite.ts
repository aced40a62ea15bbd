// Compares FileStore and SqliteStore with the peers that keep sessions on the local disk.
import { mkdtempSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { FileStore } from 'loopwright/file'
import { figure, median, printTable } from '../harness/figures.ts'
import type { Stage } from '../harness/stage.ts'
import type { DurableJob, PerTurn } from './client.ts'
import { CONTEXT_FILE } from './workload.ts'

type Name = DurableJob['contender']
type Samples = Partial<Record<Name, number[]>>

const PEERS: Name[] = ['langgraph', 'strands', 'pi']
const OURS: Name[] = ['loopwright', 'sqlite']
const LIBRARIES: Name[] = [...OURS, ...PEERS]
const FLOORS: Name[] = ['loop', 'oneLog', 'loopAndOneLog', 'fileEach', 'loopAndFileEach']
const ALL = [...LIBRARIES, ...FLOORS]
/** The other two store the whole history again on each turn, so they take too long to reach a long session. */
const WITH_LONG_SESSIONS: Name[] = [...OURS, 'pi']

/** A first turn reads all that follows the last checkpoint. Its nine passes span the 200 or so turns from one to the next. */
const TURNS_BETWEEN_PASSES = 22

function kilobytesIn(dir: string): number {
  const all = readdirSync(dir, { recursive: true, encoding: 'utf8' }).map((name) => statSync(join(dir, name)))
  return all.reduce((sum, stats) => sum + (stats.isFile() ? stats.size : 0), 0) / 1000
}

/** The least of a long session that a turn needs, as JSON: its last checkpoint that a run follows, and that run. */
async function contextIn(dir: string): Promise<string> {
  const { entries } = await new FileStore({ dir }).read('main', { checkpoints: 2 })
  const from = entries.slice(0, -1).findLastIndex(({ type }) => type === 'checkpoint')
  const to = entries.findIndex(({ type }, index) => index > from && type === 'turnEnded')
  return JSON.stringify(entries.slice(from, to + 1))
}

/** One measure of every contender that has it. */
interface Row {
  title: string
  samples: Samples
  target: string
  best?: typeof Math.max
}

function print(rows: Row[]): void {
  const shown = ({ samples }: Row, name: Name): string => (samples[name] ? figure(median(samples[name])) : '')
  const ratio = ({ samples, best = Math.min }: Row, name: Name): string => {
    const bestPeer = best(...PEERS.flatMap((peer) => (samples[peer] ? median(samples[peer]) : [])))
    return samples[name] ? (median(samples[name]) / bestPeer).toFixed(2) : ''
  }
  printTable(
    ['', 'FileStore', 'SqliteStore', 'LangGraph', 'Strands', 'pi'],
    rows.map((row) => [row.title, ...LIBRARIES.map((name) => shown(row, name))]),
  )
  printTable(
    ['Of the best peer', 'FileStore', 'SqliteStore', 'Target for FileStore'],
    rows.map((row) => [row.title, ...OURS.map((name) => ratio(row, name)), row.target]),
  )
  printTable(
    [
      'Floors, of the best peer',
      'Loop alone',
      'One log',
      'Loop and one log',
      'A file each',
      'Loop and a file each',
      'Target',
    ],
    rows.map((row) => [row.title, ...FLOORS.map((name) => ratio(row, name)), row.target]),
  )
}

export async function compareDurable(stage: Stage, quick: boolean): Promise<void> {
  const root = mkdtempSync(join(tmpdir(), 'loopwright-bench-'))
  const newDir = (): string => mkdtempSync(join(root, 'run-'))
  const run = (job: DurableJob): Promise<PerTurn> => stage.run<PerTurn>('durable/client', job)
  const record = (samples: Samples, name: Name, value: number): void => {
    samples[name] = [...(samples[name] ?? []), value]
  }
  const [wall, cpu, throughput, bytes, firstTurn]: [Samples, Samples, Samples, Samples, Samples] = [{}, {}, {}, {}, {}]
  const [passes, longTurns] = quick ? [1, 500] : [3, 5000]
  try {
    for (let pass = 0; pass < passes; pass++) {
      for (const contender of ALL) {
        const { wallMs, cpuMs } = await run({ contender, dir: newDir(), sessions: 40, turns: 10, warmUp: true })
        record(wall, contender, wallMs)
        record(cpu, contender, cpuMs)
      }
      for (const contender of ALL) {
        const { wallMs } = await run({ contender, dir: newDir(), sessions: 200, turns: 5, atOnce: true, warmUp: true })
        record(throughput, contender, 1000 / wallMs)
      }
    }
    for (const contender of [...LIBRARIES, 'fileEach' as const]) {
      const dir = newDir()
      await run({ contender, dir, sessions: 1, turns: 100 })
      record(bytes, contender, kilobytesIn(dir))
    }
    const long = WITH_LONG_SESSIONS.map((contender) => ({ contender, dir: newDir(), sessions: 1 }))
    // In parts, since one process has a time limit.
    for (let turns = 0; turns < longTurns; turns += 500) for (const job of long) await run({ ...job, turns: 500 })
    const context = await contextIn(long[0]?.dir as string)
    for (let pass = 0; pass < 3 * passes; pass++) {
      const fresh = (['loop', 'loopAndFileEach'] as const).map((contender) => {
        const dir = newDir()
        writeFileSync(join(dir, CONTEXT_FILE), context)
        return { contender, dir, sessions: 1 }
      })
      for (const job of [...long, ...fresh]) {
        record(firstTurn, job.contender, (await run({ ...job, turns: 1 })).wallMs)
      }
      for (const job of long) await run({ ...job, turns: TURNS_BETWEEN_PASSES })
    }
  } finally {
    rmSync(root, { recursive: true, force: true })
  }
  print([
    { title: 'Wall time, ms a turn', samples: wall, target: '0.50' },
    { title: 'CPU, ms a turn', samples: cpu, target: '0.50' },
    { title: 'Turns a second, 200 at once', samples: throughput, target: '2.00', best: Math.max },
    { title: 'KB after 100 turns', samples: bytes, target: '1.00' },
    { title: `First turn at ${figure(longTurns)} turns, ms`, samples: firstTurn, target: '0.50' },
  ])
}
