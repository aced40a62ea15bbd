import { Agent, checkModel, FallbackModel, MemoryStore, ModelError, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, it } from 'vitest'
import { calls, counting, crashedCopy, failure, never, record, setup, sleep } from './helpers.js'

function forever(reply = {}) {
  let n = 0
  return () => ({ text: 'Let me check.', ...calls(['t', { n: ++n }]), ...reply })
}

describe('limits', () => {
  it('stop a model that calls a tool forever at 20 rounds, with the fallback reply', async () => {
    const t = counting('t')
    const { agent, model } = setup(forever(), { tools: [t], fallbackReply: 'Sorry' })
    const result = await agent('q')
    expect(result).toMatchObject({ stopReason: 'max_rounds', text: 'Sorry' })
    expect([result.rounds.length, t.runs.length, result.toolCalls.at(-1).status]).toEqual([20, 19, 'cancelled'])
    expect(model.requests.map((request) => request.toolChoice).indexOf('none')).toBe(19)
    expect((await agent('q', { limits: { maxRounds: 2 } })).rounds).toHaveLength(2)
  })

  it('keep the answer that the last round gives', async () => {
    const { agent, model } = setup([calls('t'), 'What I have'], { tools: [counting('t')], limits: { maxRounds: 2 } })
    expect(await agent('q')).toMatchObject({ stopReason: 'max_rounds', text: 'What I have' })
    expect(textOf(model.requests[1].messages.at(-1).content)).toContain('Answer the user now')
    expect((await setup(['a'], { limits: { maxRounds: 1 } }).agent('q')).stopReason).toBe('completed')
  })

  it.each([
    [{ maxTokens: 250 }, 'max_tokens'],
    [{ maxCostUsd: 0.25 }, 'max_cost'],
  ])('stop at %j, before the next tool', async (limits, stopReason) => {
    const t = counting('t')
    const usage = { inputTokens: 90, outputTokens: 10 }
    const { agent } = setup(forever({ usage }), { tools: [t], limits }, { pricing: { input: 1000, output: 1000 } })
    const result = await agent('q')
    expect([result.stopReason, result.rounds.length, t.runs.length]).toEqual([stopReason, 3, 2])
    expect(result.text).not.toContain('Let me check')
  })

  it('hold when the provider reports no usage, and count failed attempts', async () => {
    const silent = setup(forever({ usage: {} }), { tools: [counting('t')], limits: { maxTokens: 300 } })
    expect((await silent.agent('q')).stopReason).toBe('max_tokens')
    const billed = new ModelError('broken_reply', 'cut', { usage: { inputTokens: 100 } })
    const result = await setup(() => billed, { limits: { maxTokens: 150 } }).agent('q')
    expect([result.stopReason, result.usage.inputTokens]).toEqual(['max_tokens', 200])
  })

  it('stop a hung model or tool at maxDurationMs', async () => {
    const limits = { maxDurationMs: 100 }
    expect((await setup(never, { limits }).agent('q')).stopReason).toBe('max_duration')
    const result = await setup([calls('t')], { limits, tools: [counting('t', never)] }).agent('q')
    expect(result.stopReason).toBe('max_duration')
  })

  it('warn after 3 identical rounds and stop after one more', async () => {
    const { agent, model } = setup(() => calls('t'), { tools: [counting('t', () => 'x'.repeat(40_000))] })
    const result = await agent('q')
    expect([result.stopReason, result.rounds.length]).toEqual(['repeating', 4])
    expect(model.requests.map((request) => request.messages.at(-1).origin)).toEqual([
      undefined,
      undefined,
      undefined,
      'loop',
    ])
  })

  it('notice a short cycle, and leave changing results and repeatable tools alone', async () => {
    let n = 0
    const cycle = await setup(() => calls(['t', { n: n++ % 2 }]), { tools: [counting('t')] }).agent('q')
    expect([cycle.stopReason, cycle.rounds.length]).toEqual(['repeating', 7])
    for (const t of [counting('t', () => n++, { readOnly: true }), counting('t', undefined, { repeatable: true })]) {
      expect((await setup(() => calls('t'), { tools: [t] }).agent('q')).stopReason).toBe('max_rounds')
    }
  })
})

describe('endings of a reply', () => {
  it.each([
    [{ text: 'Half an', ending: 'truncated' }, 'truncated', 'Half an'],
    [{ text: 'I cannot', ending: 'refused' }, 'refused', 'I cannot'],
    [{ ending: 'refused', ...calls('t') }, 'refused', 'Sorry'],
    [{ reasoning: 'hm', ending: 'truncated' }, 'truncated', 'Sorry'],
    [{ text: 'Searching', ending: 'continue' }, 'completed', 'Searchingnext'],
    [{ text: 'Odd', ending: 'unknown' }, 'completed', 'Odd'],
  ])('%j gives %s', async (reply, stopReason, text) => {
    const t = counting('t')
    const { agent } = setup([reply, 'next', 'next'], { tools: [t], fallbackReply: 'Sorry' })
    expect(await agent('q')).toMatchObject({ stopReason, text })
    expect(t.runs).toEqual([])
    expect((await agent('q')).text).toBe('next')
  })
})

describe('model failures', () => {
  const outage = new ModelError('model_unavailable', 'down')

  it('are retried, obeying Retry-After, and listeners are told to discard', async () => {
    const { agent } = setup([new ModelError('throttled', 'slow', { retryAfterMs: 30 }), outage, 'a'])
    const events = record(agent)
    const result = await agent('q')
    expect([result.rounds[0].attempts, result.failedAttempts.length]).toEqual([3, 2])
    expect(events.filter((event) => event.type === 'modelRetry')).toMatchObject([
      { attempt: 1, delayMs: 30 },
      { attempt: 2 },
    ])
    expect(result.durationMs).toBeGreaterThanOrEqual(25)
  })

  it('reject after 4 attempts with all that happened, and resume goes on from there', async () => {
    const t = counting('t')
    const { agent } = setup([calls('t'), outage, outage, outage, outage, 'a'], { tools: [t] })
    const error = await failure(agent('q'))
    expect(error).toMatchObject({ code: 'model_unavailable', name: 'ModelError' })
    expect(error.result).toMatchObject({
      stopReason: 'failed',
      toolCalls: [{ status: 'ok' }],
      error: { code: 'model_unavailable' },
    })
    expect([(await agent.resume()).text, t.runs.length]).toEqual(['a', 1])
  })

  it('give each run its own result when a model throws one error object every time', async () => {
    const { agent } = setup(() => outage, { retry: { attempts: 1 } })
    const [a, b] = await Promise.all(['a', 'b'].map((id) => failure(agent.session(id)('q'))))
    expect([a.result.sessionId, b.result.sessionId]).toEqual(['a', 'b'])
  })

  it.each([
    new ModelError('bad_credentials', 'no'),
    new ModelError('quota_exceeded', 'no'),
    new ModelError('throttled', 'later', { retryAfterMs: 3_600_000 }),
    new Error('a bug'),
  ])('are not retried when that cannot help: %s', async (error) => {
    const { agent, model } = setup([error, 'next'])
    await failure(agent('q'))
    expect(model.requests).toHaveLength(1)
    expect((await agent('q')).text).toBe('next')
  })

  it('include silence, which any activity puts off', async () => {
    const signals = []
    const { agent } = setup(
      async (_request, { signal, emit }) => {
        if (signals.push(signal) === 1) return never()
        for (let beat = 0; beat < 30; beat++) emit(await sleep(10).then(() => ({ type: 'activity' })))
        return 'a'
      },
      { limits: { modelIdleMs: 250 } },
    )
    expect((await agent('q')).failedAttempts[0].error.code).toBe('broken_reply')
    expect(signals[0].aborted).toBe(true)
    expect(signals.at(-1).aborted).toBe(false)
  })

  it('are not retried once stream() has handed out text, unless afterText is set', async () => {
    const cutOnce = (retry) => {
      let tries = 0
      return setup((_request, { emit }) => (tries++ ? 'whole' : (emit({ type: 'text', text: 'ha' }) ?? outage)), {
        retry,
      }).agent
    }
    expect((await cutOnce({ baseDelayMs: 1 })('q')).text).toBe('whole')
    expect((await failure(cutOnce({}).stream('q').result)).code).toBe('model_unavailable')
    expect((await cutOnce({ baseDelayMs: 1, afterText: true }).stream('q').result).text).toBe('whole')
  })

  it('cannot hold up an abort, in a call or in a wait, and an early abort stores nothing', async () => {
    for (const script of [never, () => new ModelError('throttled', 'slow', { retryAfterMs: 50_000 })]) {
      expect((await setup(script).agent('q', { signal: AbortSignal.timeout(10) })).stopReason).toBe('aborted')
    }
    const { agent } = setup([])
    expect((await agent('q', { signal: AbortSignal.abort() })).stopReason).toBe('aborted')
    expect(await agent.history()).toEqual([])
  })

  it.each([
    ['model_unavailable', 1, 'backup'],
    ['quota_exceeded', 1, 'backup'],
    ['throttled', 4, 'backup'],
    ['bad_credentials', 1, undefined],
  ])('%s takes %i tries before a FallbackModel moves on to %s', async (code, tries, answered) => {
    const primary = new ScriptedModel(() => new ModelError(code, 'no'), {
      id: 'primary',
      pricing: { input: 9, output: 9 },
    })
    const backup = new ScriptedModel([{ text: 'a', usage: { inputTokens: 1e6 } }], {
      id: 'backup',
      pricing: { input: 2, output: 2 },
    })
    const agent = new Agent({ model: new FallbackModel([primary, backup]), retry: { baseDelayMs: 1 } })
    const result = await agent('q').catch((error) => error.result)
    expect([primary.requests.length, result.rounds[0]?.model, result.costUsd]).toEqual([tries, answered, answered && 2])
  })

  it('are explained by checkModel, which checks every candidate and does not hang', async () => {
    const denied = new ScriptedModel([new ModelError('no_access', 'Denied.', { fix: 'Ask for access.' })])
    expect(await checkModel(new ScriptedModel(['OK']))).toEqual({ ok: true, durationMs: expect.any(Number) })
    expect(await checkModel(new FallbackModel([new ScriptedModel(['OK']), denied]))).toMatchObject({
      ok: false,
      cause: 'no_access',
      fix: 'Ask for access.',
    })
    expect((await checkModel(new ScriptedModel(never), { timeoutMs: 5 })).cause).toBe('unreachable')
  })
})

it('a raised maxRounds holds after a crash right behind the resume', async () => {
  const store = new MemoryStore()
  const open = (store, replies) =>
    new Agent({ model: new ScriptedModel(replies), tools: [counting('t')], store }).session('s')
  const session = open(store, ['Not done yet.', 'Done.'])
  expect((await session('Go.', { limits: { maxRounds: 1 } })).stopReason).toBe('max_rounds')
  await session.resume({ limits: { maxRounds: 5 } })

  const resumedAt = (await store.read('s')).entries.findIndex(({ type }) => type === 'resumed')
  for (const count of [resumedAt + 1, resumedAt + 2]) {
    const restarted = open(await crashedCopy(store, 's', count), ['Done.'])
    const { stopReason, text, messages } = await restarted.resume()
    const notices = messages.filter(({ content }) => textOf(content).includes('use tools again'))
    expect([stopReason, text, notices.length]).toEqual(['completed', 'Done.', 1])
  }
})

it("resume() raises the limit that a run stopped at, also if the agent's own has been raised since", async () => {
  const store = new MemoryStore()
  const open = (maxRounds) =>
    setup(forever(), {
      tools: [counting('t', undefined, { readOnly: true })],
      store,
      limits: { maxRounds },
    }).agent.session('s')
  expect((await open(2)('Go.')).stopReason).toBe('max_rounds')
  for (const _ of ['raises it', 'is a repeat']) {
    expect((await open(4).resume({ limits: { maxRounds: 4 } })).rounds).toHaveLength(4)
  }
  expect((await store.read('s')).entries.filter(({ type }) => type === 'resumed')).toHaveLength(1)
})
