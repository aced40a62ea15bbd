import { fingerprintsOf } from '../loop/fingerprints.js'
import type { ModelCallRequest } from '../protocol/middleware.js'
import type { ModelRequest, ToolDefinition } from '../protocol/model.js'
import type { RoundContext } from './session-reader.js'

/** Requests share their messages, so this bounds only the lists that point to them. */
const MAX_LISTED_MESSAGES = 5_000_000
const MAX_KEPT = 5_000

/** What a model was sent, as far as that is known. */
export interface SentRequest extends Partial<ModelRequest> {
  /** It was seen on its way to the model. Otherwise its messages are those of the log, before any middleware. */
  seen: boolean
}

function keep<Value>(map: Map<string, Value>, key: string, value: Value): void {
  map.set(key, value)
  if (map.size > MAX_KEPT) map.delete(map.keys().next().value as string)
}

/**
 * The log holds neither the system prompt nor the tools, and nothing that middleware changes in a request. So the requests
 * of this process are kept in memory, and for other rounds the prompt and the tools are looked up by their stored hashes.
 */
export class Requests {
  readonly prompts = new Map<string, string>()
  readonly tools = new Map<string, readonly ToolDefinition[]>()
  readonly #seen = new Map<string, ModelRequest>()
  #listed = 0

  learn(request: Pick<ModelRequest, 'system' | 'tools'>): void {
    const { prompt, tools } = fingerprintsOf(this, request)
    keep(this.prompts, prompt, request.system ?? '')
    keep(this.tools, tools, request.tools)
  }

  add(request: ModelCallRequest): void {
    const { runId, round, system = '', messages, tools, toolChoice, outputSchema, maxOutputTokens } = request
    this.learn(request)
    const key = `${runId} ${round}`
    this.#listed += messages.length - (this.#seen.get(key)?.messages.length ?? 0)
    this.#seen.set(key, { system, tools, toolChoice, outputSchema, maxOutputTokens, messages })
    for (const [oldest, { messages }] of this.#seen) {
      if (this.#listed <= MAX_LISTED_MESSAGES && this.#seen.size <= MAX_KEPT) break
      this.#seen.delete(oldest)
      this.#listed -= messages.length
    }
  }

  find(runId: string, round: number, stored?: RoundContext): SentRequest {
    const seen = this.#seen.get(`${runId} ${round}`)
    if (seen) return { seen: true, ...seen }
    const { prompt = '', tools = '' } = stored?.fingerprints ?? {}
    return { seen: false, system: this.prompts.get(prompt), tools: this.tools.get(tools), messages: stored?.context }
  }
}
