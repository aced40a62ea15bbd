import { lstatSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { disable } from './git-settings.js'

// A rebase or a cherry-pick that has stopped keeps its remaining steps in files. Those must stay writable, so that a
// command can continue it, and so they are checked afterwards.

const MAX_BYTES = 10_000_000
const OWN_STRATEGY = /^(\s*strategy = )?(ort|recursive|resolve|octopus|ours|subtree)$/

/** For each file, a test of whether one of its lines makes git run a program. */
const SEQUENCE_FILES: Record<string, (line: string) => boolean> = {
  'rebase-merge/git-rebase-todo': (line) => /^\s*(x|exec)/.test(line),
  'rebase-merge/strategy': (line) => line !== '' && !OWN_STRATEGY.test(line),
  'sequencer/opts': (line) => /strategy(?!-)/i.test(line) && !OWN_STRATEGY.test(line),
}

/** The lines of a file, or the path of a link or anything else that keeps them from being checked. */
function linesOf(path: string): string[] | string {
  const folder = lstatSync(dirname(path), { throwIfNoEntry: false })
  if (!folder?.isDirectory()) return folder ? dirname(path) : []
  const file = lstatSync(path, { throwIfNoEntry: false })
  if (!file) return []
  return file.isFile() && file.size <= MAX_BYTES ? readFileSync(path, 'latin1').split('\n') : path
}

/** The lines in a git folder's unfinished sequences that run a program. */
export function pendingPrograms(gitFolder: string): string[] {
  return Object.entries(SEQUENCE_FILES).flatMap(([name, runsProgram]) => {
    const lines = linesOf(join(gitFolder, name))
    return Array.isArray(lines) ? lines.filter(runsProgram) : []
  })
}

/** Takes out such lines unless they are `allowed`. Returns the new paths of the originals. */
export function disablePendingPrograms(gitFolder: string, allowed: ReadonlySet<string>): string[] {
  return Object.entries(SEQUENCE_FILES).flatMap(([name, runsProgram]) => {
    const path = join(gitFolder, name)
    const lines = linesOf(path)
    if (!Array.isArray(lines)) return disable(lines)
    const kept = lines.filter((line) => !runsProgram(line) || allowed.has(line))
    if (kept.length === lines.length) return []
    const original = disable(path)
    writeFileSync(path, kept.join('\n'), { encoding: 'latin1', flag: 'wx' })
    return original
  })
}
