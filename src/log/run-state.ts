import type {
  Decided,
  LogEntry,
  ModelReplied,
  Noticed,
  StoredLimits,
  ToolFinished,
  TurnEnded,
  TurnStarted,
} from '../protocol/entries.js'
import type { JsonValue } from '../protocol/json.js'
import { type Message, type ToolCallPart, type ToolMessage, toolCallsOf } from '../protocol/messages.js'
import type { Compaction, FailedAttempt, Pause } from '../protocol/result.js'
import { addUsage, type Spend, type Usage, usageOf } from '../protocol/usage.js'

/** What the log says about one tool call. */
export interface CallState {
  readonly part: ToolCallPart
  readonly round: number
  /** The model's arguments, then those put up for approval, then the approver's edit. */
  input: JsonValue
  startedAt: number
  /** How often the tool was started. */
  attempts: number
  /** Every start so far was of a `readOnly` or `idempotent` tool. */
  safe: boolean
  /** It was put up for approval. */
  held: boolean
  decision?: Decided
  finished?: ToolFinished
  subRuns?: RunState[]
}

/** One reply, and the calls in it. */
export interface RoundState {
  readonly reply: ModelReplied
  readonly calls: CallState[]
}

/** One run, folded from its entries. */
export class RunState {
  readonly start: TurnStarted & { at: number }
  readonly messages: Message[]
  readonly rounds: RoundState[] = []
  readonly calls = new Map<string, CallState>()
  readonly failedAttempts: FailedAttempt[] = []
  readonly compactions: Compaction[] = []
  readonly pauses: Pause[] = []
  /** What the loop told the model, and after how many rounds. */
  readonly notices: { reason: Noticed['reason']; afterRound: number }[] = []
  /** The calls that ended as `unknown`. */
  readonly unknownCalls: CallState[] = []
  readonly usage: Usage = usageOf()
  /** The cost of the calls that have a price, and whether that is all of them. */
  knownCostUsd = 0
  priced?: boolean
  /** The estimated input of rounds for which the provider reported nothing, so that limits still hold. */
  unreportedTokens = 0
  limits: StoredLimits
  paused = false
  end?: TurnEnded
  /** The rounds that had been answered when the run was last resumed. */
  resumedAfterRound = 0
  lastEntryAt: number
  #idleMs = 0
  #unanswered = 0

  constructor(start: TurnStarted & { at: number }) {
    this.start = start
    this.messages = [{ role: 'user', content: start.input }]
    this.limits = start.limits ?? {}
    this.lastEntryAt = start.at
  }

  get lastRound(): RoundState | undefined {
    return this.rounds[this.rounds.length - 1]
  }

  /** The calls of the last reply that have no answer yet. */
  get openCalls(): CallState[] {
    return this.#unanswered ? (this.lastRound as RoundState).calls.filter((call) => !call.finished) : []
  }

  /** The open calls that wait for a decision. */
  get undecidedCalls(): CallState[] {
    return this.openCalls.filter((call) => call.held && !call.decision)
  }

  /** Running time up to `now`, without pauses. */
  elapsedMs(now: number = this.lastEntryAt): number {
    return Math.max(0, now - this.start.at - this.#idleMs)
  }

  /** Folds in the run's next entry. It throws on one that cannot follow the others. */
  apply(entry: LogEntry): void {
    switch (entry.type) {
      case 'resumed': {
        const durationMs = Math.max(0, entry.at - this.lastEntryAt)
        this.pauses.push({ startedAt: this.lastEntryAt, durationMs, reason: this.paused ? 'approval' : 'interrupted' })
        this.#idleMs += durationMs
        this.limits = { ...this.limits, ...entry.limits }
        this.resumedAfterRound = this.rounds.length
        this.paused = false
        this.end = undefined
        break
      }
      case 'modelReplied':
        this.#addRound(entry)
        break
      case 'modelFailed': {
        const { type, at, ...attempt } = entry
        this.failedAttempts.push({ ...attempt, round: this.rounds.length + 1 })
        break
      }
      case 'compacted': {
        const { type, at, view, provisional, ...compaction } = entry
        this.compactions.push({ ...compaction, round: this.rounds.length + 1 })
        break
      }
      case 'noticed':
        this.notices.push({ reason: entry.reason, afterRound: this.rounds.length })
        this.messages.push({ role: 'user', content: [{ type: 'text', text: entry.text }], origin: 'loop' })
        break
      case 'toolStarted': {
        const call = this.#openCall(entry.callId)
        if (call.attempts++ === 0) call.startedAt = entry.at
        call.safe &&= entry.safe
        break
      }
      case 'toolFinished':
        this.#finishCall(entry)
        break
      case 'delegated': {
        const call = this.#openCall(entry.callId)
        if (entry.entry.type === 'turnStarted') call.subRuns = [...(call.subRuns ?? []), new RunState(entry.entry)]
        else call.subRuns?.at(-1)?.apply(entry.entry)
        break
      }
      case 'paused':
        for (const { id, input } of entry.pending) Object.assign(this.#openCall(id), { input, held: true })
        this.paused = true
        break
      case 'decided': {
        const call = this.#openCall(entry.callId)
        call.decision = entry
        if (entry.input !== undefined) call.input = entry.input
        break
      }
      case 'turnEnded':
        this.end = entry
        if (entry.interrupted) this.messages.push(entry.interrupted)
        break
      default:
        throw new Error(`an entry of type "${entry.type}" cannot stand inside a turn`)
    }
    this.#charge(entry)
    this.lastEntryAt = entry.at
  }

  #addRound(reply: ModelReplied & { at: number }): void {
    if (this.#unanswered) throw new Error('a reply follows tool calls that have no result')
    const round = this.rounds.length + 1
    const calls = toolCallsOf(reply.content).map((part) => {
      const call: CallState = {
        part,
        round,
        input: part.input,
        startedAt: reply.at,
        attempts: 0,
        safe: true,
        held: false,
      }
      this.calls.set(part.id, call)
      return call
    })
    this.rounds.push({ reply, calls })
    this.#unanswered = calls.length
    this.messages.push({ role: 'assistant', content: reply.content, model: reply.model })
  }

  /** Results join the history together, once the last is in, so that they keep call order. */
  #finishCall(entry: ToolFinished): void {
    const call = this.#openCall(entry.callId)
    call.finished = entry
    if (entry.status === 'unknown') this.unknownCalls.push(call)
    if (--this.#unanswered > 0) return
    for (const answered of (this.lastRound as RoundState).calls) this.messages.push(toolMessageOf(answered))
  }

  #openCall(id: string): CallState {
    const call = this.calls.get(id)
    if (!call || call.finished) throw new Error(`an entry refers to the tool call "${id}", which is not open`)
    return call
  }

  #charge(entry: LogEntry): void {
    if (entry.type === 'delegated') this.#charge(entry.entry)
    if (!('usage' in entry)) return
    const { usage, costUsd }: Spend = entry
    const reported = usage.inputTokens + usage.outputTokens > 0
    const estimated = entry.type === 'modelReplied' ? entry.context.estimatedTokens : 0
    if (!reported && !estimated) return
    if (!reported) this.unreportedTokens += estimated
    addUsage(this.usage, usage)
    this.knownCostUsd += costUsd ?? 0
    this.priced = this.priced !== false && costUsd !== undefined
  }
}

/** The message that answers a finished call. */
export function toolMessageOf({ part, finished }: CallState): ToolMessage {
  const { content, output, status, sideEffect, keep, excerptOf } = finished as ToolFinished
  const message: ToolMessage = {
    role: 'tool',
    callId: part.id,
    name: part.name,
    content: content ?? [{ type: 'text', text: output as string }],
  }
  if (status !== 'ok') message.isError = true
  if (sideEffect) message.sideEffect = true
  if (keep) message.keep = true
  if (excerptOf) message.shortened = true
  return message
}
