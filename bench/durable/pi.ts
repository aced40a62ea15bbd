import { join } from 'node:path'
import { BACKGROUND_CONTEXT as context } from '@earendil-works/chord/context'
import {
  AssistantEntry,
  type Conversation,
  createRegistry,
  defineExtension,
  defineTool,
  Harness,
} from '@earendil-works/pi-durable'
import { openNodeSqliteStorage } from '@earendil-works/pi-durable/storage/sqlite/node'
import {
  type AssistantMessage,
  createAssistantMessageEventStream,
  type Model,
  type StreamFunction,
} from 'pi-ai-for-durable'
import { createModels, createProvider } from 'pi-ai-for-durable/models'
import { z } from 'zod'
import { ANSWER, CONTEXT_WINDOW, type DurableContender, nextCall, QUESTION, TOOL } from './workload.ts'

const FREE = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 }
const NAMES = { api: 'instant', provider: 'instant' }
const TOKENS_PER_MESSAGE = 140

const model: Model<string> = {
  ...NAMES,
  id: 'instant',
  name: 'instant',
  baseUrl: '',
  reasoning: false,
  input: ['text'],
  cost: FREE,
  contextWindow: CONTEXT_WINDOW,
  maxTokens: 8000,
}

/** It reports a usage that grows with the context, so that pi compacts. A request for a summary gets the answer. */
const stream: StreamFunction = (_model, { messages }) => {
  const last = messages.findLast(({ role }) => role !== 'system')
  const asks = last?.role === 'user' && JSON.stringify(last.content).length < 200
  const { input, ...call } = nextCall()
  const tokens = messages.length * TOKENS_PER_MESSAGE
  const reason = asks ? 'toolUse' : 'stop'
  const message: AssistantMessage = {
    ...NAMES,
    role: 'assistant',
    content: [asks ? { type: 'toolCall', ...call, arguments: input } : { type: 'text', text: ANSWER }],
    model: model.id,
    usage: { ...FREE, input: tokens, totalTokens: tokens, cost: { ...FREE, total: 0 } },
    stopReason: reason,
    timestamp: Date.now(),
  }
  const events = createAssistantMessageEventStream()
  events.push({ type: 'start', partial: message })
  events.push({ type: 'done', reason, message })
  return events
}

export const contender: DurableContender = async (dir) => {
  const models = createModels()
  const auth = { apiKey: { name: 'none', resolve: async () => ({ auth: {} }) } }
  models.setProvider(
    createProvider({ id: model.provider, auth, models: [model], api: { stream, streamSimple: stream } }),
  )
  const refund = defineTool({
    name: TOOL.name,
    description: TOOL.description,
    parameters: JSON.parse(JSON.stringify(z.toJSONSchema(TOOL.schema))),
    execute: async () => ({ output: [{ type: 'text', text: TOOL.execute() }] }),
  })
  const registry = createRegistry()
  registry.install(defineExtension({ name: 'shop', tools: [refund] }))
  const harness = await Harness.open(
    await openNodeSqliteStorage(join(dir, 'sessions.db')),
    { models, registry },
    context,
  )
  const agent = { model: { provider: model.provider, modelId: model.id } }
  const conversations = new Map<string, Conversation>()
  // Only the root conversation can be found again without a table of ids, so it stands for the session "main".
  const open = (id: string) =>
    id === 'main'
      ? harness.root(context, { agent })
      : harness.createConversation({ ownership: { kind: 'ownerless' }, agent }, context)
  return {
    async turn(id) {
      const conversation = conversations.get(id) ?? (await open(id))
      conversations.set(id, conversation)
      const settled = await (await conversation.submit({ type: 'input', content: QUESTION }, context)).wait(context)
      if (settled.status !== 'done' || settled.type !== 'input') return JSON.stringify(settled)
      const answer = await conversation.commit((tx) => tx.entry(AssistantEntry, settled.answer), context)
      return answer?.model?.[0]?.content[0]?.text
    },
    close: () => harness.close(context),
  }
}
