// A React chat on `useChat`. Run `npx tsx examples/chat/server.ts` and open the address that it prints.
// Chats are kept in files, or with DATABASE_URL in PostgreSQL. Start several servers, and any of them serves any chat.
import { mkdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { serve } from '@hono/node-server'
import { build } from 'esbuild'
import { Hono } from 'hono'
import { chatHandler } from 'loopwright/ai-sdk'
import { FileStore } from 'loopwright/file'
import { PostgresStore } from 'loopwright/postgres'
import pg from 'pg'
import { shopAgent } from './agent.js'

const { DATABASE_URL, DATA_DIR = '.cache/chat', PORT = '3000' } = process.env
mkdirSync(DATA_DIR, { recursive: true })
const store = DATABASE_URL
  ? new PostgresStore({ pool: new pg.Pool({ connectionString: DATABASE_URL }) })
  : new FileStore({ dir: join(DATA_DIR, 'sessions') })

const chat = chatHandler({
  agent: shopAgent(store, join(DATA_DIR, 'refunds.txt')),
  // This example has one user. A real service checks the request's cookie or token here.
  authenticate: () => ({ userId: 'demo' }),
  userApproves: ['refund'],
})

const beside = (name: string): string => fileURLToPath(new URL(name, import.meta.url))
const { outputFiles } = await build({
  entryPoints: [beside('page.tsx')],
  bundle: true,
  format: 'esm',
  jsx: 'automatic',
  write: false,
})

const app = new Hono()
  .all('/api/chat/*', ({ req }) => chat(req.raw))
  .get('/page.js', (context) => context.text(outputFiles[0]?.text ?? '', 200, { 'content-type': 'text/javascript' }))
  .get('/', (context) => context.html(readFileSync(beside('index.html'), 'utf8')))

serve({ fetch: app.fetch, hostname: '127.0.0.1', port: Number(PORT) }, ({ port }) =>
  console.log(`http://127.0.0.1:${port}`),
)
