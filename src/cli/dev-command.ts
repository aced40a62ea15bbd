import type { Subject } from '../console/workbench.js'
import { type Command, complain, misuse } from './command.js'
import { agentsIn, checkModulePath, loadModule } from './modules.js'

/** Set for the child process that holds the module, which is this same command. */
const WORKER_VARIABLE = 'LOOPWRIGHT_CONSOLE_WORKER'

async function load(path: string): Promise<Subject> {
  const module = await loadModule(path)
  const starters = Array.isArray(module.starters) ? module.starters.map(String) : []
  return { path, agents: agentsIn(path, module), deps: module.deps, starters }
}

export const dev: Command = {
  usage: '<module>',
  summary: 'Serve a console for the agents and workflows that a module exports',
  takes: [1, 1],
  flags: { port: ['The port on 127.0.0.1. Default: 4747, or a free one', 'number'] },
  async run([path = ''], { port, json }) {
    if (process.env[WORKER_VARIABLE] && process.send) {
      delete process.env[WORKER_VARIABLE]
      return (await import('../console/worker.js')).serveSupervisor(() => load(path))
    }
    if (port !== undefined && !(/^\d{1,5}$/.test(`${port}`) && Number(port) < 65_536)) {
      throw misuse('--port must be a number from 0 to 65535.')
    }
    checkModulePath(path)
    const [{ listen }, { Supervisor }] = await Promise.all([
      import('../console/server.js'),
      import('../console/supervisor.js'),
    ])
    const supervisor = new Supervisor(path, { [WORKER_VARIABLE]: '1' }, complain)
    const url = await listen(supervisor, port === undefined ? undefined : Number(port))
    supervisor.reload()
    const text = `\n  The console is at ${url}\n  It reloads when you save. Press Ctrl+C to stop.\n`
    process.stdout.write(`${json ? JSON.stringify({ url }) : text}\n`)
    await new Promise((resolve) => process.once('SIGINT', resolve).once('SIGTERM', resolve))
    supervisor.close()
    return { text: '', json: { stopped: true } }
  },
}
