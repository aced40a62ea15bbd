import { z } from 'zod/v4'
import type { JsonSchema } from '../../protocol/json.js'
import { isRecord } from '../../support/objects.js'
import { resolveReference } from '../../tools/shapes.js'

const TYPE = z.enum(['object', 'array', 'string', 'number', 'integer', 'boolean', 'null'])

const MAX_PATTERN_CHARS = 500
const DATA_KEYWORDS = ['default', 'const', 'enum', 'examples']
const SCHEMAS_BY_NAME = ['properties', 'patternProperties', '$defs', 'definitions', 'dependentSchemas', 'dependencies']

const each = <Value>(keywords: string, value: Value): Record<string, Value> =>
  Object.fromEntries(keywords.split(' ').map((keyword) => [keyword, value]))

function succeeds(action: () => unknown): boolean {
  try {
    return action() !== undefined
  } catch {
    return false
  }
}

/** Whether providers and the validator can both read a schema. A malformed one would make every request fail. */
function isWellFormed(root: JsonSchema): boolean {
  const pattern = z.string().refine((source) => succeeds(() => new RegExp(source, 'u')))
  const schema: z.ZodType = z.lazy(() => z.union([z.boolean(), keywords]))
  const keywords = z
    .object({
      type: z.union([TYPE, z.array(TYPE)]),
      required: z.array(z.string()),
      enum: z.array(z.unknown()).min(1),
      pattern,
      patternProperties: z.record(pattern, schema),
      items: z.union([schema, z.array(schema)]),
      $ref: z.string().refine((reference) => succeeds(() => resolveReference(root, reference))),
      ...each('$schema $id description title format', z.string()),
      ...each('minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems', z.number()),
      ...each('additionalProperties not if then else', schema),
      ...each('anyOf oneOf allOf prefixItems', z.array(schema).min(1)),
      ...each('properties $defs definitions', z.record(z.string(), schema)),
    })
    .partial()
  return succeeds(() => keywords.parse(root))
}

/** An array with no `items` is valid JSON Schema, but OpenAI refuses it. */
const withItems = (_key: string, node: unknown): unknown =>
  isRecord(node) && [node.type].flat().includes('array') ? { items: {}, ...node } : node

/**
 * A server's input schema, made safe to offer. A malformed one is given to the model as a `note` instead, and
 * checking the arguments is then left to the server.
 */
export function usableSchema(given: unknown): { input: JsonSchema; note: string } {
  const fields = Object.entries(isRecord(given) ? given : {}).filter(([, value]) => value !== null)
  const input = { type: 'object', ...Object.fromEntries(fields) }
  if (input.type === 'object' && isWellFormed(input))
    return { input: JSON.parse(JSON.stringify(input, withItems)), note: '' }
  return {
    input: { type: 'object', additionalProperties: true },
    note: `\n\nIts arguments: ${JSON.stringify(given)}`,
  }
}

/**
 * Whether a pattern certainly runs in linear time: it is anchored, has no group, alternative or back reference, and at
 * most one repetition of variable length.
 */
function isLinear(pattern: string): boolean {
  if (pattern.length > MAX_PATTERN_CHARS || /\\[1-9k]/.test(pattern)) return false
  const operators = pattern.replace(/\\./gs, 'x').replace(/\[[^\]]*\]/g, 'x')
  return operators.startsWith('^') && !/[(|]/.test(operators) && operators.split(/[*+?,]/).length <= 2
}

/**
 * The schema that arguments are checked against before they are sent. A server's pattern could block this process for
 * hours, so one that may be slow is left to the server. A default of `null` is not sent, since a server may take an
 * explicit `null` as an order to clear a field.
 */
export function checkedSchema(schema: JsonSchema): JsonSchema {
  let loosened = false
  const withoutSlowPatterns = rewrite(schema, (node) => {
    if (node.default === null) delete node.default
    const slowValue = typeof node.pattern === 'string' && !isLinear(node.pattern)
    const slowKeys = !Object.keys(node.patternProperties ?? {}).every(isLinear)
    if (slowValue) delete node.pattern
    if (slowKeys) Object.assign(node, { patternProperties: {}, additionalProperties: true })
    loosened ||= slowValue || slowKeys
  })
  if (!loosened) return withoutSlowPatterns
  // Under these keywords a looser subschema would refuse more. They stay present, so the root keeps its wrapper.
  return rewrite(withoutSlowPatterns, (node) => {
    if (node.not) node.not = false
    if (node.oneOf) node.allOf = [node.allOf ?? [], { anyOf: node.oneOf }].flat()
    for (const keyword of ['oneOf', 'if', 'maxContains', 'unevaluatedProperties']) delete node[keyword]
  })
}

/** A copy of a schema in which `edit` has changed each subschema. */
function rewrite(schema: JsonSchema, edit: (node: Record<string, unknown>) => void): JsonSchema {
  const visit = (node: unknown): unknown => {
    if (Array.isArray(node)) return node.map(visit)
    if (!isRecord(node)) return node
    const copy = mapValues(node, (value, keyword) => {
      if (DATA_KEYWORDS.includes(keyword)) return value
      return SCHEMAS_BY_NAME.includes(keyword) && isRecord(value) ? mapValues(value, visit) : visit(value)
    })
    edit(copy)
    return copy
  }
  return visit(schema) as JsonSchema
}

function mapValues(object: object, change: (value: unknown, key: string) => unknown): Record<string, unknown> {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]))
}
