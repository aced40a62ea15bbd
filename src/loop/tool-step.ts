import pLimit from 'p-limit'
import { toolCallOf } from '../log/results.js'
import type { CallState } from '../log/run-state.js'
import type { ToolFinished } from '../protocol/entries.js'
import type { PendingCall } from '../protocol/result.js'
import { excerpt, messageOf } from '../support/text.js'
import { explainFailure, failure } from '../tools/failures.js'
import { type Rendering, recordOutput, renderOutput } from '../tools/render.js'
import { isSafe } from '../tools/tool.js'
import { callTool, type Job } from './call-tool.js'
import { type Execution, execute, type Outcome, type Watcher } from './execute.js'
import { budgetSpent } from './limits.js'
import type { Run } from './run.js'
import { lookUpOutcome, refuseRepeat, triage } from './triage.js'

const MAX_ERROR_CHARS = 32_000

/** Answers the open calls of the last reply, as far as it can. Gives those that wait for a decision. */
export async function runTools(run: Run): Promise<PendingCall[]> {
  const pending: PendingCall[] = []
  const since = Date.now()
  let halted = false
  // A call that is left open here is cancelled when the run ends.
  const mayStart = (): boolean => !halted && !run.scope.stopped && !budgetSpent(run)

  const start = async ([call, job]: [CallState, Job]): Promise<void> => {
    if (!mayStart()) return
    // An identical call may have been cut off while this one waited for a slot.
    const refusal = run.state.unknownCalls.length ? await refuseRepeat(run, call, job) : undefined
    if (refusal) return answerCall(run, call, { response: refusal })
    const execution = await runCall(run, call, job)
    halted ||= execution.response.error?.kind === 'systemic'
    await finishCall(run, call, execution, Math.max(0, execution.startedAt - since))
    // The other calls finish first; the failure is thrown again below.
    await run.flush()?.catch(() => {
      halted = true
    })
  }

  for (const batch of batchesOf(run, run.state.openCalls)) {
    const jobs: [CallState, Job][] = []
    // Nothing overtakes a call that waits for a decision, where either of them is `sequential`.
    const mustWait = pending.length > 0
    for (const call of batch) {
      if (!mayStart()) break
      const verdict = await triage(run, call)
      if ('job' in verdict) jobs.push([call, verdict.job])
      else if ('pending' in verdict) pending.push(verdict.pending)
      else await answerCall(run, call, verdict)
    }
    if (mustWait) continue
    const { toolConcurrency } = run.limits
    await (jobs.length > toolConcurrency ? pLimit(toolConcurrency).map(jobs, start) : Promise.all(jobs.map(start)))
  }
  run.earlyStarts?.discard()
  if (halted) await run.flush()
  return pending
}

/** Answers the calls that are still open when a run ends. With a `denial`, those that wait for approval get it. */
export async function closeOpenCalls(run: Run, cancellation: string, denial?: string): Promise<void> {
  for (const call of run.state.openCalls) {
    const { attempts, safe, held, decision } = call
    const deniedFor = decision ? !decision.approved && (decision.reason ?? 'It was not approved.') : held && denial
    const response = deniedFor
      ? failure('denied', deniedFor)
      : failure('cancelled', attempts ? 'The run stopped before the tool finished.' : cancellation)
    await answerCall(run, call, attempts && !safe ? await lookUpOutcome(run, call) : { response })
  }
}

/** Calls run together, except that a `sequential` one runs alone. */
function batchesOf({ config }: Run, calls: CallState[]): CallState[][] {
  const batches: CallState[][] = [[]]
  for (const call of calls) {
    if (config.tools.get(call.part.name)?.sequential) batches.push([call], [])
    else batches.at(-1)?.push(call)
  }
  return batches
}

function announce(run: Run, type: 'toolStart' | 'toolEnd', call: CallState): void {
  if (run.audience.hears(type)) run.emit({ type, call: toolCallOf(call, run.causes) })
}

async function runCall(run: Run, call: CallState, job: Job): Promise<Execution> {
  const earlierAttempts = call.attempts
  const watcher: Watcher = {
    // The start is durable before the tool runs. The write also proves that this process still holds the session.
    starting() {
      run.record({ type: 'toolStarted', at: Date.now(), callId: job.callId, safe: isSafe(job.tool) })
      return run.flush()
    },
    progress(data) {
      if (run.audience.hears('toolProgress')) run.emit({ type: 'toolProgress', call: toolCallOf(call), data })
    },
    retrying: (attempt, delayMs, error) =>
      run.emit({ type: 'toolRetry', call: toolCallOf(call), attempt, delayMs, error }),
  }
  announce(run, 'toolStart', call)
  const early = run.earlyStarts?.take(call)
  if (early) watcher.starting?.()?.catch(() => {})
  const execution = (await early?.adopt(watcher)) ?? (await execute(run, job, watcher))
  execution.attempts += earlierAttempts
  return execution
}

/** Answers a call without running its tool. */
function answerCall(run: Run, call: CallState, outcome: Outcome): Promise<void> {
  announce(run, 'toolStart', call)
  const { attempts } = call
  return finishCall(
    run,
    call,
    { ...outcome, attempts, startedAt: attempts ? call.startedAt : Date.now(), durationMs: 0 },
    0,
  )
}

async function finishCall(run: Run, call: CallState, execution: Execution, queuedMs: number): Promise<void> {
  const { response, attempts, startedAt, durationMs } = execution
  const { status, error } = response
  const rendering = await render(run, call, execution)
  const entry: ToolFinished & { at: number } = {
    type: 'toolFinished',
    at: Date.now(),
    callId: call.part.id,
    status,
    ...rendering,
    attempts,
    startedAt,
    queuedMs,
    durationMs,
  }
  if (status !== 'ok') {
    entry.error = { kind: error.kind, message: excerpt(error.message, MAX_ERROR_CHARS) }
    run.causes.set(call, error.cause)
  }
  if (attempts && !run.config.tools.get(call.part.name)?.readOnly) entry.sideEffect = true
  if (status === 'ok' && run.config.tools.get(call.part.name)?.keep) entry.keep = true
  if (call.decision?.input !== undefined) {
    const text = `The approver changed the arguments to ${JSON.stringify(call.input)}.\n`
    entry.content = [{ type: 'text', text }, ...(entry.content ?? [{ type: 'text', text: entry.output as string }])]
  }
  run.record(entry)
  announce(run, 'toolEnd', call)
}

/** Trouble in showing a result never changes its status: the tool has run. */
async function render(run: Run, { part }: CallState, { response, plain }: Outcome): Promise<Rendering> {
  const maxChars =
    response.status === 'ok' && run.config.tools.get(part.name)?.keep ? Infinity : run.limits.maxToolResultChars
  if (response.status !== 'ok')
    return { content: [{ type: 'text', text: excerpt(explainFailure(response.error), maxChars) }] }
  try {
    const { output } = response
    const callId = part.id
    const tool = run.config.tools.get(part.name)
    const record = recordOutput(output)
    const byToModel = tool?.toModel !== undefined && !plain
    const shown = byToModel ? await callTool(run, { callId, tool }, () => tool.toModel?.(output)) : output
    return renderOutput(record, shown, { callId, maxChars, byToModel })
  } catch (cause) {
    run.warn(
      'result_unreadable',
      `The result of "${part.name}" could not be shown to the model: ${messageOf(cause)}`,
      cause,
    )
    const text = 'The tool succeeded, but its result could not be shown.'
    return { output: recordOutput(response.output).json, content: [{ type: 'text', text }] }
  }
}
