import { z } from 'zod/v4'
import { COMMON_IMAGE, textPart } from '../../models/shared/content.js'
import { ToolError } from '../../protocol/errors.js'
import { toContent } from '../../protocol/input.js'
import type { JsonObject, JsonValue } from '../../protocol/json.js'
import { mediaKindOf } from '../../protocol/media-type.js'
import type { ContentPart } from '../../protocol/messages.js'
import { textFromBase64 } from '../../support/bytes.js'
import { canonicalJson, isRecord } from '../../support/objects.js'
import { parseExactJson } from '../../tools/exact-json.js'
import type { Secrets } from './secrets.js'

/** The `output` of an MCP tool: what the server sent. */
export interface McpResult {
  /** MCP content blocks, such as `{ type: 'text', text }`. */
  content: JsonObject[]
  structuredContent?: JsonValue
}

/** Looser than the SDK's own check, which would throw away a finished call's result over one unknown block. */
export const CALL_RESULT = z.object({
  content: z.array(z.looseObject({})).nullish(),
  structuredContent: z.unknown().optional(),
  isError: z.boolean().nullish(),
})

/** The result of a finished call. */
export type CallResult = z.infer<typeof CALL_RESULT>

const TEXT_TYPE = /^text\/|[/+](json|xml)$/

/** How the official server SDKs report arguments that failed their schema. */
const REFUSED_INPUT = /^(MCP error -32602: )?Input validation error/

/** The output of a call. An error result is for the model to read, and is never retried. */
export function outputOf({ content, structuredContent, isError }: CallResult, secrets: Secrets): McpResult {
  const output = { content: content ?? [], ...(structuredContent != null && { structuredContent }) } as McpResult
  if (!isError) return output
  const lines = partsOf(output).flatMap((part) => (part.type === 'text' ? part.text : []))
  const message = secrets.hide(lines.join('\n').trim())
  if (REFUSED_INPUT.test(message)) throw ToolError.invalidInput(message)
  throw ToolError.business(`The tool reported an error: ${message || 'it gave no reason'}`)
}

/** Converts an output to what the model sees. An output that middleware replaced is shown unchanged. */
export function showResult(output: unknown): unknown {
  if (!isRecord(output) || !Array.isArray(output.content)) return output
  const parts = partsOf(output as unknown as McpResult)
  return parts.length ? parts : ''
}

function partsOf({ content, structuredContent: data }: McpResult): ContentPart[] {
  const parts = content.map(toPart)
  return data === undefined || content.some(repeats(data)) ? parts : [...parts, textPart(JSON.stringify(data))]
}

/** Most servers send structured content a second time as text; Python's wrap a plain value as `{ result }`. */
function repeats(data: JsonValue): (block: JsonObject) => boolean {
  const wanted = canonicalJson(data)
  return (block) => {
    if (canonicalJson({ result: block.text }) === wanted) return true
    try {
      // A client that was passed in has rounded the long numbers of the structured copy, which is then best left out.
      const readings = [parseExactJson, JSON.parse].map((parse): unknown => parse(block.text as string))
      return readings.some((parsed) => canonicalJson(parsed) === wanted || canonicalJson({ result: parsed }) === wanted)
    } catch {
      return false
    }
  }
}

function toPart(block: JsonObject): ContentPart {
  const body = isRecord(block.resource) ? block.resource : block
  if (typeof body.text === 'string') return textPart(body.uri ? `${body.uri}\n${body.text}` : body.text)
  const { data, blob, _meta, annotations, ...about } = body
  const bytes = data ?? blob
  if (bytes === undefined) return textPart(JSON.stringify(about))

  const [mediaType = ''] = String(body.mimeType).toLowerCase().split(';')
  try {
    if (COMMON_IMAGE.test(mediaType) || mediaType === 'application/pdf' || mediaType.startsWith('audio/'))
      return toContent([{ type: mediaKindOf(mediaType), mediaType, data: bytes }])[0] as ContentPart
    if (TEXT_TYPE.test(mediaType)) {
      return textPart(textFromBase64(String(bytes)))
    }
  } catch {
    // Its data is not base64.
  }
  return textPart(`[Content that cannot be shown: ${JSON.stringify(about)}]`)
}
