import { ConversationState } from '../log/conversation-state.js'
import type { Journal } from '../loop/run.js'
import type { LogEntry } from '../protocol/entries.js'
import { AgentError } from '../protocol/errors.js'
import type { Lease, LogPosition, Store } from '../protocol/store.js'
import { memoize } from '../support/memo.js'
import { Mutexes } from '../support/mutex.js'
import { Scope } from '../support/scope.js'
import { messageOf } from '../support/text.js'
import { FoldCache } from './fold-cache.js'
import { type Hold, type InFlight, queueUp, type Thread } from './threads.js'

/** What all agents on one store share in this process. */
const sharedBy = memoize((_store: Store) => ({
  turns: new Mutexes(),
  folds: new FoldCache(),
  inFlight: new Map<string, InFlight>(),
}))

function storeFailure(cause: unknown): never {
  if (cause instanceof AgentError) throw cause
  const message = `The store failed: ${messageOf(cause)}. No further tool was started. Mend it, then call resume().`
  throw new AgentError('store_failed', message, { cause })
}

/** A named session in a store. */
export class StoredThread implements Thread {
  readonly sessionId: string
  readonly inFlight: Map<string, InFlight>
  readonly #store: Store
  readonly #shared: ReturnType<typeof sharedBy>

  constructor(store: Store, sessionId: string) {
    this.sessionId = sessionId
    this.#store = store
    this.#shared = sharedBy(store)
    this.inFlight = this.#shared.inFlight
  }

  async hold(scope: Scope): Promise<Hold> {
    const { sessionId } = this
    const { turns, folds } = this.#shared
    const unlock = await queueUp(turns, sessionId, scope)
    // The fold is out of the cache while in use, and goes back only if the store has all of it.
    const cached = folds.take(sessionId)
    let lease: Lease | undefined
    const letGo = async (): Promise<void> => {
      try {
        await lease?.release()
      } finally {
        unlock()
      }
    }
    try {
      lease = await this.#store.open(sessionId, { after: cached?.position, signal: scope.signal }).catch(storeFailure)
      const state = (cached && lease.continues ? cached.state : new ConversationState()).load(lease.entries)
      if (lease.signal) scope.follow(Scope.of(lease.signal))
      const journal = new LeaseJournal(lease)
      const release = (): Promise<void> => {
        const { position } = journal
        if (position.entries === state.entryCount && position.entries) folds.put(sessionId, { state, position })
        return letGo()
      }
      return { state, journal, repaired: lease.repaired, admit: () => this.#store.admit?.(sessionId), release }
    } catch (error) {
      await letGo().catch(() => {})
      throw error
    }
  }

  async read(): Promise<ConversationState> {
    const { entries } = await this.#store.read(this.sessionId).catch(storeFailure)
    return new ConversationState().load(entries)
  }

  async clear(): Promise<void> {
    const unlock = await queueUp(this.#shared.turns, this.sessionId)
    try {
      const lease = await this.#store.open(this.sessionId, { after: this.#shared.folds.take(this.sessionId)?.position })
      await lease.delete().finally(() => lease.release())
    } catch (cause) {
      storeFailure(cause)
    } finally {
      unlock()
    }
  }
}

/** Writes entries in order. All that gather during one write go out together in the next. */
class LeaseJournal implements Journal {
  position: LogPosition
  readonly #lease: Lease
  #unwritten: LogEntry[] = []
  #written: Promise<void> = Promise.resolve()
  #scheduled = false

  constructor(lease: Lease) {
    this.#lease = lease
    this.position = lease.position
  }

  append(entry: LogEntry): void {
    this.#unwritten.push(entry)
  }

  flush(): Promise<void> {
    if (this.#scheduled || !this.#unwritten.length) return this.#written
    this.#scheduled = true
    this.#written = this.#written
      .then(async () => {
        this.#scheduled = false
        this.position = await this.#lease.append(this.#unwritten.splice(0))
      })
      .catch(storeFailure)
    return this.#written
  }
}
