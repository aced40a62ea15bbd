import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { appendFileSync, mkdirSync, openSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { createOpenAI } from '@ai-sdk/openai'
import { AiSdkModel } from 'loopwright/ai-sdk'
import { AnthropicModel } from 'loopwright/anthropic'
import { OpenAIModel } from 'loopwright/openai'

/** Small, so that a conversation outgrows it quickly. The models are not told: they learn it from the server's error. */
export const WINDOW = 1024
/** A small model may ramble until the window is full. */
const MAX_OUTPUT_TOKENS = 120
const TRANSCRIPTS = '.cache/local-transcripts'

async function freePort(): Promise<number> {
  const probe = createServer().listen(0, '127.0.0.1')
  await once(probe, 'listening')
  const { port } = probe.address()
  await once(probe.close(), 'close')
  return port
}

/** A `fetch` that saves each request and its response in a folder, for reading afterwards. */
function recordingFetch(folder: string): typeof fetch {
  rmSync(folder, { recursive: true, force: true })
  mkdirSync(folder, { recursive: true })
  let count = 0
  return async (url, init) => {
    const file = join(folder, String(++count))
    writeFileSync(`${file}.request.json`, init.body)
    const response = await fetch(url, init)
    const record = new TransformStream({
      transform(chunk, controller) {
        appendFileSync(`${file}.${response.ok ? 'sse' : 'error.json'}`, chunk)
        controller.enqueue(chunk)
      },
    })
    return new Response(response.body.pipeThrough(record), response)
  }
}

/** A model for each API that the server speaks, and one through an AI SDK provider. */
const ADAPTERS = {
  chat: (url, options) => new OpenAIModel({ baseURL: `${url}/v1`, ...options }),
  responses: (url, options) => new OpenAIModel({ baseURL: `${url}/v1`, api: 'responses', ...options }),
  anthropic: (url, options) => new AnthropicModel({ baseURL: url, ...options }),
  aiSdk: (url, { modelId, fetch, ...options }) =>
    new AiSdkModel({ model: createOpenAI({ baseURL: `${url}/v1`, fetch }).chat(modelId), ...options }),
}

/** Starts llama.cpp's server, and resolves once it has loaded the model. */
export async function startServer(window = WINDOW, modelId = 'smollm2') {
  const port = await freePort()
  mkdirSync(TRANSCRIPTS, { recursive: true })
  const logFile = join(TRANSCRIPTS, 'server.log')
  const log = openSync(logFile, 'w')
  const server = spawn('bash', ['test/local/serve.sh', String(port), String(window), modelId], {
    stdio: ['ignore', log, log],
  })
  const stop = () => void server.kill('SIGKILL')
  process.once('exit', stop)
  const url = `http://127.0.0.1:${port}`
  while (!(await fetch(`${url}/health`).catch(() => undefined))?.ok) {
    if (server.exitCode !== null || server.signalCode) throw new Error(`The server did not start. See ${logFile}.`)
    await setTimeout(500)
  }
  const model = (transcript: string, { adapter = 'chat', ...options } = {}) =>
    ADAPTERS[adapter](url, {
      modelId,
      maxOutputTokens: MAX_OUTPUT_TOKENS,
      fetch: recordingFetch(join(TRANSCRIPTS, transcript)),
      ...options,
    })
  return { model, stop }
}
