// Compares workflows with the peers' graphs, and measures how the cost of a resume grows.
import { figure, median, printTable } from '../harness/figures.ts'
import type { Stage } from '../harness/stage.ts'
import type { GraphJob } from './client.ts'

const CONTENDERS = ['loopwright', 'langgraph', 'strands'] as const
const STEPS = 100

export async function compareWorkflows(stage: Stage, quick: boolean): Promise<void> {
  /** The median of each job. Passes alternate between the jobs, so that a busy moment does not fall on one alone. */
  async function measure(jobs: GraphJob[]): Promise<number[]> {
    const samples = jobs.map((): number[] => [])
    for (let pass = 0; pass < (quick ? 1 : 3); pass++) {
      for (const [index, job] of jobs.entries()) samples[index]?.push(await stage.run<number>('workflows/client', job))
    }
    return samples.map(median)
  }

  const rows: string[][] = []
  for (const isRecorded of [true, false]) {
    for (const hasAgents of [false, true]) {
      for (const shape of ['chain', 'fanOut'] as const) {
        const workload = { shape, steps: STEPS, hasAgents, isRecorded }
        const times = await measure(CONTENDERS.map((contender) => ({ contender, workload, steps: STEPS })))
        const [own = 0, ...peers] = times
        const graph = `${shape === 'chain' ? 'Chain' : 'Fan-out'} of ${STEPS} ${hasAgents ? 'agents' : 'functions'}`
        rows.push([
          `${graph}, ${isRecorded ? 'saved' : 'not saved'}`,
          ...times.map(figure),
          (own / Math.min(...peers)).toFixed(2),
          '0.50',
        ])
      }
    }
  }
  printTable(['CPU, ms a run', 'loopwright', 'LangGraph', 'Strands', 'Of the best peer', 'Target'], rows)

  const sizes = [1_000, 10_000, 20_000]
  const times = await measure(sizes.map((steps) => ({ resume: true, steps })))
  printTable(
    ['Resuming at step', ...sizes.map(figure)],
    [
      ['CPU, ms', ...times.map(figure)],
      ['CPU, µs for each recorded step', ...times.map((ms, index) => figure((1000 * ms) / (sizes[index] as number)))],
    ],
  )
}
