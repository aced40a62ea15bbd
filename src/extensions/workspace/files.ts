import { createHash } from 'node:crypto'
import { constants, type Stats } from 'node:fs'
import { open } from 'node:fs/promises'
import type { ToolContext } from '../../index.js'
import { explainFileError, fileError, type Location } from './paths.js'

/** A file's content at one moment. */
export interface Snapshot {
  bytes: Buffer
  stats: Stats
  /** A hash of the bytes. */
  version: string
}

/** The size of the largest file that can be read or written. */
export const MAX_FILE_BYTES = 32 * 1024 * 1024

/** How long a run that is stopped waits for a write or a command to end, so that the outcome is known. */
export const STOP_GRACE_MS = 5_000

/** A short hash that is safe in a file name. */
export const hashOf = (data: Buffer | string): string => createHash('sha256').update(data).digest('hex').slice(0, 24)

/** Reads a whole file, or returns `undefined` if there is none. */
export async function takeSnapshot({ absolute, path }: Location): Promise<Snapshot | undefined> {
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  const file = await open(absolute, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK).catch((error) => {
    if (error.code !== 'ENOENT') throw error
  })
  if (!file) return undefined
  try {
    const stats = await file.stat()
    if (stats.isDirectory()) throw fileError(path, 'is a folder. Use find_files to list its files.')
    if (!stats.isFile()) throw fileError(path, 'is not a regular file.')
    if (stats.size > MAX_FILE_BYTES) throw fileError(path, 'is larger than 32 MB. Use search_files or shell for it.')
    const bytes = await file.readFile()
    return { bytes, stats, version: hashOf(bytes) }
  } finally {
    await file.close()
  }
}

/** The last operation on each file. It is shared by all workspaces, since their roots may overlap. */
const queues = new Map<string, Promise<unknown>>()

/** Runs an operation on a file once all earlier ones have finished, and explains file system errors to the model. */
export async function inOrder<Value>({ absolute, path }: Location, operation: () => Promise<Value>): Promise<Value> {
  const result = (queues.get(absolute) ?? Promise.resolve()).then(operation, operation)
  queues.set(absolute, result)
  try {
    return await result
  } catch (error) {
    throw explainFileError(path, error)
  } finally {
    if (queues.get(absolute) === result) queues.delete(absolute)
  }
}

const versionKey = ({ absolute }: Location): string => `workspace:version:${absolute}`

/** The version of a file that this conversation last read or wrote. */
export function knownVersion({ state }: ToolContext, location: Location): string | undefined {
  return state.get<string>(versionKey(location))
}

/** Records that this conversation has seen this version of a file. */
export function rememberVersion(context: ToolContext, location: Location, version: string): void {
  if (knownVersion(context, location) !== version) context.state.set(versionKey(location), version)
}
