import { AgentError } from '../protocol/errors.js'
import type { JsonSchema } from '../protocol/json.js'
import type { Schema, StandardSchema } from '../protocol/tool.js'
import { isRecord } from '../support/objects.js'
import { messageOf } from '../support/text.js'
import { plainCheck, standardCheck, type Validating } from './checks.js'
import { objectRoot } from './object-root.js'
import { shapesOf } from './shapes.js'
import { repairing, strictly, unwrapping, type Validator } from './validation.js'
import { isZod3, isZod4, zod4JsonSchema, zodValidation } from './zod.js'

/** A schema prepared for the loop: JSON Schema for the model, and a validator. */
export interface CompiledSchema {
  /**
   * The schema sent to the model, always with an object root. It is a promise only for zod 3, whose converter loads on
   * demand.
   */
  jsonSchema: JsonSchema | Promise<JsonSchema>
  validate: Validator
  /** For values from code, not from a model: the unwrapped schema, and a validator that does no repairs. */
  exact: { jsonSchema: JsonSchema | Promise<JsonSchema>; validate: Validator }
}

const SHAPING_KEYWORDS = ['type', 'properties', '$ref', 'anyOf', 'oneOf', 'allOf', 'enum', 'const']

const compiled = new WeakMap<Schema, CompiledSchema>()

/** Compiles a schema, and caches the result. Throws, naming `owner` and the field, if no model could satisfy it. */
export function compileSchema(owner: string, schema: Schema): CompiledSchema {
  const known = compiled.get(schema)
  if (known) return known
  const refuse = (cause: unknown): never => {
    throw new AgentError('invalid_config', `${owner}: ${messageOf(cause)}`, { cause })
  }
  try {
    const standard = standardOf(schema)
    const converted = toJsonSchema(schema)
    const result =
      converted instanceof Promise
        ? deferred(converted.then((jsonSchema) => compile(jsonSchema, standard), refuse))
        : compile(converted, standard)
    compiled.set(schema, result)
    return result
  } catch (cause) {
    return refuse(cause)
  }
}

/** Stands in for a schema that is still being compiled. */
function deferred(ready: Promise<CompiledSchema>): CompiledSchema {
  const jsonSchema = ready.then((done) => done.jsonSchema)
  const exactSchema = ready.then((done) => done.exact.jsonSchema)
  // A failure is reported by the run that needs the schema.
  void Promise.allSettled([jsonSchema, exactSchema])
  return {
    jsonSchema,
    validate: async (input, toolName) => (await ready).validate(input, toolName),
    exact: { jsonSchema: exactSchema, validate: async (input) => (await ready).exact.validate(input) },
  }
}

/** Whether a schema validates by itself, unlike plain JSON Schema. */
export function isStandard(schema: unknown): schema is StandardSchema {
  return (isRecord(schema) || typeof schema === 'function') && '~standard' in schema
}

function standardOf(schema: Schema): Validating | undefined {
  if (!isStandard(schema)) return undefined
  return isZod4(schema) || isZod3(schema) ? zodValidation(schema) : schema['~standard']
}

function compile(converted: JsonSchema, standard: Validating | undefined): CompiledSchema {
  const root = objectRoot(converted)
  // With no `type`, a string would pass where the model was shown an object.
  const jsonSchema = 'properties' in converted ? { type: 'object', ...converted } : converted
  const shapes = shapesOf(jsonSchema)
  const check = standard ? standardCheck(standard) : plainCheck(jsonSchema, shapes)
  const validate = repairing(check, shapes)
  const exact = { jsonSchema: converted, validate: strictly(check) }
  return { jsonSchema: root.schema, validate: root.wrapped ? unwrapping(validate, shapes) : validate, exact }
}

function toJsonSchema(schema: Schema): JsonSchema | Promise<JsonSchema> {
  if (isZod4(schema)) return zod4JsonSchema(schema)
  if (isZod3(schema)) return import('./zod3.js').then(({ zod3JsonSchema }) => zod3JsonSchema(schema))
  if (isStandard(schema)) {
    type Converter = { input(options: { target: string }): JsonSchema }
    const { jsonSchema, vendor } = schema['~standard'] as { vendor: string; jsonSchema?: Converter }
    if (jsonSchema) return jsonSchema.input({ target: 'draft-07' })
    throw new Error(`this ${vendor} schema does not provide JSON Schema. Use its Standard JSON Schema adapter, or zod.`)
  }
  const fields = [schema, schema.properties].filter(isRecord).flatMap(Object.values)
  if (fields.some(isStandard)) throw new Error('wrap the fields in z.object({ ... }).')
  if (SHAPING_KEYWORDS.some((keyword) => keyword in schema)) return schema
  if (Object.keys(schema).length === 0) return { type: 'object' }
  throw new Error('expected a zod schema (3.25 or later), a Standard Schema, or JSON Schema with a "type".')
}
