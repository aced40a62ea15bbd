// Holding a lock. locks.ts is about taking one.
import { randomUUID } from 'node:crypto'
import {
  accessSync,
  closeSync,
  openSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmdirSync,
  rmSync,
  statSync,
  writeFileSync,
  writeSync,
} from 'node:fs'
import { basename } from 'node:path'
import { leaseLost, RENEWALS_PER_LEASE } from '../shared/leases.js'
import { found, IS_WINDOWS, ifExists, removeTree, touch } from './io.js'

/** What a holder's token contains during a write, and between writes. A new token is empty. */
const [WRITING, IDLE] = ['1', '0']

export const tokenOf = (home: string, holder: string): string => `${home}/token.${holder}`

/** A lock that has just been taken. */
export interface Grant {
  file: string
  holder: string
  leaseMs: number
  /** The holder that died or froze, if the lock was taken over. */
  seizedFrom?: string
  /** Moves the released lock's folder away for reuse, and returns whether it did. */
  recycle?(lockFolder: string): boolean
}

/**
 * A held lease on one file. Before a write, the holder sets the token in its folder and then checks that the folder is
 * still there. A taker renames the folder and then reads the token. So either the taker sees the write, or the holder
 * sees the takeover and does not write.
 */
export class Lock {
  /** Exists only while the lease is held, so a rename into or out of it is checked and done in one step. */
  readonly home: string
  /** Whether the lock was taken over from a holder that died or froze. */
  readonly seized: boolean
  /** False if the file cannot be trusted until it is replaced: someone may still write to it, or a sync failed. */
  isClean = true
  readonly #grant: Grant
  readonly #token: string
  /**
   * A path to the file that leads through `home`, and so fails after a takeover. That does not hold on Windows, which
   * resolves ".." without looking at the disk.
   */
  readonly #checkedPath: string
  readonly #lost = new AbortController()
  readonly #heartbeat: NodeJS.Timeout
  #tokenFd: number | undefined
  #renewedAt = Date.now()
  #hasLapsed = false
  #isReleased = false

  constructor(grant: Grant) {
    const { file, holder, leaseMs, seizedFrom } = grant
    this.#grant = grant
    this.home = `${file}.lock/${holder}`
    this.#token = tokenOf(this.home, holder)
    this.#checkedPath = `${this.home}/../../${basename(file)}`
    this.seized = seizedFrom !== undefined
    if (seizedFrom !== undefined) {
      const token = ifExists(() => readFileSync(tokenOf(this.home, seizedFrom), 'latin1'))
      this.isClean = token === '' || token === IDLE
      // The old holder may still have its own token open, so that one is never reused.
      if (this.isClean) writeFileSync(this.#token, '')
      this.#sweep()
    }
    this.#heartbeat = setInterval(() => this.#renew(), leaseMs / RENEWALS_PER_LEASE).unref()
  }

  get signal(): AbortSignal {
    return this.#lost.signal
  }

  /** Whether the lease has been held without a break until now. */
  isHeld(): boolean {
    if (this.#isReleased) return false
    if (!found(() => accessSync(this.home))) this.#lost.abort(leaseLost())
    return !this.signal.aborted
  }

  /** Throws `lease_lost` unless `isHeld()`. */
  check(): void {
    if (!this.isHeld()) throw this.signal.reason ?? leaseLost()
  }

  /** The size of the locked file, or `undefined` if it is gone. Like `check`, it throws if the lease is lost. */
  checkedSize(): number | undefined {
    const size = statSync(this.#checkedPath, { throwIfNoEntry: false })?.size
    if (size === undefined || IS_WINDOWS || this.#isReleased) this.check()
    return size
  }

  /**
   * Runs synchronous changes to the file, unless the lease is lost. A takeover during them is detected by the new
   * holder.
   */
  whileWriting(write: () => void): void {
    if (this.#isReleased) throw leaseLost()
    this.#tokenFd ??= openSync(this.#token, 'r+')
    writeSync(this.#tokenFd, WRITING, 0)
    try {
      this.check()
      write()
    } finally {
      writeSync(this.#tokenFd, IDLE, 0)
      // Windows cannot rename a folder that has an open file in it.
      if (IS_WINDOWS) this.#closeToken()
    }
  }

  /** Deletes a path by way of `home`, so that a holder who was replaced cannot. Returns whether it existed. */
  remove(path: string): boolean {
    const doomed = `${this.home}/${randomUUID()}`
    const existed = found(() => renameSync(path, doomed))
    if (existed) removeTree(doomed)
    else this.check()
    return existed
  }

  /** Records that the file must be replaced, for this holder and the next. */
  markUnclean(): void {
    this.isClean = false
    this.#closeToken()
    rmSync(this.#token, { force: true })
  }

  /** Records that the file was replaced or deleted. */
  markClean(): void {
    if (!this.isClean) writeFileSync(this.#token, '')
    this.isClean = true
  }

  /**
   * It never fails: a lock that stays behind expires. With `isSuspect`, or if it is not clean, the lock is left expired,
   * so that the next holder seizes it at once and checks the file.
   */
  release(isSuspect: boolean): void {
    if (this.#isReleased) return
    this.#isReleased = true
    clearInterval(this.#heartbeat)
    try {
      this.#closeToken()
      if (isSuspect || !this.isClean) {
        // Unfinished files may be what keeps a disk full.
        this.#sweep()
        touch(this.home, 0)
      } else if (this.#mayHaveExpired() || !this.#grant.recycle?.(`${this.#checkedPath}.lock`)) {
        rmSync(this.home, { recursive: true })
        rmdirSync(`${this.#grant.file}.lock`)
      }
    } catch {}
  }

  #closeToken(): void {
    const fd = this.#tokenFd
    this.#tokenFd = undefined
    if (fd !== undefined) closeSync(fd)
  }

  /** Whether the heartbeat has been late, in which case another process may be about to take over. */
  #mayHaveExpired(): boolean {
    this.#hasLapsed ||= Math.abs(Date.now() - this.#renewedAt) > this.#grant.leaseMs / 2
    return this.#hasLapsed
  }

  #renew(): void {
    try {
      const now = Date.now()
      if (!found(() => touch(this.home))) this.isHeld()
      this.#mayHaveExpired()
      this.#renewedAt = now
    } catch {
      // If this keeps failing the lease expires, and the next append detects that.
    }
  }

  /** Removes drafts and unfinished files. */
  #sweep(): void {
    for (const name of readdirSync(this.home)) if (name !== basename(this.#token)) removeTree(`${this.home}/${name}`)
  }
}
