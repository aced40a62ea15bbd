import type { Tool } from '../../index.js'

/** Options of `remoteAgent()`. */
export interface RemoteAgentOptions<Deps = unknown> {
  /** The agent's address, or that of its card. */
  url: string | URL
  /** Sent with every request, such as `{ authorization }`. A function is called with the run's `deps`. */
  headers?:
    | Record<string, string>
    | ((deps: Deps) => Record<string, string> | Promise<Record<string, string>>)
    | undefined
  /** Other origins that the card may send requests to, with your headers. Default: none. */
  allowedOrigins?: readonly string[] | undefined
  /** Default: the global `fetch`. */
  fetch?: typeof fetch | undefined
}

/** Options of a remote agent's `asTool()`. */
export interface RemoteToolOptions {
  name: string
  /** What the remote agent does and when to hand it a task. */
  description: string
  /** How long the remote may work without finishing or asking a question. Then its task is cancelled. Default: 30 minutes. */
  timeoutMs?: number | undefined
}

/** An agent that is served over A2A. */
export interface RemoteAgent<Deps = unknown> {
  /** The agent as a tool. Each call is a new task, whose questions and approvals become this conversation's waits. */
  asTool(options: RemoteToolOptions): Tool<{ input: string }, unknown, Deps>
}
