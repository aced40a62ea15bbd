import { join } from 'node:path'
import { AIMessage, HumanMessage } from '@langchain/core/messages'
import { tool } from '@langchain/core/tools'
import { MessagesAnnotation, START, StateGraph } from '@langchain/langgraph'
import { ToolNode, toolsCondition } from '@langchain/langgraph/prebuilt'
import { SqliteSaver } from '@langchain/langgraph-checkpoint-sqlite'
import { ANSWER, type DurableContender, nextCall, QUESTION, TOOL } from './workload.ts'

function reply({ messages }: typeof MessagesAnnotation.State) {
  if (messages.at(-1)?.type === 'tool') return { messages: [new AIMessage(ANSWER)] }
  const { input, ...call } = nextCall()
  return { messages: [new AIMessage({ content: '', tool_calls: [{ ...call, args: input }] })] }
}

export const contender: DurableContender = async (dir) => {
  const { execute, ...rest } = TOOL
  const checkpointer = SqliteSaver.fromConnString(join(dir, 'sessions.db'))
  const graph = new StateGraph(MessagesAnnotation)
    .addNode('model', reply)
    .addNode('tools', new ToolNode([tool(execute, rest)]))
    .addEdge(START, 'model')
    .addConditionalEdges('model', toolsCondition)
    .addEdge('tools', 'model')
    .compile({ checkpointer })
  return {
    async turn(id) {
      const { messages } = await graph.invoke(
        { messages: [new HumanMessage(QUESTION)] },
        { configurable: { thread_id: id } },
      )
      return String(messages.at(-1)?.content)
    },
    close: () => checkpointer.db.close(),
  }
}
