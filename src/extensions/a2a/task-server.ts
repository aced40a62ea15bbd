import {
  type AgentCard,
  type CancelTaskRequest,
  type GetTaskRequest,
  type ListTasksRequest,
  type ListTasksResponse,
  Message,
  type SendMessageRequest,
  type StreamResponse,
  type SubscribeToTaskRequest,
  type Task,
} from '@a2a-js/sdk'
import {
  PushNotificationNotSupportedError,
  RequestMalformedError,
  TaskNotCancelableError,
  TaskNotFoundError,
  UnsupportedOperationError,
} from '@a2a-js/sdk/errors'
import type { A2ARequestHandler } from '@a2a-js/sdk/server'
import type { Caller, ClientSession, Servable } from '../../entries/http.js'
import { digestOf } from '../../entries/http.js'
import { AgentError, type RunResult, type RunStream, type Turn } from '../../index.js'
import { checkedMessage, checkHistoryLength, decisionsIn, inputIn, MAX_ID_LENGTH } from './incoming.js'
import { listTasks } from './list-tasks.js'
import { updatesOf } from './task-stream.js'
import { answerParts, fromToken, type TaskAddress, taskOf } from './task-view.js'

type Updates = AsyncGenerator<StreamResponse, void, undefined>

/** A task's run, and the session that it is in. */
interface Found {
  address: TaskAddress
  session: ClientSession
  turn: Turn
}

/** A message that was handed to its session. */
interface Delivery extends Omit<Found, 'turn'> {
  run: RunStream
  /** Resolves once the message is durable. */
  stored?: Promise<void>
  /** The message was stored before, so `run` only follows its task. */
  isRepeat?: boolean
}

const isId = (value: unknown): value is string =>
  typeof value === 'string' && value.trim() !== '' && value.length <= MAX_ID_LENGTH

/** The protocol's operations, for one request of one caller. */
export class TaskServer implements A2ARequestHandler {
  /** What an operation threw. The SDK keeps only its message, which may not be for the client. */
  failure?: unknown

  constructor(
    readonly agent: Servable,
    readonly caller: Caller,
    readonly getAgentCard: () => Promise<AgentCard>,
    /** Aborts when the client stops reading a stream. */
    readonly signal: AbortSignal,
  ) {}

  sendMessage(request: SendMessageRequest): Promise<Message | Task> {
    return this.#noting(async () => {
      const { returnImmediately = false, historyLength } = request.configuration ?? {}
      const delivery = await this.#deliver(checkedMessage(request), !returnImmediately)
      return returnImmediately ? this.#acknowledge(delivery, historyLength) : this.#outcome(delivery, historyLength)
    })
  }

  async *sendMessageStream(request: SendMessageRequest): Updates {
    const delivery = await this.#deliver(checkedMessage(request), false)
    const first = await this.#acknowledge(delivery, request.configuration?.historyLength, true)
    if ('messageId' in first) return yield { payload: { $case: 'message', value: first } }
    yield { payload: { $case: 'task', value: first } }
    yield* updatesOf(first, delivery.run, this.signal, () => this.#read(delivery))
  }

  /** On a task that needs input, the stream stays open until someone has replied. */
  async *resubscribe({ id }: SubscribeToTaskRequest): Updates {
    const found = await this.#find(id)
    const { address, session, turn } = found
    if (turn.state === 'idle') throw new UnsupportedOperationError('The task has ended. Read it with GetTask.')
    const task = taskOf(address, turn, this.caller)
    yield { payload: { $case: 'task', value: task } }
    if (turn.state === 'paused' && !(await session.waitForDecision(turn, this.signal))) return
    yield* updatesOf(task, session.follow({ requestId: address.messageId }), this.signal, () => this.#read(found))
  }

  getTask({ id, historyLength }: GetTaskRequest): Promise<Task> {
    return this.#noting(async () => {
      checkHistoryLength(historyLength)
      const { address, session, turn } = await this.#find(id)
      if (turn.state === 'interrupted') session.revive()
      return taskOf(address, turn, this.caller, historyLength)
    })
  }

  listTasks(query: ListTasksRequest): Promise<ListTasksResponse> {
    return this.#noting(() => listTasks(query, this.caller))
  }

  cancelTask({ id }: CancelTaskRequest): Promise<Task> {
    return this.#noting(async () => {
      const { address, session, turn: before } = await this.#find(id)
      if (before.state !== 'idle') await session.conversation.stop({ requestId: address.messageId })
      const { turn } = await this.#find(id)
      if (turn.state === 'idle' && turn.result.stopReason === 'aborted') return taskOf(address, turn, this.caller)
      throw new TaskNotCancelableError('The task has already ended.')
    })
  }

  readonly getAuthenticatedExtendedAgentCard = this.#refusal(
    () => new UnsupportedOperationError('This agent has no extended card.'),
  )
  readonly createTaskPushNotificationConfig = this.#refusal(() => new PushNotificationNotSupportedError())
  readonly getTaskPushNotificationConfig = this.createTaskPushNotificationConfig
  readonly listTaskPushNotificationConfigs = this.createTaskPushNotificationConfig
  readonly deleteTaskPushNotificationConfig = this.createTaskPushNotificationConfig

  #refusal(error: () => Error): () => Promise<never> {
    return () => this.#noting(() => Promise.reject(error()))
  }

  #noting<Value>(operation: () => Promise<Value>): Promise<Value> {
    return operation().catch((thrown: unknown) => {
      this.failure = thrown
      throw thrown
    })
  }

  /** Another user's task is not found, since its address leads into this caller's own sessions. */
  async #find(taskId: string): Promise<Found> {
    if (!taskId.trim()) throw new RequestMalformedError('The id of a task is required.')
    const [contextId, messageId] = fromToken(taskId)
    if (!isId(contextId) || !isId(messageId)) throw new TaskNotFoundError()
    const session = this.caller.session(contextId)
    const turn = await session.conversation.turn(messageId)
    if (!turn) throw new TaskNotFoundError()
    return { address: { contextId, messageId }, session, turn }
  }

  async #read({ address, session }: Omit<Found, 'turn'>): Promise<Task> {
    const turn = await session.conversation.turn(address.messageId)
    if (!turn) throw new TaskNotFoundError()
    return taskOf(address, turn, this.caller)
  }

  async #deliver(message: Message, waitsForEnd: boolean): Promise<Delivery> {
    let onAccepted: (() => void) | undefined
    const stored = new Promise<void>((resolve) => {
      onAccepted = resolve
    })
    // Storing the message by itself costs a write, which a client that waits for the end does not need.
    const options = { onAccepted: waitsForEnd ? undefined : onAccepted }
    const delivery = await (message.taskId ? this.#reply(message, options) : this.#start(message, options))
    return delivery.isRepeat ? delivery : { ...delivery, stored }
  }

  async #start(message: Message, options: { onAccepted?(): void }): Promise<Delivery> {
    const { messageId } = message
    const input = inputIn(message, this.agent)
    // A message that names no context must reach the same one when it is delivered again.
    const contextId = message.contextId || (await digestOf([messageId, input]))
    const address = { contextId, messageId }
    const session = this.caller.session(contextId)
    const known = options.onAccepted && (await session.conversation.turn(messageId))
    if (known && known.state !== 'idle' && known.state !== 'paused') {
      if (known.state === 'interrupted') session.revive()
      return { address, session, run: session.follow({ requestId: messageId }), isRepeat: true }
    }
    // A new turn would end a crashed one, which is a task that its client still waits for.
    if (message.contextId && (await session.conversation.status()).state === 'interrupted') session.revive()
    const once = { requestId: messageId, onlyInterrupted: true, denyPending: false } as const
    return { address, session, run: await session.send(input, { ...options, ...once }) }
  }

  async #reply(message: Message, options: { onAccepted?(): void }): Promise<Delivery> {
    const { address, session, turn } = await this.#find(message.taskId)
    const requestId = address.messageId
    if (message.contextId && message.contextId !== address.contextId) {
      throw new RequestMalformedError('message.contextId is not the context of this task. Leave it out.')
    }
    if (turn.state === 'interrupted') session.revive()
    if (turn.received.slice(1).some(({ id }) => id === message.messageId)) {
      return { address, session, run: session.follow({ requestId }), isRepeat: true }
    }
    if (turn.state === 'idle') {
      throw new UnsupportedOperationError('The task has ended. Send a new message with its contextId and no taskId.')
    }
    if (turn.state !== 'paused') {
      const input = inputIn(message, this.agent)
      const steer = { requestId: message.messageId, whenBusy: 'steer', denyPending: false } as const
      return { address, session, run: await session.send(input, { ...options, ...steer }) }
    }
    const first = turn.result.pending.find(this.caller.mayDecide)
    if (!first) throw new UnsupportedOperationError('The task waits for someone else to decide, and takes no reply.')
    const given = decisionsIn(message, first, turn.result.pending)
    const ids = Object.keys({ ...given.decisions, ...given.answers })
    if (!ids.length || !ids.every((id) => turn.result.pending.some((call) => call.id === id))) {
      throw new RequestMalformedError('The reply must name calls that wait in this task. Nothing was changed.')
    }
    const run = await session.decide(given, { ...options, requestId, replyId: message.messageId })
    return { address, session, run }
  }

  /** The task as it stands once its message is durable. A stream shows it at work, since its updates are still to come. */
  async #acknowledge(delivery: Delivery, historyLength?: number, asWorking = false): Promise<Message | Task> {
    const { address, session, run, stored } = delivery
    if (stored) await Promise.race([stored, run.result.catch(() => {})])
    const turn = await session.conversation.turn(address.messageId)
    if (!turn) return this.#outcome(delivery, historyLength)
    return taskOf(address, asWorking ? { ...turn, state: 'running' } : turn, this.caller, historyLength)
  }

  /** The task once it has ended or needs input. If middleware answered in place of a run, there is only a message. */
  async #outcome({ address, session, run }: Delivery, historyLength?: number): Promise<Message | Task> {
    const result = await run.result.catch((thrown: unknown): RunResult => {
      if (thrown instanceof AgentError && thrown.result?.messages.length) return thrown.result
      throw thrown
    })
    // A message for a working task becomes a task of its own if it comes too late.
    const messageId = result.requestId ?? address.messageId
    const turn = await session.conversation.turn(messageId)
    const { contextId } = address
    const { text, runId } = result
    if (turn?.result.runId !== runId) {
      return Message.fromJSON({ messageId: runId, contextId, role: 'ROLE_AGENT', parts: answerParts(result) })
    }
    const answered = { ...turn, result: { ...turn.result, text, output: this.caller.visible.result(result).output } }
    return taskOf({ contextId, messageId }, answered, this.caller, historyLength)
  }
}
