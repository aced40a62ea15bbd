import { AgentError } from '../protocol/errors.js'
import type { ToolDefinition } from '../protocol/model.js'
import { describeValue } from '../protocol/options.js'
import type { AnyTool } from '../protocol/tool.js'
import { oneLine } from '../support/printable.js'
import { objectRoot } from '../tools/object-root.js'
import type { Zod3Schema } from '../tools/zod.js'
import { zod3JsonSchema } from '../tools/zod3.js'
import type { Finding } from './finding.js'
import { unclearParameters } from './lint-parameters.js'
import { groupBy } from './results.js'
import { isGeneric, keywordsOf, specificWordsOf, VERBS, wordsOf } from './words.js'

const FIXES = {
  vague_name: 'Name the action and the thing that it acts on, as in query_order or refund_order.',
  thin_description: 'Say what it does, what it returns and when to use it, for a reader with no context.',
  undocumented_parameter: 'Describe each one, with its format or unit and an example.',
  untyped_parameter: 'Name the fields and their types. For free-form pairs, take a list of { key, value }.',
  overlapping_tools: 'Merge them, or let each description say when to use the other, by name.',
  missing_tool: 'Add the tool, correct the name, or take it out of the prompt.',
}

/** What `lintTools()` can find. */
export type LintCode = keyof typeof FIXES

/** An agent, or just its tools and its prompt. */
export interface Toolset {
  readonly tools: readonly AnyTool<never>[]
  readonly systemPrompt?: string | undefined
}

type Evidence = [code: LintCode, message: string, tool?: string]

/** A description that this many tools have in common is boilerplate, and says nothing about their overlap. */
const BOILERPLATE_TOOLS = 4

/**
 * Checks tools as a model with no context would read them. It calls no model and runs no tool. It cannot read a
 * system prompt that is a function: pass `{ tools, systemPrompt }` with its text.
 */
export function lintTools(agent: Toolset): Finding<LintCode>[] {
  const tools = definitionsOf('lintTools()', agent)
  const evidence = [...tools.flatMap((one) => [...aboutTool(one)]), ...overlaps(tools), ...missingTools(agent, tools)]
  return evidence.map(([code, message, tool]) => ({ code, message, fix: FIXES[code], ...(tool && { tool }) }))
}

/** What the model is shown of each tool. */
export function definitionsOf(owner: string, agent: Toolset): ToolDefinition[] {
  if (!Array.isArray(agent?.tools) || !agent.tools.every((one) => one?.definition)) {
    const expected = 'an Agent, or { tools, systemPrompt } with tools from tool()'
    throw new AgentError('invalid_config', `${owner}: expected ${expected}, but got ${describeValue(agent)}.`)
  }
  return agent.tools.map(({ name, description, input, definition }: AnyTool<never>) =>
    'then' in definition
      ? { name, description, inputSchema: objectRoot(zod3JsonSchema(input as unknown as Zod3Schema)).schema }
      : definition,
  )
}

function* aboutTool(definition: ToolDefinition): Iterable<Evidence> {
  const { name, description } = definition
  if (wordsOf(name.replace(/\d+/g, ' ')).every((word) => word.length < 2 || isGeneric(word))) {
    yield ['vague_name', `The name ${name} does not say what the tool is for.`, name]
  }

  if (isThin(definition)) {
    const quoted = `The description of ${name}, "${oneLine(description, 80)}",`
    yield ['thin_description', `${quoted} says little more than a name does.`, name]
  }

  const { undocumented, untyped } = unclearParameters(definition)
  if (undocumented.length) {
    const paths = oneLine(undocumented.join(', '))
    yield ['undocumented_parameter', `${name} leaves the model to guess the meaning or format of: ${paths}.`, name]
  }
  if (untyped.length) {
    yield ['untyped_parameter', `${name} takes any value or any keys in: ${oneLine(untyped.join(', '))}.`, name]
  }
}

/** A short description is enough if it names an action and an object, as "Merge a pull request" does. */
function isThin({ name, description }: ToolDefinition): boolean {
  const inName = specificWordsOf(name)
  // Nearly every tool acts for a user, so saying so adds nothing.
  const words = [...specificWordsOf(description)].filter((word) => inName.has(word) || !/^(user|用户)$/.test(word))
  const repeatsName = words.every((word) => inName.has(word))
  return words.length < 2 || (repeatsName && words.length < 3 && wordsOf(description).length < 4)
}

const parameterNames = ({ inputSchema }: ToolDefinition): string[] => Object.keys(inputSchema.properties ?? {})

/** Two tools overlap if they take similar parameters, and either their names or their descriptions mean the same. */
function* overlaps(definitions: ToolDefinition[]): Iterable<Evidence> {
  const tools = definitions.map((definition) => ({
    name: definition.name,
    mentions: new Set(definition.description.match(/[\w-]+/g)),
    parameters: new Set(parameterNames(definition).flatMap(wordsOf)),
    // Word order counts: it tells usd_to_eur from eur_to_usd.
    nameMeaning: [...keywordsOf(definition.name)].join(),
    descriptionMeaning: [...keywordsOf(definition.description)].join(),
  }))
  type Entry = (typeof tools)[number]
  const areConfusable = (one: Entry, other: Entry): boolean => {
    if (one.mentions.has(other.name) || other.mentions.has(one.name)) return false
    const shared = [...one.parameters].filter((word) => other.parameters.has(word)).length
    return shared >= Math.max(one.parameters.size, other.parameters.size) / 2
  }
  const sameName = groupBy(tools, (one) => one.nameMeaning)
  const sameDescription = groupBy(tools, (one) => one.descriptionMeaning)
  const earlier = new Set<Entry>()
  for (const one of tools) {
    const described = sameDescription.get(one.descriptionMeaning) ?? []
    const alike = [...(sameName.get(one.nameMeaning) ?? []), ...(described.length < BOILERPLATE_TOOLS ? described : [])]
    const twin = alike.find((other) => earlier.has(other) && areConfusable(one, other))
    if (twin) yield ['overlapping_tools', `A model can hardly tell ${one.name} from ${twin.name}.`, one.name]
    earlier.add(one)
  }
}

/** An identifier in the prompt counts as a tool's name if it starts with a verb, or the words around it say so. */
function* missingTools({ systemPrompt = '' }: Toolset, tools: ToolDefinition[]): Iterable<Evidence> {
  const known = new Set(JSON.stringify(tools.map((one) => [one.name, one.inputSchema])).match(/[\w-]+/g))
  const pattern = /(?<![\w./@{$-])(?:[a-z][a-z\d]*(?:_[a-z\d]+|[A-Z][a-z\d]+)+|(?<=`)[a-z][\w-]*(?=`))(?![\w@/}]|\.\w)/g
  for (const { 0: name, index } of systemPrompt.matchAll(pattern)) {
    const before = systemPrompt.slice(Math.max(0, index - 20), index)
    const after = systemPrompt.slice(index + name.length, index + name.length + 20)
    const words = wordsOf(name)
    const isCalled =
      /(\b(call|invoke|tool)|调用|工具)[\s`'"“「]*$/i.test(before) || /^[\s`'"”」]*(tool\b|工具)/.test(after)
    const isField = /^(id|at|date|time|status|amount|type|reason|number|count|results?)$/.test(words.at(-1) ?? '')
    const isNoun = /^(in|out|at|by)$/.test(words[1] ?? 'in') || (words.length === 2 && isField)
    const isAction = VERBS.has(words[0] as string) && !isNoun
    if (known.has(name) || !(isCalled || isAction)) continue
    known.add(name)
    yield ['missing_tool', `The system prompt names ${name}, but the agent has no such tool.`, name]
  }
}
