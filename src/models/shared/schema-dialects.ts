import type { JsonSchema } from '../../protocol/json.js'
import { isRecord } from '../../support/objects.js'
import { openApi } from './schema-openapi.js'
import {
  anyItem,
  describeKeywords,
  mapReference,
  mapSchema,
  mapValues,
  type Node,
  resolveReference,
} from './schema-walk.js'

/** Rewrites the keywords of OpenAPI and of drafts 4 to 7 that draft 2020-12 refuses or reads differently. */
function modernize({ $schema, ...node }: Node): Node {
  if (Array.isArray(node.items)) {
    node.prefixItems = node.items
    node.items = node.additionalItems
  }
  delete node.additionalItems
  for (const [exclusive, bound] of Object.entries({ exclusiveMinimum: 'minimum', exclusiveMaximum: 'maximum' })) {
    if (node[exclusive] === true) Object.assign(node, { [exclusive]: node[bound], [bound]: undefined })
    else if (node[exclusive] === false) delete node[exclusive]
  }
  if (isRecord(node.dependencies)) {
    for (const [name, needs] of Object.entries(node.dependencies)) {
      const keyword = Array.isArray(needs) ? 'dependentRequired' : 'dependentSchemas'
      node[keyword] = { ...(node[keyword] as Node), [name]: needs }
    }
    delete node.dependencies
  }
  if ('required' in node) node.required = Array.isArray(node.required) ? [...new Set(node.required)] : undefined
  if ('examples' in node && !Array.isArray(node.examples)) node.examples = [node.examples]
  if (typeof node.$id === 'string' && node.$id.includes('#')) delete node.$id
  if (typeof node.$ref === 'string') {
    node.$ref = mapReference(node.$ref, (step, before, after = '') => {
      if (before === 'properties') return undefined
      return step === 'items' && /^\d+$/.test(after) ? 'prefixItems' : step === 'additionalItems' ? 'items' : undefined
    })
  }
  return node
}

const draft2020 = (schema: JsonSchema): JsonSchema => mapSchema(schema, modernize)

/** OpenAI also wants a schema in every list's `items`, and refuses patterns with lookaround or Unicode properties. */
function openAI(schema: JsonSchema): JsonSchema {
  return mapSchema(draft2020(schema), (node) => {
    if ([node.type].flat().includes('array') && !isRecord(node.items)) {
      if (node.items === false) node.maxItems ??= (node.prefixItems as unknown[] | undefined)?.length ?? 0
      node.items = anyItem(node)
    }
    return describeKeywords(node, /\\[pP]\{|\(\?<?[=!]/.test(String(node.pattern)) ? ['pattern'] : [])
  })
}

/** Makes every reference point to an entry of `$defs`. A schema with a reference by anchor or URL is left as it is. */
function withDefs(schema: JsonSchema): JsonSchema {
  if (/"\$ref":"(?!#["/])/.test(JSON.stringify(schema))) return schema
  const { definitions, $defs, ...root } = schema
  const names = new Map<string, string>()
  const relink = (node: Node): Node => {
    if (typeof node.$ref !== 'string') return node
    if (!names.has(node.$ref)) {
      let name = /\w+$/.exec(node.$ref)?.[0] ?? 'Root'
      while ([...names.values()].includes(name)) name += '_'
      names.set(node.$ref, name)
    }
    return { ...node, $ref: `#/$defs/${names.get(node.$ref)}` }
  }
  const copy = mapSchema(root, relink)
  const targets = new Map<string, Node>()
  // Copying a target adds its own references to this loop.
  for (const [reference, name] of names) {
    const target = reference === '#' ? root : resolveReference(schema, reference)
    targets.set(name, isRecord(target) ? mapSchema(target, relink) : {})
  }
  return targets.size > 0 ? { ...copy, $defs: Object.fromEntries(targets) } : copy
}

/** Moonshot follows only references into `$defs`, and refuses a `type` beside `anyOf` and most keywords beside `$ref`. */
function moonshot(schema: JsonSchema): JsonSchema {
  const root = withDefs(openAI(schema))
  return mapSchema(root, (node) => {
    const { type, ...untyped } = node
    if (typeof node.$ref === 'string') {
      if (Object(resolveReference(root, node.$ref)).description) return { $ref: node.$ref }
      return describeKeywords(
        node,
        Object.keys(node).filter((keyword) => !/^(\$ref|description)$/.test(keyword)),
      )
    }
    if (!type || !Array.isArray(node.anyOf)) return node
    return { ...untyped, anyOf: node.anyOf.map((branch) => (branch?.$ref ? branch : { type, ...branch })) }
  })
}

/** llama.cpp turns a schema into a grammar. It refuses a pattern with no anchors, a reference to the root, and booleans. */
function openModel(schema: JsonSchema): JsonSchema {
  const asObject = (inner: unknown): unknown => (inner === true ? {} : inner === false ? { not: {} } : inner)
  const converted = mapSchema(openAI(schema), (node) => {
    for (const keyword of ['properties', '$defs', 'definitions', 'anyOf', 'oneOf', 'allOf', 'prefixItems']) {
      const inner = node[keyword]
      if (inner) node[keyword] = Array.isArray(inner) ? inner.map(asObject) : mapValues(inner, asObject)
    }
    return describeKeywords(
      node,
      typeof node.pattern === 'string' && !/^\^.*\$$/s.test(node.pattern) ? ['pattern'] : [],
    )
  })
  return JSON.stringify(converted).includes('"$ref":"#"') ? withDefs(converted) : converted
}

/** Nova 1 does not support these at the root. */
function withBareRoot({ title, description, ...root }: JsonSchema): JsonSchema {
  return { ...root, additionalProperties: root.additionalProperties || undefined }
}

const GEMINI_KEYWORDS =
  /^(type|properties|items|anyOf|required|description|title|default|nullable|pattern|(min|max)(imum|Length|Items))$/
/** What Google's provider for AI SDK 5 and 6 passes on. */
const GOOGLE_PROVIDER_KEYWORDS = /^(type|properties|items|anyOf|required|description|title|minLength)$/
const BEDROCK_NAME = /^[\w-]{1,64}$/
const GEMINI_NAME = /^[A-Za-z_][\w.-]{0,63}$/
const GEMINI_NAMES = { legalName: GEMINI_NAME, legalToolName: GEMINI_NAME }

/** The tool schema format that a provider accepts. */
export interface SchemaDialect {
  convert(schema: JsonSchema): JsonSchema
  /** The property names that it accepts. Default: all. */
  legalName?: RegExp
  /** The tool names that it accepts. Default: all that `tool()` does. */
  legalToolName?: RegExp
}

/** The dialects. The loop validates arguments against the original schema, whatever a dialect cannot express. */
export const SCHEMA_DIALECTS = {
  openAI: { convert: openAI },
  openModel: { convert: openModel },
  kimi: { convert: moonshot, legalToolName: /^[A-Za-z_][\w-]{0,63}$/ },
  nova1: { convert: (schema) => withBareRoot(draft2020(schema)), legalName: BEDROCK_NAME },
  claude: { convert: draft2020, legalName: /^[\w.-]{1,64}$/ },
  bedrock: { convert: draft2020, legalName: BEDROCK_NAME },
  gemini: { convert: (schema) => openApi(draft2020(schema), GEMINI_KEYWORDS), ...GEMINI_NAMES },
  geminiJsonSchema: { convert: draft2020, ...GEMINI_NAMES },
  googleProvider: { convert: (schema) => openApi(draft2020(schema), GOOGLE_PROVIDER_KEYWORDS), ...GEMINI_NAMES },
} satisfies Record<string, SchemaDialect>

/** The dialect of a model's maker, which gateways pass on. */
export function schemaDialectFor(modelId: string): SchemaDialect {
  if (modelId.includes('claude')) return SCHEMA_DIALECTS.claude
  if (/kimi/i.test(modelId)) return SCHEMA_DIALECTS.kimi
  if (modelId.includes('gemini')) return SCHEMA_DIALECTS.gemini
  return /gpt-\d|\bo\d|grok/.test(modelId) ? SCHEMA_DIALECTS.openAI : SCHEMA_DIALECTS.openModel
}

/** The dialect of a model on Bedrock. */
export const bedrockSchemasFor = (modelId: string): SchemaDialect =>
  /nova-(micro|lite|pro|premier)/.test(modelId) ? SCHEMA_DIALECTS.nova1 : SCHEMA_DIALECTS.bedrock
