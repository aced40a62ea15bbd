import {
  Agent,
  type Message,
  Model,
  type ModelStreamEvent,
  NullConversationManager,
  SessionManager,
  tool,
} from '@strands-agents/sdk'
import { LocalFileStorage } from '@strands-agents/sdk/storage'
import { ANSWER, type DurableContender, nextCall, QUESTION, TOOL } from './workload.ts'

class Instant extends Model {
  updateConfig() {}
  getConfig = () => ({ modelId: 'instant' })

  async *stream(messages: Message[]): AsyncIterable<ModelStreamEvent> {
    const answers = messages.at(-1)?.content[0]?.type === 'toolResultBlock'
    yield { type: 'modelMessageStartEvent', role: 'assistant' }
    if (answers) {
      yield { type: 'modelContentBlockStartEvent' }
      yield { type: 'modelContentBlockDeltaEvent', delta: { type: 'textDelta', text: ANSWER } }
    } else {
      const { id, name, input } = nextCall()
      yield { type: 'modelContentBlockStartEvent', start: { type: 'toolUseStart', name, toolUseId: id } }
      yield { type: 'modelContentBlockDeltaEvent', delta: { type: 'toolUseInputDelta', input: JSON.stringify(input) } }
    }
    yield { type: 'modelContentBlockStopEvent' }
    yield { type: 'modelMessageStopEvent', stopReason: answers ? 'endTurn' : 'toolUse' }
  }
}

export const contender: DurableContender = async (dir) => {
  const { schema, execute, ...rest } = TOOL
  const shared = {
    model: new Instant(),
    tools: [tool({ ...rest, inputSchema: schema, callback: execute })],
    printer: false,
  }
  const storage = new LocalFileStorage(dir)
  const agents = new Map<string, Agent>()
  // The default manager would drop all but 40 messages from the stored session, and the others keep every turn.
  const newAgent = (sessionId: string) =>
    new Agent({
      ...shared,
      conversationManager: new NullConversationManager(),
      sessionManager: new SessionManager({ sessionId, storage }),
    })
  return {
    async turn(id) {
      const agent = agents.get(id) ?? newAgent(id)
      agents.set(id, agent)
      return String(await agent.invoke(QUESTION))
    },
  }
}
