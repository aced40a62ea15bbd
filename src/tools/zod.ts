import { type $ZodCheck, type $ZodType, toJSONSchema } from 'zod/v4/core'
import type { JsonSchema } from '../protocol/json.js'
import type { SchemaIssue, StandardSchema } from '../protocol/tool.js'
import { isRecord } from '../support/objects.js'
import type { Validating } from './checks.js'

/** The parts of a zod 3 schema that this library reads. */
export interface Zod3Schema {
  _def: { typeName: string }
}

// Detects the zod version by shape, since an app may load both versions, and several copies of each.

export function isZod4(schema: unknown): schema is $ZodType {
  return isRecord(schema) && isRecord(schema._zod) && '~standard' in schema
}

export function isZod3(schema: unknown): schema is Zod3Schema {
  return isRecord(schema) && !isZod4(schema) && isRecord(schema._def) && '~standard' in schema
}

/**
 * Converts the input side of a zod 4 schema to JSON Schema, so that fields with defaults are optional and transforms
 * work.
 */
export function zod4JsonSchema(schema: $ZodType): JsonSchema {
  return toJSONSchema(schema, {
    io: 'input',
    target: 'draft-7',
    unrepresentable: 'any',
    override({ zodSchema, jsonSchema }) {
      const { type } = zodSchema._zod.def
      if (type === 'date') Object.assign(jsonSchema, { type: 'string', format: 'date-time' })
      if (type === 'bigint') Object.assign(jsonSchema, { type: 'string', pattern: '^-?\\d+$' })
      // Every z.int() carries these bounds, which only cost tokens.
      if (jsonSchema.minimum === Number.MIN_SAFE_INTEGER) delete jsonSchema.minimum
      if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum
    },
  })
}

const NOT_JSON: Record<string, string> = {
  bigint: 'z.coerce.bigint()',
  map: 'z.record()',
  set: 'z.array()',
  file: 'a string',
  symbol: 'a string',
  nan: 'z.null()',
  function: 'plain data',
  promise: 'plain data',
  custom: 'plain data with .refine() or .transform()',
}

/** The types that hold refinements and transforms, in zod 4 and in zod 3. */
const PIPES = ['pipe', 'transform', 'effects', 'pipeline']

interface AsyncParser {
  safeParseAsync?(value: unknown): Promise<{ data?: unknown; error?: { issues: SchemaIssue[] } }>
}

/** Returns the validator for a zod schema. Throws, naming the field, if it asks for something that JSON cannot hold. */
export function zodValidation(schema: ($ZodType | Zod3Schema) & StandardSchema & AsyncParser): Validating {
  const isCustom = (check: Partial<$ZodCheck>): boolean => check._zod?.def.check === 'custom'
  let runsUserCode = false
  for (const { type, definition, path } of nodesOf(schema)) {
    if (NOT_JSON[type] && !definition.coerce) {
      const field = path ? `the field "${path}"` : 'the root'
      throw new Error(`${field} is a ${type}, which JSON cannot hold. Use ${NOT_JSON[type]}.`)
    }
    runsUserCode ||= PIPES.includes(type) || (Array.isArray(definition.checks) && definition.checks.some(isCustom))
  }
  // Zod's Standard Schema method tries a sync parse first. That runs an async refinement twice and drops the first
  // promise, whose rejection would crash the process.
  const parse = runsUserCode && schema.safeParseAsync?.bind(schema)
  if (!parse) return schema['~standard']
  return { validate: (value) => parse(value).then(({ data, error }) => error ?? { value: data }) }
}

interface ZodNode {
  type: string
  definition: Record<string, unknown>
  path: string
}

/** The parts of a schema that read the model's input. */
function nodesOf(schema: $ZodType | Zod3Schema): ZodNode[] {
  const nodes = new Map<unknown, ZodNode>()
  const visit = (node: unknown, path: string, depth: number): void => {
    if (Array.isArray(node)) for (const item of node) visit(item, path, depth)
    if (!(isZod4(node) || isZod3(node)) || nodes.has(node)) return
    if (depth > 100) throw new Error(`the field "${path.slice(0, 60)}..." never ends. Let z.lazy() return a constant.`)

    const definition = (isZod4(node) ? node._zod.def : node._def) as unknown as Record<string, unknown>
    const type = isZod4(node) ? node._zod.def.type : node._def.typeName.slice(3).toLowerCase()
    nodes.set(node, { type, definition, path })
    // The output side of a pipe or a preprocessor does not come from the model.
    if ((definition.effect as { type?: string } | undefined)?.type === 'preprocess') return
    const { shape, getter, out, checks, ...children } = definition
    const fields = typeof shape === 'function' ? shape() : (shape ?? {})
    for (const name of Object.keys(fields)) visit(fields[name], path ? `${path}.${name}` : name, depth + 1)
    if (typeof getter === 'function') visit(getter(), path, depth + 1)
    for (const child of Object.values(children)) visit(child, path, depth + 1)
  }
  visit(schema, '', 0)
  return [...nodes.values()]
}
