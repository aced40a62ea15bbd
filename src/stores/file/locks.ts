// Taking a lock. lock.ts is about holding one.
import { randomUUID } from 'node:crypto'
import { mkdirSync, readdirSync, readlinkSync, renameSync, rmdirSync, statSync, writeFileSync } from 'node:fs'
import { hostname } from 'node:os'
import { digest } from '../shared/leases.js'
import { found, IS_WINDOWS, ifExists, PRIVATE_FOLDER, removeTree, touch, unless } from './io.js'
import { Lock, tokenOf } from './lock.js'

const HOLDER_NAME = /^\d+\.\w+\.\w+$/
/** How a rename fails when its target is a folder with something in it. Windows refuses an empty one too. */
const TAKEN = IS_WINDOWS ? ['EPERM'] : ['ENOTEMPTY', 'EEXIST']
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

/**
 * The locks of one store. A lock is the folder `<file>.lock`, holding one folder that is named for the holder.
 * A takeover renames that inner folder, so of any number of takers one wins. Lock-file libraries remove a stale lock
 * and then make a new one, which lets a slow taker remove the winner's.
 */
export class Locks {
  readonly #leaseMs: number
  /** Released locks wait here for their next use, since renaming a folder costs far less than making one. */
  readonly #spareDir: string
  readonly #spares: string[] = []
  #hasClaimedStaleSpares = false

  constructor(spareDir: string, leaseMs: number) {
    this.#spareDir = spareDir
    this.#leaseMs = leaseMs
  }

  /** The private folder of the file's live holder, if it has one. */
  holderOf(file: string): string | undefined {
    const folder = `${file}.lock`
    if (!statSync(folder, { throwIfNoEntry: false })) return undefined
    const holder = ifExists(() => readdirSync(folder))?.find((name) => HOLDER_NAME.test(name))
    return holder && !isStale(folder, holder, this.#leaseMs) ? `${folder}/${holder}` : undefined
  }

  /** Tries once to acquire the lock. Returns `undefined` if a live holder has it, or another process won the race. */
  take(file: string): Lock | undefined {
    const folder = `${file}.lock`
    const leaseMs = this.#leaseMs
    const holder = this.#takeSpare()
    // Renames a folder that already contains the holder into place. The rename fails if the lock is taken.
    const install = (): Lock => {
      renameSync(`${this.#spareDir}/${holder}`, folder)
      return new Lock({ file, holder, leaseMs, recycle: (lockFolder) => this.#recycle(lockFolder, holder) })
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
    if (!isStale(folder, other, leaseMs)) return undefined
    return ifExists(() => {
      const taker = newHolder()
      touch(`${folder}/${other}`)
      renameSync(`${folder}/${other}`, `${folder}/${taker}`)
      return new Lock({ file, holder: taker, leaseMs, seizedFrom: other })
    })
  }

  #recycle(lockFolder: string, holder: string): boolean {
    if (IS_WINDOWS || this.#spares.length >= MAX_SPARES) return false
    if (!found(() => renameSync(lockFolder, `${this.#spareDir}/${holder}`))) return false
    this.#spares.push(holder)
    return true
  }

  /** A holder whose lock folder is ready, with a fresh heartbeat. */
  #takeSpare(): string {
    const spare = this.#spares.pop()
    if (spare && found(() => touch(`${this.#spareDir}/${spare}/${spare}`))) return spare
    const holder = newHolder()
    if (!this.#hasClaimedStaleSpares && this.#claimStaleSpares(holder)) return holder
    const home = `${this.#spareDir}/${holder}/${holder}`
    mkdirSync(home, PRIVATE_FOLDER)
    writeFileSync(tokenOf(home, holder), '')
    return holder
  }

  /** Deletes the spares that other processes have left. It keeps one for `holder`, and returns whether there was one. */
  #claimStaleSpares(holder: string): boolean {
    this.#hasClaimedStaleSpares = true
    let hasKeptOne = false
    for (const old of ifExists(() => readdirSync(this.#spareDir)) ?? []) {
      if (!HOLDER_NAME.test(old) || !isStale(this.#spareDir, old, SPARE_LIFETIME_MS)) continue
      // The rename comes first, so that an owner that is still alive sees the whole folder or none of it.
      const claimed = `${this.#spareDir}/${hasKeptOne ? newHolder() : holder}`
      if (!found(() => renameSync(`${this.#spareDir}/${old}`, claimed))) continue
      if (!hasKeptOne && ifExists(() => handOver(claimed, old, holder))) hasKeptOne = true
      else removeTree(claimed)
    }
    return hasKeptOne
  }
}

/**
 * Gives a spare a new holder, which is quicker than deleting it and making another. Returns false if a power cut has left
 * more than the token in it.
 */
function handOver(spare: string, from: string, to: string): boolean {
  const home = `${spare}/${to}`
  renameSync(`${spare}/${from}`, home)
  renameSync(tokenOf(home, from), tokenOf(home, to))
  touch(home)
  return readdirSync(home).length === 1
}
