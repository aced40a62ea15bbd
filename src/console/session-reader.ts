import { SessionLog } from '../log/session-log.js'
import type { RunState } from '../log/tasks.js'
import type { LogEntry } from '../protocol/entries.js'
import type { Message } from '../protocol/messages.js'
import type { LogPosition, Store } from '../protocol/store.js'
import { bounded } from '../runtime/open-session.js'

/** The conversation as it stood when the model was asked for one round. */
export interface RoundContext {
  context: Message[]
  /** The messages of the history that compaction had removed or shortened. */
  leftOut: Message[]
  /** The hashes of the system prompt and the tools. */
  fingerprints: RunState['fingerprints']
}

/** A fold that also remembers what each round's context was. */
export class RememberingLog extends SessionLog {
  readonly #rounds = new Map<string, () => RoundContext>()

  override apply(entry: LogEntry): void {
    if (entry.type === 'modelReplied') {
      const run = entry.task === undefined ? this.latest?.root : (this.treeOf(entry.task)?.task(entry.task) as RunState)
      if (run) this.#remember(run, entry.fingerprints ?? run.fingerprints)
    }
    super.apply(entry)
  }

  /** On the current branch both lists only grow, so their lengths are enough to note. */
  #remember({ start, rounds, transcript }: RunState, fingerprints: RoundContext['fingerprints']): void {
    const { context, history } = transcript
    const [contextLength, historyLength] = [context.length, history.length]
    this.#rounds.set(`${start.runId} ${rounds.length + 1}`, () => {
      const seen = new Set(context.slice(0, contextLength))
      const leftOut = history.slice(0, historyLength).filter((message) => !seen.has(message))
      return { context: context.slice(0, contextLength), leftOut, fingerprints }
    })
  }

  contextOf(runId: string, round: number): RoundContext | undefined {
    return this.#rounds.get(`${runId} ${round}`)?.()
  }
}

/** Follows one stored session, reading only what is new each time. */
export class SessionReader {
  #latest: Promise<{ log: RememberingLog; position: LogPosition } | undefined> = Promise.resolve(undefined)

  constructor(
    readonly store: Store,
    readonly id: string,
  ) {}

  async read(): Promise<RememberingLog> {
    const reading = this.#latest.then(async (known) => {
      const { entries, continues, position } = await bounded(this.store.read(this.id, { after: known?.position }))
      return { log: (known && continues ? known.log : new RememberingLog()).load(entries), position }
    })
    this.#latest = reading.catch(() => undefined)
    return (await reading).log
  }
}
