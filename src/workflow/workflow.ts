import { AGENT_RULES, DEFAULT_FALLBACK_REPLY, limitsOf } from '../agent/options.js'
import { SessionOwner } from '../agent/owner.js'
import { type SubAgentOptions, subAgentTool } from '../agent/sub-agent.js'
import type { AgentFacts, Declared, NeedsDeps, OwnDeps, ParentDeps, Passed, StoredOutput } from '../agent/typing.js'
import { AgentError } from '../protocol/errors.js'
import { toContent } from '../protocol/input.js'
import type { JsonSchema, JsonValue, Stored } from '../protocol/json.js'
import type { Limits } from '../protocol/limits.js'
import type { Middleware } from '../protocol/middleware.js'
import { checkOptions, is, type Rules, required } from '../protocol/options.js'
import type { RunResult, ToolCall } from '../protocol/result.js'
import type { Store } from '../protocol/store.js'
import type { ChildTasks, InferInput, NamedCall, NamedTool, Schema, StandardSchema } from '../protocol/tool.js'
import { Children, START_OVER } from '../runtime/children.js'
import { failedWith } from '../runtime/drive.js'
import type { Hooks } from '../runtime/hooks.js'
import { hooksOf } from '../runtime/hooks.js'
import { exhaustedLimit } from '../runtime/limits.js'
import { Listeners } from '../runtime/listeners.js'
import type { Ending, Program, Run } from '../runtime/run.js'
import { SUSPENDED } from '../runtime/run-call.js'
import { causeChain } from '../support/failures.js'
import { clone } from '../support/objects.js'
import { Countdown, Scope } from '../support/scope.js'
import { messageOf } from '../support/text.js'
import { toJson } from '../support/to-json.js'
import { type CompiledSchema, compileSchema } from '../tools/schema.js'
import { schemaRule } from '../tools/tool.js'
import { type Flow, failedStepOf, flowOf } from './flow.js'
import { UnawaitedSteps } from './unawaited.js'

/** Options of `workflow()`. */
export interface WorkflowOptions<Input = unknown, Output = unknown, Deps = unknown> {
  /** Shown in results and traces. Only a workflow with the same name can resume its runs. */
  name: string
  /**
   * The workflow's code. It runs again from the top after a pause or a crash, so put side effects and values that
   * change, such as the time, inside steps. What it returns is the run's `output`.
   */
  run: (flow: Flow<Deps>, input: Input) => Output | Promise<Output>
  /** A schema for the input, which `run` gets parsed. Default: any JSON value. */
  input?: StandardSchema<Input> | JsonSchema
  /** A schema for what `run` returns. Default: any JSON value. */
  output?: StandardSchema<Output> | JsonSchema
  /** One value for steps, agents and middleware. It is never stored. */
  deps?: Deps
  /** Tokens, cost and time count for all steps together. `toolConcurrency` and `maxSteps` bound the steps. */
  limits?: Partial<Limits>
  /** Its `run` hooks wrap each run, and its `tool` hooks each step. Its `model` and `tool` hooks cover its agents too. */
  middleware?: readonly Middleware<Deps>[]
  /** The `text` of a run that a limit or a failure left with no output. Default: a short apology in English. */
  fallbackReply?: string
  /** Where named sessions are kept. Default: a `MemoryStore` of this workflow's own. */
  store?: Store
  /** Makes the workflow's own conversation this named session. */
  sessionId?: string
}

const { deps, limits, middleware, fallbackReply, store, sessionId } = AGENT_RULES
const RULES: Rules<WorkflowOptions> = {
  name: required(is.text),
  run: required(is.function),
  input: schemaRule,
  output: schemaRule,
  deps,
  limits,
  middleware,
  fallbackReply,
  store,
  sessionId,
}

const asText = (value: JsonValue | undefined): string =>
  typeof value === 'string' ? value : (JSON.stringify(value) ?? '')

/** What the runtime executes for a workflow. */
class WorkflowProgram implements Program {
  readonly name: string
  readonly limits: Limits
  readonly fallbackReply: string
  readonly listeners = new Listeners()
  readonly deps: unknown
  readonly output?: CompiledSchema
  readonly #input?: CompiledSchema
  readonly #hooks: Hooks
  readonly #run: WorkflowOptions['run']

  constructor(options: WorkflowOptions) {
    checkOptions('workflow()', options, RULES)
    const compile = (name: 'input' | 'output'): CompiledSchema | undefined => {
      const schema = options[name]
      return schema && compileSchema(`The ${name} schema`, schema)
    }
    this.name = options.name
    this.limits = limitsOf(options.limits)
    this.fallbackReply = options.fallbackReply ?? DEFAULT_FALLBACK_REPLY
    this.deps = options.deps
    this.output = compile('output')
    this.#input = compile('input')
    this.#hooks = hooksOf(options.middleware, true)
    this.#run = options.run
  }

  readInput(given: unknown): ReturnType<Program['readInput']> {
    const value = toJson(given) ?? null
    return { input: toContent(asText(value)), value }
  }

  hooks(): Hooks {
    return this.#hooks
  }

  async prepare(...[, , start]: Parameters<Program['prepare']>): Promise<void> {
    if (start) await this.#parse(this.#input, start.value, 'input')
  }

  async code(run: Run, children: ChildTasks, scope: Scope, unawaited = new UnawaitedSteps()): Promise<unknown> {
    const input = await this.#parse(this.#input, run.state.start.value, 'input')
    return this.#run(
      flowOf(run, children, () => scope.signal, unawaited),
      input,
    )
  }

  async advance(run: Run): Promise<Ending | undefined> {
    const scope = new Scope(run.scope)
    const { toolTimeoutMs } = run.limits
    const idle = `The workflow "${this.name}" neither started a step nor returned for ${toolTimeoutMs} ms (limits.toolTimeoutMs). Put slow work in a step.`
    const countdown = new Countdown(scope, toolTimeoutMs, () => new AgentError('workflow_failed', idle))
    const children = new Children(run, run.state, scope, run.heldBy, countdown)
    const unawaited = new UnawaitedSteps()
    let unfinished: string[] = []
    try {
      countdown.start()
      const [ended] = await Promise.allSettled([scope.race(this.code(run, children, scope, unawaited))])
      unfinished = [...children.unseen]
      countdown.cancel()
      await children.close(ended.status === 'fulfilled' ? 'returned' : 'threw')
      if (ended.status === 'rejected') throw ended.reason
      await unawaited.check()
      const output = toJson(ended.value)
      await this.#parse(run.output, output, 'output')
      return { stopReason: 'completed', output, text: asText(output) }
    } catch (cause) {
      if (run.scope.stopped) throw cause
      if (cause === START_OVER) return await this.advance(run)
      const stopReason = children.limitReached ?? exhaustedLimit(run)
      if (cause === SUSPENDED) return stopReason && { stopReason }
      const message = `The workflow "${this.name}" threw: ${messageOf(cause)}`
      const error = cause instanceof AgentError ? cause : new AgentError('workflow_failed', message, { cause })
      // Steps that failed while the code was already giving up never reached it.
      const links = causeChain(cause).flatMap((link) => (link instanceof AggregateError ? link.errors : link))
      const thrownBy = links.flatMap(causeChain).flatMap((link) => failedStepOf.get(link) ?? [])
      // Code that throws does not count on the steps that it was still awaiting, such as the next jobs of a pool.
      const abandonedSteps = unfinished.length && !unawaited.size ? unfinished : undefined
      return {
        ...failedWith(error),
        failedSteps: [...new Set([...thrownBy, ...unfinished])].filter(
          (id) => run.state.calls.get(id)?.finished?.error,
        ),
        abandonedSteps,
      }
    } finally {
      scope.end()
    }
  }

  async readOutput(schema: CompiledSchema, { output }: RunResult): Promise<unknown> {
    return this.#parse(schema, output as JsonValue, 'output').catch(() => output)
  }

  async #parse(
    schema: CompiledSchema | undefined,
    value: JsonValue | undefined,
    what: 'input' | 'output',
  ): Promise<unknown> {
    const validation = schema ? await schema.exact.validate(value ?? null) : { value: clone(value) }
    if (!validation.problems) return validation.value
    throw new AgentError(
      `invalid_${what}`,
      `The ${what} of the workflow "${this.name}" is invalid: ${validation.problems.join('; ')}`,
    )
  }
}

/** A schema that checks what this one checks and leaves the value as it is, so that a transform is not applied twice. */
function untransformed(schema: Schema): Schema {
  const { exact } = compileSchema('The input schema', schema)
  const validate = async (value: unknown) => {
    const { problems } = await exact.validate(value as JsonValue)
    return problems ? { issues: problems.map((message) => ({ message })) } : { value }
  }
  return { '~standard': { vendor: 'loopwright', validate, jsonSchema: { input: () => exact.jsonSchema } } }
}

/** The schema of a workflow's tool must parse to the workflow's `Input`, unless its type says nothing. */
type SchemaFor<Input, Source extends Schema> = Schema extends Source ? Source : StandardSchema<Input> | JsonSchema

/** What a workflow's tool takes: the input of the schema that `asTool` was given, if any. */
type ArgumentsOf<Source, Default> = [Source] extends [never] ? Default : InferInput<Source, unknown>

/** `WorkflowOptions`, in the form from which the compiler learns both sides of each schema. @inline */
interface InferredOptions<Input, Output, Deps, RawInput, Parsed>
  extends Omit<WorkflowOptions<Input, Output, Deps>, 'input' | 'output'> {
  /** A schema for the input, which `run` gets parsed. Default: any JSON value. */
  input?: StandardSchema<Input, RawInput> | JsonSchema
  /** A schema for what `run` returns. Default: any JSON value. */
  output?: StandardSchema<Parsed, Output> | JsonSchema
}

/**
 * A workflow, as `workflow()` returns it. It is itself one conversation, and creates others with `session()`. `Input` is
 * what a call passes, `Arguments` what its tool takes by default, and `ToolOptions` what `asTool` must be given.
 */
export class Workflow<
  Input = unknown,
  Output = unknown,
  Deps = unknown,
  Facts extends AgentFacts = AgentFacts,
  Arguments = unknown,
  ToolOptions = unknown,
> extends SessionOwner<Deps, Output, Input, Facts> {
  /** The `input` option. */
  readonly input?: Schema

  /** @internal Workflows come from `workflow()`. */
  constructor(options: WorkflowOptions) {
    super(new WorkflowProgram(options), options)
    this.input = options.input
  }

  /** This workflow as an agent's tool. The tool takes the workflow's `input` schema, or else `{ input: string }`. */
  asTool<Source extends Schema = never, Name extends string = string, Background extends boolean = false>(
    options: SubAgentOptions<SchemaFor<Input, Source>, Name> & { background?: Background } & ToolOptions,
  ): NamedTool<
    unknown,
    Output,
    ParentDeps<Deps, Facts>,
    NamedCall<
      NoInfer<Name>,
      Stored<ArgumentsOf<Source, Arguments>>,
      Stored<Output> | (Background extends true ? string : never)
    >,
    ToolCall,
    ArgumentsOf<Source, Arguments>
  > {
    const typed = this.input ? { input: untransformed(this.input), ...options } : options
    return subAgentTool(this, typed, { readOnly: false, toInput: (input) => input }) as never
  }
}

/**
 * Defines a workflow: an async function whose steps are recorded, so that it can pause, crash and continue without
 * repeating any of them.
 */
export function workflow<
  Input = string,
  Output = unknown,
  Deps = unknown,
  Given extends keyof WorkflowOptions = keyof WorkflowOptions,
  RawInput = Input,
  Parsed = Output,
  Own extends OwnDeps = OwnDeps,
>(
  options: InferredOptions<Input, Output, Deps, RawInput, Parsed> & Passed<Given, Own>,
): Workflow<
  RawInput,
  // With no schema to parse it, the output is returned as it was stored.
  'output' extends Given ? Parsed : StoredOutput<Output> | Extract<Output, undefined>,
  Declared<Deps, Own>,
  AgentFacts<ToolCall, NeedsDeps<Declared<Deps, Own>, Given, keyof WorkflowOptions, Own>>,
  keyof WorkflowOptions extends Given ? unknown : 'input' extends Given ? RawInput : { input: string },
  // With no schema, its tool would pass text to code that expects something else.
  'input' extends Given ? unknown : string extends Input ? unknown : { input: Schema }
> {
  return new Workflow(options as WorkflowOptions)
}
