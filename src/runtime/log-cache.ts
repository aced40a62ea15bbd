import type { SessionLog } from '../log/session-log.js'
import type { LogPosition } from '../protocol/store.js'

const MAX_SESSIONS = 1_024
const MAX_BYTES = 32 * 1024 * 1024
/** These stay however large they are, or a few large sessions would keep evicting each other. */
const LEAST_SESSIONS = 16

/** A session, folded up to a place in its log. */
export interface FoldedLog {
  log: SessionLog
  position: LogPosition
}

/** `outdated` is set once the store is known to have more, which only the session's next writer folds in. */
type Cached = FoldedLog & { bytes: number; outdated?: boolean }

/** Caches the sessions that were used last, so that a turn reads only what is new. */
export class LogCache {
  readonly #sessions = new Map<string, Cached>()
  #bytes = 0

  peek(sessionId: string): Cached | undefined {
    return this.#sessions.get(sessionId)
  }

  take(sessionId: string): FoldedLog | undefined {
    const cached = this.#sessions.get(sessionId)
    this.#sessions.delete(sessionId)
    this.#bytes -= cached?.bytes ?? 0
    return cached
  }

  put(sessionId: string, { log, position }: FoldedLog): void {
    const bytes = Math.abs(position.bytes - log.firstByte) + log.transcript.restoredMediaChars
    this.#sessions.set(sessionId, { log, position, bytes })
    this.#bytes += bytes
    for (const oldest of this.#sessions.keys()) {
      const { size } = this.#sessions
      if (size <= LEAST_SESSIONS || (size <= MAX_SESSIONS && this.#bytes <= MAX_BYTES)) return
      this.take(oldest)
    }
  }
}
