import { AgentError } from '../protocol/errors.js'
import type { ToolChoice, ToolDefinition } from '../protocol/model.js'
import { type Rule, rule } from '../protocol/options.js'
import { isRecord } from '../support/objects.js'

/** The rule for the `toolChoice` call option. */
export const TOOL_CHOICE_RULE: Rule = rule(
  "'auto', 'required', 'none' or { name }",
  (value) =>
    ['auto', 'required', 'none'].includes(value as string) || (isRecord(value) && typeof value.name === 'string'),
)

/** Throws if the choice names a tool that the agent does not have. */
export function checkToolChoice(choice: ToolChoice | undefined, tools: readonly ToolDefinition[]): void {
  if (typeof choice !== 'object' || tools.some(({ name }) => name === choice.name)) return
  const names = tools.map(({ name }) => name).join(', ') || 'none'
  throw new AgentError(
    'invalid_config',
    `toolChoice names "${choice.name}", which is no tool of the active agent. Use one of its tools: ${names}.`,
  )
}

/** The choice for a round, counted from 1. A forced choice lasts one round, or the model could never answer. */
export function toolChoiceFor(choice: ToolChoice | undefined, round: number): ToolChoice | undefined {
  return choice && choice !== 'none' && round > 1 ? 'auto' : choice
}
