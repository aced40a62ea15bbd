// Times one case at both sizes, in a fresh process. Without a title, it reports the titles.
import { median } from '../harness/figures.ts'
import { cpuMsOf, job, report } from '../harness/worker.ts'
import { CORE_CASES } from './core.ts'
import { INSPECTION_CASES } from './inspection.ts'
import { ODD_INPUT_CASES } from './odd-inputs.ts'
import { PROVIDER_CASES } from './providers.ts'
import { SESSION_CASES } from './sessions.ts'

/** The CPU time of a case's task, at its size and at ten times that. */
export interface Growth {
  size: number
  smallMs: number
  largeMs: number
  workGrowth: number
}

/** A sample lasts at least this long, so that it holds its share of garbage collection. */
const SAMPLE_MS = 60

const cases = [...PROVIDER_CASES, ...CORE_CASES, ...SESSION_CASES, ...INSPECTION_CASES, ...ODD_INPUT_CASES]
const { title, passes } = job<{ title?: string; passes: number }>()
const {
  size,
  prepare,
  workGrowth = 10,
} = cases.find((one) => one.title === title) ?? (await report(cases.map((one) => one.title)))

async function sample(task: () => unknown, leastMs = SAMPLE_MS): Promise<number> {
  const until = performance.now() + leastMs
  let times = 0
  const ms = await cpuMsOf(async () => {
    for (; !times || performance.now() < until; times++) await task()
  })
  return ms / times
}

const [small, large] = [await prepare(size), await prepare(size * 10)]
for (const task of [small, large]) await sample(task, 3 * SAMPLE_MS)
const samples: [number, number][] = []
for (let pass = 0; pass < passes; pass++) samples.push([await sample(small), await sample(large)])
const [smallMs, largeMs] = [median(samples.map(([ms]) => ms)), median(samples.map(([, ms]) => ms))]
await report<Growth>({ size, smallMs, largeMs, workGrowth })
