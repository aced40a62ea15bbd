// The turn that every durable contender takes: one side effect with a 2 KB result, then a short answer.
import { z } from 'zod'

export const QUESTION = 'Refund my order.'
export const ANSWER = 'It is refunded.'
export const CONTEXT_WINDOW = 128_000
/** Holds the entries that a floor's session starts from. */
export const CONTEXT_FILE = 'context.json'

let calls = 0
export const counts = { sideEffects: 0 }

export const TOOL = {
  name: 'refund',
  description: 'Refunds an order.',
  schema: z.object({ order: z.string() }),
  execute: (): string => `Refund ${++counts.sideEffects}. `.padEnd(2048, 'The money is on its way. '),
}

/** Of one length in every process, so that each contender stores the same bytes. */
const PROCESS = String(process.pid).padStart(7, '0')

export const nextCall = () => ({ id: `call_${PROCESS}_${++calls}`, name: TOOL.name, input: { order: `A${calls}` } })

/** An agent that keeps its sessions in one folder. */
export interface Durable {
  /** Takes one turn, and returns the text of the answer. */
  turn(sessionId: string): Promise<string>
  close?(): unknown
}

export type DurableContender = (dir: string) => Promise<Durable>
