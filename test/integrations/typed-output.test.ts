import fc from 'fast-check'
import { Agent, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { z as z3 } from 'zod/v3'
import { calls, lastSeen } from './support/calls.js'

const output = z.object({ total: z.number() })
const lookup = tool({ name: 'lookup', description: 'Looks up.', input: {}, execute: () => 3 })

function setUp(script, options = {}) {
  const model = new ScriptedModel(script)
  return { model, agent: new Agent({ model, output, ...options }) }
}

test("comes together with tools, and a call's schema replaces the agent's for that turn", async () => {
  const { agent, model } = setUp([calls('lookup'), '{"total":3}', '{"ok":true}', '{"total":4}'], { tools: [lookup] })
  expect((await agent('Sum?')).output).toEqual({ total: 3 })
  expect((await agent('Ok?', { output: z.object({ ok: z.boolean() }) })).output).toEqual({ ok: true })
  expect((await agent('Sum?')).output).toEqual({ total: 4 })
  expect(model.requests[0]).toMatchObject({ outputSchema: { required: ['total'] }, toolChoice: undefined })
})

test.each([
  [z3.object({ total: z3.number().default(1) }), '{}', { total: 1 }],
  [{ type: 'object', required: ['a'] }, '{"a":1}', { a: 1 }],
  [z.array(z.number()), '{"value":[1]}', [1]],
  [z.array(z.object({ a: z.number() })), '```\n[{"a":1},{"a":2}]\n```', [{ a: 1 }, { a: 2 }]],
  [z.enum(['yes', 'no']), '"no"', 'no'],
  [z.boolean(), '{"value":false}', false],
  [z.null(), 'null', null],
  [z.object({ at: z.date() }), '{"at":"2025-01-31"}', { at: new Date('2025-01-31') }],
  [z.object({ usd: z.number().transform((usd) => usd * 100) }), '{"usd":2}', { usd: 200 }],
  [output, '\ufeff{"total":1}', { total: 1 }],
  [output, 'For {total}:\n```json\n{"total":1}\n```\nSee {above}.', { total: 1 }],
])('case %# is read', async (output, text, expected) => {
  expect((await setUp([text], { output }).agent('Go.')).output).toEqual(expected)
})

test('any JSON is read back exactly, however it is wrapped', async () => {
  const wrap = fc.constantFrom(
    (json) => json,
    (json) => `\`\`\`json\n${json}\n\`\`\``,
    (json) => `Sure: ${json} Done.`,
  )
  const data = fc.oneof(fc.jsonValue(), fc.constantFrom('```', '```{"data":1}```', '```[1]```', '}{'))
  await fc.assert(
    fc.asyncProperty(data, wrap, async (data, wrap) => {
      const json = JSON.stringify({ data })
      expect((await setUp([wrap(json)], { output: { type: 'object' } }).agent('Go.')).output).toEqual(JSON.parse(json))
    }),
    { seed: 7 },
  )
})

test.each([
  'The format:\n```json\n{"total":0}\n```\nMy answer: {"total":3}',
  'It is {"total":3}. Before, it was:\n```\n{"total":0}\n```',
])('an answer with two JSON objects goes back, since either may be meant: %j', async (text) => {
  expect((await setUp([text, '{"total":3}']).agent('Sum?')).output).toEqual({ total: 3 })
})

test('the last round asks for the JSON, and not for plain words', async () => {
  const { agent, model } = setUp([calls('lookup'), '{"total":3}'], { tools: [lookup], limits: { maxRounds: 2 } })
  await agent('Sum?')
  expect(lastSeen(model)).toMatch(/JSON/)
  expect(lastSeen(model)).not.toMatch(/plain words/)
})

test('an invalid answer goes back with its problems', async () => {
  const { agent, model } = setUp(['Three.', '{"total":"three"}', '{"total":3}'])
  expect(await agent('Sum?')).toMatchObject({ stopReason: 'completed', output: { total: 3 } })
  expect(lastSeen(model)).toMatch(/total: .*expected number/)
})

test('after two repairs it fails, and a resume tries again', async () => {
  const { agent, model } = setUp(['a', '', 'c', '{"total":3}'])
  const error = await agent('Sum?').catch((thrown) => thrown)
  expect([error.code, 'output' in error.result, model.requests.length]).toEqual(['invalid_output', false, 3])
  expect((await agent.resume()).output).toEqual({ total: 3 })
})

test.each([
  [[{ text: '{"total":3}', ending: 'truncated' }], 'truncated'],
  [[{ text: 'No.', ending: 'refused' }], 'refused'],
  [['a', 'b'], 'max_rounds'],
])('%j gives no output, and leaves no request for a repair', async (script, stopReason) => {
  const result = await setUp(script, { limits: { maxRounds: 2 } }).agent('Sum?')
  expect([result.stopReason, 'output' in result, result.messages.at(-1).role]).toEqual([stopReason, false, 'assistant'])
})

test('the answer of the last round counts if it is valid', async () => {
  const { agent } = setUp([calls('lookup'), '{"total":3}'], { tools: [lookup], limits: { maxRounds: 2 } })
  expect(await agent('Sum?')).toMatchObject({ stopReason: 'max_rounds', output: { total: 3 } })
})

test('a schema that throws is reported as such', async () => {
  const { agent } = setUp(['{"a":"{"}'], { output: z.object({ a: z.string().transform((text) => JSON.parse(text)) }) })
  await expect(agent('Go.')).rejects.toMatchObject({
    code: 'invalid_output',
    message: expect.stringContaining('threw'),
  })
})
