import type { JsonSchema } from '../../protocol/json.js'
import { memoize } from '../../support/memo.js'
import { isRecord } from '../../support/objects.js'
import { mapValues, type Node } from './schema-walk.js'

const STRICT_KEYWORDS = /^(type|required|enum|const|description|title)$/
/** Keywords that not every provider enforces. The model still reads them in the prompt, and the loop validates them. */
const LOCAL_KEYWORDS =
  /^(\$schema|default|examples|format|pattern|multipleOf|(exclusiveM|m)(in|ax)imum|(min|max)(Length|Items))$/

/**
 * Converts a schema for constrained decoding, or returns `undefined` if that is impossible. It needs closed objects, no
 * optional fields, no references and a modest size.
 */
export function strictSchema(schema: JsonSchema): JsonSchema | undefined {
  return strictCopy(schema) || undefined
}

const strictCopy = memoize((root: JsonSchema): JsonSchema | false => {
  const room = { nodes: 200, unions: 16, values: 250 }
  let fits = true
  const convert = (node: unknown, depth: number): Node => {
    const copy: Node = {}
    fits &&= isRecord(node) && Boolean(node.type || node.anyOf) && depth <= 8 && room.nodes-- > 0
    if (!fits) return copy
    for (const [keyword, value] of Object.entries(node as Node)) {
      if (keyword === 'properties') copy.properties = mapValues(value, (field) => convert(field, depth + 1))
      else if (keyword === 'items') copy.items = convert(value, depth + 1)
      else if (keyword === 'anyOf' && depth > 0) copy.anyOf = (value as unknown[]).map((one) => convert(one, depth + 1))
      else if (STRICT_KEYWORDS.test(keyword)) copy[keyword] = value
      else fits &&= LOCAL_KEYWORDS.test(keyword) || (keyword === 'additionalProperties' && value === false)
    }
    const types = [copy.type].flat()
    const values = (copy.enum ?? [copy.const]) as unknown[]
    if (copy.anyOf || types.length > 1) room.unions--
    if (copy.enum) room.values -= values.length
    fits &&= values.every((value) => typeof value !== 'object' || value === null)
    fits &&= !types.includes('array') || 'items' in copy
    if (!types.includes('object')) return copy
    const names = Object.keys(copy.properties ?? {})
    const required = (copy.required ?? []) as string[]
    fits &&= names.length > 0 && names.length === required.length && names.every((name) => required.includes(name))
    return { ...copy, additionalProperties: false }
  }
  const copy = convert(root, 0)
  return fits && room.unions >= 0 && room.values >= 0 && copy
})
