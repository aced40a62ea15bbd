import type { JsonSchema, JsonValue } from './json.js'
import type { ToolDefinition } from './model.js'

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
    readonly types?: { readonly output: Value } | undefined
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

/** The parsed value, or a line for each field that is wrong. */
export type Validation = { value: unknown; problems?: undefined } | { problems: string[] }

/** What a tool is given beside its input. */
export interface ToolContext<Deps = unknown> {
  /** Aborts on a timeout, or when the run stops. */
  readonly signal: AbortSignal
  readonly deps: Deps
  readonly callId: string
  /** Unique to this call, not to its arguments, and the same across retries and resumes. */
  readonly idempotencyKey: string
  readonly runId: string
  readonly sessionId?: string
  /** Emits a `toolProgress` event. */
  readonly progress: (data: unknown) => void
  /** The whole text of an earlier result in this conversation, of which the model may have seen an excerpt. */
  readonly readResult: (callId: string) => string | undefined
}

/** How a tool behaves. */
export interface ToolBehavior<Input, Output, Deps> {
  /** Letters, digits, `_` and `-`; at most 64. */
  name: string
  /** What the tool does and when to use it, for a reader with no context. */
  description: string
  /** Does the work. Throw a `ToolError` to say what kind of failure it met. */
  execute: (input: Input, context: ToolContext<Deps>) => Output | PromiseLike<Output>
  /** It changes nothing, so it may be retried, and may start while the model is still streaming. Default: false. */
  readOnly?: boolean
  /** Running it twice is the same as running it once, so it may be retried. Default: false. */
  idempotent?: boolean
  /** For each attempt. Default: `limits.toolTimeoutMs`. */
  timeoutMs?: number
  /** Further attempts after a transient failure. Default: 2. */
  retries?: number
  /** It runs alone: after the calls before it in the reply, and before those after it. Default: false. */
  sequential?: boolean
  /** The same call with the same result is no sign of a stuck model, as with polling. Default: false. */
  repeatable?: boolean
  /** Its results stay whole in the model's context, through truncation and compaction. Default: false. */
  keep?: boolean
  /** Pauses the run until `resume` brings a decision. A predicate that throws or gives nothing is never a pass. */
  needsApproval?: boolean | ((input: Input, context: ToolContext<Deps>) => boolean | PromiseLike<boolean>)
  /** What the model sees in place of the output, which the record keeps: text, JSON or parts. It may be async. */
  toModel?(output: Output): unknown
  /** Looks up the outcome of a call that was cut off: its output if it took effect, else `undefined`. */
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
}

/** Any tool that can run with these `deps`. */
export type AnyTool<Deps = unknown> = Tool<never, unknown, Deps>

/** The answer to a pending call. */
export interface Decision {
  approved: boolean
  /** Told to the model when the call is denied. */
  reason?: string
  /** Arguments to run with instead, in the form of the pending call's `input`. They are validated again. */
  input?: unknown
}
