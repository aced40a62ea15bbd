import { DEFAULT_STRATEGIES } from '../context/compact.js'
import { checkPriced } from '../loop/limits.js'
import type { LoopConfig } from '../loop/run.js'
import { TOOL_CHOICE_RULE } from '../loop/tool-choice.js'
import { DEFAULT_RETRY } from '../models/retry-policy.js'
import type { ContextStrategy } from '../protocol/context.js'
import type { JsonSchema } from '../protocol/json.js'
import type { Limits } from '../protocol/limits.js'
import type { MessageInput } from '../protocol/messages.js'
import type { Middleware } from '../protocol/middleware.js'
import type { Model, RetryOptions, ToolChoice } from '../protocol/model.js'
import { atLeast, checkOptions, is, type Rules, required, rule, withMethods } from '../protocol/options.js'
import type { Store } from '../protocol/store.js'
import type { AnyTool, Decision, StandardSchema } from '../protocol/tool.js'
import { defined } from '../support/objects.js'
import { ToolRegistry } from '../tools/registry.js'
import { schemaRule } from '../tools/tool.js'
import { promptRenderer, type SystemPrompt } from './system-prompt.js'

/** What `new Agent()` takes. */
export interface AgentOptions<Deps = unknown, Output = unknown> {
  model: Model
  /** Shown in results and traces. */
  name?: string
  /** A function is called with `deps` at the start of each run. */
  systemPrompt?: SystemPrompt | ((deps: Deps) => SystemPrompt | Promise<SystemPrompt>)
  tools?: readonly AnyTool<Deps>[]
  /** A schema for the answer, which then comes typed and validated as `result.output`. */
  output?: StandardSchema<Output> | JsonSchema
  /** One value for tools and middleware. It is never stored or shown to the model. */
  deps?: Deps
  limits?: Partial<Limits>
  /** What the model sees of a long conversation; a list is tried in order. Default: `keyFacts`, then `slidingWindow`. */
  context?: ContextStrategy | readonly ContextStrategy[]
  retry?: RetryOptions
  /** The `text` of a run that a limit or a failure left with no answer. Default: a short apology in English. */
  fallbackReply?: string
  /** The first is outermost. */
  middleware?: readonly Middleware<Deps>[]
  /** Where named sessions are kept. Default: a `MemoryStore` of this agent's own. */
  store?: Store
  /** Makes the agent's own conversation this named session. */
  sessionId?: string
  /** The history that the agent's own conversation starts from, unless it already has one. */
  messages?: readonly MessageInput[]
}

/** What one turn takes. */
export interface RunOptions<Deps = unknown, Output = unknown> {
  /** Stops the run, which then resolves as `aborted`. */
  signal?: AbortSignal
  /** Replaces the agent's `deps` for this run. A resume must give them again. */
  deps?: Deps
  /** Laid over the agent's limits, for this run. */
  limits?: Partial<Limits>
  /** Replaces the agent's `output` for this run. A resume must give it again. */
  output?: StandardSchema<Output> | JsonSchema
  /** Makes a client's retry safe: the same id joins, resumes or returns the run, and never starts another. */
  requestId?: string
  /** Forces a tool call in the turn's first round, or with `none` forbids calls in all. A resume keeps the turn's. Default: `auto`. */
  toolChoice?: ToolChoice
}

/** What `resume` takes. With a `requestId` it is about that run, and otherwise about the latest. */
export interface ResumeOptions<Deps = unknown, Output = unknown> extends RunOptions<Deps, Output> {
  /** Answers to pending calls, by their `id`. Calls that are left out stay pending. */
  decisions?: Record<string, Decision>
}

const DEFAULT_LIMITS: Limits = {
  maxRounds: 20,
  maxTokens: Infinity,
  maxCostUsd: Infinity,
  maxDurationMs: Infinity,
  maxRepeats: 3,
  toolConcurrency: 8,
  toolTimeoutMs: 60_000,
  maxToolResultChars: 32_000,
  modelIdleMs: 300_000,
}

const DEFAULT_FALLBACK_REPLY = 'Sorry, I could not finish this request. Please try again later.'

const LIMIT_RULES: Rules<Limits> = {
  maxRounds: atLeast(1),
  maxTokens: atLeast(1),
  maxCostUsd: is.positive,
  maxDurationMs: is.positive,
  maxRepeats: atLeast(1),
  toolConcurrency: atLeast(1),
  toolTimeoutMs: is.positive,
  maxToolResultChars: atLeast(1),
  modelIdleMs: is.positive,
}

const RETRY_RULES: Rules<RetryOptions> = {
  attempts: atLeast(1),
  baseDelayMs: is.nonNegative,
  maxDelayMs: is.nonNegative,
  afterText: is.boolean,
}

const MIDDLEWARE_RULES: Rules<Middleware> = {
  name: is.text,
  run: is.function,
  model: is.function,
  tool: is.function,
  tools: is.list,
}

const isStrategy = withMethods('a strategy', 'compact').test

const AGENT_RULES: Rules<AgentOptions> = {
  model: required(is.model),
  name: is.text,
  systemPrompt: is.anything,
  tools: is.list,
  output: schemaRule,
  deps: is.anything,
  limits: is.object,
  context: rule('a strategy such as slidingWindow(), or a list of them', (value) => [value].flat().every(isStrategy)),
  retry: is.object,
  fallbackReply: is.text,
  middleware: is.list,
  store: withMethods('a store, such as new FileStore({ dir })', 'open', 'read'),
  sessionId: is.text,
  messages: is.list,
}

const RUN_RULES: Rules<RunOptions> = {
  signal: withMethods('an AbortSignal, such as controller.signal', 'addEventListener'),
  deps: is.anything,
  limits: is.object,
  output: schemaRule,
  requestId: is.text,
  toolChoice: TOOL_CHOICE_RULE,
}

const RESUME_RULES: Rules<ResumeOptions> = { ...RUN_RULES, decisions: is.object }

/** Checks a group of options, and leaves out those that are `undefined` so that they hide no default. */
function given<Options extends object>(
  owner: string,
  options: Options | undefined,
  rules: Rules<Options>,
): Options | undefined {
  if (!options) return undefined
  checkOptions(owner, options, rules)
  return defined(options)
}

/** Checks the options of one call. */
export function checkRunOptions(options: ResumeOptions, resuming: boolean): ResumeOptions {
  checkOptions(resuming ? 'resume()' : 'The options of the call', options, resuming ? RESUME_RULES : RUN_RULES)
  // A copy, since the call reads them only once its turn has come.
  return { ...options, limits: given('limits', options.limits, LIMIT_RULES) }
}

/** The agent's own system prompt, or else the one that `fromOpenAIMessages` found in its `messages`. */
export function promptOf({ systemPrompt, messages }: AgentOptions): AgentOptions['systemPrompt'] {
  return systemPrompt === undefined ? (messages as { systemPrompt?: string } | undefined)?.systemPrompt : systemPrompt
}

/** Checks an agent's options and fills in the defaults. */
export function configure(options: AgentOptions): LoopConfig {
  checkOptions('Agent', options, AGENT_RULES)
  const { model, name, tools = [], context } = options
  for (const [index, one] of options.middleware?.entries() ?? []) {
    // An instance of a class may keep state in fields of its own.
    const isInstance = is.object.test(one) && one.constructor?.name !== 'Object'
    if (isInstance && (one.run || one.model || one.tool || one.tools)) continue
    checkOptions(`middleware[${index}]`, one, MIDDLEWARE_RULES)
  }
  const middleware = (model.middleware ? [model.middleware] : []).concat(options.middleware ?? [])
  const limits = { ...DEFAULT_LIMITS, ...given('limits', options.limits, LIMIT_RULES) }
  // A price that is still loading is checked again when a run starts.
  checkPriced(model, { limits })?.catch(() => {})
  return {
    name,
    model,
    limits,
    tools: ToolRegistry.of(tools.concat(middleware.flatMap((one) => one.tools ?? []))),
    retry: { ...DEFAULT_RETRY, ...given('retry', options.retry, RETRY_RULES) },
    strategies: context ? [context].flat() : DEFAULT_STRATEGIES,
    fallbackReply: options.fallbackReply ?? DEFAULT_FALLBACK_REPLY,
    systemPrompt: promptRenderer(promptOf(options)),
    hooks: {
      run: middleware.flatMap((one) => one.run?.bind(one) ?? []),
      model: middleware.flatMap((one) => one.model?.bind(one) ?? []),
      tool: middleware.flatMap((one) => one.tool?.bind(one) ?? []),
    },
  }
}
