import type { JsonSchema } from '../protocol/json.js'
import { isRecord } from '../support/objects.js'
import { stepsOf } from './shapes.js'

/** The name of the field that wraps a non-object schema. */
export const WRAPPER_KEY = 'value'

const REFUSED_AT_ROOT = ['anyOf', 'oneOf', 'allOf', 'enum', 'not', '$ref']
const REF_INTO_ROOT = /^#(?!\/(definitions|\$defs)\/)(?=\/|$)/

const wrappers = new WeakSet<JsonSchema>()

/** Whether this schema is a wrapper that `objectRoot` created. */
export const isWrapper = (schema: JsonSchema | undefined): boolean => !!schema && wrappers.has(schema)

/** Wraps any root that is not a plain object, such as a union, in a field. Providers accept only object roots. */
export function objectRoot({ $schema, ...given }: JsonSchema): { schema: JsonSchema; wrapped: boolean } {
  const schema = withoutUnusedDefinitions(given)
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

/** Some servers attach every definition of their API to each tool, and the model would pay for all of them. */
function withoutUnusedDefinitions(schema: JsonSchema): JsonSchema {
  const { $defs, definitions, ...body }: Record<string, unknown> = schema
  if (!$defs && !definitions) return schema
  const used = new Map<string, Map<string, unknown>>([
    ['$defs', new Map()],
    ['definitions', new Map()],
  ])
  // A work list: items are appended during the loop.
  const reachable: unknown[] = [body]
  for (const node of reachable) {
    if (typeof node !== 'object' || node === null) continue
    for (const inner of Object.values(node)) reachable.push(inner)
    const { $ref, $dynamicRef } = node as JsonSchema
    const reference = $dynamicRef ?? $ref
    if (typeof reference !== 'string') continue
    const [start, group = '', name = ''] = stepsOf(reference)
    // An anchor or a URL could lead to any definition.
    if (start !== '#') return schema
    const [kept, all] = [used.get(group), schema[group]]
    if (!kept || kept.has(name) || !isRecord(all)) continue
    kept.set(name, all[name])
    reachable.push(all[name])
  }
  for (const [group, kept] of used) if (kept.size) body[group] = Object.fromEntries(kept)
  return body
}
