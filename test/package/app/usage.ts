// Only compiled. Each @ts-expect-error shows that a type is real, and has not decayed to `any`.
import { Agent, type RunResult, tool, workflow } from 'loopwright'
import { OpenAIModel } from 'loopwright/openai'
import { OpenAI } from 'openai'
import { z } from 'zod'

export const queryOrder = tool({
  name: 'query_order',
  description: 'Look up an order.',
  input: z.object({ orderId: z.string(), includeLogistics: z.boolean().default(false) }),
  execute(input) {
    const logistics: boolean = input.includeLogistics
    // @ts-expect-error
    const id: number = input.orderId
    return { id, logistics }
  },
})

const model = new OpenAIModel({ modelId: 'gpt-4.1', client: new OpenAI() })
export const agent = new Agent({ model, tools: [queryOrder], output: z.object({ status: z.string() }) })
agent.on('toolEnd', ({ call }) => call.name.length)
// @ts-expect-error
agent.on('toolEnded', () => {})
// @ts-expect-error
new OpenAIModel({ model: 'gpt-4.1' })

// With `declaration: true`, every type that is inferred for these must be exported by the package.
export const lead = new Agent({
  model,
  tools: [agent.asTool({ name: 'ask', description: 'Asks.' })],
  handoffs: [agent],
})
export const report = workflow({ name: 'report', run: (flow, topic) => flow.agent('ask', agent, topic) })
export const direct = () => agent('Hi', { toolChoice: { name: 'query_order' } })
export const streamed = () => agent.stream('Hi', { tools: [queryOrder] })
export const invoke = agent.invoke.bind(agent)
export const resume = agent.resume.bind(agent)
export const turn = () => lead.session('user')('Hi')

export async function ask(): Promise<RunResult> {
  const result = await agent.session('user')('Where is order A123?')
  result.output?.status.toUpperCase()
  // @ts-expect-error
  result.output?.state
  return result
}

export const deny = (id: string, reason?: string) => agent.resume({ decisions: { [id]: { approved: false, reason } } })
