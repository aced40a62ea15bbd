import { access, constants, mkdir, stat, writeFile } from 'node:fs/promises'
import { dirname } from 'node:path'
import type { SessionOwner } from '../agent/owner.js'
import { casesFrom, checkCase } from '../evals/cases.js'
import { type EvaluateOptions, evaluate, isReport } from '../evals/evaluate.js'
import { evalHtml } from '../evals/report.js'
import type { EvalCase } from '../evals/types.js'
import { groupBy } from '../inspect/results.js'
import type { RunResult } from '../protocol/result.js'
import { isBackground } from '../runtime/internal-ids.js'
import { defined, isRecord } from '../support/objects.js'
import { messageOf } from '../support/text.js'
import { type Command, type Flags, misuse } from './command.js'
import { filesIn, runsIn, valuesIn } from './files.js'
import { agentsIn, loadModule } from './modules.js'

/** The largest page of `sessions()`. */
const MAX_SESSIONS = 1_000

/**
 * The cases in a file that holds cases, saved results, or a session. A store's folder also holds the sessions of background
 * sub-agents, which are no turns of its agent, so those count only in a file that was named.
 */
async function casesInFile(path: string, isNamed: boolean): Promise<(EvalCase | string)[]> {
  const values = await valuesIn(path)
  const isRecording = (value: unknown): boolean =>
    isRecord(value) && ('runId' in value || 'format' in value || isRecord(value.result))
  if (!values.some(isRecording)) {
    for (const [index, one] of values.entries()) {
      if (typeof one !== 'string') checkCase(`${path}: cases[${index}]`, one as EvalCase)
    }
    return values as EvalCase[]
  }
  const runs = new Map<string, RunResult>()
  for await (const run of runsIn(path)) if (isNamed || !isBackground(run.sessionId)) runs.set(run.runId, run)
  const sessions = groupBy(runs, ([runId, { sessionId }]) => sessionId ?? runId)
  return [...sessions.values()].flatMap((pairs) => casesFrom(pairs.map(([, run]) => run)))
}

async function casesInStore(agent: SessionOwner, limit: number, prefix?: string): Promise<EvalCase[]> {
  const cases: EvalCase[] = []
  for (const { id } of (await agent.sessions({ limit, prefix })).sessions)
    cases.push(...casesFrom(await agent.session(id).runs()))
  if (cases.length) return cases
  const which = prefix ? 'session with that prefix' : 'session'
  throw misuse(`The agent's store has no ${which} that holds a completed or paused turn. Check its "store" option.`)
}

async function baselineIn(path: string): Promise<unknown> {
  const [report] = await valuesIn(path)
  if (isReport(report)) return report
  throw misuse(`--baseline must be a report that --out wrote, and ${path} is not one.`)
}

async function checkWritable(path: string): Promise<void> {
  try {
    await mkdir(dirname(path), { recursive: true })
    const existing = await stat(path).catch(() => undefined)
    if (existing?.isDirectory() || /[\\/]$/.test(path)) throw new Error('it is a folder. Name a file in it')
    await access(existing ? path : dirname(path), constants.W_OK)
  } catch (cause) {
    throw misuse(`Cannot write ${path}: ${messageOf(cause)}.`)
  }
}

function numberOf(flags: Flags, name: string): number | undefined {
  if (flags[name] === undefined) return undefined
  if (/^\d*\.?\d+$/.test(`${flags[name]}`.slice(0, 30))) return Number(flags[name])
  throw misuse(`--${name} must be a number.`)
}

function chooseAgent(agents: Map<string, SessionOwner>, name: Flags[string]): SessionOwner {
  const agent = name === undefined && agents.size === 1 ? agents.values().next().value : agents.get(`${name}`)
  if (agent) return agent
  throw misuse(`Choose one of the module's agents with --agent: ${[...agents.keys()].join(', ')}.`)
}

export const evalCommand: Command = {
  usage: '<module> [cases]...',
  summary: 'Run cases against an agent and score them',
  takes: [1, Infinity],
  flags: {
    agent: ['Which agent or workflow, if the module exports several', 'name'],
    sessions: ["Take cases from the latest sessions in the agent's store", 'count'],
    prefix: ['With --sessions: only ids that start with this', 'text'],
    repeat: ['Runs of each case. Default: 1', 'count'],
    'min-pass-rate': ["The share of a case's runs that must pass. Default: 1", '0-1'],
    concurrency: ['Runs at once. Default: 4', 'count'],
    'max-cost': ['The budget of all runs and judges', 'usd'],
    'run-tools': ['Tools that really run, with commas between them', 'names'],
    baseline: ['Fail only for cases that are worse than in this report', 'file'],
    out: ['Write the report as JSON', 'file'],
    html: ['Write the report as a page', 'file'],
  },
  async run([path = '', ...sources], flags) {
    const sessions = numberOf(flags, 'sessions')
    if (sessions !== undefined && !(Number.isInteger(sessions) && sessions >= 1 && sessions <= MAX_SESSIONS))
      throw misuse(`--sessions must be a whole number from 1 to ${MAX_SESSIONS}.`)
    if (flags.prefix !== undefined && !sessions)
      throw misuse('--prefix chooses among sessions, so it needs --sessions.')
    const module = await loadModule(path)
    const agent = chooseAgent(agentsIn(path, module), flags.agent)
    let cases: EvaluateOptions['cases'] = sessions ? await casesInStore(agent, sessions, flags.prefix as string) : []
    for (const source of sources)
      for await (const file of filesIn(source)) cases = [...cases, ...(await casesInFile(file, file === source))]
    if (!sessions && !sources.length) cases = (module.cases ?? []) as EvalCase[]
    if (!cases.length && sources.length) throw misuse(`There is no case to run in ${sources.join(', ')}.`)
    if (!cases.length)
      throw misuse(`There is no case to run. Export "cases" from ${path}, name a file of cases, or pass --sessions.`)
    // A path that cannot be written must show before any run is paid for.
    for (const file of [flags.out, flags.html]) if (file) await checkWritable(`${file}`)

    const fromFlags = defined({
      repeat: numberOf(flags, 'repeat'),
      minPassRate: numberOf(flags, 'min-pass-rate'),
      concurrency: numberOf(flags, 'concurrency'),
      maxCostUsd: numberOf(flags, 'max-cost'),
      runTools: (flags['run-tools'] as string | undefined)?.match(/[^\s,]+/g) ?? undefined,
      baseline: flags.baseline === undefined ? undefined : await baselineIn(`${flags.baseline}`),
    })
    const deps = typeof module.deps === 'function' ? await module.deps('eval') : module.deps
    const report = await evaluate({ agent, cases, scorers: module.scorers, deps, ...fromFlags } as EvaluateOptions)
    if (flags.out) await writeFile(`${flags.out}`, `${JSON.stringify(report, null, 2)}\n`)
    if (flags.html) await writeFile(`${flags.html}`, evalHtml(report))
    return { text: String(report), json: report, troubled: !report.passed }
  },
}
