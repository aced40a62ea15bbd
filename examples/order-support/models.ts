import type { Model } from 'loopwright'
import { OpenAIModel } from 'loopwright/openai'
import { startScriptedServer } from './scripted-server.js'

/** The model for a name such as `ollama:qwen3:8b`. With no name, it is a scripted server that this starts. */
export async function modelNamed(name?: string, pauseMs = 0): Promise<Model> {
  if (name === undefined) {
    // The price is made up, so that there are costs to look at.
    return new OpenAIModel({
      modelId: 'scripted',
      baseURL: await startScriptedServer(pauseMs),
      pricing: { input: 3, output: 15 },
    })
  }
  const [, provider, modelId = ''] = /^([\w.]+):(.+)$/.exec(name) ?? []
  switch (provider) {
    // Reads OPENAI_API_KEY. OPENAI_BASE_URL points it at any compatible server.
    case 'openai':
      return new OpenAIModel({ modelId })
    case 'ollama':
      return new OpenAIModel({ modelId, baseURL: process.env.OLLAMA_BASE_URL ?? 'http://127.0.0.1:11434/v1' })
    case 'llama.cpp':
      return new OpenAIModel({ modelId, baseURL: process.env.LLAMA_CPP_BASE_URL ?? 'http://127.0.0.1:8080/v1' })
    // Reads AWS_REGION and the usual AWS credentials.
    case 'bedrock':
      return new (await import('loopwright/bedrock')).BedrockModel({ modelId })
    default:
      throw new Error(
        `--model must be openai:MODEL_ID, bedrock:MODEL_ID, ollama:MODEL_ID or llama.cpp:MODEL_ID, not "${name}".`,
      )
  }
}
