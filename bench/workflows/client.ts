// Measures one contender on one graph, in a process of its own. It reports CPU milliseconds for each run.
import { cpuMsOf, job, report } from '../harness/worker.ts'
import type { Workload } from './workload.ts'

const CONTENDERS = {
  loopwright: () => import('./loopwright.ts'),
  langgraph: () => import('./langgraph.ts'),
  strands: () => import('./strands.ts'),
}

export type GraphJob = { steps: number } & (
  | { contender: keyof typeof CONTENDERS; workload: Workload }
  | { resume: true }
)

/** The CPU time of the warm-up, and again of the measurement. */
const PHASE_MS = 1500

const task = job<GraphJob>()

/** Returns a function that readies one run, which is not timed. */
async function setUp(): Promise<() => Promise<() => Promise<number>>> {
  if ('resume' in task) return (await import('./loopwright.ts')).pausedAfter(task.steps)
  const run = (await CONTENDERS[task.contender]()).contender(task.workload)
  return async () => run
}

const prepare = await setUp()

async function phase(): Promise<number> {
  let [totalMs, runs] = [0, 0]
  for (; totalMs < PHASE_MS; runs++) {
    const run = await prepare()
    totalMs += await cpuMsOf(async () => {
      const value = await run()
      if (value !== task.steps) throw new Error(`${JSON.stringify(task)} returned ${value}`)
    })
  }
  return totalMs / runs
}

await phase()
await report(await phase())
