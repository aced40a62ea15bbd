import { z } from 'zod/v4'
import { ToolError } from '../../protocol/errors.js'
import type { JsonObject, JsonSchema } from '../../protocol/json.js'
import { messageOf } from '../../support/text.js'
import { tool } from '../../tools/tool.js'
import { type McpResult, showResult } from './content.js'
import { toToolFailure } from './failures.js'
import type { ToolRules } from './options.js'
import type { Session } from './session.js'
import { aliasOf, type McpTool } from './tools.js'

/** Data that a server offers: one item with a `uri`, or a family of them with a `uriTemplate`. */
export interface McpResource {
  name: string
  uri?: string
  uriTemplate?: string
  description?: string
  mimeType?: string
}

/** One part of a resource: `text`, or base64 in `blob`. */
export interface McpResourceContent {
  uri: string
  mimeType?: string
  text?: string
  blob?: string
}

const READ_RESULT = z.object({ contents: z.array(z.looseObject({ uri: z.string().catch('') })) })
const RESOURCE_NOT_FOUND = -32002

/** The server's resources, followed by its resource templates. */
export async function listResources(session: Session, signal?: AbortSignal): Promise<McpResource[]> {
  const lists = await Promise.all([
    session.list('resources/list', 'resources', signal),
    session.list('resources/templates/list', 'resourceTemplates', signal),
  ])
  return lists.flat() as McpResource[]
}

/** The contents of one resource. */
export async function readResource(session: Session, uri: string, signal?: AbortSignal): Promise<McpResourceContent[]> {
  const request = { method: 'resources/read', params: { uri } }
  const { contents } = await session.useInTime(
    (client, options) => client.request(request, READ_RESULT, options),
    signal,
  )
  return contents
}

/** The tools with which a model finds and reads resources. */
export function resourceTools(session: Session, { prefix, timeoutMs, needsApproval }: ToolRules): McpTool[] {
  const shared = { readOnly: true, timeoutMs, needsApproval: needsApproval === true, toModel: showResult }
  const fail = (thrown: unknown): never => {
    const isMissing = (thrown as { code?: unknown }).code === RESOURCE_NOT_FOUND
    throw isMissing ? ToolError.invalidInput(messageOf(thrown)) : toToolFailure(thrown, true)
  }
  const list = tool<JsonSchema, McpResult>({
    ...shared,
    name: aliasOf('list_resources', prefix),
    description: "List the documents and data that this server offers, with each one's URI or URI template.",
    input: { type: 'object' },
    async execute(_input, { signal }) {
      const resources = await listResources(session, signal).catch(fail)
      const text = JSON.stringify(resources, ['name', 'uri', 'uriTemplate', 'description', 'mimeType'])
      return { content: [{ type: 'text', text }] }
    },
  })
  const read = tool<JsonSchema, McpResult>({
    ...shared,
    name: aliasOf('read_resource', prefix),
    description: `Read a resource by its URI, as found with ${list.name} or in a link that another tool returned.`,
    input: { type: 'object', properties: { uri: { type: 'string' } }, required: ['uri'] },
    async execute({ uri }, { signal }) {
      const contents = await readResource(session, uri as string, signal).catch(fail)
      return { content: contents.map((resource) => ({ type: 'resource', resource: { ...resource } as JsonObject })) }
    },
  })
  return [list, read]
}
