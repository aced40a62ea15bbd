import type { JsonValue, Stored } from '../protocol/json.js'
import type { ToolCall } from '../protocol/result.js'
import type { NamedCall, ToolContext } from '../protocol/tool.js'

// What the compiler works out from an agent's options. Nothing in this file exists at run time.

/** What the compiler knows about an agent beyond its `deps` and output. This widest form fits every agent. */
export interface AgentFacts<Call extends ToolCall = ToolCall, NeedsDeps extends boolean = boolean> {
  /** The calls that it can make. */
  call: Call
  /** `true` if each call must pass `deps`, and `false` if the agent was given its own. */
  needsDeps: NeedsDeps
}

/** The options of a call, which cannot be left out if they must bring `deps`. */
export type OptionsArgument<Options, Deps, Facts extends AgentFacts> = Facts['needsDeps'] extends true
  ? [options: Options & { deps: Deps }]
  : [options?: Options]

/** The same for options that are always passed. */
export type WithDeps<Options, Deps, Facts extends AgentFacts> = Facts['needsDeps'] extends true
  ? Options & { deps: Deps }
  : Options

/** A tool name that was written as `Name`. A literal must be one of `Known`, and a `string` is checked at run time. */
export type KnownName<Name extends string, Known extends string> = string extends Name
  ? string
  : Name extends Known
    ? Name
    : Known

/**
 * Tells `deps: undefined` from real `deps`. It constrains a type parameter that is inferred from that option: `undefined`
 * fits, and any other type falls back to this whole union. A conditional type would not resolve for generic `deps`.
 */
export type OwnDeps = undefined | 'some'

/** Has the compiler infer the names of the options that were passed, and the `OwnDeps`. It refuses nothing. */
export type Passed<Given extends string, Own> = { [Name in Given]?: unknown } & ([Own] extends [OwnDeps]
  ? unknown
  : { deps?: Own })

/** The inferred `Deps`, or `unknown` if all that they were inferred from is `deps: undefined`. */
export type Declared<Deps, Own> =
  Deps | NoInfer<'some' extends Own ? never : [Deps] extends [undefined] ? unknown : never>

/** The `needsDeps` of an agent or a workflow that was created with the options named in `Given`, out of `All`. */
export type NeedsDeps<Deps, Given, All, Own> = [All] extends [Given]
  ? boolean
  : ['deps', 'some'] extends [Given, Own]
    ? false
    : undefined extends Deps
      ? boolean
      : true

/** The `deps` that a parent must have. An agent with its own also works under a parent that has none. */
export type ParentDeps<Deps, Facts extends AgentFacts, None = undefined> = Facts['needsDeps'] extends false
  ? Deps | None
  : Deps

/** A handoff needs the same `deps`, and leads to the same calls, as that agent would as a tool. */
export type AsTool<Agent> = Agent extends { asTool(options: never): infer Tool } ? Tool : never

/** An output as it is read from the log, where no schema has turned text back into a `Date`. */
export type StoredOutput<Output> = unknown extends Output ? unknown : Stored<Output>

/** Any tool. It says nothing of `deps`, so that a tool written inside the list infers none from it. */
export interface ToolLike {
  readonly name: string
  readonly definition: unknown
}

/** The `deps` that serve all of these tools. */
export type DepsOf<Tool> = (
  Tool extends { execute(input: never, context: ToolContext<infer Deps>): unknown }
    ? (deps: Deps) => void
    : never
) extends (deps: infer All) => void
  ? All
  : unknown

type DeclaredBy<Tool> = Tool extends { readonly name: infer Name extends string; readonly '~calls'?: infer Calls }
  ? Calls extends { own: infer Own extends ToolCall; inner: infer Inner }
    ?
        | (string extends Name ? OtherCall : Name extends Own['name'] ? Own : OtherCall)
        | (ToolCall extends Inner ? OtherCall : Inner)
    : OtherCall
  : never

/** A call of a tool whose name the compiler does not know. Its `never` keeps the other calls' inputs narrow. */
export type OtherCall = NamedCall<string, never, never>

/** The tools that the library and providers add by themselves. */
export type BuiltInCall = NamedCall<
  | 'read_result'
  | 'withdraw_call'
  | 'list_background_tasks'
  | 'stop_background_task'
  | 'web_search'
  | 'web_fetch'
  | 'file_search'
  | 'code_execution'
  | 'code_interpreter',
  JsonValue,
  JsonValue
>

/** The calls of an agent with these tools. `Open` is true if middleware or a handoff may bring more. */
export type CallsOf<Tool, Open extends boolean> = [Exclude<DeclaredBy<Tool>, { input: never }>] extends [never]
  ? ToolCall
  : Extract<DeclaredBy<Tool> | BuiltInCall | (Open extends true ? OtherCall : never), ToolCall>

/** The arguments of a sub-agent's tool that has no schema of its own. */
export interface TaskInput {
  readonly '~standard': { readonly types?: { readonly input: { input: string }; readonly output: { input: string } } }
}
