import { callModel } from '../loop/attempts.js'
import { AgentError } from '../protocol/errors.js'
import type { Model, ModelIO, ModelRequest, ModelResponse } from '../protocol/model.js'
import { is } from '../protocol/options.js'
import type { Pricing } from '../protocol/usage.js'
import { Scope } from '../support/scope.js'
import { DEFAULT_RETRY } from './retry-policy.js'

/**
 * Tries several models in order. It switches immediately after an outage or an exhausted quota, and after throttling
 * once the retries are used up. Configuration errors and bad requests are thrown. Each round's `model` names the model
 * that answered.
 */
export class FallbackModel implements Model {
  readonly id: string
  readonly candidates: readonly Model[]

  constructor(models: readonly Model[]) {
    const [primary] = Array.isArray(models) ? models : []
    if (!primary || !models.every(is.model.test)) {
      throw new AgentError(
        'invalid_config',
        'FallbackModel takes a list of models: new FallbackModel([primary, backup]).',
      )
    }
    this.id = primary.id
    this.candidates = [...models]
  }

  /** The smallest window among the candidates, so that any of them can take over. */
  get contextWindow(): number | undefined {
    const windows = this.candidates.flatMap((model) => model.contextWindow ?? [])
    return windows.length ? Math.min(...windows) : undefined
  }

  /** The first candidate's output limit. */
  get maxOutputTokens(): number | undefined {
    return this.candidates[0]?.maxOutputTokens
  }

  /** The first candidate's price. Each round is priced by the model that answered it. */
  get pricing(): Pricing | undefined {
    return this.candidates[0]?.pricing
  }

  /** Waits until every candidate knows its window and price. */
  ready(): Promise<void> | undefined {
    const loading = this.candidates.flatMap((model) => model.ready?.() ?? [])
    return loading.length ? Promise.all(loading).then(() => {}) : undefined
  }

  /**
   * Tries each candidate once, and stops switching once text has been emitted. An agent does not use this: it calls the
   * candidates itself.
   */
  async generate(request: ModelRequest, io: ModelIO): Promise<ModelResponse> {
    let emitted = false
    const answer = await callModel(this, request, {
      scope: Scope.of(io.signal),
      retry: { ...DEFAULT_RETRY, attempts: 1 },
      idleMs: Infinity,
      emit(delta) {
        emitted = true
        io.emit(delta)
      },
      onSideEffect: (sideEffect) => io.emit({ type: 'activity', sideEffect }),
      onFailure: () => !emitted,
    })
    return answer.response
  }
}
