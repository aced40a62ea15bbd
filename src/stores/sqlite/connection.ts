import { isUtf8 } from 'node:buffer'
import { closeSync, mkdirSync, openSync, statSync } from 'node:fs'
import { dirname } from 'node:path'
import type Libsql from 'libsql'
import { AgentError } from '../../protocol/errors.js'
import { isRecord } from '../../support/objects.js'
import { messageOf } from '../../support/text.js'
import { pollUntilWon } from '../shared/leases.js'
import { SCHEMA, SCHEMA_VERSION, versionOf } from './schema.js'

/** Commits are synced to disk (`fullfsync` is for macOS), and deleted text is overwritten. */
const SETTINGS = `
pragma journal_mode = wal;
pragma synchronous = full;
pragma fullfsync = on;
pragma foreign_keys = on;
pragma secure_delete = on;`

/** How long to wait for another process to finish its transaction. */
const BUSY_MS = 30_000
/** Longer than any pause between two tries for the lock. */
const RETRY_GAP_MS = 1000

/** Selects a text column for `all`. The driver aborts the process on text that is not UTF-8, so it must get bytes. */
export const textColumn = (name: string): string => `cast(${name} as blob) as ${name}`

/** Damaged text becomes a single U+FFFD, which is not valid JSON and so cannot pass for what was stored. */
const decode = (bytes: ArrayBuffer): string => (isUtf8(bytes) ? Buffer.from(bytes).toString() : '\ufffd')

const isBusy = (error: unknown): boolean => isRecord(error) && String(error.code).startsWith('SQLITE_BUSY')

/** Whether a failure of the store was a wait for the file's lock that ran out. */
export const isLockTimeout = (error: unknown): boolean => error instanceof AgentError && isBusy(error.cause)

async function loadDriver(): Promise<typeof Libsql> {
  try {
    const driver = await import('libsql')
    // In the CommonJS build this is a `require`, which returns the class itself.
    return driver.default ?? driver
  } catch (cause) {
    const message = `SqliteStore could not load its driver (${messageOf(cause)}). Run: npm install libsql`
    throw new AgentError('missing_dependency', message, { cause })
  }
}

/** One connection to the file, opened on first use. Its transactions are synchronous, so they never interleave. */
export class Connection {
  readonly #path: string
  readonly #statements = new Map<string, Libsql.Statement<unknown[]>>()
  #database: Libsql.Database | undefined
  /** The inode of the open file. */
  #inode: number | undefined
  #isSynced = true
  /** When the file was first and last found locked. Writes that queue behind each other share one wait. */
  #locked: { since: number; until: number } | undefined

  constructor(path: string) {
    this.#path = path
  }

  /**
   * Runs a query and returns its rows. Call this and `run` only within `use` or `transaction`. It also serves for single
   * rows, because the driver's `get` ignores its arguments if the statement was last used with `all`.
   */
  all<Row>(sql: string, ...values: unknown[]): Row[] {
    const rows = this.#prepared(sql).all(values) as Record<string, unknown>[]
    for (const row of rows) {
      for (const name in row)
        if (typeof row[name] === 'object' && row[name]) row[name] = decode(row[name] as ArrayBuffer)
    }
    return rows as Row[]
  }

  /** Runs a statement that returns no rows. */
  run(sql: string, ...values: unknown[]): Libsql.RunResult {
    return this.#prepared(sql).run(values)
  }

  /** Runs `work`, and retries while another process has the lock. The waits do not block the event loop. */
  async use<Value>(work: () => Value): Promise<Value> {
    const deadline = performance.now() + BUSY_MS
    const [value] = await pollUntilWon(async (): Promise<[Value] | undefined> => {
      try {
        if (!this.#database) this.#open(await loadDriver())
        return [work()]
      } catch (error) {
        if (isBusy(error) && performance.now() < Math.min(deadline, this.#lockedSince() + BUSY_MS)) return undefined
        throw this.#failure(error)
      }
    })
    return value
  }

  /** Runs `work` in a write transaction. Unless it is `synced`, a power cut may undo it until the next one that is. */
  transaction<Value>(work: () => Value, { synced }: { synced: boolean }): Promise<Value> {
    return this.use(() => {
      const database = this.#database as Libsql.Database
      // SQLite would go on writing to the file that it has open, which nobody could open again.
      if (this.#inodeAtPath() !== this.#inode) {
        const fix = 'Restart the process, or call close(), to use the file that is there now.'
        throw new AgentError('store_failed', `SqliteStore: ${this.#path} was deleted or replaced while in use. ${fix}`)
      }
      if (synced !== this.#isSynced) database.exec(`pragma synchronous = ${synced ? 'full' : 'normal'}`)
      this.#isSynced = synced
      const value = inTransaction(database, work)
      this.#locked = undefined
      return value
    })
  }

  /** Empties the write-ahead log, which keeps old copies of pages. It cannot while another process is using the file. */
  async truncateLog(): Promise<void> {
    const signal = AbortSignal.timeout(1000)
    await pollUntilWon(() => this.use(() => this.#checkpoint()), signal).catch(() => {})
  }

  /** The driver keeps the file open until its statements are garbage collected, so the log is not left to it. */
  close(): void {
    const database = this.#database
    if (!database) return
    try {
      if (this.#inodeAtPath() !== this.#inode) return
      this.#checkpoint()
      // This drops the log's index, which would describe the old file if a backup were put in its place.
      database.exec('pragma journal_mode = delete; pragma journal_mode = wal')
    } catch (error) {
      if (!isBusy(error)) throw this.#failure(error)
    } finally {
      this.#statements.clear()
      this.#database = undefined
      database.close()
    }
  }

  /** Moves the write-ahead log into the file, and returns whether that emptied it. */
  #checkpoint(): boolean {
    return !this.all<{ busy: number }>('pragma wal_checkpoint(truncate)')[0]?.busy
  }

  #inodeAtPath(): number | undefined {
    return statSync(this.#path, { throwIfNoEntry: false })?.ino
  }

  #lockedSince(): number {
    const now = performance.now()
    const since = this.#locked && now - this.#locked.until < RETRY_GAP_MS ? this.#locked.since : now
    this.#locked = { since, until: now }
    return since
  }

  #prepared(sql: string): Libsql.Statement<unknown[]> {
    let statement = this.#statements.get(sql)
    if (!statement) {
      statement = (this.#database as Libsql.Database).prepare(sql)
      this.#statements.set(sql, statement)
    }
    return statement
  }

  #open(Driver: typeof Libsql): void {
    if (this.#database) return
    mkdirSync(dirname(this.#path), { recursive: true, mode: 0o700 })
    // SQLite would make the file readable by everyone. An existing file is not opened here, because closing any
    // descriptor of it would drop the locks of this process's other connections.
    if (this.#inodeAtPath() === undefined) closeSync(openSync(this.#path, 'a', 0o600))
    const database = new Driver(this.#path, { timeout: 0 })
    try {
      database.exec(SETTINGS)
      if (!versionOf(database)) inTransaction(database, () => versionOf(database) || database.exec(SCHEMA))
      const version = versionOf(database)
      if (version > SCHEMA_VERSION) {
        const problem = `has version ${version}, and this release knows up to ${SCHEMA_VERSION}`
        const message = `SqliteStore: ${this.#path} ${problem}. Nothing was changed. Upgrade loopwright.`
        throw new AgentError('store_version', message)
      }
    } catch (error) {
      database.close()
      throw error
    }
    this.#database = database
    this.#inode = this.#inodeAtPath()
    this.#isSynced = true
  }

  #failure(error: unknown): AgentError {
    if (error instanceof AgentError) return error
    if (isRecord(error) && String(error.code).startsWith('SQLITE_CORRUPT')) {
      const fix = 'Restore it from a backup, or save what is left with the ".recover" command of sqlite3.'
      const message = `SqliteStore: ${this.#path} is damaged (${messageOf(error)}). Nothing was changed. ${fix}`
      return new AgentError('store_corrupt', message, { cause: error })
    }
    const fix = isBusy(error)
      ? `Another process has kept it locked for ${BUSY_MS / 1000} seconds. End that process or its transaction.`
      : 'Check that the path names a SQLite database or a new file, that its folder is writable and that the disk has space.'
    const message = `SqliteStore: cannot use ${this.#path} (${messageOf(error)}). ${fix}`
    return new AgentError('store_failed', message, { cause: error })
  }
}

/** The driver's own `transaction` hides the error when SQLite has already rolled back, as it may on a full disk. */
function inTransaction<Value>(database: Libsql.Database, work: () => Value): Value {
  database.exec('begin immediate')
  try {
    const value = work()
    database.exec('commit')
    return value
  } finally {
    if (database.inTransaction) database.exec('rollback')
  }
}
