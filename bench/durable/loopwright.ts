import { Agent, type Model, type Store, tool } from 'loopwright'
import { FileStore } from 'loopwright/file'
import { ANSWER, CONTEXT_WINDOW, type Durable, type DurableContender, nextCall, QUESTION, TOOL } from './workload.ts'

const model: Model = {
  id: 'instant',
  contextWindow: CONTEXT_WINDOW,
  generate: async ({ messages }) => ({
    content: [messages.at(-1)?.role === 'tool' ? { type: 'text', text: ANSWER } : { type: 'toolCall', ...nextCall() }],
  }),
}

export function agentOn(store: Store): Agent {
  const { schema, ...rest } = TOOL
  return new Agent({ model, tools: [tool({ ...rest, input: schema })], store })
}

export function durableOn(store: Store): Durable {
  const agent = agentOn(store)
  return { turn: async (id) => (await agent.session(id)(QUESTION)).text }
}

export const contender: DurableContender = async (dir) => durableOn(new FileStore({ dir }))
