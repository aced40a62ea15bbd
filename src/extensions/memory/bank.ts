import { AgentError, type Store } from '../../index.js'
import { type Catalog, textKey } from './catalog.js'
import { embedAll } from './embedding.js'
import { ScopeLog, type ScopeWriter } from './scope-log.js'
import type { Embed, Memory, Origin, StoredMemory } from './types.js'
import { encodeVector } from './vectors.js'
import { within } from './within.js'

/** The settings of `memory()` that storage and search use, with their defaults applied. */
export interface BankSettings {
  /** The store is settled on first use. */
  store(): Store
  embed: Embed | undefined
  maxResults: number
  minSimilarity: number
  onEmbedError(error: unknown): void
}

/** The run, if any, on whose behalf a call is made. */
export interface Caller extends Origin {
  signal?: AbortSignal
}

export const MAX_TEXT_CHARS = 1_000
const MAX_QUERY_CHARS = 2_000
const STORE_TIMEOUT_MS = 120_000
/** A search embeds at most this many memories that lack an embedding, so that it stays quick. */
const BACKFILL_SIZE = 480
/** Beyond either limit, this process drops the catalogs that it used longest ago. */
const CACHED_SCOPES = 1_000
const CACHED_MEMORIES = 250_000

/**
 * What a template string makes of a missing value. Such a scope would be shared by every caller who lacks one. Null is
 * also a surname, so it is allowed as one part of the name or the domain in an email address.
 */
const MISSING_VALUE = /(?<![A-Za-z\d])(undefined|null)(?![A-Za-z\d])|\[object \w{1,20}\]/
const NULL_IN_EMAIL = /(?<=\w\.)null(?=@\w)|null(?=\.[\w.]+@\w)|(?<=\w@)null(?=\.\w)/g
const hasMissingValue = (scope: string): boolean => MISSING_VALUE.test(scope.replace(NULL_IN_EMAIL, ''))

/** Returns the scope if it is valid, and throws otherwise. */
export function checkScope(scope: unknown): string {
  if (typeof scope === 'string' && scope.trim() && scope.length <= 256 && !hasMissingValue(scope)) return scope
  throw new AgentError(
    'invalid_input',
    'memory(): the scope is missing or invalid. It must be a string of 1 to 256 characters that names whose memories ' +
      'these are, such as a user id, with no "undefined" or "null" in it. Check that the call passes the deps that "scope" reads.',
  )
}

function checkText(text: unknown): string {
  if (typeof text === 'string' && text.trim() && text.length <= MAX_TEXT_CHARS) return text.trim()
  throw new AgentError('invalid_input', `memory(): a memory must be a text of 1 to ${MAX_TEXT_CHARS} characters.`)
}

/** A copy for callers, without the embedding. */
export const toMemory = ({ vector: _, ...memory }: StoredMemory): Memory => memory

const originOf = ({ runId, sessionId }: Caller): Origin => ({
  ...(runId && { runId }),
  ...(sessionId && { sessionId }),
})

/** Saves, finds and erases the memories of every scope in one store. */
export class Bank {
  readonly #settings: BankSettings
  /** The most recently used is last. */
  readonly #logs = new Map<string, ScopeLog>()

  constructor(settings: BankSettings) {
    this.#settings = settings
  }

  async catalog(scope: string, { signal }: Caller = {}): Promise<Catalog> {
    return this.#use(scope, signal, (log, bounded) => log.read(bounded))
  }

  async search(scope: string, query: string, caller: Caller = {}): Promise<Memory[]> {
    if (typeof query !== 'string') throw new AgentError('invalid_input', 'memory(): the query must be a string.')
    const { maxResults, minSimilarity } = this.#settings
    const catalog = await this.catalog(scope, caller)
    // The question in a long message is at its start or its end.
    const half = MAX_QUERY_CHARS / 2
    const text = query.length > MAX_QUERY_CHARS ? `${query.slice(0, half)} ${query.slice(-half)}`.toWellFormed() : query
    if (!catalog.size || !text.trim()) return []

    const [vector] = await this.#tryEmbed([text], caller)
    const missing = vector ? catalog.unembedded(vector.length).slice(0, BACKFILL_SIZE) : []
    await this.#setVectors(
      scope,
      missing,
      await this.#tryEmbed(
        missing.map((one) => one.text),
        caller,
      ),
      caller,
    )
    return catalog.search(text, maxResults, vector && { vector, minSimilarity }).map(toMemory)
  }

  async add(scope: string, given: readonly string[], caller: Caller = {}): Promise<Memory[]> {
    checkScope(scope)
    if (!Array.isArray(given)) throw new AgentError('invalid_input', 'memory(): add takes a list of texts.')
    const texts = given.map(checkText)
    const vectors = await this.#tryEmbed(texts, caller)
    return this.#write(scope, caller, async ({ catalog, append }) => {
      const added = new Map<string, StoredMemory>()
      const memories = texts.map((text, index) => {
        const known = catalog.withText(text) ?? added.get(textKey(text))
        if (known) return known
        const memory = stored(newId(), text, vectors[index], caller)
        added.set(textKey(text), memory)
        return memory
      })
      await append([...added.values()])
      return memories.map(toMemory)
    })
  }

  async update(scope: string, id: string, text: string, caller: Caller = {}): Promise<Memory | undefined> {
    checkScope(scope)
    const [vector] = await this.#tryEmbed([checkText(text)], caller)
    const memory = stored(id, checkText(text), vector, caller)
    return (await this.#replace(scope, id, memory, caller)) ? toMemory(memory) : undefined
  }

  delete(scope: string, id: string, caller: Caller = {}): Promise<boolean> {
    return this.#replace(scope, id, undefined, caller)
  }

  clear(scope: string): Promise<void> {
    return this.#use(scope, undefined, (log, signal) => log.clear(signal))
  }

  async reembed(scope: string): Promise<void> {
    const { embed } = this.#settings
    if (!embed) throw new AgentError('invalid_config', 'memory(): reembed needs the option "embed".')
    const all = (await this.catalog(scope)).all()
    for (let at = 0; at < all.length; at += BACKFILL_SIZE) {
      const some = all.slice(at, at + BACKFILL_SIZE)
      await this.#setVectors(
        scope,
        some,
        await embedAll(
          embed,
          some.map((one) => one.text),
        ),
        {},
      )
    }
  }

  #replace(scope: string, id: string, memory: StoredMemory | undefined, caller: Caller): Promise<boolean> {
    return this.#write(scope, caller, async ({ catalog, replace }) => {
      const exists = catalog.get(id) !== undefined
      // A correction may repeat another memory, which would then outlive the erasing of this one.
      const twin = exists && memory && catalog.withText(memory.text)
      await replace(twin ? [id, twin.id] : [id], (one) => (one.id === id ? memory : undefined))
      return exists
    })
  }

  async #setVectors(scope: string, memories: StoredMemory[], vectors: Int8Array[], caller: Caller): Promise<void> {
    if (!vectors.length) return
    // By text, so that a memory that was corrected meanwhile does not get the embedding of its old text.
    const byText = new Map(memories.map(({ text }, index) => [text, encodeVector(vectors[index] as Int8Array)]))
    const withVector = (one: StoredMemory): StoredMemory => ({ ...one, vector: byText.get(one.text) ?? one.vector })
    await this.#write(scope, caller, ({ replace }) =>
      replace(
        memories.map(({ id }) => id),
        withVector,
      ),
    )
  }

  /** No vectors if the embedding service fails: the memory is still saved, and is still found by its words. */
  async #tryEmbed(texts: string[], { signal }: Caller): Promise<Int8Array[]> {
    const { embed, onEmbedError } = this.#settings
    try {
      return embed ? await embedAll(embed, texts, signal) : []
    } catch (error) {
      if (signal?.aborted || (error instanceof AgentError && error.code === 'invalid_config')) throw error
      onEmbedError(error)
      return []
    }
  }

  #write<Result>(scope: string, { signal }: Caller, work: (writer: ScopeWriter) => Promise<Result>): Promise<Result> {
    return this.#use(scope, signal, (log, bounded) => log.write(bounded, work))
  }

  async #use<Result>(
    scope: string,
    signal: AbortSignal | undefined,
    work: (log: ScopeLog, signal: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    const log = this.#logs.get(checkScope(scope)) ?? new ScopeLog(this.#settings.store(), scope)
    this.#logs.delete(scope)
    this.#logs.set(scope, log)
    const sizeBefore = log.size
    try {
      return await within(STORE_TIMEOUT_MS, 'the store', signal, (bounded) => work(log, bounded))
    } finally {
      if (log.size > sizeBefore || this.#logs.size > CACHED_SCOPES) this.#evict(log)
    }
  }

  #evict(inUse: ScopeLog): void {
    let total = [...this.#logs.values()].reduce((sum, log) => sum + log.size, 0)
    for (const [scope, log] of this.#logs) {
      if (this.#logs.size <= CACHED_SCOPES && total <= CACHED_MEMORIES) return
      if (log === inUse) continue
      this.#logs.delete(scope)
      total -= log.size
    }
  }
}

/** 64 random bits: short enough for a model to copy, and unique among billions. */
const newId = (): string => (crypto.getRandomValues(new BigUint64Array(1))[0] as bigint).toString(36).padStart(13, '0')

/** Whether a text has the form of a memory's id: 64 bits in base 36. */
export const isId = (text: string): boolean => /^[0-3][0-9a-z]{12}$/.test(text)

function stored(id: string, text: string, vector: Int8Array | undefined, caller: Caller): StoredMemory {
  return { id, text, updatedAt: Date.now(), ...originOf(caller), ...(vector && { vector: encodeVector(vector) }) }
}
