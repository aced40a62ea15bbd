import { Agent, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { expect } from 'vitest'

/** A backup is restored under `store`, which has cached a later turn. `other` then adds `turns` turns of its own. */
export async function checkRestoredLog({ store, other, backUp, restore, turns }) {
  const model = new ScriptedModel(() => 'ok')
  const [cached, elsewhere] = [store, other].map((one) => new Agent({ store: one, model }).session('s'))
  await cached('saved')
  await backUp()
  await cached('lost')
  await restore()
  const later = Array.from({ length: turns }, (_, turn) => `a turn after the restore, number ${turn}`)
  for (const text of later) await elsewhere(text)
  await cached('last')
  const asked = model.requests.at(-1).messages.filter(({ role }) => role === 'user')
  expect(asked.map(({ content }) => textOf(content))).toEqual(['saved', ...later, 'last'])
}
