import type { ErrorCode } from './error-codes.js'
import type { JsonSchema, JsonValue } from './json.js'
import type { Message, Source } from './messages.js'
import type { ModelEnding } from './model.js'
import type { Spend } from './usage.js'

/** Why a run stopped. */
export type StopReason =
  | 'completed'
  | 'paused'
  | 'aborted'
  | 'max_rounds'
  | 'max_tokens'
  | 'max_cost'
  | 'max_duration'
  | 'max_steps'
  | 'repeating'
  | 'truncated'
  | 'refused'
  | 'tool_failure'
  | 'failed'

/** When something started (epoch milliseconds) and how long it took. */
export interface Timing {
  startedAt: number
  durationMs: number
}

/** Why a run, or one attempt to call a model, failed. */
export interface RunError {
  code: ErrorCode | 'tool_failure'
  message: string
}

/** How full the context was for one model call. */
export interface RoundContext {
  /** The tokens that the request was allowed: the window less room for the reply, or a strategy's `maxTokens`. */
  budgetTokens: number
  /** The size of the request by the library's own count, before any correction by reported usage. */
  estimatedTokens: number
  /** The messages that the model saw. */
  messages: number
  /** The messages of the conversation that it did not see, or saw shortened. */
  omittedMessages: number
}

/** One answered model call. */
export interface Round extends Spend, Timing {
  /** The `id` of the model that answered. */
  model: string
  text: string
  reasoning: string
  /** The provider's own word for how the reply ended. */
  finishReason: string
  /** The same, in words that hold on every provider. */
  ending: ModelEnding
  attempts: number
  /** From `startedAt` to the first streamed token, if any was streamed. */
  firstTokenMs?: number
  context: RoundContext
  /** Short hashes of the system prompt and the tool definitions that were sent. Absent if they are the previous round's. */
  fingerprints?: Fingerprints
}

/** Tells one system prompt, and one set of tool definitions, from another. */
export interface Fingerprints {
  prompt: string
  tools: string
}

/** A model call that brought no usable reply. */
export interface FailedAttempt extends Spend, Timing {
  /** The round that it was meant to answer. */
  round: number
  model: string
  error: RunError
}

/**
 * - `ok`: the tool answered, even if the answer is no.
 * - `error`: it failed, or the call was invalid.
 * - `denied`: it was not allowed to run.
 * - `cancelled`: it did not run, or it was safe to stop and was stopped.
 * - `unknown`: it has side effects, and nobody knows whether they happened.
 * - `pending`: it waits for approval or an answer, or has not finished.
 */
export type ToolCallStatus = 'ok' | 'error' | 'denied' | 'cancelled' | 'unknown' | 'pending'

/** Why a tool call is not `ok`. */
export interface ToolCallError {
  kind: 'transient' | 'invalid_input' | 'systemic' | 'unexpected' | 'unknown' | 'denied' | 'cancelled'
  message: string
  /** Set when what was thrown shows a mistake of the caller, such as `ENOENT` or `HTTP 404`. The model is told it. */
  code?: string
  /** The value that was thrown. It is not enumerable and is not stored. */
  cause?: unknown
}

/** One tool call and what came of it. */
export interface ToolCall extends Timing {
  id: string
  name: string
  /** The round that asked for it, counted from 1. It is 0 for a workflow's step. */
  round: number
  /** The model's arguments (their text, if unparsable), or the ones that were approved. */
  input: JsonValue
  output?: JsonValue
  status: ToolCallStatus
  error?: ToolCallError
  /** 0 if the tool never ran. */
  attempts: number
  /** The wait for a free slot, before `startedAt`. */
  queuedMs: number
  /** The provider ran it, as with web search. It has no timing, and its fee is in `costUsd`. */
  byProvider?: true
  /** It waits, or once waited, for this. `outOfBand` is an answer of the kind that `PendingCall` describes. */
  waitedFor?: 'approval' | 'answer' | 'outOfBand'
  /** With `waitedFor`: the name of the agent or workflow that made the call. */
  agent?: string
  /** The runs of the sub-agent behind this call. */
  subRuns?: RunResult[]
  /** The calls that this one made with `runTool`. */
  subCalls?: ToolCall[]
  /** The tool changed something outside, or may have. */
  sideEffect?: true
  /** Nothing ran: this is the outcome of the same call on the branch that a rewind or a fork left. */
  replayed?: true
  /** The decision on a call that waited for approval. */
  approved?: boolean
  /** The name of the agent that this call handed the conversation to. */
  handoff?: string
}

/** A call that waits for the outside, at any depth of sub-agents and workflows. */
export interface PendingCall<Name extends string = string, Input = JsonValue> {
  /** It names this one call for ever. It is also the call's `id`, and the `callId` that its tool is given. */
  id: string
  /** An `approval` is resumed with `decisions`, and an `answer` with `answers`. */
  kind: 'approval' | 'answer'
  name: Name
  input: Input
  /** The name of the agent or workflow that made the call. */
  agent?: string
  /** With `answer`: what the answer must look like. */
  answerSchema?: JsonSchema
  /** With `answer`: it is not a question to the user. It is a workflow's wait, or its tool ran and awaits a callback. */
  outOfBand?: true
}

/** The pending form of each of these calls. */
export type PendingOf<Call extends ToolCall> = Call extends unknown ? PendingCall<Call['name'], Call['input']> : never

/** A compaction of the model's context. Its spend is that of any summary. */
export interface Compaction extends Spend, Timing {
  /** The round that it made room for. */
  round: number
  /** The strategies that changed something, in order. */
  strategies: string[]
  /** `budget`: foreseen. `overflow`: the provider refused the size. `rejected`: it refused a turn's content. */
  reason: 'budget' | 'overflow' | 'rejected'
  tokensBefore: number
  tokensAfter: number
}

/** A stretch in which the run stood still. */
export interface Pause extends Timing {
  /** `interrupted`: its process died, or it was taken up again after a failure or an abort. */
  reason: 'approval' | 'interrupted'
}

/**
 * All that happened in one turn, as plain data; `String(result)` is the text. Its spend is the sum over
 * `rounds`, `failedAttempts`, `compactions`, `backgroundRuns` and the `subRuns` of `toolCalls`. Its duration leaves out `pauses`.
 */
export interface RunResult<Output = unknown, Call extends ToolCall = ToolCall> extends Spend, Timing {
  runId: string
  /** The `requestId` of the call that started it. */
  requestId?: string
  /** `undefined` for a conversation with no name. */
  sessionId?: string
  /** The `name` of the agent that answered, which a handoff may have changed. */
  agent?: string
  /** A workflow's input. An agent's is the first of `messages`. */
  input?: JsonValue
  /** The answer, or `fallbackReply` when a limit or failure left none. Empty when paused or aborted. */
  text: string
  /** The typed answer. It exists only when it validated. */
  output?: Output
  stopReason: StopReason
  /** With `failed` and `tool_failure`. */
  error?: RunError
  /** The calls that wait for `resume`, those of earlier turns included. */
  pending: PendingOf<Call>[]
  rounds: Round[]
  toolCalls: Call[]
  /** The records of the background sub-agents that reported to this run. Their spend is not held against its limits. */
  backgroundRuns?: RunResult[]
  /** What the replies cite, in order and without repeats. */
  sources: Source[]
  failedAttempts: FailedAttempt[]
  compactions: Compaction[]
  pauses: Pause[]
  /** The messages that this run added. */
  messages: Message[]
}

/** The result of a run. Where there is an output schema, a run that is `completed` has its `output`. */
export type TurnResult<Output, Call extends ToolCall = ToolCall> = RunResult<Output, Call> &
  (unknown extends Output
    ? unknown
    : { stopReason: 'completed'; output: Output } | { stopReason: Exclude<StopReason, 'completed'> })
