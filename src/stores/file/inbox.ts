import { randomUUID } from 'node:crypto'
import {
  closeSync,
  existsSync,
  linkSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  rmdirSync,
  rmSync,
} from 'node:fs'
import { dirname } from 'node:path'
import type { InboxItem } from '../../protocol/store.js'
import { digest } from '../shared/leases.js'
import { ifExists, PRIVATE_FILE, PRIVATE_FOLDER, syncData, syncFolder, uniqueNow, unless, writeAll } from './io.js'
import type { Lock } from './lock.js'

const DIGEST = /^[0-9a-f]{32}$/

interface StoredItem {
  order: number
  item: InboxItem
}

/** The inboxes of one store: a folder for each that holds items, with a file for each item, named by its id's digest. */
export class Inboxes {
  readonly #dir: string

  constructor(dir: string) {
    this.#dir = dir
  }

  /** The keys of the sessions that have an inbox. */
  keys(): string[] {
    return (ifExists(() => readdirSync(this.#dir)) ?? []).filter((name) => DIGEST.test(name))
  }

  items(key: string): InboxItem[] {
    return this.#read(key).map(({ item }) => item)
  }

  async send(key: string, item: InboxItem): Promise<void> {
    const folder = `${this.#dir}/${key}`
    const order = Math.max(uniqueNow(), (this.#read(key).at(-1)?.order ?? 0) + 1)
    const bytes = Buffer.from(JSON.stringify({ order, item } satisfies StoredItem))
    const unfinished = `${folder}/${randomUUID()}`
    let fd: number | undefined
    // The holder removes the folder whenever it is empty.
    while (fd === undefined) {
      mkdirSync(this.#dir, PRIVATE_FOLDER)
      unless(['EEXIST'], () => mkdirSync(folder, PRIVATE_FOLDER.mode))
      fd = ifExists(() => openSync(unfinished, 'wx', PRIVATE_FILE))
    }
    try {
      writeAll(fd, bytes)
      if (item.type === 'message') await syncData(fd)
      // Unlike a rename, a link leaves an item with the same id as it is. ENOENT: the session was deleted meanwhile.
      unless(['EEXIST', 'ENOENT'], () => linkSync(unfinished, `${folder}/${digest(item.id)}`))
    } finally {
      closeSync(fd)
      rmSync(unfinished, { force: true })
    }
    if (item.type === 'message') await Promise.all([folder, this.#dir, dirname(this.#dir)].map(syncFolder))
  }

  remove(key: string, ids: readonly string[], lock: Lock): void {
    for (const id of ids) lock.remove(`${this.#dir}/${key}/${digest(id)}`)
    unless(['ENOENT', 'ENOTEMPTY', 'EEXIST'], () => rmdirSync(`${this.#dir}/${key}`))
  }

  async delete(key: string, lock: Lock): Promise<void> {
    if (lock.remove(`${this.#dir}/${key}`)) await syncFolder(this.#dir)
  }

  #read(key: string): StoredItem[] {
    const folder = `${this.#dir}/${key}`
    if (!existsSync(folder)) return []
    return (ifExists(() => readdirSync(folder)) ?? [])
      .filter((name) => DIGEST.test(name))
      .flatMap((name) => parseItem(ifExists(() => readFileSync(`${folder}/${name}`, 'utf8')) ?? ''))
      .sort((first, second) => first.order - second.order)
  }
}

/** Signals are not synced, so a power cut can leave one empty. It is then skipped. */
function parseItem(json: string): StoredItem[] {
  try {
    const stored: StoredItem = JSON.parse(json)
    return typeof stored.item.id === 'string' ? [stored] : []
  } catch {
    return []
  }
}
