import { AgentError } from '../protocol/errors.js'
import type { JsonSchema } from '../protocol/json.js'
import type { ToolDefinition } from '../protocol/model.js'
import { atLeast, checkOptions, is, type Rules, required, rule } from '../protocol/options.js'
import type { AnyTool, Infer, Schema, Tool, ToolBehavior } from '../protocol/tool.js'
import { isRecord } from '../support/objects.js'
import { compileSchema } from './schema.js'

/** What `tool()` takes. */
export interface ToolOptions<Source extends Schema, Output, Deps> extends ToolBehavior<Infer<Source>, Output, Deps> {
  /** The arguments. `.describe()` documents one and `.default()` makes it optional. They are always validated. */
  input: Source
}

/** What `tool()` takes for a tool whose result comes from outside: from a user, a browser or a webhook. */
export interface WaitingToolOptions<Source extends Schema, Answer extends Schema, Deps>
  extends Omit<ToolOptions<Source, Infer<Answer>, Deps>, 'execute' | 'recover'>,
    Partial<Pick<ToolBehavior<Infer<Source>, unknown, Deps>, 'execute' | 'recover'>> {
  /** The call waits until `resume({ answers })` brings a value that fits this, which is its output. An `execute` runs once before the wait. */
  answer: Answer
}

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
export const TOOL_RULES: Rules<WaitingToolOptions<Schema, Schema, unknown>> = {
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
export function tool<Source extends Schema, Output, Deps = unknown>(
  options: ToolOptions<Source, Output, Deps>,
): Tool<Infer<Source>, Output, Deps>
/** Defines a tool whose call pauses the run until its answer comes from outside. */
export function tool<Source extends Schema, Answer extends Schema, Deps = unknown>(
  options: WaitingToolOptions<Source, Answer, Deps>,
): Tool<Infer<Source>, Infer<Answer>, Deps>
export function tool(
  options: Omit<WaitingToolOptions<Schema, Schema, unknown>, 'answer'> & { answer?: Schema },
): AnyTool {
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
