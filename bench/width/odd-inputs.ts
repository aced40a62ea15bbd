import { equal } from 'node:assert/strict'
import { Agent, type JsonValue, MemoryStore, type Model, tool } from 'loopwright'
import { evaluate } from 'loopwright/testing'
import { toolsFor } from '../contenders/loopwright.ts'
import { prose, USUAL } from '../script.ts'
import { type Case, takeTurn, turnModel } from './case.ts'

const object = (properties: object) => ({ type: 'object', properties })
const FILTER = { $ref: '#/$defs/filter' }
const operators = ['and', 'or', 'not'].map((op) =>
  object({ op: { const: op }, args: { type: 'array', items: FILTER } }),
)
const FILTER_INPUT = { ...object({ filter: FILTER }), $defs: { filter: { anyOf: [...operators, { type: 'number' }] } } }

const nested = (depth: number): JsonValue => (depth ? { op: 'not', args: [nested(depth - 1)] } : 1)

/** Shapes of input that the usual script does not have. */
export const ODD_INPUT_CASES: Case[] = [
  {
    title: 'Notes in the state, over 200 turns',
    size: 700,
    workGrowth: 1,
    prepare: async (length) => async () => {
      const notes = Array.from({ length }, () => prose(100))
      const session = new Agent({ model: turnModel(), tools: toolsFor(USUAL), store: new MemoryStore() }).session('s')
      await takeTurn((input) => session(input, { state: { notes } }))
      for (let turn = 1; turn < 200; turn++) await takeTurn(session)
    },
  },
  {
    title: 'Levels of arguments for a recursive JSON Schema',
    size: 2,
    async prepare(depth) {
      const { validate } = tool({ name: 'find', description: 'Finds.', input: FILTER_INPUT, execute() {} })
      return async () => equal((await validate({ filter: nested(depth) })).problems, undefined)
    },
  },
  {
    title: 'Keys in arguments that need repair',
    size: 200,
    async prepare(length) {
      const input = { type: 'object', additionalProperties: { type: 'number' } }
      const { validate } = tool({ name: 'count', description: 'Counts.', input, execute() {} })
      const counts = Object.fromEntries(Array.from({ length }, (_, n) => [`item_${n}`, `${n}`]))
      return async () => equal((await validate(counts)).problems, undefined)
    },
  },
  {
    title: 'Rounds that cite sources',
    size: 20,
    prepare: async (rounds) => async () => {
      let round = 0
      const model: Model = {
        id: 'instant',
        async generate() {
          const sources = Array.from({ length: 20 }, (_, n) => ({ url: `https://example.com/${round}/${n}` }))
          return {
            content: [{ type: 'text', text: `Part ${round}.`, sources }],
            ending: ++round < rounds ? 'continue' : 'complete',
          }
        },
      }
      const { sources } = await new Agent({ model, limits: { maxRounds: rounds } }).stream('Research it.').result
      equal(sources.length, 20 * rounds)
    },
  },
  {
    title: 'Recorded calls in `evaluate()`',
    size: 100,
    async prepare(length) {
      const calls = Array.from(
        { length },
        (_, n) =>
          ({
            type: 'toolCall',
            id: `c${n}`,
            name: 'save',
            input: { note: `This is the note with the number ${n}.` },
          }) as const,
      )
      const model: Model = {
        id: 'instant',
        generate: async ({ messages }) => ({
          content: messages.length > 1 ? [{ type: 'text', text: 'Done.' }] : calls,
        }),
      }
      const input = object({ note: { type: 'string' } })
      const agent = new Agent({
        model,
        tools: [tool({ name: 'save', description: 'Saves.', input, execute: () => 'Saved.' })],
      })
      const cases = [await agent('Save them.')]
      return async () => equal((await evaluate({ agent, cases })).failures.length, 0)
    },
  },
]
