import type { SessionLog } from '../log/session-log.js'
import { summaryOf } from '../log/summary.js'
import type { LogEntry, StateSet, Steered } from '../protocol/entries.js'
import { AgentError } from '../protocol/errors.js'
import type { InboxItem, Lease, LogPosition, SessionSummary } from '../protocol/store.js'
import { Scope } from '../support/scope.js'
import { messageOf, withFullStop } from '../support/text.js'
import { type Draft, snapshotOf } from './events.js'

/** The longest wait for one store operation. */
export const STORE_TIMEOUT_MS = 60_000
/** How long a run that was stopped still waits for a write. */
const STOPPED_TIMEOUT_MS = 1_000
/** How long a stop waits for middleware before and after a run, so that it can pass the message or the answer. */
const STOP_GRACE_MS = 2_000
/** How long a reply that was paid for stays unwritten while user code decides on its calls. */
const FLUSH_DELAY_MS = 100
const PUBLISH_EVERY_MS = 50

/** What a `message` in the inbox holds. `state` is what its sender set with it, and `calledAt` is when it was sent. */
export type InboxMessage = Omit<Steered, 'type'> & { state?: StateSet[]; calledAt?: number }

/** Turns whatever a store threw into an `AgentError`. */
export function storeFailure(cause: unknown): never {
  if (cause instanceof AgentError) throw cause
  const message = `The store failed: ${withFullStop(messageOf(cause))} No further tool was started. Fix that, then call resume().`
  throw new AgentError('store_failed', message, { cause })
}

/** Waits for a store operation, but not forever, and only briefly once `scope` has stopped. */
export async function bounded<Value>(operation: Promise<Value>, scope?: Scope): Promise<Value> {
  const wait = new Scope()
  const giveUpAfter = (ms: number): void => wait.stopAfter(ms, () => new Error(`it did not answer within ${ms} ms`))
  giveUpAfter(STORE_TIMEOUT_MS)
  const unwatch = scope?.onStop(() => giveUpAfter(STOPPED_TIMEOUT_MS))
  try {
    return await wait.race(operation)
  } catch (cause) {
    return storeFailure(cause)
  } finally {
    unwatch?.()
    wait.close()
  }
}

/** A session while this process has the sole right to write it. */
export class OpenSession {
  /** Assigned once the log has been read. */
  log!: SessionLog
  draft?: Draft
  /** Someone has attached to the run, and so reads its draft. */
  watched = false
  /** The lease is still held by another process. */
  waiting = false
  closed = false
  /** An interrupt was sent in this process while this work waited, perhaps too recently to be in the inbox. */
  precedesInterrupt = false
  /** The signals that this work has sent as an interrupt, by id. */
  readonly ownSignals: string[] = []
  /** Signals on their way to the inbox. The lease is kept until they arrive, so that the next holder finds them there. */
  readonly sending: Promise<void>[] = []
  /** Called once the next in the queue can open the session. */
  onClosed?: () => void
  /** Called if the lease turns out to be held by another process. */
  onWaiting?: () => void
  /** The end of the stored log. */
  position?: LogPosition
  /** Messages that were sent to join the running turn, by `requestId`. */
  readonly #messages = new Map<string, InboxMessage>()
  /** For the signal of each interrupt, the ids of the run and of the messages that came before it. */
  readonly #interrupts = new Map<string, string[]>()
  #lease?: Lease
  #stopRequested = false
  /** Set if this work starts or continues a run. While that is only `expected`, a run that is active has crashed. */
  #ownRun?: 'expected' | 'started'
  readonly #unwritten: LogEntry[]
  #written?: Promise<void>
  #writeScheduled = false
  #flushTimer?: ReturnType<typeof setTimeout>
  #storedSummary = ''
  #publisher?: ReturnType<typeof setInterval>

  /** `scope` is that of the work that opened it. A conversation that is not stored passes the list of its entries. */
  constructor(
    readonly scope: Scope,
    unsaved: LogEntry[] = [],
  ) {
    this.#unwritten = unsaved
  }

  /** Call it when another process has the lease. A stop that came before was meant for that process's turn. */
  wait(): void {
    this.waiting = true
    this.#stopRequested = false
    this.onWaiting?.()
  }

  hold(lease: Lease): void {
    this.#lease = lease
    this.waiting = false
    this.position = lease.position
    if (lease.signal) this.scope.follow(Scope.of(lease.signal))
  }

  /** Call it before the middleware of a run that this work may start or continue. */
  expectRun(): void {
    this.#ownRun = 'expected'
    if (this.#stopRequested) this.stop()
  }

  /**
   * Aborts this work's run. One that starts within a grace period is aborted only then, so its message is not lost, and the
   * middleware of one that has ended gets the same time. With a `task`, it does so only if that is the current run.
   */
  stop(task?: string): void {
    if (task !== undefined && !(this.log?.latest?.active && this.log.latest.root.path === task)) return
    this.#stopRequested = true
    if (this.#ownRun !== 'expected' && this.log?.latest?.active) this.scope.stop()
    else if (this.#ownRun && !this.scope.stopped) this.scope.stopAfter(STOP_GRACE_MS, () => undefined)
  }

  /**
   * Call it before a run or a steering message goes on without a new message or decision. If an interrupt came after it,
   * the run is aborted as soon as its start is recorded. The model then gets no request until it has read the interrupt.
   */
  stopIfInterrupted(id: string): void {
    this.#stopRequested ||= this.precedesInterrupt || [...this.#interrupts.values()].flat().includes(id)
  }

  /** Call it when a caller continues a run on purpose. The interrupts that were sent for that run then no longer apply. */
  overruleInterrupts(runId: string): void {
    for (const [id, earlier] of this.#interrupts) {
      if (earlier.includes(runId) && this.#interrupts.delete(id)) this.#lease?.inbox?.remove([id]).catch(() => {})
    }
  }

  get repaired(): string | undefined {
    return this.#lease?.repaired
  }

  /** Folds an entry in at once. It is durable only after `flush`. */
  record(entry: LogEntry): void {
    // The next turn continues from this fold, so it must not get an entry that will never be stored.
    if (this.closed && this.#lease) throw new AgentError('lease_lost', 'The run has ended, and can store nothing more.')
    this.log.apply(entry)
    this.#unwritten.push(entry)
    if (entry.type === 'turnStarted' || entry.type === 'resumed') this.#ownRun &&= 'started'
    if (this.#stopRequested) this.stop()
  }

  /** Writes what was recorded. Entries that gather during a write go out together. After one failure it always rejects. */
  flush(): Promise<void> | undefined {
    if (!this.#lease || this.#writeScheduled || !this.#unwritten.length) return this.#written
    this.#writeScheduled = true
    clearTimeout(this.#flushTimer)
    this.#flushTimer = undefined
    this.#written = (this.#written ?? Promise.resolve()).then(async () => {
      this.#writeScheduled = false
      const append = async () => (this.#lease as Lease).append(this.#unwritten.splice(0), this.#changedSummary())
      this.position = await bounded(append(), this.scope)
    })
    return this.#written
  }

  /** Writes what was recorded, unless another write comes soon. Call it before user code that may be slow. */
  flushSoon(): void {
    if (!this.#lease || this.#writeScheduled || !this.#unwritten.length) return
    this.#flushTimer ??= setTimeout(() => this.flush()?.catch(() => {}), FLUSH_DELAY_MS)
  }

  #changedSummary(): SessionSummary | undefined {
    const summary = summaryOf(this.log)
    const key = `${summary.state} ${summary.title.length} ${summary.pending.map(({ id }) => id)} ${summary.agent}`
    if (key === this.#storedSummary) return undefined
    this.#storedSummary = key
    return summary
  }

  checkpointIfDue(): void {
    const checkpoint = this.position && this.log.checkpointIfDue(this.position)
    if (checkpoint) this.record(checkpoint)
  }

  /** The messages that no run has taken yet, oldest first. */
  get messages(): InboxMessage[] {
    if (!this.#messages.size) return []
    const { log } = this
    // After a checkpoint the fold may not know that a message was taken. The next holder reads back and finds out.
    return [...this.#messages.values()].filter(({ request: { id } }) => !log.requests.has(id) && log.knowsRequest(id))
  }

  /**
   * Records the state that came with a message, and returns the rest for the run that takes it. `before` is the id of that
   * run if it has not begun, so that a rewind reverts the state with it.
   */
  take({ state = [], calledAt, ...message }: InboxMessage, before?: string): Omit<Steered, 'type'> {
    for (const change of state) this.record({ ...change, before, at: Date.now() })
    return message
  }

  /** The ids of all messages in the inbox. */
  get messageIds(): string[] {
    return [...this.#messages.keys()]
  }

  /** Takes an item from the inbox. A `stale` signal was meant for an earlier holder. */
  receive({ id, type, body }: InboxItem, stale = false): void {
    if (type === 'message') return void this.#messages.set(id, body as unknown as InboxMessage)
    if (typeof body.runId === 'string') this.#interrupts.set(id, [body.runId, ...this.messageIds])
    else this.#lease?.inbox?.remove([id]).catch(() => {})
    if (stale) return
    if (body.signal === 'stop') this.stop(body.task as string | undefined)
    if (body.signal === 'watch') this.#startPublishing()
  }

  /** Shares the reply in progress with other processes. That costs writes, so it waits until one of them asks. */
  #startPublishing(): void {
    this.watched = true
    let published = ''
    let busy = false
    const publish = async (): Promise<void> => {
      const { draft } = this
      const version = `${draft?.attempt} ${draft?.text.length} ${draft?.reasoning.length}`
      if (busy || version === published) return
      busy = true
      try {
        const snapshot = draft ? { ...snapshotOf(draft) } : { attempt: '' }
        await this.flush()
        await this.#lease?.publish?.(snapshot)
        published = version
      } finally {
        busy = false
      }
    }
    const tick = (): void => void publish().catch(() => {})
    if (this.closed || this.#publisher) return
    this.#publisher = setInterval(tick, PUBLISH_EVERY_MS)
    tick()
  }

  /** Writes what is left, and deletes the messages that runs have taken. Returns whether the store has every entry. */
  async settle(): Promise<boolean> {
    this.closed = true
    clearInterval(this.#publisher)
    try {
      await this.flush()
    } catch {
      return false
    }
    if (this.#lease && this.sending.length) await bounded(Promise.allSettled(this.sending), this.scope).catch(() => {})
    // A message that stays behind does no harm: the next holder finds its id in the log.
    await this.removeTakenMessages()?.catch(() => {})
    return true
  }

  /** Keeps a message in the inbox although a run has taken it, so that the session stays `interrupted`. */
  leaveInInbox(id: string): void {
    this.#messages.delete(id)
  }

  /** Deletes a message that no run will take. */
  discardMessage(id: string): void {
    if (this.#messages.delete(id)) this.#lease?.inbox?.remove([id]).catch(() => {})
  }

  /**
   * Deletes the messages that runs have taken, which must be durable. It also deletes the interrupts with nothing left to
   * stop, and those of this work, which has had its turn.
   */
  removeTakenMessages(): Promise<void> | undefined {
    const taken = this.messageIds.filter((id) => this.log?.requests.has(id))
    for (const id of taken) this.#messages.delete(id)
    const mayGoOn = (id: string): boolean => this.#messages.has(id) || id === this.log?.latest?.root.start.runId
    const spent = new Set([...taken, ...this.ownSignals])
    for (const [id, earlier] of this.#interrupts) if (!earlier.some(mayGoOn)) spent.add(id)
    return spent.size && this.#lease?.inbox ? bounded(this.#lease.inbox.remove([...spent]), this.scope) : undefined
  }
}
