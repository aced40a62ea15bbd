import { SimpleChatModel } from '@langchain/core/language_models/chat_models'
import type { BaseMessage } from '@langchain/core/messages'
import { Annotation, MemorySaver, START, StateGraph } from '@langchain/langgraph'
import { type GraphContender, namesOf, replyTo, sum, work } from './workload.ts'

class Instant extends SimpleChatModel {
  _llmType(): string {
    return 'instant'
  }

  async _call(messages: BaseMessage[]): Promise<string> {
    return replyTo(String(messages[0]?.content))
  }
}

const model = new Instant({})
/** A bare model call, which is less than one of LangGraph's own agents would do. */
const askModel = async (value: number): Promise<number> => Number((await model.invoke(String(value))).content)

const State = Annotation.Root({
  value: Annotation<number>(),
  values: Annotation<number[]>({ reducer: (all, more) => all.concat(more), default: () => [] }),
})

export const contender: GraphContender = ({ shape, steps, hasAgents, isRecorded }) => {
  const names = namesOf(steps)
  const step = hasAgents ? askModel : work
  const graph = new StateGraph<typeof State, typeof State.State, typeof State.Update, string>(State)
  for (const [index, name] of names.entries()) {
    if (shape === 'chain') {
      graph.addNode(name, async ({ value }) => ({ value: await step(value) })).addEdge(names[index - 1] ?? START, name)
    } else graph.addNode(name, async () => ({ values: [await step(0)] })).addEdge(START, name)
  }
  if (shape === 'fanOut') graph.addNode('join', ({ values }) => ({ value: sum(values) })).addEdge(names, 'join')
  const compiled = graph.compile({ checkpointer: isRecorded ? new MemorySaver() : undefined })
  return async () => {
    const config = { recursionLimit: steps + 10, configurable: { thread_id: crypto.randomUUID() } }
    return (await compiled.invoke({ value: 0 }, config)).value
  }
}
