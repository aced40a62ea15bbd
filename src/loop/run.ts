import type { ConversationState } from '../log/conversation-state.js'
import type { CallState, RunState } from '../log/run-state.js'
import type { ContextStrategy } from '../protocol/context.js'
import type { LogEntry, Noticed } from '../protocol/entries.js'
import type { AgentEvent, EventBody, EventType, WarningCode } from '../protocol/events.js'
import type { JsonSchema } from '../protocol/json.js'
import type { Limits } from '../protocol/limits.js'
import type { Middleware, RunInfo } from '../protocol/middleware.js'
import type { Model, ToolDefinition } from '../protocol/model.js'
import type { Scope } from '../support/scope.js'
import type { ToolRegistry } from '../tools/registry.js'
import type { CompiledSchema } from '../tools/schema.js'
import type { RetryPolicy } from './call-model.js'
import type { EarlyStarts } from './early-start.js'
import type { ReplyEvents } from './reply-events.js'

/** An agent's options, checked and with their defaults. All its conversations share it. */
export interface LoopConfig {
  readonly name?: string
  readonly model: Model
  readonly tools: ToolRegistry
  readonly limits: Limits
  readonly retry: RetryPolicy
  readonly strategies: readonly ContextStrategy[]
  readonly fallbackReply: string
  readonly hooks: { readonly [Hook in 'run' | 'model' | 'tool']: readonly NonNullable<Middleware[Hook]>[] }
  systemPrompt(deps: unknown): Promise<string | undefined>
}

/** Where entries go to last. */
export interface Journal {
  append(entry: LogEntry): void
  /** Resolves once all that was appended is durable. After one failure it always rejects. */
  flush(): Promise<void> | undefined
}

/** Who hears a run. */
export interface Audience {
  /** Whether an event is worth building. */
  hears(type: EventType): boolean
  emit(event: AgentEvent): void
  /** Text that is emitted goes straight to a reader, and cannot be taken back. */
  readonly streaming: boolean
}

/** What a run is given. */
export interface RunSetup {
  readonly config: LoopConfig
  readonly conversation: ConversationState
  readonly sessionId?: string
  readonly journal?: Journal
  readonly audience: Audience
  readonly scope: Scope
  readonly deps: unknown
  readonly output?: CompiledSchema
  /** The run whose tool call this one serves. */
  readonly parent?: Run
}

/** The surroundings of the loop while it works on a conversation. All that must outlast it is in the log. */
export interface Run extends RunSetup {}
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the constructor assigns every field of the interface
export class Run {
  limits: Limits
  /** Whether `runStart` was emitted. */
  started = false
  system?: string
  outputSchema?: JsonSchema
  definitions: readonly ToolDefinition[] = []
  /** What tools threw, for the records of this run. */
  readonly causes = new Map<CallState, unknown>()
  /** Calls of the latest reply that began while it was streaming. */
  earlyStarts?: EarlyStarts
  /** The events of the latest model call. */
  replyEvents?: ReplyEvents

  constructor(setup: RunSetup) {
    Object.assign(this, setup)
    this.limits = setup.config.limits
  }

  /** The fold of the run in hand. */
  get state(): RunState {
    return this.conversation.run as RunState
  }

  /** What middleware is told about the run. */
  info(runId: string = this.state.start.runId): RunInfo<unknown> {
    return { runId, sessionId: this.sessionId, agent: this.config.name, deps: this.deps, signal: this.scope.signal }
  }

  /** Adds a fact to the log. It is durable only after `flush`. */
  record(entry: LogEntry): void {
    this.conversation.apply(entry)
    this.journal?.append(entry)
  }

  flush(): Promise<void> | undefined {
    return this.journal?.flush()
  }

  /** Tells the model something before its next call, once, however often the run is resumed. */
  notice(reason: Noticed['reason'], text: string): boolean {
    const { notices, rounds } = this.state
    if (notices.some((notice) => notice.reason === reason && notice.afterRound === rounds.length)) return false
    this.record({ type: 'noticed', at: Date.now(), reason, text })
    return true
  }

  emit(body: EventBody): void {
    if (!this.audience.hears(body.type)) return
    const event = body as AgentEvent
    event.runId = this.state.start.runId
    event.sessionId = this.sessionId
    event.at = Date.now()
    this.audience.emit(event)
  }

  warn(code: WarningCode, message: string, cause?: unknown): void {
    this.emit({ type: 'warning', code, message, cause })
  }
}
