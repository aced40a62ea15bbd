import { Agent, ModelError, slidingWindow, ToolError, tool } from 'loopwright'
import { diagnose } from 'loopwright/inspect'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { calling, runWith, simple, viaJson } from './runs.js'

const times = (count, make) => Array.from({ length: count }, (_, n) => make(n))
const throwing = (error) => () => Promise.reject(error)
const steps = (count, usage = (_n) => undefined) => [
  ...times(count, (n) => ({ ...calling('step', { n }), usage: usage(n) })),
  'Done.',
]
const typed = tool({ name: 'typed', description: 'Typed.', input: z.object({ count: z.number() }), execute: () => 1 })
const hideTools = { model: (request, next) => next({ ...request, tools: [] }) }

function polling() {
  let polls = 0
  const status = simple('status', () => (++polls < 5 ? 'running' : 'finished'), { repeatable: true })
  return runWith([...times(5, () => calling('status')), 'Done.'], [status])
}

/** Sixty rounds of reading, editing and testing, with the slips, long files and slow tests that such work has. */
async function codingRun(options = {}) {
  const script = times(20, (n) => [
    calling('read_file', { path: `src/${n}.ts` }),
    n === 7 ? calling('typed', { count: 'two' }) : calling(n === 9 ? 'edit_fiel' : 'edit_file', { n }),
    calling('shell', { command: 'npm test' }),
  ])
  let runs = 0
  const tools = [
    typed,
    simple('read_file', ({ path }) => 'const value = 1\n'.repeat(path === 'src/3.ts' ? 1000 : 150)),
    simple('edit_file', ({ n }) => (n % 8 === 2 ? 'Error: the text was not found.' : 'Edited.'), { readOnly: false }),
    simple('shell', () => `${20 - ++runs} tests failed`, { readOnly: false, repeatable: true }),
  ]
  const result = await runWith([], tools, {
    model: new ScriptedModel([...script.flat(), 'Fixed.']),
    limits: { maxRounds: 100 },
    ...options,
  })
  result.toolCalls[2].durationMs = 40_000
  return result
}

const IDS = times(10, (n) => `ORDER-${n}`)
const lookups = [simple('list', () => IDS), simple('show', ({ id }) => `Order ${id}`)]

test.each([
  ['a long coding run', codingRun],
  ['a long coding run that is compacted', () => codingRun({ context: slidingWindow({ maxTokens: 16_000 }) })],
  ['many rounds of real work', () => runWith(steps(15), [simple('step')])],
  [
    'a list looked up in one round',
    () => runWith([calling('list'), calling('show', ...IDS.map((id) => ({ id }))), 'Done.'], lookups),
  ],
  [
    'one lookup that finds nothing',
    () => runWith([calling('find_user'), 'Who?'], [simple('find_user', () => 'Error: user not found')]),
  ],
  ['a text about errors', () => runWith(steps(1), [simple('step', () => 'Error handling in Go')])],
  ['an empty error field', () => runWith(steps(1), [simple('step', () => ({ error: null, rows: 1 }))])],
  ['a plain answer', () => runWith(['Hi.'])],
  ['five rounds', () => runWith(steps(4), [simple('step')])],
  ['a business refusal', () => runWith(steps(1), [simple('step', throwing(ToolError.business('超过退款期限')))])],
  ['polling that ends', polling],
  [
    'the same check after each edit',
    () =>
      runWith(
        [...times(3, (n) => [calling('edit', { n }), calling('lint')]).flat(), 'Done.'],
        [simple('edit', undefined, { readOnly: false }), simple('lint')],
      ),
  ],
  ['one throttled call', () => runWith([new ModelError('throttled', 'Wait.'), 'Hi.'])],
  ['a pause', () => runWith(steps(1), [simple('step', undefined, { needsApproval: true })])],
  [
    'a large output behind toModel',
    () => runWith(steps(1), [simple('step', () => 'x'.repeat(99_000), { toModel: () => 'fine' })]),
  ],
  [
    'a warm cache',
    () =>
      runWith(
        steps(3, (n) => ({ inputTokens: 9000 + n, cacheReadTokens: n && 8900 })),
        [simple('step')],
      ),
  ],
])('%s is healthy', async (_name, run) => {
  expect(diagnose(await run())).toEqual([])
})

test.each([
  [
    'repeated_calls',
    /rounds 1, 2, 3.*"q":"退款"/,
    () => runWith([...times(3, () => calling('find', { q: '退款' })), 'No.'], [simple('find')]),
  ],
  ['repeated_calls', /found nothing/, () => runWith(steps(3), [simple('step', () => [])])],
  ['repeated_calls', /found nothing/, () => runWith(steps(3), [simple('step', () => '[]')])],
  [
    'many_rounds',
    /show \(10 of 10 calls/,
    () => runWith([calling('list'), ...IDS.map((id) => calling('show', { id })), 'Done.'], lookups),
  ],
  ...[
    'Error: no seats',
    'ValueError: no seats',
    '预订失败：no seats',
    '{"error": "no seats"}',
    { success: false, why: 'no seats' },
  ].map((output) => ['error_result', /no seats/, () => runWith(steps(1), [simple('step', () => output)])]),
  ['unknown_tool', /^step/, () => runWith(steps(1), [typed])],
  ['unknown_tool', /^step/, () => runWith(steps(1), [simple('step')], { middleware: [hideTools] })],
  ['invalid_arguments', /typed.*count/, () => runWith([calling('typed', { count: 'two' }), 'Done.'], [typed])],
  [
    'failing_tool',
    /2 of 2 calls.*no such table/,
    () => runWith(steps(2), [simple('step', throwing(new Error('no such table')))]),
  ],
  [
    'unknown_outcome',
    /lost/,
    () => runWith(steps(1), [simple('step', throwing(ToolError.unknown('lost')), { readOnly: false })]),
  ],
  ['large_result', /about 6\.0k tokens/, () => runWith(steps(1), [simple('step', () => '数据'.repeat(3850))])],
  [
    'context_nearly_full',
    /Round 1 used 90%/,
    () => runWith([{ text: 'Hi.', usage: { inputTokens: 900 } }], [], { context: slidingWindow({ maxTokens: 1000 }) }),
  ],
  [
    'poor_cache',
    /0% of 18\.0k/,
    () =>
      runWith(
        steps(3, () => ({ inputTokens: 9000 })),
        [simple('step')],
      ),
  ],
  [
    'model_retries',
    /3 model calls.*throttled/,
    () => runWith([...times(3, () => new ModelError('throttled', 'Wait.')), 'Hi.']),
  ],
  ['stopped_early', /truncated/, () => runWith([{ text: 'Once upon', ending: 'truncated' }])],
  ['empty_answer', /no text/, () => runWith([''])],
])('finds %s, and nothing else', async (code, evidence, run) => {
  const result = await run()
  expect(diagnose(result)).toMatchObject([
    { code, message: expect.stringMatching(evidence), fix: expect.stringMatching(/\w/) },
  ])
  expect(diagnose(viaJson(result))).toEqual(diagnose(result))
})

test('finds a slow tool', async () => {
  const result = await runWith(steps(1), [simple('step')])
  result.toolCalls[0].durationMs = 25_000
  expect(diagnose(result)).toMatchObject([
    { code: 'slow_tool', tool: 'step', message: expect.stringContaining('25.0s') },
  ])
})

test('looks into sub-agents', async () => {
  const expert = new Agent({ name: 'expert', model: new ScriptedModel(steps(1)) })
  const result = await runWith(
    [calling('ask', { input: 'Go' }), 'Done.'],
    [expert.asTool({ name: 'ask', description: 'Asks.' })],
  )
  expect(diagnose(result)).toMatchObject([
    { code: 'unknown_tool', message: expect.stringContaining('sub-agent expert') },
  ])
})

test('of several runs, it says which one a finding is about', async () => {
  const runs = [await runWith(['Fine.']), await runWith([calling('made_up'), 'Sorry.'])]
  expect(diagnose(runs)).toMatchObject([{ code: 'unknown_tool', message: expect.stringMatching(/^Run 2: made_up/) }])
})
