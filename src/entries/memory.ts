export { type MemoryMiddleware, type MemoryOptions, memory } from '../extensions/memory/memory.js'
export type { Embed, Memories, Memory } from '../extensions/memory/types.js'
