import type { ClientCapabilities } from '@modelcontextprotocol/server'
import type { Caller } from '../../entries/http.js'
import { type CallHooks, REQUEST_ID, SESSION_PREFIX, sessionIdFor, takesForms } from './agent-tool.js'
import { decisionsIn, formOf } from './forms.js'
import type { Sdk } from './sdk.js'

// In the 2025 protocol, a cancellation and the response to a form are HTTP requests of their own, which may reach another
// server than their call did. The SDK would match them in one process's memory. Here their ids lead to the call's log.

/** The header that holds the id of a session of the 2025 protocol. */
export const SESSION_HEADER = 'mcp-session-id'

const TAKES_FORMS = 'forms.'

/** What matters here of a JSON-RPC message. */
export interface RpcMessage {
  id?: unknown
  method?: unknown
  params?: { requestId?: unknown; capabilities?: ClientCapabilities }
  result?: unknown
}

/** The id for a new session. It holds all that is remembered of the client. */
export function newSessionId({ params }: RpcMessage): string {
  return (takesForms(params?.capabilities) ? TAKES_FORMS : '') + crypto.randomUUID()
}

/** The requests that clients of the 2025 protocol make in their sessions. */
export class LegacySessions {
  /** For calls under way here that brought an id of their own: the session that each has, by the one it would have had. */
  readonly #renamed = new Map<string, string>()

  /** The hooks for a `tools/call`. */
  async hooksFor(sdk: Sdk, caller: Caller, mcpSession: string, message: RpcMessage): Promise<CallHooks> {
    const derived = await sessionOfCall(mcpSession, message.id)
    const key = JSON.stringify([caller.userId, derived])
    const ask: CallHooks['ask'] = async (server, sessionId, calls, { mcpReq }) => {
      const session = caller.session(sessionId)
      // One form at a time, since the run continues after each answer.
      const [call] = calls
      const turn = await session.conversation.turn(REQUEST_ID)
      if (!call || !turn) return false
      const request = { id: `${sessionId} ${call.id}`, method: 'elicitation/create', params: formOf(sdk, call) }
      await server.transport?.send({ jsonrpc: '2.0', ...request }, { relatedRequestId: mcpReq.id })
      return session.waitForDecision(turn, mcpReq.signal)
    }
    return {
      sessionId: derived,
      ask: mcpSession.startsWith(TAKES_FORMS) ? ask : undefined,
      onStart: (sessionId) => {
        if (sessionId !== derived) this.#renamed.set(key, sessionId)
        return () => this.#renamed.delete(key)
      },
    }
  }

  /**
   * Ends the call that a `notifications/cancelled` names. Clients also send one when they time out, so a task that has
   * passed to staff or a webhook goes on.
   */
  async cancel(caller: Caller, mcpSession: string, { params }: RpcMessage): Promise<void> {
    const derived = await sessionOfCall(mcpSession, params?.requestId)
    const session = caller.session(this.#renamed.get(JSON.stringify([caller.userId, derived])) ?? derived)
    if (await session.involvesOthers(REQUEST_ID)) return
    // The first also reaches a run that is only about to start, and the second one that is paused.
    await session.stop()
    if (!(await session.involvesOthers(REQUEST_ID))) await session.conversation.stop({ requestId: REQUEST_ID })
  }

  /** Records the response to a form. The server that holds the call's stream learns of it from the log. */
  async answer(sdk: Sdk, caller: Caller, { id, result = { action: 'cancel' } }: RpcMessage): Promise<void> {
    const [sessionId = '', ...rest] = String(id).split(' ')
    if (!sessionId.startsWith(SESSION_PREFIX)) return
    const session = caller.session(sessionId)
    const call = (await session.conversation.status()).pending.find((one) => one.id === rest.join(' '))
    if (!call) return
    await session.decide(decisionsIn(sdk, { [call.id]: result }, [call])).catch((thrown) => {
      const { code, message: reason } = caller.visible.error(thrown)
      if (code !== 'invalid_decision') throw thrown
      return session.decide({ decisions: { [call.id]: { approved: false, reason } } })
    })
  }
}

/** A request's id is unique within its session, so a request that is delivered twice reaches the same log. */
function sessionOfCall(mcpSession: string, requestId: unknown): Promise<string> {
  return sessionIdFor([mcpSession, requestId])
}
