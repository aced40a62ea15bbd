export type { PostgresPool } from '../stores/postgres/pools.js'
export { PostgresStore, type PostgresStoreOptions } from '../stores/postgres/postgres-store.js'
export { postgresSchema } from '../stores/postgres/schema.js'
