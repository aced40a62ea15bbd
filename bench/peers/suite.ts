import { figure, median, printTable } from '../harness/figures.ts'
import type { Stage } from '../harness/stage.ts'
import type { Sample } from './client.ts'
import { type ContenderName, FLOORS, PEERS, type Phase, type Workload } from './workloads.ts'

/** Each contender's samples, or why it has none. */
type Outcomes = Map<ContenderName, Sample[] | string>

const PASSES = 3
/** A start is short and noisy, so it is tried more often. */
const START_PASSES = 9

/** About a quarter of the work, for a rough answer soon. */
function shortened(workload: Workload): Workload {
  const fewer = (count: number): number => Math.ceil(count / 4)
  const shorten = ({ script, times, atOnce }: Phase): Phase => ({
    script: {
      ...script,
      rounds: script.rounds > 100 ? fewer(script.rounds) : script.rounds,
      deltas: script.deltas > 1000 ? fewer(script.deltas) : script.deltas,
    },
    times: fewer(times),
    atOnce: atOnce && fewer(atOnce),
  })
  const timed = shorten(workload.timed)
  const per = workload.unit === 'µs a delta' ? timed.script.deltas : workload.per
  return { ...workload, warmUp: workload.warmUp && shorten(workload.warmUp), timed, per }
}

async function measure(stage: Stage, workload: Workload, names: ContenderName[], passes: number): Promise<Outcomes> {
  const outcomes: Outcomes = new Map(names.map((name) => [name, []]))
  if (workload.transport === 'bedrock' && outcomes.has('openai-agents')) outcomes.set('openai-agents', 'no adapter')
  for (const name of ['loopwright-dispatcher', ...FLOORS] as const) {
    if (!workload.dispatcherTarget && outcomes.has(name)) outcomes.set(name, 'n/a')
  }
  for (let pass = 0; pass < passes; pass++) {
    for (const name of pass % 2 ? names.toReversed() : names) {
      const samples = outcomes.get(name)
      if (!Array.isArray(samples)) continue
      try {
        samples.push(await stage.run<Sample>('peers/client', { name, workload }))
      } catch (error) {
        console.error(`${name} fails on ${workload.name}: ${(error as Error).message}`)
        outcomes.set(name, 'fails')
        // Strands is known to drop parallel calls on Chat Completions. Any other failure spoils the comparison.
        if (name !== 'strands' || workload.name !== 'rounds') process.exitCode = 1
      }
    }
  }
  return outcomes
}

function valuesOf(outcomes: Outcomes, name: ContenderName, field: keyof Sample): number[] {
  const samples = outcomes.get(name)
  return Array.isArray(samples) ? samples.map((sample) => sample[field]) : []
}

function cells(outcomes: Outcomes, field: keyof Sample, scale = 1): string[] {
  return [...outcomes].map(([name, samples]) =>
    typeof samples === 'string' ? samples : figure(median(valuesOf(outcomes, name, field)) * scale),
  )
}

/** One contender's median as a share of the best among `rivals`, with the range of that share over the passes. */
function share(outcomes: Outcomes, contender: ContenderName, rivals: readonly ContenderName[], field: keyof Sample) {
  const own = valuesOf(outcomes, contender, field)
  const [best] = rivals
    .map((name) => ({ name, values: valuesOf(outcomes, name, field) }))
    .filter(({ values }) => values.length)
    .sort((a, b) => median(a.values) - median(b.values))
  if (!best || !own.length) return undefined
  const byPass = own.map((value, pass) => value / (best.values[pass] as number))
  const range = `${Math.min(...byPass).toFixed(2)}–${Math.max(...byPass).toFixed(2)}`
  return { rival: best.name, ratio: median(own) / median(best.values), range }
}

function verdictRows(workload: Workload, outcomes: Outcomes): string[][] {
  const { title, dispatcherTarget } = workload
  const rows = [verdictRow(workload, 'loopwright', outcomes)]
  if (!dispatcherTarget) return rows
  const tuned = { ...workload, title: `${title}, with \`dispatcher\``, target: dispatcherTarget }
  return [...rows, verdictRow(tuned, 'loopwright-dispatcher', outcomes)]
}

function verdictRow({ title, target, aim }: Workload, contender: ContenderName, outcomes: Outcomes): string[] {
  const peer = share(outcomes, contender, PEERS, 'ms')
  const hand = share(outcomes, contender, ['hand-written'], 'ms')
  let verdict = 'met'
  if (!peer) verdict = 'not compared'
  else if (peer.ratio > target) verdict = '**missed**'
  else if (aim) verdict = peer.ratio <= aim ? 'met, and the aim' : 'met, not the aim'
  const goal = aim ? `${target}, aim ${aim}` : `${target}`
  const ofPeer = peer ? `${peer.ratio.toFixed(2)} (${peer.range})` : ''
  return [title, peer?.rival ?? '', ofPeer, hand?.ratio.toFixed(2) ?? '', goal, verdict]
}

/** Runs each contender on each workload, and prints the tables. */
export async function comparePeers(stage: Stage, workloads: Workload[], names: ContenderName[], quick: boolean) {
  const results: [Workload, Outcomes][] = []
  for (const full of workloads) {
    const startedAt = performance.now()
    const workload = quick ? shortened(full) : full
    results.push([workload, await measure(stage, workload, names, quick ? 1 : full.warmUp ? PASSES : START_PASSES)])
    console.error(`${workload.name}: ${Math.round((performance.now() - startedAt) / 1000)} s`)
  }

  printTable(
    ['Workload', 'Best peer', 'Share of best peer (range)', 'Share of hand-written', 'Target', 'Verdict'],
    results.flatMap(([workload, outcomes]) => verdictRows(workload, outcomes)),
  )
  printTable(
    ['Client CPU', 'Unit', ...names],
    results.map(([{ title, unit, per }, outcomes]) => [title, unit, ...cells(outcomes, 'ms', per && 1000 / per)]),
  )
  printTable(
    ['Peak memory, MB', ...names, 'Less than any peer'],
    results.map(([{ title }, outcomes]) => {
      const peer = share(outcomes, 'loopwright', PEERS, 'peakMb')
      return [title, ...cells(outcomes, 'peakMb'), !peer ? 'not compared' : peer.ratio < 1 ? 'yes' : '**no**']
    }),
  )
}
