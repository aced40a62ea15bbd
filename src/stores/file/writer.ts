import { randomUUID } from 'node:crypto'
import { closeSync, constants, ftruncateSync, openSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { copyFile } from 'node:fs/promises'
import { LOG_VERSION, type LogEntry } from '../../protocol/entries.js'
import { AgentError } from '../../protocol/errors.js'
import type { JsonObject } from '../../protocol/json.js'
import type { LogPosition, ReadOptions, SessionSummary } from '../../protocol/store.js'
import { leaseLost } from '../shared/leases.js'
import { BLANK_SUMMARY } from '../shared/session-query.js'
import { DRAFT, type Folder } from './folder.js'
import { FENCE, type Header, headerLine, type SessionFile, upgradeHeader } from './format.js'
import { fileFailure, ifExists, PRIVATE_FILE, readRange, syncData, syncFolder, uniqueNow, writeAll } from './io.js'
import { encodeBatch, type FilePosition } from './lines.js'
import { shelfOf } from './listing.js'
import type { Lock } from './lock.js'
import { emptyScan, readSummary, type Scan, scan } from './reading.js'
import type { Marker, Shelf } from './session-index.js'
import { timeOfName } from './session-index.js'
import { ValueFinder } from './values.js'

const READ_AND_APPEND = constants.O_RDWR | constants.O_APPEND
/** During a long turn, the time that `sessions()` shows is at most this many microseconds behind the last append. */
const LISTED_TIME_LAG = 1_000_000

/**
 * Writes one session file under its lock. A holder can freeze at any point and wake after a takeover, so:
 *
 * - The file is changed only within `lock.whileWriting`, which fails once the lease is lost.
 * - If a taker finds that the old holder stopped within such a write, it ends the file with a fence and puts a copy in
 *   its place. The late write lands behind the fence, where no reader looks.
 * - Files are created, replaced and deleted by a rename through `lock.home`, which a takeover makes fail.
 */
export class Writer {
  readonly #folder: Folder
  readonly #file: SessionFile
  readonly #lock: Lock
  #fd: number | undefined
  #header: Header | undefined
  #position!: FilePosition
  #marker: Marker | undefined
  #appendedAt = 0
  #hasDraft = false
  #isBusy = false
  #isReleased = false
  /** After a failed write the end of the file is unknown, so no further write is allowed. */
  #failure: AgentError | undefined
  /** The file may end in a write that is not durable, which the next holder must check. */
  #isSuspect: boolean

  constructor(folder: Folder, file: SessionFile, lock: Lock) {
    this.#folder = folder
    this.#file = file
    this.#lock = lock
    this.#isSuspect = lock.seized
  }

  /** Reads the file, and repairs what a crash left of it. */
  load(options: ReadOptions): Promise<Scan> {
    return this.#guarded(async () => {
      const fd = ifExists(() => openSync(this.#file.path, READ_AND_APPEND))
      this.#fd = fd
      // This comes before any repair, so that a damaged or newer file is left as it is.
      let found = fd === undefined ? emptyScan() : await scan(fd, this.#file, options)
      if (fd === undefined) this.#lock.markClean()
      else if (found.fenced || !this.#lock.isClean) found = await this.#replaceWithCopy(fd, options)
      else if (found.torn || this.#lock.seized) {
        if (found.torn) this.#lock.whileWriting(() => ftruncateSync(fd, found.position.bytes))
        // The last holder may have died before its own syncs.
        await Promise.all([this.#sync(fd), syncFolder(this.#folder.dir)])
      }
      // Someone who took over during the read may have written since.
      if (this.#lock.seized) this.#lock.check()
      this.#isSuspect = false
      this.#header = found.header
      this.#position = found.position
      return found
    })
  }

  append(entries: readonly LogEntry[], summary?: SessionSummary): Promise<LogPosition> {
    return this.#guarded(async () => {
      if (entries.length === 0) return this.#position
      this.#appendedAt = uniqueNow()
      // The marker moves first, so that a run is listed wherever its process dies.
      if (!this.#marker || this.#appendedAt - timeOfName(this.#marker.name) > LISTED_TIME_LAG) this.#shelve('leased')
      const fd = this.#fd
      if (fd === undefined || !this.#header) await this.#create(entries, summary ?? BLANK_SUMMARY)
      else {
        const current = summary ?? this.#position.summary ?? (await readSummary(fd, this.#file)) ?? BLANK_SUMMARY
        if (this.#header.version < LOG_VERSION) await this.#upgrade(fd, this.#header)
        await this.#extend(fd, entries, current)
      }
      this.#isSuspect = false
      return this.#position
    })
  }

  publish(draft: JsonObject): void {
    if (this.#isReleased) return
    const path = `${this.#lock.home}/${DRAFT}`
    this.#hasDraft = true
    writeFileSync(`${path}.new`, JSON.stringify(draft), { mode: PRIVATE_FILE })
    renameSync(`${path}.new`, path)
  }

  /** It does not need `load`. The log goes before the index, so that a kill in between hides no session that exists. */
  delete(): Promise<void> {
    return this.#guarded(async () => {
      this.#close()
      this.#isSuspect = true
      await this.#folder.inboxes.delete(this.#file.key, this.#lock)
      const existed = this.#lock.remove(this.#file.path)
      this.#marker = undefined
      this.#folder.index.remove(this.#file, (path) => this.#lock.remove(path))
      if (existed) await syncFolder(this.#folder.dir)
      this.#lock.markClean()
      this.#isSuspect = false
    })
  }

  release(): void {
    if (this.#isReleased) return
    this.#isReleased = true
    let isSuspect = this.#isSuspect || this.#isBusy
    try {
      if (!this.#isBusy) this.#close()
      if (this.#hasDraft)
        for (const name of [DRAFT, `${DRAFT}.new`]) rmSync(`${this.#lock.home}/${name}`, { force: true })
      const { summary } = this.#position ?? {}
      if (this.#marker && summary && !isSuspect && !this.#failure) this.#shelve(shelfOf(summary.state))
    } catch {
      // A marker that stays on the leased shelf is still found, and the next holder sweeps the lock.
      isSuspect = true
    }
    this.#lock.release(isSuspect)
  }

  async #guarded<Value>(step: () => Promise<Value>): Promise<Value> {
    if (this.#failure) throw this.#failure
    if (this.#isReleased) throw leaseLost()
    this.#isBusy = true
    try {
      return await step()
    } catch (error) {
      this.#failure = this.#lock.isHeld() ? fileFailure(error, this.#file.path) : leaseLost()
      throw this.#failure
    } finally {
      this.#isBusy = false
      if (this.#isReleased) this.#close()
    }
  }

  #shelve(shelf: Shelf): void {
    const { index } = this.#folder
    if (this.#marker) this.#marker = index.shelve(this.#file, this.#marker, shelf, this.#appendedAt)
    while (!this.#marker) {
      const marker = index.markerOf(this.#file.key)
      // Checked after the lookup, so that a replaced holder never moves the marker that its successor placed.
      this.#lock.check()
      if (!marker) index.register(this.#file)
      this.#marker = index.shelve(this.#file, marker, shelf, this.#appendedAt)
    }
  }

  async #create(entries: readonly LogEntry[], summary: SessionSummary): Promise<void> {
    const { logId } = this.#position
    const lead = headerLine(logId, this.#file.id)
    const { bytes, position } = encodeBatch(
      { lead, entries, summary },
      this.#position,
      new ValueFinder(undefined, undefined),
    )
    const unfinished = `${this.#lock.home}/${randomUUID()}`
    this.#close()
    this.#isSuspect = true
    this.#fd = openSync(unfinished, 'ax+', PRIVATE_FILE)
    writeAll(this.#fd, bytes)
    await this.#install(this.#fd, unfinished)
    this.#lock.check()
    this.#header = { version: LOG_VERSION, logId, sessionId: this.#file.id, end: Buffer.byteLength(lead) }
    this.#position = position
  }

  async #extend(fd: number, entries: readonly LogEntry[], summary: SessionSummary): Promise<void> {
    const from = this.#position
    const lead = from.tail.endsWith('\n') ? '' : '\n'
    const { bytes, position } = encodeBatch({ lead, entries, summary }, from, new ValueFinder(fd, from.lastValue))
    this.#isSuspect = true
    this.#lock.whileWriting(() => writeAll(fd, bytes))
    await this.#sync(fd)
    if (this.#lock.checkedSize() !== position.bytes) {
      const fix = 'Edit, move or delete a session file only while no turn is running on it.'
      throw new AgentError('store_failed', `Another program changed ${this.#file.path} during a turn. ${fix}`)
    }
    this.#position = position
  }

  /** Overwrites a version 1 header in place, and makes that durable before anything that 0.1.0 could misread follows. */
  async #upgrade(fd: number, header: Header): Promise<void> {
    const { bytes, logId } = upgradeHeader(await readRange(fd, 0, header.end), header)
    // A descriptor that appends cannot write anywhere else.
    const overwriting = openSync(this.#file.path, 'r+')
    try {
      this.#lock.whileWriting(() => writeAll(overwriting, bytes))
    } finally {
      closeSync(overwriting)
    }
    await this.#sync(fd)
    this.#header = { ...header, version: LOG_VERSION, logId }
    this.#position = { ...this.#position, logId }
  }

  /** The copy has the same bytes at the same offsets, so positions and references stay valid. */
  async #replaceWithCopy(fd: number, options: ReadOptions): Promise<Scan> {
    this.#isSuspect = true
    this.#lock.markUnclean()
    this.#lock.check()
    writeAll(fd, Buffer.from(FENCE))
    const found = await scan(fd, this.#file, options)
    const unfinished = `${this.#lock.home}/${randomUUID()}`
    await copyFile(this.#file.path, unfinished, constants.COPYFILE_FICLONE)
    this.#close()
    this.#fd = openSync(unfinished, READ_AND_APPEND)
    ftruncateSync(this.#fd, found.position.bytes)
    await this.#install(this.#fd, unfinished)
    this.#lock.markClean()
    return found
  }

  async #install(fd: number, unfinished: string): Promise<void> {
    await syncData(fd)
    renameSync(unfinished, this.#file.path)
    await syncFolder(this.#folder.dir)
  }

  /** After a failed sync the kernel may still show data that is not on the disk. Only a copy writes it again. */
  async #sync(fd: number): Promise<void> {
    try {
      await syncData(fd)
    } catch (error) {
      this.#lock.markUnclean()
      throw error
    }
  }

  #close(): void {
    const fd = this.#fd
    this.#fd = undefined
    if (fd !== undefined) closeSync(fd)
  }
}
