import { summarize, textOf } from 'loopwright'
import { expect, test } from 'vitest'
import { calls, counting, setup } from '../core/helpers.js'

const CARD = '4242 4243 4244 4245'
const KEY = `sk-${'Zq7'.repeat(30)}`
const maskOf = (secret) => {
  const hidden = (part) => (part.type === 'text' ? { ...part, text: part.text.replaceAll(secret, '[hidden]') } : part)
  const copy = (message) => ({ ...message, content: message.content.map(hidden) })
  return { model: (request, next) => next({ ...request, messages: request.messages.map(copy) }) }
}

test('compaction never splits a number that is written with spaces, so a model hook can still mask it', async () => {
  let turn = 0
  const filler = (chars) => 'so we go on '.repeat(400).slice(0, chars)
  // The number moves through the result, so that it meets each place at which the result is shortened.
  const read = counting('read', () => `${filler(turn * 7)} ${CARD} ${filler(2_400 - turn * 7)}`, { readOnly: true })
  const script = ({ messages }) => (messages.at(-1).role === 'tool' ? 'Done.' : calls(['read', { n: ++turn }]))
  const { agent, model } = setup(script, { tools: [read], middleware: [maskOf(CARD)] }, { contextWindow: 4_000 })
  while (turn < 340) await agent('Go on.')

  const sent = new Set(model.requests.flatMap(({ messages }) => messages.map(({ content }) => textOf(content))))
  expect([...sent].some((text) => text.includes('…') && text.includes('[hidden]'))).toBe(true)
  expect([...sent].filter((text) => /\b424[2-5]\b/.test(text))).toEqual([])
})

test.each([
  ['the limit on a result', { limits: { maxToolResultChars: 1_000 } }, {}],
  ['compaction', {}, { contextWindow: 1_500 }],
  ["a summary's transcript", { context: summarize() }, { contextWindow: 1_500 }],
])('%s ends no excerpt inside a key, an email address or a number', async (_, options, modelOptions) => {
  for (const secret of [KEY, 'zq7.zq7@zq7.example', CARD]) {
    const filler = (chars) => 'so we go on '.repeat(700).slice(0, chars)
    let text = ''
    const read = counting('read', () => text, { readOnly: true })
    const script = ({ messages, tools }) => (tools.length && messages.at(-1).role !== 'tool' ? calls('read') : 'Done.')
    const { agent, model } = setup(script, { tools: [read], middleware: [maskOf(secret)], ...options }, modelOptions)
    for (let offset = 0; offset < 30; offset++) {
      text = `${filler(offset * 5)} ${`${secret} and `.repeat(150)}${filler(offset * 3)}`
      await agent('Go on.')
    }
    const sent = model.requests.flatMap(({ messages }) => messages.map(({ content }) => textOf(content))).join()
    expect(sent).toMatch(/truncated|…/)
    expect(sent.match(/.{0,20}(Zq7|zq7|\b424[2-5]\b).{0,20}/)?.[0]).toBeUndefined()
  }
})

test('no page or search match of read_result ends inside a key', async () => {
  const read = counting('read', () => `${KEY} and `.repeat(400), { readOnly: true })
  const inputs = [{}, { offset: 8_000 }, { offset: 50 }, { search: 'and' }]
  const reread = ({ messages }) =>
    calls(...inputs.map((input) => ['read_result', { callId: messages.at(-1).callId, ...input }]))
  const replies = [() => calls('read'), reread, () => 'Done.']
  const options = { tools: [read], middleware: [maskOf(KEY)], limits: { maxToolResultChars: 10_000 } }
  const { agent, model } = setup((request) => replies.shift()(request), options)
  await agent('Go on.')
  const pages = model.requests
    .at(-1)
    .messages.slice(-4)
    .map(({ content }) => textOf(content))
  expect(pages.map((page) => [page.includes('[hidden]'), /Z|q7/.test(page)])).toEqual(Array(4).fill([true, false]))
})
