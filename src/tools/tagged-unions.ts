import type { Schema } from '@cfworker/json-schema'

type Subschemas = Record<string, Schema | boolean>

/**
 * Changes the unions in a schema so that an alternative is checked only if its tags match: the fields with a `const` or
 * an `enum`. The same values stay valid. Otherwise the validator descends into every alternative, which in a recursive
 * schema takes time exponential in the depth of the value.
 */
export function checkTagsFirst(subschemas: Subschemas): void {
  for (const node of new Set(Object.values(subschemas))) {
    if (typeof node === 'boolean') continue
    for (const union of [node.anyOf, node.oneOf].filter(Array.isArray)) {
      const tags = union.map((alternative) => tagsOf(alternative, subschemas))
      if (tags.filter(Boolean).length < 2) continue
      for (const [index, test] of tags.entries()) {
        // biome-ignore lint/suspicious/noThenProperty: it is a keyword of JSON Schema
        if (test) union[index] = { if: test, then: union[index], else: test }
      }
    }
  }
}

function tagsOf(alternative: Schema | undefined, subschemas: Subschemas): Schema | undefined {
  const reference = alternative?.__absolute_ref__
  const { properties }: Schema = Object(reference ? subschemas[reference] : alternative)
  const tags = Object.entries(properties ?? {}).filter(
    ([, field]) => 'const' in Object(field) || 'enum' in Object(field),
  )
  return tags.length ? { properties: Object.fromEntries(tags) } : undefined
}
