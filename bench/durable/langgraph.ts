import { join } from 'node:path'
import { AIMessage, HumanMessage } from '@langchain/core/messages'
import { tool } from '@langchain/core/tools'
import { type BaseCheckpointSaver, MessagesAnnotation, START, StateGraph } from '@langchain/langgraph'
import { ToolNode, toolsCondition } from '@langchain/langgraph/prebuilt'
import { SqliteSaver } from '@langchain/langgraph-checkpoint-sqlite'
import { ANSWER, type Durable, type DurableContender, nextCall, QUESTION, TOOL } from './workload.ts'

function reply({ messages }: typeof MessagesAnnotation.State) {
  if (messages.at(-1)?.type === 'tool') return { messages: [new AIMessage(ANSWER)] }
  const { input, ...call } = nextCall()
  return { messages: [new AIMessage({ content: '', tool_calls: [{ ...call, args: input }] })] }
}

/** Returns a function that takes one turn on this checkpointer, and returns the answer. */
export function turnsOn(checkpointer: BaseCheckpointSaver): Durable['turn'] {
  const { execute, ...rest } = TOOL
  const graph = new StateGraph(MessagesAnnotation)
    .addNode('model', reply)
    .addNode('tools', new ToolNode([tool(execute, rest)]))
    .addEdge(START, 'model')
    .addConditionalEdges('model', toolsCondition)
    .addEdge('tools', 'model')
    .compile({ checkpointer })
  return async (id) => {
    const input = { messages: [new HumanMessage(QUESTION)] }
    const { messages } = await graph.invoke(input, { configurable: { thread_id: id } })
    return String(messages.at(-1)?.content)
  }
}

export const contender: DurableContender = async (dir) => {
  const checkpointer = SqliteSaver.fromConnString(join(dir, 'sessions.db'))
  return { turn: turnsOn(checkpointer), close: () => checkpointer.db.close() }
}
