import { AgentError } from '../protocol/errors.js'
import type { JsonSchema } from '../protocol/json.js'
import type { Schema, StandardSchema } from '../protocol/tool.js'
import { isRecord } from '../support/objects.js'
import { messageOf } from '../support/text.js'
import { objectRoot } from './object-root.js'
import { shapesOf } from './shapes.js'
import { repairing, strictly, unwrapping, type Validator } from './validation.js'
import { plainCheck, standardCheck } from './validators.js'
import { checkRepresentable, isZod3, isZod4, zod4JsonSchema, zodValidation } from './zod.js'

/** A schema prepared for the loop: JSON Schema for the model, and a validator. */
export interface CompiledSchema {
  /**
   * The schema sent to the model, always with an object root. It is a promise only for zod 3, whose converter loads on
   * demand.
   */
  jsonSchema: JsonSchema | Promise<JsonSchema>
  validate: Validator
  /**
   * For values that come from code and not from a model: the unwrapped schema, and a validator that does no repairs.
   */
  exact: { jsonSchema: JsonSchema | Promise<JsonSchema>; validate: Validator }
}

const SHAPING_KEYWORDS = ['type', 'properties', '$ref', 'anyOf', 'oneOf', 'allOf', 'enum', 'const']

const compiled = new WeakMap<Schema, CompiledSchema>()

/** Compiles a schema, and caches the result. Throws, naming `owner` and the field, if no model could satisfy it. */
export function compileSchema(owner: string, schema: Schema): CompiledSchema {
  let result = compiled.get(schema)
  if (result) return result
  const refuse = (cause: unknown): never => {
    throw new AgentError('invalid_config', `${owner}: ${messageOf(cause)}`, { cause })
  }
  try {
    const converted = toJsonSchema(schema)
    if (converted instanceof Promise) {
      const ready = converted.then((jsonSchema) => compile(schema, jsonSchema), refuse)
      result = {
        jsonSchema: ready.then((done) => done.jsonSchema),
        validate: async (input) => (await ready).validate(input),
        exact: { jsonSchema: converted, validate: async (input) => (await ready).exact.validate(input) },
      }
      // A failure is reported by the run that needs the schema.
      ;(result.jsonSchema as Promise<unknown>).catch(() => {})
    } else result = compile(schema, converted)
  } catch (cause) {
    return refuse(cause)
  }
  compiled.set(schema, result)
  return result
}

/** Whether a schema validates by itself, unlike plain JSON Schema. */
export function isStandard(schema: unknown): schema is StandardSchema {
  return (isRecord(schema) || typeof schema === 'function') && '~standard' in schema
}

function compile(schema: Schema, converted: JsonSchema): CompiledSchema & { jsonSchema: JsonSchema } {
  const root = objectRoot(converted)
  // With no `type`, a string would pass where the model was shown an object.
  const jsonSchema = 'properties' in converted ? { type: 'object', ...converted } : converted
  const shapes = shapesOf(jsonSchema)
  const check = isStandard(schema)
    ? standardCheck(isZod4(schema) || isZod3(schema) ? zodValidation(schema) : schema['~standard'])
    : plainCheck(jsonSchema, shapes)
  const validate = repairing(check, shapes)
  const exact = { jsonSchema: converted, validate: strictly(check) }
  return { jsonSchema: root.schema, validate: root.wrapped ? unwrapping(validate, shapes) : validate, exact }
}

function toJsonSchema(schema: Schema): JsonSchema | Promise<JsonSchema> {
  if (isZod4(schema) || isZod3(schema)) checkRepresentable(schema)
  if (isZod4(schema)) return zod4JsonSchema(schema)
  if (isZod3(schema)) return import('./zod3.js').then(({ zod3JsonSchema }) => zod3JsonSchema(schema))
  if (isStandard(schema)) {
    const { jsonSchema, vendor } = schema['~standard'] as { vendor: string; jsonSchema?: StandardConverter }
    if (jsonSchema) return jsonSchema.input({ target: 'draft-07' })
    throw new Error(`this ${vendor} schema does not provide JSON Schema. Use its Standard JSON Schema adapter, or zod.`)
  }
  const fields = [schema, schema.properties].filter(isRecord).flatMap(Object.values)
  if (fields.some(isStandard)) throw new Error('wrap the fields in z.object({ ... }).')
  if (SHAPING_KEYWORDS.some((keyword) => keyword in schema)) return schema
  if (Object.keys(schema).length === 0) return { type: 'object' }
  throw new Error('expected a zod schema (3.25 or later), a Standard Schema, or JSON Schema with a "type".')
}

interface StandardConverter {
  input(options: { target: string }): JsonSchema
}
