// Streams recorded from real providers. They are not part of this repository, so the tests skip without them.
import { existsSync, readFileSync } from 'node:fs'
import { tool } from 'loopwright'
import { describe, expect, test } from 'vitest'
import { failureOf, setup } from './setup.js'

const folder = new URL('../../../shared/recorded/', import.meta.url)
const read = (name) => readFileSync(new URL(name, folder), 'utf8')
const files = existsSync(folder) ? JSON.parse(read('expected.json')).files : {}

describe.skipIf(!existsSync(folder))('recorded streams', () => {
  test('there are some', () => expect(Object.keys(files).length).toBeGreaterThan(30))

  for (const [name, { responses }] of Object.entries(files)) {
    const lines = read(name).split('\n')
    for (const { lines: range, ...expected } of responses) {
      test(`${name}, lines ${range.join(' to ')}, whole and in pieces`, async () => {
        const events = lines.slice(range[0] - 1, range[1]).map((line) => JSON.parse(line))
        const tools = [...new Set(expected.toolCalls?.map((call) => call.name))].map((name) =>
          tool({ name, description: 'Recorded.', input: { type: 'object' }, execute: () => 'done' }),
        )
        const { mock, agent } = await setup(name.split('/')[0], { tools })
        for (const split of [undefined, 1, 2]) {
          const session = agent.session()
          mock.reply({ events, split })
          if (expected.error) {
            const error = await failureOf(session('Go'))
            expect(error).toMatchObject({ code: 'quota_exceeded', retryable: expected.error.retryable })
            expect(error.message).toContain(expected.error.message)
          } else {
            const { rounds, toolCalls } = await session('Go')
            const { text, reasoning, finishReason } = rounds[0]
            const { webSearches, cacheWrite1hTokens, ...usage } = rounds[0].usage
            const calls = toolCalls
              .filter((call) => !call.byProvider)
              .map(({ id, name, input }) => ({ id, name, input }))
            expect({ text, reasoning, finishReason, usage, toolCalls: calls }).toEqual(expected)
          }
          expect((await session('And now?')).text).toBe('ok')
        }
      })
    }
  }
})
