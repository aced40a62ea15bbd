import type { JsonSchema, JsonValue } from '../../protocol/json.js'
import { isRecord } from '../../support/objects.js'
import { fingerprint } from '../../support/text.js'
import { mapReference, mapSchema, type Node, resolveReference } from './schema-walk.js'

/** Legal names for the properties or tools that a provider would refuse, by their real names. */
export type Aliases = ReadonlyMap<string, string>

/** The names of all properties in a schema. */
export function propertyNames(schema: JsonSchema): Set<string> {
  const names = new Set<string>()
  mapSchema(schema, (node) => {
    for (const name of Object.keys(node.properties ?? {})) names.add(name)
    return node
  })
  return names
}

/** Chooses an alias for each illegal name. None is the same as another, or as any real name. */
export function aliasesFor(real: Iterable<string>, legal: RegExp): Aliases {
  const names = new Set(real)
  const aliases = new Map<string, string>()
  for (const name of [...names].filter((name) => !legal.test(name))) {
    const words = name.split(/[^A-Za-z\d]+/).filter(Boolean)
    const stem = words.join('_').replace(/^(?=\d|$)/, 'p_')
    let alias = stem
    for (let salt = 0; names.has(alias) || !legal.test(alias); salt++) {
      alias = `${stem.slice(0, 56)}_${fingerprint(`${salt} ${name}`).slice(-7)}`
    }
    names.add(alias)
    aliases.set(name, alias)
  }
  return aliases
}

/** A copy of a schema that uses the aliases. Each renamed property's description has its real name. */
export function renameProperties(schema: JsonSchema, aliases: Aliases): JsonSchema {
  const aliasOf = (name: string): string => aliases.get(name) ?? name
  const rename = ([name, value]: [string, unknown]): [string, unknown] => {
    if (Array.isArray(value)) return [aliasOf(name), value.map(aliasOf)]
    if (!aliases.has(name) || !isRecord(value)) return [aliasOf(name), value]
    return [aliasOf(name), { ...value, description: `Stands for "${name}". ${value.description ?? ''}`.trim() }]
  }
  return mapSchema(schema, (node) => {
    for (const keyword of ['properties', 'dependencies', 'dependentRequired', 'dependentSchemas']) {
      if (isRecord(node[keyword])) node[keyword] = Object.fromEntries(Object.entries(node[keyword]).map(rename))
    }
    if (Array.isArray(node.required)) node.required = node.required.map(aliasOf)
    if (typeof node.$ref === 'string') {
      node.$ref = mapReference(node.$ref, (step, before) => (before === 'properties' ? aliases.get(step) : undefined))
    }
    return node
  })
}

/** The schemas that may describe one value: those given, and all that they refer to or combine. */
function alternatives(schemas: unknown[], root: JsonSchema): Node[] {
  const found = new Set(schemas.filter(isRecord))
  for (const node of found) {
    const target = typeof node.$ref === 'string' ? resolveReference(root, node.$ref) : undefined
    const dependent = Object.values(node.dependencies ?? node.dependentSchemas ?? {})
    const related = [target, node.anyOf, node.oneOf, node.allOf, node.if, node.then, node.else, dependent].flat()
    for (const other of related.filter(isRecord)) found.add(other)
  }
  return [...found]
}

/** Arguments with their real property names. It follows the schema, so a record's key that equals an alias stays. */
export function restoreNames(input: JsonValue, root: JsonSchema, aliases: Aliases): JsonValue {
  const realNames = new Map([...aliases].map(([name, alias]) => [alias, name]))
  const restore = (value: JsonValue, schemas: unknown[]): JsonValue => {
    if (typeof value !== 'object' || value === null) return value
    const nodes = alternatives(schemas, root)
    if (Array.isArray(value)) {
      const items = nodes.flatMap((node) => [node.items, node.prefixItems, node.additionalItems].flat())
      return value.map((item) => restore(item, items))
    }
    const declaring = (name: string): unknown[] =>
      nodes.flatMap(({ properties }) =>
        isRecord(properties) && Object.hasOwn(properties, name) ? [properties[name]] : [],
      )
    const others = nodes.flatMap((node) => [node.additionalProperties, ...Object.values(node.patternProperties ?? {})])
    const fields = Object.entries(value).map(([key, field]) => {
      const real = realNames.get(key)
      const name = real !== undefined && !Object.hasOwn(value, real) && declaring(real).length > 0 ? real : key
      const declared = declaring(name)
      return [name, restore(field, declared.length > 0 ? declared : others)]
    })
    return Object.fromEntries(fields)
  }
  return restore(input, [root])
}

/** Arguments with the aliases again, as the model wrote them. */
export function applyAliases(input: JsonValue, aliases: Aliases): JsonValue {
  if (Array.isArray(input)) return input.map((item) => applyAliases(item, aliases))
  if (!isRecord(input)) return input
  return Object.fromEntries(
    Object.entries(input).map(([name, field]) => [aliases.get(name) ?? name, applyAliases(field, aliases)]),
  )
}
