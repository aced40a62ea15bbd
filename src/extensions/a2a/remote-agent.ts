import { TaskState } from '@a2a-js/sdk'
import { z } from 'zod/v4'
import {
  type AnyTool,
  checkOptions,
  type Decision,
  optionRules as is,
  type JsonSchema,
  type OptionRules,
  type PendingCall,
  type ToolCall,
  type ToolContext,
  ToolError,
  tool,
} from '../../index.js'
import { RemoteConnection } from './remote-connection.js'
import type { RemoteAgent, RemoteAgentOptions, RemoteToolOptions } from './remote-options.js'
import { isWorking, type Outgoing, type Progress, remoteSteps } from './remote-steps.js'

const isHttpUrl = (value: unknown): boolean => URL.canParse(String(value)) && /^https?:/i.test(String(value))

const TASK = z.object({
  input: z.string().regex(/\S/).describe('The whole task. The remote agent sees nothing of this conversation.'),
})

const RULES: OptionRules<RemoteAgentOptions> = {
  url: is.required(is.rule('an http or https URL', isHttpUrl)),
  headers: is.rule('an object or a function', (value) => is.object.test(value) || is.function.test(value)),
  allowedOrigins: is.list,
  fetch: is.function,
}
const TOOL_RULES: OptionRules<RemoteToolOptions> = {
  name: is.required(is.text),
  description: is.required(is.text),
  timeoutMs: is.positive,
}

const DEFAULT_TIMEOUT_MS = 30 * 60_000
const MAX_MESSAGES = 50
const MAX_WAITS = 100
const ANY_OBJECT = { type: 'object' }

/**
 * An agent that is served over A2A 1.0, by any framework.
 *
 * ```ts
 * const tools = [remoteAgent({ url }).asTool({ name: 'billing', description: 'Answers billing questions.' })]
 * ```
 */
export function remoteAgent<Deps = unknown>(options: RemoteAgentOptions<Deps>): RemoteAgent<Deps> {
  checkOptions('remoteAgent()', options, RULES)
  const remote = new RemoteConnection(options as RemoteAgentOptions)
  return {
    asTool(toolOptions) {
      checkOptions('asTool()', toolOptions, TOOL_RULES)
      const { name, description, timeoutMs = DEFAULT_TIMEOUT_MS } = toolOptions
      const steps = remoteSteps(remote, timeoutMs)
      return tool({
        name,
        description,
        input: TASK,
        resumable: true,
        retries: 0,
        execute: ({ input }, context) => converse(name, steps, input, context),
      }) as never
    },
  }
}

/** Sends the task, and then an answer to each of its questions. It runs again from the top after a pause or a crash. */
async function converse(
  agent: string,
  steps: ReturnType<typeof remoteSteps>,
  task: string,
  context: ToolContext,
): Promise<unknown> {
  let message: Outgoing = { parts: [{ text: task }] }
  let asked: Progress | undefined
  for (let count = 1; count <= MAX_MESSAGES; count++) {
    let progress = outputOf(await context.runTool(`send-${count}`, steps.send, message), asked !== undefined)
    if (isWorking(progress)) {
      progress = outputOf(await context.runTool(`wait-${count}`, steps.wait, { taskId: progress.taskId }), true)
    }
    if (progress.state === TaskState.TASK_STATE_INPUT_REQUIRED) asked = progress
    else if (!progress.refused || !asked) return conclude(progress)

    const about = { agent, problem: progress.refused && progress.text }
    const parts = await reply(`question-${count}`, about, asked, context)
    if (!parts) break
    message = { taskId: asked.taskId, contextId: asked.contextId, parts }
  }
  await context.runTool('cancel', steps.cancel, { taskId: asked?.taskId })
  throw ToolError.business(`The remote agent got no answer, so its task was given up. It had asked: ${asked?.text}`)
}

/** Puts the remote's questions to the user. Returns nothing if the user declines and the remote cannot be told so. */
async function reply(
  key: string,
  about: { agent: string; problem?: string },
  { text, data }: Progress,
  context: ToolContext,
): Promise<Outgoing['parts'] | undefined> {
  const pending = pendingIn(data)
  if (!pending.length) {
    const input = { ...about, question: text, data: data.length ? data : undefined }
    const { status, output } = await context.runTool(key, questionTool({ type: ['string', 'object'] }), input)
    return status === 'ok' ? [typeof output === 'string' ? { text: output } : { data: output }] : undefined
  }
  const decisions: [string, Decision][] = []
  const answers: [string, unknown][] = []
  const passUp = async ({ id, kind, name, input, answerSchema }: PendingCall, index: number): Promise<ToolCall> => {
    const wait = kind === 'approval' ? approvalTool() : questionTool(answerSchema)
    const question = pending.length === 1 && kind === 'answer' ? text : undefined
    return context.runTool(`${key}-${index}`, wait, { ...about, question, id, tool: name, input })
  }
  for (const [index, call] of (await Promise.all(pending.map(passUp))).entries()) {
    const { id, kind, input } = pending[index] as PendingCall
    const isEdited = kind === 'approval' && JSON.stringify(call.output) !== JSON.stringify(input)
    if (call.status !== 'ok') decisions.push([id, { approved: false, reason: call.error?.message }])
    // A client cannot edit a remote's call, and must not approve the one that the user has just changed.
    else if (isEdited)
      decisions.push([id, { approved: false, reason: `Use this input: ${JSON.stringify(call.output)}` }])
    else if (kind === 'approval') decisions.push([id, { approved: true }])
    else answers.push([id, call.output])
  }
  return [{ data: { decisions: Object.fromEntries(decisions), answers: Object.fromEntries(answers) } }]
}

/** The waits that an `a2aHandler` lists in its status message. */
function pendingIn(data: unknown[]): PendingCall[] {
  const { pending } = Object(data[0])
  const isWait = (call: Partial<PendingCall> | null): boolean =>
    typeof call?.id === 'string' && (call.kind === 'approval' || call.kind === 'answer')
  return Array.isArray(pending) && pending.every(isWait) ? pending.slice(0, MAX_WAITS) : []
}

function approvalTool(): AnyTool {
  return tool({
    name: 'a2a_approval',
    description: "Asks for approval of a remote agent's call.",
    input: ANY_OBJECT,
    readOnly: true,
    needsApproval: true,
    execute: ({ input }) => input,
  })
}

function questionTool(schema: JsonSchema = {}): AnyTool {
  // A remote's regular expressions could take any time to run. The remote checks those itself.
  const answer = JSON.parse(JSON.stringify(schema), (key, value) =>
    key === 'patternProperties' || (key === 'pattern' && typeof value === 'string') ? undefined : value,
  )
  return tool({ name: 'a2a_question', description: "Asks a remote agent's question.", input: ANY_OBJECT, answer })
}

/** A step's failure is the call's failure. Once the remote has the task, nobody knows how much of it is done. */
function outputOf({ status, output, error }: ToolCall, hasTask: boolean): Progress {
  if (status === 'ok' || !error) return output as unknown as Progress
  const { kind, message, cause } = error
  if (kind === 'systemic') throw ToolError.systemic(message, { cause })
  if (hasTask || kind === 'unknown' || kind === 'unexpected') {
    throw ToolError.unknown('No result came from the remote agent. Part of the task may be done.', { cause })
  }
  throw ToolError[kind === 'transient' ? kind : 'cancelled'](message, { cause })
}

function conclude({ state, text, data, refused }: Progress): unknown {
  if (state === TaskState.TASK_STATE_COMPLETED) {
    if (!data.length) return text
    return !text && data.length === 1 ? data[0] : { text, data }
  }
  if (refused) throw ToolError.invalidInput(`The remote agent refused the message: ${text}`)
  if (state === TaskState.TASK_STATE_REJECTED) throw ToolError.business(`The remote agent rejected the task. ${text}`)
  if (state === TaskState.TASK_STATE_AUTH_REQUIRED) {
    throw ToolError.systemic(`The remote agent needs further authorization, which remoteAgent() cannot get. ${text}`)
  }
  throw ToolError.unknown(`The remote task ended as ${TaskState[state]}. Part of it may be done. ${text}`)
}
