import { Agent, tool } from 'loopwright'
import { lintTools, reviewTools } from 'loopwright/inspect'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test, vi } from 'vitest'
import { z } from 'zod'
import { z as z3 } from 'zod/v3'

const GOOD = 'Look up the status of an order. Use it when a customer asks where an order is.'
const orderId = z.string().describe('Order number, such as A123')
const make = (more = {}) =>
  tool({ name: 'query_order', description: GOOD, input: z.object({ orderId }), execute: () => 1, ...more })
const lint = (tools, systemPrompt = undefined) =>
  lintTools(new Agent({ model: new ScriptedModel([]), tools, systemPrompt }))
const codes = (...args) => lint(...args).map((finding) => finding.code)

describe('lintTools', () => {
  test.each([
    {},
    { description: '查询订单的当前状态。当用户询问订单进度时使用。' },
    { description: '注文の現在の状況を調べて返します。' },
    { description: '冻结订单。客户报告账号被盗时立即调用。' },
    { description: 'Returns the shipping state and the total of an order.' },
    { name: 'search_products', description: '根据关键词搜索商品，返回匹配的商品列表' },
    { name: 'merge_pull_request', description: 'Merge a pull request' },
    { name: 'get_news', description: 'Fetches the latest headlines on a topic.' },
    { input: z.object({ path: z.string(), issue_number: z.number(), id: z.string(), date: z.iso.date() }) },
    { input: z.object({ headers: z.record(z.string(), z.any()).describe('HTTP headers to send, by name') }) },
    { input: { type: 'object', properties: {}, $defs: { unused: { type: 'object', properties: { data: {} } } } } },
    { input: z.object({}) },
    { input: z.object({ orderId: orderId.nullable(), speed: z.enum(['fast', 'slow']), to: z.object({ orderId }) }) },
    { input: z3.object({ orderId: z3.string().describe('Order number') }) },
  ])('is quiet on a good tool (%#)', (more) => {
    expect(lint([make(more)])).toEqual([])
  })

  test.each([
    ['vague_name', 'get_data', { name: 'get_data' }],
    ['vague_name', 'executeQuery', { name: 'executeQuery' }],
    ['vague_name', 'tool1', { name: 'tool1' }],
    ['thin_description', 'Query the order', { description: 'Query the order for a user' }],
    ['thin_description', '查询订单', { description: '查询订单' }],
    [
      'undocumented_parameter',
      'arg1, lines[].date',
      { input: z.object({ arg1: z.string(), lines: z.array(z.object({ sku: z.string(), date: z.string() })) }) },
    ],
    ['undocumented_parameter', 'mode', { input: z3.object({ mode: z3.string() }) }],
    [
      'undocumented_parameter',
      'line.data',
      {
        input: {
          type: 'object',
          properties: { line: { $ref: '#/$defs/line' } },
          $defs: { line: { type: 'object', properties: { data: { type: 'string' }, next: { $ref: '#/$defs/line' } } } },
        },
      },
    ],
    ['thin_description', 'various', { description: 'A useful helper that handles various things related to orders.' }],
    ['thin_description', 'TODO', { description: 'TODO' }],
    ['thin_description', '处理', { description: '处理各种相关的数据' }],
    ['untyped_parameter', 'filter', { input: z.object({ filter: z.any().describe('A filter') }) }],
    ['untyped_parameter', 'filter', { input: z3.object({ filter: z3.record(z3.any()).describe('A filter') }) }],
    ['untyped_parameter', 'its input', { input: z.record(z.string(), z.string()) }],
  ])('finds %s (%s)', (code, evidence, more) => {
    const one = make(more)
    expect(lint([one])).toMatchObject([{ code, tool: one.name, message: expect.stringContaining(evidence) }])
  })

  test('finds tools that overlap, unless a description tells them apart', () => {
    const other = 'Gives the details of a purchase when asked.'
    expect(codes([make(), make({ name: 'getOrder', description: other })])).toEqual(['overlapping_tools'])
    expect(codes([make(), make({ name: 'parcel_state' })])).toEqual(['overlapping_tools'])
    expect(
      codes([make(), make({ name: 'getOrder', description: `${other} For its status use query_order.` })]),
    ).toEqual([])
    const switches = ['Enable', 'Disable'].map((verb) =>
      make({
        name: `${verb}_alerts`,
        description: `${verb} the delivery alerts of an order when a customer asks for it.`,
      }),
    )
    expect(codes(switches)).toEqual([])
    const converter = (from, to) =>
      make({ name: `${from}_to_${to}`, description: `Converts ${from} to ${to} when asked.` })
    expect(codes([converter('usd', 'eur'), converter('eur', 'usd')])).toEqual([])
  })

  test.each([
    ['Always use refund_order for refunds.', ['refund_order']],
    ['退款时调用issue_coupon，查单用query_order。', ['issue_coupon']],
    ['Use the `weather` tool.', ['weather']],
    [
      'Call query_order with the orderId. Write snake_case, give the refund_id, mention the iPhone and get_help@shop.test.',
      [],
    ],
  ])('finds the missing tools in "%s"', (prompt, names) => {
    expect(lint([make()], prompt).map((finding) => finding.tool)).toEqual(names)
  })

  test('does not take shared boilerplate for overlap', () => {
    const boilerplate = 'Part of the workspace API. Responses: 400 bad request, 403 forbidden, 429 too many requests.'
    const tools = ['page', 'block', 'comment'].map((noun) =>
      make({ name: `archive_${noun}`, description: `Archive a ${noun}. ${boilerplate}` }),
    )
    expect(lint(tools)).toEqual([])
  })

  test('reads a very long description and prompt', () => {
    const long = `${'\n'.repeat(200_000)}${'订单 state '.repeat(30_000)}${'a_'.repeat(100_000)}`
    expect(lint([make({ description: GOOD + long })], `${long}/`)).toEqual([])
  })

  test('refuses what is no agent', () => {
    expect(() => lintTools(undefined)).toThrow('expected an Agent')
  })
})

describe('reviewTools', () => {
  const execute = vi.fn()
  const agent = { systemPrompt: 'Never look up orders.', tools: [make({ execute })] }
  const conflict = { code: 'prompt_conflict', tool: 'query_order', message: 'It is forbidden.', fix: 'Allow it.' }

  test('shows the model the prompt and the tools as data, and sends back a finding about a made-up tool', async () => {
    const model = new ScriptedModel(
      [{ ...conflict, tool: 'made_up' }, conflict].map((one) => JSON.stringify({ findings: [one] })),
    )
    expect(await reviewTools(agent, { model })).toEqual([conflict])
    const [{ messages, tools }] = model.requests
    expect(JSON.parse(messages[0].content[0].text)).toMatchObject({
      systemPrompt: agent.systemPrompt,
      tools: [{ description: GOOD }],
    })
    expect(tools).toEqual([])
    expect(execute).not.toHaveBeenCalled()
  })

  test('a review that was cut off does not pass for a clean one', async () => {
    const model = new ScriptedModel([{ text: '{"findings":[', ending: 'truncated' }])
    await expect(reviewTools(agent, { model })).rejects.toThrow('stopped early (truncated)')
  })
})
