import { existsSync, lstatSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { uptime } from 'node:os'
import { basename } from 'node:path'
import { setImmediate } from 'node:timers/promises'
import type { SessionPage, SessionState } from '../../protocol/store.js'
import { type ListedSession, type ParsedQuery, pageOf } from '../shared/session-query.js'
import { type Folder, isFileFault } from './folder.js'
import type { SessionFile } from './format.js'
import { ifExists, PRIVATE_FOLDER, unless, withFile } from './io.js'
import { readSummary } from './reading.js'
import { keyOfName, type Marker, SHELVES, type Shelf, timeOfName } from './session-index.js'

/** Two readings of the boot time that are this close are the same boot. */
const BOOT_TOLERANCE_S = 5
/** A file system's clock is coarser than `Date.now()`, by up to a second. */
const FILE_CLOCK_LAG_MS = 1000
/** The store's own write follows the time on the marker within this long. After a slower one, the file is just read. */
const WRITE_LAG_MS = 100
const CARDS_BETWEEN_PAUSES = 256

const bootTime = (): number => Math.round(Date.now() / 1000 - uptime())

interface Candidate {
  id: string
  marker: Marker
}

const newestFirst = (first: Candidate, second: Candidate): number => (first.marker.name < second.marker.name ? 1 : -1)

/** The index partition for a session whose lease is not held. */
export const shelfOf = (state: SessionState): Shelf => (state === 'running' ? 'interrupted' : state)

/**
 * Answers `sessions()`. The index is not synced, so it is trusted only after it has been compared with the session
 * files since the machine started. Each store also compares the files that something else has changed since, once,
 * which adds those that 0.1.0 wrote and those restored from a backup.
 */
export class Listing {
  readonly #folder: Folder
  readonly #checkedPath: string
  #checking: Promise<void> | undefined
  #hasChecked = false

  constructor(folder: Folder) {
    this.#folder = folder
    this.#checkedPath = `${folder.indexDir}/checked-since-boot`
  }

  /** Call it before a first write. The index of an empty folder is complete, and never needs the comparison. */
  async noteIfEmpty(): Promise<void> {
    if (existsSync(this.#folder.indexDir)) return
    const startedAt = Date.now()
    for await (const _ of this.#folder.fileNames()) return
    this.#noteChecked(startedAt)
    this.#hasChecked = true
  }

  async page(query: ParsedQuery): Promise<SessionPage> {
    const checkedAt = this.#checkedAt()
    if (!checkedAt || !this.#hasChecked) {
      this.#checking ??= this.#checkIndex(checkedAt).finally(() => {
        this.#checking = undefined
      })
      await this.#checking
    }
    return pageOf(await this.#find(query), query.limit)
  }

  async #find({ prefix, state, limit, after }: ParsedQuery): Promise<ListedSession[]> {
    const { index, inboxes } = this.#folder
    const shelves: readonly Shelf[] = !state ? SHELVES : state === 'running' ? ['leased'] : ['leased', state]
    // A waiting message makes a session interrupted wherever its marker is.
    const withInbox = new Set(state === 'interrupted' ? inboxes.keys() : [])
    const seen = new Set<string>()
    const rows: ListedSession[] = []

    let cardsRead = 0
    const candidate = async (key: string): Promise<Candidate | undefined> => {
      if (seen.has(key)) return undefined
      seen.add(key)
      if (++cardsRead % CARDS_BETWEEN_PAUSES === 0) await setImmediate()
      const { id = '', marker } = index.card(key) ?? {}
      if (!marker || !id.startsWith(prefix) || (after && marker.name >= after.key)) return undefined
      return shelves.includes(marker.shelf) || withInbox.has(key) ? { id, marker } : undefined
    }
    const add = async (found: Candidate | undefined): Promise<boolean> => {
      const row = found && (await this.#rowOf(found))
      if (!row || (state && row.state !== state)) return false
      rows.push(row)
      return true
    }
    const addNewest = async (keys: Iterable<string>): Promise<void> => {
      const candidates: Candidate[] = []
      for (const key of keys) {
        const found = await candidate(key)
        if (found) candidates.push(found)
      }
      let added = 0
      for (const found of candidates.sort(newestFirst)) if ((await add(found)) && ++added > limit) return
    }

    // Scanning by time fills the page quickly if the prefix is common. If it is rare, listing its sessions finishes
    // first.
    const byPrefix = prefix ? index.keysWithPrefix(prefix) : undefined
    const prefixed: string[] = []
    for (const name of merged(shelves.map((shelf) => index.names(shelf, prefix, after?.key)))) {
      const next = byPrefix?.next()
      if (next?.done) {
        await addNewest(prefixed)
        break
      }
      if (next) prefixed.push(next.value)
      await add(await candidate(keyOfName(name)))
      if (rows.length > limit) break
    }
    await addNewest(withInbox)
    return rows.sort((first, second) => (first.key < second.key ? 1 : -1))
  }

  /** A damaged session is listed without a title, so that it can be found and deleted. */
  async #rowOf({ id, marker }: Candidate): Promise<ListedSession | undefined> {
    const status = await this.#folder.status(this.#folder.fileOf(id)).catch((error) => {
      if (!isFileFault(error)) throw error
      return { state: marker.shelf === 'leased' ? 'interrupted' : marker.shelf, title: '' } as const
    })
    const updatedAt = Math.floor(timeOfName(marker.name) / 1000)
    return status && { id, state: status.state, title: status.title, updatedAt, key: marker.name }
  }

  /** Returns a test for the files that have changed since a time, other than by a write that the index has. */
  async #changedSince(time: number): Promise<(path: string) => boolean> {
    const writtenAt = new Map<string, number>()
    const resting = SHELVES.filter((shelf) => shelf !== 'leased')
    for (const name of merged(resting.map((shelf) => this.#folder.index.names(shelf, '')))) {
      const markedAt = timeOfName(name) / 1000
      if (markedAt < time) break
      if (writtenAt.set(keyOfName(name), markedAt).size % CARDS_BETWEEN_PAUSES === 0) await setImmediate()
    }
    return (path) => {
      // Backup tools restore a file's modification time, but cannot set its change time.
      const changedAt = lstatSync(path, { throwIfNoEntry: false })?.ctimeMs ?? 0
      return changedAt >= time && changedAt > (writtenAt.get(keyOfName(basename(path, '.jsonl'))) ?? 0) + WRITE_LAG_MS
    }
  }

  async #checkIndex(checkedAt: number): Promise<void> {
    const startedAt = Date.now()
    const wanted = checkedAt ? await this.#changedSince(checkedAt - FILE_CLOCK_LAG_MS) : undefined
    let isEmpty = !checkedAt
    for await (const file of this.#folder.files(wanted)) {
      isEmpty = false
      await this.#checkSession(file, file.modifiedAt)
    }
    if (!isEmpty) this.#noteChecked(startedAt)
    this.#hasChecked = true
  }

  /** It takes no lease. If a writer moves the marker meanwhile, the move here fails and the writer's stands. */
  async #checkSession(file: SessionFile, modifiedAt: number): Promise<void> {
    const { index, locks } = this.#folder
    const marker = index.card(file.key)?.marker
    const isHeld = locks.holderOf(file.path) !== undefined
    if (marker && isHeld) return
    const summary = await withFile(file.path, (fd) => readSummary(fd, file)).catch((error) => {
      if (!isFileFault(error)) throw error
    })
    const shelf = isHeld ? 'leased' : shelfOf(summary?.state ?? 'idle')
    if (!marker && index.card(file.key)?.marker) return
    index.register(file, marker)
    if (!index.isOn(shelf, file, marker)) index.shelve(file, marker, shelf, modifiedAt * 1000)
    if (!existsSync(file.path) && !locks.holderOf(file.path))
      index.remove(file, (path) => rmSync(path, { force: true }))
  }

  /** When the last comparison began, or 0 if there has been none since the machine started. */
  #checkedAt(): number {
    const [boot, time] = (ifExists(() => readFileSync(this.#checkedPath, 'utf8')) ?? '').split(' ')
    return (Math.abs(Number(boot) - bootTime()) <= BOOT_TOLERANCE_S && Number(time)) || 0
  }

  /** A process that may only read the folder can still list it, as long as the index is right. */
  #noteChecked(startedAt: number): void {
    unless(['EACCES', 'EROFS'], () => {
      mkdirSync(this.#folder.indexDir, PRIVATE_FOLDER)
      // It is not truncated first, since a reader that found it empty would compare every file.
      writeFileSync(this.#checkedPath, `${bootTime()} ${startedAt}`, {
        flag: existsSync(this.#checkedPath) ? 'r+' : 'w',
      })
    })
  }
}

/** Merges descending sequences into one. */
function* merged(sequences: Iterator<string, undefined>[]): Generator<string> {
  const heads = sequences.map((sequence) => ({ sequence, name: sequence.next().value ?? '' }))
  for (;;) {
    const top = heads.reduce((best, head) => (head.name > best.name ? head : best))
    if (!top.name) return
    yield top.name
    top.name = top.sequence.next().value ?? ''
  }
}
