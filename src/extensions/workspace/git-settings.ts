import { randomUUID } from 'node:crypto'
import { lstatSync, readdirSync, readFileSync, readlinkSync, renameSync } from 'node:fs'
import { join } from 'node:path'

/** The entries of a git folder that name programs for git to run, or another folder to take those from. */
export const GIT_SETTINGS = ['config', 'config.worktree', 'commondir', 'hooks']

const MAX_SETTINGS_BYTES = 100_000

/** What `git init`, `git clone` and setting an author write. None of these keys, in these sections, names a program. */
const PLAIN_SECTION = /^\[(core|user|extensions|(remote|branch) "[\w./-]+")\]$/
const PLAIN_KEYS = [
  ...['repositoryformatversion', 'filemode', 'bare', 'logallrefupdates', 'ignorecase', 'symlinks', 'autocrlf'],
  ...['objectformat', 'refstorage', 'name', 'email', 'url', 'fetch', 'remote', 'merge'],
]

function isPlainLine(line: string): boolean {
  const [key = ''] = line.split('=', 1)
  return !line || PLAIN_SECTION.test(line) || PLAIN_KEYS.includes(key.trim().toLowerCase())
}

/** The target of a symbolic link, `true` for any other entry, and `undefined` if there is none. */
export function entryAt(path: string): string | true | undefined {
  const stats = lstatSync(path, { throwIfNoEntry: false })
  return stats && (stats.isSymbolicLink() ? readlinkSync(path) : true)
}

/** Whether one of `GIT_SETTINGS` is known to make git run nothing. */
export function isHarmless(folder: string, name: string): boolean {
  const path = join(folder, name)
  try {
    const stats = lstatSync(path)
    if (name === 'hooks') return stats.isDirectory() && readdirSync(path).every((hook) => hook.endsWith('.sample'))
    if (!stats.isFile() || stats.size > MAX_SETTINGS_BYTES) return false
    const text = readFileSync(path, 'utf8')
    // `git worktree add` writes this, which leads back to the repository.
    if (name === 'commondir') return text === '../..\n' && /\/\.git\/worktrees\/[^/]+$/.test(folder)
    return text.split('\n').every((line) => isPlainLine(line.trim()))
  } catch {
    return false
  }
}

/** Renames an entry so that git ignores it and nothing is lost. Returns its new path. */
export function disable(path: string): string {
  const disabled = `${path}.disabled-${randomUUID().slice(0, 8)}`
  renameSync(path, disabled)
  return disabled
}
