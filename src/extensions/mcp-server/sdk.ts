import { AgentError } from '../../index.js'

// The server SDK loads on first use, so that the MCP client needs none of it. Each import is inside a `try`, which
// tells bundlers that it is optional.

/** The server SDK. */
export type Sdk = typeof import('@modelcontextprotocol/server')

function missingSdk(cause: unknown): AgentError {
  const message = 'Serving MCP needs its server SDK. Install it: npm install @modelcontextprotocol/server'
  return new AgentError('missing_dependency', message, { cause })
}

let loaded: Sdk | undefined

/** Loads the server SDK, once. */
export async function loadSdk(): Promise<Sdk> {
  try {
    loaded ??= await import('@modelcontextprotocol/server')
    return loaded
  } catch (cause) {
    throw missingSdk(cause)
  }
}

/** Loads the SDK's stdio transport. */
export async function loadStdio(): Promise<typeof import('@modelcontextprotocol/server/stdio')> {
  try {
    return await import('@modelcontextprotocol/server/stdio')
  } catch (cause) {
    throw missingSdk(cause)
  }
}
