import type { McpHttpHandler } from '@modelcontextprotocol/server'
import { type Caller, callerOf, createHandler, HttpError } from '../../entries/http.js'
import { optionRules as is } from '../../index.js'
import { AgentTool, type CallHooks } from './agent-tool.js'
import { LegacySessions, newSessionId, type RpcMessage, SESSION_HEADER } from './legacy-sessions.js'
import { type McpHandlerOptions, type McpStdioOptions, TOOL_RULES } from './options.js'
import { loadSdk, loadStdio, type Sdk } from './sdk.js'

const isUrl = (value: unknown): boolean => typeof value === 'string' && URL.canParse(value)
const RULES = {
  ...TOOL_RULES,
  allowedOrigins: is.rule(
    'a list of origins, such as https://example.com',
    (value) => Array.isArray(value) && value.every(isUrl),
  ),
  resourceMetadataUrl: is.rule('a URL', isUrl),
}
const RPC_CODES: Record<string, number> = { invalid_json: -32700, internal_error: -32603 }
const INVALID_REQUEST = -32600

/**
 * Serves an agent or a workflow as the one tool of an MCP server, over Streamable HTTP, to clients of the 2025 and 2026
 * protocols. It needs `@modelcontextprotocol/server`.
 */
export function mcpHandler<
  Deps = unknown,
  NeedsDeps extends boolean = boolean,
  Known extends string = string,
  Named extends string = string,
>(options: McpHandlerOptions<Deps, NeedsDeps, Known, Named>): (request: Request) => Promise<Response> {
  const legacy = new LegacySessions()
  let transport: McpHttpHandler | undefined

  const serve = async (request: Request, caller: Caller): Promise<Response> => {
    const sdk = await loadSdk()
    checkOrigin(sdk, request, options.allowedOrigins)
    const parsedBody = request.method === 'POST' ? await caller.json(request) : undefined
    const message: RpcMessage = Object(parsedBody)
    const mcpSession = request.headers.get(SESSION_HEADER)
    let hooks: CallHooks | undefined
    if (mcpSession && parsedBody && (await sdk.isLegacyRequest(request, parsedBody))) {
      if (message.method === 'tools/call') hooks = await legacy.hooksFor(sdk, caller, mcpSession, message)
      else if (message.method === 'notifications/cancelled') await legacy.cancel(caller, mcpSession, message)
      else if (sdk.isJSONRPCResponse(parsedBody)) await legacy.answer(sdk, caller, message)
    }
    // The SDK hands `authInfo` to the factory as it is.
    transport ??= sdk.createMcpHandler(({ authInfo }) => {
      const given = authInfo?.extra as { caller: Caller; hooks?: CallHooks }
      return tool.serverFor(sdk, given.caller, given.hooks)
    })
    const authInfo = { token: '', clientId: caller.userId, scopes: [], extra: { caller, hooks } }
    const response = await transport.fetch(request, { parsedBody, authInfo })
    if (message.method === 'initialize' && response.ok) response.headers.set(SESSION_HEADER, newSessionId(message))
    return response
  }

  const errorResponse = ({ status, code, message }: HttpError): Response => {
    const { resourceMetadataUrl: url } = options
    const challenge = url ? `Bearer resource_metadata="${new URL(url).href}"` : 'Bearer'
    const error = { code: RPC_CODES[code] ?? INVALID_REQUEST, message }
    return Response.json(
      { jsonrpc: '2.0', id: null, error },
      { status, headers: status === 401 ? { 'www-authenticate': challenge } : {} },
    )
  }

  const handle = createHandler(options as McpHandlerOptions, { name: 'mcpHandler', rules: RULES, serve, errorResponse })
  const tool = new AgentTool(options as McpHandlerOptions)
  return handle
}

/** The protocol requires this check, against pages that reach a local server through DNS rebinding. */
function checkOrigin(sdk: Sdk, { headers }: Request, allowed: readonly string[] = []): void {
  const origin = headers.get('origin')
  if (sdk.validateOriginHeader(origin, sdk.localhostAllowedOrigins()).ok) return
  if (allowed.some((one) => new URL(one).origin === origin)) return
  throw new HttpError(
    403,
    'forbidden',
    "Pages of this origin may not call the server. Add it to the handler's allowedOrigins.",
  )
}

/**
 * Serves an agent or a workflow as the one tool of an MCP server on this process's stdin and stdout, so log to stderr.
 * It needs `@modelcontextprotocol/server`.
 */
export async function serveMcpStdio<
  Deps = unknown,
  NeedsDeps extends boolean = boolean,
  Known extends string = string,
  Named extends string = string,
>(
  options: McpStdioOptions<Deps, NeedsDeps, Known, Named> &
    ([NeedsDeps] extends [true] ? { user: { deps: unknown } } : unknown),
): Promise<{ close(): Promise<void> }> {
  const rules = { ...TOOL_RULES, user: is.object }
  const caller = callerOf(options, options?.user ?? { userId: 'local' }, { name: 'serveMcpStdio', rules })
  const tool = new AgentTool(options as McpStdioOptions)
  const [sdk, { serveStdio }] = await Promise.all([loadSdk(), loadStdio()])
  return serveStdio(() => tool.serverFor(sdk, caller))
}
