import { setTimeout as sleep } from 'node:timers/promises'
import { Agent, ModelError, slidingWindow, ToolError, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { z } from 'zod'

export const PRICING = { input: 3, output: 15, cacheRead: 0.3 }
export const NO_WAIT = { baseDelayMs: 0 }

export const viaJson = (value) => JSON.parse(JSON.stringify(value))
export const calling = (name, ...inputs) => ({
  toolCalls: (inputs.length ? inputs : [{}]).map((input) => ({ name, input })),
})

/** A read-only tool that takes anything. */
export const simple = (name, execute = (_input) => 'done' as unknown, more = {}) =>
  tool({ name, description: `The ${name} tool.`, input: z.looseObject({}), readOnly: true, execute, ...more })

export const runWith = (script, tools = [], options = {}, input = 'Hello') =>
  new Agent({ model: new ScriptedModel(script, { pricing: PRICING }), tools, retry: NO_WAIT, ...options })(input)

/** One run with every kind of step: a model retry, parallel calls, a tool retry, a sub-agent, a cut and a pause. */
export async function eventfulRun() {
  let tries = 0
  const flaky = simple('track_parcel', () => {
    if (!tries++) throw ToolError.transient('The carrier is busy.')
    return { city: '上海', history: 'scanned '.repeat(600) }
  })
  const expert = new Agent({
    name: 'policy',
    model: new ScriptedModel([calling('read_policy'), 'Refunds are allowed.'], { id: 'small', pricing: PRICING }),
    tools: [simple('read_policy', () => '三十天内可以退款')],
  })
  const agent = new Agent({
    name: 'support',
    retry: NO_WAIT,
    context: slidingWindow({ maxTokens: 1100 }),
    model: new ScriptedModel(
      [
        new ModelError('throttled', 'Slow down.'),
        { text: '我来查一下。', toolCalls: [{ name: 'query_order', input: { id: 'A1' } }, { name: 'track_parcel' }] },
        calling('ask_policy', { input: 'Can A1 be refunded?' }),
        calling('query_order', { id: 'A2', long: true }),
        calling('refund_order', { id: 'A1' }),
        '订单 A1 已退款。',
      ],
      { pricing: PRICING },
    ),
    tools: [
      simple('query_order', ({ id, long }) => sleep(20, { id, status: '已发货', note: long && 'late '.repeat(500) })),
      flaky,
      expert.asTool({ name: 'ask_policy', description: 'Asks about the refund policy.' }),
      simple('refund_order', () => 'refunded', { readOnly: false, needsApproval: true }),
    ],
  })
  const { pending } = await agent('请帮我把订单 A1 退款')
  await sleep(5)
  return agent.resume({ decisions: { [pending[0].id]: { approved: true } } })
}

/** 1,000 calls in 100 rounds, of which the one with `n` 500 fails. */
export function thousandCalls() {
  const rounds = Array.from({ length: 100 }, (_, round) =>
    calling('fetch_page', ...Array.from({ length: 10 }, (_, index) => ({ n: round * 10 + index }))),
  )
  const fetchPage = simple('fetch_page', ({ n }) => {
    if (n === 500) throw new Error('page 500 is broken')
    return `page ${n}`
  })
  return runWith([...rounds, 'Done.'], [fetchPage], { limits: { maxRounds: 200 } })
}

/** An agent whose every prompt, argument, result and error message holds the word SECRET. */
export function secretive(middleware = []) {
  const inner = new Agent({ name: 'expert', model: new ScriptedModel(['SECRET advice'], { id: 'inner' }), middleware })
  const toolCalls = [
    { name: 'find', input: { q: 'SECRET argument' } },
    { name: 'find', unparsedInput: '{"SECRET' },
    { name: 'broken' },
    { name: 'ask', input: { input: 'SECRET task' } },
  ]
  const usage = { inputTokens: 100, outputTokens: 20, cacheReadTokens: 60 }
  const script = [new ModelError('throttled', 'SECRET quoted'), { toolCalls, usage }, { text: 'SECRET answer', usage }]
  return new Agent({
    name: 'support',
    systemPrompt: 'SECRET rules',
    model: new ScriptedModel(script),
    retry: NO_WAIT,
    limits: { toolConcurrency: 2 },
    middleware,
    tools: [
      simple('find', () => sleep(1, 'SECRET result\u001b[2J')),
      simple('broken', () => Promise.reject(new Error('SECRET failure'))),
      inner.asTool({ name: 'ask', description: 'Asks the expert.' }),
    ],
  })
}
