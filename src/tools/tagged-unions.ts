import type { Schema } from '@cfworker/json-schema'
import type { JsonSchema } from '../protocol/json.js'
import { resolveReference } from './shapes.js'

/**
 * Changes the unions in a schema so that an alternative is checked only if its tags match: the fields with a `const` or
 * an `enum`. The same values stay valid. Otherwise the validator descends into every alternative, which in a recursive
 * schema takes time exponential in the depth of the value.
 */
export function checkTagsFirst(root: JsonSchema, subschemas: (Schema | boolean)[]): void {
  const nodes = [...new Set(subschemas)].filter((node) => typeof node !== 'boolean')
  // Below an `$id`, a reference is not relative to the root.
  if (nodes.some((node) => node !== root && (node.$id ?? node.id))) return
  for (const node of nodes) {
    for (const union of [node.anyOf, node.oneOf].filter(Array.isArray)) {
      const tags = union.map((alternative) => tagsOf(alternative, root))
      if (tags.filter(Boolean).length < 2) continue
      for (const [index, test] of tags.entries()) {
        // biome-ignore lint/suspicious/noThenProperty: it is a keyword of JSON Schema
        if (test) union[index] = { if: test, then: union[index], else: test }
      }
    }
  }
}

function tagsOf(alternative: Schema | undefined, root: JsonSchema): Schema | undefined {
  const reference = alternative?.$ref
  const { properties }: Schema = Object(typeof reference === 'string' ? resolveReference(root, reference) : alternative)
  const tags = Object.entries(properties ?? {}).filter(
    ([, field]) => 'const' in Object(field) || 'enum' in Object(field),
  )
  return tags.length ? { properties: Object.fromEntries(tags) } : undefined
}
