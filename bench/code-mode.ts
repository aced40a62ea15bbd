// The tokens billed for joining 200 records from two tools, directly and by script: `npm run bench -- code-mode`.
import { Agent, type RunResult, tool } from 'loopwright'
import { codeMode } from 'loopwright/code-mode'
import { ScriptedModel, type ScriptedTurn } from 'loopwright/testing'
import { z } from 'zod'
import { printTable } from './harness/figures.ts'

const RECORDS = 200
const TARGET_SHARE = 0.1
const QUESTION = 'What is the total of all orders for each country?'

const customers = Array.from({ length: RECORDS }, (_, index) => ({
  id: `C${1000 + index}`,
  name: `Customer number ${index}`,
  email: `customer${index}@example.com`,
  country: ['DE', 'FR', 'JP', 'US'][index % 4] as string,
  since: '2024-03-01',
}))
const orders = customers.map((_, index) => ({
  id: `A${5000 + index}`,
  customerId: `C${1000 + ((index * 7) % RECORDS)}`,
  status: 'shipped',
  placedAt: '2026-11-05T09:30:00Z',
  total: 20 + ((index * 13) % 90),
}))
const customerById = new Map(customers.map((customer) => [customer.id, customer]))
const expected: Record<string, number> = {}
for (const { customerId, total } of orders) {
  const country = customerById.get(customerId)?.country as string
  expected[country] = (expected[country] ?? 0) + total
}

const listOrders = tool({
  name: 'list_orders',
  description: 'List all orders, each as { id, customerId, status, placedAt, total }.',
  input: z.object({}),
  readOnly: true,
  execute: () => orders,
})
const listCustomers = tool({
  name: 'list_customers',
  description: 'List all customers, each as { id, name, email, country, since }.',
  input: z.object({}),
  readOnly: true,
  execute: () => customers,
})
const getCustomer = tool({
  name: 'get_customer',
  description: 'Get one customer as { id, name, email, country, since }.',
  input: z.object({ id: z.string() }),
  readOnly: true,
  execute: ({ id }) => customerById.get(id),
})

const scriptWith = (loadCustomers: string): string => `const orders = await tools.list_orders({})
const customers = ${loadCustomers}
const countryOf = new Map(customers.map(({ id, country }) => [id, country]))
const totals = {}
for (const { customerId, total } of orders) {
  const country = countryOf.get(customerId)
  totals[country] = (totals[country] ?? 0) + total
}
return totals`

/** The direct calls take as few rounds as they can, which is their cheapest case. */
const JOBS = [
  {
    title: 'Two lists',
    tools: [listOrders, listCustomers],
    direct: [{ toolCalls: [{ name: 'list_orders' }, { name: 'list_customers' }] }],
    code: scriptWith('await tools.list_customers({})'),
  },
  {
    title: 'A list, and a look-up for each record',
    tools: [listOrders, getCustomer],
    direct: [
      { toolCalls: [{ name: 'list_orders' }] },
      { toolCalls: orders.map(({ customerId }) => ({ name: 'get_customer', input: { id: customerId } })) },
    ],
    code: scriptWith('await Promise.all(orders.map(({ customerId }) => tools.get_customer({ id: customerId })))'),
  },
]

const modelFor = (turns: ScriptedTurn[]): ScriptedModel => new ScriptedModel([...turns, JSON.stringify(expected)])
const billed = ({ usage }: RunResult): number => usage.inputTokens + usage.outputTokens

const rows: string[][] = []
for (const { title, tools, direct, code } of JOBS) {
  const directly = await new Agent({ model: modelFor(direct), tools })(QUESTION)
  const model = modelFor([{ toolCalls: [{ name: 'run_code', input: { code } }] }])
  const byScript = await new Agent({ model, middleware: [codeMode({ tools })] })(QUESTION)
  const totals = byScript.toolCalls.find(({ name }) => name === 'run_code')?.output
  if (JSON.stringify(totals) !== JSON.stringify(expected)) throw new Error(`${title}: the script's totals are wrong.`)

  const share = billed(byScript) / billed(directly)
  if (share > TARGET_SHARE) process.exitCode = 1
  const tokens = [directly, byScript].map((result) => billed(result).toLocaleString('en-US'))
  rows.push([title, ...tokens, `${(share * 100).toFixed(1)}%`])
}
printTable(['Job', 'Direct calls, tokens', 'One script, tokens', 'Share'], rows)
if (process.exitCode) console.error('A script billed more than a tenth of the tokens of the direct calls.')
