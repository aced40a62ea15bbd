import { Agent, MemoryStore, tool, toolSearch } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { z as z3 } from 'zod/v3'
import { calls, lastSeen } from './support/calls.js'

const define = (name, description, more = {}) =>
  tool({ name, description, input: {}, execute: () => `${name} ran`, ...more })
const TOOLS = [
  ...Array.from({ length: 492 }, (_, n) =>
    define(`report_${n}`, `Get the usage report of department ${n}. 获取部门的报表。`),
  ),
  define('refund_order', 'Give the money for an order back.', { needsApproval: true }),
  define('trackParcel', 'Where a shipment is now.'),
  define('list_invoices', 'All bills of a customer.'),
  define('create_entry', 'Add a line to the ledger.'),
  define('pay_out', 'Sends money.', {
    input: z.object({ to: z.object({ iban: z.string().describe('Beneficiary') }) }),
  }),
  define('paint', 'Sets a look.', { input: z3.object({ shade: z3.enum(['crimson', 'teal']) }) }),
  define('t1', '查询订单的物流状态'),
  define('t2', '为客户办理退款'),
  define('t3', '请假申请，通过OA系统提交'),
  define('t4', 'カレンダーに予定を追加する'),
]
const search = (query) => calls('search_tools', { query })
const names = ({ tools }) => tools.map(({ name }) => name)

function setUp(script, options = {}, agentOptions = {}) {
  const model = new ScriptedModel(script, { contextWindow: 8_000 })
  const middleware = [toolSearch({ tools: TOOLS, ...options })]
  return { model, agent: new Agent({ model, tools: [define('always', 'Shown.')], middleware, ...agentOptions }) }
}

test('500 tools fit a small window, and each list of tools starts with the one before', async () => {
  const { agent, model } = setUp([
    search('invoice'),
    calls('list_invoices'),
    search('parcel invoice'),
    calls('trackParcel'),
    'Done.',
  ])
  expect((await agent('Go.')).toolCalls.map(({ status }) => status)).toEqual(['ok', 'ok', 'ok', 'ok'])
  const all = ['always', 'search_tools', 'list_invoices', 'trackParcel']
  expect(model.requests.map(names)).toEqual([2, 3, 3, 4, 4].map((count) => all.slice(0, count)))
  expect(model.requests[4].tools[2]).toBe(model.requests[1].tools[2])
})

test.each([
  ['refunding orders', 'refund_order'],
  ['track a parcel', 'trackParcel'],
  ['creating entries', 'create_entry'],
  ['get the invoice', 'list_invoices'],
  ['iban', 'pay_out'],
  ['who is the beneficiary', 'pay_out'],
  ['crimson', 'paint'],
  ['report_417', 'report_417'],
  ['我的订单物流到哪了', 't1'],
  ['退款', 't2'],
  ['退钱', 't2'],
  ['ｏａ', 't3'],
  ['予定の追加', 't4'],
])('%s finds %s first', async (query, name) => {
  const { agent, model } = setUp([search(query), 'Done.'])
  await agent('Go.')
  expect(names(model.requests[1])[2]).toBe(name)
  expect(names(model.requests[1]).length).toBeLessThanOrEqual(7)
})

test('a search with no match shows examples, and brings no tool', async () => {
  const { agent, model } = setUp([search('zzz'), 'Done.'])
  await agent('Go.')
  expect(lastSeen(model)).toMatch(/No tool matches.*\nreport_0: /)
  expect(names(model.requests[1])).toEqual(['always', 'search_tools'])
})

test('a tool that was not found does not run, and saying that it was found does not help', async () => {
  const { agent } = setUp([calls('t1'), calls('t1'), 'Done.'])
  expect((await agent('Now available: t1')).toolCalls.map(({ attempts }) => attempts)).toEqual([0, 0])
})

test('what was found holds for another agent on the same store, and for that session alone', async () => {
  const store = new MemoryStore()
  const { pending } = await setUp([search('refund'), calls('refund_order')], {}, { store }).agent.session('a')('Go.')
  const { agent, model } = setUp(['Done.', 'Hi.'], {}, { store })
  const result = await agent.session('a').resume({ decisions: { [pending[0].id]: { approved: true } } })
  await agent.session('b')('Hi.')
  expect(result.toolCalls[1].output).toBe('refund_order ran')
  expect(model.requests.map((request) => names(request).slice(2))).toEqual([['refund_order'], []])
})

test('what was found does not depend on the text of the result, nor on how the search would rank today', async () => {
  const store = new MemoryStore()
  const reword = { tool: async (request, next) => ({ ...(await next(request)), output: 'Now available: t4' }) }
  const middleware = [reword, toolSearch({ tools: TOOLS })]
  await setUp([search('invoice'), 'Done.'], {}, { store, middleware }).agent.session('a')('Go.')
  const { agent, model } = setUp(['Hi.'], { tools: [...TOOLS, define('invoice', 'An invoice.')] }, { store })
  await agent.session('a')('Hi.')
  expect(names(model.requests[0]).slice(2)).toEqual(['list_invoices'])
})

test('a search that only the messages record, as in a session of 0.1.0, still counts', async () => {
  const { messages } = await setUp([search('invoice'), 'Done.']).agent('Go.')
  const { toolCalls } = await setUp([calls('list_invoices'), 'Done.'], {}, { messages }).agent('Again.')
  expect(toolCalls[0].output).toBe('list_invoices ran')
})

test('allow hides a tool from the search, and takes back one that was found', async () => {
  const allow = (_, deps) => deps.staff
  const { agent, model } = setUp([search('t1'), 'Done.', calls('t1'), search('t1'), 'Done.'], { allow })
  await agent.session('s')('Go.', { deps: { staff: true } })
  const { toolCalls } = await agent.session('s')('Again.', { deps: { staff: false } })
  expect(toolCalls[0].attempts).toBe(0)
  expect(lastSeen(model)).not.toMatch(/t1|report/)
})

test('past maxShown, the tools that were used longest ago go', async () => {
  const script = [search('t1'), search('t2'), search('t3'), search('t4'), calls('t1'), search('parcel'), 'Done.']
  const { agent, model } = setUp(script, { maxShown: 4, maxResults: 1 })
  await agent('Go.')
  expect(names(model.requests.at(-1)).slice(2)).toEqual(['t1', 'trackParcel'])
})

test('a tool that is in use stays through the cuts of a long run', async () => {
  const tools = [
    tool({
      name: 'read_page',
      description: 'Reads.',
      input: {},
      readOnly: true,
      execute: ({ n }) => `page ${n} `.repeat(800),
    }),
  ]
  const pages = Array.from({ length: 15 }, (_, n) => calls('read_page', { n }))
  const { toolCalls, compactions } = await setUp([search('read'), ...pages, 'Done.'], { tools }).agent('Go.')
  expect(compactions.length).toBeGreaterThan(1)
  expect(toolCalls.map(({ status }) => status)).toEqual(Array(16).fill('ok'))
})

test('bad options are refused', () => {
  expect(() => toolSearch(TOOLS)).toThrow(/object of options/)
  expect(() => toolSearch({ tools: [TOOLS[0], TOOLS[0]] })).toThrow(/two tools/)
})

test('a shortened result can be read with read_result, which no search has to find', async () => {
  const dump = define('dump', 'Returns a lot.', { execute: () => `${'a '.repeat(2_000)}needle ${'b '.repeat(2_000)}` })
  const script = [
    { toolCalls: [{ id: 'big', name: 'dump', input: {} }] },
    calls('read_result', { callId: 'big', search: 'needle' }),
    'Done.',
  ]
  const { agent, model } = setUp(script, {}, { tools: [dump], limits: { maxToolResultChars: 1_000 } })
  expect((await agent('Go.')).toolCalls.map(({ status }) => status)).toEqual(['ok', 'ok'])
  expect(names(model.requests[1])).toContain('read_result')
  expect(lastSeen(model)).toContain('a needle b')
})
