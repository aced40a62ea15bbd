import { randomUUID } from 'node:crypto'
import { AgentError } from '../../protocol/errors.js'
import type { InboxItem } from '../../protocol/store.js'
import { Mutexes } from '../../support/mutex.js'
import type { Backend, Claim, Indexed, LogStart, RecentQuery, SessionName, StoredSession } from '../database/backend.js'
import { type Change, RecordBackend, sessionOf, type Write } from '../database/record-backend.js'
import { unlessDamaged } from '../shared/damage.js'
import { pollUntilWon } from '../shared/leases.js'
import type { Bucket } from './bucket.js'
import { type Head, Heads, startOfTail } from './heads.js'
import { HEAD_NAME, LISTING_NAME, linesOf, parseListing, parseSegment, paths } from './layout.js'

type Session = StoredSession & { inbox: InboxItem[]; head: Head }

/** How long a write keeps trying while others replace the head first. */
const CONTENTION_MS = 30_000
/** A session that was updated this recently may have moved in the index while a page was being read. */
const MOVING_MS = 5000

const sessionFrom = (key: string, head: Head): Session => ({
  ...sessionOf(key, head.record),
  inbox: head.record.inbox,
  head,
})

/** Keeps sessions in a bucket. Each write replaces the session's head on the condition that nobody else has. */
export class S3Backend extends RecordBackend<Session> implements Backend<Session> {
  readonly #bucket: Bucket
  readonly #heads: Heads
  /** The last head that was seen of each session that this store holds, which saves a read before each write. */
  readonly #held = new Map<string, Head>()
  /** Serializes one holder's writes, which would otherwise conflict. */
  readonly #turns = new Mutexes()
  /** A release skips that queue, since the write before it may be stuck. */
  readonly #released = new WeakSet<SessionName>()
  /** Deletions that have objects left. Their leases expire instead, so that the empty head stays for `finishDeletion`. */
  readonly #unswept = new WeakSet<SessionName>()
  #checked: Promise<void> | undefined

  constructor(bucket: Bucket, leaseMs: number) {
    super(leaseMs)
    this.#bucket = bucket
    this.#heads = new Heads(bucket)
  }

  override async delete(claim: Claim): Promise<boolean> {
    const isDeleted = await super.delete(claim)
    if (!isDeleted) return false
    this.#unswept.add(claim)
    await this.#heads.sweep(claim)
    this.#unswept.delete(claim)
    return true
  }

  finishDeletion(session: StoredSession): Promise<void> {
    return this.#heads.sweep(session)
  }

  override async release(claim: Claim): Promise<void> {
    this.#released.add(claim)
    try {
      if (!this.#unswept.has(claim)) await super.release(claim)
    } finally {
      if (this.#heldBy(claim)) this.#held.delete(claim.key)
    }
  }

  async inboxes(keys: string[]): Promise<Map<string, InboxItem[]>> {
    const inboxes = new Map<string, InboxItem[]>()
    await this.#heads.inBulk.map(keys, async (key) => {
      const known = this.#held.get(key)
      const head = await unlessDamaged(() => this.#heads.read({ id: '', key }, known))
      if (!head) return
      inboxes.set(key, head.record.inbox)
      const isSameHolder = known && head.record.lease?.holder === known.record.lease?.holder
      if (isSameHolder && this.#held.get(key) === known) this.#held.set(key, head)
    })
    return inboxes
  }

  async session(key: string): Promise<Session | undefined> {
    const head = await this.#heads.read({ id: '', key })
    return head.object && sessionFrom(key, head)
  }

  async sessions(keys: string[]): Promise<Session[]> {
    const sessions = await this.#heads.inBulk.map(keys, (key) => unlessDamaged(() => this.session(key)))
    return sessions.filter((session) => session !== undefined)
  }

  async lines({ key, logId, head, entries }: Session, start: LogStart): Promise<{ from: number; lines: string[] }> {
    const checkpoint =
      start.checkpoints && head.record.checkpoints?.filter((seq) => seq <= entries).at(-start.checkpoints)
    const from = checkpoint ? checkpoint - 1 : start.from
    let reached = startOfTail(head)
    const tail = head.tail.slice(0, Math.max(0, entries - reached.entries))
    if (from >= reached.entries) return { from, lines: tail.slice(from - reached.entries) }

    const listed = await this.#bucket.list(paths.segments(key, logId), { after: paths.segmentsFrom(key, logId, from) })
    // This follows the links back from the head, since restoring a backup can leave the segments of another history.
    const needed: { path: string; skip: number; take: number }[] = []
    for (const path of listed.toReversed()) {
      const { from: start, to: end } = parseSegment(path)
      const isLinked = end.entries === reached.entries && end.checksum === reached.checksum
      // After a gap it goes on, so that the error counts only the entries that are lost.
      const isNeeded = end.entries > from && (isLinked || end.entries < reached.entries)
      if (!isNeeded) continue
      const take = entries - start.entries
      if (take > 0) needed.unshift({ path, skip: Math.max(0, from - start.entries), take })
      reached = start
    }
    const segments = await this.#heads.inBulk.map(needed, async ({ path, skip, take }) => {
      return linesOf((await this.#bucket.get(path))?.text).slice(skip, take)
    })
    return { from, lines: [...segments, tail].flat() }
  }

  async values({ key, logId }: Session, names: string[]): Promise<Map<string, string>> {
    const values = new Map<string, string>()
    await this.#heads.inBulk.map(names, async (name) => {
      const object = await this.#bucket.get(paths.value(key, logId, name))
      if (object) values.set(name, object.text)
    })
    return values
  }

  isLeftover(row: Indexed, { updatedAt }: StoredSession): boolean {
    return row.updatedAt > updatedAt || (row.updatedAt < updatedAt && updatedAt / 1000 < Date.now() - MOVING_MS)
  }

  async ids(): Promise<string[]> {
    let index: Promise<Indexed[]> | undefined
    const heads = await this.#bucket.list(paths.head(''), { only: HEAD_NAME })
    const ids = await this.#heads.inBulk.map(heads, async (path) => {
      const key = path.slice(paths.head('').length)
      const session = await unlessDamaged(async () => [await this.session(key)])
      if (session) return session[0]?.entries ? [session[0].id] : []
      // A session whose head is damaged is still listed, so that it can be found and cleared.
      index ??= this.withPrefix('', Infinity)
      const row = (await index).find((one) => one.key === key)
      return row && !row.isIdTruncated ? [row.id] : []
    })
    return ids.flat()
  }

  async recent({ stage, after, limit }: RecentQuery): Promise<Indexed[]> {
    const options = { after: after && paths.byTime(stage, after), limit, only: LISTING_NAME }
    return (await this.#bucket.list(paths.byTime(stage), options)).map(parseListing)
  }

  async withPrefix(prefix: string, limit: number): Promise<Indexed[]> {
    return (await this.#bucket.list(paths.byId(prefix), { limit, only: LISTING_NAME })).map(parseListing)
  }

  protected async update(
    session: SessionName & Partial<Claim>,
    change: Change,
    { addition }: Write = {},
  ): Promise<Session | undefined> {
    await this.#checkConditions()
    const deadline = performance.now() + CONTENTION_MS
    const unlock = this.#released.has(session) ? undefined : await this.#turns.lock(session.holder ?? session.key)
    try {
      let known = this.#heldBy(session)
      const [outcome] = await pollUntilWon(async (): Promise<[Session | undefined] | undefined> => {
        const old = known ?? (await this.#heads.read(session, undefined, session.isForDeletion))
        known = undefined
        const record = change(old.record)
        if (!record) return [undefined]
        const head = record === old.record ? old : await this.#heads.replace(session, old, record, addition)
        if (head) return [this.#committed(session, old, head)]
        if (performance.now() < deadline) return undefined
        const problem = `other writers have kept replacing ${this.#bucket.urlOf(paths.head(session.key))}`
        throw new AgentError('store_failed', `S3Store: ${problem}. Send fewer messages to one session at a time.`)
      })
      return outcome
    } finally {
      unlock?.()
    }
  }

  #committed(session: SessionName & Partial<Claim>, old: Head, head: Head): Session {
    const { key, holder } = session
    if (holder && !this.#released.has(session)) this.#held.set(key, head)
    // The holder that this one replaces may have died halfway through a write.
    const isTakeover = holder && old.record.lease && old.record.lease.holder !== holder
    if (isTakeover) void this.#heads.sweep(session).catch(() => {})
    return sessionFrom(key, head)
  }

  #heldBy({ key, holder }: SessionName & Partial<Claim>): Head | undefined {
    const head = this.#held.get(key)
    return holder && head?.record.lease?.holder === holder ? head : undefined
  }

  /**
   * A server that ignored conditional writes would let two processes write one session, so this tests for them once.
   */
  #checkConditions(): Promise<void> {
    const check = async (): Promise<void> => {
      const path = `condition-test-${randomUUID()}`
      if (!(await this.#bucket.putIf(path, '', `"${'0'.repeat(32)}"`))) return
      await this.#bucket.delete(path)
      const problem = `the server of ${this.#bucket.urlOf('')} ignores If-Match on writes, so it cannot keep sessions safe`
      throw new AgentError('invalid_config', `S3Store: ${problem}. Use Amazon S3, or another store.`)
    }
    this.#checked ??= check().catch((error) => {
      this.#checked = undefined
      throw error
    })
    return this.#checked
  }
}
