import type { JsonSchema } from '../../protocol/json.js'
import type { AnyTool } from '../../protocol/tool.js'
import { isRecord } from '../../support/objects.js'
import { resolveReference } from '../../tools/shapes.js'
import { TextIndex } from './ranking.js'

/** A huge schema would outweigh the tool's own name and description. */
const MAX_PARAMETER_CHARS = 2_000

/** Indexes tools by name, description and parameters. The name counts twice. */
export async function indexTools(tools: readonly AnyTool[]): Promise<TextIndex<AnyTool>> {
  const index = new TextIndex<AnyTool>()
  for (const one of tools) {
    const { inputSchema } = await one.definition
    const parameters = parameterWords(inputSchema).join(' ').slice(0, MAX_PARAMETER_CHARS)
    index.set(one, `${one.name} ${one.name} ${one.description} ${parameters}`)
  }
  return index
}

/** The names, descriptions and allowed values of a schema's parameters, the shallowest first. */
function parameterWords(root: JsonSchema): string[] {
  const words: unknown[] = []
  const schemas = new Set<unknown>([root])
  for (const schema of schemas) {
    if (!isRecord(schema)) continue
    words.push(Object.keys(schema.properties ?? {}), schema.description, schema.enum, schema.const)
    const referenced = typeof schema.$ref === 'string' && resolveReference(root, schema.$ref)
    const inner = [Object.values(schema.properties ?? {}), schema.items, schema.anyOf, schema.oneOf, schema.allOf]
    for (const child of [...inner.flat(), referenced]) schemas.add(child)
  }
  return words.flat().filter((word) => typeof word === 'string')
}
