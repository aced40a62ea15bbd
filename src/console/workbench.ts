import { EventEmitter, once } from 'node:events'
import type { Agent } from '../agent/agent.js'
import type { Conversation } from '../agent/conversation.js'
import type { SessionOwner } from '../agent/owner.js'
import { summarizeLog } from '../log/summary.js'
import type { AgentEvent } from '../protocol/events.js'
import type { Interceptor } from '../protocol/middleware.js'
import { isInMemory } from '../stores/shared/in-memory.js'
import { definitionOf } from '../tools/registry.js'
import type { Handover } from './messages.js'
import type { Place } from './place.js'
import { Requests } from './requests.js'
import { type RememberingLog, SessionReader } from './session-reader.js'

/** Other processes may write to the store, and an event can come before its entry is stored, so a view never waits for long. */
const IDLE_WAIT_MS = 1_500
const BUSY_WAIT_MS = 200
const MAX_READERS = 8

/** An agent or a workflow. */
export type Owner = SessionOwner<unknown, unknown, unknown>

/** What the user's module exports for the console. */
export interface Subject {
  path: string
  agents: Map<string, Owner>
  /** The `deps` of each turn, or a function from the session's id to them. */
  deps?: unknown
  /** Messages that an empty chat offers. */
  starters: string[]
}

/** What this process knows of a session and the log does not. */
export interface Live {
  /** The reply that is streaming. */
  draft?: { runId: string; round: number; text: string }
  /** Messages that no turn has taken yet. */
  unsent: string[]
  /** Why the last action failed, if no run holds the error. */
  error?: string
}

/** The loaded module, and all that the console does with it. */
export class Workbench {
  readonly requests = new Requests()
  /** The code has changed, and this process only finishes its running turns. */
  retiring = false
  readonly #changes = new EventEmitter().setMaxListeners(0)
  readonly #live = new Map<string, Live>()
  readonly #readers = new Map<string, SessionReader>()
  #version = 0
  #working = 0
  readonly #interceptor: Interceptor = {
    outer: { run: (_request, next) => this.track(next()) },
    inner: {
      passive: true,
      model: (request, next) => {
        this.requests.add(request)
        return next()
      },
    },
  }

  constructor(readonly subject: Subject) {
    for (const [name, agent] of subject.agents) agent.on('*', (event) => this.#hear(name, event))
  }

  #hear(agent: string, event: AgentEvent): void {
    const live = this.live({ agent, session: event.sessionId })
    if (event.type === 'modelStart' || event.type === 'modelRetry') live.draft = { ...event, text: '' }
    else if (event.type === 'textDelta' && live.draft?.runId === event.runId) live.draft.text += event.text
    else if (event.type === 'steered' || (event.type === 'runStart' && !event.resumed)) live.unsent.shift()
    else if (event.type === 'runEnd') live.draft = undefined
    this.changed()
  }

  /** The name of a place's agent. One that the module no longer exports gives way to the first. */
  nameAt({ agent = '' }: Place): string {
    return this.subject.agents.has(agent) ? agent : (this.subject.agents.keys().next().value as string)
  }

  agentAt(place: Place): Owner {
    return this.subject.agents.get(this.nameAt(place)) as Owner
  }

  sessionAt(place: Place): Conversation<unknown, unknown, unknown> {
    return this.agentAt(place).session(place.session as string, { interceptor: this.#interceptor })
  }

  async depsAt({ session }: Place): Promise<unknown> {
    const { deps } = this.subject
    return typeof deps === 'function' ? deps(session) : deps
  }

  live(place: Place): Live {
    const key = JSON.stringify([this.nameAt(place), place.session])
    if (!this.#live.has(key)) this.#live.set(key, { unsent: [] })
    return this.#live.get(key) as Live
  }

  logAt(place: Place): Promise<RememberingLog> {
    const key = JSON.stringify([this.nameAt(place), place.session])
    const reader = this.#readers.get(key) ?? new SessionReader(this.agentAt(place).store, place.session as string)
    this.#readers.delete(key)
    this.#readers.set(key, reader)
    if (this.#readers.size > MAX_READERS) this.#readers.delete(this.#readers.keys().next().value as string)
    return reader.read()
  }

  /** Holds back a reload until some work has ended. */
  track<Value>(work: Promise<Value>): Promise<Value> {
    this.#working++
    return work.finally(() => {
      this.#working--
      this.changed()
    })
  }

  changed(): void {
    this.#version++
    this.#changes.emit('change')
  }

  /** Returns the current version, after a short wait for a change if that is still `since`. */
  async nextVersion(since?: string): Promise<string> {
    const current = (): string => `${process.pid}.${this.#version}`
    const signal = AbortSignal.timeout(this.#working ? BUSY_WAIT_MS : IDLE_WAIT_MS)
    if (since === current()) await once(this.#changes, 'change', { signal }).catch(() => {})
    return current()
  }

  /** Takes what the previous worker left, so that a reload loses no session that was kept in memory. */
  async takeOver(handover?: Handover): Promise<void> {
    for (const [hash, prompt] of handover?.prompts ?? []) this.requests.prompts.set(hash, prompt)
    for (const [hash, tools] of handover?.tools ?? []) this.requests.tools.set(hash, tools)
    for (const agent of this.subject.agents.values()) {
      const { systemPrompt: system, tools = [] } = agent as unknown as Partial<Agent>
      this.requests.learn({ system, tools: await Promise.all(tools.map((one) => definitionOf(one as never))) })
    }
    for (const [name, logs] of handover?.sessions ?? []) {
      // The only agent of a module keeps its sessions when it is renamed.
      const isKnown = this.subject.agents.has(name) || handover?.sessions.length === 1
      const { store } = this.agentAt({ agent: name })
      for (const [id, entries] of isKnown && isInMemory(store) ? logs : []) {
        await store.delete?.(id)
        const lease = await store.open(id)
        await lease.append(entries, summarizeLog(entries))
        await lease.release()
      }
    }
  }

  async retire(): Promise<Handover> {
    this.retiring = true
    this.changed()
    while (this.#working) await once(this.#changes, 'change')
    const sessions: Handover['sessions'] = []
    for (const [name, { store }] of this.subject.agents) {
      const ids = isInMemory(store) ? await store.list() : []
      const logs = await Promise.all(ids.map(async (id) => ({ id, entries: (await store.read(id)).entries })))
      logs.sort((a, b) => (a.entries.at(-1)?.at ?? 0) - (b.entries.at(-1)?.at ?? 0))
      sessions.push([name, logs.map(({ id, entries }) => [id, entries])])
    }
    return { sessions, prompts: [...this.requests.prompts], tools: [...this.requests.tools] }
  }
}
