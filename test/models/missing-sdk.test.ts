import { Agent, AgentError, checkModel } from 'loopwright'
import { AnthropicModel } from 'loopwright/anthropic'
import { expect, test, vi } from 'vitest'
import { failureOf } from './setup.js'

vi.mock('@anthropic-ai/sdk', () => Promise.reject(new Error("Cannot find package '@anthropic-ai/sdk'")))

test('checkModel gives the command that installs a missing SDK as the fix, as a run does', async () => {
  const model = new AnthropicModel({ modelId: 'claude-opus-5-5', baseURL: 'http://127.0.0.1:1', apiKey: 'dummy-key' })
  const { cause, message, fix } = await checkModel(model)
  expect({ cause, message, fix }).toEqual({
    cause: 'missing_dependency',
    message: 'AnthropicModel could not load @anthropic-ai/sdk.',
    fix: 'Install it: npm install @anthropic-ai/sdk',
  })
  const error = await failureOf(new Agent({ model })('Go'))
  expect(error).toBeInstanceOf(AgentError)
  expect(error).toMatchObject({ code: cause, message: `${message} ${fix}` })
})
