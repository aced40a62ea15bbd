import type { HandlerOptions, User } from '../../entries/http.js'
import { optionRules as is, type OptionRules } from '../../index.js'

/** How an agent or a workflow appears to MCP clients. */
export interface McpToolOptions {
  /** The name of the tool and of the server. Default: the agent's `name`, or else `agent`. */
  name?: string | undefined
  /** What the tool does and when to use it. Default: the agent's `description`. */
  description?: string | undefined
  /** The version that the server reports. Default: `1.0.0`. */
  version?: string | undefined
}

/** Options of `mcpHandler()`. */
export interface McpHandlerOptions<
  Deps = unknown,
  NeedsDeps extends boolean = boolean,
  Known extends string = string,
  Named extends string = string,
> extends HandlerOptions<Deps, NeedsDeps, Known, Named>,
    McpToolOptions {
  /** The origins of web pages that may call the server, beside those on localhost. Default: none. */
  allowedOrigins?: readonly string[] | undefined
  /** The URL of your OAuth protected resource metadata. A 401 names it, so that clients can sign in. */
  resourceMetadataUrl?: string | undefined
}

/** Options of `serveMcpStdio()`. */
export interface McpStdioOptions<
  Deps = unknown,
  NeedsDeps extends boolean = boolean,
  Known extends string = string,
  Named extends string = string,
> extends Omit<HandlerOptions<Deps, NeedsDeps, Known, Named>, 'authenticate' | 'maxBodyBytes' | 'waitUntil'>,
    McpToolOptions {
  /** Who the calls are made for. Default: `{ userId: 'local' }`. */
  user?: User<NoInfer<Deps>> | undefined
}

/** The rules for `McpToolOptions`. */
export const TOOL_RULES: OptionRules<McpToolOptions> = { name: is.text, description: is.text, version: is.text }
