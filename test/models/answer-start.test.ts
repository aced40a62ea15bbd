// Servers that move reasoning to a field of its own leave the blank lines after it in the text.
import { textOf } from 'loopwright'
import { expect, test } from 'vitest'
import { chunk, lookups, PROTOCOLS, setup } from './setup.js'

async function answer({ mock, agent }, ...replies) {
  for (const reply of replies) mock.reply(reply)
  const stream = agent.session().stream('Go')
  let streamed = ''
  for await (const event of stream) if (event.type === 'textDelta') streamed += event.text
  const { text, messages } = await stream.result
  const stored = messages.map(({ role, content }) => (role === 'assistant' ? textOf(content) : '')).join('')
  expect({ streamed, stored }).toEqual({ streamed: text, stored: text })
  return text
}

test.each([...PROTOCOLS, 'aiSdkAnthropic'])('on %s, blank lines go and indentation stays', async (name) => {
  const written = '\n \r\n    a\n\n  b\n'
  const target = await setup(name)
  for (const text of [[written], [...written]]) {
    expect(await answer(target, { reasoning: 'Hm', text })).toBe('    a\n\n  b\n')
  }
})

const thought = chunk({ reasoning_content: 'Hm' })
const said = (content) => chunk({ content })

test.each([
  ['before the reasoning', [said('\n'), thought, said('\nYes')], 'Yes'],
  ['alone after it', [thought, said('\n\n ')], ''],
  ['as indentation alone', [thought, said(' '), said(' Yes')], '  Yes'],
  ['with no reasoning', [said('\n'), said('\nYes')], '\n\nYes'],
  ['alone with no reasoning', [said('\n')], '\n'],
])('white space that comes %s', async (_, events, text) => {
  for (const modelId of ['gpt-4.1', 'qwen3', 'glm-5']) {
    const target = await setup('chat', { model: { modelId } })
    expect(await answer(target, { events: [...events, chunk({}, 'stop')] })).toBe(text)
  }
})

test('blank lines before a call are not streamed', async () => {
  expect(await answer(await setup('deepseek'), { reasoning: 'Hm', text: '\n\n', ...lookups('A') }, 'Yes')).toBe('Yes')
})

test('a reply that continues a paused one keeps its blank lines', async () => {
  const replies = [
    { reasoning: 'Hm', text: '\nOne.', stop: 'pause_turn' },
    { reasoning: 'Hm', text: '\n\nTwo.' },
  ]
  expect(await answer(await setup('anthropic'), ...replies)).toBe('One.\n\nTwo.')
})
