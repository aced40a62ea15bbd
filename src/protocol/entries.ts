import type { JsonObject, JsonValue } from './json.js'
import type { Limits } from './limits.js'
import type { AssistantMessage, AssistantPart, ContentPart, Message } from './messages.js'
import type { ToolChoice } from './model.js'
import type {
  Compaction,
  FailedAttempt,
  PendingCall,
  Round,
  RunError,
  StopReason,
  Timing,
  ToolCallError,
  ToolCallStatus,
} from './result.js'

/** The version of the stored format: these entries, and how the folds in `log/` read them. */
export const LOG_VERSION = 2

/** The limits that a caller gave one run. JSON has no `Infinity`, so `null` stands for it. */
export type StoredLimits = { [Name in keyof Limits]?: number | null }

/** A history from elsewhere was put at the start of the conversation. */
export interface Seeded {
  type: 'seeded'
  messages: Message[]
}

/** A user's turn began. Every entry up to the next one belongs to this run. */
export interface TurnStarted {
  type: 'turnStarted'
  runId: string
  agent?: string
  input: ContentPart[]
  /** The caller's `requestId`, and a fingerprint of the input as it was before any middleware. */
  request?: { id: string; fingerprint: string }
  limits?: StoredLimits
  toolChoice?: ToolChoice
  /** Options of this call that cannot be stored, and that a resume must bring again. */
  needs?: ('deps' | 'output')[]
  /** Written only by 0.1.0: the previous turn was refused, so the context goes back to what it was before it. */
  withdrawsPrevious?: true
}

/** A paused, crashed, failed or aborted run was taken up again. */
export interface Resumed {
  type: 'resumed'
  limits?: StoredLimits
}

/** The model answered. */
export interface ModelReplied extends Omit<Round, 'text' | 'reasoning'> {
  type: 'modelReplied'
  content: AssistantPart[]
  /** Ids of calls to tools that the model was not offered in this round. */
  unoffered?: string[]
}

/** A model call brought no usable reply. */
export interface ModelFailed extends Omit<FailedAttempt, 'round'> {
  type: 'modelFailed'
}

/** The loop told the model something. */
export interface Noticed {
  type: 'noticed'
  reason: 'last_round' | 'repeating' | 'invalid_output' | 'interrupted'
  text: string
}

/** A tool is about to run. With no `toolFinished` after it, it may or may not have. */
export interface ToolStarted {
  type: 'toolStarted'
  callId: string
  /** The tool was `readOnly` or `idempotent` at the time. */
  safe: boolean
}

/** A call has its answer, whether or not the tool ran. */
export interface ToolFinished extends Timing {
  type: 'toolFinished'
  callId: string
  status: Exclude<ToolCallStatus, 'pending'>
  output?: JsonValue
  error?: ToolCallError
  /** What the model is shown. Left out when that is `output` itself, a string. */
  content?: ContentPart[]
  /** `content` is an excerpt: of `output` (true), or of this text from the tool's `toModel`. */
  excerptOf?: true | string
  /** The call changed something outside, or may have. */
  sideEffect?: true
  /** The tool has `keep: true`, and the call succeeded. */
  keep?: true
  attempts: number
  queuedMs: number
}

/** The sub-agent behind a call wrote an entry of its own. */
export interface Delegated {
  type: 'delegated'
  callId: string
  entry: LogEntry
}

/** The run waits for decisions on these calls, with exactly this input. */
export interface Paused {
  type: 'paused'
  pending: PendingCall[]
}

/** A pending call was approved or denied. */
export interface Decided {
  type: 'decided'
  callId: string
  approved: boolean
  reason?: string
  /** The approver's edit. */
  input?: JsonValue
}

/** The model's view was cut. The history is untouched. */
export interface Compacted extends Omit<Compaction, 'round'> {
  type: 'compacted'
  /** The new view: `[from, to)` ranges of the previous view, and new messages. */
  view: ([from: number, to: number] | Message)[]
  /** A strategy failed, so this cut holds only until the next turn, which tries again with nothing lost. */
  provisional?: true
}

/** The run is over. */
export interface TurnEnded {
  type: 'turnEnded'
  stopReason: Exclude<StopReason, 'paused'>
  text: string
  output?: JsonValue
  error?: RunError
  /** The part of a reply that listeners had received when the run was stopped. It joins the history. */
  interrupted?: AssistantMessage
}

/** All that is needed to go on from here, so that a reader can skip the entries before it. */
export interface Checkpoint {
  type: 'checkpoint'
  /** The number of entries before this one. */
  position: number
  snapshot: JsonObject
}

/** One fact about a conversation, in plain JSON. `at` is in epoch milliseconds. */
export type LogEntry = { at: number } & (
  | Seeded
  | TurnStarted
  | Resumed
  | ModelReplied
  | ModelFailed
  | Noticed
  | ToolStarted
  | ToolFinished
  | Delegated
  | Paused
  | Decided
  | Compacted
  | TurnEnded
  | Checkpoint
)
