import { isRecord } from '../../support/objects.js'

/** A JSON Schema, or a schema inside one. */
export type Node = Record<string, unknown>

const NAMED_SCHEMAS = /^(properties|patternProperties|definitions|\$defs|dependencies|dependentSchemas)$/
const SCHEMAS =
  /^(items|prefixItems|additional(Items|Properties)|unevaluated(Items|Properties)|contains|propertyNames|(any|one|all)Of|not|if|then|else)$/

/** The same fields, each with its value changed. */
export const mapValues = (fields: unknown, change: (value: unknown) => unknown): Node =>
  Object.fromEntries(Object.entries(fields as Node).map(([name, value]) => [name, change(value)]))

/** A copy of a schema in which `change` has replaced every node, innermost first. It may modify the node that it gets. */
export function mapSchema(schema: Node, change: (node: Node) => Node): Node {
  const visit = (value: unknown): unknown => (isRecord(value) ? mapSchema(value, change) : value)
  const copy = { ...schema }
  for (const [keyword, value] of Object.entries(schema)) {
    if (NAMED_SCHEMAS.test(keyword) && isRecord(value)) copy[keyword] = mapValues(value, visit)
    else if (SCHEMAS.test(keyword)) copy[keyword] = Array.isArray(value) ? value.map(visit) : visit(value)
  }
  return change(copy)
}

function decodeStep(step: string): string {
  const unescaped = step.replace(/(%[\da-f]{2})+/gi, (escapes) => new URLSearchParams(`=${escapes}`).get('') as string)
  return unescaped.replaceAll('~1', '/').replaceAll('~0', '~')
}

/** What a local `$ref` points to. */
export function resolveReference(root: Node, reference: string): unknown {
  const steps = reference.split('/').slice(1)
  return steps.reduce<unknown>((node, step) => (node as Node | undefined)?.[decodeStep(step)], root)
}

/** A `$ref` with some steps replaced. `change` gets each step decoded, between its neighbours. */
export function mapReference(
  reference: string,
  change: (step: string, before?: string, after?: string) => string | undefined,
): string {
  if (!reference.startsWith('#/')) return reference
  return reference
    .split('/')
    .map((step, index, steps) => change(decodeStep(step), steps[index - 1], steps[index + 1]) ?? step)
    .join('/')
}

/** Moves keywords that a provider would refuse or drop into the description, where the model still reads them. */
export function describeKeywords(node: Node, keywords: readonly string[]): Node {
  if (keywords.length === 0) return node
  const moved = JSON.stringify(Object.fromEntries(keywords.map((keyword) => [keyword, node[keyword]])))
  const kept = Object.entries(node).filter(([keyword]) => !keywords.includes(keyword))
  return { ...Object.fromEntries(kept), description: `${node.description ?? ''} Must also fit: ${moved}`.trim() }
}

/** The type of every item of a list that `node` describes as a tuple. */
export function anyItem({ prefixItems, items }: Node): Node {
  const all = [prefixItems ?? [], items ?? []].flat().filter(isRecord)
  const distinct = [...new Map(all.map((item) => [JSON.stringify(item), item])).values()]
  return distinct.length > 1 ? { anyOf: distinct } : (distinct[0] ?? {})
}
