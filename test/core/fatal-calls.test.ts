// Code that kills its process every time must not keep a session from ever going on.
import { MemoryStore } from 'loopwright'
import { expect, test } from 'vitest'
import { counting, crashedCopy, gate, onRequest, setup, statuses } from './helpers.js'

/** `attempt` makes one call in a new process. It returns the result, or nothing if the tool called `die`. */
function processes(toolWith) {
  let store = new MemoryStore()
  const attempt = async (call) => {
    const died = gate()
    const die = async () => {
      store = await crashedCopy(store, 's')
      died.open()
    }
    const session = setup(onRequest('pay'), { store, tools: [toolWith(die)] }).agent.session('s')
    return Promise.race([died.opened, call(session)])
  }
  async function untilItLives(call) {
    for (let crashes = 0; crashes < 10; crashes++) {
      const result = await attempt(call)
      if (result) return { crashes, result }
    }
  }
  return { attempt, untilItLives }
}
const start = (session) => session('Pay')
const resume = (session) => session.resume()

test('a safe call fails after its fourth crash', async () => {
  const { attempt, untilItLives } = processes((die) => counting('pay', die, { readOnly: true }))
  await attempt(start)
  const { crashes, result } = await untilItLives(resume)
  expect([1 + crashes, statuses(result)]).toEqual([4, ['error']])
})

test.each([resume, start])('recover is no longer asked after its fourth crash: %o', async (call) => {
  let isFirst = true
  const { attempt, untilItLives } = processes((die) => counting('pay', isFirst ? die : undefined, { recover: die }))
  await attempt(start)
  isFirst = false
  expect(await untilItLives(call)).toMatchObject({ crashes: 4, result: { stopReason: 'completed' } })
  expect(await untilItLives(start)).toMatchObject({ crashes: 0 })
})

test('only crashes count, also once the call is recorded as unknown', async () => {
  let recover = () => undefined
  let isFirst = true
  const { attempt, untilItLives } = processes((die) =>
    counting('pay', isFirst ? die : undefined, { recover: () => recover(die) }),
  )
  await attempt(start)
  isFirst = false
  expect(statuses(await attempt(resume))).toEqual(['unknown'])
  await attempt(start)
  recover = (die) => die()
  expect(await untilItLives(start)).toMatchObject({ crashes: 4, result: { stopReason: 'completed' } })
})
