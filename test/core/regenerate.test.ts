// People regenerate an answer because something in it failed. What did take effect must not be done again for that.
import { ModelError, ToolError, textOf, tool } from 'loopwright'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import { approve, calls, counting, onRequest, setup } from './helpers.js'

/** A model that makes the calls that the user lists, one in each round. */
function obedient({ messages }) {
  if (textOf(messages.at(-1).content) === 'Hello') return 'Hello.'
  const said = messages.filter(({ content }) => !textOf(content).startsWith('Hello'))
  const start = said.findLastIndex(({ role, origin }) => role === 'user' && !origin)
  const round = said.slice(start).filter(({ role }) => role === 'assistant').length
  const name = textOf(said[start].content).split(' ')[round]
  return name ? calls([name, name === 'helper' ? { input: 'Notify.' } : {}]) : 'Done.'
}

function shop() {
  const done = []
  let hasFailed = false
  const failsNow = () => {
    const isFirst = !hasFailed
    hasFailed = true
    return isFirst
  }
  const act = (name, options = {}) => counting(name, () => done.push(name), options)
  const flaky = counting('flaky', () => (failsNow() ? ToolError.cancelled('Not now.') : done.push('flaky')))
  const script = (request) => (failsNow() ? new ModelError('bad_request', 'No.') : onRequest('notify')(request))
  const helper = setup(script, { tools: [act('notify')] }).agent.asTool({ name: 'helper', description: 'x' })
  const ask = tool({ name: 'ask', description: 'x', input: z.object({}), answer: z.string() })
  const tools = [flaky, helper, ask, act('refund'), act('guarded', { needsApproval: true })]
  return { done, session: setup(obedient, { tools }).agent.session('s') }
}

describe.each([
  ['a rewind', (session, before) => session.rewind({ before }).then(() => session)],
  ['a fork', (session, before) => session.fork('copy', { before })],
])('after %s', (_, leave) => {
  test.each([
    ['flaky refund', ['refund', 'flaky']],
    ['helper refund', ['refund', 'notify']],
    ['flaky refund flaky', ['refund', 'flaky']],
  ])('a call that had failed does not make the others run again: %s', async (request, expected) => {
    const { done, session } = shop()
    const branch = await leave(session, (await session(request)).runId)
    await branch(request.replace(/ flaky$/, ''))
    expect(done).toEqual(expected)
  })

  test('nor does one that had been denied', async () => {
    const { done, session } = shop()
    const { runId, pending } = await session('guarded refund')
    await session.resume({ decisions: { [pending[0].id]: { approved: false } } })
    const branch = await leave(session, runId)
    await branch.resume(approve(...(await branch('guarded refund')).pending))
    expect(done).toEqual(['refund', 'guarded'])
  })

  test('nor does a turn that comes while the repeat is paused', async () => {
    const { done, session } = shop()
    const { runId, pending } = await session('flaky ask refund')
    await session.resume({ answers: { [pending[0].id]: 'Yes' } })
    const branch = await leave(session, runId)
    const paused = await branch('flaky ask refund')
    await branch('Hello')
    await branch.resume({ answers: { [paused.pending[0].id]: 'Yes' } })
    expect((await branch.runs())[0].toolCalls.at(-1)).toMatchObject({ name: 'refund', replayed: true })
    expect(done).toEqual(['refund', 'flaky'])
  })

  test('a call that one repeat skipped is replayed in the next', async () => {
    const tools = ['refund', 'email', 'close'].map((name) => counting(name))
    const script = [calls('refund', 'email', 'close'), 'Done.', calls('refund', 'close'), 'Done.']
    const session = setup([...script, calls('refund'), calls('email'), calls('close'), 'Done.'], {
      tools,
    }).agent.session('s')
    await session.rewind({ before: (await session('Go')).runId })
    const branch = await leave(session, (await session('Go')).runId)
    await branch('Go')
    expect(tools.map(({ runs }) => runs.length)).toEqual([1, 1, 1])
  })

  test('a later turn is no repeat once that call has run', async () => {
    const { done, session } = shop()
    const branch = await leave(session, (await session('flaky refund')).runId)
    await branch('flaky')
    await branch('refund')
    expect(done).toEqual(['refund', 'flaky', 'refund'])
  })

  test.each([
    ['that turn is regenerated too', [], 0, ['refund', 'flaky']],
    ['it is regenerated after a chat', ['Hello'], 0, ['refund', 'flaky']],
    ['only a later turn is left', ['Hello'], 1, ['refund', 'flaky', 'refund']],
    ['another side effect has run since', ['helper'], 0, ['refund', 'flaky', 'notify', 'refund']],
  ])(
    'what the repeat did not come to is replayed only if it still is a repeat: %s',
    async (_, later, first, expected) => {
      const { done, session } = shop()
      await session.rewind({ before: (await session('flaky refund')).runId })
      const runs = []
      for (const request of ['flaky', ...later]) runs.push(await session(request))
      const branch = await leave(session, runs[first].runId)
      await branch([...(first ? [] : ['flaky', ...later]).filter((name) => name !== 'Hello'), 'refund'].join(' '))
      expect(done).toEqual(expected)
    },
  )
})
