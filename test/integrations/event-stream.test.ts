import { createParser } from 'eventsource-parser'
import fc from 'fast-check'
import { Agent, ModelError, ToolError, toEventStreamResponse, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { expect, onTestFinished, test, vi } from 'vitest'
import { z } from 'zod'
import { gate } from '../core/helpers.js'
import { calls } from './support/calls.js'
import { serve } from './support/http.js'
import { shop } from './support/shop.js'

async function read(response) {
  const raw = await response.text()
  const events = []
  createParser({ onEvent: ({ data }) => events.push(JSON.parse(data)) }).feed(raw)
  return { raw, events, of: (type) => events.filter((event) => event.type === type) }
}

const SCRIPT = [
  { reasoning: 'SECRET thought', toolCalls: [{ name: 'lookup' }, { name: 'broken' }] },
  { text: ['Ship', 'ped.'] },
]

test('sends text and tool calls, and no output, progress, reasoning, error or session id', async () => {
  const stream = shop(SCRIPT).agent.session('SECRET user').stream('Where?')
  const response = toEventStreamResponse(stream, { headers: { 'x-mine': '1' } })
  expect(Object.fromEntries(response.headers)).toMatchObject({ 'content-type': 'text/event-stream', 'x-mine': '1' })
  const { raw, events, of } = await read(response)
  expect(raw).not.toContain('SECRET')
  expect(of('textDelta').map(({ text }) => text)).toEqual(['Ship', 'ped.'])
  expect(
    of('toolEnd')
      .map(({ call }) => `${call.name} ${call.status}`)
      .sort(),
  ).toEqual(['broken error', 'lookup ok'])
  expect(events.at(-1)).toEqual({
    type: 'runEnd',
    result: { runId: events[0].runId, text: 'Shipped.', stopReason: 'completed', pending: [] },
  })
})

test.each([
  [{ toolOutput: true }, ['SECRET card']],
  [{ toolOutput: ({ output }) => output.state }, []],
  [{ toolProgress: true }, ['SECRET progress']],
  [{ reasoning: true }, ['SECRET thought']],
  [{ errorDetails: true }, ['SECRET host']],
])('%j discloses that alone', async (options, secrets) => {
  const { raw } = await read(toEventStreamResponse(shop(SCRIPT).agent.stream('Where?'), options))
  expect(raw.match(/SECRET \w+/g) ?? []).toEqual(secrets)
  expect(raw.includes('"shipped"')).toBe('toolOutput' in options)
})

test("a sub-agent's words, an alert and a systemic failure leak nothing", async () => {
  const inner = new Agent({ model: new ScriptedModel([{ reasoning: 'SECRET', text: 'SECRET finding' }]) })
  const execute = () => Promise.reject(ToolError.systemic('SECRET outage'))
  const tools = [
    inner.asTool({ name: 'ask', description: 'Asks.' }),
    tool({ name: 'down', description: 'Fails.', input: {}, execute }),
  ]
  const { agent } = shop([calls('ask', { input: 'Look.' }), calls('down')], { tools })
  const { raw, events } = await read(toEventStreamResponse(agent.stream('Go.')))
  expect(raw).not.toContain('SECRET')
  expect(events.at(-1).result.error).toEqual({ code: 'tool_failure' })
})

test('a failed run ends in good order, and its cause goes to the server alone', async () => {
  const logged = vi.spyOn(console, 'error').mockImplementation(() => {})
  onTestFinished(() => logged.mockRestore())
  const { agent } = shop(() => new ModelError('bad_credentials', 'SECRET account'))
  const { raw, events } = await read(toEventStreamResponse(agent.stream('Hi')))
  expect(raw).not.toContain('SECRET')
  expect(events.at(-1).result).toMatchObject({ stopReason: 'failed', error: { code: 'bad_credentials' } })
  expect(logged.mock.calls).toEqual([['loopwright: SECRET account']])

  const onError = vi.fn()
  await read(toEventStreamResponse(agent.stream(' '), { onError }))
  expect(onError.mock.calls).toMatchObject([[{ code: 'invalid_input' }]])
})

test('any text arrives whole, and cannot forge an event', async () => {
  const piece = fc.oneof(
    fc.string({ unit: 'binary', minLength: 1 }),
    fc.constantFrom('\n\ndata: {}\n\n', '\r', '\ud83d', '\ude00'),
  )
  await fc.assert(
    fc.asyncProperty(fc.array(piece, { minLength: 1 }), async (text) => {
      const { events, of } = await read(toEventStreamResponse(shop([{ text }]).agent.stream('Hi')))
      expect(of('textDelta').map((event) => event.text)).toEqual(text)
      expect(events).toHaveLength(text.length + 3)
    }),
    { seed: 7, numRuns: 50 },
  )
})

test('a typed answer that JSON cannot hold is still sent', async () => {
  const stream = shop(['{"n":"12"}']).agent.stream('Hi', { output: z.object({ n: z.coerce.bigint() }) })
  expect((await read(toEventStreamResponse(stream))).events.at(-1).result.output).toEqual({ n: '12' })
})

test('a client that does not read holds up nothing, and its backlog stops growing', async () => {
  const stream = shop([{ text: Array(200_000).fill('x') }]).agent.stream('Hi')
  const response = toEventStreamResponse(stream)
  await stream.result
  const deltas = (await read(response)).of('textDelta')
  expect(deltas.length).toBeLessThan(40_000)
  expect(deltas.map(({ text }) => text).join('')).toHaveLength(200_000)
})

test('a client that disconnects aborts the run, and the session goes on', async () => {
  const { agent } = shop([calls('hang'), 'Still here.'])
  const { url } = await serve(() => toEventStreamResponse(agent.session('u').stream('Wait.')))
  for await (const text of (await fetch(url)).body.pipeThrough(new TextDecoderStream())) {
    if (text.includes('toolStart')) break
  }
  expect((await agent.session('u')('Hello?')).text).toBe('Still here.')
  expect((await agent.session('u').runs())[0]).toMatchObject({
    stopReason: 'aborted',
    toolCalls: [{ status: 'unknown' }],
  })
})

test("with onDisconnect: 'continue', a client that reconnects gets the rest, with no gap and no repeat", async () => {
  const { open, opened } = gate()
  const { agent } = shop(async () => {
    await opened
    return { text: ['It has ', 'shipped.'] }
  })
  const { url } = await serve(({ headers }) => {
    const after = headers.get('last-event-id')
    const stream = after ? agent.session('u').attach({ after }) : agent.session('u').stream('Where?')
    return toEventStreamResponse(stream, { onDisconnect: 'continue', onError() {} })
  })
  let lastId
  const parser = createParser({ onEvent: ({ id }) => (lastId = id) })
  for await (const text of (await fetch(url)).body.pipeThrough(new TextDecoderStream())) {
    parser.feed(text)
    if (text.includes('modelStart')) break
  }
  const reconnect = async (id) => (await read(await fetch(url, { headers: { 'last-event-id': id } }))).events
  const rest = reconnect(lastId)
  open()
  expect((await rest).map(({ type, text }) => text ?? type).join('')).toBe('It has shipped.runEnd')
  expect(await reconnect('nonsense')).toMatchObject([{ type: 'runEnd', result: { error: { code: 'invalid_input' } } }])
})

test('the bytes of a typed output grow in line with its size', async () => {
  const sizeOf = async (words) => {
    const text = ['{"text":"', ...Array(words).fill('word '), '"}']
    const { of, raw } = await read(
      toEventStreamResponse(shop([{ text }]).agent.stream('Hi', { output: z.object({ text: z.string() }) })),
    )
    expect(of('outputDelta').length).toBeGreaterThan(20)
    return raw.length
  }
  expect((await sizeOf(2000)) / (await sizeOf(200))).toBeLessThan(15)
})

test('a silent run keeps its connection alive', async () => {
  vi.useFakeTimers()
  onTestFinished(() => vi.useRealTimers())
  const stream = shop([calls('hang')]).agent.stream('Wait.')
  const reading = read(toEventStreamResponse(stream))
  await vi.advanceTimersByTimeAsync(31_000)
  stream.abort()
  expect((await reading).raw.match(/^:$/gm)).toHaveLength(2)
  expect(vi.getTimerCount()).toBe(0)
})

test('bad arguments are refused, and stop the run', async () => {
  const { agent } = shop(() => calls('hang'))
  expect(() => toEventStreamResponse(Promise.resolve())).toThrow(/what stream\(\)/)
  const stream = agent.stream('Hi')
  expect(() => toEventStreamResponse(stream, { sendReasoning: true })).toThrow(/unknown option "sendReasoning"/)
  expect((await stream.result).stopReason).toBe('aborted')
})
