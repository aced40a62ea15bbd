import { fingerprint } from '../../support/text.js'
import { legalId } from './content.js'

const MISTRAL = /(mi|magi|mini|code|dev)stral|[mp]ixtral/i
/** Other models whose chat templates refuse roles that do not alternate. */
const ALTERNATING = /gemma|llama-?2|meta\.llama|deepseek-(reasoner|r1)|sonar/i

/** Whether a model is one of Mistral's. */
export const isMistral = (modelId: string): boolean => MISTRAL.test(modelId)

/** Whether this is an id on Mistral's own API. One with a slash or a tag is an open model on someone else's server. */
export const isAtMistral = (modelId: string): boolean => isMistral(modelId) && !/[/:]/.test(modelId)

/** The order of roles that a model needs, whatever serves it. */
export function roleOrderFor(modelId: string): 'any' | 'turns' | 'strict' {
  if (MISTRAL.test(modelId) || ALTERNATING.test(modelId)) return 'strict'
  return /gemini|claude|nova/.test(modelId) ? 'turns' : 'any'
}

/** A call id that a model takes, whatever serves it. */
export function callIdFor(id: string, modelId: string): string {
  if (MISTRAL.test(modelId)) return /^[a-z\d]{9}$/i.test(id) ? id : fingerprint(id).slice(-9)
  // Kimi reads the tool's name and the call's number from ids of its own form.
  return /kimi/i.test(modelId) && /^[\w.-]{1,34}:\d{1,5}$/.test(id) ? id : legalId(id, 40)
}

/** The version in a Claude model's id, such as 4.5, in any provider's spelling. 0 for other models. */
export function claudeVersion(modelId: string): number {
  const [, major, minor = 0] = /claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d)(?!\d))?/.exec(modelId) ?? []
  return major ? Number(`${major}.${minor}`) : 0
}

/** The version in a GPT model's id, such as 5.6. 0 for other models. Azure spells 3.5 as `gpt-35`. */
export const gptVersion = (modelId: string): number =>
  Number(/gpt-(\d{1,2}(\.\d)?)/.exec(modelId.replace('gpt-35', 'gpt-3.5'))?.[1] ?? 0)

/** Whether this is Gemini 3 or later, or an alias such as `gemini-flash-latest`, which stands for the newest. */
export const isGemini3OrLater = (modelId: string): boolean => /gemini-([3-9]|[a-z-]+-latest)/.test(modelId)

const INTERLEAVES = /kimi|minimax|glm|deepseek|qwen-?[3-9]|mimo|nemotron|step-?\d|gemma-?[4-9]|seed|ernie/i

/** Whether this is an open model that thinks between calls, and does worse or fails without its earlier reasoning. */
export const interleaves = (modelId: string): boolean => INTERLEAVES.test(modelId)

/** Whether a model thinks on its maker's API unless it is told not to. While it does, it refuses a forced choice. */
export const thinksByDefault = (modelId: string): boolean =>
  /deepseek-(v[4-9]|flash|pro)|kimi-k(2\.[5-9]|[3-9])/.test(modelId)

/**
 * Whether a model's thinking is valid only after an unchanged prefix. Claude up to version 5 always needs it sent back.
 * An unknown id, such as an ARN, may stand for a later Claude.
 */
export function bindsThinking(modelId: string): boolean {
  const version = claudeVersion(modelId)
  return version === 0 ? !interleaves(modelId) : version > 5
}

/** The tokens that a `thinking` setting reserves. */
export const thinkingBudget = (thinking: unknown): number =>
  (thinking as { budget_tokens?: number } | undefined)?.budget_tokens ?? 0

/** Claude refuses an output limit that leaves no room beyond the thinking budget. */
export const aboveBudget = (limit: number, budget: number): number => (limit > budget ? limit : limit + budget)

const OPENS_THINK_TAG = /deepseek.?r1|qwq|qwen3\.[5-9]|qwen.{0,40}thinking|olmo.{0,20}think|minimax-m2|glm-(4\.7|5)/i

/** Whether a model's usual chat template ends the prompt with `<think>`, unless these options turn thinking off. */
export function opensThinkTag(modelId: string, reasoning: string | undefined, params: object): boolean {
  if (!OPENS_THINK_TAG.test(modelId) || reasoning === 'none') return false
  return !/thinking":(false|\{"type":"disabled")/.test(JSON.stringify(params))
}
