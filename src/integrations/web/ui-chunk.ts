/** One chunk of the AI SDK's UI message stream protocol. */
export type Chunk = { type: string } & Record<string, unknown>

/** Adds a chunk to the stream. */
export type Send = (chunk: Chunk) => void
