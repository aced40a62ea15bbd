// npm start                                a scripted conversation that needs no key
// npm start -- --model openai:MODEL_ID     your own questions; also bedrock:, ollama: and llama.cpp:
import { createInterface } from 'node:readline'
import { parseArgs } from 'node:util'
import { Agent } from 'loopwright'
import { timeline } from 'loopwright/inspect'
import { modelNamed } from './models.js'
import { queryOrder, refundOrder, systemPrompt } from './tools.js'

async function main(modelName?: string): Promise<void> {
  const agent = new Agent({ model: await modelNamed(modelName), systemPrompt, tools: [queryOrder, refundOrder] })

  async function ask(question: string): Promise<void> {
    const result = await agent(question)
    console.log(`\n${timeline(result)}\n`)
    if (result.stopReason !== 'completed') process.exitCode = 1
  }

  if (modelName) {
    console.log('Ask about order A123 or B456, one question a line. Ctrl+D ends the conversation.')
    for await (const line of createInterface({ input: process.stdin })) if (line.trim()) await ask(line)
  } else {
    console.log('No model is named, so OpenAIModel is talking to a scripted server on this computer.')
    await ask('Where is order A123?')
    await ask('That is too late. Refund it, please.')
    console.log('For a real model and your own questions: npm start -- --model openai:ID (or bedrock:ID, ollama:ID)')
  }
}

try {
  await main(parseArgs({ options: { model: { type: 'string' } } }).values.model)
} catch (error) {
  console.error((error as Error).message)
  process.exit(1)
}
