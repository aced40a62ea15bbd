import { Agent, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { expect, onTestFinished, vi } from 'vitest'

/** Long enough that the ends of two turns are the same bytes, whatever began them. */
const ANSWER = 'The same answer. '.repeat(100)

/**
 * A backup is restored under `store`, which has cached a later turn. `other` then adds `turns` turns of its own. The
 * first is exactly as large as the lost one, and ends the same way.
 */
export async function checkRestoredLog({ store, other, backUp, restore, turns }) {
  vi.useFakeTimers({ toFake: ['Date', 'performance'] })
  onTestFinished(() => vi.useRealTimers())
  const model = new ScriptedModel(() => ANSWER)
  const [cached, elsewhere] = [store, other].map((one) => new Agent({ store: one, model }).session('s'))
  await cached('saved')
  await backUp()
  await cached('lost 0')
  const { entries, bytes } = (await store.read('s')).position
  await restore()
  const later = Array.from({ length: turns }, (_, turn) => `kept ${turn}`)
  for (const text of later) await elsewhere(text)
  if (turns === 1) expect((await store.read('s')).position).toMatchObject({ entries, bytes })
  await cached('last')
  const asked = model.requests.at(-1).messages.filter(({ role }) => role === 'user')
  expect(asked.map(({ content }) => textOf(content))).toEqual(['saved', ...later, 'last'])
}
