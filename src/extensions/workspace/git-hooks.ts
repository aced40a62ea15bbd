import { execFile } from 'node:child_process'
import { existsSync, readdirSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { findProgram, followLinks, isInside } from './paths.js'

/** Husky's hooks are in `.husky/_`, and run the scripts in this folder. */
export const HUSKY = '.husky'

const PATH_KEYS = '^(core\\.hookspath|include(if\\..*)?\\.path)$'
const GIT_TIMEOUT_MS = 10_000

/** A folder and all those above it. */
export const upwardsFrom = (folder: string): string[] =>
  dirname(folder) === folder ? [folder] : [folder, ...upwardsFrom(dirname(folder))]

/** The working trees that hold a path. */
export const workTreesAround = (path: string): string[] =>
  upwardsFrom(path).filter((folder) => existsSync(join(folder, '.git')))

/** Whether a folder with these entries is a git folder. That of a submodule, a worktree or a bare repository has another name. */
export const isGitFolder = (has: (name: string) => boolean): boolean =>
  has('HEAD') && (has('objects') || has('commondir'))

/** Asks git, so that includes and the user's global settings count. Reading the configuration runs nothing that it names. */
function readPathSettings(git: string, workTree: string): Promise<string> {
  const args = ['--git-dir=.git', 'config', '--null', '--show-origin', '--path', '--get-regexp', PATH_KEYS]
  return new Promise((done, fail) => {
    execFile(git, args, { cwd: workTree, timeout: GIT_TIMEOUT_MS }, (error, output) => {
      // An exit code means that nothing matched, or that git refuses this configuration and so runs nothing.
      if (error && typeof error.code !== 'number') fail(new Error(`git config failed in ${workTree}`, { cause: error }))
      else done(output)
    })
  })
}

/** The hooks folders and included files that a working tree's configuration names. They need not exist. */
async function configuredPaths(git: string, workTree: string): Promise<string[]> {
  const fields = (await readPathSettings(git, workTree)).split('\0')
  const paths: string[] = []
  for (let index = 0; index + 1 < fields.length; index += 2) {
    const [origin, setting] = fields.slice(index, index + 2) as [string, string]
    const base = setting.startsWith('core.') ? workTree : dirname(resolve(workTree, origin.slice('file:'.length)))
    paths.push(resolve(base, setting.slice(setting.indexOf('\n') + 1)))
  }
  return paths
}

/** Where a path leads, and where the links in it lead if it is a folder. */
function targetsOf(path: string): string[] {
  const targets: string[] = []
  try {
    targets.push(followLinks(path))
    for (const entry of readdirSync(path, { withFileTypes: true }))
      if (entry.isSymbolicLink()) targets.push(followLinks(join(path, entry.name)))
  } catch {
    // It is a file, or leads nowhere.
  }
  return targets
}

/**
 * The paths under `root` from which git takes hooks or settings for these working trees, apart from its own folders.
 * A path with a link in it is listed both as written and as resolved.
 */
export async function hookPathsOf(root: string, workTrees: string[]): Promise<string[]> {
  const git = workTrees.length ? findProgram('git', root) : undefined
  const paths: string[] = []
  for (const workTree of new Set(workTrees)) {
    const configured = git ? await configuredPaths(git, workTree) : []
    const husky = configured.filter((path) => path.endsWith(`/${HUSKY}/_`)).map(dirname)
    const own = join(workTree, '.git/hooks')
    const linked = targetsOf(own).filter((path) => !path.endsWith('/.git/hooks'))
    paths.push(...[...husky, ...configured].flatMap((path) => [path, ...targetsOf(path)]), ...linked)
  }
  return [...new Set(paths)].filter((path) => path !== root && isInside(root, path))
}

/** Whether git would take hooks or settings from this file, whose links have been followed. */
export async function belongsToGit(root: string, file: string): Promise<boolean> {
  const folders = upwardsFrom(dirname(file)).filter((folder) => isInside(root, folder))
  if (folders.some((folder) => isGitFolder((name) => existsSync(join(folder, name))))) return true
  const paths = await hookPathsOf(root, workTreesAround(dirname(file)))
  // macOS ignores case in file names.
  return paths.some((path) => isInside(path.toLowerCase(), file.toLowerCase()))
}
