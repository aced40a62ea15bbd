import { AgentError } from '../protocol/errors.js'
import type { AgentEvent, EventType } from '../protocol/events.js'
import { printable } from '../support/printable.js'
import { isThenable } from '../support/scope.js'
import { messageOf } from '../support/text.js'

type Listener = (event: AgentEvent) => unknown

const EVENT_TYPES: Record<EventType | '*', true> = {
  '*': true,
  runStart: true,
  steered: true,
  modelStart: true,
  textDelta: true,
  reasoningDelta: true,
  outputDelta: true,
  source: true,
  modelRetry: true,
  modelEnd: true,
  toolStart: true,
  toolProgress: true,
  toolRetry: true,
  toolEnd: true,
  handoff: true,
  compaction: true,
  alert: true,
  warning: true,
  subAgent: true,
  runEnd: true,
}

/** The listeners of one conversation object. Those of `parent` get its events too. */
export class Listeners {
  readonly #parent?: Listeners
  /** Replaced, never changed, so that a listener can unsubscribe while an event is being delivered. */
  #subscriptions: readonly { type: string; listener: Listener }[] = []

  constructor(parent?: Listeners) {
    this.#parent = parent
  }

  on(type: string, listener: Listener): () => void {
    if (!Object.hasOwn(EVENT_TYPES, type)) {
      const known = Object.keys(EVENT_TYPES).join(', ')
      throw new AgentError('invalid_config', `on(): there is no event "${String(type)}". The events are: ${known}.`)
    }
    if (typeof listener !== 'function') throw new AgentError('invalid_config', 'on(): the listener must be a function.')
    const subscription = { type, listener }
    this.#subscriptions = [...this.#subscriptions, subscription]
    return () => {
      this.#subscriptions = this.#subscriptions.filter((other) => other !== subscription)
    }
  }

  wants(type: EventType): boolean {
    for (const subscription of this.#subscriptions) {
      if (subscription.type === type || subscription.type === '*') return true
    }
    return this.#parent?.wants(type) ?? false
  }

  /** Each listener gets a copy of its own, so that it cannot change what others and the caller get. */
  emit(event: AgentEvent, onFailure: (cause: unknown, listener: Listener, event: AgentEvent) => void): void {
    for (const { type, listener } of this.#subscriptions) {
      if (type !== event.type && type !== '*') continue
      try {
        const returned = listener(copyOf(event))
        if (isThenable(returned)) returned.then(undefined, (cause) => onFailure(cause, listener, event))
      } catch (cause) {
        onFailure(cause, listener, event)
      }
    }
    this.#parent?.emit(event, onFailure)
  }
}

/** Reads a run's events beside its listeners: the reader of a `RunStream`. */
export interface EventSink {
  readonly open: boolean
  push(event: AgentEvent): void
}

/** Delivers the events of one run. A listener that fails is reported once, and cannot harm the run. */
export class Emitter {
  #reports?: Map<Listener, AgentEvent>

  constructor(
    readonly listeners?: Listeners,
    readonly stream?: EventSink,
  ) {}

  /** Whether an event of this type is worth building. */
  wants(type: EventType): boolean {
    return this.stream?.open === true || this.listeners?.wants(type) === true
  }

  emit(event: AgentEvent): void {
    this.stream?.push(event)
    this.listeners?.emit(event, this.#onFailure)
  }

  readonly #onFailure = (cause: unknown, listener: Listener, event: AgentEvent): void => {
    this.#reports ??= new Map()
    // A listener to '*' is told of its own failure. If it fails on that too, the report would reach nobody.
    if (this.#reports.has(listener) && this.#reports.get(listener) !== event) return
    const { type, id, runId, sessionId } = event
    const message = `A listener failed on ${type}: ${messageOf(cause)}`
    const origin = { id, runId, sessionId, at: Date.now() }
    const report: AgentEvent = { type: 'warning', code: 'listener_failed', message, cause, ...origin }
    this.#reports.set(listener, report)
    if (type === 'warning' || !this.wants('warning')) console.error(`loopwright: ${printable(message)}`)
    else this.emit(report)
  }
}

function copyOf(event: AgentEvent): AgentEvent {
  if (event.type === 'subAgent') return { ...event, event: copyOf(event.event) }
  // These hold either nothing but text, or values that belong to the application.
  if (event.type === 'textDelta' || event.type === 'warning' || event.type === 'outputDelta') return { ...event }
  return event.type === 'toolProgress' ? { ...event, call: copy(event.call) } : copy(event)
}

/** A deep copy that keeps the hidden `cause` of an error and `toString` of a result. */
function copy<Value>(value: Value): Value {
  if (typeof value !== 'object' || value === null) return value
  if (Array.isArray(value)) return value.map(copy) as Value
  if (value instanceof Date || value instanceof Map || value instanceof Set) return structuredClone(value)
  if (Object.getPrototypeOf(value) !== Object.prototype) return value
  const result = { ...value }
  for (const key in result) if (typeof result[key] === 'object') result[key] = copy(result[key])
  for (const key of ['cause', 'toString']) {
    const hidden = Object.getOwnPropertyDescriptor(value, key)
    if (hidden && !hidden.enumerable) Object.defineProperty(result, key, hidden)
  }
  return result
}
