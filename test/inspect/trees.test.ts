import { context, trace } from '@opentelemetry/api'
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks'
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-base'
import { Agent, workflow } from 'loopwright'
import {
  compareRuns,
  consoleLogger,
  diagnose,
  RunStats,
  timeline,
  timelineHtml,
  withBackgroundRuns,
} from 'loopwright/inspect'
import { otel } from 'loopwright/otel'
import { ScriptedModel } from 'loopwright/testing'
import { expect, onTestFinished, test, vi } from 'vitest'
import { z } from 'zod'
import { calling, simple, viaJson } from './runs.js'

const searching = {
  id: 'searcher',
  generate: async () => ({
    content: [
      { type: 'providerCall', id: 'p1', name: 'web_search', input: { query: 'lamps' } },
      { type: 'providerResult', callId: 'p1', output: ['a page'] },
      { type: 'text', text: 'Found it.' },
    ],
  }),
}

/** A workflow, whose agent hands off to one whose tool calls a tool and an agent. Then it waits for an answer. */
function team({ outermost = [], inner = [], check = () => 'fine' } = {}) {
  const scout = new Agent({ name: 'scout', model: searching, middleware: inner })
  const batch = simple(
    'batch',
    async (_input, { runTool, runAgent }) => {
      await runTool('check', simple('check', check), {})
      return (await runAgent('look', scout, 'Look')).text
    },
    { resumable: true },
  )
  const model = (id, script) => new ScriptedModel(script, { id })
  const desk = new Agent({
    name: 'desk',
    model: model('m2', [calling('batch'), 'Done.']),
    tools: [batch],
    middleware: inner,
  })
  const triage = new Agent({
    name: 'triage',
    model: model('m1', [calling('transfer_to_desk')]),
    handoffs: [desk],
    middleware: inner,
  })
  return workflow({
    name: 'report',
    middleware: outermost,
    async run(flow, topic) {
      await flow.agent('ask', triage, topic)
      await flow.wait('review', z.boolean())
      await flow.step('publish', () => 'ok')
    },
  })
}

async function finish(flow) {
  const { pending } = await flow('Lamps')
  await new Promise((resolve) => setTimeout(resolve, 5))
  return viaJson(await flow.resume({ answers: { [pending[0].id]: true } }))
}

test('the timeline and the page show every kind of task as one tree', async () => {
  const run = await finish(team())
  const rows = timeline(run, { width: 120, color: false })
    .split('\n')
    .filter((line) => /\d(ms|s) /.test(line) && !line.includes('·'))
    .map((line) => line.slice(0, 55).trimEnd())
  expect(rows).toEqual([
    '   ✓ ask',
    '   │ 1 m1',
    '   │   → handoff to desk',
    '   │ 2 m2',
    '   │   ✓ batch',
    '   │   │   ✓ check',
    '   │   │ ▸ agent scout',
    '   │   │   │ 1 searcher',
    '   │   │   │   ✓ web_search',
    '   │ 3 m2',
    '   ✓ review',
    ' ‖ waited for an answer',
    '   ✓ publish',
  ])
  expect(timeline(run)).toMatch(/run by the provider.*answered.*completed · 3 steps · 4 rounds/s)
  expect(timelineHtml(run)).toMatch(/Context per round.*handoff to desk.*agent scout.*web_search.*publish/s)
})

test('statistics, diagnosis and comparison reach the calls at any depth', async () => {
  const good = await finish(team())
  const bad = await finish(team({ check: () => Promise.reject(new Error('It broke.')) }))
  const summary = new RunStats().add(good).add(bad).summary()
  expect(summary).toMatchObject({ rounds: { count: 0 }, modelMs: { count: 8 } })
  expect(summary.failingTools).toMatchObject([{ name: 'check', calls: 2, failures: 1 }])
  expect(summary.tools.find(({ name }) => name === 'web_search').durationMs.count).toBe(0)

  expect(diagnose(good)).toEqual([])
  expect(diagnose(bad)).toMatchObject([
    { code: 'failing_tool', message: expect.stringMatching(/desk: check.*It broke/) },
  ])
  expect(compareRuns(good, await finish(team())).same).toBe(true)
  expect(String(compareRuns(good, bad))).toContain('~ ask > batch > check({})')
})

test('the console logger indents by depth, and says what a run waits for', async () => {
  const lines = []
  const flow = team()
  flow.on('*', consoleLogger({ color: false, write: (line) => lines.push(line.slice(16)) }))
  await finish(flow)
  expect(lines.join('\n')).toMatch(/^│ handoff to desk$.*^│ │ check ok.*^│ │ web_search ok \(run by the provider\)/ms)
  expect(lines.join('\n')).toContain('run paused (review waits for its answer)')
})

test.each([
  ['only the workflow has', [], 'desk'],
  ['every agent has', [otel()], 'triage'],
])('a trace is one tree with each span once, if %s the middleware', async (_name, inner, agent) => {
  const exporter = new InMemorySpanExporter()
  context.setGlobalContextManager(new AsyncLocalStorageContextManager())
  trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }))
  onTestFinished(() => [context, trace].forEach((api) => void api.disable()))
  await team({ outermost: [otel()], inner })('Lamps')

  const spans = exporter.getFinishedSpans()
  const pathOf = (span) => {
    const parent = spans.find((other) => other.spanContext().spanId === span.parentSpanContext?.spanId)
    return `${parent ? `${pathOf(parent)} > ` : ''}${span.name.split(' ')[1]}`
  }
  const inTriage = ['', 'm1', 'transfer_to_desk', 'm2', 'm2', 'batch', 'batch > check', 'batch > scout']
  const inScout = ['batch > scout > searcher', 'batch > scout > web_search']
  const paths = [...inTriage, ...inScout].map((rest) => `report > ask > ${agent}${rest && ` > ${rest}`}`)
  expect(spans.map(pathOf).sort()).toEqual(['report', 'report > ask', 'report > review', ...paths].sort())
  expect(spans.at(-1).name).toBe('invoke_workflow report')
  expect(spans.flatMap((span) => span.events.map(({ name }) => name)).sort()).toEqual([
    'loopwright.handoff',
    'loopwright.waiting',
  ])
  expect(spans.filter((span) => span.attributes['error.type'])).toEqual([])
})

test('a replayed call is marked, and a background sub-agent can be put under its call', async () => {
  const helper = new Agent({
    name: 'helper',
    model: new ScriptedModel([calling('sweep'), 'Swept.']),
    tools: [simple('sweep')],
  })
  const tools = [
    helper.asTool({ name: 'start', description: 'Starts.', background: true }),
    simple('pay', undefined, { readOnly: false }),
  ]
  const agent = new Agent({
    model: new ScriptedModel([calling('start', { input: 'Go' }), 'Started.', 'Swept.']),
    tools,
  })
  const session = agent.session('s')
  const first = await session('Sweep')
  await vi.waitFor(async () => expect(await session.background()).toEqual([]), 20_000)
  expect(timeline(await withBackgroundRuns(agent, first))).toMatch(/✓ start.*agent helper.*│ +✓ sweep/s)

  const fresh = new Agent({
    model: new ScriptedModel([calling('pay'), 'Paid.', calling('pay'), 'Paid.']),
    tools,
  }).session('s')
  await fresh.rewind({ before: (await fresh('Pay')).runId })
  expect(timeline(await fresh('Pay'))).toContain('replayed, did not run again')
})
