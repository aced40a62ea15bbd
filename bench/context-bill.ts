// The token bill of 100 turns on one loopback Chat Completions server, and the facts that are still in the context after them.
import { Agent as StrandsAgent, tool as strandsTool } from '@strands-agents/sdk'
import { OpenAIModel as StrandsModel } from '@strands-agents/sdk/models/openai'
import { Agent, type AgentOptions, keyFacts, slidingWindow, summarize, tool } from 'loopwright'
import { OpenAIModel } from 'loopwright/openai'
import { z } from 'zod'
import { type MockRequest, seeded, startMock } from '../test/support/mocks/index.ts'
import { printTable } from './harness/figures.ts'

const TURNS = 100
const CACHED_RATE = 0.1
const SYSTEM_PROMPT = 'You help customers with their orders. Look an order up before you answer.'
const LOOKUP = { name: 'lookup', description: 'Finds an order.' }
const INPUT = z.object({ turn: z.number() })
const FACT = /FACT-[a-z]+-\d+/g

interface Workload {
  title: string
  filler: string
  resultBytes(random: () => number): number
  answerBytes: number
  readOnly: boolean
}

const STANDARD: Workload = {
  title: '2 KB results',
  filler: 'The parcel left the depot and was scanned on its way. ',
  resultBytes: () => 2_048,
  answerBytes: 120,
  readOnly: true,
}

const VARIANTS: Workload[] = [
  { ...STANDARD, title: '2 KB results of side effects', readOnly: false },
  { ...STANDARD, title: '2 KB results in Chinese', filler: '包裹已经离开仓库，正在运输途中。' },
  { ...STANDARD, title: 'Results of 0.2 to 6 KB', resultBytes: (random) => 200 + random() ** 2 * 5_800 },
  { ...STANDARD, title: '0.5 KB results, 1.5 KB answers', resultBytes: () => 512, answerBytes: 1_536 },
]

function fill({ filler }: Workload, bytes: number): string {
  const length = Math.round((bytes * filler.length) / Buffer.byteLength(filler))
  return filler.repeat(Math.ceil(length / filler.length)).slice(0, length)
}

function resultOf(workload: Workload, turn: number): string {
  const half = fill(workload, workload.resultBytes(seeded(turn * 7_919)) / 2 - 16)
  return `FACT-start-${turn} ${half} FACT-middle-${turn} ${half}`
}

type Contender = (baseURL: string, workload: Workload) => (question: string) => Promise<unknown>

const strands: Contender = (baseURL, workload) => {
  const model = new StrandsModel({ api: 'chat', modelId: 'gpt-4.1', apiKey: 'dummy', clientConfig: { baseURL } })
  const tools = [strandsTool({ ...LOOKUP, inputSchema: INPUT, callback: ({ turn }) => resultOf(workload, turn) })]
  const agent = new StrandsAgent({ model, systemPrompt: SYSTEM_PROMPT, tools, printer: false })
  return (question) => agent.invoke(question)
}

const loopwright =
  (context: AgentOptions['context']): Contender =>
  (baseURL, workload) =>
    new Agent({
      model: new OpenAIModel({ modelId: 'gpt-4.1', apiKey: 'dummy', baseURL }),
      systemPrompt: SYSTEM_PROMPT,
      tools: [
        tool({ ...LOOKUP, input: INPUT, readOnly: workload.readOnly, execute: ({ turn }) => resultOf(workload, turn) }),
      ],
      context,
    })

const STRATEGIES: Record<string, (maxTokens: number) => AgentOptions['context']> = {
  'Default (`keyFacts`)': (maxTokens) => keyFacts({ maxTokens }),
  '`slidingWindow`': (maxTokens) => slidingWindow({ maxTokens }),
  '`keyFacts` with `extract`': (maxTokens) => keyFacts({ maxTokens, extract: (text) => text.match(FACT)?.join(' ') }),
  '`summarize`': (maxTokens) => summarize({ maxTokens }),
}

const isSummary = ({ tools }: MockRequest): boolean => tools.length === 0
const promptOf = ({ body }: MockRequest): Buffer => Buffer.from(JSON.stringify([body.tools, body.messages]))

/** Bytes stand for tokens. What a request shares with the start of the agent's previous one is a cache hit. */
async function measure(contender: Contender, workload: Workload) {
  const mock = await startMock('chat')
  let turn = 0
  mock.always((request) => {
    // The stand-in summarizer lists the facts that it is shown, so it tests what reaches a model, not a model.
    if (isSummary(request)) return [...new Set(request.raw.match(FACT))].join(' ')
    if (request.items.at(-1)?.type === 'result') return fill(workload, workload.answerBytes)
    return { toolCalls: [{ name: LOOKUP.name, input: { turn } }] }
  })
  const ask = contender(mock.url, workload)
  for (; turn < TURNS; turn++) await ask(`Where is my order? Its reference is FACT-user-${turn}.`)
  await mock.close()

  const prompts = mock.requests.filter((request) => !isSummary(request)).map(promptOf)
  if (mock.refusals.length || prompts.length !== TURNS * 2) throw new Error(`A run went wrong. ${mock.refusals}`)
  let [sent, cached] = [0, 0]
  for (const [index, prompt] of prompts.entries()) {
    sent += prompt.length
    const differsAt = prompt.findIndex((byte, at) => byte !== prompts[index - 1]?.[at])
    cached += differsAt < 0 ? prompt.length : differsAt
  }
  const summaries = mock.requests.filter(isSummary).reduce((bytes, request) => bytes + promptOf(request).length, 0)
  return {
    mean: sent / prompts.length,
    hits: cached / (sent + summaries),
    bill: sent + summaries - cached * (1 - CACHED_RATE),
    facts: [...new Set(String(prompts.at(-1)).match(FACT))],
  }
}

type Outcome = Awaited<ReturnType<typeof measure>>

/** A run of this strategy with the `maxTokens` whose mean request is nearest to the given one. */
async function matched(strategy: (typeof STRATEGIES)[string], workload: Workload, mean: number): Promise<Outcome> {
  const runs: Outcome[] = []
  const error = (run: Outcome): number => Math.abs(run.mean / mean - 1)
  for (let maxTokens = mean / 3; runs.length < 6 && !runs.some((run) => error(run) < 0.01); ) {
    const run = await measure(loopwright(strategy(Math.round(maxTokens))), workload)
    maxTokens *= mean / run.mean
    runs.push(run)
  }
  return runs.sort((first, second) => error(first) - error(second))[0] as Outcome
}

const percent = (share: number): string => `${Math.round(share * 100)}%`
const kilobytes = (bytes: number): string => (bytes / 1_024).toFixed(1)

/** Prints the tables, and says whether the default strategies met the targets on the standard workload. */
export async function compareBills(): Promise<boolean> {
  const theirs = await measure(strands, STANDARD)
  const rows: [string, Outcome][] = [
    ['Strands, default window', theirs],
    ['Never trimmed', await measure(loopwright(undefined), STANDARD)],
  ]
  for (const [name, strategy] of Object.entries(STRATEGIES))
    rows.push([name, await matched(strategy, STANDARD, theirs.mean)])
  const places = ['user', 'start', 'middle']
  printTable(
    [
      `${TURNS} turns, ${STANDARD.title}`,
      'Mean request, KB',
      'Cache hits',
      'Bill, of Strands',
      "Facts in context: user's",
      'Start of result',
      'Middle of result',
    ],
    rows.map(([name, { mean, hits, bill, facts }]) => [
      name,
      kilobytes(mean),
      percent(hits),
      percent(bill / theirs.bill),
      ...places.map((place) => String(facts.filter((fact) => fact.includes(place)).length)),
    ]),
  )

  const variants: string[][] = []
  for (const workload of VARIANTS) {
    const peer = await measure(strands, workload)
    const own = await matched(Object.values(STRATEGIES)[0] as (typeof STRATEGIES)[string], workload, peer.mean)
    const sizes = `${kilobytes(own.mean)} / ${kilobytes(peer.mean)}`
    variants.push([
      workload.title,
      sizes,
      `${percent(own.hits)} / ${percent(peer.hits)}`,
      percent(own.bill / peer.bill),
    ])
  }
  printTable(['Default / Strands', 'Mean request, KB', 'Cache hits', 'Bill, of Strands'], variants)
  const [, standard] = rows[2] as [string, Outcome]
  return standard.bill <= theirs.bill * 0.4 && standard.hits >= 0.85
}
