import { Agent, MemoryStore, type Middleware, type Model, ToolError } from 'loopwright'
import { fromOpenAIMessages } from 'loopwright/openai'
import { describe, expect, it, vi } from 'vitest'
import { z } from 'zod'
import { z as z3 } from 'zod/v3'
import { calls, counting, failure, mortal, never, record, resultsSeen, setup } from './helpers.js'

// vitest fails the file on an unhandled rejection, which several of these cases guard against.

describe("a tool's own functions", () => {
  it('shows the model what an async toModel gives', async () => {
    const tools = [counting('list', () => [1, 2], { toModel: async (items) => `${items.length} items` })]
    const { agent, model } = setup([calls('list'), 'Done.'], { tools })
    expect((await agent('Go')).toolCalls[0]?.output).toEqual([1, 2])
    expect(resultsSeen(model)).toEqual(['2 items'])
  })

  it.each([
    ['rejects', () => Promise.reject(new Error('no'))],
    ['hangs', never],
  ])('keeps a call ok when its toModel %s', async (_name, toModel) => {
    const { agent } = setup([calls('pay'), 'Done.'], { tools: [counting('pay', undefined, { toModel, timeoutMs: 5 })] })
    const events = record(agent)
    expect((await agent('Go')).toolCalls).toMatchObject([{ status: 'ok', output: 'done' }])
    expect(events).toContainEqual(expect.objectContaining({ code: 'result_unreadable' }))
  })

  it('refuses a generator, whose body would never run', () => {
    async function* execute() {
      yield 'working'
    }
    expect(() => counting('pay', undefined, { execute })).toThrow(/"execute" must be .* not a generator/)
  })

  it.each([
    ['zod 4 refinement', (check) => z.object({ id: z.string().refine(check) })],
    ['zod 4 transform', (check) => z.object({ id: z.string().transform(check) })],
    ['zod 3 refinement', (check) => z3.object({ id: z3.string().refine(check) })],
  ])('runs an async %s once, and survives its rejection', async (_name, schema) => {
    let checks = 0
    const input = schema(async () => {
      checks++
      throw new Error('the database is down')
    })
    const { agent } = setup([calls(['pay', { id: 'A' }]), 'Done.'], { tools: [counting('pay', undefined, { input })] })
    expect((await agent('Go')).toolCalls).toMatchObject([{ status: 'error', attempts: 0 }])
    expect(checks).toBe(1)
  })

  it("takes nothing from a tool's timeout to load the validator of plain JSON Schema", async () => {
    const pay = counting('pay', undefined, { input: { type: 'object' }, timeoutMs: 1 })
    const { agent } = setup(['Hello.'], { tools: [pay] })
    await agent('Hi')
    expect(pay.validate({})).toEqual({ value: {} })
  })

  it('leaves the outcome unknown when recover gives false', async () => {
    const tools = [counting('pay', never, { timeoutMs: 1, recover: () => false })]
    expect((await setup([calls('pay'), 'Sorry.'], { tools }).agent('Go')).toolCalls[0]?.status).toBe('unknown')
  })

  it('takes only an object for plain JSON Schema that has properties and no type', async () => {
    const pay = counting('pay', undefined, { input: { properties: { id: { type: 'string' } }, required: ['id'] } })
    const { toolCalls } = await setup([calls(['pay', 'A1']), 'Sorry.'], { tools: [pay] }).agent('Go')
    expect(toolCalls).toMatchObject([{ attempts: 0, error: { kind: 'invalid_input' } }])
  })

  it('shows data that only looks like a document as JSON', async () => {
    const page = { type: 'document', data: 'Hello, world.', mediaType: 'text/plain' }
    const { agent, model } = setup([calls('read'), 'Done.'], { tools: [counting('read', () => page)] })
    await agent('Go')
    expect(resultsSeen(model)).toEqual([JSON.stringify(page)])
  })

  it('shows a renamed copy of a tool under its new name', async () => {
    const tools = [{ ...counting('find'), name: 'crm_find', description: 'Finds in the CRM.' }]
    const { agent, model } = setup(['Hello.'], { tools })
    await agent('Hi')
    expect(model.requests[0]?.tools).toMatchObject([{ name: 'crm_find', description: 'Finds in the CRM.' }])
  })

  it('validates each call once, however many calls follow it', async () => {
    const check = vi.fn(() => true)
    const lost = () => Promise.reject(ToolError.unknown('No answer.'))
    const pay = counting('pay', lost, { input: z.object({ n: z.number() }).refine(check) })
    const many = calls(...Array.from({ length: 100 }, (_, n): [string, unknown] => ['pay', { n }]))
    await setup([many, many, 'Done.'], { tools: [pay] }).agent('Go')
    expect(pay.runs).toHaveLength(100)
    expect(check).toHaveBeenCalledTimes(200)
  })
})

describe('middleware', () => {
  it('is refused when it is a promise, and so would guard nothing', () => {
    const middleware = [Promise.resolve({}) as Middleware]
    expect(() => setup([], { middleware })).toThrow(/middleware\[0\].*await missing/)
  })

  it('redacts an outcome that was recovered after a crash', async () => {
    const store = new MemoryStore()
    const pay = counting('pay', () => 'card 4111', { recover: () => 'card 4111' })
    const redact: Middleware = {
      tool: async (_request, next) => ({ status: 'ok', output: String((await next()).output).replace(/\d/g, '*') }),
    }
    const options = { tools: [pay], middleware: [redact], sessionId: 'ann' }
    const dying = mortal(store, (entries) => entries.some((entry) => entry.type === 'toolFinished'))
    await failure(setup([calls('pay')], { ...options, store: dying }).agent('Pay'))

    const { agent, model } = setup(['Paid.'], { ...options, store })
    await agent.resume()
    expect(resultsSeen(model)).toEqual(['card ****'])
    expect(pay.runs).toHaveLength(1)
  })

  it('lets no thrown message reach the model by copying an error', async () => {
    const thrown = Object.assign(new Error('postgres://app:hunter2@db'), { code: 'ECONNRESET' })
    const tools = [counting('look', () => Promise.reject(thrown), { readOnly: true, retries: 0 })]
    const middleware: Middleware[] = [{ tool: async (_request, next) => structuredClone(await next()) }]
    const { agent, model } = setup([calls('look'), 'Sorry.'], { tools, middleware })
    await agent('Go')
    expect(resultsSeen(model)).toEqual(['The tool is temporarily unavailable.'])
  })

  it('cannot make an unknown outcome ok, which would let the model repeat the call', async () => {
    const pay = counting('pay', never, { timeoutMs: 1 })
    const middleware: Middleware[] = [
      { tool: async (_request, next) => ({ status: 'ok', output: (await next()).output }) },
    ]
    const { toolCalls } = await setup([calls('pay'), calls('pay'), 'Sorry.'], { tools: [pay], middleware }).agent('Go')
    expect(toolCalls.map((call) => call.status)).toEqual(['unknown', 'denied'])
    expect(pay.runs).toHaveLength(1)
  })

  it('that hangs after the run is given up on an abort', async () => {
    const controller = new AbortController()
    const stuck: Middleware = {
      async run(_request, next) {
        await next()
        controller.abort()
        return never()
      },
    }
    const { agent } = setup(['Unchecked.'], { middleware: [stuck] })
    expect(await agent('Hi', { signal: controller.signal })).toMatchObject({ stopReason: 'aborted', text: '' })
  })

  it('is told what a reply and a tool response must look like', async () => {
    const noContent = setup([], { middleware: [{ model: () => ({ text: 'Hi' }) as never }] })
    expect((await failure(noContent.agent('Hi'))).message).toMatch(/must return a reply such as \{ content/)

    const middleware = [{ tool: () => ({ status: 'denied', error: { message: 'No.' } }) as never }]
    const { toolCalls } = await setup([calls('pay'), 'Sorry.'], { tools: [counting('pay')], middleware }).agent('Go')
    expect(toolCalls[0]?.error?.message).toMatch(/error: \{ kind, message \}/)
  })

  it('that is stopped by maxDurationMs ends the run as max_duration', async () => {
    const check: Middleware = {
      async run({ signal }, next) {
        const result = await next()
        signal.throwIfAborted()
        return result
      },
    }
    const { agent } = setup(never, { middleware: [check], limits: { maxDurationMs: 5 }, fallbackReply: 'Later.' })
    expect(await agent('Hi')).toMatchObject({ stopReason: 'max_duration', text: 'Later.' })
  })
})

describe('a call', () => {
  it('ends at maxDurationMs while the system prompt is still being made', async () => {
    const { agent } = setup([], { systemPrompt: never, limits: { maxDurationMs: 5 } })
    expect((await agent('Hi')).stopReason).toBe('max_duration')
  })

  it('keeps the deps that it was given when the caller reuses its options', async () => {
    const tools = [counting('who', (_input, { deps }) => deps)]
    const { agent } = setup(({ messages }) => (messages.length > 1 ? 'Done.' : calls('who')), { tools })
    const options = {}
    const turns = ['ann', 'bob'].map((deps) => agent.session(deps)('Who am I?', Object.assign(options, { deps })))
    expect((await Promise.all(turns)).map((result) => result.toolCalls[0]?.output)).toEqual(['ann', 'bob'])
  })

  it("frees its session when a store's release is not async", async () => {
    const store = new MemoryStore()
    const open = store.open.bind(store)
    store.open = async (...args) => {
      const lease = await open(...args)
      return { ...lease, release: () => void lease.release() as never }
    }
    const { agent } = setup(['One.', 'Two.'], { store, sessionId: 'ann' })
    await agent('Hi')
    expect((await agent('Again')).text).toBe('Two.')
  })

  it('refuses a cost limit that a misspelt price would never reach', () => {
    const pricing = { prompt: 1, completion: 2 } as never
    expect(() => setup([], { limits: { maxCostUsd: 1 } }, { pricing })).toThrow(/needs a price/)
  })

  it('keeps the latest progress of each parallel tool for a reader who falls far behind', async () => {
    const work = counting('work', async (_input, { progress }) => {
      for (let step = 1; step <= 40_000; step++) await progress(step)
    })
    const stream = setup([calls(['work', { n: 1 }], ['work', { n: 2 }]), 'Done.'], { tools: [work] }).agent.stream('Go')
    await stream.result
    const reports = []
    for await (const event of stream) if (event.type === 'toolProgress') reports.push([event.call.id, event.data])
    expect(reports.length).toBeLessThan(40_000)
    expect(Object.fromEntries(reports)).toEqual({ call_1: 40_000, call_2: 40_000 })
  })

  it('loses neither the system prompt nor a result with no call from an imported history', async () => {
    const messages = fromOpenAIMessages([
      { role: 'system', content: 'Be brief.' },
      { role: 'user', content: 'Where is A1?' },
      { role: 'tool', tool_call_id: 'gone', content: 'A1 has shipped.' },
    ])
    const orphan = { role: 'tool', callId: 'lost', name: 'find', content: [{ type: 'text', text: 'B2 is late.' }] }
    const imported = setup(['Shipped.'], { messages })
    const seeded = setup(['Late.'], { messages: [orphan as never] })
    await Promise.all([imported.agent('Well?'), seeded.agent('Well?')])
    expect(imported.model.requests[0]?.system).toBe('Be brief.')
    expect(JSON.stringify(imported.model.requests[0]?.messages)).toContain('A1 has shipped.')
    expect(JSON.stringify(seeded.model.requests[0]?.messages)).toContain('B2 is late.')
    expect(setup([], { messages, systemPrompt: 'Mine.' }).agent.systemPrompt).toBe('Mine.')
  })

  it('takes a reply whose usage is null', async () => {
    const model: Model = { id: 'own', generate: async () => ({ content: [], usage: null as never }) }
    expect((await new Agent({ model })('Hi')).usage.inputTokens).toBe(0)
  })
})
