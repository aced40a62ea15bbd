import { randomUUID } from 'node:crypto'
import { AgentError } from '../../protocol/errors.js'
import type { JsonObject } from '../../protocol/json.js'
import type { InboxItem, SessionSummary } from '../../protocol/store.js'
import type {
  Addition,
  Backend,
  Claim,
  Indexed,
  LogHead,
  LogStart,
  RecentQuery,
  SessionName,
  Stage,
  StoredSession,
} from '../database/backend.js'
import { Batcher } from '../database/batcher.js'
import {
  END_OF_TIME,
  escapeId,
  type IndexRow,
  indexedOf,
  prefixRange,
  scopeOf,
  unescapeId,
} from '../database/sql-keys.js'
import { pollUntilWon } from '../shared/leases.js'
import { STEP_SEPARATOR, type Step } from './commit-function.js'
import { type Database, isOutage, SILENCE_MS } from './database.js'
import { INDEXED_ID_CHARS } from './schema.js'

type StepAndText = [step: Step, text: string]

interface SessionRow extends Omit<IndexRow, 'stage'> {
  log_id: string
  log_version: number
  entries: number
  bytes: string
  checksum: string
  running: boolean
  paused: boolean
  has_message: boolean
  is_held: boolean
  summary: string | null
  draft: string | null
}

/** A damaged summary is computed again from the log, and a damaged draft is dropped. */
function parseOrDrop<Value>(json: string | null): Value | undefined {
  try {
    return json === null ? undefined : JSON.parse(json)
  } catch {
    return undefined
  }
}

const sessionOf = (row: SessionRow): StoredSession => ({
  id: unescapeId(row.session_id),
  key: row.key,
  logId: row.log_id,
  version: row.log_version,
  entries: row.entries,
  bytes: Number(row.bytes),
  checksum: Number(row.checksum),
  state: row.running ? 'running' : row.paused ? 'paused' : 'idle',
  summary: parseOrDrop(row.summary),
  draft: parseOrDrop(row.draft),
  isHeld: row.is_held,
  hasMessage: row.has_message,
  updatedAt: Number(row.updated),
})

/** Keeps sessions in PostgreSQL's tables. All writes but renewals go through the commit function, in batches. */
export class PostgresBackend implements Backend {
  readonly #database: Database
  readonly #batcher = new Batcher<StepAndText, string>({
    commit: (steps) => this.#commit(steps),
    isOutage,
    concurrency: 3,
  })

  constructor(database: Database) {
    this.#database = database
  }

  async take({ id, key, holder }: Claim): Promise<{ head: LogHead; inbox: InboxItem[] } | undefined> {
    const result = await this.#write({ action: 'take', key, holder, session_id: escapeId(id) })
    if (result === 'refused') return undefined
    const { inbox, ...head } = JSON.parse(result) as Omit<LogHead, 'key'> & { inbox: string[] }
    return { head: { ...head, key }, inbox: inbox.flatMap((item) => parseOrDrop<InboxItem>(item) ?? []) }
  }

  async append({ key, holder }: Claim, addition: Addition): Promise<boolean> {
    const { end, lines, checkpoints, values, summary, likelyState } = addition
    const step: Step = {
      action: 'append',
      key,
      holder,
      before: end.entries - lines.length,
      after: end.entries,
      bytes: end.bytes,
      checksum: end.checksum,
      checkpoints: checkpoints.length > 0 ? checkpoints : undefined,
      has_values: values.size > 0 || undefined,
      summary: JSON.stringify(summary),
      state: summary?.state ?? likelyState,
    }
    const text = lines.concat(Array.from(values, ([name, value]) => name + value)).join('\n')
    return (await this.#write(step, text)) === 'done'
  }

  async renew(claims: Claim[]): Promise<Claim[]> {
    const values = [claims.map(({ key }) => key), claims.map(({ holder }) => holder)]
    const rows = await this.#database.attempt<{ holder: string }>('renew', values)
    const kept = new Set(rows.map(({ holder }) => holder))
    return claims.filter(({ holder }) => !kept.has(holder))
  }

  async publish({ key, holder }: Claim, draft: JsonObject): Promise<void> {
    await this.#write({ action: 'publish', key, holder }, JSON.stringify(draft))
  }

  async removeItems({ key, holder }: Claim, ids: readonly string[]): Promise<void> {
    await this.#write({ action: 'remove', key, holder, ids: ids.map(escapeId) })
  }

  async delete({ key, holder }: Claim): Promise<boolean> {
    // Deleting a long log takes time, so it shares its transaction with no other session.
    return (await this.#write({ action: 'delete', key, holder }, '', Infinity)) === 'done'
  }

  async release({ key, holder }: Claim): Promise<void> {
    await this.#write({ action: 'release', key, holder })
  }

  async send({ id, key }: SessionName, item: InboxItem): Promise<void> {
    const fields = { session_id: escapeId(id), ids: [escapeId(item.id)], type: item.type }
    await this.#write({ action: 'send', key, holder: randomUUID(), ...fields }, JSON.stringify(item))
  }

  async inboxes(keys: string[]): Promise<Map<string, InboxItem[]>> {
    const inboxes = new Map<string, InboxItem[]>()
    for (const row of await this.#database.attempt<{ key: string; item: string }>('inboxes', [keys])) {
      const item = parseOrDrop<InboxItem>(row.item)
      if (!inboxes.has(row.key)) inboxes.set(row.key, [])
      if (item) inboxes.get(row.key)?.push(item)
    }
    return inboxes
  }

  async session(key: string): Promise<StoredSession | undefined> {
    return (await this.sessions([key]))[0]
  }

  async sessions(keys: string[]): Promise<StoredSession[]> {
    return (await this.#database.run<SessionRow>('sessions', [keys])).map(sessionOf)
  }

  async lines(
    { logId, entries }: LogHead,
    { from, checkpoints }: LogStart,
  ): Promise<{ from: number; lines: string[] }> {
    if (checkpoints) {
      const [checkpoint] = await this.#database.run<{ seq: number }>('checkpoint', [logId, entries, checkpoints - 1])
      if (checkpoint) from = checkpoint.seq - 1
    }
    const rows = await this.#database.run<{ entry: string }>('lines', [logId, from, entries])
    return { from, lines: rows.map(({ entry }) => entry) }
  }

  async values({ logId }: LogHead, names: string[]): Promise<Map<string, string>> {
    const rows = await this.#database.run<{ name: string; value: string }>('values', [logId, names])
    return new Map(rows.map(({ name, value }) => [name, value]))
  }

  async cacheSummary({ logId, entries }: LogHead, summary: SessionSummary): Promise<void> {
    await this.#database.attempt('cacheSummary', [logId, entries, JSON.stringify(summary), summary.state])
  }

  async ids(): Promise<string[]> {
    return (await this.#database.run<{ session_id: string }>('ids')).map((row) => unescapeId(row.session_id))
  }

  async recent({ stage, prefix, after = END_OF_TIME, limit }: RecentQuery): Promise<Indexed[]> {
    const values = [stage, after.updatedAt, after.key, limit]
    const scope = scopeOf(prefix)
    const rows = scope
      ? await this.#database.run<IndexRow>('recentInScope', [...values, scope])
      : await this.#database.run<IndexRow>('recent', values)
    return rows.map(indexedOf)
  }

  async withPrefix(prefix: string, limit: number): Promise<Indexed[]> {
    return (await this.#database.run<IndexRow>('withPrefix', [...prefixRange(prefix, INDEXED_ID_CHARS), limit])).map(
      indexedOf,
    )
  }

  async sortWithPrefix(
    { prefix, after = END_OF_TIME, limit }: Omit<RecentQuery, 'stage'>,
    stages: Stage[],
  ): Promise<Indexed[]> {
    const values = [stages, after.updatedAt, after.key, limit, ...prefixRange(prefix, INDEXED_ID_CHARS)]
    return (await this.#database.run<IndexRow>('sortWithPrefix', values)).map(indexedOf)
  }

  /** Commits a step, and tries again while another transaction has the session's row. */
  async #write(step: Step, text = '', bytes = text.length): Promise<string> {
    const deadline = performance.now() + SILENCE_MS
    return pollUntilWon(async () => {
      const result = await this.#batcher.add([step, text], bytes)
      if (result !== 'locked') return result
      if (performance.now() < deadline) return undefined
      const problem = `another transaction has kept the session's row locked for ${SILENCE_MS / 1000} seconds`
      throw new AgentError('store_failed', `PostgresStore: ${problem}. Find it in pg_stat_activity, and end it.`)
    })
  }

  async #commit(batch: StepAndText[]): Promise<string[]> {
    const sorted = batch.toSorted(([a], [b]) => Number(a.key > b.key) - Number(a.key < b.key))
    const values = [JSON.stringify(sorted.map(([step]) => step)), sorted.map(([, text]) => text).join(STEP_SEPARATOR)]
    // Releases are not worth waiting out an outage for, since leases expire.
    const method = batch.every(([{ action }]) => action === 'release') ? 'attempt' : 'run'
    const rows = await this.#database[method]<{ result: string }>('commit', values)
    const results = new Map(sorted.map((step, index) => [step, rows[index]?.result as string]))
    return batch.map((step) => results.get(step) as string)
  }
}
