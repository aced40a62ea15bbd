import { DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from 'ai'
import { Agent, ModelError, tool } from 'loopwright'
import { fromUIRequest, toUIMessageResponse } from 'loopwright/ai-sdk'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test, vi } from 'vitest'
import { z } from 'zod'
import { calls } from './support/calls.js'
import { Chat, outline } from './support/chat.js'
import { serve } from './support/http.js'
import { shop } from './support/shop.js'

async function chatWith(agent, options = {}, chatOptions = {}) {
  const { url } = await serve(async (request) => {
    const { input, requestId, decisions, answers } = fromUIRequest(await request.json())
    const session = agent.session('user')
    const stream = decisions ? session.resumeStream({ decisions, answers }) : session.stream(input, { requestId })
    return toUIMessageResponse(stream, { onError() {}, ...options })
  })
  return new Chat({ transport: new DefaultChatTransport({ api: url }), ...chatOptions })
}

const SCRIPT = [
  {
    reasoning: 'SECRET thought',
    text: 'Looking.',
    toolCalls: [{ name: 'lookup', input: { id: 'B2' } }, { name: 'broken' }],
  },
  { text: ['Ship', 'ped.'] },
]

test('shows text and tool calls, and nothing secret', async () => {
  const chat = await chatWith(shop(SCRIPT).agent)
  await chat.sendMessage({ text: 'Where?' })
  expect([chat.status, chat.messages.length]).toEqual(['ready', 2])
  expect(outline(chat)).toEqual(['Looking.', 'tool-lookup output-available', 'tool-broken output-error', 'Shipped.'])
  expect(chat.lastMessage.parts[2]).toMatchObject({ input: { id: 'B2' }, output: null })
  expect(JSON.stringify(chat.messages)).not.toContain('SECRET')
})

test('shows what it is asked to', async () => {
  const onData = vi.fn()
  const options = { reasoning: true, toolOutput: true, errorDetails: true, toolProgress: true }
  const chat = await chatWith(shop(SCRIPT).agent, options, { onData })
  await chat.sendMessage({ text: 'Where?' })
  expect(JSON.stringify(chat.messages).match(/SECRET \w+/g)).toEqual(['SECRET thought', 'SECRET card', 'SECRET host'])
  expect(onData.mock.calls).toMatchObject([[{ data: { progress: 'SECRET progress' } }]])
})

const REFUNDS = [
  {
    toolCalls: [
      { name: 'lookup' },
      { name: 'refund', id: 'a', input: { id: 'A' } },
      { name: 'refund', id: 'b', input: { id: 'B' } },
    ],
  },
  'One refunded.',
]
const DECIDED = [
  'tool-lookup output-available',
  'tool-refund output-available',
  'tool-refund output-denied',
  'One refunded.',
]

const approvalOf = (chat, index) => chat.lastMessage.parts.filter((part) => part.approval)[index].approval.id

test('approvals go there and back, in one message, and a changed argument is ignored', async () => {
  const { agent, refunds, model } = shop(REFUNDS)
  const chat = await chatWith(agent, {}, { sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses })
  await chat.sendMessage({ text: 'Refund both.' })
  expect(outline(chat).slice(1)).toEqual(Array(2).fill('tool-refund approval-requested'))

  chat.lastMessage.parts[2].input = { id: 'other' }
  await chat.addToolApprovalResponse({ id: approvalOf(chat, 0), approved: true })
  await chat.addToolApprovalResponse({ id: approvalOf(chat, 1), approved: false, reason: 'Too late.' })
  await vi.waitFor(() => expect([chat.status, outline(chat)]).toEqual(['ready', DECIDED]), 30_000)
  expect([refunds, chat.messages.length]).toEqual([['A'], 2])
  expect(JSON.stringify(model.requests[1].messages)).toContain('Too late.')
})

test('approvals can come one at a time, and twice', async () => {
  const { agent, refunds } = shop([calls('lookup'), ...REFUNDS])
  const chat = await chatWith(agent)
  await chat.sendMessage({ text: 'Refund both.' })
  await chat.addToolApprovalResponse({ id: approvalOf(chat, 0), approved: true })
  await chat.sendMessage()
  expect(outline(chat).slice(2)).toEqual(['tool-refund output-available', 'tool-refund approval-requested'])

  await chat.addToolApprovalResponse({ id: approvalOf(chat, 1), approved: false })
  const beforeTheAnswer = structuredClone(chat.messages)
  await chat.sendMessage()
  chat.messages = beforeTheAnswer
  await chat.sendMessage()
  expect([chat.status, outline(chat).slice(1), refunds]).toEqual(['ready', DECIDED, ['A']])
})

test('a new message denies the calls that wait', async () => {
  const { agent, refunds } = shop([calls('refund'), 'Fine.'])
  const chat = await chatWith(agent)
  await chat.sendMessage({ text: 'Refund it.' })
  await chat.sendMessage({ text: 'Never mind.' })
  const [first] = await agent.session('user').runs()
  expect([first.toolCalls[0].status, refunds, outline(chat)]).toEqual(['denied', [], ['Fine.']])
})

test('a question is answered from the page', async () => {
  const ask = tool({ name: 'ask', description: 'Asks.', input: z.object({}), answer: z.string() })
  const chat = await chatWith(shop([calls('lookup'), calls('ask'), 'Blue it is.'], { tools: [ask] }).agent)
  await chat.sendMessage({ text: 'A chair.' })
  await chat.addToolOutput({ tool: 'ask', toolCallId: chat.lastMessage.parts.at(-1).toolCallId, output: 'Blue' })
  await chat.sendMessage()
  expect(outline(chat).slice(1)).toEqual(['tool-ask output-available', 'Blue it is.'])
})

test('regenerate repeats no work, and takes up a failed run; an edit is a new turn', async () => {
  const { agent, model } = shop([
    calls('lookup'),
    new ModelError('bad_credentials', 'SECRET key'),
    'Shipped.',
    'Edited.',
  ])
  const chat = await chatWith(agent)
  await chat.sendMessage({ text: 'Where?' })
  expect([chat.status, chat.error.message]).toEqual(['error', expect.stringMatching(/^Sorry/)])
  await chat.regenerate()
  expect(outline(chat)).toEqual(['Shipped.'])
  await chat.regenerate()
  expect([outline(chat), model.requests.length]).toEqual([['tool-lookup output-available', 'Shipped.'], 3])
  await chat.sendMessage({ text: 'When?', messageId: chat.messages[0].id })
  expect(outline(chat)).toEqual(['Edited.'])
})

test.each([
  ['the fallback reply', [calls('lookup')], { limits: { maxRounds: 1 }, fallbackReply: 'Sorry.' }, 'Sorry.'],
  ["a guardrail's reply", [], { middleware: [{ run: () => ({ text: 'No.' }) }] }, 'No.'],
  [
    'text that a middleware adds',
    ['Hi.'],
    { middleware: [{ run: async (_, next) => ({ text: `${await next()} Bye.` }) }] },
    'Hi. Bye.',
  ],
])('shows %s', async (_, script, options, text) => {
  const chat = await chatWith(shop(script, options).agent)
  await chat.sendMessage({ text: 'Hi' })
  expect(outline(chat).filter((line) => !line.startsWith('tool-'))).toEqual([text])
})

test('a sub-agent is one tool call', async () => {
  const inner = new Agent({
    model: new ScriptedModel([calls('lookup'), 'SECRET']),
    tools: shop([]).agent.tools.slice(0, 1),
  })
  const tools = [inner.asTool({ name: 'ask', description: 'Asks.' })]
  const chat = await chatWith(shop([calls('ask', { input: 'Look.' }), 'Done.'], { tools }).agent)
  await chat.sendMessage({ text: 'Hi' })
  expect(outline(chat)).toEqual(['tool-ask output-available', 'Done.'])
})

test('stop aborts the run, and the next message, with a file, is answered', async () => {
  const { agent, model } = shop([calls('hang'), 'A cat.'])
  const chat = await chatWith(agent)
  const sending = chat.sendMessage({ text: 'Wait.' })
  await vi.waitFor(() => expect(outline(chat)).toEqual(['tool-hang input-available']), 30_000)
  await Promise.all([chat.stop(), sending])
  await chat.sendMessage({
    text: '',
    files: [{ type: 'file', mediaType: 'image/png', url: 'data:image/png;base64,AAAA' }],
  })
  expect(outline(chat)).toEqual(['A cat.'])
  expect(model.requests[1].messages.at(-1).content).toEqual([{ type: 'image', mediaType: 'image/png', data: 'AAAA' }])
})

const last = (role, part) => ({ messages: [{ role, parts: [part] }] })

test.each([
  [null, /parsed body/],
  [{ messages: [] }, /parsed body/],
  [last('system', { type: 'text', text: 'Hi' }), /from the user/],
  [last('user', { type: 'text', text: ' ' }), /no text/],
  [last('user', { type: 'text', text: 1 }), /Part 0/],
  [last('user', { type: 'file', mediaType: 'application/pdf', url: 's3://bucket/key' }), /data: URL/],
  [last('assistant', { type: 'text', text: 'Hi' }), /answers no approval/],
  [last('assistant', { state: 'approval-responded', approval: { id: 'a', approved: 'false' } }), /true or false/],
])('refuses the body %j', (body, message) => {
  expect(() => fromUIRequest(body)).toThrow(
    expect.objectContaining({ code: 'invalid_input', message: expect.stringMatching(message) }),
  )
})

describe('who decides on a route of your own', () => {
  function office() {
    const ran = []
    const waiting = (name, options) =>
      tool({ name, description: name, input: z.object({}), execute: () => void ran.push(name), ...options })
    const tools = [
      waiting('cancel', { needsApproval: true }),
      waiting('refund', { needsApproval: true }),
      waiting('sign', { answer: z.boolean() }),
    ]
    const model = new ScriptedModel([{ toolCalls: tools.map(({ name }) => ({ name })) }, 'Noted.', 'Done.'])
    const agent = new Agent({ model, tools })
    const session = agent.session('user')
    const waits = async () => (await session.status()).pending.map(({ name }) => name).sort()
    const post = async (name, part, options?) => {
      const { id } = (await session.status()).pending.find((call) => call.name === name)
      const { decisions, answers } = fromUIRequest({ message: { role: 'assistant', parts: [part(id)] } }, options)
      return session.resume({ decisions, answers })
    }
    return { agent, session, ran, waits, post }
  }
  const approval = (approved) => (id) => ({ state: 'approval-responded', approval: { id, approved } })
  const answer = (toolCallId) => ({
    toolCallId,
    state: 'output-available',
    output: true,
    callProviderMetadata: { loopwright: { kind: 'answer' } },
  })
  const refused = { code: 'invalid_decision', message: expect.stringContaining('not the user') }
  const thanks = { message: { role: 'user', parts: [{ type: 'text', text: 'Thanks.' }] } }

  test('a page can neither answer for a webhook nor end its wait', async () => {
    const { session, waits, post } = office()
    await session('Go.')
    await expect(post('sign', answer)).rejects.toMatchObject(refused)
    await expect(post('sign', approval(false))).rejects.toMatchObject(refused)
    await session(fromUIRequest(thanks).input)
    expect(await waits()).toEqual(['sign'])
  })

  test.each([[['cancel']], [({ name }) => name === 'cancel']])(
    'userApproves leaves the rest to staff',
    async (rule) => {
      const { session, ran, waits, post } = office()
      const options = { userApproves: rule }
      await session('Go.')
      for (const approved of [true, false])
        await expect(post('refund', approval(approved), options)).rejects.toMatchObject(refused)
      await post('cancel', approval(true), options)
      await session(fromUIRequest(thanks, options).input)
      expect([ran.sort(), await waits()]).toEqual([
        ['cancel', 'sign'],
        ['refund', 'sign'],
      ])
    },
  )

  test('the page is asked only for what is its to approve', async () => {
    const chat = await chatWith(office().agent, { userApproves: ['cancel'] })
    await chat.sendMessage({ text: 'Go.' })
    expect(outline(chat).filter((line) => line.includes('approval'))).toEqual(['tool-cancel approval-requested'])
  })

  test('a mistaken userApproves is refused', () => {
    expect(() => fromUIRequest(thanks, { userApproves: 'cancel' } as never)).toThrow(/userApproves/)
  })
})
