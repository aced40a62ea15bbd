import { randomUUID } from 'node:crypto'
import {
  accessSync,
  closeSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmdirSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
  writeSync,
} from 'node:fs'
import { hostname } from 'node:os'
import { basename } from 'node:path'
import { digest, leaseLost, RENEWALS_PER_LEASE } from '../shared/leases.js'
import { found, ifExists, PRIVATE_FOLDER, unless } from './io.js'

const HOLDER_NAME = /^\d+\.\w+\.\w+$/
const IS_WINDOWS = process.platform === 'win32'
/** How a rename fails when its target is a folder with something in it. Windows refuses an empty one too. */
const TAKEN = IS_WINDOWS ? ['EPERM'] : ['ENOTEMPTY', 'EEXIST']
/** What a holder's token contains during a write, and between writes. A new token is empty. */
const [WRITING, IDLE] = ['1', '0']
const MAX_SPARES = 256
const SPARE_LIFETIME_MS = 3_600_000

let pidSpace: string | undefined

/** Identifies the PID namespace: the processes of one host and one container, whose ids can be compared. */
function ownPidSpace(): string {
  try {
    pidSpace ??= digest(hostname() + (process.platform === 'linux' ? readlinkSync('/proc/self/ns/pid') : ''))
  } catch {
    pidSpace = digest(randomUUID())
  }
  return pidSpace
}

const newHolder = (): string => `${process.pid}.${ownPidSpace()}.${randomUUID().slice(-12)}`

function hasExited(holder: string): boolean {
  const [pid, space] = holder.split('.')
  if (space !== ownPidSpace()) return false
  try {
    return !process.kill(Number(pid), 0)
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ESRCH'
  }
}

/** Whether a holder's process is gone, or its folder was not touched for `limitMs`. */
function isStale(parent: string, holder: string, limitMs: number): boolean {
  const stats = statSync(`${parent}/${holder}`, { throwIfNoEntry: false })
  return !stats || hasExited(holder) || Math.abs(Date.now() - stats.mtimeMs) >= limitMs
}

const touch = (path: string, seconds = Date.now() / 1000): void => utimesSync(path, seconds, seconds)
/**
 * A path to a file, or its lock, that leads through the holder's folder and so fails after a takeover. That does not
 * hold on Windows, which resolves ".." without looking at the disk.
 */
const byWayOf = (home: string, path: string): string => `${home}/../../${basename(path)}`
const removeTree = (path: string): void => rmSync(path, { recursive: true, force: true })

/**
 * The locks of one store. A lock is the folder `<file>.lock`, holding one folder that is named for the holder.
 * A takeover renames that inner folder, so of any number of takers one wins. Lock-file libraries remove a stale lock
 * and then make a new one, which lets a slow taker remove the winner's.
 */
export class Locks {
  readonly leaseMs: number
  /** Released locks wait here for their next use, since renaming a folder costs far less than making one. */
  readonly #spareDir: string
  readonly #spares: string[] = []
  #hasRemovedStaleSpares = false

  constructor(spareDir: string, leaseMs: number) {
    this.#spareDir = spareDir
    this.leaseMs = leaseMs
  }

  /** The private folder of the file's live holder, if it has one. */
  holderOf(file: string): string | undefined {
    const folder = `${file}.lock`
    if (!statSync(folder, { throwIfNoEntry: false })) return undefined
    const holder = ifExists(() => readdirSync(folder))?.find((name) => HOLDER_NAME.test(name))
    return holder && !isStale(folder, holder, this.leaseMs) ? `${folder}/${holder}` : undefined
  }

  /** Tries once to acquire the lock. Returns `undefined` if a live holder has it, or another process won the race. */
  take(file: string): Lock | undefined {
    const folder = `${file}.lock`
    const holder = this.#takeSpare()
    // Renames a folder that already contains the holder into place. The rename fails if the lock is taken.
    const install = (): Lock => {
      renameSync(`${this.#spareDir}/${holder}`, folder)
      return new Lock(this, file, holder)
    }
    // The spare is missing if another process has just removed it as stale.
    const lock = unless([...TAKEN, 'ENOENT'], install)
    if (lock) return lock
    this.#spares.push(holder)

    const names = ifExists(() => readdirSync(folder)) ?? []
    const other = names.find((name) => HOLDER_NAME.test(name))
    if (!other) {
      for (const stray of names) removeTree(`${folder}/${stray}`)
      unless(['ENOENT', ...TAKEN], () => rmdirSync(folder))
      return undefined
    }
    if (!isStale(folder, other, this.leaseMs)) return undefined
    return ifExists(() => {
      const taker = newHolder()
      touch(`${folder}/${other}`)
      renameSync(`${folder}/${other}`, `${folder}/${taker}`)
      return new Lock(this, file, taker, other)
    })
  }

  /** Moves a lock away for reuse. It fails after a takeover. */
  recycle(file: string, holder: string): boolean {
    if (IS_WINDOWS || this.#spares.length >= MAX_SPARES) return false
    const guarded = byWayOf(`${file}.lock/${holder}`, `${file}.lock`)
    if (!found(() => renameSync(guarded, `${this.#spareDir}/${holder}`))) return false
    this.#spares.push(holder)
    return true
  }

  /** A holder whose lock folder is ready, with a fresh heartbeat. */
  #takeSpare(): string {
    const spare = this.#spares.pop()
    if (spare && found(() => touch(`${this.#spareDir}/${spare}/${spare}`))) return spare
    const holder = newHolder()
    const home = `${this.#spareDir}/${holder}/${holder}`
    mkdirSync(home, PRIVATE_FOLDER)
    writeFileSync(`${home}/token.${holder}`, '')
    if (!this.#hasRemovedStaleSpares) this.#removeStaleSpares()
    return holder
  }

  #removeStaleSpares(): void {
    this.#hasRemovedStaleSpares = true
    for (const name of readdirSync(this.#spareDir)) {
      if (!HOLDER_NAME.test(name) || !isStale(this.#spareDir, name, SPARE_LIFETIME_MS)) continue
      // Rename before deleting, so that an owner that is still alive sees the whole folder or none of it.
      const doomed = `${this.#spareDir}/${newHolder()}`
      if (found(() => renameSync(`${this.#spareDir}/${name}`, doomed))) removeTree(doomed)
    }
  }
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
  readonly #locks: Locks
  readonly #file: string
  readonly #holder: string
  readonly #token: string
  readonly #checkedPath: string
  readonly #lost = new AbortController()
  readonly #heartbeat: NodeJS.Timeout
  #tokenFd: number | undefined
  #renewedAt = Date.now()
  #hasLapsed = false
  #isReleased = false

  constructor(locks: Locks, file: string, holder: string, seizedFrom?: string) {
    this.#locks = locks
    this.#file = file
    this.#holder = holder
    this.home = `${file}.lock/${holder}`
    this.#token = `${this.home}/token.${holder}`
    this.#checkedPath = byWayOf(this.home, file)
    this.seized = seizedFrom !== undefined
    if (this.seized) {
      const token = ifExists(() => readFileSync(`${this.home}/token.${seizedFrom}`, 'latin1'))
      this.isClean = token === '' || token === IDLE
      // The old holder may still have its own token open, so that one is never reused.
      if (this.isClean) writeFileSync(this.#token, '')
      this.#sweep()
    }
    this.#heartbeat = setInterval(() => this.#renew(), locks.leaseMs / RENEWALS_PER_LEASE).unref()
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
      } else if (this.seized || this.#mayHaveExpired() || !this.#locks.recycle(this.#file, this.#holder)) {
        rmSync(this.home, { recursive: true })
        rmdirSync(`${this.#file}.lock`)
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
    this.#hasLapsed ||= Math.abs(Date.now() - this.#renewedAt) > this.#locks.leaseMs / 2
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
    for (const name of readdirSync(this.home)) if (name !== `token.${this.#holder}`) removeTree(`${this.home}/${name}`)
  }
}
