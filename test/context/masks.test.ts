import { textOf } from 'loopwright'
import { expect, test } from 'vitest'
import { calls, counting, setup } from '../core/helpers.js'

const CARD = '4242 4243 4244 4245'
const hide = (part) => (part.type === 'text' ? { ...part, text: part.text.replaceAll(CARD, '[card]') } : part)
const masked = (message) => ({ ...message, content: message.content.map(hide) })
const mask = { model: (request, next) => next({ ...request, messages: request.messages.map(masked) }) }

test('compaction never splits a number that is written with spaces, so a model hook can still mask it', async () => {
  let turn = 0
  const filler = (chars) => 'so we go on '.repeat(400).slice(0, chars)
  // The number moves through the result, so that it meets each place at which the result is shortened.
  const read = counting('read', () => `${filler(turn * 7)} ${CARD} ${filler(2_400 - turn * 7)}`, { readOnly: true })
  const script = ({ messages }) => (messages.at(-1).role === 'tool' ? 'Done.' : calls(['read', { n: ++turn }]))
  const { agent, model } = setup(script, { tools: [read], middleware: [mask] }, { contextWindow: 4_000 })
  while (turn < 340) await agent('Go on.')

  const sent = new Set(model.requests.flatMap(({ messages }) => messages.map(({ content }) => textOf(content))))
  expect([...sent].some((text) => text.includes('…') && text.includes('[card]'))).toBe(true)
  expect([...sent].filter((text) => /\b424[2-5]\b/.test(text))).toEqual([])
})
