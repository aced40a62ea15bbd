import { existsSync, realpathSync } from 'node:fs'
import { homedir } from 'node:os'
import { resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { AgentError } from '../protocol/errors.js'
import { withMethods } from '../protocol/options.js'
import type { Store } from '../protocol/store.js'
import { isInMemory } from '../stores/shared/in-memory.js'
import { misuse } from './command.js'
import { exportsOf } from './setup-commands.js'

/** A store that was named on the command line. */
export interface NamedStore {
  store: Store
  /** Equal for two addresses of the same store, where that can be told. It may hold a password: never print it. */
  identity: unknown
  /** Text that must not be printed. */
  secrets: string[]
  /** Leaves the store's file whole by itself, so that it can be moved. */
  close?(): void
}

/** What messages call the store: `copy` has a source and a destination, and other commands only read a store. */
type Role = 'source' | 'destination' | 'store'

const FORMS =
  'Use file:<folder>, sqlite:<file>, postgres://<connection>, s3://<bucket>/<prefix>, the path of a module that ' +
  'exports a store or an agent, or env:<NAME> for a variable that holds one of these.'

const isStore = withMethods('a store', 'open', 'read', 'list').test

const missing = (name: string) => (cause: unknown) => {
  throw new AgentError('missing_dependency', `This store needs a package: npm install ${name}`, { cause })
}

async function postgresAt(address: string, role: Role): Promise<NamedStore> {
  if (!URL.canParse(address))
    throw misuse(`The ${role} is not a valid URL. Percent-encode any special characters in it.`)
  const url = new URL(address)
  const tablePrefix = url.searchParams.get('tablePrefix') ?? undefined
  url.searchParams.delete('tablePrefix')
  const { default: pg } = await import('pg').catch(missing('pg'))
  const { PostgresStore } = await import('../entries/postgres.js')
  // Looking at a database must not upgrade it under the processes that use it.
  const migrate = role !== 'store'
  const store = new PostgresStore({ pool: new pg.Pool({ connectionString: url.href }), tablePrefix, migrate })
  const identity = address.replace(/^postgresql:/, 'postgres:')
  return { store, identity, secrets: [url.password, url.searchParams.get('password') ?? ''] }
}

async function s3At(address: string, role: Role): Promise<NamedStore> {
  const [bucket = '', ...folders] = address.slice('s3://'.length).split('/')
  if (!/^[\w.-]+$/.test(bucket)) {
    throw misuse(`The ${role} must be s3://<bucket>/<prefix>. Credentials come from the usual AWS settings.`)
  }
  const { S3Client } = await import('@aws-sdk/client-s3').catch(missing('@aws-sdk/client-s3'))
  const { S3Store } = await import('../entries/s3.js')
  const store = new S3Store({ client: new S3Client(), bucket, prefix: folders.join('/') || undefined })
  return { store, identity: address.replace(/\/$/, ''), secrets: [] }
}

async function storeInModule(path: string, role: Role): Promise<NamedStore> {
  const values = (await exportsOf(path)).map((value) => (value as { store?: unknown }).store ?? value)
  const stores = new Set(values.filter(isStore) as Store[])
  const [store] = stores
  if (!store || stores.size > 1)
    throw misuse(`${path} exports ${stores.size} stores. Export one, or an agent that has one.`)
  if (role === 'destination' && isInMemory(store)) {
    throw misuse(`The store of ${path} is in memory, so the copy would be lost at exit. Give its agent a "store".`)
  }
  return { store, identity: store, secrets: [] }
}

/** A shell expands `~` only at the start of a word, so after `file:` it arrives as it was typed. */
const pathAt = (place: string): string =>
  place.startsWith('///')
    ? fileURLToPath(`file:${place}`)
    : place.replace(/^\/\//, '').replace(/^~(?=$|\/)/, () => homedir())

/** Whether an argument that may also be a path names a store. */
export const isStoreAddress = (given: string): boolean =>
  /^(file|sqlite|postgres|postgresql|s3|env):/.test(given) && !existsSync(given)

/** The text without the passwords of these stores. */
export const redact = (text: string, ...stores: NamedStore[]): string =>
  stores
    .flatMap(({ secrets }) => secrets)
    .reduce((rest, secret) => (secret ? rest.replaceAll(secret, '[hidden]') : rest), text)

/** Opens the store at an address. No error quotes an address that may hold a password. */
export async function storeAt(given: string, role: Role): Promise<NamedStore> {
  const address = given.startsWith('env:') ? process.env[given.slice('env:'.length)] : given
  if (!address) throw misuse(`The ${role} is empty, or names an environment variable that is not set.`)
  if (/^postgres(ql)?:\/\//.test(address)) return postgresAt(address, role)
  if (address.startsWith('s3://')) return s3At(address, role)

  const [, kind, place = ''] = /^(file|sqlite):(.+)$/s.exec(address) ?? []
  if (kind) {
    const path = resolve(pathAt(place))
    if (role !== 'destination' && !existsSync(path)) throw misuse(`The ${role} ${path} does not exist.`)
    const named = { identity: `${kind}:${existsSync(path) ? realpathSync(path) : path}`, secrets: [] }
    if (kind === 'file') return { ...named, store: new (await import('../entries/file.js')).FileStore({ dir: path }) }
    const store = new (await import('../entries/sqlite.js')).SqliteStore({ path })
    return { ...named, store, close: () => store.close() }
  }
  if (/\.[cm]?[jt]s$/.test(address) && existsSync(address)) return storeInModule(address, role)
  throw misuse(`The ${role} names no store. ${FORMS}`)
}
