import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Agent, MemoryStore, readResultTool, slidingWindow, textOf } from 'loopwright'
import { FileStore } from 'loopwright/file'
import { SqliteStore } from 'loopwright/sqlite'
import { expect, test } from 'vitest'
import { scratchFolders } from '../stores/support/basics.js'
import { call, reader, toolOf, words } from './support.js'

const scratch = scratchFolders()
const RECEIPT = `Paid. ${words(2_000)}`

/** A session whose model makes the call that each message spells out. Every turn is as in a new process. */
function sessionIn(store, { payOptions = {}, passes = (options) => options, callId = '', context } = {}) {
  const tools = [toolOf('pay', () => RECEIPT, payOptions), reader(() => words(7_000)), readResultTool()]
  const model = {
    id: 'literal',
    contextWindow: 30_000,
    async generate({ messages }) {
      const { role, content } = messages.findLast((message) => !message.origin)
      if (role !== 'user') return { content: [{ type: 'text', text: 'Done.' }] }
      return { content: [{ type: 'toolCall', id: callId, ...JSON.parse(textOf(content)).toolCalls[0] }] }
    },
  }
  let entriesRead = 0
  const open = () => {
    const counted = {
      readsFromCheckpoints: true,
      open: (id, options) => store.open(id, options),
      list: () => store.list(),
      async read(id, options) {
        const slice = await store.read(id, passes(options))
        entriesRead += slice.entries.length
        return slice
      },
    }
    return new Agent({ model, tools, context, store: counted }).session('s')
  }
  const ask = (name, input = {}, options = {}) => open()(JSON.stringify(call(name, input)), options)
  return {
    open,
    ask,
    /** About 18 turns fill the space between two checkpoints. */
    async age(turns) {
      for (let turn = 0; turn < turns; turn++) await ask('read')
    },
    async read(callId) {
      entriesRead = 0
      const [{ output }] = (await ask('read_result', { callId })).toolCalls
      return { text: String(output).slice(0, 5), entriesRead }
    },
  }
}

const firstId = ({ toolCalls }) => toolCalls[0].id

test.each([
  ['MemoryStore', () => new MemoryStore()],
  ['FileStore', () => new FileStore({ dir: scratch() })],
  ['SqliteStore', () => new SqliteStore({ path: join(scratch(), 'sessions.db') })],
])('read_result reads no more of a %s as the result gets older', async (_name, newStore) => {
  const { ask, age, read } = sessionIn(newStore())
  await age(25)
  const id = firstId(await ask('pay'))
  await age(40)
  const early = await read(id)
  await age(80)
  expect(early.text).toBe('Paid.')
  expect(await read(id)).toEqual(early)
})

test.each(['call_0', 'functions.readDocument:0'])('the id %s is not used again after a checkpoint', async (callId) => {
  const options = { callId, context: slidingWindow(), payOptions: { readOnly: true } }
  const { open, ask, age } = sessionIn(new MemoryStore(), options)
  expect(firstId(await ask('pay'))).toBe(callId)
  await age(45)
  const ids = (await open().runs()).map(firstId)
  expect(ids.filter((id) => id === callId)).toHaveLength(1)
  expect((await ask('read_result', { callId })).toolCalls[0].output).toMatch(/^Paid\./)
})

test('a store that ignores until still gives an old result', async () => {
  const { ask, age, read } = sessionIn(new MemoryStore(), { passes: ({ until, ...rest } = {}) => rest })
  const id = firstId(await ask('pay'))
  await age(60)
  expect((await read(id)).text).toBe('Paid.')
})

test.each([
  ['longer', (text) => text.replace('\n', '\n'.repeat(100_001))],
  ['shorter', (text) => text.replace(words(7_000), 'removed')],
])('a file that an edit made %s still gives an old result', async (_name, edit) => {
  const store = new FileStore({ dir: scratch() })
  const { ask, age, read } = sessionIn(store)
  await age(17)
  const id = firstId(await ask('pay'))
  await age(45)
  writeFileSync(store.pathOf('s'), edit(readFileSync(store.pathOf('s'), 'utf8')))
  expect((await read(id)).text).toBe('Paid.')
})

test('a result that came several checkpoints after its call is the one that is read', async () => {
  const { open, ask, age, read } = sessionIn(new MemoryStore(), { payOptions: { needsApproval: true } })
  const id = firstId(await ask('pay'))
  await age(45)
  await open().resume({ decisions: { [id]: { approved: true } } })
  await age(45)
  expect((await read(id)).text).toBe('Paid.')
})

test('a denial in the turn that writes a checkpoint is the result that is read', async () => {
  const { ask } = sessionIn(new MemoryStore(), { payOptions: { needsApproval: true } })
  for (let turn = 0; turn < 15; turn++) {
    const callId = firstId(await ask('pay', { turn, note: words(5_000) }))
    const { toolCalls } = await ask('read_result', { callId }, { denyPending: true })
    expect(toolCalls[0].output).toMatch(/^The call was denied/)
  }
})
