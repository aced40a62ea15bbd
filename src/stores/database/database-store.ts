import { randomUUID } from 'node:crypto'
import { summarizeLog } from '../../log/summary.js'
import { AgentError } from '../../protocol/errors.js'
import type {
  InboxItem,
  Lease,
  LogSlice,
  OpenOptions,
  ReadOptions,
  SessionPage,
  SessionQuery,
  SessionSummary,
  Store,
  StoredStatus,
} from '../../protocol/store.js'
import { conversationIdOf } from '../../runtime/internal-ids.js'
import { Mutexes } from '../../support/mutex.js'
import { Scope } from '../../support/scope.js'
import { InboxPoller } from '../shared/inbox-poller.js'
import { digest, leaseLost, pollUntilWon } from '../shared/leases.js'
import { BLANK_SUMMARY, stateOf } from '../shared/session-query.js'
import type { Backend, CheckedPosition, Claim, LogHead, StoredSession } from './backend.js'
import { Heartbeat } from './heartbeat.js'
import { listSessions } from './listing.js'
import { additionOf, endOf, readSlice } from './log-codec.js'

const claimOn = (id: string): Claim => ({ id, key: digest(id), holder: randomUUID() })
const hasCode = (error: unknown, ...codes: string[]): boolean =>
  error instanceof AgentError && codes.includes(error.code)

/** A lease that has been acquired and is being renewed, before its log is read. */
type Held = Pick<Lease, 'signal' | 'inbox' | 'publish' | 'delete' | 'release'>

/** The shared base of the PostgreSQL, SQLite and S3 stores. */
export class DatabaseStore implements Store {
  readonly readsFromCheckpoints = true
  readonly #backend: Backend
  readonly #heartbeat: Heartbeat
  readonly #poller: InboxPoller
  /** Keeps the items that are sent to one session in order, even if one of them has to be retried. */
  readonly #senders = new Mutexes()

  /** @internal */
  constructor(backend: Backend, leaseMs: number) {
    this.#backend = backend
    this.#heartbeat = new Heartbeat(backend, leaseMs)
    this.#poller = new InboxPoller((keys) => backend.inboxes(keys))
  }

  async open(sessionId: string, options: OpenOptions = {}): Promise<Lease> {
    const opening = this.#open(claimOn(sessionId), options)
    if (!options.signal) return opening
    try {
      return await Scope.of(options.signal).race(opening)
    } catch (error) {
      // A request that was already sent may still win the lease.
      opening.then((lease) => lease.release()).catch(() => {})
      throw error
    }
  }

  async read(sessionId: string, options: ReadOptions = {}): Promise<LogSlice> {
    const key = digest(sessionId)
    const head = await this.#backend.session(key)
    if (!head) return { entries: [], continues: false, position: { logId: '', entries: 0, bytes: 0 } }
    try {
      return await readSlice(this.#backend, head, options)
    } catch (error) {
      // A session that is deleted during the read looks damaged.
      if (!hasCode(error, 'store_corrupt') || (await this.#backend.session(key))?.logId === head.logId) throw error
      return this.read(sessionId, options)
    }
  }

  list(): Promise<string[]> {
    return this.#backend.ids()
  }

  async delete(sessionId: string): Promise<void> {
    const { held } = await this.#take({ ...claimOn(sessionId), isForDeletion: true }, {})
    await held.delete().finally(held.release)
  }

  async status(sessionId: string): Promise<StoredStatus | undefined> {
    const session = await this.#backend.session(digest(sessionId))
    if (!session?.entries) return undefined
    const summary = await this.#summaryOf(session)
    const status = { ...summary, state: stateOf(summary.state, session.isHeld, session.hasMessage) }
    return session.isHeld && session.draft ? { ...status, draft: session.draft } : status
  }

  sessions(query?: SessionQuery): Promise<SessionPage> {
    return listSessions(this.#backend, query, (session) => this.#summaryOf(session))
  }

  async send(sessionId: string, item: InboxItem): Promise<void> {
    const unlock = await this.#senders.lock(sessionId)
    await this.#backend.send({ id: sessionId, key: digest(sessionId) }, item).finally(unlock)
    this.#poller.pollNow()
  }

  /** The ids of the conversations whose run or background sub-agent is `interrupted`, oldest first. Call `resume()` on each. */
  async interrupted(): Promise<string[]> {
    const ids: string[] = []
    let cursor: string | undefined
    do {
      const page = await this.sessions({ state: 'interrupted', limit: 1000, cursor })
      for (const { id } of page.sessions) ids.push(conversationIdOf(id) ?? id)
      cursor = page.cursor
    } while (cursor)
    return [...new Set(ids.reverse())]
  }

  async #take(claim: Claim, { signal, onBusy }: OpenOptions): Promise<{ head: LogHead; held: Held }> {
    const backend = this.#backend
    const { head, inbox: waiting } = await pollUntilWon(async () => {
      const taken = await backend.take(claim)
      if (!taken) onBusy?.()
      onBusy = undefined
      return taken
    }, signal)
    const inbox = this.#poller.inbox(claim.key, waiting, (ids) => backend.removeItems(claim, ids))
    const held: Held = {
      signal: this.#heartbeat.add(claim),
      inbox,
      publish: (draft) => backend.publish(claim, draft),
      delete: async () => {
        this.#heartbeat.remove(claim)
        if (!(await backend.delete(claim))) throw leaseLost()
      },
      release: async () => {
        this.#heartbeat.remove(claim)
        inbox.close()
        // A lease that cannot be released expires.
        await backend.release(claim).catch(() => {})
      },
    }
    return { head, held }
  }

  async #open(claim: Claim, options: OpenOptions): Promise<Lease> {
    const { head, held } = await this.#take(claim, options)
    try {
      const log = await readSlice(this.#backend, head, options)
      return { ...log, ...held, append: this.#appender(claim, endOf(head)) }
    } catch (error) {
      await held.release()
      throw error
    }
  }

  #appender(claim: Claim, start: CheckedPosition): Lease['append'] {
    let position = start
    /** After a failed append the end of the log is unknown, so no further append is allowed. */
    let failure: unknown
    return async (entries, summary) => {
      if (failure) throw failure
      if (entries.length === 0 && !summary) return position
      const addition = additionOf(position, entries, summary)
      try {
        if (!(await this.#backend.append(claim, addition))) throw leaseLost()
      } catch (error) {
        failure = error
        throw error
      }
      position = addition.end
      return position
    }
  }

  /** A session has no summary if it was last written by version 0.1.0, or through a wrapper that drops summaries. */
  async #summaryOf(session: StoredSession): Promise<SessionSummary> {
    if (session.summary) return session.summary
    try {
      const summary = summarizeLog((await readSlice(this.#backend, session, {})).entries)
      await this.#backend.cacheSummary?.(session, summary).catch(() => {})
      return summary
    } catch (error) {
      // One unreadable log must not hide the other sessions of a page.
      if (hasCode(error, 'store_corrupt', 'store_version')) return { ...BLANK_SUMMARY, state: session.state }
      throw error
    }
  }
}
