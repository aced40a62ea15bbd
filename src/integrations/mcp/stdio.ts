import { type ChildProcess, type ChildProcessWithoutNullStreams, execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import type { Stream } from 'node:stream'
import { StringDecoder } from 'node:string_decoder'
import { setTimeout as sleep } from 'node:timers/promises'
import { stripVTControlCharacters } from 'node:util'
import type { JSONRPCMessage, Transport } from '@modelcontextprotocol/client'
import type { StdioServerParameters } from '@modelcontextprotocol/client/stdio'
import { printable } from '../../support/printable.js'
import { lineSplitter, withExactResult } from './lines.js'
import type { StdioServer } from './options.js'
import type { Sdk } from './sdk.js'
import type { Secrets } from './secrets.js'

/** How long a server gets to end by itself, and again after SIGTERM. */
const GRACE_MS = 2_000
const POLL_MS = 20
const MAX_LOG_CHARS = 2_000

/** Waits for its input to close, which happens however this process ends, and then ends the group. */
const WATCHDOG = 'read _; kill -TERM -"$1" && sleep 2 && kill -KILL -"$1"'

/** A transport whose `close` ends every process that the server started, and the end of the server's log. */
export async function stdioTransport(
  sdk: Sdk,
  server: StdioServer,
  secrets: Secrets,
): Promise<{ transport: Transport; log(): string }> {
  const { StdioClientTransport, getDefaultEnvironment } = await import('@modelcontextprotocol/client/stdio')
  const {
    command,
    args = [],
    cwd,
    onStderr = (text) => void process.stderr.write(printable(secrets.hide(text))),
  } = server
  const given = Object.entries(server.env ?? {}).filter((entry): entry is [string, string] => entry[1] !== undefined)
  const parameters = {
    command,
    args: [...args],
    cwd,
    env: { ...getDefaultEnvironment(), ...Object.fromEntries(given) },
  }

  let tail = ''
  const log = (): string => stripVTControlCharacters(secrets.hide(tail)).slice(-MAX_LOG_CHARS).trim()
  const follow = (stderr: Stream | null): void => {
    const decoder = new StringDecoder()
    stderr?.on('data', (bytes: Buffer) => {
      const text = decoder.write(bytes)
      // More is kept than is shown, so that a secret at the start of what is shown is still recognised.
      tail = (tail + text).slice(-4 * MAX_LOG_CHARS)
      onStderr(text)
    })
  }
  if (process.platform !== 'win32') return { transport: new ProcessGroupTransport(sdk, parameters, follow), log }

  // Windows has no process groups, and the SDK knows how to start a .cmd file there.
  class ProcessTreeTransport extends StdioClientTransport {
    override async close(): Promise<void> {
      const { pid } = this
      if (pid) await new Promise((done) => execFile('taskkill', ['/pid', String(pid), '/t', '/f'], done))
      await super.close()
    }
  }
  const transport = new ProcessTreeTransport({ ...parameters, stderr: 'pipe' })
  follow(transport.stderr)
  return { transport, log }
}

/** The SDK's own transport signals only the process that it started, which under `npx` is a wrapper. */
class ProcessGroupTransport implements Transport {
  onclose?: () => void
  onerror?: (error: Error) => void
  onmessage?: (message: JSONRPCMessage) => void
  /** With `pid`, this is how the SDK knows a stdio transport. */
  readonly stderr = null
  readonly #sdk: Sdk
  readonly #parameters: StdioServerParameters
  readonly #follow: (stderr: Stream) => void
  #child?: ChildProcessWithoutNullStreams
  #watchdog?: ChildProcess
  #drained = false
  #closing?: Promise<void>

  constructor(sdk: Sdk, parameters: StdioServerParameters, follow: (stderr: Stream) => void) {
    this.#sdk = sdk
    this.#parameters = parameters
    this.#follow = follow
  }

  get pid(): number | undefined {
    return this.#child?.pid
  }

  async start(): Promise<void> {
    const { command, args, cwd, env } = this.#parameters
    const child = spawn(command, args ?? [], { cwd, env, detached: true })
    this.#child = child
    await once(child, 'spawn')
    // A separate process group does not receive Ctrl-C, so a watchdog ends it if this process dies.
    this.#watchdog = spawn('/bin/sh', ['-c', WATCHDOG, 'sh', String(child.pid)], {
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
    })
    for (const source of [child, child.stdin, this.#watchdog]) source.on('error', (error) => this.onerror?.(error))
    child.once('exit', () => this.close())
    child.once('close', () => {
      this.#drained = true
    })
    this.#follow(child.stderr)

    const linesOf = lineSplitter()
    child.stdout.setEncoding('utf8').on('data', (text: string) => {
      try {
        for (const line of linesOf(text)) this.#receive(line)
      } catch (tooLarge) {
        this.onerror?.(tooLarge as Error)
        child.stdout.destroy()
        void this.close()
      }
    })
  }

  #receive(line: string): void {
    try {
      this.onmessage?.(this.#sdk.deserializeMessage(withExactResult(line)))
    } catch (notAMessage) {
      this.onerror?.(notAMessage as Error)
    }
  }

  async send(message: JSONRPCMessage): Promise<void> {
    const { SdkError, SdkErrorCode, serializeMessage } = this.#sdk
    if (!this.#child || this.#closing) throw new SdkError(SdkErrorCode.NotConnected, 'Not connected')
    this.#child.stdin.write(serializeMessage(message))
  }

  close(): Promise<void> {
    this.#closing ??= this.#endGroup().then(() => this.onclose?.())
    return this.#closing
  }

  async #endGroup(): Promise<void> {
    const child = this.#child
    const pid = child?.pid
    if (!pid) return
    const signalGroup = (signal: NodeJS.Signals | 0): boolean => {
      try {
        return process.kill(-pid, signal)
      } catch {
        return false
      }
    }
    child.stdin.end()
    await withinGrace(() => this.#drained)
    if (signalGroup('SIGTERM')) await withinGrace(() => !signalGroup(0))
    if (signalGroup('SIGKILL')) await withinGrace(() => this.#drained)
    this.#watchdog?.kill()
    child.stdout.destroy()
    child.stderr.destroy()
  }
}

async function withinGrace(isDone: () => boolean): Promise<void> {
  for (let waitedMs = 0; waitedMs < GRACE_MS && !isDone(); waitedMs += POLL_MS) await sleep(POLL_MS)
}
