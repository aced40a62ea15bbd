import pRetry from 'p-retry'
import { AgentError } from '../../protocol/errors.js'
import { isNetworkFailure } from '../../support/failures.js'
import { isRecord } from '../../support/objects.js'
import { Scope } from '../../support/scope.js'
import { messageOf } from '../../support/text.js'
import { ignoreIdleErrors, type PostgresPool, reserveIfFull } from './pools.js'
import { postgresSchema, SCHEMA_VERSION } from './schema.js'
import { type Statements, statementsFor } from './statements.js'

/** By default `pg` waits indefinitely for a silent server, or for a free connection in the pool. */
export const SILENCE_MS = 30_000
const UNDEFINED_TABLE = '42P01'
const TOO_MANY_CONNECTIONS = '53300'
/** Lost connections, shutdowns, a server that is starting or has no slot, conflicts, and a socket file that is gone. */
const TRANSIENT_CODE = /^(08...|57P0[123]|53300|40001|40P01|ENOENT)$/

const codeOf = (error: unknown): string => (isRecord(error) && typeof error.code === 'string' ? error.code : '')
const isTransient = (error: unknown): boolean => TRANSIENT_CODE.test(codeOf(error)) || isNetworkFailure(error)

/** Whether a failure of the store came from the connection or the server, and not from what was sent. */
export const isOutage = (error: unknown): boolean =>
  error instanceof AgentError && (error.code !== 'store_failed' || isTransient(error.cause))

/** The statements on which a lease depends. None of them waits for a lock. */
const URGENT: readonly string[] = ['commit', 'renew', 'inboxes'] satisfies (keyof Statements)[]

function failure(error: unknown): AgentError {
  if (error instanceof AgentError) return error
  const fix = isTransient(error)
    ? "Check the pool's address, that the server is up, and that the pool has a free connection."
    : "Check the pool's settings, the role's privileges and the server's log."
  const message = `PostgresStore: the database failed (${[messageOf(error), codeOf(error)].filter(Boolean).join(', code ')}). ${fix}`
  return new AgentError('store_failed', message, { cause: error })
}

async function query<Row>(pool: PostgresPool, text: string, values?: unknown[]): Promise<Row[]> {
  const wait = new Scope()
  wait.stopAfter(SILENCE_MS, () => new DOMException(`no answer in ${SILENCE_MS / 1000} seconds`, 'TimeoutError'))
  try {
    return (await wait.race(pool.query(text, values))).rows as Row[]
  } finally {
    wait.close()
  }
}

/** Runs the store's statements, once its tables exist. */
export class Database {
  readonly #pool: PostgresPool
  readonly #tablePrefix: string
  readonly #leaseMs: number
  readonly #migrate: boolean
  readonly #statements: Statements
  #ready: Promise<void> | undefined

  constructor(pool: PostgresPool, tablePrefix: string, leaseMs: number, migrate: boolean) {
    this.#pool = ignoreIdleErrors(pool)
    this.#tablePrefix = tablePrefix
    this.#leaseMs = leaseMs
    this.#migrate = migrate
    this.#statements = statementsFor(tablePrefix, leaseMs)
  }

  /** Runs a statement once. */
  async attempt<Row>(name: keyof Statements, values: unknown[]): Promise<Row[]> {
    return this.#send<Row>(name, values).catch((error) => Promise.reject(failure(error)))
  }

  /** Runs a statement that is safe to repeat, and retries through an outage for as long as a lease lasts. */
  async run<Row>(name: keyof Statements, values: unknown[] = []): Promise<Row[]> {
    this.#ready ??= this.#prepare().catch((error) => {
      this.#ready = undefined
      throw failure(error)
    })
    await this.#ready
    const send = (): Promise<Row[]> => this.#send(name, values)
    try {
      return await send().catch((error) => {
        if (!isTransient(error)) throw error
        return pRetry(send, {
          retries: Infinity,
          maxRetryTime: this.#leaseMs,
          minTimeout: 25,
          maxTimeout: 500,
          randomize: true,
          shouldRetry: ({ error }) => isTransient(error),
        })
      })
    } catch (error) {
      throw failure(error)
    }
  }

  async #send<Row>(name: keyof Statements, values: unknown[] = []): Promise<Row[]> {
    const text = this.#statements[name]
    const reserve = URGENT.includes(name) ? reserveIfFull(this.#pool) : undefined
    if (!reserve) return query(this.#pool, text, values)
    return query<Row>(reserve, text, values).catch((error) => {
      if (codeOf(error) !== TOO_MANY_CONNECTIONS) throw error
      return query(this.#pool, text, values)
    })
  }

  async #version(): Promise<number> {
    try {
      return Number((await this.#send<{ version: number }>('version'))[0]?.version)
    } catch (error) {
      if (codeOf(error) === UNDEFINED_TABLE) return 0
      throw error
    }
  }

  async #prepare(): Promise<void> {
    const version = await this.#version()
    const tables = `PostgresStore: the tables ${this.#tablePrefix}_*`
    if (version > SCHEMA_VERSION) {
      const problem = `have version ${version}, and this release knows up to ${SCHEMA_VERSION}`
      throw new AgentError('store_version', `${tables} ${problem}. Nothing was changed. Upgrade loopwright.`)
    }
    if (version === SCHEMA_VERSION) return
    const problem = version ? `have version ${version}, and this release needs ${SCHEMA_VERSION}` : 'do not exist'
    const fix = `Run the SQL from postgresSchema() as ${version ? 'their owner' : 'a role that can create them'}`
    if (!this.#migrate) {
      throw new AgentError(
        'invalid_config',
        `${tables} ${problem}. Nothing was changed. ${fix}, or leave "migrate" on.`,
      )
    }
    await query(this.#pool, postgresSchema({ tablePrefix: this.#tablePrefix })).catch(async (error) => {
      // Of replicas that start together, one may fail because another has just done the work.
      if ((await this.#version()) === SCHEMA_VERSION) return
      const message = `${tables} ${problem}, and the migration failed (${messageOf(error)}). ${fix}.`
      throw new AgentError('store_failed', message, { cause: error })
    })
  }
}
