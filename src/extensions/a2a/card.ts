import { A2A_PROTOCOL_VERSION, AGENT_CARD_PATH } from '@a2a-js/sdk'
import type { Servable } from '../../entries/http.js'
import { digestOf } from '../../entries/http.js'
import type { JsonObject } from '../../index.js'
import { IDEMPOTENT_MESSAGES } from './conventions.js'
import { INPUT_MODES } from './incoming.js'

/** Options of `a2aHandler`, in addition to those of every handler. */
export interface CardOptions {
  /**
   * Where clients reach the handler: a URL, or a path on the host that served the card. Set it behind a proxy.
   * Default: the address at which the card was asked for, without `.well-known/agent-card.json`.
   */
  url?: string | undefined
  /** Fields of the agent card, in the protocol's JSON, such as `version`, `skills` and `securitySchemes`. */
  card?: JsonObject | undefined
}

/** The agent card, in the protocol's JSON. */
export function cardOf({ agent, url, card }: CardOptions & { agent: Servable }, request: Request): JsonObject {
  const { origin, pathname } = new URL(request.url)
  const { href } = new URL(url ?? origin + pathname.slice(0, -AGENT_CARD_PATH.length), origin)
  const base = href.endsWith('/') ? href.slice(0, -1) : href
  const name = card?.name ?? (agent.name || 'Agent')
  const description = card?.description ?? agent.description ?? `Answers requests as ${name}.`
  const idempotent = { uri: IDEMPOTENT_MESSAGES, description: 'A message that arrives twice has no second effect.' }
  return {
    name,
    description,
    version: '1.0.0',
    supportedInterfaces: ['JSONRPC', 'HTTP+JSON'].map((protocolBinding) => ({
      url: base,
      protocolBinding,
      protocolVersion: A2A_PROTOCOL_VERSION,
    })),
    capabilities: { streaming: true, pushNotifications: false, extendedAgentCard: false, extensions: [idempotent] },
    defaultInputModes: INPUT_MODES,
    defaultOutputModes: ['text/plain', 'application/json'],
    skills: [{ id: 'default', name, description, tags: ['general'] }],
    ...card,
  }
}

/** The card as a response that can be cached. */
export async function cardResponse(card: JsonObject, request: Request): Promise<Response> {
  const etag = `"${await digestOf(card)}"`
  const headers = { etag, 'cache-control': 'max-age=300' }
  if (request.headers.get('if-none-match')?.includes(etag)) return new Response(null, { status: 304, headers })
  return Response.json(card, { headers })
}
