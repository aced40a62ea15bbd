import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { Agent, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { workspace } from 'loopwright/workspace'
import { expect, onTestFinished } from 'vitest'

/** A folder that holds `root` with these files, and `outside` with a secret. It is removed after the test. */
export function scratch(files = {}) {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'loopwright-workspace-')))
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }))
  const root = join(folder, 'root')
  const write = (path, content) => {
    mkdirSync(dirname(join(root, path)), { recursive: true })
    writeFileSync(join(root, path), content)
  }
  mkdirSync(root)
  write('../outside/secret.txt', 'top secret\n')
  for (const [path, content] of Object.entries(files)) write(path, content)
  const bytes = (path) => readFileSync(join(root, path))
  return { folder, root, outside: join(folder, 'outside'), write, bytes, read: (path) => bytes(path).toString() }
}

/** A model that makes the calls in the user's message, which is their JSON, and then says that it is done. */
export const obedientModel = () =>
  new ScriptedModel(({ messages }) => {
    const last = messages.at(-1)!
    return last.role === 'user' && !last.origin ? { toolCalls: JSON.parse(textOf(last.content)) } : 'Done.'
  })

/** Drives a conversation's tools. A record's `shown` is the text that the model got, and `parts` all that it got. */
export function driver(conversation) {
  const recordsOf = (result) =>
    result.toolCalls.map((call, index) => {
      const parts = result.messages.filter(({ role }) => role === 'tool')[index]?.content ?? []
      return { ...call, parts, shown: textOf(parts) }
    })
  const calls = async (list, options?) =>
    recordsOf(await conversation(JSON.stringify(list.map(([name, input]) => ({ name, input }))), options))
  return { calls, call: async (name, input, options?) => (await calls([[name, input]], options))[0] }
}

/** An agent with a workspace on a scratch folder. */
export function setUp(files = {}, options = {}, agentOptions = {}) {
  const folder = scratch(files)
  const { tools } = workspace({ root: folder.root, ...options })
  const agent = new Agent({ model: obedientModel(), tools, ...agentOptions })
  return { ...folder, agent, ...driver(agent) }
}

/** Waits until a process is gone. In a container with no init process, a killed one stays listed as a zombie. */
export async function hasEnded(pid) {
  expect(Number(pid)).toBeGreaterThan(1)
  const isRunning = () => {
    try {
      process.kill(Number(pid), 0)
      return process.platform !== 'linux' || !/^State:\s+Z/m.test(readFileSync(`/proc/${Number(pid)}/status`, 'utf8'))
    } catch {
      return false
    }
  }
  await expect.poll(isRunning, { timeout: 20_000 }).toBe(false)
}
