import { trace } from '@opentelemetry/api'
import { BasicTracerProvider } from '@opentelemetry/sdk-trace-base'
import { Agent, ModelError, ToolError } from 'loopwright'
import { otel } from 'loopwright/otel'
import { ScriptedModel } from 'loopwright/testing'
import { afterAll, beforeAll, describe, expect, it, vi } from 'vitest'
import { z } from 'zod'
import { approve, calls, counting, never, record } from './helpers.js'

beforeAll(() => void trace.setGlobalTracerProvider(new BasicTracerProvider()))
afterAll(() => trace.disable())

const fails = (error) => () => Promise.reject(error)
const failure = (code) => new ModelError(code, `It is ${code}.`)
const long = (n) => calls(['long', { n }])

/** Each scenario has the model's replies, and what the user does if that is more than one turn. */
const SCENARIOS = {
  'tools that succeed and fail': [[calls('ok', 'plain', 'invalid', 'cut', 'busy', 'missing', 'slow'), 'Done.']],
  'a systemic failure': [[calls('systemic', 'ok')]],
  'an approval, an answer and a turn in between': [
    [calls('guarded', 'ask'), 'Waiting.', 'Done.'],
    async (turn, session) => {
      const [approval, question] = (await turn('Go.')).pending
      await turn('Any news?')
      return session.resume({ ...approve(approval), answers: { [question.id]: 'Blue' } })
    },
  ],
  'a sub-agent': [[calls(['helper', { input: 'Help.' }]), calls('ok'), 'Helped.', 'Done.']],
  'model retries': [[failure('throttled'), failure('broken_reply'), { text: ['Do', 'ne.'], reasoning: 'Hm.' }]],
  'a model that stays down': [[failure('quota_exceeded')]],
  'a refused request and the next turn': [
    [calls('ok'), ...Array(3).fill(failure('bad_request')), 'Done.', 'Done.'],
    (turn) => turn('Go.').then(() => turn('Again.')),
  ],
  'compaction and an overflow': [[...[1, 2, 3, 4, 5].map(long), failure('context_overflow'), 'Done.']],
  'input that is too long': [['Done.'], (turn) => turn('word '.repeat(20_000)).then(() => turn('Short.'))],
  'a limit': [[calls('ok'), calls('ok')], (turn) => turn('Go.', { limits: { maxRounds: 2 } })],
  'typed output': [['No JSON.', '{"n":1}'], (turn) => turn('Go.', { output: z.object({ n: z.number() }) })],
  'a stop during a tool': [
    [calls('hangs')],
    (turn, session) => {
      session.on('toolStart', () => setTimeout(() => session.stop(), 10))
      return turn('Go.')
    },
  ],
}

/** All that the model, the caller and a listener get, on a simulated clock and with repeatable ids. */
async function observe([replies, act = (turn) => turn('Go.')], middleware) {
  const model = new ScriptedModel(replies, { contextWindow: 8_000, pricing: { input: 1, output: 2 } })
  const tools = [
    counting('ok'),
    counting('plain', fails(new Error('SECRET'))),
    counting('invalid', fails(ToolError.invalidInput('Odd.'))),
    counting('cut', fails(Object.assign(new Error('SECRET'), { status: 500 })), { recover: () => 'found' }),
    counting('busy', fails(ToolError.transient('Busy.'))),
    counting('systemic', fails(ToolError.systemic('Down.'))),
    counting('slow', never, { timeoutMs: 50 }),
    counting('hangs', never),
    counting('guarded', undefined, { needsApproval: true }),
    counting('ask', undefined, { answer: z.string() }),
    counting('long', ({ n }) => `page ${n} `.repeat(700), { readOnly: true }),
  ]
  const helper = new Agent({ name: 'helper', model, tools, middleware }).asTool({ name: 'helper', description: 'x' })
  await helper.validate({})
  // Calls that run together may end in any order.
  const limits = { toolConcurrency: 1 }
  const session = new Agent({ name: 'lead', model, tools: [...tools, helper], middleware, limits }).session('s')
  const events = record(session)
  const results = []
  const turn = async (...args) => {
    results.push(await session(...args).catch(({ code, message, result }) => ({ code, message, result })))
    return results.at(-1)
  }

  let ids = 0
  vi.spyOn(crypto, 'randomUUID').mockImplementation(() => `0-0-0-0-${++ids}`)
  vi.spyOn(Math, 'random').mockReturnValue(0.5)
  vi.useFakeTimers({ now: 0, toFake: ['setTimeout', 'clearTimeout', 'Date'] })
  try {
    const acting = act(turn, session)
    await vi.runAllTimersAsync()
    results.push(await acting)
  } finally {
    vi.useRealTimers()
    vi.restoreAllMocks()
  }
  return JSON.parse(JSON.stringify({ requests: model.requests, results, events }))
}

const passThrough = (request, next) => next(request)
const hooks = { run: passThrough, model: passThrough, tool: passThrough }
const ALL = Object.keys(SCENARIOS)

describe.each([
  // Unless it is passive, it might make room for a long input, which is therefore not refused beforehand.
  ['a pass-through middleware', () => hooks, ALL.filter((name) => name !== 'input that is too long')],
  ['a passive middleware', () => ({ ...hooks, passive: true }), ALL],
  ['otel()', () => otel(), ALL],
])('%s changes no request, result or event', (_, make, names) => {
  it.each(names)('with %s', async (name) => {
    expect(await observe(SCENARIOS[name], [make()])).toEqual(await observe(SCENARIOS[name], []))
  })
})
