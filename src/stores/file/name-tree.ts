import { existsSync, mkdirSync, readdirSync, rmdirSync } from 'node:fs'
import { dirname } from 'node:path'
import { found, ifExists, PRIVATE_FOLDER, unless } from './io.js'

/** How many names go into the same folder before it is counted again. */
const PLACEMENTS_PER_COUNT = 32

/** A file in a tree. Its name is `<sort key>.<anything>`. */
export interface Leaf {
  name: string
  path: string
}

const isFolderName = (name: string): boolean => name.length === 1
const sortKeyOf = (name: string): string => name.slice(0, name.indexOf('.'))

/**
 * A sorted set of file names that many processes can change without a lock, and whose folders stay small. When a folder
 * is full, a new name goes into the subfolder for its next character. Existing names are never moved, so a name may be
 * in any folder along the path of its characters.
 */
export class NameTree {
  readonly root: string
  readonly #namesPerFolder: number
  /** The folder of the last placement, and the characters that lead to it. */
  #recent: { folder: string; spelled: string; placementsLeft: number } | undefined

  constructor(root: string, namesPerFolder = 64) {
    this.root = root
    this.#namesPerFolder = namesPerFolder
  }

  /**
   * Calls `put` with the path for a new name, and returns that path. If `put` fails for a missing path even though the
   * folder exists, it returns `undefined`.
   */
  place(name: string, put: (path: string) => void): string | undefined {
    const folder = this.#folderFor(sortKeyOf(name))
    const path = `${folder}/${name}`
    // Another process may remove the folder while it is empty, so one retry is not enough.
    for (let tries = 0; tries < 4; tries++) {
      if (found(() => put(path))) return path
      ifExists(() => mkdirSync(folder, PRIVATE_FOLDER))
    }
    return undefined
  }

  /** Removes a name from wherever it is. */
  remove(name: string, unlink: (path: string) => void): void {
    for (const { folder, names } of [...this.#way(sortKeyOf(name))].reverse()) {
      if (names.includes(name)) unlink(`${folder}/${name}`)
      this.#removeIfEmpty(folder)
    }
  }

  has(name: string): boolean {
    for (const { names } of this.#way(sortKeyOf(name))) if (names.includes(name)) return true
    return false
  }

  /** Removes the folders that a file leaves empty, except the one that is likely to be needed next. */
  vacated(path: string): void {
    const folder = dirname(path)
    if (folder !== this.#recent?.folder) this.#removeIfEmpty(folder)
  }

  /** The files whose names start with `prefix` and sort before `before`, the last first. It reads folders as needed. */
  descending(prefix = '', before?: string): Generator<Leaf> {
    const visit = function* (folder: string, spelled: string, inherited: Leaf[]): Generator<Leaf> {
      const names = ifExists(() => readdirSync(folder)) ?? []
      const subfolders = names.filter(isFolderName)
      const groups = new Map(subfolders.map((character): [string, Leaf[]] => [character, []]))
      const own = names
        .filter((name) => !isFolderName(name) && name.startsWith(prefix) && (!before || name < before))
        .map((name) => ({ name, path: `${folder}/${name}` }))
      for (const leaf of [...inherited, ...own]) {
        const character = leaf.name.charAt(spelled.length)
        if (!groups.get(character)?.push(leaf)) groups.set(character, [leaf])
      }
      for (const character of [...groups.keys()].sort().reverse()) {
        const next = spelled + character
        const leaves = groups.get(character) ?? []
        if ((before && next > before) || !next.startsWith(prefix.slice(0, next.length))) continue
        if (subfolders.includes(character)) yield* visit(`${folder}/${character}`, next, leaves)
        else yield* leaves.sort((first, second) => (first.name < second.name ? 1 : -1))
      }
    }
    return visit(this.root, '', [])
  }

  /** The existing folders along the path of a key's characters, from the root down. */
  *#way(key: string): Generator<{ folder: string; names: string[] }> {
    for (let depth = 0, folder = this.root; depth <= key.length; folder += `/${key[depth++]}`) {
      const names = ifExists(() => readdirSync(folder))
      if (!names) return
      yield { folder, names }
    }
  }

  #folderFor(key: string): string {
    const recent = this.#recent
    if (recent && key.startsWith(recent.spelled) && recent.placementsLeft-- > 0) return recent.folder
    const folderAt = (depth: number): string => [this.root, ...key.slice(0, depth)].join('/')
    let depth = 0
    while (depth < key.length && existsSync(folderAt(depth + 1))) depth++
    const names = ifExists(() => readdirSync(folderAt(depth))) ?? []
    if (depth < key.length && names.filter((name) => !isFolderName(name)).length >= this.#namesPerFolder) depth++
    const chosen = { folder: folderAt(depth), spelled: key.slice(0, depth) }
    if (recent && recent.folder !== chosen.folder) this.#removeIfEmpty(recent.folder)
    this.#recent = { ...chosen, placementsLeft: PLACEMENTS_PER_COUNT }
    return chosen.folder
  }

  #removeIfEmpty(start: string): void {
    unless(['ENOENT', 'ENOTEMPTY', 'EEXIST'], () => {
      for (let folder = start; folder.length > this.root.length; folder = dirname(folder)) rmdirSync(folder)
    })
  }
}
