// Uses the provider's own web search, and prints its sources, its cost and the typed answer as it streams.
// A local server stands in for OpenAI. To use the real one, remove `baseURL`, `api` and `pricing`.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { Agent } from 'loopwright'
import { OpenAIModel } from 'loopwright/openai'
import { z } from 'zod'

const pieces = ['{"pier": "North', 'quay", "leaves": "09', ':00"}']
const annotations = [{ type: 'url_citation', url: 'https://harbour.example/timetable', title: 'Timetable' }]
const search = { type: 'web_search_call', id: 'ws_1', status: 'completed', action: { type: 'search', query: 'ferry' } }
const message = { type: 'message', id: 'msg_1', content: [{ type: 'output_text', text: pieces.join(''), annotations }] }
const events = [
  { type: 'response.output_item.done', output_index: 0, item: search },
  ...pieces.map((delta) => ({ type: 'response.output_text.delta', output_index: 1, delta })),
  { type: 'response.output_item.done', output_index: 1, item: message },
  { type: 'response.completed', response: { status: 'completed', usage: { input_tokens: 1000, output_tokens: 20 } } },
]
const server = createServer((_request, response) => {
  response.writeHead(200, { 'content-type': 'text/event-stream' })
  response.end(events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(''))
}).listen(0, '127.0.0.1')
await once(server, 'listening')

const model = new OpenAIModel({
  modelId: 'gpt-5.6-sol',
  reasoning: 'low',
  params: { tools: [{ type: 'web_search' }] },
  baseURL: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`,
  api: 'responses',
  pricing: { input: 1, output: 10, webSearch: 0.01 },
})
const agent = new Agent({ model, output: z.object({ pier: z.string(), leaves: z.string() }) })

const run = agent.stream('When does the first ferry leave?', { toolChoice: 'required' })
for await (const event of run) {
  if (event.type === 'toolStart' && event.call.byProvider) console.log('Searching:', event.call.input)
  if (event.type === 'outputDelta') console.log('So far:', event.partial)
  if (event.type === 'source') console.log('Source:', event.title, event.url)
}
const { output, sources, usage, costUsd } = await run.result
console.log(`${usage.webSearches} search, $${costUsd}`)
server.close()
server.closeAllConnections()

assert.deepEqual(output, { pier: 'Northquay', leaves: '09:00' })
assert.deepEqual(sources, [{ url: 'https://harbour.example/timetable', title: 'Timetable' }])
