import { ToolError } from '../../protocol/errors.js'
import { causeChain, httpStatusOf } from '../../support/failures.js'
import { messageOf } from '../../support/text.js'

/** The longest possible timer. Requests are ended by our own signals, so the SDK's timeout must not fire first. */
export const NO_SDK_TIMEOUT_MS = 2 ** 31 - 1

/** The code that SDK 1 gives a request whose connection closed. */
export const CONNECTION_CLOSED = -32000
const REQUEST_TIMEOUT = -32001
const INVALID_PARAMS = -32602

/** The JSON-RPC code of a server that does not have the method. */
export const METHOD_NOT_FOUND = -32601

const SIGN_IN_ERRORS: unknown[] = ['UnauthorizedError', 'InsufficientScopeError', 'OAuthError']

const NEVER_CONNECTED = /^(NOT_CONNECTED|ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|ConnectionRefused)$/

/** SDK 1 puts the HTTP status in `code`. */
function statusOf(thrown: unknown): number | undefined {
  const [error] = causeChain(thrown)
  const isSdk1 = typeof error?.code === 'number' && messageOf(thrown).startsWith('Streamable HTTP error')
  return isSdk1 ? (error.code as number) : httpStatusOf(thrown)
}

/** Whether a request provably never reached a live session, so that it is safe to send on a new one. */
export function neverArrived(thrown: unknown): boolean {
  const status = statusOf(thrown)
  const message = messageOf(thrown)
  // The specification says 404 for a session that is gone; many servers say 400.
  if (status) return status === 404 || (status === 400 && /session|not initialized/i.test(message))
  return causeChain(thrown).some(({ code }) =>
    code === undefined ? message === 'Not connected' : NEVER_CONNECTED.test(String(code)),
  )
}

/** Whether the server refused a request until the user signs in. */
export function needsSignIn(thrown: unknown): boolean {
  return causeChain(thrown).some(({ name }) => name === 'UnauthorizedError')
}

/** Whether an error is the server's own answer. SDK 1 reports a lost connection and a timeout with codes that servers use too. */
export function isAnswer(thrown: unknown): boolean {
  const status = statusOf(thrown)
  if (status) return status < 500 && status !== 408
  const { code, name } = causeChain(thrown)[0] ?? {}
  if (code === CONNECTION_CLOSED) return !/connection closed/i.test(messageOf(thrown))
  if (code === REQUEST_TIMEOUT) return !/time(d |-)?out|abort/i.test(messageOf(thrown))
  // A DOMException has a numeric code as well.
  return typeof code === 'number' && name !== 'AbortError' && name !== 'TimeoutError'
}

/** Classifies a failed `tools/call` for the loop. Unless the server said otherwise, the tool may have run. */
export function toToolFailure(cause: unknown, safe: boolean): unknown {
  if (cause instanceof ToolError) return cause
  const status = statusOf(cause)
  if (status === 401 || status === 403) {
    return ToolError.systemic(`The MCP server refused the credentials (HTTP ${status}).`, { cause })
  }
  if (causeChain(cause).some(({ name }) => SIGN_IN_ERRORS.includes(name))) {
    return ToolError.systemic('The MCP server needs a new sign-in.', { cause })
  }
  if (status === 429) return ToolError.transient('The MCP server is busy.', { cause })
  if (neverArrived(cause) || causeChain(cause)[0]?.code === 'mcp_failed') {
    return ToolError.transient('The MCP server cannot be reached.', { cause })
  }

  if (causeChain(cause)[0]?.code === INVALID_PARAMS) return ToolError.invalidInput(messageOf(cause), { cause })
  if (isAnswer(cause)) return cause
  return (safe ? ToolError.transient : ToolError.unknown)('No usable answer came from the MCP server.', { cause })
}
