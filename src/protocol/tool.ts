import type { JsonObject, JsonSchema, JsonValue, Stored } from './json.js'
import type { Limits } from './limits.js'
import type { ToolDefinition } from './model.js'
import type { RunResult, ToolCall } from './result.js'

/** A validation problem, as the Standard Schema specification gives it. */
export interface SchemaIssue {
  readonly message: string
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined
}

type StandardResult<Value> =
  { readonly value: Value; readonly issues?: undefined } | { readonly issues: readonly SchemaIssue[] }

/** The part of the Standard Schema interface that the library uses. zod 3 and 4 implement it. */
export interface StandardSchema<Value = unknown> {
  readonly '~standard': {
    readonly vendor: string
    readonly validate: (value: unknown) => StandardResult<Value> | Promise<StandardResult<Value>>
    readonly types?: { readonly input?: unknown; readonly output: Value } | undefined
  }
}

/** A zod 3 or 4 schema, any Standard Schema that can give JSON Schema, or plain JSON Schema. */
export type Schema = StandardSchema | JsonSchema

/** The type of a value that passed a schema. */
export type Infer<Source> = Source extends { readonly '~standard': { readonly types?: infer Types } }
  ? NonNullable<Types> extends { readonly output: infer Value }
    ? Value
    : unknown
  : Record<string, unknown>

/** The type of a value as it is written for a schema, before defaults and transforms. */
export type InferInput<Source> = Source extends { readonly '~standard': { readonly types?: infer Types } }
  ? NonNullable<Types> extends { readonly input: infer Value }
    ? Value
    : unknown
  : JsonObject

/** The record of a call of one tool. Its `input` has this type unless it failed validation or had to be repaired. */
export interface NamedCall<Name extends string, Input, Output> extends Omit<ToolCall, 'name' | 'input' | 'output'> {
  name: Name
  input: Input
  output?: Output
}

/** The parsed value, or a line for each field that is wrong. */
export type Validation = { value: unknown; problems?: undefined } | { problems: string[] }

/** Durable JSON values of one conversation, shared by its tools, middleware and sub-agents. They follow rewinds and forks. */
export interface ConversationState {
  /** A copy of the value; `undefined` if there is none. */
  get<Value = JsonValue>(key: string): Value | undefined
  /** Sets a value, or with `undefined` deletes it. It is stored with the run's next entry, such as this call's result. */
  set(key: string, value: unknown): void
}

/** Durable JSON values of one call, which `execute` leaves for `recover`, or for itself when it runs again. */
export interface CallNotes {
  /** A copy of the value; `undefined` if there is none. */
  get<Value = JsonValue>(key: string): Value | undefined
  /** Sets a value, and resolves once it is stored. It rejects if the call already has its outcome. */
  set(key: string, value: unknown): Promise<void>
}

/** The key under which an agent or a workflow holds what the runtime executes. It holds across copies of the package. */
export const PROGRAM: unique symbol = Symbol.for('loopwright.program')

/** An agent or a workflow. */
export interface Runnable<Output = unknown> {
  readonly [PROGRAM]: unknown
  /** Only for the compiler. */
  readonly '~output'?: Output
}

/** What a run inside a tool or a workflow takes. */
export interface ChildRunOptions<Output = unknown> {
  /** Replaces the agent's `output`. */
  output?: StandardSchema<Output> | JsonSchema
  /** Default: the parent's, or else the agent's own. */
  deps?: unknown
  /** Laid over the agent's limits. The parent's limits on tokens, cost and time hold too. */
  limits?: Partial<Limits>
}

/**
 * Starts tasks inside a call. They are recorded in the conversation's log, count towards its limits and show in its
 * timeline. `key` names the task among those of this call. When `execute` runs again, a task that has finished returns
 * its recorded outcome, and one that has not goes on where it was. Only inside a `resumable` tool can a task wait for
 * approval or an answer: its promise then never settles, and the run pauses once no other task is running.
 */
export interface ChildTasks {
  /** Calls a tool as if the model had: with validation, middleware and approval, and at most once. A failure is in the record's `status`. */
  runTool(key: string, tool: AnyTool<never>, input: unknown): Promise<ToolCall>
  /** Runs an agent or a workflow in a fresh conversation. It resolves and rejects as a call of that agent does. */
  runAgent<Output, Typed = Output>(
    key: string,
    agent: Runnable<Output>,
    input: unknown,
    options?: ChildRunOptions<Typed>,
  ): Promise<RunResult<NoInfer<Typed>>>
  /** Keeps the run from pausing until `work` settles. Use it for asynchronous work that may lead to more tasks. */
  delayPause<Value>(work: PromiseLike<Value>): Promise<Value>
}

/** What a tool is given beside its input. */
export interface ToolContext<Deps = unknown> extends ChildTasks {
  /** Aborts on a timeout, or when the run stops or pauses. */
  readonly signal: AbortSignal
  readonly deps: Deps
  readonly callId: string
  /** Unique to this call, not to its arguments, and the same across retries and resumes. */
  readonly idempotencyKey: string
  readonly runId: string
  /** In a sub-agent: the id of the run that started it. */
  readonly parentRunId?: string
  readonly sessionId?: string
  readonly state: ConversationState
  readonly notes: CallNotes
  /** Emits a `toolProgress` event. */
  readonly progress: (data: unknown) => void
  /** The whole text of an earlier result in this conversation, of which the model may have seen an excerpt. Await it: an old one is read from the store. */
  readonly readResult: (callId: string) => string | undefined | Promise<string | undefined>
}

/** How a tool behaves. */
export interface ToolBehavior<Input, Output, Deps> {
  /** Letters, digits, `_` and `-`; at most 64. */
  name: string
  /** What the tool does and when to use it, for a reader with no context. */
  description: string
  /** Does the work. Throw a `ToolError` to say what kind of failure it met. */
  execute: (input: Input, context: ToolContext<Deps>) => Output | PromiseLike<Output>
  /** It changes nothing, so it may be retried. Default: false. */
  readOnly?: boolean
  /** Running it twice is the same as running it once, so it may be retried. Default: false. */
  idempotent?: boolean
  /**
   * It has side effects only through `context.runTool` and `context.runAgent`, so `execute` can run again from the top
   * after a pause or a crash. Default: false.
   */
  resumable?: boolean
  /** For each attempt, without the time in child tasks. Default: `limits.toolTimeoutMs`. */
  timeoutMs?: number
  /**
   * For a tool with side effects that ends cleanly when its signal aborts: how long to wait for it after a timeout or a
   * stop. What it returns in that time, or `ToolError.cancelled`, is the outcome in place of `unknown`. Default: 0.
   */
  stopGraceMs?: number
  /** Further attempts after a transient failure. Default: 2. */
  retries?: number
  /** It runs alone: after the calls before it in the reply, and before those after it. Default: false. */
  sequential?: boolean
  /** An identical call may be made again and again, as with polling or running tests. Default: false. */
  repeatable?: boolean
  /** Its results stay whole in the model's context, through truncation and compaction. Default: false. */
  keep?: boolean
  /** Pauses the run until `resume` brings a decision. A predicate that throws or gives nothing is never a pass. */
  needsApproval?: boolean | ((input: Input, context: ToolContext<Deps>) => boolean | PromiseLike<boolean>)
  /** What the model sees in place of the output, which the record keeps: text, JSON or parts. It may be async. */
  toModel?(output: Output): unknown
  /**
   * Looks up the outcome of a call that was cut off. It returns the output if the call took effect, throws
   * `ToolError.cancelled` if it did not and no longer can, and returns `undefined` if it cannot tell.
   */
  recover?: (input: Input, context: ToolContext<Deps>) => Output | undefined | PromiseLike<Output | undefined>
}

/** A tool, as `tool()` makes it. */
export interface Tool<Input = never, Output = unknown, Deps = unknown>
  extends Readonly<ToolBehavior<Input, Output, Deps>> {
  /** The schema as it was given. */
  readonly input: Schema
  /** What the model is shown. A promise only for zod 3, whose converter loads on demand. */
  readonly definition: ToolDefinition | Promise<ToolDefinition>
  /** Checks the model's arguments and gives what `execute` takes. */
  validate(input: JsonValue): Validation | Promise<Validation>
  /** @internal For a tool with an `answer`: how to check one, and whether `execute` runs before the wait. */
  readonly awaited?: {
    readonly jsonSchema: JsonSchema | Promise<JsonSchema>
    readonly runsFirst: boolean
    validate(answer: JsonValue): Validation | Promise<Validation>
  }
  /** @internal For a background sub-agent: that agent. */
  readonly background?: Runnable
  /** @internal For a step whose input is not declared: what else must be the same for a new branch to repeat it. */
  readonly effectScope?: string
  /** @internal For a handoff: the name of the agent that the call makes active. */
  readonly handoff?: string
}

/** A tool whose calls the compiler knows: its own, and with `Inner` those of the sub-agent behind it. */
export interface NamedTool<Input, Output, Deps, Own extends { name: string }, Inner = never>
  extends Tool<Input, Output, Deps> {
  readonly name: Own['name']
  /** Only for the compiler. */
  readonly '~calls'?: { own: Own; inner: Inner }
}

/** The record of a call of a tool with this name, schema and output. */
export type CallOf<Name extends string, Source, Output> = NamedCall<Name, Stored<InferInput<Source>>, Stored<Output>>

/** Any tool that can run with these `deps`. */
export type AnyTool<Deps = unknown> = Tool<never, unknown, Deps>

/** The decision on a call that waits for approval. */
export interface Decision {
  approved: boolean
  /** Told to the model when the call is denied. */
  reason?: string
  /** Arguments to run with instead, in the form of the pending call's `input`. They are validated again. */
  input?: unknown
}
