// Calls that only touch the kernel's caches are synchronous: a trip through Node's thread pool costs several times
// as much as such a call. Syncs and large reads, which wait for the disk, are asynchronous.
import { closeSync, fdatasync, fsync, openSync, read, readSync, rmSync, utimesSync, writeSync } from 'node:fs'
import { setImmediate } from 'node:timers/promises'
import { promisify } from 'node:util'
import { AgentError } from '../../protocol/errors.js'
import { messageOf } from '../../support/text.js'

const LARGEST_BLOCKING_READ = 256 * 1024

export const IS_WINDOWS = process.platform === 'win32'
export const PRIVATE_FILE = 0o600
export const PRIVATE_FOLDER = { recursive: true, mode: 0o700 } as const

const syncContents = promisify(fdatasync)
const syncAll = promisify(fsync)
const readAsync = promisify(read)

export const codeOf = (error: unknown): string => (error as NodeJS.ErrnoException).code ?? ''

/** Returns the result of `action`, or `undefined` if it fails with one of these error codes. */
export function unless<Value>(codes: string[], action: () => Value): Value | undefined {
  try {
    return action()
  } catch (error) {
    if (!codes.includes(codeOf(error))) throw error
    return undefined
  }
}

/** Returns the result of `action`, or `undefined` if a path that it uses does not exist. */
export const ifExists = <Value>(action: () => Value): Value | undefined => unless(['ENOENT'], action)

/** Whether `action` succeeded. It is false only if a path that it uses does not exist. */
export const found = (action: () => unknown): boolean => ifExists(() => [action()]) !== undefined

export const touch = (path: string, seconds = Date.now() / 1000): void => utimesSync(path, seconds, seconds)

export const removeTree = (path: string): void => rmSync(path, { recursive: true, force: true })

/** Turns a failure of the file system into `store_failed`. */
export function fileFailure(error: unknown, path: string): AgentError {
  if (error instanceof AgentError) return error
  const fix = /^(ENOSPC|EDQUOT|EFBIG)$/.test(codeOf(error))
    ? 'The disk or a quota is full: free some space, then resume the session.'
    : 'Check the path, and that this process has permission to use it.'
  return new AgentError('store_failed', `Cannot use ${path} (${messageOf(error)}). ${fix}`, { cause: error })
}

/** Opens a file for the duration of `use`. Returns `undefined` if there is no such file. */
export async function withFile<Value>(path: string, use: (fd: number) => Promise<Value>): Promise<Value | undefined> {
  const fd = ifExists(() => openSync(path, 'r'))
  if (fd === undefined) return undefined
  try {
    return await use(fd)
  } finally {
    closeSync(fd)
  }
}

/** The bytes from `start` up to `end`, or up to the end of the file if that comes first. */
export async function readRange(fd: number, start: number, end: number): Promise<Buffer> {
  const buffer = Buffer.allocUnsafe(end - start)
  let filled = 0
  while (filled < buffer.length) {
    const length = Math.min(buffer.length - filled, 2 ** 30)
    const count =
      length <= LARGEST_BLOCKING_READ
        ? readSync(fd, buffer, filled, length, start + filled)
        : (await readAsync(fd, buffer, filled, length, start + filled)).bytesRead
    if (count === 0) break
    filled += count
  }
  return buffer.subarray(0, filled)
}

export function writeAll(fd: number, bytes: Buffer): void {
  for (let written = 0; written < bytes.length; ) written += writeSync(fd, bytes, written)
}

let syncsPending = 0
let nextSyncs: Promise<void> | undefined

/**
 * Makes a file's contents survive a power cut. While other syncs are pending, it waits for the end of this turn of the
 * event loop. Syncs that start together wake the thread pool once, and can share the file system's journal commits.
 */
export async function syncData(fd: number): Promise<void> {
  try {
    if (syncsPending++ > 0) {
      nextSyncs ??= setImmediate().then(() => {
        nextSyncs = undefined
      })
      await nextSyncs
    }
    await syncContents(fd)
  } finally {
    syncsPending--
  }
}

/** For each folder being synced: the running sync, and the next one, which all later callers share. */
const folderSyncs = new Map<string, { running: Promise<unknown>; next?: Promise<void> }>()

/** Makes the names in a folder survive a power cut. Windows and some file systems have no such call. */
export async function syncFolder(path: string): Promise<void> {
  if (IS_WINDOWS) return
  const busy = folderSyncs.get(path)
  if (busy) {
    const again = (): Promise<void> => syncFolder(path)
    busy.next ??= busy.running.then(again, again)
    return busy.next
  }
  const running = withFile(path, syncAll).finally(() => folderSyncs.delete(path))
  folderSyncs.set(path, { running })
  await running.catch((error) => {
    if (!['EINVAL', 'ENOTSUP'].includes(codeOf(error))) throw error
  })
}

let lastTick = 0

/** The time in epoch microseconds. It is unique within a process. */
export function uniqueNow(): number {
  lastTick = Math.max(lastTick + 1, Date.now() * 1000)
  return lastTick
}
