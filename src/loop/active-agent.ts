import { windowOf } from '../context/window.js'
import type { CallState } from '../log/tasks.js'
import type { ContextStrategy } from '../protocol/context.js'
import { AgentError } from '../protocol/errors.js'
import type { JsonSchema } from '../protocol/json.js'
import type { Model, ToolDefinition } from '../protocol/model.js'
import type { AnyTool } from '../protocol/tool.js'
import type { Hooks } from '../runtime/hooks.js'
import type { Run } from '../runtime/run.js'
import { WITHDRAW_TOOL } from '../runtime/turn.js'
import { memoize } from '../support/memo.js'
import { fingerprint } from '../support/text.js'
import { builtInReadResult } from '../tools/read-result.js'
import { ToolRegistry } from '../tools/registry.js'
import { inForeground, tool } from '../tools/tool.js'
import type { RetryPolicy } from './attempts.js'
import { checkPriced } from './spend.js'
import { hasEarlierWaits, withdrawTool } from './withdraw.js'

/** An agent's options, checked and with their defaults. All its conversations share it. */
export interface AgentConfig {
  readonly name?: string
  readonly description?: string
  readonly model: Model
  /** The current tools, which may change between steps. */
  tools(): ToolRegistry
  readonly retry: RetryPolicy
  readonly strategies: readonly ContextStrategy[]
  readonly hooks: Hooks
  /** Used after a handoff, if neither the call nor the conversation's owner has any. */
  readonly deps?: unknown
  /** The agents that this one can hand the conversation to. It is first called when a run starts, to allow cycles. */
  readonly handoffs?: () => readonly AgentConfig[]
  /** Which of these options were passed as functions. */
  readonly deferred: { tools: boolean; handoffs: boolean }
  systemPrompt(deps: unknown): string | undefined | Promise<string | undefined>
}

/** The agent that answers a round, with what it puts in every request of this run. */
export interface ActiveAgent {
  readonly config: AgentConfig
  /** Its middleware, and that of the run's interceptors. */
  readonly hooks: Hooks
  /** The tools that `definitions` was made from: the agent's own, and those of this run alone. */
  readonly tools: ToolRegistry
  readonly extraTools?: ToolRegistry
  readonly system?: string
  readonly outputSchema?: JsonSchema
  readonly definitions: readonly ToolDefinition[]
}

const NO_INPUT = { type: 'object', properties: {} }

/** The name of the tool that hands off to an agent. Where a tool name cannot spell the agent's, a digest keeps it unique. */
function transferName(agent: string): string {
  const name = `transfer_to_${agent.replace(/[^\w-]+/g, '_')}`
  return name.length <= 64 && /^[ -~]*$/.test(agent) ? name : `${name.slice(0, 56)}_${fingerprint(agent).slice(-7)}`
}

/** Returns a function that adds one tool for each of an agent's handoffs to its own tools. */
const withTransfersOf = memoize((config: AgentConfig): ((tools: ToolRegistry) => ToolRegistry) => {
  // The members of a swarm can all be given the same list.
  const others = [...new Set(config.handoffs?.())].filter((other) => other !== config)
  const transfers = others.map(({ name = '', description }): AnyTool => {
    const transfer = tool({
      name: transferName(name),
      description: `Hand the conversation to ${name}, who answers from then on.${description ? ` ${description}` : ''}`,
      input: NO_INPUT,
      readOnly: true,
      execute: () => `The conversation is now with ${name}. As ${name}, go on with the user's request.`,
    })
    return { ...transfer, handoff: name }
  })
  return memoize((tools: ToolRegistry) => ToolRegistry.of([...tools.all, ...transfers]))
})

/** An agent's current tools, with one for each of its handoffs. */
export function registryOf(config: AgentConfig): ToolRegistry {
  return config.handoffs ? withTransfersOf(config)(config.tools()) : config.tools()
}

/** Every agent that a conversation of `owner` can reach, by name. */
export const teamOf = memoize((owner: AgentConfig): Map<string | undefined, AgentConfig> => {
  const team = new Map([[owner.name, owner]])
  for (const member of team.values()) {
    for (const next of member.handoffs?.() ?? []) {
      if ((team.get(next.name) ?? next) !== next) {
        throw new AgentError('invalid_config', `handoffs: two agents are named "${next.name}". Rename one of them.`)
      }
      team.set(next.name, next)
    }
  }
  return team
})

/** The agent of this name, or with none the owner itself. It throws if a deploy has removed that agent. */
export function agentNamed(owner: AgentConfig, name: string | undefined): AgentConfig {
  const found = name === undefined ? (owner.handoffs ? teamOf(owner).get(owner.name) : owner) : teamOf(owner).get(name)
  if (found) return found
  throw new AgentError(
    'cannot_resume',
    `This conversation was handed to the agent "${name}", which is no longer among the handoffs. Nothing was changed. ` +
      'Add it again, or pass takeOver: true to bring the conversation back to this agent.',
  )
}

/** A tool of the agent with this name, or with none of the owner. */
export function toolOf(owner: AgentConfig, agent: string | undefined, name: string): AnyTool | undefined {
  const config = agent === undefined ? owner : teamOf(owner).get(agent)
  return config && registryOf(config).get(name)
}

/** The tool behind a call, among those of the agent that made it. */
export function toolFor(run: Run, owner: AgentConfig, { agent, part }: CallState): AnyTool | undefined {
  const own = toolOf(owner, agent, part.name)
  if (part.name === 'read_result' && own === builtInReadResult()) {
    // A page must reach the model whole, even if each of its characters takes a token.
    const { budget } = windowOf(agentNamed(owner, agent).model)
    return builtInReadResult(Math.min(run.limits.maxToolResultChars * 0.8, budget / 2))
  }
  const found = own ?? run.tools?.find(({ name }) => name === part.name)
  // A tool that one call brought along would not be found again by a later call or process.
  if (found?.background && !(own && run.isOutermost)) return inForeground(found)
  return found ?? (part.name === WITHDRAW_TOOL && !run.parent ? withdrawTool(run) : undefined)
}

/** Resolves the agent for a run's next step. Its system prompt is rendered once, when it becomes active. */
export function activate(run: Run, owner: AgentConfig, name: string | undefined): ActiveAgent | Promise<ActiveAgent> {
  const config = agentNamed(owner, name)
  const known = run.scratch as ActiveAgent | undefined
  if (known?.config !== config) return resolve(run, config)
  return known.tools === registryOf(config) ? known : withCurrentTools(run, known)
}

async function withCurrentTools(run: Run, active: Omit<ActiveAgent, 'tools' | 'definitions'>): Promise<ActiveAgent> {
  const tools = registryOf(active.config)
  let definitions = await tools.definitions()
  const builtIn = hasEarlierWaits(run) ? [withdrawTool(run)] : []
  const extra = [...builtIn, ...(run.tools ?? [])].filter(({ name }) => !tools.get(name))
  const extraTools = extra.length ? ToolRegistry.of(extra) : undefined
  if (extraTools) definitions = [...definitions, ...(await extraTools.definitions())]
  const { config, hooks, system, outputSchema } = active
  const agent = { config, hooks, system, outputSchema, tools, extraTools, definitions }
  run.scratch = agent
  return agent
}

async function resolve(run: Run, config: AgentConfig): Promise<ActiveAgent> {
  const { scope, output } = run
  run.addMeters(config.hooks)
  await scope.race(checkPriced(config.model, run))
  const tooSlow = (): AgentError =>
    new AgentError('invalid_config', 'The systemPrompt function did not return within limits.modelIdleMs.')
  const prompt = await scope.within(config.systemPrompt(run.depsOf(config.name)), run.limits.modelIdleMs, tooSlow)
  const outputSchema = await output?.jsonSchema
  const instruction = outputSchema && outputInstruction(outputSchema)
  const system = prompt && instruction ? `${prompt}\n\n${instruction}` : (prompt ?? instruction)
  return withCurrentTools(run, { config, hooks: run.hooksOf(config.name), system, outputSchema })
}

/** Whether a call of this tool can wait for approval or an answer. */
export function mayWait({ tools, extraTools }: ActiveAgent, toolName: string): boolean {
  const found = tools.get(toolName) ?? extraTools?.get(toolName)
  return Boolean(found?.needsApproval || found?.awaited)
}

/** Asks for typed output, also where the provider cannot enforce it. Without its last line, small models repeat the schema. */
function outputInstruction(schema: JsonSchema): string {
  const fields = Object.keys(schema.properties ?? {}).map((name) => `${JSON.stringify(name)}: ...`)
  const shape = fields.length ? `\nWrite the values, not the schema: {${fields.join(', ')}}` : ''
  return `Give your final answer as JSON that fits this schema, with no other text:\n${JSON.stringify(schema)}${shape}`
}
