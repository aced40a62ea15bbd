import { ToolError } from '../protocol/errors.js'
import type { JsonValue } from '../protocol/json.js'
import type { ToolResponse } from '../protocol/middleware.js'
import type { AnyTool, ToolContext, Validation } from '../protocol/tool.js'
import { isThenable, Scope } from '../support/scope.js'
import { fingerprint, messageOf } from '../support/text.js'
import { classifyThrow } from '../tools/failures.js'
import { isSafe } from '../tools/tool.js'
import type { Run } from './run.js'

/** A call whose input has been validated. */
export interface Job {
  callId: string
  round: number
  tool: AnyTool
  input: unknown
}

/** The way from a tool's context back to its run, for a sub-agent. */
export interface Delegation {
  run: Run
  callId: string
  scope: Scope
  /** Sub-runs that must have recorded their ending before the call records its own. */
  subRuns: Promise<unknown>[]
}

/** The key of a context's `Delegation`. It is registered, so that it holds across copies of the package. */
export const DELEGATION = Symbol.for('loopwright.delegation')

/** Calls one of a tool's functions, and gives up at its timeout or when `parent` stops, even if the tool does not. */
export async function callTool<Value>(
  run: Run,
  { callId, tool }: Omit<Job, 'input' | 'round'>,
  action: (context: ToolContext) => Value | PromiseLike<Value>,
  { parent = run.scope, progress }: { parent?: Scope; progress?: (data: unknown) => void } = {},
): Promise<Value> {
  const { runId } = run.state.start
  const timeoutMs = tool.timeoutMs ?? run.limits.toolTimeoutMs
  const scope = new Scope(parent)
  const delegation: Delegation = { run, callId, scope, subRuns: [] }
  let running = true
  const context = scope.withSignal<ToolContext & { [DELEGATION]: Delegation }>({
    deps: run.deps,
    callId,
    idempotencyKey: `${runId}-${fingerprint(`${tool.name} ${callId}`)}`,
    runId,
    sessionId: run.sessionId,
    progress: (data) => void (running && progress?.(data)),
    readResult: (id) => run.conversation.resultText(id),
    [DELEGATION]: delegation,
  })
  try {
    const value = scope.race(action(context))
    if (!(value instanceof Promise)) return value
    scope.stopAfter(timeoutMs, () => new DOMException(`The tool timed out after ${timeoutMs} ms.`, 'TimeoutError'))
    return await value
  } catch (thrown) {
    const timedOut = scope.stopped && !parent.stopped
    if (!timedOut) throw thrown
    throw (isSafe(tool) ? ToolError.transient : ToolError.unknown)(messageOf(scope.reason), { cause: scope.reason })
  } finally {
    running = false
    scope.close()
    if (delegation.subRuns.length) await Promise.allSettled(delegation.subRuns)
  }
}

/** Checks a call's input. Refinements are the user's code, so they get the tool's timeout. */
export function validate(run: Run, callId: string, tool: AnyTool, input: JsonValue): Validation | Promise<Validation> {
  const validation = tool.validate(input)
  return isThenable(validation) ? callTool(run, { callId, tool }, () => validation) : validation
}

/** The parsed input, or `undefined` if it is invalid or could not be checked. */
export async function validInput(
  run: Run,
  callId: string,
  tool: AnyTool,
  input: JsonValue,
): Promise<{ value: unknown } | undefined> {
  try {
    const validation = await validate(run, callId, tool, input)
    return validation.problems ? undefined : validation
  } catch {
    return undefined
  }
}

/** Asks the tool what came of a call that was cut off. Any trouble in doing so leaves the outcome unknown. */
export async function recoverCall(run: Run, job: Job): Promise<ToolResponse | undefined> {
  const { recover } = job.tool
  if (!recover || run.scope.stopped) return undefined
  const output = await callTool(run, job, (context) => recover(job.input as never, context)).catch((thrown) =>
    thrown instanceof ToolError ? thrown : undefined,
  )
  if (output instanceof ToolError) return output.kind === 'cancelled' ? classifyThrow(output, false) : undefined
  // `found && result` is a common way to say that there is none.
  return output === undefined || output === null || output === false ? undefined : { status: 'ok', output }
}
