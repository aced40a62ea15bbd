import type { JsonSchema } from '../protocol/json.js'
import type { ToolDefinition } from '../protocol/model.js'
import { isRecord } from '../support/objects.js'
import { resolveReference } from '../tools/shapes.js'
import { isGeneric, NEEDS_FORMAT, specificWordsOf, wordsOf } from './words.js'

const TYPING_KEYWORDS = ['type', 'enum', 'const', '$ref', 'anyOf', 'oneOf', 'allOf', 'properties']
/** Each of these shows a model what to pass, as a description would. */
const EXPLAINING_KEYWORDS = ['enum', 'const', 'properties', '$ref', 'format', 'pattern', 'default', 'examples']
/** Short names that are conventional enough to need no description. */
const CONVENTIONAL = new Set(['id', 'q', 'query', 'x', 'y', 'z', 'to', 'cc', 'ip'])

interface Field {
  path: string
  schema: JsonSchema
  /** The property's own name. Absent for the root, a list's items and a union's variants. */
  name?: string
  /** Its own description, or that of a field around it, says more than the field's name. */
  isExplained: boolean
}

/** The paths of the parameters at which a model has to guess. */
export function unclearParameters({ description, inputSchema }: ToolDefinition): {
  undocumented: string[]
  untyped: string[]
} {
  const fields = fieldsOf(inputSchema)
  const mentioned = new Set(description.match(/\w+/g))
  const isUndocumented = ({ name, schema, isExplained }: Field): boolean => {
    if (name === undefined || isExplained || [schema, schema.items, ...variantsOf(schema)].some(speaksForItself)) {
      return false
    }
    // The tool's description may explain a parameter. A plain word in it, such as "data", does not count.
    return isAmbiguous(name, schema) && !(mentioned.has(name) && (/[_A-Z]/.test(name) || mentioned.size > 25))
  }
  const pathsOf = (some: Field[]): string[] => [...new Set(some.map((field) => field.path || 'its input'))]
  return {
    undocumented: pathsOf(fields.filter(isUndocumented)),
    untyped: pathsOf(fields.filter((field) => !field.isExplained && isOpen(field.schema, field.path === ''))),
  }
}

/** `path` and `issue_number` explain themselves. `arg1` has no meaning, `date` no format, and `mode` no list of values. */
function isAmbiguous(name: string, schema: JsonSchema): boolean {
  if (CONVENTIONAL.has(name.toLowerCase())) return false
  const words = wordsOf(name.replace(/\d+/g, ' '))
  if (words.every((word) => /^[a-z]{1,2}$/.test(word) || isGeneric(word))) return true
  return schema.type !== 'boolean' && NEEDS_FORMAT.has(words.at(-1) as string)
}

const variantsOf = (schema: JsonSchema): unknown[] => [schema.anyOf, schema.oneOf, schema.allOf].flat().filter(Boolean)

/** Every schema that a call can reach. A shared definition is visited once, and only if something refers to it. */
function fieldsOf(root: JsonSchema): Field[] {
  const fields: Field[] = []
  const visited = new Set<unknown>()
  const add = (value: unknown, path: string, isExplained: boolean, name?: string): void => {
    const schema = value === true ? {} : value
    if (!isRecord(schema) || visited.has(schema)) return
    visited.add(schema)
    const inPath = specificWordsOf(path)
    const added = [...specificWordsOf(String(schema.description ?? ''))].filter((word) => !inPath.has(word))
    fields.push({ path, schema, name, isExplained: isExplained || (path !== '' && added.length > 0) })
  }
  add(root, '', false)
  for (const { path, schema, isExplained } of fields) {
    for (const [name, field] of Object.entries(schema.properties ?? {})) {
      add(field, path ? `${path}.${name}` : name, isExplained, name)
    }
    add(schema.items, `${path}[]`, isExplained)
    // An open variant beside a typed one is an escape hatch: the typed one shows what to pass.
    const variants = variantsOf(schema)
    const typed = variants.filter((one) => isRecord(one) && (one.properties || one.$ref))
    for (const variant of typed.length ? typed : variants) add(variant, path, isExplained)
    if (typeof schema.$ref === 'string') add(resolveReference(root, schema.$ref), path, isExplained)
  }
  return fields
}

function speaksForItself(schema: unknown): boolean {
  if (!isRecord(schema)) return false
  const isDescribed = typeof schema.description === 'string' && schema.description.trim() !== ''
  return isDescribed || EXPLAINING_KEYWORDS.some((keyword) => keyword in schema)
}

function isOpen(schema: JsonSchema, isRoot: boolean): boolean {
  if (schema.type === 'array') return !schema.items && !schema.prefixItems
  if (schema.type !== 'object') return !isRoot && !TYPING_KEYWORDS.some((keyword) => keyword in schema)
  const hasFixedKeys = isRecord(schema.propertyNames) && 'enum' in schema.propertyNames
  if (hasFixedKeys || Object.keys(schema.properties ?? {}).length || variantsOf(schema).length) return false
  // A root with no fields is how a tool says that it takes nothing.
  return isRoot ? 'propertyNames' in schema : schema.additionalProperties !== false
}
