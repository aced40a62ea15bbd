import type { Store } from '../../protocol/store.js'

/** Whether a store is a `MemoryStore`. It goes by name, since a user's module may have another copy of the package. */
export const isInMemory = (store: Store): boolean => store.constructor.name === 'MemoryStore'
