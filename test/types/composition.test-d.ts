import { Agent, type Flow, type Middleware, type Model, type ToolContext, tool, toolSearch, workflow } from 'loopwright'
import { a2aHandler } from 'loopwright/a2a'
import { agUiHandler } from 'loopwright/ag-ui'
import { chatHandler } from 'loopwright/ai-sdk'
import { agentCoreHandler } from 'loopwright/bedrock'
import { codeMode } from 'loopwright/code-mode'
import { userSessions } from 'loopwright/http'
import { mcpHandler, serveMcpStdio } from 'loopwright/mcp'
import { agentActivities } from 'loopwright/temporal'
import { type EvalCase, evaluate } from 'loopwright/testing'
import { workspace } from 'loopwright/workspace'
import { describe, expectTypeOf, test } from 'vitest'
import { z } from 'zod'

declare const model: Model
declare const audit: Middleware<User>
type User = { userId: string }

const about = { name: 'helper', description: 'A.' }
const deps = { userId: 'ann' }
const both = { userId: 'ann', db: 1 }
const refund = tool({
  name: 'refund',
  description: 'A.',
  input: z.object({ usd: z.number() }),
  execute: (_, { deps }: ToolContext<User>) => deps.userId,
})
const query = tool({ ...about, input: z.object({}), execute: (_, { deps }: ToolContext<{ db: number }>) => deps.db })
const needy = new Agent({ name: 'needy', model, tools: [refund] })
const supplied = new Agent({ name: 'supplied', model, tools: [refund], deps })

describe('handoffs', () => {
  test('bring their deps and their calls', async () => {
    const triage = new Agent({ model, tools: [query], handoffs: [needy] })
    // @ts-expect-error no deps
    new Agent({ model, handoffs: [needy] })('Hi')
    // @ts-expect-error userId is missing
    triage('Hi', { deps: { db: 1 } })
    for (const call of (await triage('Hi', { deps: both })).pending)
      if (call.name === 'refund') expectTypeOf(call.input.usd).toBeNumber()
  })

  test('may form a cycle', () => {
    const billing = new Agent({ name: 'billing', model, tools: [refund], handoffs: () => [triage] })
    const triage = new Agent({ name: 'triage', model, handoffs: [billing] })
    // @ts-expect-error no deps
    triage('Hi')
    triage('Hi', { deps })
  })
})

test("an agent with its own deps needs none from a parent, but a parent's replace them", () => {
  new Agent({ model, tools: [supplied.asTool(about)] })('Hi')
  new Agent({ model, handoffs: [supplied] })('Hi')
  workflow({ name: 'w', run: (flow) => flow.agent('a', supplied, 'Hi') })('Hi')
  // @ts-expect-error userId is missing
  new Agent({ model, tools: [query], handoffs: [supplied] })('Hi', { deps: { db: 1 } })
  const plain: Agent<User> = supplied
  expectTypeOf(plain).not.toBeAny()
})

describe('workflows', () => {
  test('need the deps of their code, agents and middleware', () => {
    // @ts-expect-error the workflow has no deps to pass on
    workflow({ name: 'w', run: (flow) => flow.agent('a', needy, 'Hi') })
    workflow({ name: 'w', run: (flow) => flow.agent('a', needy, 'Hi', { deps }) })('Hi')
    workflow({ name: 'w', deps, run: (flow) => flow.agent('a', needy, 'Hi') })('Hi')
    const typed = workflow({ name: 'w', run: (flow: Flow<User>) => flow.agent('a', needy, 'Hi') })
    typed('Hi', { deps })
    // @ts-expect-error no deps
    typed.session('a').resume()
    // @ts-expect-error no deps
    workflow({ name: 'w', middleware: [audit], run: () => 1 })('Hi')
  })

  test('check the input of what they run', () => {
    const inner = workflow({ name: 'inner', input: z.object({ n: z.number() }), run: (_, { n }) => n })
    workflow({
      name: 'outer',
      async run(flow) {
        // @ts-expect-error n is a number
        await flow.agent('a', inner, { n: 'one' })
        // @ts-expect-error an agent takes the text of a result
        await flow.agent('b', supplied, await flow.agent('c', inner, { n: 1 }))
      },
    })
  })

  test('return JSON unless a schema parses the output', async () => {
    const run = () => ({ at: new Date() })
    expectTypeOf((await workflow({ name: 'w', run })('Hi')).output?.at).toEqualTypeOf<string | undefined>()
    const parsed = workflow({ name: 'w', output: z.object({ at: z.date() }), run })
    expectTypeOf((await parsed('Hi')).output?.at).toEqualTypeOf<Date | undefined>()
  })
})

test('child tasks need the deps of their tool', () => {
  const input = z.object({})
  // @ts-expect-error this tool declares no deps
  tool({ ...about, input, execute: (_, { runAgent }) => runAgent('a', needy, 'Hi') })
  // @ts-expect-error this tool declares no deps
  tool({ ...about, input, execute: (_, { runTool }) => runTool('a', refund, {}) })
  tool({ ...about, input, execute: (_, { runAgent }: ToolContext<User>) => runAgent('a', needy, 'Hi') })
})

test('middleware combines the deps of its tools', () => {
  const searching = new Agent({ model, middleware: [toolSearch({ tools: [refund, query] })] })
  const scripting = new Agent({ model, middleware: [codeMode({ tools: [refund, query] })] })
  searching('Hi', { deps: both })
  scripting('Hi', { deps: both })
  // @ts-expect-error db is missing
  searching('Hi', { deps })
  // @ts-expect-error db is missing
  scripting('Hi', { deps })
})

test('handlers and workers must supply the deps that the agent lacks', () => {
  const withoutDeps = { agent: needy, authenticate: () => ({ userId: 'ann' }) }
  // @ts-expect-error no deps
  chatHandler(withoutDeps)
  // @ts-expect-error no deps
  agUiHandler(withoutDeps)
  // @ts-expect-error no deps
  a2aHandler(withoutDeps)
  // @ts-expect-error no deps
  mcpHandler(withoutDeps)
  // @ts-expect-error no deps
  agentCoreHandler(withoutDeps)
  // @ts-expect-error no deps
  serveMcpStdio({ agent: needy })
  // @ts-expect-error no deps
  agentActivities({ agent: needy })
  // @ts-expect-error no deps
  userSessions(needy, 'ann').session('a').resume()
  chatHandler({ agent: needy, authenticate: async ({ url }) => (url ? { userId: 'ann', deps } : undefined) })
  chatHandler({ ...withoutDeps, agent: supplied })
  chatHandler({ agent: new Agent({ model }), authenticate: () => ({ userId: 'ann' }) })
  serveMcpStdio({ agent: needy, user: { userId: 'ann', deps } })
  agentActivities({ agent: needy, deps: () => deps })
})

test('stored calls and those of a workspace narrow by name', async () => {
  // @ts-expect-error there is no such tool
  if ((await needy.session('a').turn('r'))?.result.toolCalls[0]?.name === 'typo') return
  // @ts-expect-error there is no such tool
  if ((await needy.session('a').rewind({ before: 'r' })).sideEffects[0]?.name === 'typo') return
  for (const call of (await new Agent({ model, tools: workspace({ root: '.' }).tools })('Hi')).toolCalls) {
    if (call.name === 'shell') expectTypeOf(call.input.command).toBeString()
    if (call.name === 'find_files') expectTypeOf(call.output?.results).toEqualTypeOf<string[] | undefined>()
  }
})

test("an eval knows the agent's output and deps", () => {
  const agent = new Agent({ model, output: z.object({ total: z.number() }) })
  evaluate({ agent, cases: ['Hi'], scorers: [({ result }) => result.output?.total === 1] })
  // @ts-expect-error userId is missing
  evaluate({ agent: needy, cases: ['Hi'], deps: { db: 1 } })
})

test('an eval cannot forbid a tool that the agent does not have, since that check could never fail', () => {
  evaluate({ agent: supplied, cases: ['Hi', { input: 'Hi', expect: { notCalled: ['refund'] } }] })
  // @ts-expect-error misspelt
  evaluate({ agent: supplied, cases: [{ input: 'Hi', expect: { notCalled: ['refnud'] } }] })

  const lead = new Agent({ model, tools: [supplied.asTool({ name: 'ask', description: 'A.' })] })
  evaluate({ agent: lead, cases: [{ input: 'Hi', expect: { notCalled: ['ask', 'refund'] } }] })
  const open = new Agent({ model, tools: [refund], middleware: [audit], deps })
  evaluate({ agent: open, cases: [{ input: 'Hi', expect: { notCalled: ['remember'] } }] })
  const loaded: EvalCase[] = JSON.parse('[]')
  evaluate({ agent: supplied, cases: [...loaded, { input: 'Hi', expect: { notCalled: ['refund'] } }] })
})
