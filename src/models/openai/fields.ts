import type { ModelRequest, ToolDefinition } from '../../protocol/model.js'
import type { Settings } from '../shared/base.js'
import { bindsThinking } from '../shared/families.js'
import type { Dialect } from '../shared/history.js'
import { JsonItems } from '../shared/json.js'
import { type MediaRules, mediaLimitsFor } from '../shared/media.js'
import type { Block, Reply } from '../shared/reply.js'
import { schemaDialectFor } from '../shared/schema-dialects.js'
import { acceptsForcedChoice, spellChoice } from '../shared/tool-choice.js'

/** OpenAI's models that enforce a JSON schema, also in a request with tools. */
export const ENFORCES_SCHEMA =
  /^(gpt-4o(-mini)?(-2024-(07|08|11)-\d\d)?$|gpt-4\.1|gpt-[5-9](?!.*(chat|-pro))|o[34](?!.*research))/

/** The tools of a request, and the user's `params` without the fields that are refused when there are none. */
export function toolsAndParams(
  request: ModelRequest,
  { params }: Settings,
  toolJson: (tool: ToolDefinition) => JsonItems,
  named: (name: string) => object,
): [tools: JsonItems[], params: object] {
  const { tools: more, tool_choice: given, parallel_tool_calls, ...rest } = params
  const tools = request.tools.map(toolJson)
  if (Array.isArray(more) && more.length > 0) tools.push(new JsonItems(more))
  if (tools.length === 0) return [tools, rest]
  const tool_choice = spellChoice(request, given, (choice) =>
    typeof choice === 'string' ? choice : named(choice.name),
  )
  return [tools, { ...rest, parallel_tool_calls, tool_choice }]
}

/** The dialect settings that both of OpenAI's APIs share. They depend on the model's vendor. */
export function sharedDialect(
  settings: Settings,
  accepts: MediaRules['accepts'],
): Pick<Dialect, 'modelId' | 'schemas' | 'media' | 'acceptsChoice' | 'bindsReasoning'> {
  const { modelId, params } = settings
  return {
    modelId,
    schemas: schemaDialectFor(modelId),
    media: { ...mediaLimitsFor(modelId), accepts },
    acceptsChoice: (choice) =>
      choice === 'none' || acceptsForcedChoice(settings, params.thinking as object | undefined),
    bindsReasoning: modelId.includes('claude') && bindsThinking(modelId),
  }
}

/** A citation in the text of a reply. Chat Completions nests its fields under `url_citation`. */
export interface Annotation {
  url?: string
  title?: string
  filename?: string
  content?: string
  url_citation?: Annotation
}

/** Adds the sources among some annotations to a reply. */
export function citeAll(reply: Reply, annotations: Annotation[] | null | undefined, block?: Block): void {
  for (const annotation of annotations ?? []) {
    const { url, title, filename, content } = annotation.url_citation ?? annotation
    reply.cite({ url, title: title ?? filename, citedText: content }, block)
  }
}
