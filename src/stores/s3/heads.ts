import { randomUUID } from 'node:crypto'
import pLimit from 'p-limit'
import type { Addition, SessionName } from '../database/backend.js'
import {
  blankRecord,
  isUnused,
  nextMicrosecond,
  parseRecord,
  type SessionRecord,
  stageOf,
} from '../database/record-backend.js'
import type { Bucket, StoredObject } from './bucket.js'
import { type Listing, linesOf, listingPaths, parseListing, paths, type Segment } from './layout.js'

/** What a head's first line holds. */
export interface HeadRecord extends SessionRecord {
  /** It grows with every write, so that no two versions of a head have the same ETag. */
  revision?: number
  listing?: Listing
  /** The holder whose append last moved the listing. */
  listedBy?: string
  /** The `seq` of the latest checkpoints. */
  checkpoints?: number[]
  /** The checksum of the entries that are in segments. */
  segmentsChecksum?: number
}

/** One version of a session's head: the object that holds its current state. */
export interface Head {
  record: HeadRecord
  /** The newest entries as JSON text. The others are in segments. */
  tail: string[]
  /** Missing if the head does not exist. */
  object?: StoredObject
}

export function startOfTail({ record, tail }: Head): Segment['from'] {
  return { entries: record.entries - tail.length, checksum: record.segmentsChecksum ?? 0 }
}

/** A longer tail moves to a segment, so that each write uploads little. */
const MAX_TAIL_CHARS = 32 * 1024
const KEPT_CHECKPOINTS = 256

/**
 * Reads and replaces heads. A conditional write of the head is the only commit: whatever it refers to is written
 * before it, and whatever it makes obsolete is deleted after it. A crash in between leaves only objects that nothing
 * refers to.
 */
export class Heads {
  /** Bounds the requests that are made in bulk, which leaves the client's other sockets free for commits. */
  readonly inBulk = pLimit(16)
  readonly #bucket: Bucket

  constructor(bucket: Bucket) {
    this.#bucket = bucket
  }

  /** With `isForDeletion`, a damaged head reads as blank. If the head is still `known`, that is returned. */
  async read({ id, key }: SessionName, known?: Head, isForDeletion?: boolean): Promise<Head> {
    const object = await this.#bucket.get(paths.head(key), known?.object)
    if (!object) return { record: blankRecord(id), tail: [] }
    if (object === known?.object) return known
    const [first = '', ...tail] = linesOf(object.text)
    try {
      return { record: parseRecord(first, this.#bucket.urlOf(paths.head(key))), tail, object }
    } catch (error) {
      if (!isForDeletion) throw error
      return { record: blankRecord(id), tail: [], object }
    }
  }

  /** Replaces `old` and returns the new head, or returns nothing if someone else replaced it first. */
  async replace(session: SessionName, old: Head, changed: HeadRecord, addition?: Addition): Promise<Head | undefined> {
    const { key } = session
    if (isUnused(changed)) {
      const isGone = !old.object || (await this.#bucket.delete(paths.head(key), old.object.etag))
      return isGone ? { record: changed, tail: [] } : undefined
    }
    const record = { ...changed, revision: Math.max(nextMicrosecond(), (old.record.revision ?? 0) + 1) }
    const { logId } = record
    const writes: Promise<void>[] = []

    let tail = logId === old.record.logId ? old.tail : []
    if (tail.reduce((sum, line) => sum + line.length, 0) > MAX_TAIL_CHARS) {
      // These entries are committed, so even a holder that has lost its lease writes a correct segment.
      const segment = { from: startOfTail(old), to: old.record }
      writes.push(this.#bucket.put(paths.segment(key, logId, segment), tail.join('\n')))
      record.segmentsChecksum = old.record.checksum
      tail = []
    }
    if (addition && record.entries > old.record.entries) {
      tail = tail.concat(addition.lines)
      record.checkpoints = (record.checkpoints ?? []).concat(addition.checkpoints).slice(-KEPT_CHECKPOINTS)
      for (const [name, value] of addition.values) {
        writes.push(this.inBulk(() => this.#bucket.put(paths.value(key, logId, name), value)))
      }
    }
    const listing = relist(record, old.record)
    if (listing) writes.push(this.#addListing(session, listing))
    await Promise.all(writes)

    const text = [JSON.stringify(record), ...tail].join('\n')
    const etag = await this.#bucket.putIf(paths.head(key), text, old.object?.etag)
    // A failed cleanup does not undo the commit. The next sweep deletes what is left.
    if (!etag && writes.length > 0) await this.sweep(session).catch(() => {})
    if (etag && listing && old.record.listing) await this.#removeListing(session, old.record.listing).catch(() => {})
    return etag ? { record, tail, object: { text, etag } } : undefined
  }

  /** Deletes the session's objects that its head does not refer to and never will. */
  async sweep(session: SessionName): Promise<void> {
    const { key } = session
    const [logs, listings] = await Promise.all([
      this.#bucket.list(paths.logs(key)),
      this.#bucket.list(paths.byIdOf(session)),
    ])
    // The head is read last, so it is at least as new as the head that any listed object was written from.
    const { logId, listing: current, revision = Infinity } = (await this.read(session)).record
    const deadLogs = logs.filter((path) => !path.startsWith(`${paths.logs(key)}${logId}/`))
    const deadListings = listings
      .map(parseListing)
      .filter((it) => it.nonce !== current?.nonce && it.revision <= revision)
    // The listings go last, since they are how a sweep that was cut short is found again.
    await this.inBulk.map(deadLogs, (path) => this.#bucket.delete(path))
    await this.inBulk.map(deadListings, (listing) => this.#removeListing(session, listing))
  }

  /** The object by id is written first and deleted last, since a sweep finds the other through it. */
  async #addListing(session: SessionName, listing: Listing): Promise<void> {
    for (const path of listingPaths(session, listing)) await this.#bucket.put(path, '')
  }

  async #removeListing(session: SessionName, listing: Listing): Promise<void> {
    for (const path of listingPaths(session, listing).reverse()) await this.#bucket.delete(path)
  }
}

/**
 * Gives `record` a new listing, and returns it, if its stage changed or this is the first append of a lease. A listing
 * costs two writes, so other appends keep the session's `updatedAt`.
 */
function relist(record: HeadRecord & { revision: number }, old: HeadRecord): Listing | undefined {
  const stage = stageOf(record)
  if (!stage) return undefined
  const isAppend = record.entries > old.entries
  if (stage === old.listing?.stage && (!isAppend || old.listedBy === record.lease?.holder)) {
    record.updatedAt = old.updatedAt
    return undefined
  }
  if (isAppend) record.listedBy = record.lease?.holder
  record.listing = { stage, updatedAt: record.updatedAt, revision: record.revision, nonce: randomUUID().slice(0, 8) }
  return record.listing
}
