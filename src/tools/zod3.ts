import { ignoreOverride, zodToJsonSchema } from 'zod-to-json-schema'
import type { JsonSchema } from '../protocol/json.js'
import type { Zod3Schema } from './zod.js'

/** Converts a zod 3 schema to JSON Schema. It is in a separate file so that only zod 3 users load the converter. */
export function zod3JsonSchema(schema: Zod3Schema): JsonSchema {
  return zodToJsonSchema(schema as unknown as Parameters<typeof zodToJsonSchema>[0], {
    pipeStrategy: 'input',
    // A schema that is used twice is inlined, which models read best. A recursive one is still unfinished here, and
    // gets a $ref.
    override: (_definition, _references, seen) => seen?.jsonSchema ?? ignoreOverride,
  })
}
