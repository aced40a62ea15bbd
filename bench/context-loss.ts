// Replays recorded conversations in a small window, and counts the tool calls that need a value which compaction removed.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { countTokens } from 'gpt-tokenizer/encoding/o200k_base'
import {
  Agent,
  type AgentOptions,
  type AssistantPart,
  type JsonSchema,
  type Message,
  type Model,
  slidingWindow,
  textOf,
  tool,
} from 'loopwright'
import { printTable } from './harness/figures.ts'

const CACHED_RATE = 0.1
const READS = /^(get|list|search|calculate|think)/

/** A message in Chat Completions form. */
interface Recorded {
  role: 'user' | 'assistant' | 'tool'
  content: string | null
  tool_calls?: { id: string; function: { name: string; arguments: string } }[]
}

interface Setup {
  system: string
  tools: { name: string; description: string; parameters: JsonSchema }[]
}

interface Variant {
  title: string
  contextWindow: number
  context?: AgentOptions['context']
  marksReads?: boolean
}

const counted = new Map<string, number>()

function tokensOf(text: string): number {
  const tokens = counted.get(text) ?? countTokens(text) + 4
  counted.set(text, tokens)
  return tokens
}

const textIn = ({ content }: Message): string =>
  content.map((part) => (part.type === 'toolCall' ? part.name + JSON.stringify(part.input) : textOf([part]))).join('\n')

/** The strings and numbers in a call's arguments. Those under three characters would be found anywhere. */
function valuesOf(input: unknown): string[] {
  if (typeof input === 'object' && input !== null) return Object.values(input).flatMap(valuesOf)
  return (typeof input === 'string' || typeof input === 'number') && String(input).length >= 3 ? [String(input)] : []
}

async function replay(setup: Setup, conversations: Recorded[][], variant: Variant) {
  const totals = { calls: 0, lost: 0, sent: 0, cached: 0, requests: 0 }
  for (const recorded of conversations) {
    const replies = recorded.filter(({ role }) => role === 'assistant')
    const results = recorded.filter(({ role }) => role === 'tool')
    let [previous, isCompacted] = [[] as string[], false]
    const model: Model = {
      id: 'replay',
      contextWindow: variant.contextWindow,
      async generate({ system = '', tools, messages }) {
        const reply = replies.shift()
        if (!reply) return { content: [{ type: 'text', text: 'Goodbye.' }] }
        const pieces = [JSON.stringify(tools), system, ...messages.map(textIn)]
        const differsAt = pieces.findIndex((piece, index) => piece !== previous[index])
        const sum = (texts: string[]): number => texts.reduce((tokens, text) => tokens + tokensOf(text), 0)
        totals.sent += sum(pieces)
        totals.cached += sum(pieces.slice(0, differsAt))
        totals.requests++
        previous = pieces

        const content: AssistantPart[] = reply.content ? [{ type: 'text', text: reply.content }] : []
        const past = JSON.stringify(recorded.slice(0, recorded.indexOf(reply)))
        const shown = pieces.join('\n')
        for (const { id, function: call } of reply.tool_calls ?? []) {
          const input = JSON.parse(call.arguments)
          content.push({ type: 'toolCall', id, name: call.name, input })
          if (!isCompacted) continue
          totals.calls++
          if (valuesOf(input).some((value) => past.includes(value) && !shown.includes(value))) totals.lost++
        }
        return { content, usage: { inputTokens: sum(pieces), outputTokens: 1 } }
      },
    }
    const tools = setup.tools.map(({ name, description, parameters }) =>
      tool({
        name,
        description,
        input: parameters,
        readOnly: variant.marksReads !== false && READS.test(name),
        repeatable: true,
        execute: () => results.shift()?.content ?? '',
      }),
    )
    const { context } = variant
    const agent = new Agent({ model, tools, context, systemPrompt: setup.system, limits: { maxRounds: Infinity } })
    agent.on('compaction', () => {
      isCompacted = true
    })
    for (const { role, content } of recorded) if (role === 'user' && content && replies.length) await agent(content)
  }
  return { ...totals, bill: totals.sent - totals.cached * (1 - CACHED_RATE) }
}

const percent = (share: number): string => `${((share || 0) * 100).toFixed(1)}%`

/** Prints the table for a folder with `airline-setup.json` and `airline.jsonl`, and says whether the target is met. */
export async function compareLoss(folder: string): Promise<boolean> {
  const setup: Setup = JSON.parse(readFileSync(join(folder, 'airline-setup.json'), 'utf8'))
  const lines = readFileSync(join(folder, 'airline.jsonl'), 'utf8').trim().split('\n')
  const conversations = lines.map((line): Recorded[] => JSON.parse(line).messages)
  const whole = await replay(setup, conversations, { title: 'Never compacted', contextWindow: 1_000_000 })
  const variants: Variant[] = [
    { title: 'Default, 8,192', contextWindow: 8_192 },
    { title: 'No tool marked `readOnly`, 8,192', contextWindow: 8_192, marksReads: false },
    { title: '`slidingWindow`, 8,192', contextWindow: 8_192, context: slidingWindow() },
    { title: 'Default, 7,000', contextWindow: 7_000 },
    { title: 'Default, 10,000', contextWindow: 10_000 },
  ]
  const runs = [whole]
  for (const variant of variants) runs.push(await replay(setup, conversations, variant))
  printTable(
    [
      'Strategy and window',
      'Calls after a compaction',
      'Loss',
      'Mean request, tokens',
      'Cache hits',
      'Bill, of never compacted',
    ],
    runs.map((run, index) => [
      variants[index - 1]?.title ?? 'Never compacted',
      String(run.calls),
      percent(run.lost / run.calls),
      String(Math.round(run.sent / run.requests)),
      percent(run.cached / run.sent),
      percent(run.bill / whole.bill),
    ]),
  )
  return runs.slice(1, 3).every((run) => run.lost <= run.calls * 0.15 && run.cached >= run.sent * 0.85)
}
