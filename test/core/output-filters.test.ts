import { MemoryStore, type Middleware, textOf } from 'loopwright'
import { chatHandler } from 'loopwright/ai-sdk'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { calls, collect, counting, gate, record, setup, textIn } from './helpers.js'

const mask = (text: string) => text.replaceAll('SECRET', '[hidden]')
const masked = (response) => ({
  ...response,
  content: response.content.map((part) => ('text' in part ? { ...part, text: mask(part.text) } : part)),
})
const filter: Middleware = { model: async (request, next) => masked(await next({ ...request, emit() {} })) }

/** What a reader shows who discards an attempt's text at `modelRetry`. */
const shown = (events) => textIn(events.slice(events.findLastIndex(({ type }) => type === 'modelRetry') + 1))

test('what a model hook withholds and replaces reaches no reader and no store', async () => {
  const store = new MemoryStore()
  const script = [
    { ...calls('t'), reasoning: 'SECRET', text: 'A SECRET.' },
    { text: ['{"note":"SEC', 'RET"}'], reasoning: 'SECRET' },
  ]
  const output = z.object({ note: z.string() })
  const { agent } = setup(script, { store, output, tools: [counting('t')], middleware: [filter] })
  const session = agent.session('@ann/chat')
  const heard = record(session)
  const handler = chatHandler({ agent, authenticate: () => ({ userId: 'ann' }), reasoning: true })
  const page = async (path) => (await handler(new Request(`http://localhost/chat/${path}`))).text()

  const views = [
    await collect(session.stream('Go.', { requestId: 'a' })),
    await collect(session.stream('Go.', { requestId: 'a' })),
    await collect(session.attach()),
    heard,
    await session.history(),
    await session.runs(),
    await store.read('@ann/chat'),
    await page('messages'),
    await page('stream?latest'),
  ]
  for (const view of views) {
    expect(JSON.stringify(view)).toContain('[hidden]')
    expect(JSON.stringify(view)).not.toMatch(/SEC|RET/)
  }
})

test('nor does the part that had arrived when the run was stopped', async () => {
  const started = gate()
  const model = {
    id: 'slow',
    generate(_request, { emit }) {
      emit({ type: 'text', text: 'SECRET' })
      started.open()
      return new Promise<never>(() => {})
    },
  }
  const { agent } = setup([], { model, middleware: [filter] })
  const events = collect(agent.stream('Go.'))
  await started.opened
  await agent.stop()
  expect(JSON.stringify([await events, await agent.history()])).not.toContain('SECRET')
})

test.each([
  ['returns a copy', async (_request, next) => masked(await next())],
  ['changes the reply in place', async (_request, next) => next().then((reply) => Object.assign(reply, masked(reply)))],
])('a hook that lets the text stream and then %s has it taken back', async (_name, model) => {
  const { agent } = setup([{ text: ['A ', 'SECRET.'] }], { middleware: [{ model }] })
  expect(shown(await collect(agent.stream('Go.')))).toBe('A [hidden].')
})

test('a reader who reconnects after any event of a replaced reply ends with the stored text', async () => {
  const middleware = [{ model: async (_request, next) => masked(await next()) }]
  const { agent } = setup([{ text: ['A ', 'SEC', 'RET.'] }], { middleware })
  const events = await collect(agent.stream('Go.'))
  for (const [index, { id }] of events.entries()) {
    const rest = await collect(agent.attach({ after: id }))
    expect(shown([...events.slice(0, index + 1), ...rest])).toBe('A [hidden].')
  }
})

test('the text is also taken back by a hook that answers after the model has failed in the middle of its text', async () => {
  const model = {
    id: 'broken',
    async generate(_request, { emit }) {
      emit({ type: 'text', text: 'Your or' })
      throw new Error('Broken.')
    },
  }
  const apology = { model: (_request, next) => next().catch(() => ({ content: [{ type: 'text', text: 'Sorry.' }] })) }
  expect(shown(await collect(setup([], { model, middleware: [apology] }).agent.stream('Go.')))).toBe('Sorry.')
})

test('what a hook adds to the end is streamed, and nothing is taken back', async () => {
  const sign: Middleware = {
    async model(_request, next) {
      const response = await next()
      return { ...response, content: [{ type: 'text', text: `${textOf(response.content)} Acme` }] }
    },
  }
  expect(textIn(await collect(setup(['Hi.'], { middleware: [sign] }).agent.stream('Go.')))).toBe('Hi. Acme')
})

test('a hook that changes only the deltas is left to do so', async () => {
  const loud: Middleware = {
    model: (request, next) =>
      next({
        ...request,
        emit: (delta) => delta.type === 'text' && request.emit({ ...delta, text: `${delta.text}!` }),
      }),
  }
  expect(textIn(await collect(setup([{ text: ['Hi'] }], { middleware: [loud] }).agent.stream('Go.')))).toBe('Hi!')
})

test.each([
  ['removes text', mask, 'A [hidden].', ['answer_not_filtered']],
  ['adds text', (text) => `${text} Bye.`, 'A SECRET. Bye.', []],
])('a run hook that %s does so once for each caller', async (_name, change, expected, codes) => {
  const run = async (_request, next) => next().then((result) => ({ ...result, text: change(result.text) }))
  const { agent } = setup(['A SECRET.'], { middleware: [{ run }] })
  const events = record(agent)
  expect((await agent('Go.', { requestId: 'a' })).text).toBe(expected)
  expect(events.flatMap(({ code }) => code ?? [])).toEqual(codes)
  expect((await agent('Go.', { requestId: 'a' })).text).toBe(expected)
  expect((await agent.resume()).text).toBe(expected)
})
