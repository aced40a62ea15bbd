import { Agent, type Model, tool } from 'loopwright'
import type { OpenAIModelOptions } from 'loopwright/openai'
import { promptOf, replyOf, type Script, SYSTEM_PROMPT } from '../script.ts'
import { toolsOf } from '../tools.ts'
import { CONTEXT_WINDOW, type Contender, MODEL_ID, type Transport } from './contender.ts'

const DEFAULT_MAX_ROUNDS = 20

type Tuning = Pick<OpenAIModelOptions, 'dispatcher'>

/** The model for a transport. `current` gives the script that a scripted one follows. */
export async function modelFor(
  transport: Transport,
  current: () => Script,
  contextWindow?: number,
  tuning?: Tuning,
): Promise<Model> {
  const options = { modelId: MODEL_ID, contextWindow, ...tuning }
  if (transport === 'bedrock') {
    // The version of HTTP that it uses with the real service.
    const clientConfig = { endpoint: process.env.BENCH_HTTP1_URL }
    return new (await import('loopwright/bedrock')).BedrockModel({ ...options, clientConfig })
  }
  if (transport === 'anthropic') return new (await import('loopwright/anthropic')).AnthropicModel(options)
  if (transport !== 'scripted')
    return new (await import('loopwright/openai')).OpenAIModel({ ...options, api: transport })
  return {
    id: MODEL_ID,
    contextWindow,
    async generate({ messages }, { emit }) {
      const script = current()
      const { calls, pieces } = replyOf(script, (messages.length - 1) / (script.callsPerRound + 1))
      // A count that never grew would look like a server that truncates.
      const usage = { inputTokens: 2000 + 50 * messages.length, outputTokens: 20 }
      if (calls) return { content: calls.map((call) => ({ type: 'toolCall', ...call })), usage }
      for (const text of pieces) emit({ type: 'text', text })
      return { content: [{ type: 'text', text: pieces.join('') }], usage }
    },
  }
}

export const toolsFor = (shape: Script) => toolsOf(shape).map(({ schema, ...rest }) => tool({ ...rest, input: schema }))

export const contenderWith =
  (tuning?: Tuning): Contender =>
  async (transport, shape) => {
    let current = shape
    // A long run needs more rounds and a larger window than the defaults allow. Nothing else is set.
    const isLong = shape.rounds >= DEFAULT_MAX_ROUNDS
    const limits = isLong ? { maxRounds: shape.rounds + 1 } : undefined
    const model = await modelFor(transport, () => current, isLong ? CONTEXT_WINDOW : undefined, tuning)
    const tools = toolsFor(shape)

    return async (script, onText) => {
      current = script
      const agent = new Agent({ model, systemPrompt: SYSTEM_PROMPT, tools, limits })
      for await (const event of agent.stream(promptOf(script))) if (event.type === 'textDelta') onText(event.text)
    }
  }

export const contender = contenderWith()
