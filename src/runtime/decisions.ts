import type { CallState } from '../log/tasks.js'
import { AgentError } from '../protocol/errors.js'
import type { JsonValue } from '../protocol/json.js'
import type { Decision, Validation } from '../protocol/tool.js'
import { Scope } from '../support/scope.js'
import { messageOf, withFullStop } from '../support/text.js'
import { toJson } from '../support/to-json.js'
import { failure } from '../tools/failures.js'
import { locate, type Reached } from './locate.js'
import { filterOutcome, finishCall } from './outcomes.js'
import type { Run } from './run.js'
import { invokeTool, type Job, validJob } from './tool-context.js'

const DENY_INSTEAD = 'Deny the call in decisions to go on without an answer.'

/** The error for a decision or an answer that cannot be taken. */
export const refuse = (problem: string): AgentError =>
  new AgentError('invalid_decision', `${problem} No decision or answer was recorded.`)

/** Validates a decision, and returns the function that records it. */
export async function checkDecision(
  run: Run,
  call: CallState,
  { approved, reason, input: edit }: Decision,
  reached: Reached,
): Promise<() => unknown> {
  const { name } = call.part
  const runOf = (): Run => run.descendant(call.run)
  if (call.wait?.kind === 'answer') {
    if (approved) throw refuse(`"${name}" waits for an answer, not an approval. Pass it in answers.`)
    return () => finishCall(runOf(), call, { response: failure('denied', reason || 'It was not answered.') })
  }
  const input = approved && edit !== undefined ? (toJson(edit) ?? null) : undefined
  const located = input === undefined ? undefined : await locate(run, call, reached)
  if (located) await checked(located, () => located.tool.validate(input as JsonValue), `The edited input for "${name}"`)
  const entry = { type: 'decided', callId: call.id, approved, reason: reason || undefined, input } as const
  return () => runOf().record({ ...entry }, call.owner.path)
}

/** The error for an answer to a call whose tool cannot be found. */
export function notReached({ part: { name }, fromModel }: CallState, { thrown, newTask }: Reached): AgentError {
  if (newTask) {
    const problem = `The code now comes to the step ${JSON.stringify(newTask)} before "${name}", and that has not finished.`
    return refuse(`${problem} Answer again once it has.`)
  }
  if (thrown)
    return refuse(`The code threw before it came to "${name}" (${messageOf(thrown)}). Fix it, and answer again.`)
  const problem = fromModel ? `The tool "${name}" is gone.` : `The code no longer comes to "${name}".`
  return refuse(`${problem} ${DENY_INSTEAD}`)
}

/** Validates an answer, and returns the function that records it. */
export async function checkAnswer(located: Omit<Job, 'input'>, answer: unknown): Promise<() => unknown> {
  const { call } = located
  const { name } = call.part
  const validateAnswer = located.tool.awaited?.validate
  if (!validateAnswer) throw refuse(`The tool "${name}" no longer takes an answer. ${DENY_INSTEAD}`)
  const output = await checked(located, () => validateAnswer(toJson(answer) ?? null), `The answer to "${name}"`)
  const input = (await validJob(located))?.input ?? call.input
  return async () => {
    // An answer that was accepted is recorded even if the run is aborted right away.
    const { emitter, parent } = located.run
    const job = { ...located, input, run: located.run.relative(call.run, { scope: new Scope(), emitter, parent }) }
    if (!call.waiting)
      job.run.record({ type: 'waiting', callId: call.id, kind: 'answer', input: call.input }, call.owner.path)
    const timing = { attempts: 1, startedAt: call.startedAt }
    await finishCall(
      job.run,
      call,
      await filterOutcome(job, { response: { status: 'ok', output }, ...timing }),
      job.tool,
    )
  }
}

async function checked(
  job: Omit<Job, 'input'>,
  validate: () => Validation | Promise<Validation>,
  subject: string,
): Promise<unknown> {
  const validation = await invokeTool(job, validate).catch((thrown): Validation => ({ problems: [messageOf(thrown)] }))
  if (job.run.scope.stopped) throw job.run.scope.reason
  if (validation.problems) throw refuse(`${subject} is invalid: ${withFullStop(validation.problems.join('; '))}`)
  return validation.value
}
