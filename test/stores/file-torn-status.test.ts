import * as fs from 'node:fs'
import { Agent } from 'loopwright'
import { FileStore } from 'loopwright/file'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test } from 'vitest'
import { approve, calls, counting, crashedCopy } from '../core/helpers.js'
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

/** The status of a session in such a store is computed from its entries. */
function withoutStatus(store) {
  return { open: store.open.bind(store), read: store.read.bind(store), list: store.list.bind(store) }
}
