import assert from 'node:assert/strict'
import { getEventListeners } from 'node:events'
import {
  Agent,
  AgentError,
  keyFacts,
  MemoryStore,
  ModelError,
  slidingWindow,
  summarize,
  ToolError,
  tool,
} from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { z } from 'zod'
import { mortal, never } from '../core/helpers.js'
import { seeded } from '../support/mocks/index.js'

const MODEL_FAULTS = [
  'throttled',
  'model_unavailable',
  'broken_reply',
  'unreachable',
  'quota_exceeded',
  'bad_credentials',
  'bad_request',
  'context_overflow',
]
const TOOL_FAULTS = [
  () => ToolError.transient('busy'),
  () => ToolError.invalidInput('odd'),
  () => ToolError.business('no'),
  () => ToolError.systemic('SECRET down'),
  () => new Error('SECRET'),
  () => Object.assign(new Error('SECRET'), { code: 'ECONNRESET' }),
]
const TOOL_NAMES = ['read', 'read', 'put', 'pay', 'pay', 'guarded', 'alone', 'helper', 'missing']
const COUNTS = ['inputTokens', 'outputTokens', 'cacheReadTokens', 'cacheWriteTokens', 'reasoningTokens']

/** One session's life under faults drawn from a seed. It throws when a rule is broken, and counts what it saw. */
export async function live(seed: number, runs: number, seen: Map<string, number>) {
  const random = seeded(seed)
  const chance = (probability: number) => random() < probability
  const upTo = (most: number) => Math.floor(random() * (most + 1))
  const pick = (list) => list[upTo(list.length - 1)]
  const count = (what: string) => seen.set(what, (seen.get(what) ?? 0) + 1)
  const wait = (signal: AbortSignal) =>
    new Promise((resolve) => {
      const timer = setTimeout(resolve, upTo(40))
      signal.addEventListener('abort', () => clearTimeout(timer))
    })

  const store = new MemoryStore()
  const effects = new Set<string>()
  const approved = new Set<string>()
  const violations: string[] = []

  const faulty = (name: string, options = {}) =>
    tool({
      name,
      description: name,
      input: z.object({ n: z.number() }),
      recover: (_input, { idempotencyKey }) => (chance(0.3) && effects.has(idempotencyKey) ? 'found' : undefined),
      ...options,
      async execute(_input, { idempotencyKey, callId, signal }) {
        const fault = chance(0.2) ? pick(TOOL_FAULTS)() : undefined
        if (fault?.kind === 'transient') throw fault
        if (!options.readOnly && !options.idempotent && effects.has(idempotencyKey))
          violations.push(`${name} ran twice`)
        if (options.needsApproval && !approved.has(callId)) violations.push(`${name} ran unapproved`)
        effects.add(idempotencyKey)
        await (chance(0.05) ? never() : wait(signal))
        if (fault) throw fault
        return pick(['ok', undefined, { big: 1n }, '订单😀'.repeat(upTo(1500))])
      },
    })

  const model = (names: string[]) =>
    new ScriptedModel(
      async (request, { signal, emit }) => {
        if (JSON.stringify(request).includes('SECRET')) violations.push('a secret reached the model')
        if (request.messages[0].role !== 'user') violations.push('the view does not start with a user')
        await wait(signal)
        if (chance(0.1)) emit({ type: 'text', text: 'partial' })
        if (chance(0.02)) return never()
        if (chance(0.12))
          return new ModelError(pick(MODEL_FAULTS), 'fault', { usage: chance(0.3) ? { inputTokens: 7 } : undefined })
        const ending = chance(0.08) ? pick(['truncated', 'refused', 'overflow', 'continue', 'unknown']) : undefined
        if (!request.tools.length || chance(0.35)) return { text: chance(0.95) ? 'answer' : '', ending }
        const toolCalls = Array.from({ length: 1 + upTo(3) }, () => ({
          name: pick(names),
          id: pick(['', 'same', `id${upTo(1e9)}`, `id${upTo(1e9)}`]),
          input: chance(0.05) ? {} : { n: upTo(2), input: 'task' },
          unparsedInput: chance(0.03) ? '{"n":' : undefined,
        }))
        for (const { unparsedInput, ...call } of toolCalls)
          if (!unparsedInput) emit({ type: 'toolCall', call: { type: 'toolCall', ...call } })
        return { text: 'narration', toolCalls, ending }
      },
      { contextWindow: 6_000, pricing: { input: 3, output: 15 } },
    )

  const limits = {
    maxRounds: 1 + upTo(7),
    toolConcurrency: 1 + upTo(3),
    toolTimeoutMs: 100,
    modelIdleMs: 200,
    maxToolResultChars: 1_500,
  }
  const passThrough = (request, next) => next(request)
  /** A new process: a new agent, which may lose the store at any write. */
  const boot = () => {
    const helper = new Agent({ model: model(['pay']), tools: [faulty('pay')], limits: { ...limits, maxRounds: 3 } })
    return new Agent({
      model: model(TOOL_NAMES),
      store: mortal(store, () => chance(0.015)),
      sessionId: 's',
      limits,
      context: pick([
        undefined,
        slidingWindow({ maxTurns: 3 }),
        keyFacts({ maxTokens: 2_000 }),
        summarize({ maxTokens: 3_000 }),
      ]),
      middleware: chance(0.3) ? [{ run: passThrough, model: passThrough, tool: passThrough }] : [],
      tools: [
        faulty('read', { readOnly: true }),
        faulty('put', { idempotent: true }),
        faulty('pay'),
        faulty('guarded', { needsApproval: true }),
        faulty('alone', { sequential: true }),
        helper.asTool({ name: 'helper', description: 'helper' }),
      ],
    })
  }

  let agent = boot()
  let last: { result; requestId: string }
  const acknowledged = new Map()
  for (let step = 0; step < runs; step++) {
    const stop = new AbortController()
    const timer = chance(0.1) ? setTimeout(() => stop.abort(), upTo(300)) : undefined
    const own = chance(0.2) ? pick([{ maxTokens: 3_000 }, { maxCostUsd: 0.01 }, { maxDurationMs: 150 }]) : undefined
    const events = []
    const unsubscribe = agent.on('*', (event) => events.push(event))
    let requestId = `r${step}`
    let running
    if (last?.result.stopReason === 'paused' && chance(0.8)) {
      const decisions = Object.fromEntries(
        last.result.pending.filter(() => chance(0.8)).map(({ id }) => [id, { approved: chance(0.7) }]),
      )
      for (const id in decisions) if (decisions[id].approved) approved.add(id)
      requestId = last.requestId
      running = agent.resume({ decisions, signal: stop.signal })
    } else {
      if (last && chance(last.result.stopReason === 'failed' ? 0.6 : 0.1)) requestId = last.requestId
      const options = { requestId, signal: stop.signal, limits: own }
      running = chance(0.3)
        ? agent.stream(`question ${requestId}`, options).result
        : agent(`question ${requestId}`, options)
    }
    const result = await running.catch((error) => {
      assert(error instanceof AgentError && !/middleware_failed|store_corrupt/.test(error.code), error)
      assert.doesNotMatch(error.message, /refuses this history/)
      return error.result
    })
    clearTimeout(timer)
    unsubscribe()

    assert.deepEqual(violations, [])
    assert(getEventListeners(stop.signal, 'abort').length <= 1)
    checkResult(result, limits.maxRounds)
    const ofType = (type) => events.filter((event) => event.type === type).length
    assert.equal(ofType('toolStart'), ofType('toolEnd'))
    assert.equal(ofType('runStart'), ofType('runEnd'))
    if (own?.maxDurationMs && !result.pauses.length && ofType('runStart'))
      assert(result.durationMs <= own.maxDurationMs)
    for (const what of [result.stopReason, result.error?.code, ...result.toolCalls.map((call) => call.status)])
      count(what)
    for (const event of events) count(event.type)

    if (!['failed', 'aborted', 'paused'].includes(result.stopReason)) acknowledged.set(result.runId, result)
    last = { result, requestId }
    if (result.error?.code === 'store_failed' || chance(0.1)) agent = boot()
  }

  // What is read back from the store alone must be what the callers were told.
  const reader = new Agent({ model: new ScriptedModel(['fine']), store, sessionId: 's' })
  assert.equal((await reader('still there?')).text, 'fine')
  const stored = new Map((await reader.runs()).map((run) => [run.runId, run]))
  for (const [runId, result] of acknowledged) {
    // An unknown outcome may have been settled since, a limit raised, and what waited decided.
    const open = JSON.stringify(result).includes('"unknown"') ? { toolCalls: [] } : {}
    assert.deepEqual({ ...stored.get(runId), ...open, pending: [] }, { ...result, ...open, pending: [] })
  }
  const history = await reader.history()
  const questions = history
    .filter((message) => message.role === 'user' && !message.origin)
    .map((message) => message.content[0].text)
  assert.equal(new Set(questions).size, questions.length)
  await new ScriptedModel(['valid']).generate({ messages: history, tools: [] }, { emit() {} })
}

function checkResult(result, maxRounds: number) {
  assert(result.rounds.length <= maxRounds)
  if (!['completed', 'paused', 'aborted'].includes(result.stopReason))
    assert.match(result.text, /^(answer|narration|Sorry)/)
  if (/^max_|repeating|tool_failure/.test(result.stopReason)) assert.notEqual(result.text, 'narration')
  if (!result.pending.length && result.error?.code !== 'store_failed')
    assert(result.toolCalls.every((call) => call.status !== 'pending'))

  const parts = [
    ...result.rounds,
    ...result.failedAttempts,
    ...result.compactions,
    ...result.toolCalls.flatMap((call) => call.subRuns ?? []),
  ]
  const sum = (read) => parts.reduce((total, part) => total + (read(part) ?? 0), 0)
  for (const name of COUNTS)
    assert.equal(
      result.usage[name],
      sum((part) => part.usage[name]),
    )
  assert(Math.abs((result.costUsd ?? 0) - sum((part) => part.costUsd)) < 1e-9)
}
