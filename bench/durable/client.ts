// Measures one durable contender on one task, in a process of its own.
import { cpuMsOf, job, report } from '../harness/worker.ts'
import type { FLOORS } from './floors.ts'
import { ANSWER, counts, type DurableContender } from './workload.ts'

const floor = (name: keyof typeof FLOORS) => async () => ({ contender: (await import('./floors.ts')).FLOORS[name] })

const CONTENDERS = {
  loopwright: () => import('./loopwright.ts'),
  sqlite: () => import('./sqlite.ts'),
  langgraph: () => import('./langgraph.ts'),
  strands: () => import('./strands.ts'),
  pi: () => import('./pi.ts'),
  loop: floor('loop'),
  oneLog: floor('oneLog'),
  loopAndOneLog: floor('loopAndOneLog'),
  fileEach: floor('fileEach'),
  loopAndFileEach: floor('loopAndFileEach'),
} satisfies Record<string, () => Promise<{ contender: DurableContender }>>

export interface DurableJob {
  contender: keyof typeof CONTENDERS
  dir: string
  /** With 1, it is the session "main". */
  sessions: number
  turns: number
  atOnce?: boolean
  /** First does the same work in other sessions. Without it, setting the contender up is timed too. */
  warmUp?: boolean
}

export interface PerTurn {
  wallMs: number
  cpuMs: number
}

const { contender: name, dir, sessions, turns, atOnce, warmUp } = job<DurableJob>()
const { contender } = await CONTENDERS[name]()
let start = performance.now()
const durable = await contender(dir)

async function converse(id: string): Promise<void> {
  for (let turn = 0; turn < turns; turn++) {
    const text = await durable.turn(id)
    if (text.trim() !== ANSWER) throw new Error(`${name} answered ${text}`)
  }
}

async function work(label: string): Promise<void> {
  const ids = sessions === 1 ? [label] : Array.from({ length: sessions }, (_, index) => `${label}-${index}`)
  counts.sideEffects = 0
  if (atOnce) await Promise.all(ids.map(converse))
  else for (const id of ids) await converse(id)
  if (counts.sideEffects !== sessions * turns) throw new Error(`${name} ran ${counts.sideEffects} side effects`)
}

if (warmUp) {
  await work('warm')
  start = performance.now()
}
const cpuMs = await cpuMsOf(() => work('main'))
const wallMs = performance.now() - start
await durable.close?.()
await report<PerTurn>({ wallMs: wallMs / (sessions * turns), cpuMs: cpuMs / (sessions * turns) })
