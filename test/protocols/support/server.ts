// Serves the shop over every protocol, or over stdio. With `stalls`, its model starts each answer and never ends it.
import { appendFileSync } from 'node:fs'
import { join } from 'node:path'
import { a2aHandler } from 'loopwright/a2a'
import { agUiHandler } from 'loopwright/ag-ui'
import { agentCoreHandler } from 'loopwright/bedrock'
import { FileStore } from 'loopwright/file'
import { mcpHandler, serveMcpStdio } from 'loopwright/mcp'
import { listen, served, shop } from './shop.js'

const { dir, port, stalls, stdio } = JSON.parse(process.argv[2])
const { agent } = shop({
  store: new FileStore({ dir: join(dir, 'sessions'), leaseMs: 1_000 }),
  act: (name) => appendFileSync(join(dir, 'effects'), `${name}\n`),
  async beforeAnswer(io) {
    if (!stalls) return
    io.emit({ type: 'text', text: 'Half of an' })
    process.send('stalled')
    await new Promise(() => {})
  },
})

if (stdio) await serveMcpStdio({ agent, userApproves: true })
else {
  const options = { agent, ...served }
  const handlers = {
    a2a: a2aHandler(options),
    'ag-ui': agUiHandler(options),
    mcp: mcpHandler(options),
    runtimes: agentCoreHandler(options),
  }
  const { url } = await listen((request) => handlers[new URL(request.url).pathname.split('/')[1]](request), port)
  process.send(url)
}
