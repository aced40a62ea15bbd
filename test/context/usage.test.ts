import { createHash } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { countTokens } from 'gpt-tokenizer/encoding/o200k_base'
import { ModelError, slidingWindow, summarize } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, test } from 'vitest'
import { chat, longTurn, reader, scripted, shown, talk, words } from './support.js'

const tokensIn = (request) =>
  Math.ceil(request.messages.flatMap(({ content }) => content.map((part) => part.text ?? '')).join('').length / 4)
const counting =
  (count, more = {}) =>
  (request) => ({ text: 'Yes.', usage: { inputTokens: count(request), outputTokens: 1 }, ...more })

describe('estimates', () => {
  const read = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8').slice(0, 20_000)
  const translated = (language) =>
    read(`node_modules/typescript/lib/${language}/diagnosticMessages.generated.json`).replace(/^.*": "|",$/gm, '')
  const rows = Array.from({ length: 60 }, (_, n) => ({ order_id: `W${n * 7_919}`, price: n * 3.17, status: 'shipped' }))
  const hashes = rows.map(({ order_id }) => createHash('sha256').update(order_id).digest('hex'))

  test.each([
    ['English', read('node_modules/typescript/LICENSE.txt')],
    ['Markdown', read('docs/context.md')],
    ['code', read('src/context/fitter.ts')],
    ['JSON', JSON.stringify(rows)],
    ['indented JSON', JSON.stringify(rows, null, 2)],
    ['CSV', rows.map((row) => Object.values(row).join()).join('\n')],
    ['hashes', hashes.join('\n')],
    ...['zh-cn', 'ja', 'ko', 'ru', 'de', 'es', 'fr', 'tr'].map((language) => [language, translated(language)]),
  ])('of %s are within 20%% of a real tokenizer', async (_kind, text) => {
    const { rounds } = await scripted(['Yes.']).agent(text)
    expect(Math.abs(rounds[0].context.estimatedTokens / countTokens(text) - 1)).toBeLessThan(0.2)
  })

  test.each([0.6, 1.5, 3])('are corrected for a tokenizer that counts %s times as much', async (factor) => {
    const count = (request) => Math.round(tokensIn(request) * factor)
    const { agent, model, warnings } = scripted(counting(count), { context: slidingWindow({ maxTokens: 10_000 }) })
    await talk(agent, 120, () => words(200))
    const most = Math.max(...model.requests.map(count))
    expect(most).toBeGreaterThan(9_000)
    expect(most).toBeLessThan(10_200)
    expect(warnings).toEqual([])
  })
})

test.each([1, 10, 1_000, 2_000, 4_096, 50_000, 1_000_000])(
  'a constant usage of %i never cuts or refuses',
  async (inputTokens) => {
    const next = longTurn(12)
    const script = () => ({
      ...[next()].map((reply) => (reply.toolCalls ? reply : { text: reply }))[0],
      usage: { inputTokens },
    })
    const { agent, cuts, warnings, last } = scripted(script, {
      model: { contextWindow: 20_000 },
      tools: [reader(() => words(1_000))],
    })
    await talk(agent, 3)
    expect(cuts).toEqual([])
    expect(last().messages).toHaveLength(29)
    expect(new Set(warnings.map(({ runId }) => runId)).size).toBe(warnings.length)
  },
)

describe('a server that silently drops the start of the prompt', () => {
  const byToken = (request) => Math.min(4_096, tokensIn(request))
  function byMessage({ messages }) {
    const from = messages.findIndex((_, at) => tokensIn({ messages: messages.slice(at) }) <= 4_096)
    return tokensIn({ messages: messages.slice(from) })
  }

  test.each([
    ['tokens', byToken],
    ['whole messages', byMessage],
  ])('by %s is noticed and worked around', async (_how, count) => {
    const { agent, model, warnings } = scripted(counting(count))
    await talk(agent, 60, (turn) => words(200 + ((turn * 137) % 300)))
    expect(warnings).toMatchObject([{ code: 'prompt_truncated', message: expect.stringContaining('contextWindow') }])
    expect(Math.max(...model.requests.slice(22).map(tokensIn))).toBeLessThanOrEqual(4_096)
    expect(Math.max(...model.requests.slice(22).map(tokensIn))).toBeGreaterThan(2_500)
  })

  test('has its answer to a truncated prompt thrown away, and is asked again with one that fits', async () => {
    const script = (request) => counting(byToken, { text: tokensIn(request) > 4_096 ? 'Blind.' : 'Yes.' })(request)
    const { agent } = scripted(script)
    for (const size of [500, 2_000, 1_500]) await agent('word '.repeat(size * 0.8))
    const { text, failedAttempts, usage } = await agent('word '.repeat(2_900))
    expect([text, failedAttempts.map(({ error }) => error.code)]).toEqual(['Yes.', ['context_overflow']])
    expect(usage.inputTokens).toBeGreaterThan(4_096)
  })

  test('is not sent an oversized summary request either', async () => {
    const { agent, model } = scripted(counting(byToken), { context: summarize() })
    await talk(agent, 30, () => words(600))
    const summaries = model.requests.filter(({ system }) => system)
    expect(summaries.length).toBeGreaterThan(2)
    expect(Math.max(...summaries.map(tokensIn))).toBeLessThanOrEqual(4_096)
  })

  test('is sent nothing over a declared window', async () => {
    const { agent, model } = scripted(counting(byToken), { model: { contextWindow: 4_096 }, messages: chat(50) })
    await agent('Go.')
    await expect(agent(words(5_000))).rejects.toMatchObject({ code: 'context_overflow' })
    expect(model.requests.map((request) => tokensIn(request) <= 4_096)).toEqual([true])
  })

  test('is not suspected when it merely leaves old reasoning uncounted', async () => {
    const spoken = ({ messages }) => 1_500 + messages.length * 30
    const { agent, cuts, warnings } = scripted(counting(spoken, { reasoning: words(3_000) }), {
      systemPrompt: words(1_500),
    })
    await talk(agent, 15)
    expect([cuts, warnings]).toEqual([[], []])
  })
})

describe('an input that cannot fit', () => {
  const refuseLong = (details) => (request) =>
    tokensIn(request) > 8_000 ? new ModelError('context_overflow', 'Too long.', details) : 'Yes.'

  test.each([
    ['declared', { contextWindow: 8_000 }, {}, 0],
    ['named in the error', {}, { contextWindow: 8_000 }, 1],
    ['never named', {}, {}, 3],
  ])(
    'in a window that is %s gets a clear error, and leaves the view as it was',
    async (_how, model, details, mostSent) => {
      const writer = new ScriptedModel(() => 'They talked.')
      const run = scripted(refuseLong(details), { model, messages: chat(10), context: summarize({ model: writer }) })
      await run.agent('Before.')
      const before = shown(run.last()).slice(0, -1)
      await expect(run.agent(words(20_000))).rejects.toMatchObject({
        code: 'context_overflow',
        message: expect.stringContaining('Shorten the input'),
      })
      expect(run.model.requests.length - 1).toBeLessThanOrEqual(mostSent)
      if (mostSent < 3) expect(writer.requests).toEqual([])
      await run.agent('After.')
      expect(run.warnings.map(({ code }) => code)).toEqual(mostSent ? ['content_removed'] : [])
      expect(shown(run.last()).startsWith(before)).toBe(true)
      expect(run.last().messages).toHaveLength(23)
    },
  )

  test('is still sent when the window is only assumed', async () => {
    const { agent, cuts } = scripted(longTurn(5), { tools: [reader(() => words(500))] })
    expect((await agent(words(200_000))).text).toBe('Done.')
    expect(cuts).toEqual([])
  })
})
