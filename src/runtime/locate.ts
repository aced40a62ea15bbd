import { replayedCallOf } from '../log/results.js'
import { CallState, childPath, type RunState } from '../log/tasks.js'
import { AgentError } from '../protocol/errors.js'
import { type AnyTool, type ChildRunOptions, type ChildTasks, PROGRAM, type Runnable } from '../protocol/tool.js'
import { Scope } from '../support/scope.js'
import { fingerprint } from '../support/text.js'
import { compileSchema } from '../tools/schema.js'
import { Emitter } from './listeners.js'
import { repeatResult } from './results.js'
import type { Program, Run, RunSetup } from './run.js'
import { invokeTool, type Job, validJob } from './tool-context.js'

// The log names a call, but only code knows its tool. For a call that code asked for, that code is run again as far
// as the call, with recorded results and with nothing started.

const REPLAY_TIMEOUT_MS = 10_000

/** The id of the call that a task asks for under this key. */
export function childCallId(owner: RunState | CallState, key: string): string {
  const { start } = owner instanceof CallState ? owner.run : owner
  return `call_${fingerprint(`${start.runId} ${owner.path} ${key}`)}`
}

/** The setup of the run that `runAgent` asks for, apart from where it is. */
export function childSetup(
  parent: Run,
  agent: Runnable,
  options: ChildRunOptions = {},
): Pick<RunSetup, 'program' | 'emitter' | 'deps' | 'output' | 'parent' | 'interceptors'> {
  const program = agent?.[PROGRAM] as Program | undefined
  if (!program)
    throw new AgentError('invalid_config', 'runAgent() and flow.agent() take a name, an agent and its input.')
  const deps = [options.deps, parent.depsOf(parent.state.activeAgent), program.deps].find((one) => one !== undefined)
  const output = options.output ? compileSchema('The output schema', options.output) : program.output
  const interceptors = [...parent.interceptors, ...(parent.program.hooks(parent.state.activeAgent).forSubAgents ?? [])]
  return { program, emitter: new Emitter(program.listeners), deps, output, parent, interceptors }
}

/** The open tasks that replays came to. Look-ups that share it replay the code once for all tasks that wait together. */
export type Reached = Map<RunState | CallState | undefined, AnyTool | Run>

/** Finds the tool behind a call in `root`'s tree, and the run that it belongs to; `undefined` if the code has changed. */
export async function locate(
  root: Run,
  call: CallState,
  reached: Reached = new Map(),
): Promise<Omit<Job, 'input'> | undefined> {
  const { owner } = call
  const run = await locateRun(root, call.run, reached)
  if (!run || root.foreign) return undefined
  const found = call.fromModel ? run.program.toolFor?.(run, call) : await replayUntil(root, run, owner, call, reached)
  return found && { run, call, tool: found as AnyTool }
}

async function locateRun(root: Run, state: RunState, reached: Reached): Promise<Run | undefined> {
  if (!state.parent) return root
  const parent = await locateRun(root, state.parent.run, reached)
  return parent && ((await replayUntil(root, parent, state.parent, state, reached)) as Run | undefined)
}

async function replayUntil(
  root: Run,
  run: Run,
  owner: RunState | CallState,
  target: RunState | CallState,
  reached: Reached,
): Promise<AnyTool | Run | undefined> {
  if (reached.has(target)) return reached.get(target)
  const scope = new Scope(run.scope)
  scope.stopAfter(REPLAY_TIMEOUT_MS, () => new Error('The replay did not reach the task.'))
  const reach = (task: RunState | CallState | undefined, value: AnyTool | Run): Promise<never> => {
    reached.set(task, value)
    if (task === target) scope.stop()
    return new Promise(() => {})
  }
  const children: ChildTasks & { close(): Promise<void> } = {
    async runTool(key, tool) {
      const call = owner.calls?.get(childCallId(owner, key))
      return call?.finished && call !== target && !call.retryable ? replayedCallOf(call) : reach(call, tool as AnyTool)
    },
    async runAgent(key, agent, _input, options) {
      const state = run.tree.task(childPath(owner.path, key)) as RunState | undefined
      if (!state) return new Promise(() => {})
      const child = run.relative(state, childSetup(run, agent, options))
      const isOver = state.end && state !== target && (state.end.stopReason !== 'failed' || state.failureWasHandled)
      return (isOver ? repeatResult(child) : reach(state, child)) as never
    },
    delayPause: async (work) => work,
    close: async () => {},
  }
  try {
    if (owner instanceof CallState) {
      const located = owner.resumable ? await locate(root, owner, reached) : undefined
      const job = located?.tool.resumable ? await validJob(located) : undefined
      if (!job) return undefined
      await invokeTool(job, (context) => job.tool.execute(job.input as never, context), {
        scope,
        children: () => children,
      })
    } else await scope.race(run.program.code?.(run, children, scope))
  } catch {
    // Reaching the target stops the replay, and any other failure leaves it unfound.
  } finally {
    scope.end()
  }
  return reached.get(target)
}
