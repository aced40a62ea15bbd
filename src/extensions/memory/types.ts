/** One fact that outlasts a conversation. */
export interface Memory {
  id: string
  text: string
  /** When it was saved or last corrected, in epoch milliseconds. */
  updatedAt: number
  /** The run that saved or last corrected it. Absent if the application did. */
  runId?: string
  /** The session of that run, if it has a name. */
  sessionId?: string
}

/** Where a memory's text came from. */
export type Origin = Pick<Memory, 'runId' | 'sessionId'>

/** A memory as the store holds it. */
export interface StoredMemory extends Memory {
  /** Its embedding: one signed byte for each dimension, in base64. */
  vector?: string
}

/** Returns one vector for each text, in order. It gets at most 96 texts at a time. */
export type Embed = (
  texts: string[],
  options: { signal: AbortSignal },
) => readonly ArrayLike<number>[] | PromiseLike<readonly ArrayLike<number>[]>

/** What an application can do with memories, outside any run. */
export interface Memories {
  /** All memories of a scope, in the order in which they were first saved. */
  list(scope: string): Promise<Memory[]>
  /** The memories that best match a query, as `recall` finds them. */
  search(scope: string, query: string): Promise<Memory[]>
  /** Saves each text as a memory, unless the scope already has it, and returns the memory for each. */
  add(scope: string, texts: readonly string[]): Promise<Memory[]>
  /** Corrects a memory and erases its old text from the store. Returns `undefined` if the scope has no such id. */
  update(scope: string, id: string, text: string): Promise<Memory | undefined>
  /** Erases a memory from the store. Returns whether the scope had it. */
  delete(scope: string, id: string): Promise<boolean>
  /** Erases everything that is stored for a scope. */
  clear(scope: string): Promise<void>
  /** Computes every embedding of a scope again. Call it after you change the embedding model. */
  reembed(scope: string): Promise<void>
}
