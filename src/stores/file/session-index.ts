import { closeSync, existsSync, mkdirSync, openSync, readFileSync, renameSync, writeFileSync, writeSync } from 'node:fs'
import { basename } from 'node:path'
import type { SessionFile } from './format.js'
import { ifExists, PRIVATE_FILE, PRIVATE_FOLDER } from './io.js'
import { type Leaf, NameTree } from './name-tree.js'

/** `leased` is for a session whose writer has not released it. It may be in any state, and its writer may be dead. */
export const SHELVES = ['leased', 'interrupted', 'paused', 'idle'] as const
export type Shelf = (typeof SHELVES)[number]

const TIME_DIGITS = 11
const ID_KEY_LENGTH = 160
/** The first line of a card is padded to this length, so that it can be overwritten in place. */
const HINT_LENGTH = 96
const MARKER_HINT = /^(leased|interrupted|paused|idle)\/(\w\/){0,11}\w{11}\.\w{32}$/

/** An empty file named `<time>.<session key>`, on the shelf for the session's state. */
export interface Marker extends Leaf {
  shelf: Shelf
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

const createEmpty = (path: string): void => writeFileSync(path, '', { mode: PRIVATE_FILE })

/**
 * Finds sessions by time, state and id. It holds nothing that the session files do not, and is never synced.
 *
 * Each session has one marker, which moves by renames, so it exists exactly once whenever a process dies. It also has a
 * name in the tree of ids, and a card that holds its id and a hint of where its marker is.
 */
export class SessionIndex {
  readonly #dir: string
  readonly #ids: NameTree
  readonly #shelves: Record<Shelf, NameTree>

  constructor(dir: string) {
    const tree = (name: string): NameTree => new NameTree(`${dir}/${name}`)
    this.#dir = dir
    this.#ids = tree('ids')
    this.#shelves = {
      leased: tree('leased'),
      interrupted: tree('interrupted'),
      paused: tree('paused'),
      idle: tree('idle'),
    }
  }

  /** The markers on a shelf whose names sort before `before`, the newest first. */
  markers(shelf: Shelf, before?: string): Generator<Leaf> {
    return this.#shelves[shelf].descending('', before)
  }

  /** The keys of all sessions whose id starts with `prefix`, and of a few more if it is very long. */
  *keysWithPrefix(prefix: string): Generator<string> {
    for (const { name } of this.#ids.descending(idKey(prefix))) yield keyOfName(name)
  }

  card(key: string): Card | undefined {
    const text = ifExists(() => readFileSync(this.#cardPath(key), 'utf8')) ?? ''
    let id: unknown
    try {
      id = JSON.parse(text.slice(HINT_LENGTH))
    } catch {
      // There is no card, or a crash left it empty.
    }
    if (typeof id !== 'string') return undefined
    const hint = text.slice(0, HINT_LENGTH).trim()
    const shelf = MARKER_HINT.exec(hint)?.[1] as Shelf | undefined
    const path = `${this.#dir}/${hint}`
    return { id, marker: shelf && existsSync(path) ? { shelf, path, name: basename(path) } : this.#search(key) }
  }

  /** Lists a session by its id, and makes its card unless that is known to lead to a marker. It may be repeated. */
  register({ id, key }: SessionFile, marker?: Marker): void {
    const name = `${idKey(id)}.${key}`
    if (!this.#ids.has(name)) this.#ids.place(name, createEmpty)
    if (marker) return
    mkdirSync(`${this.#dir}/cards`, PRIVATE_FOLDER)
    writeFileSync(this.#cardPath(key), `${''.padEnd(HINT_LENGTH)}${JSON.stringify(id)}`, { mode: PRIVATE_FILE })
  }

  /** Moves a session's marker, or makes its first. Returns `undefined` if someone else has moved or removed `from`. */
  shelve(key: string, from: Marker | undefined, shelf: Shelf, time: number): Marker | undefined {
    const name = `${Math.floor(time).toString(32).padStart(TIME_DIGITS, '0')}.${key}`
    const path = this.#shelves[shelf].place(name, from ? (to) => renameSync(from.path, to) : createEmpty)
    if (!path) return undefined
    const card = ifExists(() => openSync(this.#cardPath(key), 'r+'))
    if (card !== undefined) {
      try {
        writeSync(card, path.slice(this.#dir.length + 1).padEnd(HINT_LENGTH), 0)
      } finally {
        closeSync(card)
      }
    }
    if (from) this.#shelves[from.shelf].vacated(from.path)
    return { shelf, name, path }
  }

  remove({ id, key }: SessionFile, unlink: (path: string) => void): void {
    const marker = this.card(key)?.marker
    if (marker) {
      unlink(marker.path)
      this.#shelves[marker.shelf].vacated(marker.path)
    }
    this.#ids.remove(`${idKey(id)}.${key}`, unlink)
    unlink(this.#cardPath(key))
  }

  #cardPath(key: string): string {
    return `${this.#dir}/cards/${key}`
  }

  /** The slow way to a marker, for when a process stopped between moving it and writing the hint. */
  #search(key: string): Marker | undefined {
    for (const shelf of SHELVES) {
      for (const leaf of this.markers(shelf)) if (leaf.name.endsWith(key)) return { shelf, ...leaf }
    }
    return undefined
  }
}
