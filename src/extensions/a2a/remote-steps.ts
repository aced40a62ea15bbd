import {
  GetTaskRequest,
  ListTasksRequest,
  type Message,
  Role,
  SendMessageRequest,
  type Task,
  TaskState,
} from '@a2a-js/sdk'
import type { Client } from '@a2a-js/sdk/client'
import { A2AError, RequestMalformedError } from '@a2a-js/sdk/errors'
import { AgentError, type AnyTool, type ToolContext, ToolError, tool } from '../../index.js'
import { dataIn, IDEMPOTENT_MESSAGES, textIn } from './conventions.js'
import { type RemoteConnection, requestSignal } from './remote-connection.js'

/** A message to the remote, in the protocol's JSON. */
export interface Outgoing {
  parts: ({ text: string } | { data: unknown })[]
  taskId?: string
  contextId?: string
}

/** What is recorded of the remote's task after each step. */
export interface Progress {
  state: TaskState
  taskId?: string
  contextId?: string
  /** The result of a completed task, and otherwise its status message. */
  text: string
  data: unknown[]
  /** The remote did not take the message, for the reason in `text`. */
  refused?: true
}

const OUTAGE_MS = 60_000
const MAX_POLL_MS = 1_000
const MAX_PAGES = 10
const ANY_OBJECT = { type: 'object' }

/** Whether a task continues without this client: the remote is at work, or waits for its own staff. */
export function isWorking({ state, data }: Progress): boolean {
  if (state === TaskState.TASK_STATE_SUBMITTED || state === TaskState.TASK_STATE_WORKING) return true
  const { pending, waitsForOthers } = Object(data[0])
  return state === TaskState.TASK_STATE_INPUT_REQUIRED && pending?.length === 0 && waitsForOthers?.length > 0
}

/** The requests of a call, as tools. Run as child tasks, each is recorded, so a resume repeats none of them. */
export function remoteSteps(remote: RemoteConnection, timeoutMs: number): Record<'send' | 'wait' | 'cancel', AnyTool> {
  // The guards against repeats have been applied to the call as a whole.
  const step = { input: ANY_OBJECT, repeatable: true, timeoutMs }
  return {
    send: tool({
      ...step,
      name: 'a2a_send',
      description: 'Sends one message to a remote agent.',
      async execute(message, context) {
        const { client } = await remote.open(context)
        return cancellingOnAbort(client, message.taskId, context, send(client, message as unknown as Outgoing, context))
      },
      recover: (message, context) =>
        throughOutage(context.signal, async () => {
          const { client, card } = await remote.open(context)
          const found = await findTask(client, message as unknown as Outgoing, context)
          if (found) return progressOf(found)
          const mayResend = card.capabilities?.extensions?.some(({ uri }) => uri === IDEMPOTENT_MESSAGES)
          return mayResend ? send(client, message as unknown as Outgoing, context) : undefined
        }),
    }),
    wait: tool({
      ...step,
      name: 'a2a_wait',
      description: 'Waits until a remote task ends or needs input.',
      readOnly: true,
      retries: 0,
      async execute({ taskId }, context) {
        const { client } = await throughOutage(context.signal, () => remote.open(context))
        return cancellingOnAbort(client, taskId, context, poll(client, String(taskId), context.signal))
      },
    }),
    cancel: tool({
      ...step,
      name: 'a2a_cancel',
      description: 'Cancels a remote task.',
      idempotent: true,
      execute: async ({ taskId }, context) => cancel((await remote.open(context)).client, String(taskId)),
    }),
  }
}

/**
 * A new task is acknowledged at once, so that its id is recorded. It gets a context of its own, in which it can be found
 * if that acknowledgement is lost. A reply waits for the task to move on, since the first response to it may still show
 * the old question.
 */
async function send(client: Client, message: Outgoing, context: ToolContext, named = true): Promise<Progress> {
  const { idempotencyKey: messageId, signal } = context
  const isNew = message.taskId === undefined
  const request = SendMessageRequest.fromJSON({
    message: { contextId: named ? messageId : undefined, ...message, messageId, role: 'ROLE_USER' },
    configuration: { returnImmediately: isNew },
  })
  try {
    return progressOf(await client.sendMessage(request, { signal }))
  } catch (cause) {
    // A server may insist on choosing the context itself.
    if (isNew && named && cause instanceof RequestMalformedError) return send(client, message, context, false)
    if (isRefusal(cause)) return { state: TaskState.TASK_STATE_REJECTED, text: cause.message, data: [], refused: true }
    // The loop knows which failures of fetch come before anything was sent.
    if (cause instanceof ToolError || cause instanceof TypeError) throw cause
    throw ToolError.unknown('The remote agent failed while it had the message.', { cause })
  }
}

const isRefusal = (cause: unknown): cause is A2AError =>
  cause instanceof A2AError && !['INTERNAL_ERROR', 'INVALID_AGENT_RESPONSE'].includes(cause.reason)

/** The task that has this call's message in its history. */
async function findTask(client: Client, { taskId }: Outgoing, context: ToolContext): Promise<Task | undefined> {
  const { idempotencyKey: messageId } = context
  const options = { signal: requestSignal(context.signal) }
  const hasMessage = ({ history }: Task): boolean => history.some((message) => message.messageId === messageId)
  const get = (id: string): Promise<Task> => client.getTask(GetTaskRequest.fromJSON({ id }), options)
  if (taskId) return [await get(taskId)].find(hasMessage)

  const [own] = (await client.listTasks(ListTasksRequest.fromJSON({ contextId: messageId }), options)).tasks
  if (own?.contextId === messageId) return get(own.id)
  for (let page = 0, pageToken = ''; page < MAX_PAGES && (page === 0 || pageToken); page++) {
    const request = ListTasksRequest.fromJSON({ pageToken, pageSize: 100, historyLength: 100 })
    const { tasks, nextPageToken } = await client.listTasks(request, options)
    const found = tasks.find(hasMessage)
    if (found) return get(found.id)
    pageToken = nextPageToken
  }
  return undefined
}

async function poll(client: Client, id: string, signal: AbortSignal): Promise<Progress> {
  const request = GetTaskRequest.fromJSON({ id })
  for (let delayMs = 10; ; delayMs = Math.min(delayMs * 1.5, MAX_POLL_MS)) {
    const task = await throughOutage(signal, () => client.getTask(request, { signal: requestSignal(signal) }))
    const progress = progressOf(task)
    if (!isWorking(progress)) return progress
    await pause(delayMs, signal)
  }
}

/** Tries something that is safe to repeat for as long as a server may take to be replaced. */
async function throughOutage<Value>(signal: AbortSignal, attempt: () => Promise<Value>): Promise<Value> {
  const deadline = performance.now() + OUTAGE_MS
  for (let delayMs = 50; ; delayMs = Math.min(delayMs * 2, MAX_POLL_MS)) {
    try {
      return await attempt()
    } catch (cause) {
      const isFinal = isRefusal(cause) || (cause instanceof ToolError && cause.kind !== 'transient')
      if (isFinal || performance.now() > deadline) throw cause
    }
    await pause(delayMs, signal)
  }
}

/** Resolves after `ms`, or rejects with the signal's reason. It uses no Node.js module, so it runs on any runtime. */
async function pause(ms: number, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted()
  await new Promise<void>((resolve) => {
    const wake = (): void => {
      clearTimeout(timer)
      signal.removeEventListener('abort', wake)
      resolve()
    }
    const timer = setTimeout(wake, ms)
    signal.addEventListener('abort', wake)
  })
  signal.throwIfAborted()
}

async function cancellingOnAbort(
  client: Client,
  taskId: unknown,
  { signal }: ToolContext,
  work: Promise<Progress>,
): Promise<Progress> {
  try {
    return await work
  } catch (cause) {
    // When the lease is lost, another process continues this call and still needs the task.
    const isHandedOver = signal.reason instanceof AgentError && signal.reason.code === 'lease_lost'
    if (signal.aborted && !isHandedOver && taskId) await cancel(client, String(taskId)).catch(() => {})
    throw cause
  }
}

async function cancel(client: Client, id: string): Promise<void> {
  await client.cancelTask({ id, tenant: '', metadata: undefined }, { signal: requestSignal() })
}

function progressOf(reply: Message | Task): Progress {
  const completed = TaskState.TASK_STATE_COMPLETED
  if ('messageId' in reply) return { state: completed, ...contentOf([reply]) }
  const { id: taskId, contextId, status, artifacts, history } = reply
  const state = status?.state ?? TaskState.TASK_STATE_UNSPECIFIED
  const said = status?.message ?? (state === completed ? history.at(-1) : undefined)
  const sources =
    state === completed && artifacts.length ? artifacts : said && said.role !== Role.ROLE_USER ? [said] : []
  return { state, taskId, contextId, ...contentOf(sources) }
}

/** The text parts of an artifact are the chunks in which it was streamed, so nothing goes between them. */
function contentOf(sources: Pick<Message, 'parts'>[]): Pick<Progress, 'text' | 'data'> {
  const parts = sources.flatMap((source) => source.parts)
  const files = parts.flatMap(({ content, filename: name, mediaType }) => {
    if (content?.$case === 'url') return [{ name, mediaType, url: content.value }]
    if (content?.$case !== 'raw') return []
    const isText = mediaType.startsWith('text/')
    return [{ name, mediaType, [isText ? 'text' : 'base64']: content.value.toString(isText ? 'utf8' : 'base64') }]
  })
  const texts = sources.map((source) => textIn(source.parts, 'messageId' in source ? '\n' : ''))
  return { text: texts.filter(Boolean).join('\n\n'), data: [...dataIn(parts), ...files] }
}
