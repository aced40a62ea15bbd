import { readdir, readFile, realpath, stat } from 'node:fs/promises'
import { isAbsolute, join, relative, resolve, sep } from 'node:path'

const MAX_FILE_BYTES = 1024 * 1024

/** Why a file of a skill cannot be read. The message names no path, so a model may see it. */
export class SkillFileError extends Error {}

/** Hidden files hold keys and version control data far more often than instructions. */
export const isIgnored = (name: string): boolean =>
  name.startsWith('.') || name === 'node_modules' || name === '__pycache__'

function checkInside(dir: string, target: string): void {
  const path = relative(dir, target)
  const parts = path.split(sep)
  if (isAbsolute(path) || parts[0] === '..') throw new SkillFileError("it is outside the skill's folder")
  if (parts.some((part) => part.startsWith('.'))) throw new SkillFileError('it is a hidden file')
}

/** Reads a text file in a skill's folder, which must be a real path. Neither `..` nor a link leads out of it. */
export async function readInside(dir: string, path: string, maxBytes = MAX_FILE_BYTES): Promise<string> {
  const requested = resolve(dir, path.replaceAll('\\', '/'))
  // This is checked first, so that the error does not reveal which files exist outside.
  checkInside(dir, requested)
  const target = await realpath(requested).catch(() => {
    throw new SkillFileError('there is no such file')
  })
  checkInside(dir, target)
  const stats = await stat(target)
  if (!stats.isFile()) throw new SkillFileError(stats.isDirectory() ? 'it is a folder' : 'it is not a regular file')
  if (stats.size > maxBytes) throw new SkillFileError(`it is larger than ${maxBytes / 1024} KB. Split it`)
  const bytes = await readFile(target)
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes).replace(/\r\n?/g, '\n')
  } catch {
    throw new SkillFileError('it is not UTF-8 text. Save it as UTF-8')
  }
}

/** Up to `limit` paths of the files in a skill's folder, the shallowest first. Links to folders are not followed. */
export async function listFiles(dir: string, limit: number): Promise<string[]> {
  const files: string[] = []
  const folders = ['']
  for (const folder of folders) {
    const entries = await readdir(join(dir, folder), { withFileTypes: true }).catch(() => [])
    for (const entry of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
      if (isIgnored(entry.name)) continue
      if (!entry.isDirectory()) files.push(folder + entry.name)
      else if (folders.length < limit) folders.push(`${folder}${entry.name}/`)
    }
    if (files.length >= limit) break
  }
  return files.slice(0, limit)
}
