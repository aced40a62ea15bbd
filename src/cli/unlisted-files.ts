import { readdir, stat } from 'node:fs/promises'
import { basename, dirname, join } from 'node:path'
import type { Store } from '../protocol/store.js'
import type { FileStore } from '../stores/file/file-store.js'
import { SESSION_FILE_NAME } from '../stores/file/format.js'
import { readSessionFile } from '../stores/file/reading.js'
import { messageOf } from '../support/text.js'

async function faultOf(path: string, store: FileStore): Promise<string | undefined> {
  if ((await stat(path)).size === 0) return undefined
  const { sessionId, entries } = await readSessionFile(path)
  if (entries.length === 0) return undefined
  return store.pathOf(sessionId) === path
    ? 'It was created during the copy. Stop your application, then copy again.'
    : `Its header names another session, whose file is ${store.pathOf(sessionId)}. Fix the header or the file's name.`
}

/**
 * The session files that `FileStore.list()` left out of `ids`, each with the reason. Their ids cannot be read. Any
 * other store has none.
 */
export async function unlistedFiles(source: Store, ids: string[]): Promise<{ path: string; message: string }[]> {
  // A store that a module exports may come from another copy of the class.
  const store = source as FileStore
  if (typeof store.pathOf !== 'function' || !SESSION_FILE_NAME.test(basename(store.pathOf('any')))) return []
  const dir = dirname(store.pathOf('any'))
  const listed = new Set(ids.map((id) => basename(store.pathOf(id))))
  const problems = []
  for (const name of await readdir(dir)) {
    if (!SESSION_FILE_NAME.test(name) || listed.has(name)) continue
    const path = join(dir, name)
    const message = await faultOf(path, store).catch(messageOf)
    if (message) problems.push({ path, message })
  }
  return problems
}
