// Runs conversations on a FileStore for the parent process, and kills itself at the point that a job names.
import { execSync } from 'node:child_process'
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { Agent, textOf, tool } from 'loopwright'
import { codeMode } from 'loopwright/code-mode'
import { FileStore } from 'loopwright/file'
import { ScriptedModel } from 'loopwright/testing'
import { workspace } from 'loopwright/workspace'
import { z } from 'zod'
import { serveJobs } from '../stores/support/serve-jobs.js'

let fatalPoint
const reach = (point) => point === fatalPoint && process.kill(process.pid, 'SIGKILL')

const { renameSync } = fs
const { open } = fs.promises
const isTemporary = (path) => String(path).includes('.loopwright-')
fs.renameSync = (from, to) => {
  if (isTemporary(from)) reach('before the rename')
  renameSync(from, to)
  if (isTemporary(from)) reach('after the rename')
}
fs.promises.open = async (path, ...rest) => {
  const file = await open(path, ...rest)
  if (isTemporary(path)) reach('with an empty temporary file')
  return file
}
syncBuiltinESMExports()

/** Runs a command on the host, and can kill this process before the command is seen to end. */
const fatalSandbox = {
  async run({ command, root }) {
    execSync(command, { cwd: root })
    reach('in a command')
    return { exitCode: 0 }
  },
}

function sessionIn(folder, sandboxed) {
  const step = (name, options) =>
    tool({
      name,
      description: 'A step.',
      input: z.object({ id: z.string(), place: z.number().optional() }),
      async execute({ id, place }) {
        await sleep(Math.random() * 30)
        fs.appendFileSync(join(folder, 'effects'), `${name} ${id} ${place ?? ''}\n`)
        reach(`${name} ${id}`)
        return id
      },
      ...options,
    })
  const { tools } = workspace({ root: join(folder, 'root'), sandbox: sandboxed ? fatalSandbox : undefined })
  const model = new ScriptedModel(({ messages }) => {
    const last = messages.at(-1)!
    return last.role === 'user' ? { toolCalls: [JSON.parse(textOf(last.content))] } : 'Done.'
  })
  const middleware = [
    codeMode({ tools: [step('reserve'), step('ship', { needsApproval: ({ id }) => id === 'F' }), ...tools] }),
  ]
  return new Agent({ model, tools, middleware, store: new FileStore({ dir: join(folder, 'store') }) }).session('s')
}

serveJobs({
  start({ folder, call, dieAt, sandboxed }) {
    fatalPoint = dieAt
    return sessionIn(folder, sandboxed)(JSON.stringify(call))
  },
  resume({ folder, decisions, dieAt, sandboxed }) {
    fatalPoint = dieAt
    return sessionIn(folder, sandboxed).resume({ decisions })
  },
})
