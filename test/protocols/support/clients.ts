import { SendMessageRequest } from '@a2a-js/sdk'
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from '@a2a-js/sdk/client'
import { HttpAgent } from '@ag-ui/client'
import { BedrockAgentCoreClient, InvokeAgentRuntimeCommand } from '@aws-sdk/client-bedrock-agentcore'
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import { NodeHttpHandler } from '@smithy/node-http-handler'
import { onTestFinished } from 'vitest'
import { fetchAs } from './shop.js'

export function a2aClient(url: string, { user = 'ann', binding = 'JSONRPC' } = {}) {
  const Transport = binding === 'JSONRPC' ? JsonRpcTransportFactory : RestTransportFactory
  return new ClientFactory({ transports: [new Transport({ fetchImpl: fetchAs(user) })] }).createFromUrl(`${url}/`)
}

export const message = (content: string | object, fields = {}, configuration = {}) =>
  SendMessageRequest.fromJSON({
    message: {
      messageId: crypto.randomUUID(),
      role: 'ROLE_USER',
      parts: [typeof content === 'string' ? { text: content } : content],
      ...fields,
    },
    configuration,
  })

export function agUiClient(url: string, text: string, { user = 'ann', ...options } = {}) {
  const initialMessages = [{ id: 'first', role: 'user' as const, content: text }]
  return new HttpAgent({ url, threadId: 'thread', headers: { 'x-user': user }, initialMessages, ...options })
}

/** `legacy` is the 2025 protocol, and `auto` negotiates the 2026 one. */
export async function mcpClient(target, { mode = 'auto', user = 'ann', onForm = undefined } = {}) {
  const capabilities = onForm ? { elicitation: { form: {} } } : {}
  const client = new Client({ name: 'test', version: '1' }, { capabilities, versionNegotiation: { mode } })
  if (onForm) client.setRequestHandler('elicitation/create', ({ params }) => onForm(params))
  const isUrl = typeof target === 'string'
  await client.connect(isUrl ? new StreamableHTTPClientTransport(new URL(target), { fetch: fetchAs(user) }) : target)
  onTestFinished(() => client.close())
  return client
}

/** AWS's client puts the runtime's ARN before /invocations, and sends the same session header that a container gets. */
export async function invokeRuntime(
  endpoint: string,
  payload: object,
  { user = 'ann', accept = 'application/json' } = {},
) {
  const client = new BedrockAgentCoreClient({ endpoint, maxAttempts: 1, requestHandler: new NodeHttpHandler() })
  client.middlewareStack.add(
    (next) => (args) =>
      next({ ...args, request: Object.assign(args.request, { headers: { ...args.request.headers, 'x-user': user } }) }),
    { step: 'build' },
  )
  onTestFinished(() => client.destroy())
  const { response } = await client.send(
    new InvokeAgentRuntimeCommand({
      agentRuntimeArn: 'arn:aws:bedrock-agentcore:us-east-1:000000000000:runtime/shop',
      runtimeSessionId: 'session-of-at-least-33-characters-1',
      contentType: 'application/json',
      accept,
      payload: JSON.stringify(payload),
    }),
  )
  const text = await response.transformToString()
  return accept === 'application/json' ? JSON.parse(text) : text
}
