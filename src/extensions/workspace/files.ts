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

/** Which version of a file each agent of a conversation has seen. The conversation's own agent is `main`. */
type Versions = Record<string, string>

const MAX_SUB_AGENTS_KEPT = 16

const versionsKey = ({ absolute }: Location): string => `workspace:versions:${absolute}`

/** A sub-agent shares the conversation's state but not its messages, so it has seen only what it read itself. */
const readerOf = ({ runId, parentRunId }: ToolContext): string => (parentRunId ? runId : 'main')

/** The version of a file that the calling agent last read or wrote. */
export function knownVersion(context: ToolContext, location: Location): string | undefined {
  return context.state.get<Versions>(versionsKey(location))?.[readerOf(context)]
}

/** Records that the calling agent has seen this version of a file. */
export function rememberVersion(context: ToolContext, location: Location, version: string): void {
  const key = versionsKey(location)
  const { main, ...others }: Versions = { ...context.state.get<Versions>(key), [readerOf(context)]: version }
  context.state.set(key, { main, ...Object.fromEntries(Object.entries(others).slice(-MAX_SUB_AGENTS_KEPT)) })
}
