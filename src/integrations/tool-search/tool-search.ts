import { type Message, type ToolMessage, textOf } from '../../protocol/messages.js'
import type { Middleware } from '../../protocol/middleware.js'
import { atLeast, checkOptions, is, type Rules, required } from '../../protocol/options.js'
import type { AnyTool, ToolContext } from '../../protocol/tool.js'
import { memoize } from '../../support/memo.js'
import { sliceText } from '../../support/text.js'
import { ToolRegistry } from '../../tools/registry.js'
import { tool } from '../../tools/tool.js'
import type { TextIndex } from './ranking.js'
import { indexTools } from './tool-index.js'

/** What `toolSearch` takes. */
export interface ToolSearchOptions<Deps = unknown> {
  /** The tools that the model must find before it sees them. Those in the agent's own `tools` are always shown. */
  tools: readonly AnyTool<Deps>[]
  /** What the tools cover, such as "billing, shipping and the CRM", so that the model knows when to look. */
  topics?: string
  /** Whether this run may find and call a tool. Default: it may. */
  allow?: (tool: AnyTool<Deps>, deps: Deps) => boolean
  /** Tools that one search brings. Default: 5. */
  maxResults?: number
  /** Found tools that are shown at once. Past it, the half that was found or used longest ago goes. Default: 40. */
  maxShown?: number
}

const RULES: Rules<ToolSearchOptions> = {
  tools: required(is.list),
  topics: is.text,
  allow: is.function,
  maxResults: atLeast(1),
  maxShown: atLeast(1),
}

const SEARCH = 'search_tools'
const FOUND = 'Now available:'
const EXAMPLES = 10

const INPUT_SCHEMA = {
  type: 'object',
  properties: {
    query: { type: 'string', maxLength: 1_000, description: 'A few keywords for what you need to do, or tool names.' },
  },
  required: ['query'],
}

/** The tools that a result shows to be in use: those that a search found, or the one that ran. */
const mentionedIn = memoize(({ name, content, isError }: ToolMessage): string[] => {
  if (name !== SEARCH) return isError ? [] : [name]
  const text = textOf(content)
  return text.startsWith(FOUND) ? (text.slice(FOUND.length).match(/[\w-]+/g) ?? []) : []
})

/**
 * Keeps a large set of tools out of the window: the model gets `search_tools`, and sees a tool once it has found it.
 * What was found is read from the messages, so it holds across processes and resumes, and for each session alone.
 */
export function toolSearch<Deps = unknown>(options: ToolSearchOptions<Deps>): Middleware<Deps> {
  checkOptions('toolSearch', options, RULES)
  const { topics, allow = () => true, maxResults = 5, maxShown = 40 } = options
  const hidden = ToolRegistry.of([...options.tools] as AnyTool[])
  let index: Promise<TextIndex<AnyTool>> | undefined

  const search = tool({
    name: SEARCH,
    description:
      `Find more tools${topics ? `, for ${topics}` : ''}. Most tools are not listed until you find them, so search ` +
      'before you say that something cannot be done. Those that are found can be called from your next step on.',
    input: INPUT_SCHEMA,
    readOnly: true,
    async execute({ query }, { deps }: ToolContext<Deps>) {
      index ??= indexTools(hidden.all)
      const ranked = (await index).search(String(query))
      const isAllowed = (one: AnyTool): boolean => allow(one, deps)
      const words = String(query).match(/[\w-]+/g) ?? []
      const named = words.flatMap((word) =>
        words.length === 1 || /[_A-Z-]/.test(word) ? (hidden.get(word) ?? []) : [],
      )
      const found = [...new Set([...named, ...ranked])].filter(isAllowed).slice(0, maxResults)
      if (found.length) return `${FOUND} ${found.map(({ name }) => name).join(', ')}`

      const allowed = hidden.all.filter(isAllowed)
      const examples = allowed
        .filter((_, index) => index % Math.ceil(allowed.length / EXAMPLES) === 0)
        .map(({ name, description }) => `\n${name}: ${sliceText(description, 0, 80)}`)
      return `No tool matches. Try other words, in the language of these examples:${examples.join('')}`
    },
  })

  /** In the order of first finding, so that the list only grows at its end and a cached prefix stays good. */
  const foundIn = (messages: readonly Message[]): string[] => {
    const lastSeen = new Map<string, number>()
    for (const [index, message] of messages.entries()) {
      if (message.role !== 'tool') continue
      for (const name of mentionedIn(message)) if (hidden.get(name)) lastSeen.set(name, index)
      if (lastSeen.size <= maxShown) continue
      const latestFirst = [...lastSeen].sort((a, b) => b[1] - a[1])
      const kept = Math.max(Math.ceil(maxShown / 2), Math.min(maxResults, maxShown))
      for (const [name] of latestFirst.slice(kept)) lastSeen.delete(name)
    }
    return [...lastSeen.keys()]
  }

  return {
    name: 'toolSearch',
    tools: [search, ...hidden.all],
    model(request, next) {
      const offered = new Map(request.tools.map((definition) => [definition.name, definition]))
      const found = foundIn(request.messages)
        .filter((name) => allow(hidden.get(name) as AnyTool, request.deps))
        .flatMap((name) => offered.get(name) ?? [])
      return next({ ...request, tools: [...request.tools.filter(({ name }) => !hidden.get(name)), ...found] })
    },
  }
}
