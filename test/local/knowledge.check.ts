// Checks that a real model can use what is not in its context: memories, skills and shortened results.
import { Agent, tool } from 'loopwright'
import { memory } from 'loopwright/memory'
import { skills } from 'loopwright/skills'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { z } from 'zod'
import { startServer } from './server.js'

const contextWindow = 2048
const limits = { maxRounds: 4 }

let server
beforeAll(async () => {
  server = await startServer(contextWindow)
})
afterAll(() => server?.stop())

function remembering(transcript: string) {
  const memories = memory({ scope: () => 'ada' })
  return { memories, agent: new Agent({ model: server.model(transcript), middleware: [memories], limits }) }
}

test.each([
  ['asked', 'Remember that my dog is called Biscuit.', 'What is my dog called?', /Biscuit/],
  ['unasked', 'I am allergic to peanuts.', 'What am I allergic to?', /peanut/i],
])('memory: a fact is saved %s, and used in the next session', async (name, statement, question, fact) => {
  const { agent, memories } = remembering(`memory-${name}`)
  await agent.session('monday')(statement)
  expect(await memories.list('ada')).toMatchObject([{ text: expect.stringMatching(fact), sessionId: 'monday' }])
  expect((await agent.session('friday')(question)).text).toMatch(fact)
})

test('memory: a fact that the application added is used', async () => {
  const { agent, memories } = remembering('memory-added')
  await memories.add('ada', ['The user lives in Tromsø.'])
  expect((await agent('Which city do I live in?')).text).toContain('Tromsø')
  expect(await memories.list('ada')).toHaveLength(1)
})

test.each([
  ['refunds', 'How do I get my money back for these shoes?', 'R-17'],
  ['lost-parcels', 'My delivery never came. What should I do?', '555-0142'],
])('skills: %s is chosen, and the answer comes from it', async (name, question, answer) => {
  const middleware = [await skills({ dirs: [new URL('skills', import.meta.url)] })]
  // This model goes on calling the skill tools for as long as it may, so the second round is the last.
  const result = await new Agent({ model: server.model(`skill-${name}`), middleware, limits: { maxRounds: 2 } })(
    question,
  )
  expect(result.toolCalls).toMatchObject([{ name: 'load_skill', input: { name }, status: 'ok' }])
  expect(result.text).toContain(answer)
})

/** Answers from a tool result that is larger than the window, with `middle` halfway through it. */
async function askAboutLog(transcript: string, middle: string, question: string) {
  const filler = 'The parcel is still waiting at the depot, and nobody has called.\n'.repeat(90)
  const log = `${filler}${middle}\n${filler}`
  const readLog = tool({
    name: 'read_log',
    description: 'Read the delivery log.',
    input: z.object({}),
    readOnly: true,
    execute: () => log,
  })
  const messages = [
    { role: 'user', content: 'Read the delivery log.' },
    { role: 'assistant', content: [{ type: 'toolCall', id: 'call_1', name: 'read_log', input: {} }] },
    { role: 'tool', callId: 'call_1', name: 'read_log', content: [{ type: 'text', text: log }] },
    { role: 'assistant', content: 'I have read it.' },
  ]
  const model = server.model(transcript, { contextWindow: 1024 })
  const result = await new Agent({ model, tools: [readLog], messages, limits })(question)
  expect(result.rounds[0].usage.inputTokens).toBeLessThan(1024)
  return result
}

test.each([
  ['driver', 'The driver left it with the baker.', 'Who has it?', 'baker'],
  ['signed', 'It was signed for by Marta.', 'Who signed?', 'Marta'],
])('compaction: read_result finds "%s" in what was removed', async (word, line, question, answer) => {
  const result = await askAboutLog(`read-result-${word}`, line, `Search the log for "${word}". ${question}`)
  expect(result.toolCalls).toMatchObject([{ name: 'read_result', status: 'ok' }])
  expect(result.text).toContain(answer)
})

test('compaction: an identifier in a shortened result is used', async () => {
  const { text } = await askAboutLog('identifier', 'Tracking number: ZX48213.', 'What is the tracking number?')
  expect(text).toContain('ZX48213')
})
