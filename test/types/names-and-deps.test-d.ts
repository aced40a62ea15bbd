import {
  Agent,
  type AnyTool,
  type Flow,
  type Middleware,
  type Model,
  type ResumeOptions,
  type RunOptions,
  type ToolContext,
  tool,
  workflow,
} from 'loopwright'
import { a2aHandler } from 'loopwright/a2a'
import { agUiHandler } from 'loopwright/ag-ui'
import { chatHandler } from 'loopwright/ai-sdk'
import { agentCoreHandler } from 'loopwright/bedrock'
import { createHandler } from 'loopwright/http'
import { mcpHandler, serveMcpStdio } from 'loopwright/mcp'
import { type EvalCase, evaluate } from 'loopwright/testing'
import { describe, expectTypeOf, test } from 'vitest'
import { z } from 'zod'

declare const model: Model
declare const unknownTools: AnyTool[]
declare const anyName: string
declare const audit: Middleware<User>
type User = { userId: string }

const about = { description: 'A.', input: z.object({ n: z.number() }) }
const deps = { userId: 'ann' }
const output = z.object({ total: z.number() })
const refund = tool({ ...about, name: 'refund', needsApproval: true, execute: () => 'ok' })
const me = tool({ ...about, name: 'me', execute: (_, { deps }: ToolContext<User>) => deps.userId })
const query = tool({ ...about, name: 'query', execute: (_, { deps }: ToolContext<{ db: number }>) => deps.db })
const agent = new Agent({ model, tools: [refund] })
const needy = new Agent({ model, tools: [me] })
const supplied = new Agent({ model, tools: [me], deps })

describe('toolChoice', () => {
  test('names a tool of the agent or of the call', () => {
    agent('Hi', { toolChoice: { name: 'refund' } })
    agent('Hi', { toolChoice: 'required' })
    agent('Hi', { toolChoice: { name: 'me' }, tools: [me], deps })
    // @ts-expect-error misspelt
    agent('Hi', { toolChoice: { name: 'refnud' } })
    // @ts-expect-error misspelt
    agent.session('a').stream('Hi', { output, toolChoice: { name: 'refnud' } })
    // @ts-expect-error misspelt
    agent.invoke('Hi', { toolChoice: { name: 'em' }, tools: [me], deps })
  })

  test('is left to run time where the compiler cannot know', () => {
    agent('Hi', { toolChoice: { name: anyName } })
    agent<number[]>('Hi', { output: { type: 'array' }, tools: [me], toolChoice: { name: 'me' }, deps })
    agent('Hi', { toolChoice: { name: 'other' }, tools: unknownTools })
    new Agent({ model, tools: [refund, ...unknownTools] })('Hi', { toolChoice: { name: 'other' } })
    new Agent({ model, tools: [refund], handoffs: [agent] })('Hi', { toolChoice: { name: 'transfer_to_a' } })
  })
})

describe("a call's own tools", () => {
  test('need their deps from the agent or from the call', () => {
    supplied('Hi', { tools: [me, refund] })
    agent('Hi', { tools: [me, query], deps: { userId: 'ann', db: 1 } })
    // @ts-expect-error no deps
    agent('Hi', { tools: [me] })
    // @ts-expect-error no deps
    agent.resume({ tools: [me] })
    // @ts-expect-error the agent's deps have no db
    supplied.stream('Hi', { tools: [query] })
    // @ts-expect-error db is missing
    needy.resumeStream({ output, tools: [query], deps })
    // @ts-expect-error userId is missing
    supplied('Hi', { tools: [query], deps: { db: 1 } })
  })

  test('are in its result', async () => {
    for (const call of (await supplied('Hi', { tools: [refund] })).pending) {
      if (call.name === 'refund') expectTypeOf(call.input.n).toBeNumber()
      // @ts-expect-error there is no such tool
      if (call.name === 'typo') return
    }
  })

  test('may be written in place', () => {
    agent('Hi', { tools: [tool({ ...about, name: 'a', execute: ({ n }) => n })], toolChoice: { name: 'a' } })
  })
})

test('options of the plain types fit every agent, also in generic code', () => {
  const ask = <Deps, Output>(one: Agent<Deps, Output>, options: RunOptions<Deps, Output>) => one('Hi', options)
  const resume = <Deps>(one: Agent<Deps>, options: ResumeOptions<Deps>) => one.session('a').resume(options)
  const options: RunOptions<User> = {}
  agent('Hi', options)
  supplied('Hi', options)
  ask(supplied, options)
  resume(supplied, options)
  const forwarded: Parameters<Agent['invoke']> = ['Hi', options]
  agent.invoke(...forwarded)
})

describe('userApproves', () => {
  const authenticate = () => deps

  test('names tools of the agent, in every handler', () => {
    chatHandler({ agent, authenticate, userApproves: ['refund'] })
    // @ts-expect-error misspelt
    chatHandler({ agent, authenticate, userApproves: ['refund', 'refnud'] })
    // @ts-expect-error misspelt
    agUiHandler({ agent, authenticate, userApproves: ['refnud'] })
    // @ts-expect-error misspelt
    a2aHandler({ agent, authenticate, userApproves: ['refnud'] })
    // @ts-expect-error misspelt
    mcpHandler({ agent, authenticate, userApproves: ['refnud'] })
    // @ts-expect-error misspelt
    agentCoreHandler({ agent, authenticate, userApproves: ['refnud'] })
    // @ts-expect-error misspelt
    serveMcpStdio({ agent, userApproves: ['refnud'] })
    // @ts-expect-error misspelt
    createHandler({ agent, authenticate, userApproves: ['refnud'] }, { name: 'a', serve: () => new Response() })
  })

  test('may name a call at any depth', () => {
    const lead = new Agent({ model, tools: [agent.asTool({ name: 'ask', description: 'A.' })] })
    const batch = tool({ ...about, name: 'batch', resumable: true, execute: (n, c) => c.runTool('a', refund, n) })
    chatHandler({ agent: lead, authenticate, userApproves: ['refund'] })
    chatHandler({ agent: new Agent({ model, tools: [batch] }), authenticate, userApproves: ['refund'] })
    chatHandler({ agent: workflow({ name: 'w', run: () => 1 }), authenticate, userApproves: ['review'] })
    chatHandler({ agent, authenticate, userApproves: [anyName] })
    chatHandler({ agent, authenticate, userApproves: (call) => call.name === 'refund' })
  })
})

test('an eval needs the deps that the agent lacks, for all cases or in each', () => {
  evaluate({ agent: needy, cases: ['Hi'], deps })
  evaluate({ agent: needy, cases: [{ name: 'a', input: 'Hi', deps, expect: { notCalled: ['me'] } }] })
  evaluate({ agent: supplied, cases: ['Hi', { input: 'Hi', deps }] })
  evaluate({ agent, cases: [{ input: 'Hi', deps }] })
  // @ts-expect-error no deps
  evaluate({ agent: needy, cases: ['Hi'] })
  // @ts-expect-error the second case has none
  evaluate({ agent: needy, cases: [{ input: 'Hi', deps }, { input: 'Bye' }] })
  // @ts-expect-error userId is missing
  evaluate({ agent: supplied, cases: [{ input: 'Hi', deps: { db: 1 } }] })
  const listed = [{ input: 'Hi', expect: { notCalled: ['me'] } }]
  evaluate({ agent: needy, cases: listed, deps })
  const generic = <Deps>(one: Agent<Deps>, deps: Deps) => evaluate({ agent: one, cases: ['Hi'], deps })
  generic(needy, deps)
  const loaded: EvalCase[] = JSON.parse('[]')
  evaluate({ agent: needy, cases: loaded })
})

describe('deps: undefined', () => {
  test('is the same as no deps', () => {
    const unset = new Agent({ model, tools: [me], deps: undefined, systemPrompt: (deps) => deps.userId })
    const audited = new Agent({ model, middleware: [audit], deps: undefined })
    const report = workflow({ name: 'w', deps: undefined, run: (flow: Flow<User>) => flow.deps.userId })
    unset('Hi', { deps })
    audited('Hi', { deps })
    report('Hi', { deps })
    new Agent({ model, deps: undefined })('Hi')
    new Agent({ model, deps: undefined })('Hi', { deps })
    workflow({ name: 'w', deps: undefined, run: () => 1 })('Hi', { deps })
    // @ts-expect-error no deps
    unset('Hi')
    // @ts-expect-error no deps
    audited('Hi')
    // @ts-expect-error no deps
    report('Hi')
    // @ts-expect-error no deps
    new Agent({ model, handoffs: [unset] })('Hi')
  })

  test('is not assumed of a value that may be there', () => {
    const create = (deps?: User) => new Agent({ model, tools: [me], deps })
    create(deps)('Hi')
    create()('Hi', { deps })
    new Agent({ model, tools: [me], deps: JSON.parse('{}') })('Hi')
    const run = <Deps>(deps: Deps) => workflow({ name: 'w', deps, run: () => 1 })('Hi')
    run(deps)
  })
})

test('stopBackground needs the deps that a turn needs', () => {
  needy.session('a').stopBackground('task', { deps })
  supplied.session('a').stopBackground('task')
  agent.stopBackground('task')
  // @ts-expect-error no deps
  needy.session('a').stopBackground('task')
})
