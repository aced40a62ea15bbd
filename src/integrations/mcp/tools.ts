import type { Client, ElicitResult, Tool as SdkTool } from '@modelcontextprotocol/client'
import { z } from 'zod/v4'
import { AgentError } from '../../protocol/errors.js'
import type { JsonSchema } from '../../protocol/json.js'
import type { Tool, ToolContext } from '../../protocol/tool.js'
import { excerpt, fingerprint } from '../../support/text.js'
import { compileSchema } from '../../tools/schema.js'
import { isSafe, TOOL_NAME, tool } from '../../tools/tool.js'
import { CALL_RESULT, type CallResult, type McpResult, outputOf, showResult } from './content.js'
import { type CallParams, callWithQuestions } from './elicitation.js'
import { NO_SDK_TIMEOUT_MS, toToolFailure } from './failures.js'
import { HeldCalls } from './held-calls.js'
import { checkedSchema, usableSchema } from './input-schema.js'
import type { McpToolInfo, ToolRules } from './options.js'
import type { Session } from './session.js'

/** A server's tool, ready for an agent. */
export type McpTool = Tool<Record<string, unknown>, McpResult>

/** The tools of one server or of several. */
export interface ToolSet {
  /** The tools as they were last listed. */
  readonly tools: McpTool[]
  /** Tools that the server listed but that cannot be called, each with the reason. */
  readonly skipped: { name: string; reason: string }[]
}

/** Each field is read by itself, where the SDK's own check would refuse a whole list over one odd entry. */
const LISTING = z.object({
  name: z.string().catch(''),
  title: z.string().catch(''),
  description: z.string().catch(''),
  inputSchema: z.unknown().optional(),
  annotations: z.looseObject({}).catch({}),
  execution: z.looseObject({}).catch({}),
})
type Listing = z.infer<typeof LISTING>

/** Every tool that the server has. Of two with one name, the first counts. */
export async function listTools(session: Session): Promise<Listing[]> {
  const listings = new Map<string, Listing>()
  for (const entry of await session.list('tools/list', 'tools')) {
    const listing = LISTING.parse({ ...(entry as object) })
    if (!listings.has(listing.name)) listings.set(listing.name, listing)
  }
  return [...listings.values()]
}

/**
 * Throws if a rule names a tool that the server lacks. A misspelt name in `needsApproval` would let it run without
 * approval.
 */
export function checkNames(listings: Listing[], rules: ToolRules): void {
  const names = listings.map(({ name }) => name)
  for (const option of ['filter', 'needsApproval', 'repeatable'] as const) {
    const named = rules[option]
    const missing = typeof named === 'object' ? named.find((name) => !names.includes(name)) : undefined
    if (missing === undefined) continue
    const known = excerpt(names.join(', '), 2_000)
    throw new AgentError('invalid_config', `connectMcp: "${option}" names "${missing}", but the tools are: ${known}.`)
  }
}

function selects(rule: ToolRules['repeatable'] = false, info: McpToolInfo): boolean {
  return typeof rule === 'object' ? rule.includes(info.name) : Boolean(typeof rule === 'function' ? rule(info) : rule)
}

/** The tools that the rules select from a server's list. */
export function chooseTools(session: Session, listings: Listing[], rules: ToolRules): ToolSet {
  const { filter = true, trustHints = false } = rules
  const tools = new Map<string, McpTool>()
  const skipped: ToolSet['skipped'] = []
  for (const listing of listings) {
    const { name, annotations, execution } = listing
    const info: McpToolInfo = {
      name,
      description: listing.description.trim() || listing.title.trim() || `The tool "${name}" of an MCP server.`,
      readOnly: trustHints && annotations.readOnlyHint === true,
      idempotent: trustHints && annotations.idempotentHint === true,
    }
    if (!selects(filter, info)) continue
    const alias = aliasOf(name, rules.prefix)
    if (!name) skipped.push({ name, reason: 'It has no name.' })
    else if (execution.taskSupport === 'required') skipped.push({ name, reason: 'It runs only as an MCP task.' })
    else if (tools.has(alias)) skipped.push({ name, reason: `Another tool is already called "${alias}".` })
    else tools.set(alias, toTool(session, { ...info, alias, inputSchema: listing.inputSchema }, rules))
  }
  return { tools: [...tools.values()], skipped }
}

/** A tool name that every provider accepts. It does not depend on other tools, so a stored call keeps its meaning. */
export function aliasOf(name: string, prefix = ''): string {
  const whole = /[^_-]$/.test(prefix) ? `${prefix}_${name}` : prefix + name
  if (TOOL_NAME.test(whole)) return whole
  return `${whole.replace(/[^\w-]+/g, '_').slice(0, 56)}_${fingerprint(whole).slice(-7)}`
}

function toTool(
  session: Session,
  { alias, inputSchema, ...info }: McpToolInfo & { alias: string; inputSchema: unknown },
  { needsApproval: asks, repeatable, timeoutMs }: ToolRules,
): McpTool {
  const { name, description, readOnly, idempotent } = info
  const { input, note } = usableSchema(inputSchema)
  const send = (params: CallParams, context: ToolContext): Promise<unknown> =>
    sendCall(session, { name, inputSchema } as SdkTool, params, context).catch((thrown) => {
      throw toToolFailure(thrown, isSafe(info))
    })
  const mayAsk = session.heldCalls !== undefined
  const made = tool<JsonSchema, McpResult>({
    name: alias,
    // An alias may have lost the whole name, as it does for one in Chinese.
    description: (alias.endsWith(name) ? description : `${name}: ${description}`) + note,
    input,
    readOnly,
    idempotent,
    timeoutMs,
    needsApproval: typeof asks === 'function' ? (args) => asks(info, args) : selects(asks, info),
    repeatable: selects(repeatable, info),
    // Its requests are retried one by one.
    ...(mayAsk && { resumable: true, retries: 0 }),
    async execute(args, context) {
      const result = mayAsk
        ? await callWithQuestions({ name: alias, readOnly, idempotent, timeoutMs }, send, args, context)
        : await send({ arguments: args }, context)
      await session.awaitRefresh()
      return outputOf(result as CallResult, session.secrets)
    },
    toModel: showResult,
  })
  const { validate } = compileSchema(`Tool "${alias}"`, checkedSchema(input))
  return { ...made, validate: (args) => validate(args, alias) }
}

/** Sends one request of a call. With elicitation, the result may be a question. */
async function sendCall(
  session: Session,
  definition: SdkTool,
  given: CallParams,
  { signal, progress }: ToolContext,
): Promise<unknown> {
  const { heldCalls } = session
  const isModern = (client: Client): boolean => client.getProtocolEra?.() === 'modern'
  const send = (signal: AbortSignal): Promise<unknown> => {
    const params = { name: definition.name, ...given }
    const options = { signal, onprogress: progress, timeout: NO_SDK_TIMEOUT_MS }
    // From 2026 on, some arguments must be repeated in headers, which only `callTool` does.
    const request = (client: Client): Promise<unknown> =>
      isModern(client)
        ? client.callTool(params, {
            ...options,
            toolDefinition: definition,
            allowInputRequired: heldCalls !== undefined,
          })
        : client.request({ method: 'tools/call', params }, CALL_RESULT, options)
    return session.use(request, signal)
  }
  if (!heldCalls) return send(signal)
  if (HeldCalls.owns(given.requestState)) {
    return heldCalls.answer(given.requestState, given.inputResponses?.form as ElicitResult, signal)
  }
  return (await session.use(async (client) => isModern(client))) ? send(signal) : heldCalls.start(send, signal)
}
