import { checkPriced } from '../loop/spend.js'
import type { Model } from '../protocol/model.js'
import type { AnyTool, Infer, Schema, Tool } from '../protocol/tool.js'
import { type AgentOptions, promptOf } from './options.js'
import { SessionOwner } from './owner.js'
import { AgentProgram } from './program.js'
import { type SubAgentOptions, subAgentTool } from './sub-agent.js'
import { renderPrompt } from './system-prompt.js'

/**
 * A model, its tools and its limits. An agent is itself one conversation, and makes others with `session()`.
 *
 * ```ts
 * const agent = new Agent({ model, tools: [queryOrder] })
 * const result = await agent('Where is order A123?')
 * ```
 */
export class Agent<Deps = unknown, Output = unknown> extends SessionOwner<Deps, Output> {
  readonly model: Model
  /** The system prompt as the model reads it; `undefined` when it is a function of `deps`, or there is none. */
  readonly systemPrompt: string | undefined
  /** The `description` option. */
  readonly description: string | undefined
  readonly #tools: AgentProgram['config']['tools']
  readonly #mayGainTools: boolean

  constructor(typedOptions: AgentOptions<Deps, Output>) {
    const options = typedOptions as AgentOptions
    const program = new AgentProgram(options)
    // A price that is still loading is checked again when a run starts.
    checkPriced(options.model, program)?.catch(() => {})
    super(program, options)
    const systemPrompt = promptOf(options)
    this.model = options.model
    this.#tools = program.config.tools
    this.systemPrompt = typeof systemPrompt === 'function' ? undefined : renderPrompt(systemPrompt)
    this.description = options.description
    this.#mayGainTools = options.handoffs !== undefined || typeof options.tools === 'function'
  }

  /** Its current tools, including those that middleware brought. */
  get tools(): readonly AnyTool<never>[] {
    return this.#tools().all
  }

  /**
   * This agent as another's tool. Each call is a fresh conversation under this agent's own limits, which pauses and
   * resumes with its parent. `deps` and abort flow down. Events, records, waits, usage and cost flow up.
   */
  asTool<Source extends Schema = never>(
    options: SubAgentOptions<Source>,
  ): Tool<[Source] extends [never] ? { input: string } : Infer<Source>, Output | string, Deps> {
    const readOnly = !this.#mayGainTools && this.tools.every((one) => one.readOnly)
    const toInput = (input: unknown): string => (typeof input === 'string' ? input : JSON.stringify(input))
    return subAgentTool(this, options, { readOnly, toInput }) as never
  }
}
