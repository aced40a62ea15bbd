import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs'
import { basename } from 'node:path'
import { digest } from '../shared/leases.js'
import type { SessionFile } from './format.js'
import { ifExists, PRIVATE_FILE, PRIVATE_FOLDER } from './io.js'
import { type Leaf, NameTree } from './name-tree.js'

/**
 * The partitions of the index. `leased` holds sessions whose writer has not released them: they may be in any state,
 * and the writer may be dead.
 */
export const SHELVES = ['leased', 'interrupted', 'paused', 'idle'] as const
export type Shelf = (typeof SHELVES)[number]

/** Leased markers leave within a turn, so subfolders for them would be made and removed all the time. */
const LEASED_PER_FOLDER = 512
const MAX_REMEMBERED = 1024
const TIME_DIGITS = 11
const ID_KEY_LENGTH = 160
/** A card starts with two paths that are padded to this length, so that they can be overwritten in place. */
const HINT_LENGTH = 96
const MARKER_HINT = /^(leased|interrupted|paused|idle)\/(\w\/){0,11}\w{11}\.\w{32}$/
const TWIN_HINT = /^owners\/(\w\/){0,17}\w{17}\.\w{32}$/

/** An empty file named `<time>.<session key>`, in the partition for the session's state. */
export interface Marker extends Leaf {
  shelf: Shelf
  /** The path of its copy in the index by owner. The copy follows it to every partition except `leased`. */
  twin: string | undefined
}

/** What the index knows of a session. */
export interface Card {
  id: string
  /** Missing if a crash came before the marker was made. */
  marker: Marker | undefined
}

export const keyOfName = (name: string): string => name.slice(-32)
/** In epoch microseconds. */
export const timeOfName = (name: string): number => Number.parseInt(name.slice(0, TIME_DIGITS), 32)

/** The start of an id as a file name that is safe everywhere. The key of a prefix is a prefix of the id's key. */
function idKey(id: string): string {
  const encode = (unit: string): string => {
    const code = unit.charCodeAt(0)
    return code < 256 ? `_${code.toString(16).padStart(2, '0')}` : `=${code.toString(16).padStart(4, '0')}`
  }
  return id
    .slice(0, ID_KEY_LENGTH)
    .replace(/[^a-z0-9-]/g, encode)
    .slice(0, ID_KEY_LENGTH)
}

/** An id's owner is its start, up to the first `/` or `:`. A short digest will do, since each match is checked. */
function ownerKey(id: string): string | undefined {
  const end = id.search(/[/:]/)
  return end < 0 ? undefined : digest(id.slice(0, end)).slice(0, 5)
}

/** What the name of a marker's twin starts with. The marker's own name follows. */
const twinPrefix = (owner: string, shelf: Shelf): string => `${owner}${SHELVES.indexOf(shelf)}`

const createEmpty = (path: string): void => writeFileSync(path, '', { mode: PRIVATE_FILE })

/**
 * Finds sessions by time, state and id. It holds nothing that the session files do not, and is never synced.
 *
 * Each session has one marker, which moves by renames, so it exists exactly once whenever a process dies. It also has a
 * name in the tree of ids, and a card that holds its id and hints of where its marker and that marker's twin are.
 */
export class SessionIndex {
  readonly #dir: string
  readonly #ids: NameTree
  readonly #owners: NameTree
  readonly #shelves: Record<Shelf, NameTree>
  /** Where this process last left each session's marker. */
  readonly #remembered = new Map<string, Marker>()

  constructor(dir: string) {
    const tree = (name: string): NameTree => new NameTree(`${dir}/${name}`)
    this.#dir = dir
    this.#ids = tree('ids')
    this.#owners = tree('owners')
    this.#shelves = {
      leased: new NameTree(`${dir}/leased`, LEASED_PER_FOLDER),
      interrupted: tree('interrupted'),
      paused: tree('paused'),
      idle: tree('idle'),
    }
  }

  /**
   * The names of the markers on a shelf that sort before `before`, the newest first.
   * If `prefix` names an owner, those of other owners are mostly left out.
   */
  *names(shelf: Shelf, prefix: string, before?: string): Generator<string, undefined> {
    const owner = shelf === 'leased' ? undefined : ownerKey(prefix)
    const start = owner ? twinPrefix(owner, shelf) : ''
    const tree = owner ? this.#owners : this.#shelves[shelf]
    for (const { name } of tree.descending(start, before && start + before)) yield name.slice(start.length)
  }

  /** The keys of all sessions whose id starts with `prefix`, and of a few more if it is very long. */
  *keysWithPrefix(prefix: string): Generator<string> {
    for (const { name } of this.#ids.descending(idKey(prefix))) yield keyOfName(name)
  }

  card(key: string): Card | undefined {
    const text = ifExists(() => readFileSync(this.#cardPath(key), 'utf8')) ?? ''
    let id: unknown
    try {
      id = JSON.parse(text.slice(2 * HINT_LENGTH))
    } catch {
      // There is no card, or a crash left it empty.
    }
    if (typeof id !== 'string') return undefined
    const follow = (hint: string, pattern: RegExp): string | undefined =>
      pattern.test(hint) && existsSync(`${this.#dir}/${hint}`) ? `${this.#dir}/${hint}` : undefined
    const markerHint = text.slice(0, HINT_LENGTH).trim()
    const twinHint = text.slice(HINT_LENGTH, 2 * HINT_LENGTH).trim()
    const twin = twinHint ? (follow(twinHint, TWIN_HINT) ?? search(this.#owners, ownerKey(id), key)?.path) : undefined
    const path = follow(markerHint, MARKER_HINT)
    if (path) return { id, marker: { shelf: markerHint.split('/')[0] as Shelf, path, name: basename(path), twin } }
    for (const shelf of SHELVES) {
      const leaf = search(this.#shelves[shelf], '', key)
      if (leaf) return { id, marker: { shelf, ...leaf, twin } }
    }
    return { id, marker: undefined }
  }

  /** A session's marker. The card is read only if the marker is not where this process left it. */
  markerOf(key: string): Marker | undefined {
    const marker = this.#remembered.get(key)
    this.#remembered.delete(key)
    if (marker && existsSync(marker.path)) return marker
    return existsSync(this.#cardPath(key)) ? this.card(key)?.marker : undefined
  }

  /** Whether a marker is on this shelf, with the twin that it should have. */
  isOn(shelf: Shelf, { id }: SessionFile, marker: Marker | undefined): boolean {
    const owner = ownerKey(id)
    if (marker?.shelf !== shelf) return false
    return !owner || shelf === 'leased' || basename(marker.twin ?? '') === twinPrefix(owner, shelf) + marker.name
  }

  /** Lists a session by its id, and makes its card unless that is known to lead to a marker. It may be repeated. */
  register({ id, key }: SessionFile, marker?: Marker): void {
    const name = `${idKey(id)}.${key}`
    // After a crash this may list a session twice, which is harmless and cheaper than a search for each new one.
    if (!marker || !this.#ids.has(name)) this.#ids.place(name, createEmpty)
    if (marker) return
    mkdirSync(`${this.#dir}/cards`, PRIVATE_FOLDER)
    writeFileSync(this.#cardPath(key), `${''.padEnd(2 * HINT_LENGTH)}${JSON.stringify(id)}`, { mode: PRIVATE_FILE })
  }

  /** Moves a session's marker, or makes its first. Returns `undefined` if someone else has moved or removed `from`. */
  shelve({ id, key }: SessionFile, from: Marker | undefined, shelf: Shelf, time: number): Marker | undefined {
    const name = `${Math.floor(time).toString(32).padStart(TIME_DIGITS, '0')}.${key}`
    const owner = shelf === 'leased' ? undefined : ownerKey(id)
    if (owner && from && !existsSync(from.path)) return undefined
    // The twin goes first: until the marker leaves the leased shelf, every query finds the session there.
    const twin = owner ? move(this.#owners, from?.twin, twinPrefix(owner, shelf) + name) : from?.twin
    const path = owner && !twin ? undefined : move(this.#shelves[shelf], from?.path, name)
    if (!path) return undefined
    const hints = [path, twin ?? ''].map((hint) => hint.slice(this.#dir.length + 1).padEnd(HINT_LENGTH))
    ifExists(() => writeFileSync(this.#cardPath(key), hints.join(''), { flag: 'r+' }))
    if (from) this.#shelves[from.shelf].vacated(from.path)
    if (owner && from?.twin) this.#owners.vacated(from.twin)
    const marker = { shelf, name, path, twin }
    if (shelf !== 'leased') this.#remember(key, marker)
    return marker
  }

  remove({ id, key }: SessionFile, unlink: (path: string) => void): void {
    const marker = this.card(key)?.marker
    if (marker?.twin) {
      unlink(marker.twin)
      this.#owners.vacated(marker.twin)
    }
    if (marker) {
      unlink(marker.path)
      this.#shelves[marker.shelf].vacated(marker.path)
    }
    this.#ids.remove(`${idKey(id)}.${key}`, unlink)
    unlink(this.#cardPath(key))
  }

  #remember(key: string, marker: Marker): void {
    if (this.#remembered.size >= MAX_REMEMBERED) this.#remembered.clear()
    this.#remembered.set(key, marker)
  }

  #cardPath(key: string): string {
    return `${this.#dir}/cards/${key}`
  }
}

function move(tree: NameTree, from: string | undefined, name: string): string | undefined {
  return tree.place(name, from ? (to) => renameSync(from, to) : createEmpty)
}

/**
 * Searches a tree for a session's file. This slow path is needed if a process died after moving it but before writing
 * the hint.
 */
function search(tree: NameTree, prefix: string | undefined, key: string): Leaf | undefined {
  for (const leaf of tree.descending(prefix)) if (leaf.name.endsWith(key)) return leaf
  return undefined
}
