// Some chat templates put `<think>` in the prompt, so a reply has only the closing tag.
import { textOf } from 'loopwright'
import { expect, test } from 'vitest'
import { chunk, setup } from './setup.js'

async function local(modelId, options = {}) {
  const { mock, agent } = await setup('chat', { model: { modelId, ...options } })
  return async (written, { size = 3, ...more } = {}) => {
    mock.reply({ text: written.match(new RegExp(`.{1,${size}}`, 'gs')), ...more })
    const session = agent.session()
    const stream = session.stream('Go')
    const deltas = { reasoningDelta: [], textDelta: [] }
    for await (const event of stream) deltas[event.type]?.push(event.text)
    const [{ text, reasoning }] = (await stream.result).rounds
    expect(textOf((await session.history()).at(-1).content)).toBe(text)
    return { text, reasoning, streamed: deltas.textDelta.join(''), pieces: deltas.textDelta.length }
  }
}

test.each(['deepseek-ai/DeepSeek-R1-Distill-Qwen-7B', 'qwq:32b', 'Qwen/Qwen3-4B-Thinking-2507', 'Qwen3.5-9B'])(
  '%s streams none of it as text, from its first reply',
  async (modelId) => {
    for (const size of [1, 5, 99]) {
      const ask = await local(modelId)
      expect(await ask('Try ```a``` or <think> b.</think>Yes, </think> ends it.', { size })).toMatchObject({
        reasoning: 'Try ```a``` or <think> b.',
        text: 'Yes, </think> ends it.',
        streamed: 'Yes, </think> ends it.',
      })
    }
  },
)

test.each([
  ['Hm\n</think>\n\nYes', 'Yes'],
  ['Hm.</think>Yes', 'Yes'],
  ['Try\n```js\na\n```\n</think>\nYes', 'Yes'],
  ['Hm</think>', ''],
])('a model of no known family keeps %j out of the text, and then out of the deltas', async (written, text) => {
  const ask = await local('my-model')
  expect((await ask(written)).text).toBe(text)
  expect(await ask(written)).toMatchObject({ text, streamed: text })
})

test.each([
  'End it with </think> and go on.',
  'Write `</think>`.',
  '```\n</think>\n```',
  '{"tag":"a</think>b"}',
  'It ends with **</think>**, and the answer follows.',
  'Remove `^.*?</think>` from it.',
  'Run s/</think>//.',
])('an answer that mentions the tag stays whole: %j', async (text) => {
  const ask = await local('my-model')
  expect(await ask(text)).toMatchObject({ text, streamed: text, reasoning: '' })
})

test('reasoning that reaches the output limit is not the answer', async () => {
  const ask = await local('deepseek-r1')
  expect(await ask('Let me see', { stop: 'length' })).toMatchObject({ reasoning: 'Let me see', text: '', streamed: '' })
})

test('an answer with no reasoning is not lost, and later ones stream again', async () => {
  const ask = await local('deepseek-r1')
  expect(await ask('Yes, it is.')).toMatchObject({ text: 'Yes, it is.', streamed: 'Yes, it is.', pieces: 1 })
  expect((await ask('Yes, it is.')).pieces).toBe(4)
})

test('one reply with no reasoning does not undo what the model has shown', async () => {
  const ask = await local('my-model')
  await ask('Hm</think>\nYes')
  await ask('Plain.')
  expect((await ask('Hm</think>\nYes')).streamed).toBe('Yes')
})

test('text streams at once if the server separates the reasoning, or thinking is off', async () => {
  const events = [chunk({ reasoning_content: 'Hm' }), chunk({ content: 'Ye' }), chunk({ content: 's' }, 'stop')]
  expect(await (await local('deepseek-r1'))('-', { events })).toMatchObject({ text: 'Yes', pieces: 2 })
  for (const options of [{ reasoning: 'none' }, { params: { chat_template_kwargs: { enable_thinking: false } } }])
    expect((await (await local('qwen3.5', options))('Yes, it is.')).pieces).toBe(4)
})

test('once the server has separated the reasoning, a truncated answer with none is still the answer', async () => {
  const ask = await local('glm-5')
  await ask('-', { events: [chunk({ reasoning_content: 'Hm' }), chunk({ content: 'Yes' }, 'stop')] })
  expect(await ask('It goes on', { stop: 'length' })).toMatchObject({ text: 'It goes on', reasoning: '', pieces: 4 })
})

const ANALYSIS = '<|channel|>analysis<|message|>Is 1 < 2?<|end|><|start|>assistant'

test.each([
  ['gpt-oss-20b', `${ANALYSIS}<|channel|>final<|message|>Yes, as<|return|>`, 'Yes, as'],
  ['my-alias', `<|start|>assistant${ANALYSIS}<|channel|>final <|constrain|>json<|message|>{"a": "<"}`, '{"a": "<"}'],
  ['gpt-oss-20b', 'analysisIs 1 < 2?assistantfinalYes, as', 'Yes, as'],
  ['gpt-oss-20b', '<|channel|>analysis<|message|>Is 1 < 2?<|end|>Yes.', 'Yes.'],
  [
    'gpt-oss-20b',
    `${ANALYSIS} to=functions.lookup<|channel|>commentary json<|message|>{}<|call|>`,
    'to=functions.lookup {}',
  ],
])('unparsed Harmony from %s is sorted by channel: %s', async (modelId, written, text) => {
  const ask = await local(modelId)
  for (const size of [1, 7, 999]) {
    expect(await ask(written, { size })).toMatchObject({ reasoning: 'Is 1 < 2?', text, streamed: text })
  }
})

test('Harmony that is cut off has no answer, and a plain answer of gpt-oss stays whole', async () => {
  const ask = await local('gpt-oss-20b')
  expect(await ask(`${ANALYSIS}<|channel|>fin`, { stop: 'length' })).toMatchObject({ text: '', streamed: '' })
  for (const text of ['analysis of the logs', 'It writes <|channel|>final<|message|> first.']) {
    expect(await ask(text)).toMatchObject({ text, streamed: text })
  }
})

test('Harmony tokens are not sent back', async () => {
  const { mock, agent } = await setup('chat', { model: { modelId: 'gpt-oss-20b' } })
  mock.reply({ text: ANALYSIS.replace('<|start|>assistant', ''), toolCalls: [{ name: 'lookup' }] })
  await agent('Go')
  expect(mock.requests[1].raw).not.toContain('<|')
})
