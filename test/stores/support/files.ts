import { existsSync, readdirSync, readFileSync, statSync, utimesSync } from 'node:fs'
import { join } from 'node:path'

/** Makes the lease on a FileStore's session, if there is one, look as if its holder had frozen long ago. */
export function expire(store, id) {
  const lock = `${store.pathOf(id)}.lock`
  for (const holder of existsSync(lock) ? readdirSync(lock) : []) utimesSync(join(lock, holder), 1, 1)
}

/** The names and contents of all that is in a folder, as one text. */
export function everythingIn(dir) {
  const contentOf = (path) => (statSync(path).isFile() ? readFileSync(path, 'utf8') : '')
  return readdirSync(dir, { recursive: true })
    .map((name) => `${name}\n${contentOf(join(dir, name))}`)
    .join('\n')
}
