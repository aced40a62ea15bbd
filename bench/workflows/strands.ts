import { Agent, type Message, Model, type ModelStreamEvent, SessionManager, TextBlock } from '@strands-agents/sdk'
import { Graph, type MultiAgentState, Node, type NodeResultUpdate } from '@strands-agents/sdk/multiagent'
import { InMemoryStorage } from '@strands-agents/sdk/storage'
import { type GraphContender, namesOf, replyTo, sum, work } from './workload.ts'

const numberIn = (content: readonly unknown[] = []): number => Number((content[0] as TextBlock).text)

class Instant extends Model {
  updateConfig() {}
  getConfig = () => ({ modelId: 'instant' })

  async *stream(messages: Message[]): AsyncIterable<ModelStreamEvent> {
    const prompt = messages.at(-1)?.content.at(-1) as TextBlock
    yield { type: 'modelMessageStartEvent', role: 'assistant' }
    yield { type: 'modelContentBlockStartEvent' }
    yield { type: 'modelContentBlockDeltaEvent', delta: { type: 'textDelta', text: replyTo(prompt.text) } }
    yield { type: 'modelContentBlockStopEvent' }
    yield { type: 'modelMessageStopEvent', stopReason: 'endTurn' }
  }
}

/** A node that calls a function with the results of the nodes before it. */
class FunctionNode extends Node {
  constructor(
    id: string,
    readonly after: string[],
    readonly action: (values: number[]) => number | Promise<number>,
  ) {
    super(id, {})
  }

  async *handle(_input: unknown, state: MultiAgentState): AsyncGenerator<never, NodeResultUpdate> {
    const value = await this.action(this.after.map((id) => numberIn(state.node(id)?.content)))
    return { content: [new TextBlock(String(value))] }
  }
}

export const contender: GraphContender = ({ shape, steps, hasAgents, isRecorded }) => {
  const names = namesOf(steps)
  const before = (index: number): string[] => (shape === 'chain' && index ? [names[index - 1] as string] : [])
  const model = new Instant()
  const nodes: (Agent | Node)[] = names.map((id, index) =>
    hasAgents
      ? new Agent({ id, model, printer: false })
      : new FunctionNode(id, before(index), ([value = 0]) => work(value)),
  )
  const edges = names.flatMap((id, index) => before(index).map((source): [string, string] => [source, id]))
  if (shape === 'fanOut') {
    nodes.push(new FunctionNode('join', names, sum))
    for (const name of names) edges.push([name, 'join'])
  }
  const sessionManager = isRecorded ? new SessionManager({ sessionId: 's', storage: new InMemoryStorage() }) : undefined
  const graph = new Graph({ nodes, edges, maxSteps: steps + 10, sessionManager })
  return async () => numberIn((await graph.invoke('0')).content)
}
