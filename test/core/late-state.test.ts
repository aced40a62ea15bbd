// A tool can outlive its run, and set state after the conversation has moved on.
import { expect, test } from 'vitest'
import { calls, counting, gate, setup, sleep } from './helpers.js'

test.each([
  ['is kept after a later turn', () => {}, { cart: 1 }],
  ['is dropped after a rewind of its run', (session, runId) => session.rewind({ before: runId }), {}],
  ['is dropped once the conversation was cleared and began again', (session) => session.clear(), {}],
])('late state %s', async (_, change, expected) => {
  const [stop, mayEnd] = [new AbortController(), gate()]
  const add = counting('add', async (_input, { state }) => {
    stop.abort()
    await mayEnd.opened
    state.set('cart', 1)
  })
  const session = setup([calls('add'), 'Hello.'], { tools: [add] }).agent.session('s')
  const { runId } = await session('Add it.', { signal: stop.signal })
  await change(session, runId)
  await session('Hi')
  mayEnd.open()
  await sleep(20)
  expect(await session.state()).toEqual(expected)
})
