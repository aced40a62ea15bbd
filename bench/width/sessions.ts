import { equal, ok } from 'node:assert/strict'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import {
  Agent,
  type AgentOptions,
  type JsonValue,
  keyFacts,
  MemoryStore,
  type Model,
  type Store,
  slidingWindow,
  summarize,
  tool,
} from 'loopwright'
import { FileStore } from 'loopwright/file'
import { toolsFor } from '../contenders/loopwright.ts'
import { USUAL } from '../script.ts'
import { type Case, takeTurn, turnModel } from './case.ts'

const root = mkdtempSync(join(tmpdir(), 'loopwright-bench-'))
process.on('exit', () => rmSync(root, { recursive: true }))

const STORES: Record<string, () => Store> = {
  MemoryStore: () => new MemoryStore(),
  FileStore: () => new FileStore({ dir: mkdtempSync(join(root, 'store-')) }),
}

/** Each has a budget that both sizes outgrow many times. */
const maxTokens = 16_000
const STRATEGIES: Record<string, AgentOptions['context']> = {
  '`slidingWindow({ maxTokens })`': slidingWindow({ maxTokens }),
  '`slidingWindow({ maxTurns })`': slidingWindow({ maxTurns: 20 }),
  '`keyFacts`': keyFacts({ maxTokens }),
  '`summarize`': summarize({ maxTokens }),
}

/** Enough turns to fill the default window several times, so that both sizes pay for compaction and checkpoints. */
const LONG_SESSION = 800

const tools = toolsFor({ ...USUAL, resultChars: 2000 })
const newAgent = (options: Partial<AgentOptions>) => new Agent({ model: turnModel(), tools, ...options })

async function takeTurns(agent: Agent, turns: number): Promise<void> {
  for (let turn = 0; turn < turns; turn++) await takeTurn(agent.session('long'))
}

const strategyCase = ([name, context]: [string, AgentOptions['context']]): Case => ({
  title: `Turns under ${name}`,
  size: context ? 100 : LONG_SESSION,
  prepare: async (turns) => async () => {
    const agent = newAgent({ context })
    let cuts = 0
    agent.on('compaction', () => cuts++)
    await takeTurns(agent, turns)
    ok(cuts, 'the strategy never ran')
  },
})

const RECEIPT = 'Paid as R77.'
const pay = tool({ name: 'pay', description: 'Pays.', input: { type: 'object' }, execute: () => RECEIPT })

/** A model that makes this call in each turn. */
const calling = (name: string, input: JsonValue): Model => ({
  id: 'instant',
  generate: async ({ messages }) => ({
    content: [
      messages.at(-1)?.role === 'tool' ? { type: 'text', text: 'Done.' } : { type: 'toolCall', id: '', name, input },
    ],
  }),
})

/** A task that reads the result of a session's first call, a side effect that the ledger still lists after `turns`. */
async function readFirstResult(store: Store, turns: number): Promise<() => unknown> {
  const paid = await newAgent({ store, model: calling('pay', {}), tools: [pay] }).session('long')('Pay.')
  // Thousands of later side effects would take its place in the ledger.
  await takeTurns(newAgent({ store, tools: tools.map((one) => ({ ...one, readOnly: true })) }), turns)
  const model = calling('read_result', { callId: paid.toolCalls[0]?.id as string })
  const session = newAgent({ store, model }).session('long')
  return async () => equal(String((await session('Read it.')).toolCalls[0]?.output).split('\n')[0], RECEIPT)
}

const storeCases = ([name, newStore]: [string, () => Store]): Case[] => [
  {
    title: `\`${name}\`: turns in one session`,
    size: LONG_SESSION,
    prepare: async (turns) => () => takeTurns(newAgent({ store: newStore() }), turns),
  },
  {
    title: `\`${name}\`: sessions at once`,
    size: 50,
    prepare: async (length) => () => {
      const agent = newAgent({ store: newStore() })
      return Promise.all(Array.from({ length }, (_, n) => takeTurn(agent.session(`user-${n}`))))
    },
  },
  {
    title: `\`${name}\`: turns read back by \`history()\` and \`runs()\``,
    size: LONG_SESSION,
    async prepare(turns) {
      const store = newStore()
      await takeTurns(newAgent({ store }), turns)
      return async () => {
        const session = newAgent({ store }).session('long')
        equal((await session.history()).length, turns * 4)
        equal((await session.runs()).length, turns)
      }
    },
  },
  {
    title: `\`${name}\`: turns since the result that \`read_result\` reads`,
    size: LONG_SESSION,
    workGrowth: 1,
    prepare: (turns) => readFirstResult(newStore(), turns),
  },
]

/** Long and many conversations. Each turn has one call with a 2 KB result. */
export const SESSION_CASES: Case[] = [
  ...Object.entries({ 'the default context': undefined, ...STRATEGIES }).map(strategyCase),
  ...Object.entries(STORES).flatMap(storeCases),
]
