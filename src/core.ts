export { Agent } from './agent/agent.js'
export type { BackgroundTask } from './agent/background-sessions.js'
export type { Conversation, ConversationStatus } from './agent/conversation.js'
export type { AgentOptions, ResumeOptions, RunOptions } from './agent/options.js'
export type { SessionOptions } from './agent/owner.js'
export { updateSharedState } from './agent/shared-state.js'
export type { SubAgentOptions } from './agent/sub-agent.js'
export type { PromptParts, SystemPrompt } from './agent/system-prompt.js'
// A project that emits declarations must be able to name each type that is inferred for its tools and agents.
export type { AgentFacts, BuiltInCall, DepsOf, KnownName, OtherCall, TaskInput } from './agent/typing.js'
export { findIdentifiers } from './context/digest.js'
export { type KeyFactsOptions, keyFacts } from './context/key-facts.js'
export { type SlidingWindowOptions, slidingWindow } from './context/sliding-window.js'
export { TextIndex } from './integrations/tool-search/ranking.js'
export { type ToolSearchOptions, toolSearch } from './integrations/tool-search/tool-search.js'
export type { BrowserEvent, BrowserResult, BrowserToolCall } from './integrations/web/browser-events.js'
export { toEventStreamResponse, type WebResponseOptions } from './integrations/web/event-stream.js'
export { checkModel, type ModelCheck } from './models/check.js'
export { FallbackModel } from './models/fallback.js'
export type * from './protocol/context.js'
export type { LogEntry } from './protocol/entries.js'
export {
  AgentError,
  type ErrorCode,
  ModelError,
  type ModelErrorCode,
  type ModelErrorDetails,
  type ModelErrorKind,
  ToolError,
  type ToolErrorKind,
} from './protocol/errors.js'
export type { AgentEvent, EventOf, EventOrigin, EventType, RunStream, WarningCode } from './protocol/events.js'
export type * from './protocol/json.js'
export type * from './protocol/limits.js'
export {
  type AssistantMessage,
  type AssistantPart,
  type ContentPart,
  type Input,
  type MediaInput,
  type MediaPart,
  type Message,
  type MessageInput,
  type ProviderCallPart,
  type ProviderData,
  type ProviderResultPart,
  type ReasoningPart,
  type Source,
  type TextPart,
  type ToolCallPart,
  type ToolMessage,
  textOf,
  type UserMessage,
} from './protocol/messages.js'
export type * from './protocol/middleware.js'
export type * from './protocol/model.js'
export { checkOptions, optionRules, type Rule as OptionRule, type Rules as OptionRules } from './protocol/options.js'
export type {
  Compaction,
  FailedAttempt,
  Pause,
  PendingCall,
  Round,
  RoundContext,
  RunError,
  RunResult,
  StopReason,
  Timing,
  ToolCall,
  ToolCallError,
  ToolCallStatus,
  TurnResult,
} from './protocol/result.js'
export type * from './protocol/store.js'
export type {
  AnyTool,
  CallNotes,
  CallOf,
  ChildRunOptions,
  ConversationState,
  Decision,
  NamedCall,
  NamedTool,
  Runnable,
  Schema,
  StandardSchema,
  Tool,
  ToolContext,
} from './protocol/tool.js'
export type { Pricing, Spend, Usage } from './protocol/usage.js'
export type { AttachOptions } from './runtime/attach.js'
export type { Range, Reply, Turn } from './runtime/reading.js'
export { MemoryStore, type MemoryStoreOptions } from './stores/memory.js'
export { bytesFromBase64 } from './support/bytes.js'
export { printable } from './support/printable.js'
export { wordBoundary } from './support/text.js'
export { type ReadResultOptions, readResultTool } from './tools/read-result.js'
export { type ToolOptions, tool } from './tools/tool.js'
export type { Flow, StepContext, StepOptions, StepResult } from './workflow/flow.js'
export type { WorkflowOptions } from './workflow/program.js'
export { type Workflow, workflow } from './workflow/workflow.js'
