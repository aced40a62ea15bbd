import { AgentError } from '../../index.js'

/** The server SDK. It loads on first use, so that the MCP client needs none of it. */
export type Sdk = typeof import('@modelcontextprotocol/server')

/** Throws the error for an SDK that could not be loaded. */
export function missingSdk(cause: unknown): never {
  const message = 'Serving MCP needs its server SDK. Install it: npm install @modelcontextprotocol/server'
  throw new AgentError('missing_dependency', message, { cause })
}

let loading: Promise<Sdk> | undefined

/** Loads the server SDK, once. */
export function loadSdk(): Promise<Sdk> {
  loading ??= import('@modelcontextprotocol/server').catch(missingSdk)
  return loading
}
