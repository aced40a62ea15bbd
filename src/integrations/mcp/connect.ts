import { AgentError } from '../../protocol/errors.js'
import { excerpt, messageOf } from '../../support/text.js'
import { checkMcpOptions, type McpOptions } from './options.js'
import { listResources, type McpResource, type McpResourceContent, readResource, resourceTools } from './resources.js'
import { Session } from './session.js'
import { checkNames, chooseTools, listTools, type ToolSet } from './tools.js'

/** A connection to one MCP server. */
export interface McpConnection extends ToolSet {
  /** The server's advice on using its tools, which you can add to your system prompt. Empty if it has none. */
  readonly instructions: string
  /** Reloads the tool list. This happens automatically when the server announces a change, and after reconnecting. */
  refresh(): Promise<void>
  /** Lists the server's resources, followed by its resource templates. */
  listResources(): Promise<McpResource[]>
  /** Reads the contents of one resource. */
  readResource(uri: string): Promise<McpResourceContent[]>
  /** Closes the connection, and ends every process that it started. */
  close(): Promise<void>
}

/**
 * Connects to an MCP server and returns its tools. They are taken to have side effects unless you `trustHints`.
 *
 * ```ts
 * const { tools, close } = await connectMcp({ command: 'npx', args: ['-y', 'some-mcp-server'] })
 * ```
 */
export async function connectMcp(options: McpOptions): Promise<McpConnection> {
  checkMcpOptions(options)
  const session = new Session(options)
  const failure = (action: string) => (cause: unknown) => {
    if (cause instanceof AgentError) throw cause
    const fix = 'client' in options ? 'Check that the client is connected.' : "Check the server's log."
    throw new AgentError('mcp_failed', `Could not ${action} (${excerpt(messageOf(cause), 500)}). ${fix}`, { cause })
  }
  const listingFailure = failure("get the MCP server's tools")

  try {
    const { instructions, hasResources } = await session.use(async (client) => ({
      instructions: client.getInstructions?.() ?? '',
      hasResources: client.getServerCapabilities?.()?.resources !== undefined,
    }))
    const extras = options.resources && hasResources ? resourceTools(session, options) : []
    let current: ToolSet | undefined
    let listed = ''
    const refresh = coalesced(async () => {
      const listings = await listTools(session).catch(listingFailure)
      if (!current) checkNames(listings, options)
      const latest = JSON.stringify(listings)
      if (latest === listed) return
      const { tools, skipped } = chooseTools(session, listings, options)
      const added = extras.filter((extra) => !tools.some(({ name }) => name === extra.name))
      current = { tools: [...tools, ...added], skipped }
      listed = latest
    })
    // If a refresh fails, the previous list stays. The next call to the server reports the error.
    session.onToolsChanged = () => {
      session.refreshing = refresh().catch(() => {})
    }
    await refresh()
    return {
      get tools() {
        return (current as ToolSet).tools
      },
      get skipped() {
        return (current as ToolSet).skipped
      },
      instructions,
      refresh,
      listResources: () => listResources(session).catch(failure("list the MCP server's resources")),
      readResource: (uri) => readResource(session, uri).catch(failure('read the MCP resource')),
      close: () => session.close(),
    }
  } catch (cause) {
    await session.close()
    return listingFailure(cause)
  }
}

/** Wraps `work` so that only one run is in flight. All calls made during a run share the next one. */
function coalesced(work: () => Promise<void>): () => Promise<void> {
  let last: Promise<void> = Promise.resolve()
  let isQueued = false
  const start = (): Promise<void> => {
    isQueued = false
    return work()
  }
  return () => {
    if (!isQueued) last = last.then(start, start)
    isQueued = true
    return last
  }
}
