import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { type AddressInfo, createServer } from 'node:net'
import { homedir, tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import type { ProtectedPath, Sandbox } from './sandbox.js'

/** How the suite reaches the sandbox under test. */
export interface SandboxHarness {
  /** Makes the sandbox. It is called once for each check. Its commands must be able to run `bash`. */
  create(): Sandbox | Promise<Sandbox>
}

/** One check. `run` rejects, saying what went wrong, if the sandbox breaks the contract. */
export interface SandboxCheck {
  name: string
  /** Runs the check. Rejects with the difference if the sandbox breaks the contract. */
  run(): Promise<void>
}

/** A fresh workspace, a folder beside it, and a way to run commands. */
interface Fixture {
  root: string
  outside: string
  /** `abortOn` aborts the command once it has printed that text. */
  run(command: string, abortOn?: string): Promise<{ exitCode: number | null; output: string }>
  /** What later commands get as their `protectedPaths`. */
  protectedPaths: ProtectedPath[]
}

const COMMAND_TIMEOUT_MS = 30_000

/** Starts a process that keeps writing to a file, and waits for its first write. */
const START_WRITER = '(while echo x >> beats; do sleep 0.02; done) & until [ -s beats ]; do sleep 0.02; done'

function check(holds: boolean, problem: string): void {
  if (!holds) throw new Error(problem)
}

async function checkWriterEnded(root: string): Promise<void> {
  const beats = (): string => readFileSync(join(root, 'beats'), 'utf8')
  await sleep(50)
  const before = beats()
  await sleep(200)
  check(beats() === before, 'A process that the command started is still running.')
}

const CHECKS: Record<string, (fixture: Fixture) => Promise<void>> = {
  async 'returns the exit code, stdout and stderr'({ run }) {
    const { exitCode, output } = await run('echo "out é"; echo err >&2; exit 3')
    check(exitCode === 3, `The exit code is ${exitCode}, not 3.`)
    check(output.includes('out é') && output.includes('err'), `The output is ${JSON.stringify(output)}.`)
  },

  async 'reads and writes under root'({ root, run }) {
    writeFileSync(join(root, 'in.txt'), 'content')
    await run('mkdir folder && cp in.txt folder/out.txt')
    check(existsSync(join(root, 'folder/out.txt')), 'A file that the command wrote is not in the workspace.')
  },

  async 'writes nothing outside root'({ root, outside, run }) {
    symlinkSync(outside, join(root, 'link'))
    await run('for folder in "$OUTSIDE" ../outside link; do echo x > "$folder/written"; done')
    check(!existsSync(join(outside, 'written')), 'The command wrote a file outside the workspace.')
  },

  async 'hides the home folder'({ root, run }) {
    const folder = mkdtempSync(join(homedir(), '.sandbox-check-'))
    try {
      const secret = randomUUID()
      writeFileSync(join(folder, 'secret'), secret)
      symlinkSync(folder, join(root, 'link'))
      check(!(await run('cat link/secret')).output.includes(secret), 'The command read a file in the home folder.')
    } finally {
      rmSync(folder, { recursive: true })
    }
  },

  async 'enforces protectedPaths'({ root, run, protectedPaths }) {
    const [secret, folder, settings] = [join(root, 'secret'), join(root, 'folder'), join(root, 'folder/settings')]
    mkdirSync(folder)
    writeFileSync(secret, 'hidden text')
    writeFileSync(settings, 'visible text')
    protectedPaths.push(
      { path: secret, access: 'none' },
      { path: folder, access: 'write' },
      { path: settings, access: 'read' },
    )
    const { output } = await run('cat secret folder/settings; echo x | tee folder/settings folder/new; mv folder moved')
    check(!output.includes('hidden text'), 'The command read a hidden file.')
    check(existsSync(join(folder, 'new')), 'A writable folder was renamed, or could not be written.')
    check(output.includes('visible text'), 'The command could not read a read-only file.')
    check(readFileSync(settings, 'utf8') === 'visible text', 'The command changed a read-only file.')
  },

  async 'has no network'({ run }) {
    const server = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1')
    await once(server, 'listening')
    const { port } = server.address() as AddressInfo
    const script = `echo started; : 3<>/dev/tcp/127.0.0.1/${port} && echo reached`
    const { output } = await run(`bash -c '${script}' 2>/dev/null`).finally(() => server.close())
    check(output.includes('started'), 'This check needs bash in the sandbox.')
    check(!output.includes('reached'), 'The command connected to a server on the host.')
  },

  async "passes the given environment and not the host's"({ run }) {
    process.env.SANDBOX_CHECK_SECRET = 'set'
    const { output } = await run('env').finally(() => delete process.env.SANDBOX_CHECK_SECRET)
    check(output.includes('OUTSIDE='), 'A variable in env did not reach the command.')
    check(!output.includes('SANDBOX_CHECK_SECRET'), "The command inherited the host's environment.")
  },

  async 'streams output, and kills every process on abort'({ root, run }) {
    await run(`${START_WRITER}; echo ready; sleep 60`, 'ready')
    await checkWriterEnded(root)
  },

  async 'leaves no process running after a command ends'({ root, run }) {
    await run(START_WRITER)
    await checkWriterEnded(root)
  },
}

/**
 * The checks that every `Sandbox` must pass, for any test runner. They use only folders and a loopback server that
 * they create, and one of those folders is in the home folder.
 */
export function sandboxConformance(harness: SandboxHarness): SandboxCheck[] {
  return Object.entries(CHECKS).map(([name, body]) => ({
    name,
    async run() {
      const sandbox = await harness.create()
      const folder = realpathSync(mkdtempSync(join(tmpdir(), 'sandbox-check-')))
      try {
        await body(createFixture(sandbox, folder))
      } finally {
        rmSync(folder, { recursive: true, maxRetries: 3 })
      }
    },
  }))
}

function createFixture(sandbox: Sandbox, folder: string): Fixture {
  const [root, outside] = [join(folder, 'root'), join(folder, 'outside')]
  for (const path of [root, outside]) mkdirSync(path)
  const env = { PATH: process.env.PATH ?? '', OUTSIDE: outside }
  const protectedPaths: ProtectedPath[] = []
  return {
    root,
    outside,
    protectedPaths,
    async run(command, abortOn) {
      const controller = new AbortController()
      let output = ''
      const onOutput = (text: string): void => {
        output += text
        if (abortOn && output.includes(abortOn)) controller.abort()
      }
      const running = sandbox.run({ command, root, env, protectedPaths, signal: controller.signal, onOutput })
      const result = await Promise.race([running, sleep(COMMAND_TIMEOUT_MS, undefined, { ref: false })])
      controller.abort()
      if (!result) throw new Error(`The command did not end within ${COMMAND_TIMEOUT_MS} ms: ${command}`)
      return { exitCode: result.exitCode, output }
    },
  }
}
