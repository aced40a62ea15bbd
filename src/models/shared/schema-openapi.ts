import type { JsonSchema } from '../../protocol/json.js'
import { isRecord } from '../../support/objects.js'
import { anyItem, describeKeywords, mapSchema, mapValues, type Node, resolveReference } from './schema-walk.js'

/** Keywords that mean nothing to a model once references are written out. */
const UNREAD = /^(\$schema|\$id|\$comment|\$defs|definitions)$/
/** How often a recursive reference is unrolled, and how many are unrolled in all. */
const UNROLL = { depth: 3, total: 500 }

/** Gemini's subset of OpenAPI, which has no references. What is not among the `kept` keywords goes in the description. */
export function openApi(root: JsonSchema, kept: RegExp): JsonSchema {
  let unrolled = 0
  const convert = (source: unknown, path: string[]): Node => {
    if (!isRecord(source)) return {}
    const { $ref, allOf, ...node } = source
    if (typeof $ref === 'string') {
      const target = resolveReference(root, $ref) as Node | undefined
      const tooDeep = path.filter((step) => step === $ref).length >= UNROLL.depth || unrolled++ >= UNROLL.total
      return convert(tooDeep ? { type: target?.type ?? 'object' } : { ...target, ...node }, [...path, $ref])
    }
    const inner = (value: unknown): Node => convert(value, path)
    const copy: Node = {}
    for (const [keyword, value] of Object.entries(node)) {
      if (value === undefined || UNREAD.test(keyword)) continue
      if (keyword === 'properties') copy.properties = mapValues(value, inner)
      else if (keyword === 'anyOf' || keyword === 'oneOf') copy.anyOf = (value as unknown[]).map(inner)
      else if (keyword === 'prefixItems') copy.prefixItems = (value as unknown[]).map(inner)
      else if (keyword === 'const') copy.enum = [value]
      else if (keyword !== 'items' && keyword !== 'additionalProperties') copy[keyword] = value
      else if (isRecord(value) && Object.keys(value).length > 0) copy[keyword] = inner(value)
    }
    const isTextEnum = Array.isArray(copy.enum) && copy.enum.every((value) => typeof value === 'string')
    // Gemini does not infer a type from the other keywords.
    if (!copy.type && !copy.anyOf && (isTextEnum || copy.properties)) copy.type = isTextEnum ? 'string' : 'object'
    if ([node.type].flat().includes('array')) copy.items = anyItem(copy)
    const isKept = (keyword: string): boolean => {
      if (keyword === 'enum') return isTextEnum && !(copy.enum as string[]).includes('')
      return keyword === 'format' ? copy.format === 'date-time' : kept.test(keyword)
    }
    const described = describeKeywords(
      copy,
      Object.keys(copy).filter((keyword) => !isKept(keyword)),
    )
    return ((allOf ?? []) as unknown[]).map(inner).reduce(intersect, described)
  }
  // Gemini refuses a required name that has no schema beside it.
  return mapSchema(convert(root, []), (node) => {
    const isDeclared = (name: string): boolean => Object.hasOwn(node.properties ?? {}, name)
    const hasUndeclared = (node.required as string[] | undefined)?.every(isDeclared) === false
    const described = describeKeywords(node, hasUndeclared ? ['required'] : [])
    return kept.test('nullable') ? withOneType(described) : described
  })
}

function intersect(first: Node, second: Node): Node {
  if (!first.properties || !second.properties) return { ...second, ...first }
  const required = [...new Set([first.required ?? [], second.required ?? []].flat())]
  return { ...second, ...first, properties: { ...second.properties, ...first.properties }, required }
}

/** Gemini refuses a list of types. Google's provider for the AI SDK does this itself, and would drop `nullable`. */
function withOneType(node: Node): Node {
  const { type, items, properties, required, ...rest } = node
  if (!Array.isArray(type)) return node
  const types = type.filter((name) => name !== 'null')
  const nullable = types.length < type.length || undefined
  if (types.length < 2) return { ...node, type: types[0] ?? 'null', nullable }
  const keywordsOf: Record<string, Node> = { array: { items }, object: { properties, required } }
  return { anyOf: types.map((name) => ({ type: name, ...keywordsOf[name] })), ...rest, nullable }
}
