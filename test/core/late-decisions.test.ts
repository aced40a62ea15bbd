// A decision can arrive after its call has ended, as when a person answers an old e-mail or a webhook is sent again.
import { workflow } from 'loopwright'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { approve, never } from './helpers.js'

test('one does not start a workflow again that was cancelled', async () => {
  const session = workflow({
    name: 'order',
    async run(flow) {
      await flow.step('reserve', () => 'reserved', { needsApproval: true })
      await flow.wait('address', z.string())
    },
  }).session('s')
  const approval = approve(...(await session('Order', { requestId: 'order' })).pending)
  const [{ id }] = (await session.resume(approval)).pending
  await session.stop({ requestId: 'order' })
  for (const late of [approval, { answers: { [id]: 'Rome' } }, { decisions: { [id]: { approved: false } } }])
    expect(await session.resume(late)).toMatchObject({ stopReason: 'aborted', pending: [] })
})

test('one that is repeated continues a workflow that its first try aborted', async () => {
  const stop = new AbortController()
  const session = workflow({
    name: 'order',
    async run(flow) {
      await flow.step('reserve', () => 'reserved', { needsApproval: true })
      return flow.step('read', () => (stop.signal.aborted ? 'read' : (stop.abort() ?? never())), { readOnly: true })
    },
  }).session('s')
  const approval = approve(...(await session('Order')).pending)
  expect((await session.resume({ ...approval, signal: stop.signal })).stopReason).toBe('aborted')
  expect((await session.resume(approval)).output).toBe('read')
})
