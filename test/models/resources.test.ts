// What a reply may cost in memory, and what is left of a request once it has failed.
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'
import { bundler } from '../support/bundle.js'
import { PROTOCOLS as WIRE } from '../support/mocks/index.js'
import { chunk, failureOf, generate, PROTOCOLS, setup, targets } from './setup.js'

const bundle = bundler()

/** Runs `program` in a process that must end by itself. It gets `models`, one for each `[protocol, url]`. */
async function inChild(endpoints, program, ...flags) {
  const prelude = `
    import { Agent } from 'loopwright'
    import { AnthropicModel } from 'loopwright/anthropic'
    import { BedrockModel } from 'loopwright/bedrock'
    import { OpenAIModel } from 'loopwright/openai'
    const models = ${JSON.stringify(endpoints)}.map(([api, baseURL, viaFetch]) => {
      if (api === 'bedrock') return new BedrockModel({ modelId: 'm', clientConfig: { endpoint: baseURL } })
      const options = { modelId: 'm', baseURL, apiKey: 'dummy-key', fetch: viaFetch && fetch }
      return api === 'anthropic' ? new AnthropicModel(options) : new OpenAIModel({ ...options, api })
    })`
  const all = [...flags, await bundle.program(`${prelude}\n${program}`)]
  const { stdout } = await promisify(execFile)(process.execPath, all, { timeout: 55_000 })
  return stdout.trim().split('\n')
}

/** A server that sends `first`, then `again` until the client hangs up. */
async function endless(first, again) {
  const server = createServer((_, response) => {
    const pour = () => {
      while (!response.destroyed && response.write(again));
    }
    response.on('drain', pour).write(first)
    pour()
  })
  onTestFinished(() => void server.close().closeAllConnections())
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return `http://127.0.0.1:${server.address().port}`
}

const textBlock = {
  responses: (index) => ({ type: 'response.output_item.added', output_index: index, item: { type: 'message' } }),
  anthropic: (index) => ({ type: 'content_block_start', index, content_block: { type: 'text', text: '' } }),
  bedrock: (index) => ({ contentBlockDelta: { contentBlockIndex: index, delta: { text: 'x' } } }),
}

test.each(Object.keys(textBlock))('on %s, more than 16,384 blocks are refused and closed', async (name) => {
  const { mock, model } = await setup(name)
  mock.reply({ events: Array.from({ length: 16_385 }, (_, index) => textBlock[name](index)), fault: 'stall' })
  expect((await failureOf(generate(model))).message).toContain('16,384 blocks')
  expect(await mock.requests[0].closed).toBe(true)
})

test('a Bedrock frame of more than 32 MB is refused from its first four bytes', async () => {
  const { mock, model } = await setup('bedrock')
  mock.reply({ events: [Buffer.from([2, 0, 0, 0])], fault: 'stall' })
  expect((await failureOf(generate(model))).message).toContain('32,000,000 bytes in one event')
  expect(await mock.requests[0].closed).toBe(true)
})

test('a stream that never ends and holds nothing is refused after 1 GB', async () => {
  const comment = Buffer.from(`: ${'x'.repeat(1e6)}\n\n`)
  const body = new ReadableStream({ pull: (controller) => controller.enqueue(comment) })
  const model = targets.chat.create('http://127.0.0.1:9', { fetch: async () => new Response(body) })
  expect((await failureOf(generate(model))).message).toContain('1,000,000,000 bytes')
})

test('a process with a heap of 192 MB outlives endless replies', async () => {
  const filler = 'x'.repeat(65_536)
  const text = filler.slice(0, 1000)
  const repeated = (name, event) => Buffer.concat(Array(64).fill(Buffer.from(WIRE[name].frame(event))))
  const cases = [
    ['chat', ':\n', repeated('chat', chunk({ content: text })), 'characters'],
    ['responses', ':\n', repeated('responses', { type: 'response.output_text.delta', delta: text }), 'characters'],
    ['anthropic', ':\n', repeated('anthropic', { type: 'content_block_delta', delta: { text } }), 'characters'],
    ['bedrock', '', repeated('bedrock', { contentBlockDelta: { delta: { text } } }), 'characters'],
    ['chat', 'data: ', filler, 'bytes in one event'],
    ['anthropic', ':\n', `data: ${filler}\n`, 'bytes in one event'],
  ]
  const endpoints = await Promise.all(cases.map(async ([name, first, again]) => [name, await endless(first, again)]))
  const program = `for (const model of models) await new Agent({ model })('Go').catch((error) => console.log(error.message))`
  expect(await inChild(endpoints, program, '--max-old-space-size=192')).toEqual(
    cases.map((one) => expect.stringMatching(`passed the limit of [\\d,]+ ${one[3]}`)),
  )
})

test('no fault or abort leaves a socket or a timer that keeps a process alive', async () => {
  const text = 'Hi'
  const stalled = { text, fault: 'stall' }
  const cases = [
    ['completed', { text }],
    ['broken_reply', { text, fault: 'cut' }],
    ['broken_reply', { text, fault: 'unfinished' }],
    ['throttled', { text, fault: 'throttled' }],
    ['model_unavailable', { text, fault: 'outage' }],
    ['unreachable', { fault: 'reset' }],
    ['broken_reply', { events: ['data: {\n\n'], fault: 'stall' }],
    ['bad_credentials', { error: 'auth' }],
    ['model_unavailable', { error: 'outage' }],
    ['aborted', stalled, 'onText'],
    ['aborted', { fault: 'silent' }, 'soon'],
    ['broken_reply', stalled, 'idle'],
  ]
  const routes = [...PROTOCOLS.map((name) => [name]), ['bedrock', { http1: true }], ['chat', {}, true]]
  const endpoints = []
  // A server for each case, so that no request can get the answer that is meant for another.
  for (const [name, options, viaFetch] of routes) {
    for (const [, reply] of cases) {
      const { mock } = await setup(name, { mock: options })
      endpoints.push([name, mock.always(reply).url, viaFetch].filter(Boolean))
    }
  }
  const program = `
    const ends = ${JSON.stringify(cases.map((one) => one[2]))}
    const outcomes = await Promise.all(models.map((model, index) => {
      const end = ends[index % ends.length]
      const stop = new AbortController()
      const limits = end === 'idle' ? { modelIdleMs: 1500 } : {}
      const agent = new Agent({ model, retry: { attempts: 1 }, limits })
      if (end === 'onText') agent.on('textDelta', () => stop.abort())
      if (end === 'soon') setTimeout(() => stop.abort(), 1500)
      return agent('Go', { signal: stop.signal }).then((result) => result.stopReason, (error) => error.code)
    }))
    console.log(outcomes.join('\\n'))
    // Idle connections last for 30 seconds, so one that held the process would be seen here.
    setTimeout(() => console.log('held by', process.getActiveResourcesInfo().join()), 20_000).unref()`
  expect(await inChild(endpoints, program)).toEqual(routes.flatMap(() => cases.map(([outcome]) => outcome)))
})
