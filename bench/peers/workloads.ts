import type { Transport } from '../contenders/contender.ts'
import { type Script, USUAL } from '../script.ts'

export const PEERS = ['strands', 'ai', 'openai-agents', 'pi'] as const
/** The bare transports, for scale. */
export const FLOORS = ['bare-fetch', 'bare-request'] as const
export const CONTENDERS = ['loopwright', 'loopwright-dispatcher', ...FLOORS, 'hand-written', ...PEERS] as const
export type ContenderName = (typeof CONTENDERS)[number]

/** `times` in a row, `atOnce` conversations follow the script. */
export interface Phase {
  script: Script
  times: number
  atOnce?: number
}

export interface Workload {
  name: string
  title: string
  transport: Transport
  /** Without it, the figure is the wall time from the start of the process to the answer. */
  warmUp?: Phase
  timed: Phase
  /** What the figure is given in, and how many of those one time through holds. */
  unit: 'ms' | 'µs a delta' | 'µs a round'
  per?: number
  /** The most that loopwright may cost with no option set, and what it aims for, as shares of the best peer. */
  target: number
  aim?: number
  /** The same with the `dispatcher` option, where that applies. */
  dispatcherTarget?: number
}

const twoCalls = { ...USUAL, callsPerRound: 2 }
const deltas = { ...USUAL, rounds: 1, tools: 1, deltas: 20_000 }
const trickle = { ...deltas, gapMs: 0.05 }
const long = { ...USUAL, rounds: 200, resultChars: 2000 }

const repeat = (script: Script, warmUp: number, timed: number) => ({
  warmUp: { script, times: warmUp },
  timed: { script, times: timed },
})
const chat = { transport: 'chat', unit: 'ms', target: 0.5, dispatcherTarget: 0.33 } as const
const bedrock = { transport: 'bedrock', target: 0.7, aim: 0.5, dispatcherTarget: undefined } as const
const perDelta = { ...chat, unit: 'µs a delta', per: deltas.deltas } as const

export const WORKLOADS: Workload[] = [
  { ...chat, name: 'rounds', title: '5 rounds, 2 calls each, 20 tools', ...repeat(twoCalls, 100, 100) },
  { ...chat, name: 'one-call', title: '5 rounds, 1 call each, 20 tools', ...repeat(USUAL, 100, 100) },
  { ...perDelta, name: 'deltas', title: '20,000 deltas, batched', ...repeat(deltas, 2, 3) },
  {
    ...perDelta,
    name: 'trickle',
    title: '20,000 deltas, one event per write',
    warmUp: { script: { ...trickle, deltas: 3000 }, times: 1 },
    timed: { script: trickle, times: 1 },
    target: 0.85,
    dispatcherTarget: 0.65,
  },
  {
    ...chat,
    name: 'long',
    title: '200 rounds, 2 KB results',
    warmUp: { script: { ...long, rounds: 20 }, times: 20 },
    timed: { script: long, times: 1 },
  },
  {
    ...chat,
    name: 'concurrent',
    title: '500 conversations at once',
    warmUp: { script: USUAL, times: 1, atOnce: 100 },
    timed: { script: USUAL, times: 1, atOnce: 500 },
    target: 0.6,
    dispatcherTarget: 0.4,
  },
  {
    ...chat,
    name: 'bedrock',
    title: 'Bedrock, 5 rounds',
    ...bedrock,
    ...repeat(twoCalls, 100, 100),
  },
  {
    ...perDelta,
    name: 'bedrock-deltas',
    title: 'Bedrock, 20,000 deltas, batched',
    ...bedrock,
    ...repeat(deltas, 2, 3),
  },
  {
    name: 'scripted',
    title: 'No HTTP, scripted model',
    transport: 'scripted',
    ...repeat({ ...twoCalls, deltas: 1 }, 400, 400),
    unit: 'µs a round',
    per: twoCalls.rounds,
    target: 0.2,
    aim: 0.1,
  },
  {
    // By now the compiler has finished optimizing. In the workload above it is still at work.
    name: 'scripted-warm',
    title: 'No HTTP, after a long warm-up',
    transport: 'scripted',
    ...repeat({ ...twoCalls, deltas: 1 }, 8000, 2000),
    unit: 'µs a round',
    per: twoCalls.rounds,
    target: 0.2,
    aim: 0.1,
  },
  {
    name: 'start',
    title: 'Process start to first answer (wall time)',
    transport: 'chat',
    timed: { script: { ...USUAL, rounds: 1 }, times: 1 },
    unit: 'ms',
    target: 1.15,
  },
]
