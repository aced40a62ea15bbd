import { renameSync, type Stats, statSync } from 'node:fs'
import { type FileHandle, mkdir, open, rm, unlink } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { type ToolContext, ToolError } from '../../index.js'
import { hashOf, type Snapshot, takeSnapshot } from './files.js'
import { fileError, type Location } from './paths.js'

/** The versions of a file before and after a write. It is stored once the temporary file is complete. */
type Intent = { before: string | null; after: string }

const INTENT = 'intent'

/** Why a write that is based on an earlier version is refused. It completes a sentence that starts with the path. */
export const STALE = 'has changed since you last read it, so it was not written. Read it again, then redo the change.'

const notWritten = (): ToolError =>
  ToolError.cancelled('The file was not changed. Make the call again if it is needed.')

/** Each call has its own name for the temporary file, so that `recoverWrite` finds it. */
function temporaryPath({ absolute }: Location, { idempotencyKey }: ToolContext): string {
  return join(dirname(absolute), `.loopwright-${hashOf(idempotencyKey)}.tmp`)
}

const identityOf = (stats?: Stats): string => String([stats?.ino, stats?.size, stats?.mtimeMs, stats?.ctimeMs])

/**
 * Replaces the file in one step, by renaming a complete temporary file over it. It keeps the mode and the owner of
 * `before`, and refuses if the file is no longer `before`. Returns the new version.
 */
export async function writeAtomically(
  location: Location,
  before: Snapshot | undefined,
  bytes: Buffer,
  context: ToolContext,
): Promise<string> {
  const temporary = temporaryPath(location, context)
  const intent: Intent = { before: before?.version ?? null, after: hashOf(bytes) }
  await mkdir(dirname(temporary), { recursive: true })
  const file = await open(temporary, 'wx', before ? 0o600 : 0o666)
  try {
    await fill(file, bytes, before?.stats).finally(() => file.close())
    await context.notes.set(INTENT, intent)
    if (context.signal.aborted) throw notWritten()
    // These two calls are synchronous, to leave another program the least time to write in between.
    const current = statSync(location.absolute, { throwIfNoEntry: false })
    if (identityOf(current) !== identityOf(before?.stats)) throw fileError(location.path, STALE)
    renameSync(temporary, location.absolute)
  } catch (error) {
    await rm(temporary, { force: true })
    throw error
  }
  return intent.after
}

async function fill(file: FileHandle, bytes: Buffer, original: Stats | undefined): Promise<void> {
  await file.writeFile(bytes)
  if (original) {
    // Only a privileged process can give a file to another user.
    await file.chown(original.uid, original.gid).catch(() => file.chown(-1, original.gid).catch(() => {}))
    await file.chmod(original.mode)
  }
  await file.sync()
}

/**
 * Returns the new version if an interrupted write took effect. Otherwise it makes sure that it never will, and throws
 * `cancelled`.
 */
export async function recoverWrite(location: Location, context: ToolContext): Promise<string> {
  const intent = context.notes.get<Intent>(INTENT)
  // Removing the temporary file also stops a process that is only frozen: its rename fails.
  const wasPending = await unlink(temporaryPath(location, context)).then(
    () => true,
    () => false,
  )
  // The temporary file is also gone if a clean-up removed it, but then the file is unchanged.
  if (!intent || wasPending || ((await takeSnapshot(location))?.version ?? null) === intent.before) {
    throw notWritten()
  }
  return intent.after
}
