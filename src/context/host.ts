import type { ContextStrategy } from '../protocol/context.js'
import type { Compacted, ModelReplied } from '../protocol/entries.js'
import type { WarningCode } from '../protocol/events.js'
import type { Message } from '../protocol/messages.js'
import type { Model, ModelRequest, ModelResponse, ToolDefinition } from '../protocol/model.js'
import type { Spend } from '../protocol/usage.js'
import type { Scope } from '../support/scope.js'

/** What earlier rounds showed about one conversation. It starts as `{}`, is never stored, and may be lost at any time. */
export interface ContextCache {
  /** The agent's model when the rest was written. A handoff to another model resets it. */
  agentModel?: Model
  /** The model that middleware called last, and whether it has ever called another than the agent's. */
  route?: { model: Model; varies: boolean }
  /** The size of the last request apart from the context, after middleware. */
  preamble?: number
  /** The window of a server that truncates silently. Odd text can mimic one, so it holds for this conversation only. */
  truncates?: { model: Model; window: number }
  /** Whether `read_result` has been needed. It stays on offer, since each change of tools misses the prompt cache. */
  needsReader?: boolean
  /** Whether the current run has been warned of truncation. */
  warned?: boolean
}

/** What an agent puts in every request, apart from the messages. */
export interface RequestSetup {
  /** The model of the agent that answers this round. */
  readonly model: Model
  readonly system?: string
  readonly tools: readonly ToolDefinition[]
  /** Whether middleware may change the model, the tools or the messages. */
  readonly hasModelMiddleware: boolean
}

/** All that context fitting needs from the loop, for one round. */
export interface ContextHost extends RequestSetup {
  /** Returns the model's context. The list may only grow, and `recordCompaction` must replace it with another. */
  messages(): readonly Message[]
  /** The run's first user message. If it has left the context, the latest user message takes its place. */
  readonly request: Message | undefined
  /** Whether the model has yet to reply in this run. */
  readonly isFirstRound: boolean
  /** The last two replies of the conversation that reported input tokens, the latest first. */
  readonly measured: readonly (Pick<ModelReplied, 'model' | 'usage' | 'context'> | undefined)[]
  readonly strategies: readonly ContextStrategy[]
  readonly scope: Scope
  /** The same object for every round of a conversation. */
  readonly cache: ContextCache
  /** Whether a token or cost limit applies. Each call of a long summary is then recorded before the next. */
  readonly hasSpendLimit: boolean
  /** Stores a `compacted` entry that makes `messages` the context, and emits the `compaction` event. */
  recordCompaction(entry: Omit<Compacted, 'type' | 'view'>, messages: readonly Message[]): void
  warn(code: WarningCode, message: string, cause?: unknown): void
  /** Calls a model for a strategy, with retries and without middleware. It throws once a limit is reached. */
  callModel(model: Model, request: ModelRequest): Promise<{ response: ModelResponse; spend: Spend }>
}
