import { Agent, toEventStreamResponse } from 'loopwright'
import { consoleLogger, diagnose, reviewTools, structuredLogger, timeline } from 'loopwright/inspect'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test, vi } from 'vitest'
import { z } from 'zod'
import { calling, simple } from './runs.js'

const CODES = 'before\u001b[2J\u001b]0;title\u0007\u009b31m\u202eafter'
const OBEYED = /(?!\n)[\p{Control}\p{Bidi_Control}]/u

const stringsIn = (value) =>
  typeof value === 'object' && value ? Object.entries(value).flat().flatMap(stringsIn) : [String(value)]

test('escape codes from a model or a tool reach no logger, timeline or finding', async () => {
  const agent = new Agent({
    model: new ScriptedModel([calling(CODES), calling('echo', { [CODES]: [CODES] }), CODES]),
    tools: [simple('echo', () => `Error: ${CODES}`)],
  })
  const printed = []
  const log = (...args) => printed.push(...stringsIn(args))
  agent.on('*', consoleLogger({ content: true, color: false, write: log }))
  agent.on('*', structuredLogger({ debug: log, info: log, warn: log, error: log }, { content: true }))
  const result = await agent(CODES)
  printed.push(timeline(result, { color: false }), ...diagnose(result).map((finding) => finding.message))

  const finding = { code: 'prompt_conflict', tool: '', message: CODES, fix: CODES }
  log(await reviewTools(agent, { model: new ScriptedModel([JSON.stringify({ findings: [finding] })]) }))
  expect(printed.join('\n')).toContain('after')
  expect(printed.filter((text) => OBEYED.test(text))).toEqual([])
})

test('the default onError of a web response prints one line with no escape code', async () => {
  const error = vi.spyOn(console, 'error').mockImplementation(() => {})
  const model = new ScriptedModel(() => JSON.stringify({ [`${CODES}\nFAKE LOG LINE`]: 1 }))
  await toEventStreamResponse(new Agent({ output: z.strictObject({}), model }).stream('Hi')).text()
  await vi.waitFor(() => expect(error).toHaveBeenCalled())
  const [line] = error.mock.calls[0]
  error.mockRestore()
  expect(line).toContain('FAKE LOG LINE')
  expect(line).not.toMatch(/\p{Control}/u)
})
