import { Agent, type Flow, MemoryStore, type Model, textOf, workflow } from 'loopwright'
import { type GraphContender, namesOf, replyTo, sum, work } from './workload.ts'

type Step = (flow: Flow, name: string, value: number) => Promise<number>

const model: Model = {
  id: 'instant',
  async generate({ messages }, { emit }) {
    const text = replyTo(textOf(messages[0]?.content ?? []))
    emit({ type: 'text', text })
    return { content: [{ type: 'text', text }], usage: { inputTokens: 10, outputTokens: 1 } }
  },
}
const agent = new Agent({ model })

const functionStep: Step = (flow, name, value) => flow.step(name, () => work(value))
const agentStep: Step = async (flow, name, value) => Number((await flow.agent(name, agent, String(value))).text)

async function chain(flow: Flow, names: string[], step = functionStep): Promise<number> {
  let value = 0
  for (const name of names) value = await step(flow, name, value)
  return value
}

async function fanOut(flow: Flow, names: string[], step: Step): Promise<number> {
  const values = await Promise.all(names.map((name) => step(flow, name, 0)))
  return flow.step('join', () => sum(values))
}

export const contender: GraphContender = ({ shape, steps, hasAgents, isRecorded }) => {
  const names = namesOf(steps)
  const run = (flow: Flow) => ({ chain, fanOut })[shape](flow, names, hasAgents ? agentStep : functionStep)
  const made = workflow({ name: shape, store: new MemoryStore(), limits: { toolConcurrency: steps }, run })
  return async () => (await (isRecorded ? made.session(crypto.randomUUID()) : made.session())('0')).output as number
}

/** Pauses a chain after this many steps. Each call of the result copies its log, and returns a function that resumes the copy. */
export async function pausedAfter(steps: number): Promise<() => Promise<() => Promise<number>>> {
  const names = namesOf(steps)
  async function run(flow: Flow): Promise<number> {
    const value = await chain(flow, names)
    return flow.step('last', () => value, { needsApproval: true })
  }
  const first = workflow({ name: 'long', run })
  const { pending } = await first.session('s')('Go.')
  const { entries } = await first.store.read('s')
  const decisions = Object.fromEntries(pending.map(({ id }) => [id, { approved: true }]))
  return async () => {
    // Another store has none of the first one's caches, as in a new process.
    const store = new MemoryStore()
    const lease = await store.open('s')
    await lease.append(entries)
    await lease.release()
    return async () =>
      (await workflow({ name: 'long', store, run }).session('s').resume({ decisions })).output as number
  }
}
