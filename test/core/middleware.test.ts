import { MemoryStore, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, it } from 'vitest'
import { calls, counting, failure, never, record, resultsSeen, setup, sleep } from './helpers.js'

const reply = (text) => ({ content: [{ type: 'text', text }] })

describe('middleware', () => {
  it('may be a class with fields of its own, but not under the name of an option', async () => {
    class Counter {
      runs = 0
      run(request, next) {
        this.runs++
        return next(request)
      }
    }
    const counter = new Counter()
    await setup(['a'], { middleware: [counter] }).agent('q')
    expect(counter.runs).toBe(1)
    const middleware = [Object.assign(new Counter(), { meter: { createCounter() {} } })]
    expect(() => setup(['a'], { middleware })).toThrow(/middleware\[0\]: "meter" must be/)
  })

  it('that forgets to return next() fails its run, and leaves no unhandled rejection', async () => {
    const unhandled = []
    const note = (reason) => unhandled.push(reason)
    process.on('unhandledRejection', note)
    const { agent } = setup(never, { middleware: [{ model: (request, next) => void next(request) }] })
    expect((await failure(agent('q'))).code).toBe('middleware_failed')
    await sleep(20)
    process.off('unhandledRejection', note)
    expect(unhandled).toEqual([])
  })

  it('nests, the first outermost', async () => {
    const log = []
    const around = (label) => (request, next) =>
      next(request, log.push(`+${label}`)).finally(() => log.push(`-${label}`))
    const layer = (name) => ({ run: around(`${name}.run`), tool: around(`${name}.tool`) })
    await setup([calls('t'), 'a'], { tools: [counting('t')], middleware: [layer('a'), layer('b')] }).agent('q')
    expect(log.join(' ')).toBe('+a.run +b.run +a.tool +b.tool -b.tool -a.tool -b.run -a.run')
  })

  it('run: changes the input before it is stored, and the result before it is heard', async () => {
    const store = new MemoryStore()
    const run = async (request, next) => {
      const result = await next({ ...request, input: textOf(request.input).replace(/\d/g, '#') })
      return { ...result, text: result.text.toUpperCase() }
    }
    const { agent } = setup(['a'], { store, sessionId: 's', middleware: [{ run }] })
    const events = record(agent)
    const results = [await agent('pin 987654', { requestId: 'r' }), await agent('pin 987654', { requestId: 'r' })]
    expect([...results, events.at(-1).result].map(String)).toEqual(['A', 'A', 'A'])
    expect(JSON.stringify(await store.read('s'))).not.toContain('pin 987654')
  })

  it('run: can answer by itself, and then nothing is stored', async () => {
    const { agent } = setup([], { middleware: [{ run: () => ({ text: 'No', stopReason: 'refused' }) }] })
    expect(await agent('q')).toMatchObject({ text: 'No', stopReason: 'refused', rounds: [], usage: { inputTokens: 0 } })
    expect(await agent.history()).toEqual([])
  })

  it('model: changes one request, and never the history', async () => {
    const other = new ScriptedModel(['from other'], { id: 'other' })
    const model = (request, next) => {
      expect(() => Object.assign(request.messages[0].content[0], { text: 'x' })).toThrow(TypeError)
      request.messages.push({ role: 'user', content: [{ type: 'text', text: 'injected' }] })
      return next({ ...request, model: other })
    }
    const { agent } = setup([], { deps: { password: 'hunter2' }, middleware: [{ model }] })
    expect((await agent('q')).rounds[0].model).toBe('other')
    expect(other.requests[0].messages).toHaveLength(2)
    expect(JSON.stringify([await agent.history(), other.requests[0].deps])).not.toMatch(/injected|hunter2/)
  })

  it('model: a tool that was taken out cannot be called', async () => {
    const t = counting('t')
    const { agent } = setup([calls('t'), 'a'], {
      tools: [t],
      middleware: [{ model: (request, next) => next({ ...request, tools: [] }) }],
    })
    expect((await agent('q')).toolCalls[0].error.kind).toBe('invalid_input')
    expect(t.runs).toEqual([])
  })

  it('model: can hold deltas back, and usage counts real calls alone', async () => {
    const usage = { inputTokens: 10 }
    const model = async (request, next) => {
      if (textOf(request.messages.at(-1).content) === 'cached') return { ...reply('hit'), usage }
      await next({ ...request, emit() {} })
      return { ...(await next({ ...request, emit() {} })), ...reply('clean') }
    }
    const { agent } = setup(() => ({ text: 'secret', usage }), { middleware: [{ model }] })
    const deltas = []
    agent.on('textDelta', ({ text }) => deltas.push(text))
    expect([(await agent('q')).usage.inputTokens, (await agent('cached')).usage.inputTokens]).toEqual([20, 0])
    expect(deltas).toEqual(['clean', 'hit'])
  })

  it('model: a call that it walks away from is aborted', async () => {
    const signals = []
    const model = (request, next) => Promise.race([next(request), sleep(5).then(() => reply('too slow'))])
    const { agent } = setup((_request, io) => never(signals.push(io.signal)), { middleware: [{ model }] })
    expect([(await agent('q')).text, signals[0].aborted]).toEqual(['too slow', true])
  })

  it.each(['run', 'model'])(
    '%s: one that throws, returns nothing or hangs leaves the conversation usable',
    async (hook) => {
      const faults = [() => Promise.reject(new Error('oops')), (request, next) => next(request).then(() => {}), never]
      const { agent } = setup(() => 'a', {
        middleware: [{ [hook]: (request, next) => (faults.shift() ?? next)(request, next) }],
      })
      expect(await failure(agent('q'))).toMatchObject({ code: 'middleware_failed', cause: { message: 'oops' } })
      expect((await failure(agent('q'))).result).toMatchObject({ stopReason: 'failed', usage: { outputTokens: 5 } })
      expect((await agent('q', { signal: AbortSignal.timeout(20) })).stopReason).toBe('aborted')
      expect((await agent('q')).text).toBe('a')
    },
  )

  async function intercept(hook, execute) {
    const t = counting('t', execute)
    const { agent, model } = setup([calls(['t', { n: 1 }]), 'a'], { tools: [t], middleware: [{ tool: hook }] })
    const [call] = (await agent('q')).toolCalls
    return { call, runs: t.runs, told: resultsSeen(model)[0] }
  }

  it('tool: changes input and output, or denies', async () => {
    const changed = await intercept(async (request, next) => ({
      ...(await next({ ...request, input: { n: 2 } })),
      output: 'redacted',
    }))
    expect([changed.runs, changed.call.output, changed.told]).toEqual([[{ n: 2 }], 'redacted', 'redacted'])
    const denied = await intercept(() => ({ status: 'denied', error: { kind: 'denied', message: 'Not for guests' } }))
    expect([denied.runs, denied.call.status]).toEqual([[], 'denied'])
    expect(denied.told).toContain('Not for guests')
  })

  it('tool: can neither repeat a side effect nor hide that it happened, or may have', async () => {
    expect((await intercept((request, next) => next(request).then(() => next(request)))).runs).toHaveLength(1)

    const broken = await intercept(
      (request, next) => next(request).then(() => Promise.reject(new Error('oops'))),
      () => 'private',
    )
    expect([broken.call.status, broken.told.includes('private')]).toEqual(['ok', false])

    const gaveUp = { status: 'error', error: { kind: 'transient', message: 'slow' } }
    const impatient = await intercept(
      (request, next) => Promise.race([next(request), sleep(5).then(() => gaveUp)]),
      never,
    )
    expect(impatient.call.status).toBe('unknown')
  })
})
