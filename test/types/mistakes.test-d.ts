import {
  Agent,
  type AgentEvent,
  type AnyTool,
  type Conversation,
  type Model,
  type RunOptions,
  type RunResult,
  type ToolContext,
  toEventStreamResponse,
  tool,
  toolSearch,
} from 'loopwright'
import { timeline } from 'loopwright/inspect'
import { callTool } from 'loopwright/testing'
import { describe, expectTypeOf, test } from 'vitest'
import { z } from 'zod'

declare const model: Model
declare const unknownTools: AnyTool[]
type User = { userId: string }

const description = 'A.'
const output = z.object({ due: z.date() })
const lookUp = tool({
  name: 'look_up',
  description,
  input: z.object({ orderId: z.string(), full: z.boolean().default(false) }),
  execute: ({ orderId }) => ({ orderId, at: new Date() }),
})
const refund = tool({
  name: 'refund',
  description,
  input: z.object({ usd: z.number() }),
  needsApproval: true,
  execute: () => 'ok',
})
const needsUser = tool({
  name: 'me',
  description,
  input: z.object({}),
  execute: (_, { deps }: ToolContext<User>) => deps.userId,
})
const needsDb = tool({
  name: 'db',
  description,
  input: z.object({}),
  execute: (_, { deps }: ToolContext<{ db: number }>) => deps.db,
})

describe('deps', () => {
  test('must come from the agent or from every call', () => {
    const agent = new Agent({ model, tools: [lookUp, needsUser] })
    // @ts-expect-error no deps
    agent('Hi')
    // @ts-expect-error no deps
    agent.session('a').stream('Hi', { requestId: 'r' })
    // @ts-expect-error no deps
    agent.session('a').resume()
    // @ts-expect-error no deps
    agent('Hi', { output })
    agent.session('a')('Hi', { deps: { userId: 'a' } })
    new Agent({ model, tools: [needsUser], deps: { userId: 'a' } })('Hi')
    new Agent({ model, tools: [lookUp] })('Hi')
    // @ts-expect-error the prompt needs them too
    new Agent({ model, systemPrompt: ({ userId }: User) => userId })('Hi')
  })

  test('of different tools combine', () => {
    const agent = new Agent({ model, tools: [needsUser, needsDb], systemPrompt: (deps) => deps.userId + deps.db })
    agent('Hi', { deps: { userId: 'a', db: 1 } })
    // @ts-expect-error db is missing
    agent('Hi', { deps: { userId: 'a' } })
  })

  test('keep their type when needsApproval comes before execute', () => {
    const pay = tool({
      name: 'pay',
      description,
      input: z.object({ usd: z.number() }),
      needsApproval: ({ usd }, { callId }) => usd > callId.length,
      execute: ({ usd }, { deps }: ToolContext<User>) => ({ usd, by: deps.userId }),
      toModel: ({ by }) => by,
    })
    const first = tool({
      name: 'pay',
      description,
      input: z.object({ usd: z.number() }),
      needsApproval: ({ usd }, { deps }: ToolContext<User>) => usd > deps.userId.length,
      execute: (_input, { deps }) => deps.userId,
    })
    // @ts-expect-error no deps
    new Agent({ model, tools: [pay] })('Hi')
    // @ts-expect-error no deps
    new Agent({ model, tools: [first] })('Hi')
  })

  test('are asked for by callTool', async () => {
    // @ts-expect-error no deps
    callTool(needsUser, {})
    expectTypeOf((await callTool(needsUser, {}, { deps: { userId: 'a' } })).output).toEqualTypeOf<string | undefined>()
  })
})

describe('calls', () => {
  const agent = new Agent({ model, tools: [lookUp, refund] })

  test('narrow by name in results, pending and events', async () => {
    const { toolCalls, pending } = await agent('Hi')
    for (const call of toolCalls) {
      // @ts-expect-error there is no such tool
      if (call.name === 'typo') return
      if (call.name !== 'look_up') continue
      expectTypeOf(call.input.orderId).toBeString()
      expectTypeOf(call.input.full).toEqualTypeOf<boolean | undefined>()
      expectTypeOf(call.output?.at).toEqualTypeOf<string | undefined>()
    }
    for (const call of [...pending, ...(await agent.status()).pending])
      if (call.name === 'refund') expectTypeOf(call.input.usd).toBeNumber()
    agent.on('toolEnd', ({ call }) => call.name === 'refund' && expectTypeOf(call.input.usd).toBeNumber())
    // @ts-expect-error there is no such tool
    agent.on('toolStart', ({ call }) => call.name === 'typo')
  })

  test("include a sub-agent's, and stay open where more tools may come", async () => {
    const lead = new Agent({ model, tools: [agent.asTool({ name: 'billing', description })] })
    lead.on('toolEnd', ({ call }) => call.name === 'refund' && expectTypeOf(call.input.usd).toBeNumber())
    lead.on('toolEnd', ({ call }) => call.name === 'billing' && expectTypeOf(call.input.input).toBeString())
    for (const open of [
      await new Agent({ model, tools: [refund, ...unknownTools] })('Hi'),
      await new Agent({ model, tools: [refund], middleware: [toolSearch({ tools: [lookUp] })] })('Hi'),
    ]) {
      for (const call of open.toolCalls)
        if (call.name !== 'other' && call.name === 'refund') expectTypeOf(call.input.usd).toBeNumber()
    }
  })

  test('still fit the plain types', async () => {
    const typed = new Agent({ model, output, tools: [lookUp, needsUser] })
    const options: RunOptions<User, z.infer<typeof output>> = {}
    const plain: Agent<User> = typed
    const session: Conversation<User> = typed.session('a')
    const result: RunResult = await typed('Hi', { ...options, deps: { userId: 'a' } })
    typed.on('*', (event: AgentEvent) => event)
    timeline(await agent('Hi'))
    toEventStreamResponse(agent.stream('Hi'))
    expectTypeOf([plain, session, result]).not.toBeAny()
    class Support extends Agent<User> {}
    const support: Agent<User> = new Support({ model })
    expectTypeOf(support instanceof Agent).toBeBoolean()
  })
})

describe('output', () => {
  const agent = new Agent({ model, output })

  test('is there once the run has completed', async () => {
    for (const result of [await agent('Hi'), await agent.stream('Hi').result]) {
      // @ts-expect-error it may be missing
      result.output.due
      if (result.stopReason === 'completed') expectTypeOf(result.output.due).toEqualTypeOf<Date>()
    }
  })

  test('is never claimed without a schema', async () => {
    // @ts-expect-error nothing would check it
    new Agent({ model })<{ total: number }>('Hi')
    const both = new Agent<User, z.infer<typeof output>>({ model, output })
    expectTypeOf((await both('Hi')).output).toEqualTypeOf<{ due: Date } | undefined>()
    expectTypeOf((await agent<number[]>('Hi', { output: { type: 'array' } })).output).toEqualTypeOf<
      number[] | undefined
    >()
  })

  test('is JSON when it is read from the log', async () => {
    expectTypeOf((await agent.runs())[0]?.output).toEqualTypeOf<{ due: string } | undefined>()
  })
})

test('a tool needs an execute or an answer, also inside the list of tools', async () => {
  // @ts-expect-error it has neither
  tool({ name: 'a', description, input: z.object({}) })
  const ask = tool({
    name: 'ask',
    description,
    input: z.object({}),
    answer: z.boolean(),
    toModel: (yes) => expectTypeOf(yes).toBeBoolean(),
  })
  const agent = new Agent({
    model,
    tools: [ask, tool({ name: 'add', description, input: z.object({ n: z.number() }), execute: ({ n }) => n + 1 })],
  })
  for (const call of (await agent('Hi')).toolCalls) {
    if (call.name === 'ask') expectTypeOf(call.output).toEqualTypeOf<boolean | undefined>()
    if (call.name === 'add') expectTypeOf(call.input.n).toBeNumber()
  }
  new Agent<User>({
    model,
    tools: [tool({ name: 'a', description, input: z.object({}), execute: (_, { deps }) => deps })],
  })
})

test('an unknown option is refused', () => {
  // @ts-expect-error the option is systemPrompt
  new Agent({ model, system: 'Hi' })
})
