import { context } from '@opentelemetry/api'
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks'
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-base'
import { workflow } from 'loopwright'
import { RunStats, timeline, timelineHtml } from 'loopwright/inspect'
import { otel } from 'loopwright/otel'
import { expect, onTestFinished, test, vi } from 'vitest'
import { calls, counting, onRequest, setup } from '../core/helpers.js'

function tracing() {
  const exporter = new InMemorySpanExporter()
  context.setGlobalContextManager(new AsyncLocalStorageContextManager())
  onTestFinished(() => context.disable())
  const tracerProvider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] })
  function pathOf(span) {
    const parent = exporter
      .getFinishedSpans()
      .find((one) => one.spanContext().spanId === span.parentSpanContext?.spanId)
    const name = span.name.split(' ')[1]
    return parent ? `${pathOf(parent)} > ${name}` : name
  }
  return { middleware: [otel({ tracerProvider })], paths: () => exporter.getFinishedSpans().map(pathOf) }
}

test('a workflow, a handoff and the child tasks of a tool are one tree everywhere', async () => {
  const { middleware, paths } = tracing()
  const clerk = setup(onRequest('archive'), { name: 'clerk', tools: [counting('archive')], middleware }).agent
  const ask = counting('ask', (_input, { runAgent }) => runAgent('a', clerk, 'Go.').then(() => 'asked'))
  const script = counting('script', (_input, { runTool }) => runTool('t', ask, {}).then(() => 'ran'))
  const billing = setup([calls('script'), 'Done.'], { name: 'billing', tools: [script], middleware }).agent
  const triage = setup(onRequest('transfer_to_billing'), { name: 'triage', handoffs: [billing], middleware }).agent
  const run = (flow) => flow.agent('support', triage, 'Go.').then(({ text }) => text)
  const result = await workflow({ name: 'desk', middleware, run })('x')

  expect(paths()).toContain('desk > support > triage > script > ask > clerk > archive')
  const names = ['support', 'transfer_to_billing', 'script', 'ask', 'archive']
  const inOrder = /support.*handoff to billing.*\bscript\b.*\bask\b.*archive/s
  expect(timeline(result, { width: 120, color: false })).toMatch(inOrder)
  expect(timelineHtml(result)).toMatch(inOrder)
  const counted = new RunStats().add(result).summary().tools
  expect(counted.map(({ name }) => name).sort()).toEqual(names.toSorted())
})

test('a background sub-agent is traced under the call that started it', async () => {
  const { middleware, paths } = tracing()
  const researcher = setup(['Found.'], { name: 'researcher', middleware }).agent
  const tools = [researcher.asTool({ name: 'research', description: 'x', background: true })]
  await setup(onRequest(['research', { input: 'Look.' }]), { name: 'lead', tools, middleware }).agent('Go.')
  await vi.waitFor(() => expect(paths()).toContain('lead > research > researcher > scripted'), 10_000)
})
