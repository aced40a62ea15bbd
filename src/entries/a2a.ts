export { type A2aHandlerOptions, a2aHandler } from '../extensions/a2a/handler.js'
export { remoteAgent } from '../extensions/a2a/remote-agent.js'
export type { RemoteAgent, RemoteAgentOptions, RemoteToolOptions } from '../extensions/a2a/remote-options.js'
