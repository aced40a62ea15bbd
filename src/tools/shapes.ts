import type { JsonSchema, JsonValue } from '../protocol/json.js'
import { isRecord } from '../support/objects.js'

/**
 * One alternative of a JSON Schema, with its `$ref`, `allOf`, `anyOf` and `oneOf` resolved. Shapes guide defaults and
 * repairs. They never decide whether a value is valid.
 */
export interface Shape {
  types?: string[]
  /** The values of `enum` or `const`. */
  values?: unknown[]
  default?: JsonValue
  required: string[]
  /** The declared fields. */
  fields: string[]
  /** Whether the schema says anything of fields that it does not declare, other than to forbid them. */
  isOpen: boolean
  /** The alternatives for a field or a list item. */
  at(key: string | number): Shape[]
}

/** Past this many alternatives, a schema is treated as having no known shape. */
const MAX_SHAPES = 500
const ANYTHING: Shape[] = [{ required: [], fields: [], isOpen: true, at: () => ANYTHING }]
const OPENING_KEYWORDS = [
  'additionalProperties',
  'unevaluatedProperties',
  'patternProperties',
  'if',
  'dependencies',
  'dependentSchemas',
]

const listOf = <Item>(value: unknown): Item[] => (Array.isArray(value) ? value : [])

/** The steps of a JSON pointer such as `#/$defs/Name`. The first is `#`. */
export function stepsOf(pointer: string): string[] {
  return decodeURIComponent(pointer)
    .split('/')
    .map((step) => step.replaceAll('~1', '/').replaceAll('~0', '~'))
}

/** The part of `root` that a `$ref` points to, if it is a pointer into `root`. */
export function resolveReference(root: JsonSchema, reference: string): unknown {
  const [start, ...steps] = stepsOf(reference)
  return start === '#' ? steps.reduce((node: unknown, step) => Object(node)[step], root) : undefined
}

/** The alternatives at the root of a schema. Deeper ones are worked out when they are first needed. */
export function shapesOf(root: JsonSchema): Shape[] {
  const known = new Map<unknown, Shape[]>()
  const expand = (node: unknown): Shape[] => {
    if (!isRecord(node)) return node === false ? [] : ANYTHING
    let shapes = known.get(node)
    if (shapes) return shapes
    known.set(node, ANYTHING) // Ends a cycle of references.
    shapes = [
      ...(typeof node.$ref === 'string' ? [expand(resolveReference(root, node.$ref))] : []),
      ...listOf(node.allOf).map(expand),
      ...[node.anyOf, node.oneOf].filter(Array.isArray).map((union) => union.flatMap(expand)),
    ].reduce(intersect, [ownShape(node, expand)])
    known.set(node, shapes)
    return shapes
  }
  return expand(root)
}

function ownShape(node: JsonSchema, expand: (node: unknown) => Shape[]): Shape {
  const properties = isRecord(node.properties) ? node.properties : {}
  const tuple = listOf(node.prefixItems ?? node.items)
  const otherItems = Array.isArray(node.items) ? node.additionalItems : node.items
  const otherFields = node.patternProperties ? true : node.additionalProperties
  return {
    types: node.type === undefined ? undefined : [node.type as string, node.nullable ? 'null' : []].flat(),
    values: 'const' in node ? [node.const] : (node.enum as unknown[] | undefined),
    default: node.default as JsonValue | undefined,
    required: listOf(node.required),
    fields: Object.keys(properties),
    isOpen: OPENING_KEYWORDS.some((keyword) => node[keyword]),
    at(key) {
      if (typeof key === 'number') return expand(tuple[key] ?? otherItems)
      return expand(Object.hasOwn(properties, key) ? properties[key] : otherFields)
    },
  }
}

function intersect(left: Shape[], right: Shape[]): Shape[] {
  if (left === ANYTHING || right === ANYTHING) return left === ANYTHING ? right : left
  if (left.length * right.length > MAX_SHAPES) return ANYTHING
  return left.flatMap((first) =>
    right.map((second) => ({
      types:
        first.types && second.types ? second.types.filter((type) => mayBe(first, type)) : (first.types ?? second.types),
      values: first.values ?? second.values,
      default: first.default === undefined ? second.default : first.default,
      required: [...first.required, ...second.required],
      fields: [...new Set([...first.fields, ...second.fields])],
      isOpen: first.isOpen || second.isOpen,
      at: (key: string | number) => intersect(first.at(key), second.at(key)),
    })),
  )
}

function mayBe({ types }: Shape, type: string): boolean {
  const isNumeric = (name: string): boolean => name === 'number' || name === 'integer'
  return !types || types.includes(type) || (isNumeric(type) && types.some(isNumeric))
}

/** Whether a value has the type of one of the shapes, and is among its listed values. Its contents are not checked. */
export function fits(shapes: Shape[], value: unknown): boolean {
  const type = value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value
  const isListed = (listed: unknown): boolean =>
    listed === value || (typeof listed === 'object' && Object(value) === value)
  return shapes.some((shape) => mayBe(shape, type) && (shape.values?.some(isListed) ?? true))
}

/** The alternatives for one field or item of a value that has one of these shapes. */
export function shapesAt(shapes: Shape[], key: string | number): Shape[] {
  const found = [...new Set(shapes.flatMap((shape) => shape.at(key)))]
  return found.length > MAX_SHAPES ? ANYTHING : found
}

/** The alternatives that an object or list was meant for: by its tag if it has one, then by the fields it uses. */
export function intendedShapes(shapes: Shape[], value: object): Shape[] {
  let candidates = shapes.filter((shape) => fits([shape], value))
  if (candidates.length < 2 || !isRecord(value)) return candidates
  for (const key of Object.keys(value)) {
    const tagged = candidates.filter(
      (shape) => shape.fields.includes(key) && shape.at(key).every(({ values }) => values),
    )
    const others = tagged.filter((shape) => !fits(shape.at(key), value[key]))
    if (others.length < tagged.length) candidates = candidates.filter((shape) => !others.includes(shape))
  }
  const has = (key: string): boolean => Object.hasOwn(value, key)
  const scores = candidates.map(({ fields, required }) => 2 * fields.filter(has).length + Number(required.every(has)))
  const best = Math.max(...scores)
  return candidates.filter((_, index) => scores[index] === best)
}

/** Whether one of the shapes declares a field. */
export const declares = (shapes: Shape[], key: string): boolean => shapes.some(({ fields }) => fields.includes(key))
