import { AgentError } from '../protocol/errors.js'
import type { JsonSchema } from '../protocol/json.js'
import type { ToolDefinition } from '../protocol/model.js'
import { atLeast, checkOptions, is, type Rules, required, rule } from '../protocol/options.js'
import type { AnyTool, CallOf, Infer, NamedTool, Schema, ToolBehavior } from '../protocol/tool.js'
import { isRecord } from '../support/objects.js'
import { compileSchema } from './schema.js'

/** What `tool()` takes. */
export interface ToolOptions<Source extends Schema, Output, Deps, Name extends string = string>
  extends ToolBehavior<Infer<Source>, Output, Deps> {
  /** Letters, digits, `_` and `-`; at most 64. */
  name: Name
  /** The arguments. `.describe()` documents one and `.default()` makes it optional. They are always validated. */
  input: Source
}

/** `ToolOptions`, in the form from which the compiler learns the most, and with `answer`. */
interface InferredOptions<Source extends Schema, Output, Deps, Name extends string, Answer extends Schema, ApprovalDeps>
  extends Omit<ToolOptions<Source, Output, Deps, Name>, 'execute' | 'needsApproval' | 'toModel'> {
  /** Does the work. Throw a `ToolError` to say what kind of failure it met. With an `answer` it is optional, and runs once before the wait. */
  execute?: ToolBehavior<Infer<Source>, Output, Deps & NoInfer<ApprovalDeps>>['execute']
  /** Pauses the run until `resume` brings a decision. A predicate that throws or returns nothing never lets the tool run. */
  // It has a type parameter of its own, or writing it first would fix `Deps` before `execute` is read.
  needsApproval?: ToolBehavior<Infer<Source>, Output, ApprovalDeps>['needsApproval']
  /** The call waits until `resume({ answers })` brings a value that fits this schema, and that value is its output. */
  answer?: Answer
  /** What the model sees in place of the output, which the record keeps: text, JSON or parts. It may be async. */
  toModel?(output: OutputOf<Output, Answer>): unknown
}

type OutputOf<Output, Answer> = [Answer] extends [never] ? Output : Infer<Answer>
type AnyOptions = InferredOptions<Schema, unknown, unknown, string, Schema, unknown>

/** Further attempts after a transient failure, unless a tool sets its own `retries`. */
export const DEFAULT_RETRIES = 2

/** What a schema option must be. Some libraries' schemas are functions. */
export const schemaRule = rule(
  'a zod schema, a Standard Schema or JSON Schema',
  (value) => isRecord(value) || (typeof value === 'function' && '~standard' in value),
)

/** The names that every provider takes. */
export const TOOL_NAME = /^[\w-]{1,64}$/

/** The rules for the options of `tool()`. */
export const TOOL_RULES: Rules<AnyOptions> = {
  name: required(
    rule('1 to 64 letters, digits, _ or -', (value) => typeof value === 'string' && TOOL_NAME.test(value)),
  ),
  description: required(is.text),
  input: required(schemaRule),
  // A generator's body would never run, and its call would pass for done.
  execute: rule(
    'a function that is not a generator (report progress with context.progress)',
    (value) => typeof value === 'function' && !Object.prototype.toString.call(value).includes('Generator'),
  ),
  answer: schemaRule,
  resumable: is.boolean,
  readOnly: is.boolean,
  idempotent: is.boolean,
  timeoutMs: is.positive,
  stopGraceMs: is.nonNegative,
  retries: atLeast(0),
  sequential: is.boolean,
  repeatable: is.boolean,
  keep: is.boolean,
  needsApproval: is.booleanOrFunction,
  toModel: is.function,
  recover: is.function,
}

/**
 * Defines a tool. It is taken to have side effects, and so is never run twice, unless it is `readOnly` or
 * `idempotent`. To type `deps`, annotate the context: `execute: (input, { deps }: ToolContext<MyDeps>) => ...`.
 */
export function tool<
  Source extends Schema,
  Output,
  Deps = unknown,
  Name extends string = string,
  Answer extends Schema = never,
  ApprovalDeps = Deps,
>(
  options: InferredOptions<Source, Output, Deps, Name, Answer, ApprovalDeps> &
    ([Answer] extends [never] ? { execute: unknown } : unknown),
): NamedTool<
  Infer<Source>,
  OutputOf<Output, Answer>,
  Deps & ApprovalDeps,
  CallOf<NoInfer<Name>, Source, OutputOf<Output, Answer>>
>
export function tool(options: AnyOptions): AnyTool {
  const owner = typeof options?.name === 'string' ? `Tool ${JSON.stringify(options.name)}` : 'tool()'
  checkOptions(owner, options, TOOL_RULES)
  const { name, description, answer, execute } = options
  if (!execute && !answer) {
    const fix = 'Leave it out only for a tool with an "answer".'
    throw new AgentError('invalid_config', `${owner}: "execute" must be a function, but it is undefined. ${fix}`)
  }
  const { jsonSchema, validate } = compileSchema(owner, options.input)
  const define = (inputSchema: JsonSchema): ToolDefinition => ({ name, description, inputSchema })
  const definition = jsonSchema instanceof Promise ? jsonSchema.then(define) : define(jsonSchema)
  if (definition instanceof Promise) definition.catch(() => {})
  return { ...options, ...(answer && answerFields(owner, answer, execute)), definition, validate } as AnyTool
}

/** The fields that make a tool wait for an answer, after running `execute` if there is one. */
export function answerFields(
  owner: string,
  answer: Schema,
  execute?: AnyTool['execute'],
): Pick<AnyTool, 'awaited' | 'execute'> {
  return {
    awaited: { ...compileSchema(owner, answer).exact, runsFirst: execute !== undefined },
    execute: execute ?? (() => {}),
  }
}

/** Whether a tool may be run again. */
export function isSafe(tool: Pick<AnyTool, 'readOnly' | 'idempotent' | 'resumable'>): boolean {
  return tool.readOnly === true || tool.idempotent === true || tool.resumable === true
}
