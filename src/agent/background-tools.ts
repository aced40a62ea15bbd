import type { CallState } from '../log/tasks.js'
import type { Background } from '../protocol/entries.js'
import { ToolError } from '../protocol/errors.js'
import type { JsonValue } from '../protocol/json.js'
import { type AnyTool, PROGRAM, type Runnable, type ToolContext } from '../protocol/tool.js'
import { BACKGROUND_PREFIX } from '../runtime/internal-ids.js'
import { spentBy } from '../runtime/limits.js'
import { type Program, type Run, toStoredLimits } from '../runtime/run.js'
import { taskOf } from '../runtime/tool-context.js'
import { memoize } from '../support/memo.js'
import { excerpt, fingerprint } from '../support/text.js'
import { ToolRegistry } from '../tools/registry.js'
import { tool } from '../tools/tool.js'
import { BackgroundRun, logFailure, stopTask } from './background.js'
import { listBackground } from './background-sessions.js'
import { SharedLimit } from './shared-limit.js'

const MAX_OPEN = 16
/** Turns in a row that reports may start before the model can start no more background work without a user. */
const MAX_UNATTENDED_TURNS = 10

/** The id of the background task that a call starts. */
export const taskIdOf = ({ runId, callId }: Pick<ToolContext, 'runId' | 'callId'>): string =>
  `task_${fingerprint(`${runId} ${callId}`)}`
const started = (id: string): string =>
  `Started in the background as ${id}. Its result will come as a message. Do not wait for it, and do not start it again.`

/** Only the outermost agent has later turns in which to read a report. */
const isOutermost = (run: Run): boolean => !run.parent && !run.session.id?.startsWith(BACKGROUND_PREFIX)

const conversationOf = ({ program, session, emitter, interceptors }: Run) => ({
  program,
  session,
  interceptors,
  listeners: emitter.listeners ?? program.listeners,
})

/** The `deps` that the call brought, which a resume must pass again. */
const depsOfCall = ({ deps, program }: Run): unknown => (deps === program.deps ? undefined : deps)

/** A sub-agent's tool, changed to answer at once. `toTask` turns its arguments into the sub-agent's input. */
export function inBackground(foreground: AnyTool, agent: Runnable, toTask: (input: unknown) => unknown): AnyTool {
  const program = agent[PROGRAM] as Program
  return {
    ...foreground,
    // Starting it is itself a side effect, which neither a crash nor a regenerated answer may repeat.
    resumable: false,
    readOnly: false,
    background: true,
    async execute(input, context) {
      const { run, call } = taskOf(context)
      // A tool that one call brought along would not be found again by a later call or process.
      const isOwn = run.program.backgroundProgram?.({ agent: call.agent, name: call.part.name })
      if (!isOutermost(run) || !call.fromModel || !isOwn) return foreground.execute(input, context)
      if (hasLimits(run)) await shareLimits(run).createTotal()
      // If the call was given up meanwhile, `recover` may have told the model that it was not started.
      context.signal.throwIfAborted()
      const { background, branch } = run.open.log
      if (background.size >= MAX_OPEN || (branch.unattendedTurns ?? 0) >= MAX_UNATTENDED_TURNS) {
        throw ToolError.invalidInput('No more background work can be started now. Tell the user what is left to do.')
      }
      const task = toTask(input) as JsonValue
      program.readInput(task)
      const entry: Background = {
        type: 'background',
        id: taskIdOf(context),
        effect: call.effect,
        name: call.part.name,
        agent: call.agent,
        owner: run.program.name,
        input: task,
        replaces: replacedBy(run, call),
        shares: hasLimits(run) ? { runId: run.runId, limits: toStoredLimits(run.limits) ?? {} } : undefined,
        pending: [],
      }
      run.open.record({ ...entry, at: Date.now() })
      await run.flush()
      await new BackgroundRun(conversationOf(run), entry, depsOfCall(run)).advance()
      return started(entry.id)
    },
    recover(_input, context) {
      const { log } = taskOf(context).run.open
      if (log.background.has(taskIdOf(context)) || log.requests.has(taskIdOf(context)))
        return started(taskIdOf(context))
      throw ToolError.cancelled('It was not started.')
    },
  }
}

/** In a regenerated turn: the tasks that this tool had started on the branch that was just left. */
function replacedBy({ state, open: { log } }: Run, { part }: CallState): string[] | undefined {
  if (!state.notices.some(({ reason }) => reason === 'side_effects')) return undefined
  const { justLeft = [] } = log.abandoned
  const tasks = [...log.background.values()].filter(
    ({ name, effect }) => name === part.name && justLeft.includes(effect),
  )
  return tasks.length ? tasks.map(({ id }) => id) : undefined
}

const hasLimits = ({ limits }: Run): boolean => limits.maxTokens < Infinity || limits.maxCostUsd < Infinity

/** Makes what a turn's background tasks use count towards its limits. */
const shareLimits = memoize((run: Run): SharedLimit => {
  const shared = new SharedLimit(run.session, run, spentBy(run))
  run.addMeters({ meter: [shared] })
  return shared
})

/** The same for a turn that is resumed, if it has started such tasks. */
export function shareLimitsAgain(run: Run): void {
  const startsTask = (call: CallState): unknown => run.program.toolFor?.(run, call)?.background
  if (hasLimits(run) && isOutermost(run) && [...run.state.calls.values()].some(startsTask)) shareLimits(run)
}

const managementTools = (): AnyTool[] => [
  tool({
    name: 'list_background_tasks',
    description:
      'List the background tasks that have not reported yet. Use it when the user asks about them, not to wait.',
    input: { type: 'object', properties: {} },
    readOnly: true,
    async execute(_input, context) {
      const { run } = taskOf(context)
      return (isOutermost(run) ? await listBackground(run.session) : []).map(({ id, name, input, state, pending }) => ({
        id,
        name,
        input: excerpt(typeof input === 'string' ? input : JSON.stringify(input), 500),
        state,
        waitsFor: pending.map((call) => call.name),
      }))
    },
  }),
  tool({
    name: 'stop_background_task',
    description: 'Stop a background task. Use it when the user no longer wants its result.',
    input: {
      type: 'object',
      properties: { id: { type: 'string', description: 'The id that the task was started as' } },
      required: ['id'],
    },
    // It changes nothing outside the conversation.
    readOnly: true,
    async execute({ id }, context) {
      const { run } = taskOf(context)
      const entry = isOutermost(run) && run.open.log.background.get(id as string)
      if (!entry) throw ToolError.invalidInput('No background task with this id is open. It may have reported already.')
      run.open.record({ ...entry, stopping: true, pending: [], at: Date.now() })
      await run.flush()
      // Its report waits for this turn, so this turn must not wait for its report.
      stopTask(conversationOf(run), entry, depsOfCall(run)).catch((cause) => logFailure(entry, cause))
      return 'It is being stopped. A message will say what it had done.'
    },
  }),
]

/** An agent's tools and, if one of them works in the background, those with which its model lists and stops such work. */
export const withManagementTools: (tools: ToolRegistry) => ToolRegistry = memoize((tools: ToolRegistry) => {
  if (!tools.all.some(({ background }) => background)) return tools
  return ToolRegistry.of([...tools.all, ...managementTools().filter(({ name }) => !tools.get(name))])
})
