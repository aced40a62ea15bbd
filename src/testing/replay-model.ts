import { oneLine } from '../inspect/format.js'
import { checkResults, contentText } from '../inspect/results.js'
import { AgentError, type ErrorCode } from '../protocol/errors.js'
import type { AssistantMessage, Message } from '../protocol/messages.js'
import type { Middleware, ModelCallRequest, ToolRequest, ToolResponse } from '../protocol/middleware.js'
import type { Model, ModelIO, ModelRequest, ModelResponse } from '../protocol/model.js'
import { checkOptions, is, type Rules, rule } from '../protocol/options.js'
import type { RunResult, ToolCall } from '../protocol/result.js'
import type { Pricing } from '../protocol/usage.js'
import { canonicalJson, clone } from '../support/objects.js'
import { failure } from '../tools/failures.js'
import { recordOutput } from '../tools/render.js'

/** Options of `ReplayModel`. */
export interface ReplayOptions {
  /**
   * Runs all tools (`true`) or the named ones for real, and compares their results with the recording. Default: false.
   */
  runTools?: boolean | readonly string[]
  /** A price, which is needed if the agent has a cost limit. Default: none. */
  pricing?: Pricing
}

const RULES: Rules<ReplayOptions> = {
  runTools: rule('true, false or a list of tool names', (value) => is.boolean.test(value) || is.list.test(value)),
  pricing: is.object,
}

/**
 * Replays a saved run, or the runs of one session in order, without a provider. Tool calls return their recorded
 * results, so no tool runs. If the agent departs from the recording, the run rejects with `replay_diverged`.
 */
export class ReplayModel implements Model {
  readonly id: string
  readonly pricing?: Pricing
  /** Effectively unlimited: the recorded model's window is unknown, and every recorded request must fit. */
  readonly contextWindow = 100_000_000
  /** Tracks the run and answers its tool calls. An agent installs it automatically when this is its `model`. */
  readonly middleware: Middleware = {
    name: 'replay',
    run: async (request, next) => {
      if (!request.resumed) this.#startTurn()
      return this.#checkEnding(await next())
    },
    model: async (request, next) => {
      this.#reply = this.#replyTo(request)
      return next().finally(() => {
        this.#reply = undefined
      })
    },
    tool: (request, next) => this.#answer(request, next),
  }
  readonly #runs: RunResult[]
  readonly #runTools: ReplayOptions['runTools']
  #turn = 0
  #reply?: ModelResponse
  /** The recorded calls of the latest reply that have not reached a tool yet. */
  #open = new Map<string, ToolCall>()
  /** A tool hook cannot fail the run, so a difference that it finds is kept here and thrown at the next step. */
  #difference?: AgentError

  constructor(recording: RunResult | readonly RunResult[], options: ReplayOptions = {}) {
    checkOptions('ReplayModel', options, RULES)
    this.#runs = checkResults('ReplayModel', recording)
    this.#runTools = options.runTools
    this.id = this.#runs[0]?.rounds[0]?.model ?? 'replay'
    this.pricing = options.pricing
  }

  /** Returns the next recorded reply. */
  async generate(_request: ModelRequest, io: ModelIO): Promise<ModelResponse> {
    // Without the middleware, the recorded calls would go to the real tools.
    if (!this.#reply) {
      const fix = "Make it the agent's own model, or put its .middleware first in the agent's middleware."
      throw new AgentError('invalid_config', `ReplayModel answers only the rounds of a run that it follows. ${fix}`)
    }
    for (const part of this.#reply.content) if ('text' in part) io.emit({ type: part.type, text: part.text })
    return clone(this.#reply)
  }

  get #recorded(): RunResult {
    const run = this.#runs[this.#turn - 1]
    if (run) return run
    throw this.#diverged('its start', 'no such turn', 'a turn. Make a new ReplayModel for each replay')
  }

  #startTurn(): void {
    this.#turn++
    this.#open.clear()
    this.#difference = undefined
  }

  #diverged(where: string, recorded: string, found: string): AgentError {
    // Long texts with a common start are quoted from just before the first difference.
    let same = 0
    while (same < recorded.length && recorded[same] === found[same]) same++
    const quote = (text: string): string => oneLine(same > 100 ? `…${text.slice(same - 40)}` : text, 300)
    const sides = `\n  recorded: ${quote(recorded)}\n  now:      ${quote(found)}`
    return new AgentError('replay_diverged', `The replay diverged in turn ${this.#turn}, at ${where}.${sides}`)
  }

  #replyTo({ round: number, messages }: ModelCallRequest): ModelResponse {
    const run = this.#recorded
    this.#checkCalls(messages)
    const input = messages.findLast((message) => message.role === 'user' && !message.origin)
    const [recorded, found] = [contentText(run.messages[0]?.content), contentText(input?.content)]
    if (number === 1 && recorded !== found) throw this.#diverged('the input', recorded, found)

    const round = run.rounds[number - 1]
    const reply = run.messages.filter((message): message is AssistantMessage => message.role === 'assistant')[
      number - 1
    ]
    if (!round || !reply) {
      if (run.stopReason === 'failed' && run.error) throw new AgentError(run.error.code as ErrorCode, run.error.message)
      throw this.#diverged(`round ${number}`, `the run had stopped (${run.stopReason})`, 'the model is called again')
    }
    this.#open = new Map(
      run.toolCalls.filter((call) => call.round === number && !call.byProvider).map((call) => [call.id, call]),
    )
    return { content: reply.content, ending: round.ending, finishReason: round.finishReason, usage: round.usage }
  }

  async #answer({ callId, name, round, input }: ToolRequest, next: () => Promise<ToolResponse>): Promise<ToolResponse> {
    // A call that can wait for approval gets a new id in every run.
    const named = [...this.#open.values()].filter((open) => open.name === name)
    const call =
      this.#open.get(callId) ?? named.find((open) => canonicalJson(open.input) === canonicalJson(input)) ?? named[0]
    this.#open.delete(call?.id ?? callId)
    const note = (found: string): void => {
      const recorded = call ? describe(call) : 'no such call'
      this.#difference ??= this.#diverged(`${name} in round ${round}`, recorded, found)
    }
    const wasRejected = call?.error?.kind === 'invalid_input' && !call.attempts
    if (!call || wasRejected || call.status === 'pending') {
      note('the call is let through')
      return failure('cancelled', 'The recording has no result for this call.')
    }
    if (this.#runTools !== true && !(this.#runTools || []).includes(name)) {
      return call.error ? failure(call.error.kind, call.error.message) : { status: 'ok', output: clone(call.output) }
    }
    const response = await next()
    const found = describe({ ...response, output: recordOutput(response.output).json })
    if (found !== describe(call)) note(found)
    return response
  }

  /** A call that once reached its tool and now did not was rejected or denied on the way. */
  #checkCalls(messages: readonly Message[]): void {
    if (this.#difference) throw this.#difference
    for (const call of this.#open.values()) {
      if (!call.attempts && call.status !== 'ok') continue
      const answer = messages.findLast((message) => message.role === 'tool' && message.callId === call.id)
      throw this.#diverged(`${call.name} in round ${call.round}`, describe(call), contentText(answer?.content))
    }
  }

  #checkEnding(result: RunResult): RunResult {
    const run = this.#recorded
    const isRecordedPause = result.stopReason === 'paused' && run.pauses.some((pause) => pause.reason === 'approval')
    if (isRecordedPause || result.stopReason === 'aborted') return result
    const ending = ({ stopReason, rounds }: RunResult): string => `${stopReason} after round ${rounds.length}`
    if (!this.#difference && ending(result) !== ending(run))
      throw this.#diverged('its end', ending(run), ending(result))
    this.#checkCalls(result.messages)
    return result
  }
}

function describe({ status, output, error }: Pick<ToolCall, 'status' | 'output' | 'error'>): string {
  return error ? `${error.kind}: ${error.message}` : `${status}: ${canonicalJson(output)}`
}
