import type { JsonSchema, ToolDefinition } from '../../index.js'

type Node = Record<string, unknown>

const MAX_DEPTH = 12
const IDENTIFIER = /^[A-Za-z_$][\w$]*$/

/** Keywords that TypeScript cannot express. They go into the comment. */
const CONSTRAINTS = ['default', 'format', 'minimum', 'maximum', 'minLength', 'maxLength', 'minItems', 'maxItems']

const isNode = (value: unknown): value is Node => typeof value === 'object' && value !== null && !Array.isArray(value)
const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : [])
const propertyName = (name: string): string => (IDENTIFIER.test(name) ? name : JSON.stringify(name))
const comment = (text: string): string => `/** ${text.replaceAll('*/', '*\\/')} */`
const union = (types: string[]): string => [...new Set(types)].join(' | ') || 'never'
const grouped = (type: string): string => (/ [|&] /.test(type) ? `(${type})` : type)

/** Declares the tools in TypeScript, as the object `tools` that a script calls. */
export function declareTools(definitions: readonly ToolDefinition[]): string {
  const aliases: string[] = []
  const methods = definitions.map(({ name, description, inputSchema }) => {
    const input = typeOfSchema(inputSchema, aliases)
    return `  ${comment(description)}\n  ${propertyName(name)}(input: ${input}): Promise<any>`
  })
  return [...aliases, 'declare const tools: {', ...methods, '}'].join('\n')
}

/** Each schema that a `$ref` points to is added to `aliases` once, so recursive and shared schemas stay short. */
function typeOfSchema(root: JsonSchema, aliases: string[]): string {
  const aliasNames = new Map<string, string>()

  function aliasFor(reference: string): string {
    let name = aliasNames.get(reference)
    if (name) return name
    const index = aliases.push('') - 1
    name = `Type${index + 1}`
    aliasNames.set(reference, name)
    aliases[index] = `type ${name} = ${typeOf(resolveReference(root, reference), 0)}`
    return name
  }

  function typeOf(schema: unknown, depth: number): string {
    if (schema === false) return 'never'
    if (!isNode(schema) || depth > MAX_DEPTH) return 'unknown'
    if (typeof schema.$ref === 'string') return aliasFor(schema.$ref)
    if ('const' in schema) return JSON.stringify(schema.const)
    if (Array.isArray(schema.enum)) return union(schema.enum.map((value) => JSON.stringify(value)))

    const inner = (child: unknown): string => typeOf(child, depth + 1)
    const names = [schema.type ?? (schema.properties ? 'object' : [])].flat()
    const alternatives = listOf(schema.anyOf ?? schema.oneOf)
    const parts = [
      ...(names.length ? [union(names.map((name) => namedType(name, schema, inner)))] : []),
      ...(alternatives.length ? [union(alternatives.map(inner))] : []),
      ...listOf(schema.allOf).map(inner),
    ]
    return parts.length > 1 ? parts.map(grouped).join(' & ') : (parts[0] ?? 'unknown')
  }

  return typeOf(root, 0)
}

function resolveReference(root: JsonSchema, reference: string): unknown {
  if (!reference.startsWith('#')) return undefined
  const keys = reference.split('/').slice(1)
  return keys.reduce(
    (node: unknown, key) => (node as Node | undefined)?.[key.replaceAll('~1', '/').replaceAll('~0', '~')],
    root,
  )
}

function namedType(name: unknown, schema: Node, inner: (schema: unknown) => string): string {
  if (name === 'integer') return 'number'
  if (name === 'object') return objectType(schema, inner)
  if (name !== 'array') return ['string', 'number', 'boolean', 'null'].find((known) => known === name) ?? 'unknown'
  const tuple = listOf(schema.prefixItems ?? schema.items)
  return tuple.length ? `[${tuple.map(inner).join(', ')}]` : `${grouped(inner(schema.items))}[]`
}

function objectType({ properties, required, additionalProperties }: Node, inner: (schema: unknown) => string): string {
  if (!isNode(properties))
    return additionalProperties === false ? '{}' : `Record<string, ${inner(additionalProperties)}>`
  const fields = Object.entries(properties).map(([name, field]) => {
    const optional = listOf(required).includes(name) ? '' : '?'
    return `${isNode(field) ? fieldComment(field) : ''}${propertyName(name)}${optional}: ${inner(field)}`
  })
  return fields.length ? `{ ${fields.join('; ')} }` : '{}'
}

function fieldComment(field: Node): string {
  // zod bounds every integer by the safe range, which tells the model nothing.
  const constraints = CONSTRAINTS.filter(
    (keyword) => keyword in field && Math.abs(field[keyword] as number) !== Number.MAX_SAFE_INTEGER,
  )
  const notes = [
    field.description,
    field.type === 'integer' && '@integer',
    !field.format && typeof field.pattern === 'string' && `@pattern ${field.pattern}`,
    ...constraints.map((keyword) => `@${keyword} ${JSON.stringify(field[keyword])}`),
  ].filter(Boolean)
  return notes.length ? `${comment(notes.join(' '))} ` : ''
}
