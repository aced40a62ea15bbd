import { ToolError, tool } from 'loopwright'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import { calls, counting, never, record, resultsSeen, setup, sleep } from './helpers.js'

const throwing = (error) => () => {
  throw error
}

/** One call to one tool, then an answer, then a second turn to show that the conversation is sound. */
async function callOnce(execute, options = {}, agentOptions = {}) {
  const t = counting('t', execute, options)
  const { agent, model } = setup([calls('t'), 'a', 'b'], { tools: [t], ...agentOptions })
  const events = record(agent)
  const result = await agent('q')
  expect((await agent('next')).stopReason).toBe('completed')
  return { result, call: result.toolCalls[0], told: resultsSeen(model)[0], runs: t.runs.length, events, model }
}

describe('failure classes', () => {
  it('transient: retried twice under one idempotency key, then told', async () => {
    const keys = new Set()
    const { call, told, runs, events } = await callOnce((_input, { idempotencyKey }) => {
      keys.add(idempotencyKey)
      throw ToolError.transient('busy')
    })
    expect(call).toMatchObject({ status: 'error', error: { kind: 'transient', message: 'busy' }, attempts: 3 })
    expect([runs, keys.size, events.filter((event) => event.type === 'toolRetry').length]).toEqual([3, 1, 2])
    expect(told).toContain('busy')
  })

  const reset = Object.assign(new Error('postgres://user:hunter2@db'), { code: 'ECONNRESET' })
  const http = (status) => Object.assign(new Error('hunter2'), { response: { status } })
  it.each([
    [reset, 'transient', 'unknown'],
    [new TypeError('fetch failed', { cause: reset }), 'transient', 'unknown'],
    [http(502), 'transient', 'unknown'],
    [http(504), 'transient', 'unknown'],
    [http(429), 'transient', 'unexpected'],
    [http(500), 'transient', 'unknown'],
    [http(503), 'transient', 'unknown'],
    [http(524), 'transient', 'unknown'],
    [http(404), 'unexpected', 'unexpected'],
  ])('%s is %s for a safe tool and %s for any other', async (error, safeKind, unsafeKind) => {
    const safe = await callOnce(throwing(error), { idempotent: true, retries: 1 })
    const unsafe = await callOnce(throwing(error))
    expect([safe.call.error.kind, safe.runs]).toEqual([safeKind, safeKind === 'transient' ? 2 : 1])
    expect([unsafe.call.error.kind, unsafe.runs]).toEqual([unsafeKind, 1])
    expect(JSON.stringify([safe.model.requests, unsafe.model.requests])).not.toContain('hunter2')
  })

  it('invalid_input: not retried, and told', async () => {
    const { call, told, runs } = await callOnce(throwing(ToolError.invalidInput('n must be odd')), { readOnly: true })
    expect([call.error.kind, runs]).toEqual(['invalid_input', 1])
    expect(told).toContain('n must be odd')
  })

  it('business: an ok result that skips toModel', async () => {
    const { call, told } = await callOnce(throwing(ToolError.business('Too late')), {
      toModel: (order) => order.id.trim(),
    })
    expect(call).toMatchObject({ status: 'ok', output: 'Too late' })
    expect(told).toBe('Too late')
  })

  it('systemic: stops with the fallback reply and an alert', async () => {
    const { result, events, told } = await callOnce(
      throwing(ToolError.systemic('key hunter2 revoked')),
      {},
      { fallbackReply: 'Sorry' },
    )
    expect(result).toMatchObject({ stopReason: 'tool_failure', text: 'Sorry', error: { code: 'tool_failure' } })
    expect(events.filter((event) => event.type === 'alert')).toMatchObject([{ call: { name: 't' } }])
    expect(told).not.toContain('hunter2')
  })

  it('systemic: calls that have not started are cancelled', async () => {
    const later = counting('later')
    const tools = [counting('t', throwing(ToolError.systemic('down'))), later]
    const result = await setup([calls('t', 'later')], { tools, limits: { toolConcurrency: 1 } }).agent('q')
    expect([result.toolCalls[1].status, later.runs.length]).toEqual(['cancelled', 0])
  })

  it('systemic: one tool failing in 3 rounds running, unless it works in between', async () => {
    const t = counting('t', ({ n }) => (n === 3 ? 'ok' : Promise.reject(new Error('boom'))))
    let n = 0
    const result = await setup(() => calls(['t', { n: ++n }]), { tools: [t] }).agent('q')
    expect([result.stopReason, result.rounds.length]).toEqual(['tool_failure', 6])
  })

  it('systemic: a server error in 3 rounds running, also when each outcome is unknown', async () => {
    const t = counting('t', throwing(Object.assign(new Error('down'), { status: 503 })))
    let n = 0
    const { agent } = setup(() => calls(['t', { n: ++n }]), { tools: [t] })
    const events = record(agent)
    const { stopReason, toolCalls } = await agent('q')
    expect([stopReason, toolCalls.map(({ status }) => status)]).toEqual(['tool_failure', Array(3).fill('unknown')])
    expect(events.filter(({ type }) => type === 'alert')).toHaveLength(1)
  })

  it.each([new Error('password hunter2'), 'password hunter2', { password: 'hunter2' }])(
    'unexpected: the record has %j and the model does not',
    async (thrown) => {
      const { call, model, result } = await callOnce(throwing(thrown))
      expect(call.error).toEqual({ kind: 'unexpected', message: expect.stringContaining('hunter2') })
      expect(call.error.cause).toBe(thrown)
      expect(JSON.stringify([model.requests, result.messages])).not.toContain('hunter2')
    },
  )

  it('answers an unknown tool and unparsable or cut-off arguments without running anything', async () => {
    const t = counting('t')
    const { agent, model } = setup(
      [
        { toolCalls: [{ name: 'no.such' }, { name: 't', unparsedInput: '{"n":' }] },
        { ...calls('t'), ending: 'truncated' },
        'a',
      ],
      { tools: [t] },
    )
    const result = await agent('q')
    expect(result.toolCalls.map((call) => call.error.kind)).toEqual(Array(3).fill('invalid_input'))
    expect(result.toolCalls[1].input).toBe('{"n":')
    expect(resultsSeen(model)).toEqual(
      [/The tools are: t/, /not valid JSON.*\{"n":/, /cut off/].map((pattern) => expect.stringMatching(pattern)),
    )
    expect(t.runs).toEqual([])
  })
})

describe('a tool that hangs', () => {
  it('times out and is retried if it is safe', async () => {
    const signals = []
    const { call } = await callOnce((_input, { signal }) => never(signals.push(signal)), {
      readOnly: true,
      timeoutMs: 5,
      retries: 1,
    })
    expect(call).toMatchObject({ status: 'error', error: { kind: 'transient' }, attempts: 2 })
    expect(signals.map((signal) => signal.aborted)).toEqual([true, true])
  })

  it('is unknown if it has side effects, and an identical call is refused for the rest of the run', async () => {
    let runs = 0
    const refund = tool({
      name: 'refund',
      description: 'd',
      input: z.object({ id: z.string(), notify: z.boolean().default(true) }),
      execute: ({ id }) => (++runs === 1 ? never() : id),
    })
    const { agent, model } = setup(
      [
        calls(['refund', { id: 'a' }], ['refund', { id: 'a' }]),
        calls(['refund', { notify: true, id: 'a' }], ['refund', { id: 'b' }]),
        'a',
      ],
      { tools: [refund], limits: { toolTimeoutMs: 5, toolConcurrency: 1 } },
    )
    const result = await agent('q')
    expect(result.toolCalls.map((call) => call.status)).toEqual(['unknown', 'denied', 'denied', 'ok'])
    expect(resultsSeen(model)[0]).toContain('unknown')
    expect(runs).toBe(2)
  })

  it.each([
    [() => 'found', 'ok'],
    [() => undefined, 'unknown'],
    [throwing(new Error('down')), 'unknown'],
    [never, 'unknown'],
  ])('has its outcome looked up by recover (%#)', async (recover, status) => {
    const { call, runs } = await callOnce(never, { timeoutMs: 5, recover })
    expect([call.status, runs]).toEqual([status, 1])
  })

  it('cannot hold up an abort: real results stay, and each other call says what is known', async () => {
    const stop = new AbortController()
    const polite = (_input, { signal }) =>
      new Promise((resolve) => signal.addEventListener('abort', () => resolve('aborted')))
    const tools = [
      counting('fast'),
      counting('read', polite, { readOnly: true }),
      counting('write', never),
      counting('last', undefined, { sequential: true }),
    ]
    const { agent } = setup([calls('fast', 'read', 'write', 'last'), 'next'], { tools })
    agent.on('toolEnd', () => setTimeout(() => stop.abort()))
    const result = await agent('q', { signal: stop.signal })
    expect(result).toMatchObject({ stopReason: 'aborted', text: '' })
    expect(result.toolCalls.map((call) => call.status)).toEqual(['ok', 'cancelled', 'unknown', 'cancelled'])
    expect((await agent('q')).text).toBe('next')
  })
})

describe('many calls', () => {
  it('run 8 at a time, all 200 of them, with results in call order', async () => {
    let [running, most] = [0, 0]
    const t = counting('t', async ({ n }) => {
      most = Math.max(most, ++running)
      await sleep(n % 3)
      running--
      if (n === 7) throw new Error('one fails')
      return n
    })
    const numbers = Array.from({ length: 200 }, (_, n) => n)
    const { agent, model } = setup([calls(...numbers.map((n) => ['t', { n }])), 'a'], { tools: [t] })
    const result = await agent('q')
    expect(most).toBe(8)
    expect(resultsSeen(model).filter((_, n) => n !== 7)).toEqual(numbers.filter((n) => n !== 7).map(String))
    expect(result.toolCalls.at(-1).queuedMs).toBeGreaterThan(0)
  })

  it('all run under ids and keys of their own, whatever ids the provider gives', async () => {
    const t = counting('t', (_input, { idempotencyKey }) => idempotencyKey, { repeatable: true })
    const same = (id) => ({
      toolCalls: [
        { id, name: 't' },
        { id, name: 't' },
      ],
    })
    const { agent } = setup([same('x'), same(''), 'a', same('x'), 'b'], { tools: [t] })
    const all = [...(await agent('q')).toolCalls, ...(await agent('q')).toolCalls]
    expect([new Set(all.map((call) => call.id)).size, new Set(all.map((call) => call.output)).size]).toEqual([6, 6])
  })

  it('run a sequential tool alone and in its place', async () => {
    const log = []
    const step = (name, options) =>
      counting(name, () => sleep(log.push(`+${name}`)).then(() => log.push(`-${name}`)), options)
    const tools = [step('a'), step('b'), step('s', { sequential: true }), step('c')]
    await setup([calls('a', 'b', 's', 'c'), 'x'], { tools }).agent('q')
    expect(log.join(' ')).toBe('+a +b -a -b +s -s +c -c')
  })
})

describe('results', () => {
  const circular = { name: 'a' }
  circular.self = circular
  const shared = { n: 1 }
  it.each([
    [{ big: 10n ** 20n }, { big: '100000000000000000000' }],
    [new Map([['a', new Set([1])]]), { a: [1] }],
    [new Map([[shared, 1]]), [[{ n: 1 }, 1]]],
    [
      [new Date(0), Number.NaN, undefined],
      ['1970-01-01T00:00:00.000Z', 'NaN', null],
    ],
    [{ bytes: Buffer.from('abc') }, { bytes: 'YWJj' }],
    [circular, { name: 'a', self: '[Circular]' }],
    [
      [shared, shared],
      [{ n: 1 }, { n: 1 }],
    ],
    [JSON.parse('{"__proto__":{"a":1}}'), JSON.parse('{"__proto__":{"a":1}}')],
    [
      { bad: { toJSON: throwing(new Error('no')) }, n: 1 },
      { bad: '[Unreadable]', n: 1 },
    ],
    [[{ type: 'image', url: 'https://example.com/a.png' }], [{ type: 'image', url: 'https://example.com/a.png' }]],
    [null, null],
  ])('are made JSON (%#)', async (output, json) => {
    const { call, told } = await callOnce(() => output)
    expect([call.status, JSON.stringify(call.output), told]).toEqual(['ok', JSON.stringify(json), JSON.stringify(json)])
  })

  it.each([undefined, '', ' '])('are never blank to the model: %j', async (output) => {
    const { call, told } = await callOnce(() => output)
    expect([call.status, call.output]).toEqual(['ok', output])
    expect(told).toContain('succeeded')
  })

  it('of 5 MB reach the model as a marked excerpt with whole characters, and the record whole', async () => {
    const output = '😀'.repeat(2_500_000)
    const { call, told } = await callOnce(() => output)
    expect(call.output === output).toBe(true)
    expect(told.length).toBeLessThanOrEqual(32_000)
    expect(told.length).toBeGreaterThan(31_000)
    expect(told).toContain('truncated')
    expect(told.isWellFormed()).toBe(true)
  })

  it('are kept up to 16 MB, even one that never ends', async () => {
    let bomb = ['x'.repeat(1000)]
    for (let level = 0; level < 60; level++) bomb = [bomb, bomb]
    const { call } = await callOnce(() => bomb)
    expect(call.status).toBe('ok')
    expect(call.output.length).toBeLessThanOrEqual(16 * 1024 * 1024)
  })

  it('go through toModel for the model alone, and stay ok and private if it throws', async () => {
    const shown = await callOnce(() => ({ rows: [1, 2] }), { toModel: ({ rows }) => `${rows.length} rows` })
    expect([shown.told, shown.call.output]).toEqual(['2 rows', { rows: [1, 2] }])
    const broken = await callOnce(() => 'private', { toModel: throwing(new Error('oops')) })
    expect(broken.call).toMatchObject({ status: 'ok', output: 'private' })
    expect(broken.told).not.toContain('private')
  })

  it('can be images', async () => {
    const { result } = await callOnce(() => [
      { type: 'text', text: 'Chart' },
      { type: 'image', data: Buffer.from('abc'), mediaType: 'image/png' },
    ])
    expect(result.messages[2].content).toEqual([
      { type: 'text', text: 'Chart' },
      { type: 'image', data: 'YWJj', mediaType: 'image/png' },
    ])
  })
})
