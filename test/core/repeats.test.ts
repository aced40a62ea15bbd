import { Agent, MemoryStore, ModelError, ToolError } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, it, vi } from 'vitest'
import {
  calls,
  counting,
  crashedCopy,
  failure,
  gate,
  never,
  onRequest,
  promptOf,
  resultsSeen,
  setup,
  sleep,
  statuses,
} from './helpers.js'

const throwing = (error) => () => Promise.reject(error)
const withCode = (fields) => Object.assign(new Error('SECRET'), fields)

describe('identical side effects', () => {
  it('count towards maxRepeats whatever they return, with other calls in between too', async () => {
    let n = 0
    const refund = counting('refund', () => n++)
    expect((await setup(() => calls('refund'), { tools: [refund] }).agent('Go.')).stopReason).toBe('repeating')
    const look = counting('look', () => n++, { readOnly: true })
    await setup(() => calls('refund', ['look', { n }]), { tools: [refund, look] }).agent('Go.')
    expect(refund.runs).toHaveLength(6)
  })

  it('run once in one reply, unless the tool is repeatable', async () => {
    const [pay, test] = [counting('pay'), counting('test', undefined, { repeatable: true })]
    const { agent, model } = setup([calls('pay', 'pay', 'test', 'test'), 'Done.'], { tools: [pay, test] })
    expect(statuses(await agent('Go.'))).toEqual(['ok', 'denied', 'ok', 'ok'])
    expect(resultsSeen(model)[1]).toMatch(/same reply/)
  })

  it('are refused straight after a plain throw, and allowed after a check', async () => {
    const pay = counting('pay', vi.fn().mockRejectedValueOnce(new SyntaxError('SECRET')).mockResolvedValue('paid'))
    const tools = [pay, counting('look', undefined, { readOnly: true })]
    const { agent, model } = setup([calls('pay'), calls('pay'), calls('look'), calls('pay'), 'Done.'], { tools })
    expect(statuses(await agent('Go.'))).toEqual(['error', 'denied', 'ok', 'ok'])
    expect(resultsSeen(model)[0]).toMatch(/may have taken effect/)
  })

  it('may follow a timeout if the tool is repeatable', async () => {
    const test = counting('test', vi.fn().mockImplementationOnce(never), { repeatable: true, timeoutMs: 5 })
    expect(statuses(await setup([calls('test'), calls('test'), 'Done.'], { tools: [test] }).agent('Go.'))).toEqual([
      'unknown',
      'ok',
    ])
  })

  it('are refused across sub-agents, and the parent learns what a failed one did', async () => {
    const refund = counting('refund', () => 'refund re_42')
    const script = [
      calls('refund'),
      new ModelError('model_unavailable', 'down'),
      calls('refund'),
      'It was made before.',
    ]
    const billing = setup(script, { tools: [refund], retry: { attempts: 1 } }).agent.asTool({
      name: 'billing',
      description: 'Bills.',
    })
    const tasks = [
      calls(['billing', { input: 'Refund.' }]),
      calls(['billing', { input: 'Try again.' }]),
      calls('refund'),
      'Done.',
    ]
    const { agent, model } = setup(tasks, { tools: [billing, refund] })
    expect(statuses(await agent('Go.'))).toEqual(['unknown', 'ok', 'denied'])
    expect([refund.runs.length, resultsSeen(model)[0]]).toEqual([1, expect.stringContaining('re_42')])
  })
})

describe("a caller's mistake", () => {
  it.each([
    [{ code: 'ENOENT' }, 'ENOENT'],
    [{ status: 404 }, 'HTTP 404'],
    [{ cause: { response: { status: 422 } } }, 'HTTP 422'],
  ])('%j reaches the model as its code, and is no outage', async (fields, code) => {
    const read = counting('read', throwing(withCode(fields)), { readOnly: true })
    const { agent, model } = setup([...[1, 2, 3, 4].map((n) => calls(['read', { n }])), 'None exists.'], {
      tools: [read],
    })
    expect((await agent('Go.')).stopReason).toBe('completed')
    expect(resultsSeen(model)).toEqual(Array(4).fill(expect.stringContaining(code)))
    expect(promptOf(model)).not.toContain('SECRET')
  })
})

describe('an unknown outcome', () => {
  async function abortedDuring(execute, options = {}, agentOptions = {}) {
    const stop = new AbortController()
    const refund = counting(
      'refund',
      (...args) => {
        setTimeout(() => stop.abort())
        return execute(...args)
      },
      options,
    )
    const { agent, model } = setup(onRequest('refund'), { tools: [refund], ...agentOptions })
    const session = agent.session('s')
    expect(statuses(await session('Go.', { signal: stop.signal, requestId: 'r' }))).toEqual(['unknown'])
    return { session, model, refund }
  }

  it('is settled by a late result, which passes the middleware and reaches the model', async () => {
    const done = gate()
    const redact = async (request, next) => {
      const response = await next(request)
      return response.error ? response : { ...response, output: response.output.replace('4242', '****') }
    }
    const { session, model, refund } = await abortedDuring(() => done.opened, {}, { middleware: [{ tool: redact }] })
    done.open('refunded to 4242')
    await vi.waitFor(async () => expect((await session.runs())[0].toolCalls[0].output).toBe('refunded to ****'))
    expect(statuses(await session('Go.', { requestId: 'r' }))).toEqual(['ok'])
    expect([promptOf(model), refund.runs.length]).toEqual([expect.stringContaining('refunded to ****'), 1])
  })

  it('is not brought back by a late result after clear()', async () => {
    const done = gate()
    const { session } = await abortedDuring(() => done.opened)
    await session.clear()
    done.open('refunded')
    await sleep(10)
    expect(await session.history()).toEqual([])
  })

  it('is looked up with recover at the next turn', async () => {
    const { session, model } = await abortedDuring(never, { recover: () => 'found re_7' })
    await session('Any news?', { toolChoice: 'none' })
    expect(statuses((await session.runs())[0])).toEqual(['ok'])
    expect(promptOf(model)).toContain('found re_7')
  })

  it('becomes cancelled if recover says that it can no longer happen, and the model may ask again', async () => {
    const recover = throwing(ToolError.cancelled('The key is void.'))
    const pay = counting('pay', vi.fn().mockImplementationOnce(never), { timeoutMs: 5, recover })
    expect(statuses(await setup([calls('pay'), calls('pay'), 'Done.'], { tools: [pay] }).agent('Go.'))).toEqual([
      'cancelled',
      'ok',
    ])
  })
})

describe('after a crash', () => {
  it('a safe call that keeps killing its process is given up', async () => {
    let store = new MemoryStore()
    let starts = 0
    for (let restarts = 0; restarts < 10; restarts++) {
      let crashed
      const read = counting(
        'read',
        async () => {
          starts++
          crashed = await crashedCopy(store, 's')
        },
        {
          readOnly: true,
        },
      )
      const session = setup(onRequest('read'), { store, tools: [read] }).agent.session('s')
      const result = await (restarts ? session.resume() : session('Go.'))
      if (!crashed) return expect([starts, statuses(result)]).toEqual([4, ['error']])
      store = crashed
    }
    expect.unreachable()
  })

  it('a sweep leaves a run alone whose user was told that it failed', async () => {
    const refund = counting('refund')
    const { agent } = setup([new ModelError('quota_exceeded', 'x'), calls('refund'), 'Done.'], { tools: [refund] })
    await failure(agent.session('s')('Refund.'))
    expect((await agent.sessions({ state: 'interrupted' })).sessions).toEqual([])
    await failure(agent.session('s').resume({ onlyInterrupted: true }))
    expect(refund.runs).toEqual([])
  })
})

describe('with no option set', () => {
  it.each([
    [{ maxRounds: 2 }, { maxRounds: 9 }, 'max_rounds'],
    [{ maxTokens: 1 }, { maxTokens: Infinity }, 'max_tokens'],
  ])('a run that stopped at %j goes on when that is raised', async (limits, raised, stopReason) => {
    const script = ({ messages, toolChoice }) =>
      toolChoice === 'none' || messages.length > 8 ? 'Done.' : calls(['t', { n: messages.length }])
    const { agent } = setup(script, { tools: [counting('t')], limits })
    const { runId } = await agent('Go.')
    expect((await agent.resume()).stopReason).toBe(stopReason)
    expect(await agent.resume({ limits: raised })).toMatchObject({ runId, stopReason: 'completed' })
  })

  it('a bare agent refuses a second user, but not a new client object or a cleared conversation', async () => {
    const { agent, model } = setup(() => 'Hi.')
    await agent('My card is 4242.', { deps: { user: { id: 'ann' }, db: new Map() } })
    await agent('More.', { deps: { db: new Map(), user: { id: 'ann' } } })
    expect((await failure(agent('Hello.', { deps: { user: { id: 'bob' } } }))).message).toContain('session(')
    expect(model.requests).toHaveLength(2)
    await agent.clear()
    await agent('Hello.', { deps: { user: { id: 'bob' } } })
  })

  it('a listener changes neither the result nor what a stream reads', async () => {
    const { agent } = setup([calls(['t', { n: 1 }]), 'Answer.'], { tools: [counting('t')] })
    agent.on('runEnd', ({ result }) => void Object.assign(result, { text: '' }).toolCalls.pop())
    agent.on('toolEnd', ({ call }) => delete call.input.n)
    const stream = agent.stream('Go.')
    expect(await stream.result).toMatchObject({ text: 'Answer.', toolCalls: [{ input: { n: 1 } }] })
    for await (const event of stream) if (event.type === 'toolEnd') expect(event.call.input).toEqual({ n: 1 })
  })

  it.each(['run', 'model', 'tool'])(
    'a %s middleware that hangs is given up, but not one that waits for next',
    async (hook) => {
      const limits = { toolTimeoutMs: 20, modelIdleMs: 20 }
      const slow = counting('slow', () => sleep(60), { timeoutMs: 60_000 })
      const run = (middleware) =>
        setup(onRequest('slow'), { tools: [slow], limits, middleware: [{ [hook]: middleware }] }).agent('Go.')
      expect(
        await run(never).then(
          ({ toolCalls }) => toolCalls[0].error.message,
          (error) => error.message,
        ),
      ).toMatch(/did not answer/)
      expect(statuses(await run((request, next) => next(request)))).toEqual(['ok'])
    },
  )

  it('a store write that hangs obeys abort, and the session goes on', async () => {
    const inner = new MemoryStore()
    let hangs = true
    const open = async (...args) => {
      const lease = await inner.open(...args)
      return { ...lease, append: (entries) => (hangs ? never() : lease.append(entries)) }
    }
    const store = { open, read: (...args) => inner.read(...args), list: () => inner.list() }
    const session = new Agent({ store, model: new ScriptedModel(() => 'Hi.') }).session('s')
    await session('Go.', { signal: AbortSignal.timeout(5) }).catch(() => {})
    hangs = false
    expect((await session('Again.')).text).toBe('Hi.')
  })
})
