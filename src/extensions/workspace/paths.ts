import { existsSync, lstatSync, readlinkSync, realpathSync } from 'node:fs'
import { basename, delimiter, dirname, isAbsolute, join, relative, resolve, sep } from 'node:path'
import { ToolError } from '../../index.js'

/** A path that is known to be inside the workspace. */
export interface Location {
  /** The absolute path, with every link followed. */
  absolute: string
  /** The path from the root with `/` as its separator, as the model sees it. */
  path: string
}

const MAX_LINKS = 40

const FILE_PROBLEMS: Record<string, string> = {
  ENOENT: 'does not exist. Use find_files to look for it.',
  ENOTDIR: 'has a file where a folder is needed. Use another path.',
  ELOOP: 'is a link that never leads to a file. Use another path.',
  ENAMETOOLONG: 'is too long. Use a shorter path.',
  EACCES: 'is not accessible: permission denied. Tell the user.',
  EPERM: 'is not accessible: permission denied. Tell the user.',
  EROFS: 'is on a read-only file system. Tell the user.',
  ENOSPC: 'was not written because the disk is full. Tell the user.',
  EDQUOT: 'was not written because the disk quota is used up. Tell the user.',
}

/** The error for a file that cannot be used. `problem` completes a sentence that starts with the path. */
export function fileError(path: string, problem: string, cause?: unknown): ToolError {
  return ToolError.invalidInput(`${JSON.stringify(path)} ${problem}`, { cause })
}

/** Turns a file system error into one that tells the model how to continue. Other errors are returned unchanged. */
export function explainFileError(path: string, error: unknown): unknown {
  const problem = FILE_PROBLEMS[(error as NodeJS.ErrnoException).code ?? '']
  return problem ? fileError(path, problem, error) : error
}

/** Whether `path` is `folder` or lies below it. Both must be absolute. Links are not followed. */
export function isInside(folder: string, path: string): boolean {
  const route = relative(folder, path)
  return route !== '..' && !route.startsWith(`..${sep}`) && !isAbsolute(route)
}

/** Finds a program on the `PATH`. A command could put its own in a folder of the workspace there, such as `node_modules/.bin`. */
export function findProgram(name: string, root: string): string | undefined {
  const found = (process.env.PATH ?? '')
    .split(delimiter)
    .filter((folder) => isAbsolute(folder) && existsSync(join(folder, name)))
    .find((folder) => !isInside(root, folder) && !isInside(root, realpathSync(folder)))
  return found && join(found, name)
}

/** Like `realpath`, but the end of the path, or the target of a link in it, need not exist yet. */
export function followLinks(path: string, linksLeft = MAX_LINKS): string {
  try {
    return realpathSync.native(path)
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT' || !linksLeft || dirname(path) === path) throw error
  }
  const folder = followLinks(dirname(path), linksLeft)
  const entry = join(folder, basename(path))
  const isLink = lstatSync(entry, { throwIfNoEntry: false })?.isSymbolicLink()
  return isLink ? followLinks(resolve(folder, readlinkSync(entry)), linksLeft - 1) : entry
}

/**
 * Resolves a path from the model, and throws if it leads outside `root`. It is synchronous so that calls reach a
 * file's queue in the order in which they were made.
 */
export function locate(root: string, path: string): Location {
  if (path.includes('\0')) throw fileError(path, 'contains a NUL character. Remove it.')
  const outside = (): ToolError => fileError(path, 'is outside the workspace. Use a path inside it, from its root.')
  // The model means the home folder, and would get a folder named "~", which is dangerous to remove in a shell.
  if (/^~($|\/)/.test(path)) throw outside()
  const written = resolve(root, path)
  let absolute: string
  try {
    absolute = followLinks(written)
  } catch (error) {
    throw isInside(root, written) ? explainFileError(path, error) : outside()
  }
  if (!isInside(root, absolute)) throw outside()
  return { absolute, path: relative(root, absolute).replaceAll(sep, '/') || '.' }
}
