import type { Pool, PoolConfig } from 'pg'
import { memoize } from '../../support/memo.js'

/** The part of `pg.Pool` that the store uses. */
export interface PostgresPool {
  /** Runs one statement. */
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[] }>
  /** Subscribes to the pool's errors. */
  on?(event: 'error', listener: (error: Error) => void): unknown
}

/** With no listener, an idle connection that the server closes ends the process. The pool replaces it by itself. */
export const ignoreIdleErrors = memoize((pool: PostgresPool): PostgresPool => {
  pool.on?.('error', () => {})
  return pool
})

/** A small pool with the same settings as the application's. It closes idle connections, so nobody has to end it. */
const reserveFor = memoize((pool: Pool): PostgresPool => {
  const SamePool = pool.constructor as new (config: PoolConfig) => Pool
  // The password is not enumerable.
  const { password } = pool.options
  const reserve = new SamePool({
    ...pool.options,
    password,
    min: 0,
    max: 2,
    idleTimeoutMillis: 1000,
    allowExitOnIdle: true,
  })
  // Applications set up each connection in these, for example with a search_path or a role.
  reserve.on('connect', (client) => {
    for (const listener of pool.listeners('connect')) listener.call(pool, client)
  })
  return ignoreIdleErrors(reserve)
})

/**
 * The reserve pool if the application's has no free connection, as when tools are using them all. A lease holder that
 * waited for one would lose its lease. An object that only has `query` is never known to be full.
 */
export function reserveIfFull(given: PostgresPool): PostgresPool | undefined {
  const pool = given as Pool
  const isFull = pool.totalCount - pool.idleCount + pool.waitingCount >= pool.options?.max
  return isFull && !pool.ending ? reserveFor(pool) : undefined
}
