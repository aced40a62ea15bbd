import type { ContentPart, Input, Message } from './messages.js'
import type { Model, ModelDelta, ModelRequest, ModelResponse, ToolDefinition } from './model.js'
import type { RunResult, ToolCallError } from './result.js'
import type { Store } from './store.js'
import type { AnyTool, ConversationState } from './tool.js'

/** What every middleware request says about its run. Changing these has no effect. */
export interface RunInfo<Deps> {
  readonly runId: string
  readonly sessionId?: string
  /** The `name` of the active agent. */
  readonly agent?: string
  readonly deps: Deps
  readonly state: ConversationState
  readonly signal: AbortSignal
}

/** A turn, before anything is stored. */
export interface RunRequest<Deps = unknown, Content = ContentPart[]> extends RunInfo<Deps> {
  /** What `next` is given is what is stored and sent. */
  input: Content
  /** The run began earlier (`resume`, or a repeated `requestId`), so its input can no longer change. */
  readonly resumed: boolean
}

/** A result, or a reply of the middleware's own in its place: what is left out is filled in as an empty run. */
export type RunResponse = Partial<RunResult> & { text: string }

/** One round's model call, with its retries. Changes apply to this call alone; the stored history is untouched. */
export interface ModelCallRequest<Deps = unknown> extends ModelRequest, RunInfo<Deps> {
  /** Counted from 1. */
  readonly round: number
  model: Model
  /** The list is yours to change. The messages in it are frozen: replace them with copies. */
  messages: Message[]
  /** A call to a tool that was taken out is refused. */
  tools: ToolDefinition[]
  /** Where deltas go. Replace it to filter or hold them; text that was never emitted goes out whole at the end. */
  emit(delta: ModelDelta): void
}

/** A reply, as middleware sees it. The content that is returned is stored; usage counts only for real calls. */
export interface ModelCallResponse extends ModelResponse {
  /** The `id` of the model that answered. */
  model?: string
}

/** One validated and approved tool call, with its retries. */
export interface ToolRequest<Deps = unknown> extends RunInfo<Deps> {
  readonly callId: string
  readonly name: string
  readonly round: number
  readonly tool: AnyTool<never>
  /** What `execute` will be given. */
  input: unknown
}

/** What came of a call, before it is made JSON and before `toModel`. */
export type ToolResponse =
  | { status: 'ok'; output: unknown; error?: undefined }
  | { status: 'error' | 'denied' | 'cancelled' | 'unknown'; error: ToolCallError; output?: undefined }

/** What model calls used, or are expected to. */
export interface Charge {
  /** Input plus output. */
  tokens: number
  costUsd: number
}

/** Counts the model calls of runs and of the runs inside them, summaries and failed attempts included, and can stop them. */
export interface Meter {
  /** Set once no further model call or tool may start. It becomes the `stopReason`. */
  readonly exhausted: 'max_tokens' | 'max_cost' | undefined
  /** Whether a model with no price is a configuration error. */
  readonly needsPrice: boolean
  /** Resolves when a round may begin, with a function that is called once the round is over and has been charged. */
  reserve(estimate: Charge, signal: AbortSignal): Promise<() => void | Promise<void>>
  charge(used: Charge): void
}

/** The one way to change behaviour. Each hook is `(request, next) => response`; the first middleware is outermost. */
export interface Middleware<Deps = unknown> {
  /** A label for its readers. */
  name?: string
  run?: (
    request: RunRequest<Deps>,
    next: (request?: RunRequest<unknown, Input>) => Promise<RunResult>,
  ) => RunResponse | Promise<RunResponse>
  model?: (
    request: ModelCallRequest<Deps>,
    next: (request?: ModelCallRequest) => Promise<ModelCallResponse>,
  ) => ModelCallResponse | Promise<ModelCallResponse>
  /** A tool with side effects runs once however often `next` is called, and its `ok` or `unknown` status stands. */
  tool?: (
    request: ToolRequest<Deps>,
    next: (request?: Pick<ToolRequest, 'input'>) => Promise<ToolResponse>,
  ) => ToolResponse | Promise<ToolResponse>
  /**
   * Its `model` hook passes every request on unchanged, as for tracing. Input that is too long for the model is then refused
   * before it is stored, as it is with no middleware. Default: false.
   */
  passive?: boolean
  /** Tools that this middleware brings to the agent. */
  tools?: readonly AnyTool<Deps>[]
  /** Called when an agent or a workflow that has a `store` is made with this middleware, which may keep its own data there. */
  useStore?(store: Store): void
  /** A limit that several runs share, as `budget()` has. */
  meter?: Meter
}

/**
 * Middleware for a whole conversation. It applies to every agent and workflow that takes part: after a handoff, in
 * sub-agents and in the background. Evals, replays and the console are built on it.
 */
export interface Interceptor<Deps = unknown> {
  /** Goes before each agent's own middleware, so it has the last word on a response. */
  outer?: Omit<Middleware<Deps>, 'tools' | 'useStore'>
  /** Goes after it, so it sees a request as the model or the tool would. */
  inner?: Omit<Middleware<Deps>, 'tools' | 'useStore'>
  /** Answers in place of the models that context strategies call, which pass no middleware. */
  summaryModel?: Model
}
