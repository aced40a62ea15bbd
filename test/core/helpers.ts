import { Agent, type AgentOptions, type Conversation, MemoryStore, type Store, textOf, tool } from 'loopwright'
import { type Script, ScriptedModel, type ScriptedModelOptions } from 'loopwright/testing'
import { z } from 'zod'

/** An agent on a scripted model, with retries that do not make a test wait. */
export function setup(script: Script, options: Partial<AgentOptions> = {}, modelOptions?: ScriptedModelOptions) {
  const model = new ScriptedModel(script, modelOptions)
  return { model, agent: new Agent({ model, retry: { baseDelayMs: 1 }, ...options }) }
}

/** A reply that calls tools. */
export const calls = (...list: (string | [string, unknown])[]) => ({
  toolCalls: list.map((one) => (typeof one === 'string' ? { name: one } : { name: one[0], input: one[1] })),
})

/** A tool with an optional number `n` as its input, which counts its runs. */
export function counting(name: string, execute = (_input, _context): unknown => 'done', options = {}) {
  const runs: unknown[] = []
  const made = tool({
    name,
    description: `The ${name} tool.`,
    input: z.object({ n: z.number().optional() }),
    execute(input, context) {
      runs.push(input)
      return execute(input, context)
    },
    ...options,
  })
  return Object.assign(made, { runs })
}

export const never = () => new Promise<never>(() => {})

export const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms))

export function gate<Value = void>() {
  let open!: (value: Value) => void
  const opened = new Promise<Value>((resolve) => {
    open = resolve
  })
  return { open, opened }
}

/** The text of every tool result in the model's latest request. */
export const resultsSeen = (model: ScriptedModel) =>
  model.requests
    .at(-1)!
    .messages.filter((message) => message.role === 'tool')
    .map((message) => textOf(message.content))

export function record(conversation: Conversation) {
  const events = []
  conversation.on('*', (event) => events.push(event))
  return events
}

export const failure = (promise: Promise<unknown>) =>
  promise.then(
    () => Promise.reject(new Error('It did not fail.')),
    (error) => error,
  )

/** A view of a store that stops taking writes, as if its process had died, at the first batch that `dies` picks. */
export function mortal(store: Store = new MemoryStore(), dies: (entries) => boolean): Store {
  let dead = false
  return {
    read: (id, options) => store.read(id, options),
    list: () => store.list(),
    async open(id, options) {
      const lease = await store.open(id, options)
      return {
        ...lease,
        async append(entries) {
          dead ||= dies(entries)
          if (dead) throw new Error('the disk is gone')
          return lease.append(entries)
        },
      }
    },
  }
}

/** Decisions that approve these pending calls. */
export const approve = (...pending) => ({
  decisions: Object.fromEntries(pending.map(({ id }) => [id, { approved: true }])),
})

export const statuses = (result) => result.toolCalls.map((call) => call.status)

/** All the text of the model's latest request. */
export const promptOf = (model: ScriptedModel) =>
  model.requests
    .at(-1)!
    .messages.map((message) => textOf(message.content))
    .join('\n')

/** A script that makes these calls when a person has just spoken, and otherwise answers. It holds no state, so any process can run it. */
export const onRequest =
  (...list: Parameters<typeof calls>) =>
  ({ messages }) =>
    messages.findLast((message) => !message.origin).role === 'user' ? calls(...list) : 'Done.'

/** The same data as another process sees it: nothing that the library keeps for a store object is shared. */
export const remote = (store: Store): Store =>
  new Proxy({} as Store, {
    get: (_, name) => (typeof store[name] === 'function' ? store[name].bind(store) : store[name]),
  })

/** A store that holds what a crash after the first `count` entries would have left of a session. */
export async function crashedCopy(store: Store, id: string, count?: number): Promise<Store> {
  const copy = new MemoryStore()
  const lease = await copy.open(id)
  await lease.append((await store.read(id)).entries.slice(0, count))
  await lease.release()
  return copy
}

export async function collect(stream) {
  const events = []
  for await (const event of stream) events.push(event)
  return events
}

export const textIn = (events) => events.flatMap((event) => (event.type === 'textDelta' ? event.text : [])).join('')
