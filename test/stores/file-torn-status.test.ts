import * as fs from 'node:fs'
import { Agent } from 'loopwright'
import { FileStore } from 'loopwright/file'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test } from 'vitest'
import { approve, calls, counting, crashedCopy, gate } from '../core/helpers.js'
import { scratchFolders } from './support/basics.js'

const scratch = scratchFolders()

test('a write that is cut between two runs leaves the status and the listing of the entries that remain', async () => {
  const tools = [counting('pay', undefined, { needsApproval: true })]
  const model = new ScriptedModel([calls('pay'), 'One.', calls('pay'), 'Two.', 'Three.', calls('pay')])
  const agentOn = (store) => new Agent({ name: 'shop', model, tools, store })
  const store = new FileStore({ dir: scratch() })
  const session = agentOn(store).session('s')
  await session('Pay.')
  await session('No.', { denyPending: true, state: { step: 1 } })
  const { pending, runId } = await session('Pay after all.', { state: { step: 2 } })
  await session('Wait.', { state: { step: 3 } })
  await session.resume(approve(...pending))
  await session('Pay again.')
  await session.rewind({ before: runId })

  const lines = fs.readFileSync(store.pathOf('s'), 'utf8').match(/.+\n/g)
  for (let kept = 1; kept < lines.length - 1; kept++) {
    const expected = await agentOn(withoutStatus(await crashedCopy(store, 's', kept)))
      .session('s')
      .status()
    for (const rest of ['', lines[kept + 1].slice(0, 20)]) {
      const torn = new FileStore({ dir: scratch() })
      fs.writeFileSync(torn.pathOf('s'), lines.slice(0, kept + 1).join('') + rest)
      const agent = agentOn(torn)
      const status = await agent.session('s').status()
      const { sessions } = await agent.sessions({ state: expected.state })
      expect([status, sessions.length], lines[kept]).toEqual([expected, 1])
    }
  }
})

test('a whole write is not taken for a cut one, however long its call id is', async () => {
  const [store, working, paid] = [new FileStore({ dir: scratch() }), gate(), gate()]
  // LiteLLM keeps Gemini's thought signature in the id.
  const toolCalls = [0, 1].map((n) => ({ name: 'pay', input: { n }, id: `call_${n}__thought__${'x'.repeat(2000)}` }))
  const tools = [counting('pay', ({ n }) => n && Promise.resolve(working.open()).then(() => paid.opened))]
  const model = new ScriptedModel(['First answer.', { toolCalls }, 'Paid.'])
  const session = new Agent({ model, tools, store }).session('s')
  await session('Hi.')
  const turn = session('Pay.')
  await working.opened
  // Only a read of the whole file would find this damage.
  const copy = new FileStore({ dir: scratch() })
  fs.writeFileSync(copy.pathOf('s'), fs.readFileSync(store.pathOf('s'), 'utf8').replace('"First answer."', '"First'))
  paid.open()
  await turn
  expect((await copy.status('s')).state).toBe('interrupted')
})

/** The status of a session in such a store is computed from its entries. */
function withoutStatus(store) {
  return { open: store.open.bind(store), read: store.read.bind(store), list: store.list.bind(store) }
}
