import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'
import base from '../../vitest.config.js'

export default defineConfig({
  root: fileURLToPath(new URL('../..', import.meta.url)),
  resolve: base.resolve,
  test: {
    include: ['test/local/*.check.ts'],
    setupFiles: ['test/support/offline.ts'],
    fileParallelism: false,
    reporters: 'verbose',
    testTimeout: 900_000,
    // The first run downloads and converts the model.
    hookTimeout: 3_600_000,
  },
})
