// A coding agent for the terminal.
//
//   npx tsx examples/coding-agent/main.ts                              a scripted demo that needs no key
//   npx tsx examples/coding-agent/main.ts --model openai:ID [FOLDER]   also bedrock:ID and ollama:ID
//
// --sandbox runs commands in bubblewrap, with no approvals. --sessions FOLDER sets where conversations are stored.
// It follows the project's AGENTS.md, and loads skills from .agents/skills. Type while it works to steer it, or type
// /stop. Ctrl-C quits, and the next start in the same folder continues the work.
import { existsSync, lstatSync, readFileSync, realpathSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { Agent, type Decision, type Middleware, type Model, type PendingCall, type ToolContext } from 'loopwright'
import { FileStore } from 'loopwright/file'
import { skills } from 'loopwright/skills'
import { bubblewrap, type ShellInput, workspace } from 'loopwright/workspace'
import { modelNamed } from '../order-support/models.js'
import { demo } from './demo.js'
import { openTerminal, print, type Terminal } from './terminal.js'

interface Settings {
  model: Model
  root: string
  /** Keep it outside `root`, where the agent cannot change its own record of approvals. */
  sessions: string
  sandbox: boolean
  openTerminal(): Terminal
}

const ROLE =
  "You are a coding agent in the user's project. " +
  'Read code before you change it, keep changes small, and run the tests before you say that you are done.'

/** The ids of the calls that the user has chosen to allow always. */
const allowedAlways = new Set<string>()

const isNotAllowed = ({ command }: ShellInput, { state }: ToolContext): boolean => !state.get(`allow:${command}`)

const rememberAllowed: Middleware = {
  tool(request, next) {
    if (allowedAlways.delete(request.callId)) request.state.set(`allow:${(request.input as ShellInput).command}`, true)
    return next()
  },
}

async function createAgent({ model, root, sessions, sandbox }: Settings): Promise<Agent> {
  const { tools } = workspace({
    root,
    commandTimeoutMs: 600_000,
    ...(sandbox ? { sandbox: bubblewrap() } : { needsApproval: isNotAllowed }),
  })
  return new Agent({
    name: 'coder',
    model,
    systemPrompt: [ROLE, projectInstructions(root)].join('\n\n'),
    tools,
    middleware: [rememberAllowed, await skills({ dirs: [join(root, '.agents/skills')].filter(existsSync) })],
    store: new FileStore({ dir: sessions }),
    limits: { maxRounds: 200 },
  })
}

/** A link is ignored, since it could send any of the user's files to the model. */
function projectInstructions(root: string): string {
  const path = join(root, 'AGENTS.md')
  return lstatSync(path, { throwIfNoEntry: false })?.isFile() ? readFileSync(path, 'utf8') : ''
}

/** Asks about each waiting command. Returns nothing if the input ends first, which leaves them waiting. */
async function decide(terminal: Terminal, pending: PendingCall[]): Promise<Record<string, Decision> | undefined> {
  const decisions: Record<string, Decision> = {}
  for (const { id, input } of pending) {
    const answer = await terminal.ask(`Run ${JSON.stringify(input)}? [y]es, [a]lways, or say why not: `)
    if (answer === undefined) return undefined
    if (/^a(lways)?$/i.test(answer)) allowedAlways.add(id)
    decisions[id] = /^(y|yes|a|always)$/i.test(answer) ? { approved: true } : { approved: false, reason: answer }
  }
  return decisions
}

async function chat(settings: Settings): Promise<void> {
  const session = (await createAgent(settings)).session(settings.root)
  session.on('textDelta', ({ text }) => print(text))
  session.on('toolStart', ({ call }) => print(`\n* ${call.name} ${JSON.stringify(call.input).slice(0, 100)}\n`))
  session.on('toolProgress', ({ data }) => print(String(data)))
  session.on('toolEnd', ({ call }) => call.error && print(`  ${call.status}: ${call.error.message}\n`))
  session.on('runEnd', ({ result }) => {
    if (!['completed', 'paused'].includes(result.stopReason)) print(`\n[${result.error?.message ?? result.stopReason}]`)
  })
  const report = (error: Error): void => print(`\n${error.message}\n`)

  let { state, pending } = await session.status()
  const terminal = settings.openTerminal()
  terminal.onInterjection((line) => {
    void (line === '/stop' ? session.stop() : session(line, { whenBusy: 'steer' })).catch(report)
    print('[Noted]\n')
  })
  if (state === 'interrupted') {
    print('Continuing the work that was interrupted.\n')
    pending = (await session.resume()).pending
  }
  for (;;) {
    if (pending.length) {
      const decisions = await decide(terminal, pending)
      if (!decisions) return
      await session.resume({ decisions }).catch(report)
    } else {
      const line = await terminal.ask('> ')
      if (line === undefined) return
      if (line) await session(line).catch(report)
    }
    pending = (await session.status()).pending
  }
}

async function readSettings(): Promise<Settings> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      model: { type: 'string' },
      sandbox: { type: 'boolean', default: false },
      sessions: { type: 'string', default: join(homedir(), '.loopwright', 'coding-agent') },
    },
  })
  const { model, sandbox, sessions } = values
  if (model === undefined) return { ...demo(), sandbox }
  return { model: await modelNamed(model), root: realpathSync(positionals[0] ?? '.'), sessions, sandbox, openTerminal }
}

try {
  await chat(await readSettings())
} catch (error) {
  console.error((error as Error).message)
  process.exit(1)
}
