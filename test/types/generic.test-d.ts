import { Agent, type AgentOptions, type Model, type ToolContext, tool } from 'loopwright'
import { expectTypeOf, test } from 'vitest'
import { z } from 'zod'

declare const model: Model
declare const name: 'billing' | 'shipping' | 'triage'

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

test('deps can be declared without type arguments, which keeps the type of the output', async () => {
  type User = { userId: string }
  const output = z.object({ total: z.number() })
  const declared = new Agent({ model, output, systemPrompt: (_: User) => 'Add up.' })
  expectTypeOf((await declared('Hi', { deps: { userId: 'ann' } })).output?.total).toEqualTypeOf<number | undefined>()
  expectTypeOf((await new Agent<User>({ model, output })('Hi')).output).toBeUnknown()
})

test('one of several agents can be chosen at run time', async () => {
  const about = { description: 'A.', input: z.object({}) }
  const teams = {
    billing: new Agent({ model, tools: [tool({ ...about, name: 'refund', execute: () => 1 })] }),
    shipping: new Agent({ model, tools: [tool({ ...about, name: 'track', execute: () => 'here' })] }),
    triage: new Agent({ model, output: z.object({ urgent: z.boolean() }) }),
  }
  const chosen = teams[name]
  expectTypeOf((await chosen('Hi')).text).toBeString()
  expectTypeOf((await chosen.session('ann').invoke('Hi', { requestId: '1' })).text).toBeString()
  expectTypeOf((await chosen.stream('Hi').result).text).toBeString()
  expectTypeOf((await chosen.resume({ decisions: {} })).text).toBeString()
  expectTypeOf((await chosen.resumeStream().result).text).toBeString()

  const mine = tool({ ...about, name: 'mine', execute: (_, { deps }: ToolContext<{ userId: string }>) => deps.userId })
  const personal =
    name === 'billing' ? new Agent({ model, tools: [mine] }) : new Agent({ model, tools: [mine], output: z.string() })
  await personal('Hi', { deps: { userId: 'ann' } })
  // @ts-expect-error deps are missing
  await personal('Hi')
})
