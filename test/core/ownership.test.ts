import { Agent, MemoryStore } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test } from 'vitest'
import { approve, counting, failure, onRequest } from './helpers.js'

const PROMPT = 'You work for Acme. Help customers with their orders.'

/** An agent with no name, whose tools are its own. */
function unnamed(store, { prompt, tools = ['refund', 'lookup'], description = undefined, name = undefined }) {
  const own = tools.map((tool) =>
    counting(tool, undefined, { needsApproval: true, ...(description && { description }) }),
  )
  const model = new ScriptedModel(onRequest('refund'))
  const session = new Agent({ name, model, store, systemPrompt: prompt, tools: own }).session('user')
  return { session, runs: () => own.flatMap((tool) => tool.runs).length }
}

test.each([
  ['the same tool names and another prompt', { prompt: PROMPT }, { prompt: 'You are an auditor.' }],
  ['a prompt that differs in one sentence', { prompt: PROMPT }, { prompt: PROMPT.replace('Acme', 'Globex') }],
  ['the same prompt and other tools', { prompt: PROMPT }, { prompt: PROMPT, tools: ['ship'] }],
  ['the same prompt and some of the tools', { prompt: PROMPT }, { prompt: PROMPT, tools: ['refund', 'ship'] }],
  ['the same prompt and fewer tools', { prompt: PROMPT }, { prompt: PROMPT, tools: ['lookup'] }],
  ['another role', { prompt: { role: 'Sell.' } }, { prompt: { role: 'Buy.' } }],
  ['no prompt and other tools', {}, { tools: ['ship'] }],
  ['no prompt and other tools of the same names', {}, { description: 'Works on payroll.' }],
  ['a prompt, where the owner has none', {}, { prompt: PROMPT }],
  ['another prompt function', { prompt: () => 'Sell.' }, { prompt: () => 'Buy.' }],
])('an unnamed agent with %s cannot resume a run', async (_name, first, second) => {
  const store = new MemoryStore()
  const [owner, other] = [unnamed(store, first), unnamed(store, second)]
  const { pending } = await owner.session('Refund me.')
  const before = await store.read('user')

  const error = await failure(other.session.resume(approve(...pending)))
  expect(error).toMatchObject({ code: 'cannot_resume', message: expect.stringMatching(/takeOver.*name/) })
  expect((await store.read('user')).entries).toEqual(before.entries)
  expect((await owner.session.resume(approve(...pending))).text).toBe('Done.')
  expect([owner.runs(), other.runs()]).toEqual([1, 0])
})

test.each([
  ['an added tool', { prompt: PROMPT }, { prompt: PROMPT, tools: ['ship', 'lookup', 'refund'] }],
  ['an added tool and no prompt', {}, { tools: ['ship', 'lookup', 'refund'] }],
  ['an added sentence', { prompt: PROMPT }, { prompt: PROMPT.replace('. ', '. Be brief. ') }],
  [
    'sentences in another order',
    { prompt: PROMPT },
    { prompt: 'Help customers with their orders.\nYou work for Acme.' },
  ],
  [
    'a sentence and a tool added',
    { prompt: '你是客服。' },
    { prompt: '你是客服。请简短。', tools: ['refund', 'lookup', 'ship'] },
  ],
  ['new tool descriptions', { prompt: PROMPT }, { prompt: PROMPT, description: 'Reworded.' }],
  ['an added rule', { prompt: { rules: ['Ask first'] } }, { prompt: { rules: ['Be brief', 'Ask first'] } }],
  ['a name', { prompt: PROMPT }, { prompt: PROMPT, name: 'support' }],
])('an unnamed agent keeps its runs after a deploy with %s', async (_name, first, second) => {
  const store = new MemoryStore()
  const { pending } = await unnamed(store, first).session('Refund me.')
  const deployed = unnamed(store, second)
  expect((await deployed.session.resume(approve(...pending))).text).toBe('Done.')
  expect(deployed.runs()).toBe(1)
})

test('takeOver continues a run after any other change', async () => {
  const store = new MemoryStore()
  const { pending } = await unnamed(store, { prompt: PROMPT }).session('Refund me.')
  const deployed = unnamed(store, { prompt: 'Rewritten.', tools: ['refund'] })
  await deployed.session.resume({ ...approve(...pending), takeOver: true })
  expect(deployed.runs()).toBe(1)
})
