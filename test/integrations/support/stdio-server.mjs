// An MCP server on stdio. Modes: `wrapper MODE` starts it as npx would; `stubborn` ignores EOF and SIGTERM;
// `mute` also never answers; `orphan` fails to start and leaves a child behind.
import { spawn } from 'node:child_process'
import { appendFileSync } from 'node:fs'
import { createInterface } from 'node:readline'

const [, self, mode, inner] = process.argv
const note = (line) => appendFileSync(process.env.JOURNAL, `${line}\n`)

if (mode === 'wrapper') {
  note(`pid ${process.pid}`)
  spawn(process.execPath, [self, inner], { stdio: 'inherit' })
} else if (mode === 'orphan') {
  const child = spawn(process.execPath, ['-e', 'setTimeout(() => {}, 60000)'], { stdio: 'ignore' })
  note(`pid ${child.pid}`)
  console.error('API_TOKEN is not set')
  process.exit(1)
} else {
  if (mode) {
    process.on('SIGTERM', () => {})
    setTimeout(() => {}, 60_000)
  }
  note(`pid ${process.pid}`)
  console.log('A banner, which is not JSON\n{"nor":"a message"}')
  let wedged = false
  for await (const line of createInterface({ input: process.stdin })) {
    const { id, method, params } = JSON.parse(line)
    wedged ||= params?.arguments?.wedge
    if (wedged || params?.arguments?.ignore) continue
    if (method === 'ping') console.log(JSON.stringify({ jsonrpc: '2.0', id, error: { code: -32601, message: 'No' } }))
    if (params?.arguments?.long) {
      console.log(`{"jsonrpc":"2.0","id":${id},"result":{"structuredContent":[${params.arguments.long}]}}`)
      continue
    }
    const reply = (result) => mode !== 'mute' && console.log(JSON.stringify({ jsonrpc: '2.0', id, result }))
    const serverInfo = { name: 'stdio', version: '1' }
    if (method === 'initialize') reply({ protocolVersion: '2025-06-18', capabilities: { tools: {} }, serverInfo })
    if (method === 'tools/list') reply({ tools: [{ name: 'act' }, { name: 'crash' }, { name: 'flood' }] })
    if (method !== 'tools/call') continue
    note(params.name)
    if (params.name === 'crash') process.exit(1)
    reply({ content: [{ type: 'text', text: params.name === 'flood' ? 'x'.repeat(11e6) : 'ok' }] })
  }
}
