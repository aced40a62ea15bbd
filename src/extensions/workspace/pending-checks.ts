import { randomUUID } from 'node:crypto'
import { accessSync, constants } from 'node:fs'
import { lstat, mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { CallNotes } from '../../index.js'
import { hashOf } from './files.js'
import { type Baseline, disableNewSettings } from './protection.js'

// Git's settings are checked when a command ends. If the process dies first, another must do that, so the baseline is
// stored twice: in a file, which any process on this machine finds, and with the call, which a resume finds anywhere.

const NOTE = 'gitSettings'
/** A process with the id in a file that is older than this is taken to be another one. */
const LONGEST_COMMAND_MS = 3_600_000

/** The names of the files of this process's commands. */
const running = new Set<string>()
/** The latest search for files that were left. Two at once would rename the same settings. */
let lastSearch: Promise<unknown> = Promise.resolve()

function succeeds(action: () => unknown): boolean {
  try {
    action()
    return true
  } catch {
    return false
  }
}

/** A folder that only this user can write. Unlike `/tmp`, `/var/tmp` outlasts a reboot. */
async function privateFolder(): Promise<string> {
  const user = process.getuid?.()
  const parent = succeeds(() => accessSync('/var/tmp', constants.W_OK)) ? '/var/tmp' : tmpdir()
  const folder = join(parent, `loopwright-commands-${user}`)
  await mkdir(folder, { recursive: true, mode: 0o700 })
  const stats = await lstat(folder)
  if (stats.isDirectory() && stats.uid === (user ?? stats.uid)) return folder
  throw new Error(`${folder} is not a folder of this user's. Remove it.`)
}

/** Stores a command's baseline. Returns the function that checks the settings once the command has ended. */
export async function beginCheck(root: string, baseline: Baseline, notes: CallNotes): Promise<() => Promise<string[]>> {
  await notes.set(NOTE, baseline)
  const folder = await privateFolder()
  const name = `${hashOf(root)}.${process.pid}.${randomUUID()}`
  running.add(name)
  await writeFile(join(folder, `new-${name}`), JSON.stringify(baseline), { flush: true })
  await rename(join(folder, `new-${name}`), join(folder, name))
  return () =>
    disableNewSettings(root, baseline).finally(async () => {
      await rm(join(folder, name), { force: true })
      running.delete(name)
      await forget(notes)
    })
}

/** A later check against this baseline would disable what the user has set since. It is too late once the call has an outcome. */
const forget = (notes: CallNotes): Promise<void> => notes.set(NOTE, undefined).catch(() => {})

/** Checks the settings after an interrupted call, unless that was done. */
export async function finishCheckOf(root: string, notes: CallNotes): Promise<undefined> {
  const baseline = notes.get<Baseline>(NOTE)
  if (!baseline) return
  await finishChecks(root)
  await disableNewSettings(root, baseline)
  await forget(notes)
}

/** Checks the settings after the commands that other processes on this machine began in `root` and have not checked. */
export function finishChecks(root: string): Promise<string[]> {
  const search = lastSearch.then(async () => {
    const folder = await privateFolder()
    const names = (await readdir(folder)).filter((name) => name.startsWith(hashOf(root)) && !running.has(name))
    const notes: string[] = []
    for (const name of names) notes.push(...(await finishCheckIn(root, join(folder, name), Number(name.split('.')[1]))))
    return notes
  })
  lastSearch = search.catch(() => {})
  return search
}

async function finishCheckIn(root: string, file: string, pid: number): Promise<string[]> {
  const found = await Promise.all([readFile(file, 'utf8'), lstat(file)]).catch((error) => {
    if (error.code !== 'ENOENT') throw error
  })
  if (!found) return []
  const [text, { mtimeMs }] = found
  const notes = await disableNewSettings(root, JSON.parse(text))
  const mayStillRun = pid !== process.pid && succeeds(() => process.kill(pid, 0))
  if (!mayStillRun || Date.now() - mtimeMs > LONGEST_COMMAND_MS) await rm(file, { force: true })
  return notes
}
