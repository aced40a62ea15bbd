import type { Audience } from '../loop/run.js'
import { AgentError } from '../protocol/errors.js'
import type { AgentEvent, EventType } from '../protocol/events.js'
import { isThenable } from '../support/scope.js'
import { messageOf } from '../support/text.js'

type Listener = (event: AgentEvent) => unknown

const EVENT_TYPES: Record<EventType | '*', true> = {
  '*': true,
  runStart: true,
  modelStart: true,
  textDelta: true,
  outputDelta: true,
  source: true,
  reasoningDelta: true,
  modelRetry: true,
  modelEnd: true,
  toolStart: true,
  toolProgress: true,
  toolRetry: true,
  toolEnd: true,
  compaction: true,
  alert: true,
  warning: true,
  subAgent: true,
  runEnd: true,
}

/** The listeners of one conversation. What they hear, those of `parent` hear too. */
export class Listeners {
  readonly #parent?: Listeners
  /** Replaced, never changed, so that a listener can unsubscribe while an event goes round. */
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

  hears(type: EventType): boolean {
    for (const subscription of this.#subscriptions) {
      if (subscription.type === type || subscription.type === '*') return true
    }
    return this.#parent?.hears(type) ?? false
  }

  emit(event: AgentEvent, onFailure: (cause: unknown, listener: Listener, event: AgentEvent) => void): void {
    for (const { type, listener } of this.#subscriptions) {
      if (type !== event.type && type !== '*') continue
      try {
        const returned = listener(event)
        if (isThenable(returned)) returned.then(undefined, (cause) => onFailure(cause, listener, event))
      } catch (cause) {
        onFailure(cause, listener, event)
      }
    }
    this.#parent?.emit(event, onFailure)
  }
}

/** Hears a run beside its listeners: a stream, or the parent of a sub-agent. */
export type Tap = Audience

/** Everyone who hears one run. A listener that fails is reported once, and cannot harm the run. */
export function audienceOf(listeners: Listeners, tap: Tap | undefined): Audience {
  let reports: Map<Listener, AgentEvent> | undefined
  const onFailure = (cause: unknown, listener: Listener, event: AgentEvent): void => {
    reports ??= new Map()
    // A listener to '*' is told of its own failure. If it fails on that too, the report would reach nobody.
    if (reports.has(listener) && reports.get(listener) !== event) return
    const { type, runId, sessionId } = event
    const message = `A listener failed on ${type}: ${messageOf(cause)}`
    const report = {
      type: 'warning',
      code: 'listener_failed',
      message,
      cause,
      runId,
      sessionId,
      at: Date.now(),
    } as const
    reports.set(listener, report)
    if (type === 'warning' || !audience.hears('warning')) console.error(`loopwright: ${message}`)
    else audience.emit(report)
  }
  const audience: Audience = {
    streaming: tap?.streaming ?? false,
    hears: (type) => listeners.hears(type) || (tap?.hears(type) ?? false),
    emit(event) {
      tap?.emit(event)
      listeners.emit(event, onFailure)
    },
  }
  return audience
}
