import type { JsonValue } from '../protocol/json.js'
import type { Compaction, FailedAttempt, Round, RunResult, Timing, ToolCall } from '../protocol/result.js'
import type { Spend } from '../protocol/usage.js'
import { amount, duration, plural } from './format.js'
import {
  activeMs,
  allCalls,
  contentText,
  groupBy,
  hasFailed,
  isWorkflow,
  outcomeKey,
  requestKey,
  shownResults,
  sumOf,
} from './results.js'

/** How something went. */
export type Tone = 'ok' | 'warn' | 'error'

/** One row of a timeline, in the terminal or on the page. Its texts are still raw. */
export interface Step extends Timing, Partial<Spend> {
  /** It names the step within its conversation, and stays the same as the run continues. */
  key: string
  kind: 'model' | 'tool' | 'handoff' | 'run' | 'retry' | 'compaction' | 'pause'
  label: string
  tone: Tone
  /** Set on a model's reply. */
  round?: Round & { number: number; runId: string }
  /** The number of calls and runs that it is inside of. */
  depth: number
  /** What is unusual about it, in a few words each. */
  notes: string[]
  input?: JsonValue
  output?: JsonValue
  /** What the model was shown of a tool's output. */
  shown?: string
}

const base = ({ startedAt, durationMs, usage, costUsd }: Timing & Partial<Spend>, key: string) => ({
  key,
  startedAt,
  durationMs,
  usage: usage?.inputTokens || usage?.outputTokens ? usage : undefined,
  costUsd,
  depth: 0,
  notes: [],
})

const noteIf = (...notes: (string | false)[]): string[] => notes.filter((note) => note !== false)

function roundStep(round: Round, number: number, runId: string): Step {
  const notes = noteIf(round.ending !== 'complete' && round.ending)
  const tone = notes.length ? 'warn' : 'ok'
  const numbered = { ...round, number, runId }
  const own = { label: round.model, tone, notes, round: numbered, output: round.text } as const
  return { ...base(round, `${runId}.${number}`), kind: 'model', ...own }
}

function retryStep(attempt: FailedAttempt, key: string): Step {
  const { model: label, error } = attempt
  return { ...base(attempt, key), kind: 'retry', label, tone: 'error', notes: [error.code], output: error.message }
}

function compactionStep(compaction: Compaction, key: string): Step {
  const { strategies, tokensBefore, tokensAfter, reason } = compaction
  const by = strategies.length ? ` by ${strategies.join(', ')}` : ''
  const output = `${amount(tokensBefore)} → ${amount(tokensAfter)} tokens${by} (${reason})`
  return { ...base(compaction, key), kind: 'compaction', label: 'compaction', tone: 'ok', output }
}

const takesAnswer = ({ waitedFor }: ToolCall): boolean => waitedFor !== undefined && waitedFor !== 'approval'

function pauseSteps(run: RunResult): Step[] {
  const waits = run.pauses.length ? allCalls(run).filter(takesAnswer) : []
  return run.pauses.map((pause, index) => {
    const since = run.pauses[index - 1]?.startedAt ?? -Infinity
    const asked = waits.some((call) => call.startedAt > since && call.startedAt <= pause.startedAt)
    const waited = pause.reason === 'approval'
    const label = waited ? `waited for ${asked ? 'an answer' : 'approval'}` : 'interrupted'
    return { ...base(pause, `${run.runId}.pause${index}`), kind: 'pause', label, tone: waited ? 'ok' : 'warn' }
  })
}

const runLabel = (run: RunResult): string => [isWorkflow(run) ? 'workflow' : 'agent', run.agent ?? []].flat().join(' ')

function statusNote(call: ToolCall): string | false {
  const { status, waitedFor, approved, error } = call
  if (status === 'pending' && takesAnswer(call)) return 'waits for an answer'
  if (status === 'pending' && waitedFor && approved === undefined) return 'waits for approval'
  if (status === 'ok') return takesAnswer(call) ? 'answered' : approved === true && 'approved'
  return error?.kind ?? status
}

/** What the steps of one run's calls need to know of that run. */
interface Surroundings {
  run: RunResult
  shown: Map<string, string>
  /** For each call that repeats an earlier one and its result: the round of that one. */
  repeats: Map<ToolCall, number>
}

function callSteps(call: ToolCall, around: Surroundings): Step[] {
  const { subRuns = [], subCalls = [], handoff, attempts } = call
  const repeats = around.repeats.get(call)
  const onlyRun = subRuns.length === 1 && !subCalls.length ? subRuns[0] : undefined
  const step: Step = {
    ...base(call, `${around.run.runId}.${call.id}`),
    kind: handoff === undefined ? 'tool' : 'handoff',
    label: handoff === undefined ? call.name : `handoff to ${handoff}`,
    tone: hasFailed(call) ? 'error' : call.status !== 'ok' || repeats || attempts > 1 ? 'warn' : 'ok',
    notes: noteIf(
      statusNote(call),
      onlyRun?.agent !== undefined && runLabel(onlyRun),
      call.byProvider === true && 'run by the provider',
      call.replayed === true && 'replayed, did not run again',
      repeats !== undefined && `repeats round ${repeats}`,
      attempts > 1 && plural(attempts, 'attempt'),
      call.queuedMs >= 500 && `queued ${duration(call.queuedMs)}`,
    ),
  }
  if (handoff !== undefined) return [step]
  Object.assign(step, { input: call.input, output: call.error?.message ?? call.output })
  step.shown = around.shown.get(call.id)
  const branches = onlyRun
    ? [ownSteps(onlyRun)]
    : [...subCalls.map((inner) => callSteps(inner, around)), ...subRuns.map((run) => subRunSteps(run))]
  branches.sort(([a], [b]) => (a?.startedAt ?? 0) - (b?.startedAt ?? 0))
  return [step, ...indented(branches.flat())]
}

/** One of several tasks in a call gets a row of its own, above its steps. */
function subRunSteps(run: RunResult, note: string | false = false): Step[] {
  const notes = noteIf(note, run.stopReason !== 'completed' && run.stopReason)
  const texts = { input: contentText(run.messages[0]?.content), output: run.text }
  const header: Step = {
    ...base(run, run.runId),
    kind: 'run',
    label: runLabel(run),
    tone: toneOf(run),
    notes,
    ...texts,
  }
  return [header, ...indented(ownSteps(run))]
}

const indented = (steps: Step[]): Step[] => steps.map((step) => ({ ...step, depth: step.depth + 1 }))

function ownSteps(run: RunResult): Step[] {
  const { runId, toolCalls } = run
  const around: Surroundings = { run, shown: shownResults(run), repeats: new Map() }
  const fromModel = toolCalls.filter((call) => call.round > 0 && call.status !== 'pending')
  for (const [first, ...later] of groupBy(fromModel, (call) => requestKey(call) + outcomeKey(call)).values()) {
    for (const call of later) around.repeats.set(call, first.round)
  }
  // A place counts rounds: what made way for a reply comes just before it, and its calls just after.
  const placed: [place: number, steps: Step[]][] = [
    ...(run.backgroundRuns ?? []).map((one) => at(0, subRunSteps(one, 'ran in the background'))),
    ...run.compactions.map((one, index) => at(one.round - 0.25, [compactionStep(one, `${runId}.compaction${index}`)])),
    ...run.failedAttempts.map((one, index) => at(one.round - 0.25, [retryStep(one, `${runId}.retry${index}`)])),
    ...run.rounds.map((round, index) => at(index + 1, [roundStep(round, index + 1, runId)])),
    ...toolCalls.map((call) => at(call.round + 0.25, callSteps(call, around))),
  ]
  const startOf = ([first]: Step[]): number => (first as Step).startedAt
  return placed.sort(([a, aSteps], [b, bSteps]) => a - b || startOf(aSteps) - startOf(bSteps)).flatMap(([, all]) => all)
}

const at = (place: number, steps: Step[]): [number, Step[]] => [place, steps]

/** All that happened in a run, in reading order. The calls and runs inside a call follow it, one level deeper. */
export function stepsOf(run: RunResult): Step[] {
  const pauses = pauseSteps(run)
  const steps: Step[] = []
  for (const step of ownSteps(run)) {
    while (pauses[0] && pauses[0].startedAt < step.startedAt) steps.push(pauses.shift() as Step)
    steps.push(step)
  }
  return [...steps, ...pauses]
}

/** How long a step took. A call that holds other tasks lasts through the run's pauses, which do not count. */
export const durationOf = (step: Step, run: RunResult): string =>
  duration(step.kind === 'tool' ? activeMs(step, run.pauses) : step.durationMs)

/** Where a step starts and ends on the run's time axis, from 0 to 1. Pauses, which may last days, take no room. */
export function spanOf(step: Timing, run: RunResult): [from: number, to: number] {
  const position = (at: number): number => {
    const idleMs = sumOf(run.pauses, (pause) => Math.min(pause.durationMs, Math.max(0, at - pause.startedAt)))
    return Math.min(1, Math.max(0, (at - run.startedAt - idleMs) / (run.durationMs || 1)))
  }
  return [position(step.startedAt), position(step.startedAt + step.durationMs)]
}

/** How a run went. */
export function toneOf({ stopReason }: RunResult): Tone {
  return stopReason === 'completed' ? 'ok' : stopReason === 'paused' || stopReason === 'aborted' ? 'warn' : 'error'
}

const MARKS = { ok: '✓', warn: '!', error: '✗', compaction: '✂', pause: '‖', handoff: '→', run: '▸' }

/** The sign in front of a step. */
export const markOf = ({ kind, tone }: Step): string =>
  MARKS[kind === 'model' || kind === 'tool' || kind === 'retry' ? tone : kind]
