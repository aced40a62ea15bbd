import type { LogEntry } from '../protocol/entries.js'
import type { ToolDefinition } from '../protocol/model.js'

// The console is two processes. One serves the page and lasts. The other holds the user's module, and is replaced when
// the code changes, since a module cannot be unloaded. These are the messages between them, and to the browser.

/** What one worker leaves to the next. */
export interface Handover {
  /** The sessions of each agent whose store is in memory. */
  sessions: [agent: string, logs: [id: string, entries: LogEntry[]][]][]
  /** The system prompts and tools that were sent, by their hashes. */
  prompts: [string, string][]
  tools: [string, readonly ToolDefinition[]][]
}

/** The page as it is now. */
export interface View {
  /** Passing it back waits for the next change. */
  version?: string
  /** Absent while no module is loaded, so that the browser keeps what it has. */
  html?: string
  /** Shown over the page. */
  alert?: string
}

/** What the browser does after an action. */
export interface Outcome {
  /** The query to go to. */
  go?: string
  /** Text for the message box. */
  draft?: string
  notice?: string
}

/** What the worker can be asked. A `query` is that of the page's address. */
export interface WorkerCalls {
  start(handover?: Handover): Promise<void>
  view(query: string, since?: string): Promise<View>
  /** The whole request of one round, as JSON. */
  request(query: string): Promise<string>
  act(query: string, fields: Record<string, string>): Promise<Outcome>
  /** Waits for the running turns to end. */
  retire(): Promise<Handover>
}

/** A call to the worker. */
export interface Question {
  id: number
  method: keyof WorkerCalls
  args: unknown[]
}

/** Its reply. */
export interface Reply {
  id: number
  value?: unknown
  error?: string
}
