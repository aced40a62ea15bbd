import { workflow } from 'loopwright'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import { failure } from './helpers.js'

describe("a workflow's output schema", () => {
  it.each([
    ['a number', z.number().transform((usd) => usd * 100), 5, 500],
    [
      'text that looks like JSON',
      z.union([z.string(), z.number()]).transform((id) => `${typeof id} ${id}`),
      '5',
      'string 5',
    ],
    ['a default', z.object({ urgent: z.boolean().default(false) }), {}, { urgent: false }],
  ])('is applied once to %s, wherever the output is read', async (_, output, returned, parsed) => {
    const inner = workflow({ name: 'inner', output, run: () => returned })
    const outer = workflow({ name: 'outer', run: async (flow) => (await flow.agent('a', inner, 'x')).output })
    const results = [await inner('x'), await inner.resume(), ...(await inner.runs()), await outer('x')]
    expect(results.map((result) => result.output)).toEqual([parsed, parsed, parsed, parsed])
  })

  it('restores a date beside a value that it generates', async () => {
    const output = z.object({ at: z.coerce.date() }).transform((plan) => ({ ...plan, id: crypto.randomUUID() }))
    expect((await workflow({ name: 'w', output, run: () => ({ at: new Date(0) }) })('x')).output.at).toEqual(
      new Date(0),
    )
  })

  it('restores a date', async () => {
    const made = workflow({ name: 'w', output: z.object({ at: z.coerce.date() }), run: () => ({ at: new Date(0) }) })
    expect([(await made('x')).output, (await made.resume()).output]).toEqual([{ at: new Date(0) }, { at: new Date(0) }])
  })
})

describe("a workflow's missing input", () => {
  it('gets the default of its schema', async () => {
    const made = workflow({ name: 'w', input: z.string().default('today'), run: (_flow, day) => day })
    expect((await made(undefined)).output).toBe('today')
  })

  it.each([z.string(), { type: 'string' }])('is refused by a schema that has none', async (input) => {
    expect((await failure(workflow({ name: 'w', input, run: () => 1 })(undefined))).code).toBe('invalid_input')
  })
})
