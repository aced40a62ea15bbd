import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'

const source = (path: string): string => fileURLToPath(new URL(`./src/${path}`, import.meta.url))

export default defineConfig({
  resolve: {
    alias: [
      { find: /^loopwright$/, replacement: source('index.ts') },
      { find: /^loopwright\/(.+)$/, replacement: source('entries/$1.ts') },
    ],
  },
  test: {
    include: ['test/**/*.test.ts'],
    exclude: ['test/services/**', 'test/live/**', '**/node_modules/**'],
    setupFiles: ['test/support/offline.ts', 'test/support/fresh-file.ts'],
    // A new process for each file would spend more than a third of the run on loading the same packages.
    isolate: false,
    typecheck: { enabled: true, include: ['test/types/*.test-d.ts'], tsconfig: 'test/types/tsconfig.json' },
    // Node 20 parses this file of certificates at each start. The tests start hundreds of processes, and none needs it.
    env: { NODE_EXTRA_CA_CERTS: '' },
    // The default leaves one core idle, which is half of a small CI machine.
    maxWorkers: '100%',
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
})
