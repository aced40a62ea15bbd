import { Agent } from 'loopwright'
import { toUIMessageResponse } from 'loopwright/ai-sdk'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import { calls, counting, setup } from './helpers.js'

const text = (words, more) => ({ type: 'text', text: words, ...more })

/** A model that returns whole replies in turn, and streams their text in pieces of `size` characters. */
function replying(replies, size = 3) {
  const requests = []
  async function generate(request, io) {
    const reply = replies[requests.push(request) - 1]
    for (const part of reply.content) {
      if (part.type.startsWith('provider')) io.emit({ type: 'providerTool', part })
      if (part.type !== 'text') continue
      for (let at = 0; at < part.text.length; at += size) io.emit({ ...part, text: part.text.slice(at, at + size) })
    }
    if (reply.hang) await new Promise(() => {})
    return reply
  }
  return { id: 'replying', requests, generate }
}

function listen(agent, ...types) {
  const events = []
  for (const type of types) agent.on(type, (event) => events.push(event))
  return events
}

describe('toolChoice', () => {
  it.each(['required', { name: 'open' }])('%j lasts one round of one turn', async (toolChoice) => {
    const { agent, model } = setup([calls('open'), 'Done.', 'Hello.'], { tools: [counting('open')] })
    await agent('Open it', { toolChoice })
    await agent('Hi')
    expect(model.requests.map((request) => request.toolChoice)).toEqual([toolChoice, 'auto', undefined])
  })

  it('none holds in every round, and a call that comes anyway does not run', async () => {
    const open = counting('open', undefined, { readOnly: true })
    const { agent, model } = setup([calls('open'), 'Done.'], { tools: [open] })
    await agent('Open it', { toolChoice: 'none' })
    expect(model.requests.map((request) => request.toolChoice)).toEqual(['none', 'none'])
    expect(open.runs).toEqual([])
  })

  it('refuses a wrong name or value before anything is stored', async () => {
    const { agent } = setup([], { tools: [counting('open')] })
    await expect(agent('Hi', { toolChoice: { name: 'opne' } })).rejects.toThrow(/"opne".*open/)
    await expect(agent('Hi', { toolChoice: 'any' })).rejects.toThrow(/toolChoice/)
    expect(await agent.history()).toEqual([])
  })
})

describe('the answer', () => {
  it('keeps the parts before a pause, and leaves out commentary', async () => {
    const model = replying([
      { content: [text('Looking. ', { commentary: true }), text('One, ')], ending: 'continue' },
      { content: [text('two, ')], ending: 'continue' },
      { content: [text('Nearly. ', { commentary: true }), text('three.')] },
    ])
    expect((await new Agent({ model })('Count')).text).toBe('One, two, three.')
  })

  it('reaches a chat UI once when it spans rounds and follows commentary', async () => {
    const first = { content: [text('Looking. ', { commentary: true }), text('One, ')], ending: 'continue' }
    const agent = new Agent({ model: replying([first, { content: [text('two.')] }], 99) })
    const body = await toUIMessageResponse(agent.stream('Count')).text()
    expect(body.match(/(?<="delta":")[^"]*/g).join('')).toBe('Looking. One, two.')
  })

  it.each([
    '<tool_call>\n{"name": "open", "arguments": {}}\n</tool_call>',
    '<tool_call>{"arguments": {"n": 1}, "name": "open"}</tool_call>',
    'Sure.\n<function=open><parameter=n>1</parameter></function>',
    '```json\n{"name": "open", "parameters": {"n": 1}}\n```',
    '[TOOL_CALLS]open{"n": 1}',
    '<|channel|>commentary to=functions.open <|message|>{}',
    '[open(n=1)]',
    '{"arguments": {"n": 1}, "name": "open"}',
    '<|tool_call_start|>[open(n=1)]<|tool_call_end|>',
    '<tool_use>\n  <name>open</name>\n</tool_use>',
    '<function name="open">{"n": 1}</function>',
    'to=open json{"n": 1}',
    'Thought: I should look.\nAction: open\nAction Input: {"n": 1}',
    '{"action": "open", "action_input": "door"}',
    '<function_calls><invoke name="open"></invoke></function_calls>',
    '<｜tool▁call▁begin｜>function<｜tool▁sep｜>open\n```json\n{}',
    '<|tool_call_begin|>functions.open:0<|tool_call_argument_begin|>{}',
    '<|tool_call>call:open{n:1}<tool_call|>',
    '<|python_tag|>open.call(n=1)',
    '```tool_code\nprint(default_api.open(n=1))\n```',
  ])('warns about a call written as %j', async (written) => {
    const { agent } = setup([written, 'I can open things with {"name": "open"}.'], { tools: [counting('open')] })
    const warnings = listen(agent, 'warning')
    await agent('Open it')
    await agent('What can you do?')
    expect(warnings.map(({ code }) => code)).toEqual(['tool_call_as_text'])
  })

  it.each([
    'I would call open(n=1), or `open()` for short.',
    'Models write `<tool_call>` before the name, as in name: open.',
    'Action: open the door yourself.',
    'See https://shop.example/?to=open or [Tool docs](open).',
    '{"name": "open", "description": "Opens.", "parameters": {"type": "object"}}',
    '{"status": "open", "parameters": {"n": 1}}',
    'The tool is used like this:\n```python\nopen(n=1)\n```',
    '<tool_call>{"name": "opener", "arguments": {}}</tool_call>',
  ])('does not take %j for a call', async (written) => {
    const { agent } = setup([written], { tools: [counting('open')] })
    const warnings = listen(agent, 'warning')
    expect([(await agent('What can you do?')).text, warnings]).toEqual([written, []])
  })

  it('keeps text that was read before a stop, and a retry writes the reply again', async () => {
    const model = replying([{ content: [text('1. Heron')], hang: true }, { content: [text('1. Heron 2. Swan')] }], 99)
    const session = new Agent({ model }).session('u')
    const stream = session.stream('List', { requestId: 'r' })
    for await (const event of stream) if (event.type === 'textDelta') stream.abort()
    expect((await session.history()).at(-1)).toEqual({ role: 'assistant', content: [text('1. Heron')] })
    expect((await session('List', { requestId: 'r' })).text).toBe('1. Heron 2. Swan')
    expect(model.requests[1].messages.map(({ role }) => role)).toEqual(['user', 'assistant', 'user'])
  })
})

describe("the provider's own tools", () => {
  const search = (id) => ({ type: 'providerCall', id, name: 'web_search', input: { query: id } })
  const found = (callId, more) => ({ type: 'providerResult', callId, output: [callId], ...more })

  it('are records and events, also when the result comes a round later or never', async () => {
    const sources = [{ url: 'https://a.example', title: 'A' }]
    const model = replying([
      { content: [search('a'), found('a'), text('So', { sources }), search('b')], ending: 'continue' },
      { content: [found('b', { isError: true }), text(' far.', { sources }), search('c')], ending: 'truncated' },
    ])
    const agent = new Agent({ model })
    const events = listen(agent, 'toolStart', 'toolEnd', 'source')
    const result = await agent('Search')
    expect(result.toolCalls).toMatchObject([
      { id: 'a', round: 1, byProvider: true, status: 'ok', input: { query: 'a' }, output: ['a'] },
      { id: 'b', round: 1, byProvider: true, status: 'error' },
      { id: 'c', round: 2, byProvider: true, status: 'cancelled' },
    ])
    expect(result.sources).toEqual(sources)
    expect(events.map((event) => `${event.type} ${event.call?.id ?? event.url}`).join()).toBe(
      'toolStart a,toolEnd a,toolStart b,source https://a.example,toolEnd b,toolStart c',
    )
  })

  it('give each source once a run, as a copy: live, to attach() and in the result', async () => {
    const [a, b, c] = ['a', 'b', 'c'].map((name) => ({ url: `https://${name}.example` }))
    const model = replying([
      { content: [text('One', { sources: [a, b, a] })], ending: 'continue' },
      { content: [text(' two.', { sources: [b, c] })] },
      { content: [text('Again.', { sources: [a] })] },
    ])
    const session = new Agent({ model }).session('s')
    const urlsIn = async (stream) => {
      const urls = []
      for await (const event of stream) if (event.type === 'source') urls.push(event.url)
      return urls
    }
    const stream = session.stream('Search')
    expect(await urlsIn(stream)).toEqual([a.url, b.url, c.url])
    expect(await urlsIn(session.attach())).toEqual([a.url, b.url, c.url])
    const { sources } = await stream.result
    sources[0].url = 'changed'
    expect((await session.runs({ last: 1 }))[0].sources).toEqual([a, b, c])
    expect(await urlsIn(session.stream('More'))).toEqual([a.url])
  })
})

describe('outputDelta', () => {
  async function partials(output, answer, size) {
    const agent = new Agent({ model: replying([{ content: answer }], size), output })
    const events = listen(agent, 'outputDelta')
    const result = await agent('Go')
    expect(events.at(-1).partial).toEqual(result.output)
    return events.map(({ partial }) => partial)
  }

  it('reports snapshots that later text does not change, with no half number or character', async () => {
    const output = z.object({ title: z.string(), rows: z.array(z.object({ n: z.number() })) })
    const json = '```json\n{"title":"a😀b","rows":[{"n":120},{"n":7}]}\n```'
    const seen = await partials(output, [text('{"title":"no"}', { commentary: true }), text(json)], 1)
    expect([...new Set(seen.map(({ title }) => title))]).toEqual([undefined, '', 'a', 'a😀', 'a😀b'])
    expect([...new Set(seen.map(({ rows }) => rows?.[0]?.n))]).toEqual([undefined, 120])
    expect(seen).toContainEqual({ title: 'a😀b', rows: [{ n: 120 }, {}] })
  })

  it('never shows a long id rounded', async () => {
    const seen = await partials(z.object({ id: z.string() }), [text('{"id":7301122334455667789}')], 1)
    expect([...new Set(seen.map(({ id }) => id))]).toEqual([undefined, '7301122334455667789'])
  })

  it('has the shape of the output when that is a list, and copies a linear amount', async () => {
    const value = Array.from({ length: 20_000 }, (_, index) => index % 10)
    const json = JSON.stringify({ value })
    const seen = await partials(z.array(z.number()), [text(json)], 4)
    expect(seen.length).toBeGreaterThan(100)
    expect(seen.reduce((total, list) => total + list.length, 0)).toBeLessThan(json.length * 40)
  })
})
