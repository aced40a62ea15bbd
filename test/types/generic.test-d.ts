import { Agent, type AgentOptions, type Model } from 'loopwright'
import { expectTypeOf, test } from 'vitest'
import { z } from 'zod'

declare const model: Model

test('a function can be generic in the output or the deps of the agent that it creates', async () => {
  async function extract<Output>(output: z.ZodType<Output>): Promise<Output | undefined> {
    return (await new Agent({ model, output })('Hi')).output
  }
  const create = <Deps, Output>(options: AgentOptions<Deps, Output>): Agent<Deps, Output> => new Agent(options)
  const ask = <Deps>(deps: Deps) => new Agent({ model, deps })('Hi')

  expectTypeOf(await extract(z.number())).toEqualTypeOf<number | undefined>()
  expectTypeOf((await create({ model, output: z.string() })('Hi')).output).toEqualTypeOf<string | undefined>()
  expectTypeOf((await ask({ userId: 'ann' })).text).toBeString()
})
