import type { JsonSchema } from '../protocol/json.js'
import type { ToolCall } from '../protocol/result.js'
import type { StandardSchema } from '../protocol/tool.js'
import type { ResumeOptions, RunOptions } from './options.js'
import type { AgentFacts, DepsOf, KnownName, OptionsArgument, WithDeps } from './typing.js'

// What the compiler works out from the options of one call. Only conversation.ts may import this file: its types then
// stay private to one file of the built declarations, so that a project that emits its own can inline them.

/** Any tool. It says nothing of `deps`, so that a tool written inside the list infers none from it. */
export type Named = { readonly name: string }

/** The `tools` of one call. The call must pass whatever `deps` they need beyond the agent's. */
type WithTools<Tools, Deps> = { tools?: readonly (Tools | Named)[] | undefined } & NoInfer<
  MoreDeps<DepsOf<Tools>, Deps>
>

/** `Needed` is `never` for tools of the plain type that `RunOptions` declares, about which nothing is known. */
type MoreDeps<Needed, Deps> = [Needed] extends [never]
  ? unknown
  : undefined extends Needed
    ? unknown extends Needed
      ? unknown
      : { deps?: Needed | undefined }
    : [Deps] extends [Needed]
      ? unknown
      : { deps: Needed }

/** The calls of a run that was given these tools besides the agent's. */
export type CallsWith<Facts extends AgentFacts, Tool> =
  | Facts['call']
  | (Tool extends { readonly '~calls'?: { own: infer Own extends ToolCall } }
      ? string extends Own['name']
        ? never
        : Own
      : never)

/** Options that bring a schema for this run's output. */
export type WithOutput<Options, Output, Deps, Facts extends AgentFacts> = WithDeps<
  Options & { output: StandardSchema<Output> | JsonSchema },
  Deps,
  Facts
>

/** The options of a call that brings these `Tools`, and whose `toolChoice` has this `Name`. */
export type CheckedRunOptions<
  Deps,
  Output,
  Facts extends AgentFacts,
  Tools extends Named,
  Name extends string,
> = RunOptions<Deps, Output, KnownName<Name, NoInfer<Facts['call']['name'] | Tools['name']>>> & WithTools<Tools, Deps>

/** The same for `resume`, which keeps the `toolChoice` of its turn. */
export type CheckedResumeOptions<Deps, Output, Tools> = ResumeOptions<Deps, Output> & WithTools<Tools, Deps>

/**
 * The options from which the compiler learns nothing. TypeScript can call a union of agents, as in `teams[name](input)`,
 * only through a signature that is not generic and takes the same options in each of them.
 */
export type PlainOptions<Options, Deps, Facts extends AgentFacts> = OptionsArgument<
  Options & { output?: undefined; tools?: undefined; toolChoice?: 'auto' | 'required' | 'none' | undefined },
  Deps,
  Facts
>
