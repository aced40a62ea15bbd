import { spawn } from 'node:child_process'
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { build } from 'esbuild'

const ROOT = join(import.meta.dirname, '../../..')

/** Bundles a script once, so that each child that runs it starts fast. */
export async function bundleChild(script) {
  mkdirSync(join(ROOT, '.cache'), { recursive: true })
  const dir = mkdtempSync(join(ROOT, '.cache', 'child-'))
  const outfile = join(dir, 'child.mjs')
  const external = ['pg', 'libsql', '@aws-sdk/*', '@temporalio/*']
  const tsconfig = join(ROOT, 'tsconfig.json')
  await build({ entryPoints: [script], outfile, bundle: true, platform: 'node', format: 'esm', external, tsconfig })
  const children = new Set()
  return {
    /** `maxFileBlocks` makes writes fail past that many 512-byte blocks of a file. `wrapper` is a command to run it under. */
    async start(settings, { maxFileBlocks, wrapper = [] } = {}) {
      const limit = maxFileBlocks ? ['sh', '-c', `ulimit -f ${maxFileBlocks}; exec "$0" "$@"`] : []
      const child = new Child([...limit, ...wrapper, process.execPath, outfile, JSON.stringify(settings)])
      children.add(child)
      await child.noted('ready')
      return child
    },
    async killAll() {
      await Promise.all([...children].map((child) => child.kill()))
      children.clear()
    },
    remove: () => rmSync(dir, { recursive: true }),
  }
}

/** A process that runs `serveJobs`. What is awaited of it rejects with the code `died` if it does. */
class Child {
  #process
  #exited
  #waiting = new Map()
  #jobs = 0

  constructor([command, ...args]) {
    this.#process = spawn(command, args, { stdio: ['ignore', 'ignore', 'inherit', 'ipc'] })
    this.#exited = new Promise((resolve) => this.#process.on('close', (code, signal) => resolve(signal ?? code)))
    this.#process.on('message', (message) => this.#waiting.get(message.job ?? message.note)?.(message))
  }

  #answer(key) {
    return new Promise((resolve, reject) => {
      this.#waiting.set(key, ({ value, error }) => (error ? reject(error) : resolve(value)))
      this.#exited.then((how) => reject({ code: how === 'SIGKILL' ? 'died' : 'crashed', message: `ended by ${how}` }))
    })
  }

  run(name, args) {
    const job = this.#jobs++
    this.#process.send({ job, name, args }, () => {})
    return this.#answer(job)
  }

  noted(note) {
    return this.#answer(note)
  }

  signal(name) {
    this.#process.kill(name)
  }

  kill() {
    this.signal('SIGKILL')
    return this.#exited
  }
}
