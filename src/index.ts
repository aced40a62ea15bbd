export * from './core.js'

// Extensions that are small and need no package. They import core.ts, since importing this file would form a cycle.
export * from './entries/budget.js'
export * from './entries/summarize.js'
