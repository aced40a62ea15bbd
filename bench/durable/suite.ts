// Compares FileStore with the peers that keep sessions on the local disk.
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { figure, median, printTable } from '../harness/figures.ts'
import type { Stage } from '../harness/stage.ts'
import type { DurableJob, PerTurn } from './client.ts'

type Name = DurableJob['contender']
type Samples = Partial<Record<Name, number[]>>

const PEERS: Name[] = ['langgraph', 'strands', 'pi']
const ALL: Name[] = ['loopwright', ...PEERS, 'floor', 'memory', 'unguarded']
/** The other two store the whole history again on each turn, so they take too long to reach a long session. */
const WITH_LONG_SESSIONS: Name[] = ['loopwright', 'pi']

function kilobytesIn(dir: string): number {
  const all = readdirSync(dir, { recursive: true, encoding: 'utf8' }).map((name) => statSync(join(dir, name)))
  return all.reduce((sum, stats) => sum + (stats.isFile() ? stats.size : 0), 0) / 1000
}

function rowOf(title: string, samples: Samples, target: string, best = Math.min): string[] {
  const value = (name: Name): number | undefined => samples[name] && median(samples[name])
  const bestPeer = best(...PEERS.flatMap((name) => value(name) ?? []))
  const cells = ALL.map((name) => (samples[name] ? figure(value(name) as number) : ''))
  const ratio = (name: Name): string => ((value(name) as number) / bestPeer).toFixed(2)
  return [title, ...cells, ratio('loopwright'), ratio('unguarded'), target]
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
    for (const contender of ALL.filter((name) => name !== 'memory')) {
      const dir = newDir()
      await run({ contender, dir, sessions: 1, turns: 100 })
      record(bytes, contender, kilobytesIn(dir))
    }
    const long = WITH_LONG_SESSIONS.map((contender) => ({ contender, dir: newDir(), sessions: 1 }))
    // In parts, since one process has a time limit.
    for (let turns = 0; turns < longTurns; turns += 500) for (const job of long) await run({ ...job, turns: 500 })
    for (let pass = 0; pass < 3 * passes; pass++) {
      // The floor has no history to read, so it shows what a fresh process costs by itself.
      for (const job of [...long, { contender: 'unguarded' as const, dir: newDir(), sessions: 1 }]) {
        record(firstTurn, job.contender, (await run({ ...job, turns: 1 })).wallMs)
      }
    }
  } finally {
    rmSync(root, { recursive: true, force: true })
  }
  printTable(
    [
      '',
      'loopwright',
      'LangGraph',
      'Strands',
      'pi',
      'Syncs alone',
      'Loop alone',
      'Both',
      'Of the best peer',
      'Floor',
      'Target',
    ],
    [
      rowOf('Wall time, ms a turn', wall, '0.50'),
      rowOf('CPU, ms a turn', cpu, '0.50'),
      rowOf('Turns a second, 200 at once', throughput, '2.00', Math.max),
      rowOf('KB after 100 turns', bytes, '1.00'),
      rowOf(`First turn at ${figure(longTurns)} turns, ms`, firstTurn, '0.50'),
    ],
  )
}
