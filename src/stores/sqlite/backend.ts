import type { InboxItem } from '../../protocol/store.js'
import type {
  Addition,
  Backend,
  Claim,
  Indexed,
  LogStart,
  RecentQuery,
  SessionName,
  Stage,
  StoredSession,
} from '../database/backend.js'
import { Batcher } from '../database/batcher.js'
import {
  blankRecord,
  type Change,
  isUnused,
  parseRecord,
  RecordBackend,
  type SessionRecord,
  sessionOf,
  stageOf,
  type Write,
} from '../database/record-backend.js'
import {
  END_OF_TIME,
  escapeId,
  type IndexRow,
  indexedOf,
  prefixRange,
  scopeOf,
  unescapeId,
} from '../database/sql-keys.js'
import { unlessDamaged } from '../shared/damage.js'
import { type Connection, isLockTimeout, textColumn } from './connection.js'

/** `number` is the session's row, to which its entries refer. */
type Head = StoredSession & { number: number; inbox: InboxItem[] }

/** One change to one session. */
interface Step extends Write {
  session: SessionName & Partial<Claim>
  change: Change
}

interface SessionRow {
  number: number
  key: string
  record: string
}

const SESSIONS = `select number, ${textColumn('key')}, ${textColumn('record')} from loopwright_sessions`
const ANY_OF = '(select value from json_each(?))'
const INDEXED = `select ${['key', 'session_id', 'stage'].map(textColumn)}, updated_at + 0 as updated
  from loopwright_sessions s`
const BY_ID = `${INDEXED} indexed by loopwright_by_id where session_id between ? and ?`
const RECENT = '(updated_at, key) < (?, ?) order by updated_at desc, s.key desc limit ?'

const recordOf = ({ number, record }: SessionRow): SessionRecord =>
  parseRecord(record, `Row ${number} of loopwright_sessions`)

const headOf = (number: number, key: string, record: SessionRecord): Head => ({
  ...sessionOf(key, record),
  number,
  inbox: record.inbox,
})

/** Keeps sessions in SQLite's tables. The writes of all sessions that are waiting share one transaction. */
export class SqliteBackend extends RecordBackend<Head> implements Backend<Head> {
  readonly #db: Connection
  readonly #batcher = new Batcher<Step, Head | undefined>({
    commit: (steps) =>
      this.#db.transaction(() => steps.map((step) => this.#apply(step)), {
        synced: !steps.every(({ isLeaseOnly }) => isLeaseOnly),
      }),
    isOutage: isLockTimeout,
    concurrency: 1,
  })

  constructor(connection: Connection, leaseMs: number) {
    super(leaseMs)
    this.#db = connection
  }

  override async delete(claim: Claim): Promise<boolean> {
    const isDeleted = await super.delete(claim)
    // The blank record that keeps the lease holds the session's id, which must not stay in the file either.
    if (isDeleted) await this.release(claim).then(() => this.#db.truncateLog())
    return isDeleted
  }

  async inboxes(keys: string[]): Promise<Map<string, InboxItem[]>> {
    const heads = await this.#heads(`${SESSIONS} where key in ${ANY_OF} and has_inbox`, keys)
    return new Map(heads.map(({ key, inbox }) => [key, inbox]))
  }

  async session(key: string): Promise<Head | undefined> {
    const [row] = await this.#read<SessionRow>(`${SESSIONS} where key = ?`, key)
    return row && headOf(row.number, key, recordOf(row))
  }

  sessions(keys: string[]): Promise<Head[]> {
    return this.#heads(`${SESSIONS} where key in ${ANY_OF}`, keys)
  }

  async lines({ number, entries }: Head, { from, checkpoints }: LogStart): Promise<{ from: number; lines: string[] }> {
    if (checkpoints) {
      const sql = `select seq from loopwright_entries indexed by loopwright_checkpoints
        where session = ? and seq <= ? and is_checkpoint order by seq desc limit 1 offset ?`
      const [checkpoint] = await this.#read<{ seq: number }>(sql, number, entries, checkpoints - 1)
      if (checkpoint) from = checkpoint.seq - 1
    }
    const sql = `select ${textColumn('entry')} from loopwright_entries
      where session = ? and seq > ? and seq <= ? order by seq`
    return { from, lines: (await this.#read<{ entry: string }>(sql, number, from, entries)).map(({ entry }) => entry) }
  }

  async values({ number }: Head, names: string[]): Promise<Map<string, string>> {
    const sql = `select ${textColumn('name')}, ${textColumn('value')} from loopwright_values
      where session = ? and name in ${ANY_OF}`
    const rows = await this.#read<{ name: string; value: string }>(sql, number, JSON.stringify(names))
    return new Map(rows.map(({ name, value }) => [name, value]))
  }

  async ids(): Promise<string[]> {
    const sql = `select ${textColumn('session_id')} from loopwright_sessions where stage is not null`
    const rows = await this.#read<IndexRow>(sql)
    return rows.map((row) => unescapeId(row.session_id))
  }

  async recent({ stage, prefix, after = END_OF_TIME, limit }: RecentQuery): Promise<Indexed[]> {
    const values = [stage, after.updatedAt, after.key, limit]
    const scope = scopeOf(prefix)
    const rows = scope
      ? await this.#read<IndexRow>(`${INDEXED} where scope = ? and stage = ? and ${RECENT}`, scope, ...values)
      : await this.#read<IndexRow>(`${INDEXED} where stage = ? and ${RECENT}`, ...values)
    return rows.map(indexedOf)
  }

  async withPrefix(prefix: string, limit: number): Promise<Indexed[]> {
    const sql = `${BY_ID} and stage is not null limit ?`
    return (await this.#read<IndexRow>(sql, ...prefixRange(prefix), limit)).map(indexedOf)
  }

  async sortWithPrefix(
    { prefix, after = END_OF_TIME, limit }: Omit<RecentQuery, 'stage'>,
    stages: Stage[],
  ): Promise<Indexed[]> {
    const values = [...prefixRange(prefix), JSON.stringify(stages), after.updatedAt, after.key, limit]
    return (await this.#read<IndexRow>(`${BY_ID} and stage in ${ANY_OF} and ${RECENT}`, ...values)).map(indexedOf)
  }

  protected update(session: Step['session'], change: Change, write?: Write): Promise<Head | undefined> {
    return this.#batcher.add({ session, change, ...write })
  }

  #apply({ session, change, addition }: Step): Head | undefined {
    const { id, key, isForDeletion } = session
    const db = this.#db
    const [row] = db.all<SessionRow>(`${SESSIONS} where key = ?`, key)
    let old = blankRecord(id)
    try {
      if (row) old = recordOf(row)
    } catch (error) {
      if (!isForDeletion) throw error
    }
    const record = change(old)
    if (!record) return undefined

    let number = row?.number ?? 0
    if (row && (isUnused(record) || record.logId !== old.logId)) {
      db.run('delete from loopwright_sessions where number = ?', number)
      number = 0
    }
    if (isUnused(record)) return headOf(0, key, record)
    const stage = stageOf(record)
    const columns = [Number(record.inbox.length > 0), JSON.stringify(record)]
    if (!number) {
      const sql = `insert into loopwright_sessions (key, session_id, scope, updated_at, has_inbox, record)
        values (?, ?, ?, 0, ?, ?)`
      number = Number(db.run(sql, key, escapeId(id), scopeOf(id) ?? null, ...columns).lastInsertRowid)
    } else if (stage === stageOf(old) && record.updatedAt === old.updatedAt) {
      // Naming an indexed column rewrites its index rows, even if its value stays the same.
      db.run('update loopwright_sessions set has_inbox = ?, record = ? where number = ?', ...columns, number)
    } else {
      const sql = 'update loopwright_sessions set stage = ?, updated_at = ?, has_inbox = ?, record = ? where number = ?'
      db.run(sql, stage ?? null, record.updatedAt, ...columns, number)
    }
    if (addition && record.entries > old.entries) this.#insert(number, old.entries, addition)
    return headOf(number, key, record)
  }

  #insert(number: number, before: number, { lines, checkpoints, values }: Addition): void {
    for (const [index, line] of lines.entries()) {
      const seq = before + index + 1
      this.#db.run(
        'insert into loopwright_entries values (?, ?, ?, ?)',
        number,
        seq,
        Number(checkpoints.includes(seq)),
        line,
      )
    }
    for (const [name, value] of values) {
      this.#db.run('insert into loopwright_values values (?, ?, ?) on conflict do nothing', number, name, value)
    }
  }

  async #heads(sql: string, keys: string[]): Promise<Head[]> {
    const rows = await this.#read<SessionRow>(sql, JSON.stringify(keys))
    const heads = await Promise.all(rows.map((row) => unlessDamaged(() => headOf(row.number, row.key, recordOf(row)))))
    return heads.filter((head) => head !== undefined)
  }

  #read<Row>(sql: string, ...values: unknown[]): Promise<Row[]> {
    return this.#db.use(() => this.#db.all<Row>(sql, ...values))
  }
}
