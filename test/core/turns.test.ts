import { MemoryStore, tool } from 'loopwright'
import { expect, test } from 'vitest'
import { z } from 'zod'
import {
  calls,
  collect,
  counting,
  crashedCopy,
  failure,
  gate,
  never,
  onRequest,
  remote,
  setup,
  textIn,
} from './helpers.js'

const ask = tool({ name: 'ask', description: 'Ask the user.', input: z.object({}), answer: z.string() })

test('a run is found, followed and listed by its requestId, from another process', async () => {
  const store = new MemoryStore()
  const session = setup(['One.', 'Two.'], { store }).agent.session('s')
  await session('First', { requestId: 'a' })
  await session('Second', { requestId: 'b' })

  const other = setup([], { store: remote(store) }).agent.session('s')
  expect(await other.turn('a')).toMatchObject({ state: 'idle', result: { text: 'One.' }, received: [{ id: 'a' }] })
  expect(await other.turn('c')).toBeUndefined()
  expect(textIn(await collect(other.attach({ requestId: 'a' })))).toBe('One.')
  expect((await failure(other.attach({ requestId: 'c' }).result)).code).toBe('cannot_resume')
  expect((await other.turns({ last: 1 })).map(({ result }) => result.text)).toEqual(['Two.'])
})

test('onAccepted is called once the message is stored, and a repeat can leave an aborted run alone', async () => {
  const store = new MemoryStore()
  const session = setup(never, { store }).agent.session('s')
  const accepted = gate<ReturnType<typeof crashedCopy>>()
  const running = session('Hi', { requestId: 'a', onAccepted: () => accepted.open(crashedCopy(store, 's')) })
  const copy = await accepted.opened
  expect((await session.turn('a')).state).toBe('running')
  await session.stop()
  await running

  const later = setup(['Back.'], { store: copy }).agent.session('s')
  expect(await later.turn('a')).toMatchObject({ received: [{ input: [{ text: 'Hi' }] }] })
  expect((await session('Hi', { requestId: 'a', onlyInterrupted: true })).stopReason).toBe('aborted')
})

test.each(['this', 'another'])('stop({ requestId }) in %s process ends only that run', async (where) => {
  const store = new MemoryStore()
  const [started, release] = [gate(), gate()]
  const slow = counting('slow', () => {
    started.open()
    return release.opened
  })
  const { agent } = setup([calls('ask'), calls('slow'), 'Done.', never], { name: 'a', store, tools: [ask, slow] })
  const session = agent.session('s')
  const other = where === 'this' ? session : setup([], { name: 'a', store: remote(store) }).agent.session('s')
  await session('Ask', { requestId: 'paused' })
  const running = session('Work', { requestId: 'running' })
  await started.opened
  const cancelled = other.stop({ requestId: 'paused' })
  setTimeout(release.open, 150)
  await cancelled
  expect((await running).text).toBe('Done.')
  expect(await other.turn('paused')).toMatchObject({ state: 'idle', result: { stopReason: 'aborted', pending: [] } })

  const accepted = gate()
  const hanging = session('Hang', { requestId: 'hanging', onAccepted: accepted.open })
  await accepted.opened
  await other.stop({ requestId: 'hanging' })
  expect((await hanging).stopReason).toBe('aborted')
})

test('a call brings tools and state for one run, and a reply is listed under its id', async () => {
  const own = counting('own', (_input, { state }) => state.set('seen', state.get('theme')))
  const { agent, model } = setup(onRequest('ask', 'own'), { tools: [own] })
  const session = agent.session('s')
  const impostor = counting('own')
  const tools = [ask, impostor]
  const [{ id }] = (await session('Hi', { requestId: 'a', tools, state: { theme: 'dark' } })).pending
  expect(model.requests[0].tools.map(({ name }) => name)).toEqual(['own', 'ask'])
  expect(await session.state()).toEqual({ theme: 'dark', seen: 'dark' })

  expect((await session.resume({ answers: { [id]: 'Blue' }, replyId: 'r', tools })).text).toBe('Done.')
  expect((await session.turn('a')).received[1]).toEqual({ id: 'r', decisions: {}, answers: { [id]: 'Blue' } })
  expect(impostor.runs).toEqual([])
  await session('Again')
  expect(model.requests.at(-1).tools.map(({ name }) => name)).toEqual(['own'])
})
