import { checkInputFits } from '../context/fitter.js'
import { estimateText } from '../context/tokens.js'
import { windowOf } from '../context/window.js'
import type { CallState } from '../log/tasks.js'
import { type AgentConfig, activate, agentNamed, teamOf, toolFor, toolOf } from '../loop/active-agent.js'
import { parseOutput } from '../loop/answer.js'
import { requestSetupOf } from '../loop/context-host.js'
import { runLoop } from '../loop/loop.js'
import { checkToolChoice } from '../loop/tool-choice.js'
import type { Background } from '../protocol/entries.js'
import { AgentError } from '../protocol/errors.js'
import { toContent } from '../protocol/input.js'
import type { Limits } from '../protocol/limits.js'
import type { RunResult } from '../protocol/result.js'
import { type AnyTool, PROGRAM } from '../protocol/tool.js'
import type { Hooks, Interception } from '../runtime/hooks.js'
import { interceptionOf, joinHooks } from '../runtime/hooks.js'
import { Listeners } from '../runtime/listeners.js'
import type { Program, Run } from '../runtime/run.js'
import { memoize } from '../support/memo.js'
import { isRecord } from '../support/objects.js'
import { excerpt, fingerprint } from '../support/text.js'
import { type CompiledSchema, compileSchema } from '../tools/schema.js'
import { shareLimitsAgain } from './background-tools.js'
import { type AgentOptions, configure, DEFAULT_FALLBACK_REPLY, limitsOf, promptOf } from './options.js'
import { renderPrompt } from './system-prompt.js'

const digests = (texts: string[]): string =>
  texts.flatMap((text) => (text.trim() ? fingerprint(text.trim()).slice(-4) : [])).join(' ')

/** What the runtime executes for an agent: the loop, with this agent and those that it hands off to. */
export class AgentProgram implements Program {
  readonly config: AgentConfig
  readonly name?: string
  readonly limits: Limits
  readonly fallbackReply: string
  readonly listeners = new Listeners()
  readonly deps: unknown
  readonly output?: CompiledSchema
  readonly interceptor?: Interception
  readonly #options: AgentOptions
  #afterHandoff?: (agent: AgentConfig) => Hooks
  #identity?: Program['identity']

  constructor(options: AgentOptions) {
    this.config = configure(options)
    this.name = options.name
    this.limits = limitsOf(options.limits)
    this.fallbackReply = options.fallbackReply ?? DEFAULT_FALLBACK_REPLY
    this.deps = options.deps
    this.output = options.output && compileSchema('The output schema', options.output)
    this.interceptor = options.model.interceptor && interceptionOf(options.model.interceptor)
    this.#options = options
  }

  get identity(): Program['identity'] {
    if (this.#identity) return this.#identity
    const [source, tools] = [promptOf(this.#options), this.#options.tools]
    const prompt = typeof source === 'function' ? String(source) : renderPrompt(source)
    // A function's source is used, since what it returns can differ between processes. With no prompt, the tools'
    // descriptions count too, since nothing else says what the agent is for.
    const traits =
      typeof tools === 'function'
        ? [String(tools)]
        : this.config.tools().all.map(({ name, description }) => (prompt ? name : `${name} ${description}`))
    this.#identity = [digests(prompt?.split(/[.!?。！？\n]/) ?? ['no prompt']), digests(traits)]
    return this.#identity
  }

  readInput(given: unknown): ReturnType<Program['readInput']> {
    if (isRecord(given) && 'stopReason' in given) {
      throw new AgentError(
        'invalid_input',
        'The input is the result of a run. Pass its text, as in agent(result.text).',
      )
    }
    const input = toContent(given)
    if (input.some((part) => part.type !== 'text' || part.text.trim())) return { input }
    throw new AgentError('invalid_input', 'The input is empty. Pass some text, an image or a document.')
  }

  /** The owner's middleware also guards the agents that it hands off to. */
  hooks(agent: string | undefined): Hooks {
    if (agent === undefined || agent === this.name) return this.config.hooks
    const { forHandoffs } = this.config.hooks
    this.#afterHandoff ??= memoize(({ hooks }: AgentConfig) => (forHandoffs ? joinHooks([forHandoffs, hooks]) : hooks))
    return this.#afterHandoff(agentNamed(this.config, agent))
  }

  depsOf(agent: string): unknown {
    return teamOf(this.config).get(agent)?.deps
  }

  async prepare(...[run, name, start]: Parameters<Program['prepare']>): Promise<void> {
    const agent = await activate(run, this.config, name)
    if (!start) return shareLimitsAgain(run)
    checkToolChoice(start.toolChoice, agent.definitions)
    checkInputFits(requestSetupOf(agent), start.input)
  }

  advance(run: Run): ReturnType<Program['advance']> {
    return runLoop(run, this.config)
  }

  toolFor(run: Run, call: CallState): AnyTool | undefined {
    return toolFor(run, this.config, call)
  }

  startsBackground(): boolean {
    return [...teamOf(this.config).values()].some(({ tools }) => tools().all.some(({ background }) => background))
  }

  /** Compaction does not shorten the message that a turn begins with, and any agent of the team may get this one. */
  fitAnswer(text: string): string {
    const budget = Math.min(...[...teamOf(this.config).values()].map(({ model }) => windowOf(model).budget))
    const fitting = Math.floor((text.length * budget) / 2 / (estimateText(text) || 1))
    return excerpt(text, Math.min(fitting, this.limits.maxToolResultChars))
  }

  backgroundProgram({ agent, name }: Pick<Background, 'agent' | 'name'>): Program | undefined {
    const tool = toolOf(this.config, agent, name)
    return tool?.background && (tool.subAgent?.[PROGRAM] as Program | undefined)
  }

  async readOutput(schema: CompiledSchema, { text, output }: RunResult): Promise<unknown> {
    const parsed = await parseOutput(schema, text)
    return parsed.problems ? output : parsed.value
  }
}
