import { type Dirent, type FSWatcher, readdirSync, watch } from 'node:fs'
import { dirname, join, relative, resolve } from 'node:path'

const MAX_FOLDERS = 2_000
const SKIPPED_FOLDER = /^\.|^(node_modules|coverage)$/
const CODE_FILE = /\.[cm]?[jt]sx?$|^\.env$/
const DATA_FILE = /\.(json|md|txt|ya?ml)$/

function subfolders(folder: string): string[] {
  const isWatched = (entry: Dirent): boolean => entry.isDirectory() && !SKIPPED_FOLDER.test(entry.name)
  return readdirSync(folder, { withFileTypes: true })
    .filter(isWatched)
    .map(({ name }) => join(folder, name))
}

/**
 * Watches a module's folder and, if the module is inside it, the working directory. `isCode` is false for a file such as
 * a prompt, which the agent might also write itself. Returns the function that stops watching.
 */
export function watchProject(module: string, onChange: (isCode: boolean) => void): () => void {
  // The recursive option would walk all of node_modules.
  const folders = new Set([dirname(resolve(module))])
  if (!relative('.', module).startsWith('..')) folders.add(resolve('.'))
  const watchers: FSWatcher[] = []
  for (const folder of folders) {
    if (watchers.length >= MAX_FOLDERS) break
    try {
      const watcher = watch(folder, (_event, name) => {
        if (CODE_FILE.test(name ?? '')) onChange(true)
        else if (DATA_FILE.test(name ?? '')) onChange(false)
      })
      watchers.push(watcher.on('error', () => watcher.close()))
      for (const inner of subfolders(folder)) folders.add(inner)
    } catch {
      // A folder that cannot be read holds nothing that the module could import.
    }
  }
  return () => {
    for (const watcher of watchers) watcher.close()
  }
}
