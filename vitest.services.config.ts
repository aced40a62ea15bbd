import { defineConfig } from 'vitest/config'
import base from './vitest.config.js'

export default defineConfig({
  ...base,
  test: {
    ...base.test,
    include: ['test/services/**/*.test.ts'],
    exclude: [],
    typecheck: { enabled: false },
    setupFiles: ['test/support/offline.ts'],
    isolate: true,
    env: {},
    fileParallelism: false,
    testTimeout: 180_000,
    hookTimeout: 180_000,
  },
})
