import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import type { Readable } from 'node:stream'
import type { SandboxCommand } from './sandbox.js'

/** How a program ended. */
export interface ProgramResult {
  /** `null` if it was killed. */
  exitCode: number | null
  /** What it wrote to file descriptor 3. */
  status: string
}

/**
 * Starts the program beside a watchdog, which kills the group when its pipe from this process closes. So nothing is
 * left running even if this process is killed. stderr joins stdout here, which keeps their order.
 */
const LAUNCHER = '(read -r _ <&4; kill -KILL 0) >/dev/null 2>&1 3>&- & exec "$@" 2>&1 4<&-'

/** How long to wait for output that a process outside the group could hold open forever. */
const DRAIN_MS = 250

/** The arguments that run a command in bash, which models expect, or else in the system's shell. */
export function shellArguments(command: string): string[] {
  return [existsSync('/bin/bash') ? '/bin/bash' : '/bin/sh', '-c', '--', command]
}

/** Runs a program in a process group of its own, and kills the whole group when the program ends or `signal` aborts. */
export async function runInProcessGroup(args: string[], options: SandboxCommand): Promise<ProgramResult> {
  const { root, env, signal, onOutput } = options
  if (signal.aborted) return { exitCode: null, status: '' }
  const child = spawn('/bin/sh', ['-c', LAUNCHER, 'sh', ...args], {
    cwd: root,
    env,
    detached: true,
    stdio: ['ignore', 'pipe', 'ignore', 'pipe', 'pipe'],
  })
  await once(child, 'spawn')
  const killGroup = (): void => {
    try {
      if (child.pid) process.kill(-child.pid, 'SIGKILL')
    } catch {
      // The group has already ended.
    }
  }
  let status = ''
  const closed = new Promise((resolve) => child.on('close', resolve))
  child.stdout?.setEncoding('utf8').on('data', onOutput)
  ;(child.stdio[3] as Readable).setEncoding('utf8').on('data', (text: string) => {
    status = (status + text).slice(-1_000)
  })
  signal.addEventListener('abort', killGroup)
  if (signal.aborted) killGroup()
  const [exitCode] = await once(child, 'exit').finally(() => signal.removeEventListener('abort', killGroup))

  killGroup()
  // The event loop reads pipes between timers and immediates, so a busy process loses no output.
  const closePipes = (): void => {
    for (const pipe of child.stdio) pipe?.destroy()
  }
  const timer = setTimeout(() => setImmediate(closePipes), DRAIN_MS)
  await closed
  clearTimeout(timer)
  return { exitCode, status }
}
