import type { Message } from './messages.js'
import type { Model, ModelRequest, ModelResponse } from './model.js'

/**
 * A context that has grown too large. Sizes cover these messages alone: the system prompt, the tools, the list of
 * removed calls and the results of `keep` tools are already taken off.
 */
export interface ContextRequest {
  /** What the model would see. Reuse the messages that stay as they are; never change one. */
  readonly messages: readonly Message[]
  /** The user's request that is being worked on. It always stays in the context. */
  readonly current: Message
  /** The most that fits. */
  readonly budgetTokens: number
  /** The size to aim for. It is well under the budget, so that compaction is rare and prompt caches hit in between. */
  readonly targetTokens: number
  /** The size of a message, corrected by the usage that the provider has reported. */
  tokensOf(message: Message): number
  /** The agent's model. */
  readonly model: Model
  /** Calls a model (by default the agent's) with the run's retries and abort. It counts in usage and cost. */
  generate(request: ModelRequest, model?: Model): Promise<ModelResponse>
  readonly signal: AbortSignal
}

/** Decides what the model sees once a conversation outgrows its budget. The stored history is never changed. */
export interface ContextStrategy {
  /** Shown in `compaction` events and records. */
  name: string
  /** A budget below the model's window, for the whole request. The smallest in a list of strategies holds. */
  maxTokens?: number
  /** Asks for a compaction although the context is within its budget. Called once a turn. */
  wantsCut?(messages: readonly Message[]): boolean
  /** Returns a smaller context. It is stored, and later messages are appended to it until the next compaction. */
  compact(request: ContextRequest): readonly Message[] | Promise<readonly Message[]>
}
