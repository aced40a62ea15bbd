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

/** What a schema option must be. Some libraries' schemas are functions. */
export const schemaRule = rule(
  'a zod schema, a Standard Schema or JSON Schema',
  (value) => isRecord(value) || (typeof value === 'function' && '~standard' in value),
)

/** The names that every provider takes. */
export const TOOL_NAME = /^[\w-]{1,64}$/

const RULES: Rules<ToolOptions<Schema, unknown, unknown>> = {
  name: required(
    rule('1 to 64 letters, digits, _ or -', (value) => typeof value === 'string' && TOOL_NAME.test(value)),
  ),
  description: required(is.text),
  input: required(schemaRule),
  // A generator's body would never run, and its call would pass for done.
  execute: required(
    rule(
      'a function that is not a generator (report progress with context.progress)',
      (value) => typeof value === 'function' && !Object.prototype.toString.call(value).includes('Generator'),
    ),
  ),
  readOnly: is.boolean,
  idempotent: is.boolean,
  timeoutMs: is.positive,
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
): Tool<Infer<Source>, Output, Deps> {
  const owner = typeof options?.name === 'string' ? `Tool ${JSON.stringify(options.name)}` : 'tool()'
  checkOptions(owner, options, RULES)
  const { name, description } = options
  const { jsonSchema, validate } = compileSchema(owner, options.input)
  const define = (inputSchema: JsonSchema): ToolDefinition => ({ name, description, inputSchema })
  const definition = jsonSchema instanceof Promise ? jsonSchema.then(define) : define(jsonSchema)
  if (definition instanceof Promise) definition.catch(() => {})
  return { ...options, definition, validate }
}

/** Whether a tool may be run again. */
export function isSafe(tool: Pick<AnyTool, 'readOnly' | 'idempotent'>): boolean {
  return tool.readOnly === true || tool.idempotent === true
}
