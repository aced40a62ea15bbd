// The loop's own work for a round late in a conversation against an early one, with a model that takes no time.
import { Agent, type Model, tool } from 'loopwright'
import { median, printTable } from './harness/figures.ts'

const [EARLY, LATE] = [200, 2_000]
/** Rounds are timed on either side of each mark, far enough for compactions to be among them. */
const SPAN = 150
const EDGES = [EARLY - SPAN, EARLY + SPAN, LATE - SPAN, LATE + SPAN]
const PASSES = 21
const RESULT = 'The parcel left the depot and was scanned on its way. '.repeat(38)

/**
 * Microseconds a round around each mark, with every option at its default but `maxRounds`. Nothing waits, so wall time
 * is the main thread's work; its CPU clock moves in ticks as long as a whole span.
 */
async function timeRounds(roundsPerTurn: number, readOnly: boolean): Promise<[early: number, late: number]> {
  const microsecondsAt = new Map<number, number>()
  let round = 0
  const model: Model = {
    id: 'instant',
    async generate() {
      if (EDGES.includes(++round)) microsecondsAt.set(round, performance.now() * 1000)
      if (round % roundsPerTurn === 0) return { content: [{ type: 'text', text: 'It has shipped.' }] }
      return { content: [{ type: 'toolCall', id: `call_${round}`, name: 'lookup', input: { round } }] }
    },
  }
  const lookup = tool({
    name: 'lookup',
    description: 'Finds an order.',
    input: { type: 'object' },
    readOnly,
    execute: () => RESULT,
  })
  const agent = new Agent({ model, tools: [lookup], limits: { maxRounds: Infinity } })
  while (round <= LATE + SPAN) await agent('Where is my order?')
  const around = (mark: number): number =>
    ((microsecondsAt.get(mark + SPAN) as number) - (microsecondsAt.get(mark - SPAN) as number)) / (SPAN * 2)
  return [around(EARLY), around(LATE)]
}

/** Prints the median of several passes, after some that warm the code up. */
export async function compareRounds(): Promise<void> {
  const rows: string[][] = []
  for (const [title, roundsPerTurn, readOnly] of [
    ['Turns of two rounds', 2, true],
    ['One turn of reads', LATE * 1.1, true],
    ['One turn of side effects', LATE * 1.1, false],
  ] as const) {
    const passes: [number, number][] = []
    for (let pass = -3; pass < PASSES; pass++) {
      const timed = await timeRounds(Math.round(roundsPerTurn), readOnly)
      if (pass >= 0) passes.push(timed)
    }
    const [early, late] = [median(passes.map(([time]) => time)), median(passes.map(([, time]) => time))]
    rows.push([title, early.toFixed(1), late.toFixed(1), (late / early).toFixed(2)])
  }
  printTable(['Time for a round, 2 KB results', `At round ${EARLY}, µs`, 'At round 2,000, µs', 'Ratio'], rows)
}
