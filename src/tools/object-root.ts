import type { JsonSchema } from '../protocol/json.js'

/** The one field of a schema that had to be wrapped. */
export const WRAPPER_KEY = 'value'

const REFUSED_AT_ROOT = ['anyOf', 'oneOf', 'allOf', 'enum', 'not', '$ref']
const REF_INTO_ROOT = /^#(?!\/(definitions|\$defs)\/)(?=\/|$)/

const wrappers = new WeakSet<JsonSchema>()

/** Whether `objectRoot` made this schema by putting another in a field. */
export const isWrapper = (schema: JsonSchema | undefined): boolean => !!schema && wrappers.has(schema)

/** Providers take only a plain object as the root of a schema. Any other root, a union for one, is put in a field. */
export function objectRoot({ $schema, ...schema }: JsonSchema): { schema: JsonSchema; wrapped: boolean } {
  const isObject = schema.type === 'object' || (schema.type === undefined && 'properties' in schema)
  if (isObject && !REFUSED_AT_ROOT.some((keyword) => keyword in schema)) {
    return { schema: JSON.parse(JSON.stringify({ type: 'object', properties: {}, ...schema })), wrapped: false }
  }

  let refersToRoot = false
  const moved = JSON.stringify(schema, (key, value) => {
    if (key !== '$ref' || typeof value !== 'string' || !REF_INTO_ROOT.test(value)) return value
    refersToRoot = true
    return `#/definitions/Root${value.slice(1)}`
  })
  const { definitions, $defs, $id, ...root } = JSON.parse(moved)
  const wrapper = {
    type: 'object',
    properties: { [WRAPPER_KEY]: refersToRoot ? { $ref: '#/definitions/Root' } : root },
    required: [WRAPPER_KEY],
    ...((definitions || refersToRoot) && { definitions: refersToRoot ? { ...definitions, Root: root } : definitions }),
    ...($defs && { $defs }),
  }
  wrappers.add(wrapper)
  return { schema: wrapper, wrapped: true }
}
