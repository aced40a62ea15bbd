import type { ElicitResult } from '@modelcontextprotocol/client'
import pLimit from 'p-limit'
import { ToolError } from '../../protocol/errors.js'
import { Scope } from '../../support/scope.js'

/** How long a call stays open for a person's answer. Most servers give up sooner. */
const MAX_HOLD_MS = 3_600_000

interface Question {
  params: unknown
  answer(result: ElicitResult): void
}

/** A request that is open at the server. */
interface HeldCall {
  /** Cancels the request. */
  scope: Scope
  result: Promise<unknown>
  /** A question that has not been passed on yet. */
  question?: Question
  onQuestion?(): void
}

/**
 * Adapts elicitation on protocols before 2026, where a server asks a question while the call stays open and does not
 * say which call is asking. Only one call is active at a time, and its question is returned as the newer protocol's
 * `input_required` result.
 */
export class HeldCalls {
  readonly #oneAtATime = pLimit(1)
  readonly #waiting = new Map<string, { call: HeldCall; question: Question; expiry: Scope }>()
  readonly #connection: Scope
  #working?: HeldCall

  /** `connection` stops when the connection is closed. */
  constructor(connection: Scope) {
    this.#connection = connection
  }

  /** Sends a request, and returns its result or its first question. */
  start(send: (signal: AbortSignal) => Promise<unknown>, signal: AbortSignal): Promise<unknown> {
    return this.#oneAtATime(() => {
      signal.throwIfAborted()
      const scope = new Scope()
      return this.#untilNextStop({ scope, result: send(scope.signal) }, signal)
    })
  }

  /** Whether `requestState` came from this class, in any process. */
  static owns(requestState: string | undefined): requestState is string {
    return requestState?.startsWith('held:') === true
  }

  /** Answers a question, and returns the call's result or its next question. */
  async answer(requestState: string, response: ElicitResult, signal: AbortSignal): Promise<unknown> {
    const waiting = this.#waiting.get(requestState)
    if (!waiting) throw ToolError.unknown('The connection on which the MCP server asked its question has ended.')
    return this.#oneAtATime(() => {
      signal.throwIfAborted()
      this.#waiting.delete(requestState)
      waiting.expiry.close()
      waiting.question.answer(response)
      return this.#untilNextStop(waiting.call, signal)
    })
  }

  /** Receives a server's question. `withdrawn` aborts when the server stops waiting for the answer. */
  ask(params: unknown, withdrawn: AbortSignal): Promise<ElicitResult> {
    const call = this.#working
    if (!call || call.question) return Promise.resolve({ action: 'cancel' })
    return new Promise((answer) => {
      call.question = { params, answer }
      call.onQuestion?.()
      // The call would continue alongside another, and its next question could be attributed to the wrong call.
      withdrawn.addEventListener('abort', () =>
        call.scope.stop(ToolError.unknown('The MCP server stopped waiting for the answer.')),
      )
    })
  }

  async #untilNextStop(call: HeldCall, signal: AbortSignal): Promise<unknown> {
    this.#working = call
    call.scope.follow(Scope.of(signal))
    try {
      const asked = new Promise<void>((resolve) => {
        call.onQuestion = resolve
      })
      return await call.scope.race(Promise.race([call.result, asked.then(() => this.#hold(call))]))
    } finally {
      call.scope.close()
      this.#working = undefined
    }
  }

  #hold(call: HeldCall): object {
    const question = call.question as Question
    call.question = undefined
    const requestState = `held:${crypto.randomUUID()}`
    const expiry = new Scope(this.#connection)
    expiry.stopAfter(MAX_HOLD_MS, () => new Error('Nobody answered the question.'))
    expiry.signal.addEventListener('abort', () => {
      expiry.close()
      this.#waiting.delete(requestState)
      call.scope.stop(expiry.reason)
      question.answer({ action: 'cancel' })
    })
    this.#waiting.set(requestState, { call, question, expiry })
    return {
      resultType: 'input_required',
      requestState,
      inputRequests: { form: { method: 'elicitation/create', params: question.params } },
    }
  }
}
