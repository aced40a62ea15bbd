import { AgentError } from '../protocol/errors.js'
import type { ToolDefinition } from '../protocol/model.js'
import { describeValue } from '../protocol/options.js'
import type { AnyTool } from '../protocol/tool.js'
import { loadPlainValidator } from './checks.js'
import { builtInReadResult } from './read-result.js'
import { isStandard } from './schema.js'

/** Caches registries by their first tool. A server may make an agent with the same tools for every request. */
const registryByFirstTool = new WeakMap<AnyTool, ToolRegistry>()

/** An agent's tools, by name. */
export class ToolRegistry {
  /** Returns the registry for these tools. Throws on a duplicate name, or on a value that is not a tool. */
  static of(tools: readonly AnyTool[]): ToolRegistry {
    const [first] = tools
    const known = first && registryByFirstTool.get(first)
    if (known && holds(known, tools)) return known
    const registry = new ToolRegistry(tools)
    if (first) registryByFirstTool.set(first, registry)
    return registry
  }

  /** Returns a getter for the registry of `own` and `others`. It returns the same registry until the tools change. */
  static current(own: readonly AnyTool[] | (() => readonly AnyTool[]), others: readonly AnyTool[]): () => ToolRegistry {
    const list = (): AnyTool[] => {
      const tools = typeof own === 'function' ? own() : own
      if (Array.isArray(tools)) return tools.concat(others)
      throw new AgentError(
        'invalid_config',
        `Agent: the tools function must return a list, not ${describeValue(tools)}.`,
      )
    }
    let registry = ToolRegistry.of(list())
    if (typeof own !== 'function') return () => registry
    return () => {
      const tools = list()
      if (!holds(registry, tools)) registry = ToolRegistry.of(tools)
      return registry
    }
  }

  readonly all: readonly AnyTool[]
  readonly #byName = new Map<string, AnyTool>()
  #definitions?: ToolDefinition[] | Promise<ToolDefinition[]>

  private constructor(tools: readonly AnyTool[]) {
    this.all = Object.freeze([...tools])
    for (const [index, tool] of tools.entries()) {
      if (typeof tool?.validate !== 'function') {
        throw new AgentError('invalid_config', `Agent: tools[${index}] is ${describeMistake(tool)}`)
      }
      if (this.#byName.has(tool.name)) {
        throw new AgentError('invalid_config', `Agent: two tools are named "${tool.name}". Rename one of them.`)
      }
      this.#byName.set(tool.name, tool)
    }
  }

  get(name: string): AnyTool | undefined {
    return this.#byName.get(name) ?? (name === 'read_result' ? builtInReadResult() : undefined)
  }

  /**
   * The definitions that are sent to the model: a promise until they have loaded. The same array is returned each time,
   * so its serialized form can be cached.
   */
  definitions(): ToolDefinition[] | Promise<ToolDefinition[]> {
    this.#definitions ??= Promise.all(this.all.map(definitionOf)).then((loaded) => {
      this.#definitions = loaded
      return loaded
    })
    return this.#definitions
  }
}

function holds({ all }: ToolRegistry, tools: readonly AnyTool[]): boolean {
  return all.length === tools.length && tools.every((tool, index) => tool === all[index])
}

/** Describes a value that was passed in place of a tool, and how to fix that. */
function describeMistake(value: unknown): string {
  const { asTool, tools } = Object(value)
  if (asTool) return 'an agent. Pass agent.asTool({ name, description }).'
  if (Array.isArray(value)) return 'a list. Spread it, as in [...list].'
  if (Array.isArray(tools)) return 'an object that holds tools. Spread them, as in [...server.tools].'
  return `${describeValue(value)}. Make it with tool()${typeof value === 'function' ? ', or call it if it makes one' : ''}.`
}

/** Returns the definition that is sent to the model, and loads the tool's validator. */
export async function definitionOf({ name, description, input, definition }: AnyTool): Promise<ToolDefinition> {
  if (!isStandard(input)) await loadPlainValidator()
  const made = await definition
  // A copy such as `{ ...tool, name }` uses its own name and description.
  return made.name === name && made.description === description ? made : { ...made, name, description }
}
