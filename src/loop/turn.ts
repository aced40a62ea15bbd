import { checkInputFits } from '../context/sizes.js'
import { resultOf, withResult } from '../log/results.js'
import type { RunState } from '../log/run-state.js'
import type { Decided, StoredLimits, TurnStarted } from '../protocol/entries.js'
import type { Limits } from '../protocol/limits.js'
import type { Message } from '../protocol/messages.js'
import type { RunResult } from '../protocol/result.js'
import { clone } from '../support/objects.js'
import { outputInstruction, parseOutput } from './answer.js'
import { requestSetupOf } from './context-host.js'
import { checkPriced } from './limits.js'
import { endRun, runLoop, startClock } from './loop.js'
import { asAgentError } from './middleware.js'
import type { Run } from './run.js'
import { checkToolChoice } from './tool-choice.js'

const INTERRUPTED_NOTICE = 'Your last reply was interrupted. Write it again in full.'

/** What a new turn is made of. */
export interface NewTurn extends Pick<TurnStarted, 'runId' | 'input' | 'request' | 'needs' | 'toolChoice'> {
  limits?: Partial<Limits>
  /** The history to start from, if the log is empty. */
  seed?: Message[]
}

/** Runs a new turn. One that was left open is ended first: its pending calls are denied. */
export async function startTurn(run: Run, { seed, limits, ...turn }: NewTurn): Promise<RunResult> {
  await prepare(run, limits, 0)
  checkToolChoice(turn.toolChoice, run.definitions)
  checkInputFits(requestSetupOf(run), turn.input)
  const previous = run.conversation.run
  if (previous && !previous.end) {
    run.record({ type: 'resumed', at: Date.now() })
    await endRun(run, { stopReason: 'aborted', text: '' }, 'The user sent a new message instead of approving it.')
  }
  if (seed?.length && !run.conversation.entryCount) run.record({ type: 'seeded', at: Date.now(), messages: seed })

  const entry: TurnStarted & { at: number } = { type: 'turnStarted', at: Date.now(), agent: run.config.name, ...turn }
  if (limits) entry.limits = toStored(limits)
  run.record(entry)
  announceStart(run, false)
  return finish(run)
}

/** Goes on with the latest run. */
export async function resumeTurn(run: Run, decisions: Decided[], limits?: Partial<Limits>): Promise<RunResult> {
  const { state } = run
  await prepare(run, { ...fromStored(state.limits), ...limits }, state.elapsedMs())
  const interrupted = state.end?.interrupted
  run.record({ type: 'resumed', at: Date.now(), limits: limits && toStored(limits) })
  if (interrupted) run.record({ type: 'noticed', at: Date.now(), reason: 'interrupted', text: INTERRUPTED_NOTICE })
  for (const decision of decisions) run.record({ ...decision, at: Date.now() })
  announceStart(run, true)
  return finish(run)
}

/** The result of a run, with its typed output as the schema gives it (a `Date`, say) in place of the stored JSON. */
export async function liveResult(run: Run, state: RunState): Promise<RunResult> {
  const result = resultOf(state, run.sessionId, run.causes)
  if (!run.output || result.output === undefined) return result
  const parsed = await parseOutput(run.output, result.text)
  if (!parsed.problems) result.output = parsed.value
  return result
}

/** All that can fail for a reason of configuration, done before anything is stored. */
async function prepare(run: Run, limits: Partial<Limits> | undefined, spentMs: number): Promise<void> {
  const { config, output } = run
  run.limits = limits ? { ...config.limits, ...limits } : config.limits
  await checkPriced(config.model, run)
  run.definitions = await config.tools.definitions()
  startClock(run, spentMs)
  run.system = await run.scope.race(config.systemPrompt(run.deps))
  if (!output) return
  run.outputSchema = await output.jsonSchema
  run.system = [run.system, outputInstruction(run.outputSchema)].filter(Boolean).join('\n\n')
}

function announceStart(run: Run, resumed: boolean): void {
  run.started = true
  run.emit({ type: 'runStart', input: clone(run.state.start.input), resumed })
}

async function finish(run: Run): Promise<RunResult> {
  try {
    await runLoop(run)
  } catch (thrown) {
    const sofar = resultOf(run.state, run.sessionId, run.causes)
    throw withResult(asAgentError(thrown), { ...sofar, pending: [], text: run.config.fallbackReply })
  }
  return liveResult(run, run.state)
}

function toStored(limits: Partial<Limits>): StoredLimits {
  return Object.fromEntries(Object.entries(limits).map(([name, value]) => [name, value === Infinity ? null : value]))
}

function fromStored(limits: StoredLimits): Partial<Limits> {
  return Object.fromEntries(Object.entries(limits).map(([name, value]) => [name, value ?? Infinity]))
}
