import type { SessionLog } from '../log/session-log.js'
import type { StateSet } from '../protocol/entries.js'
import type { JsonObject, JsonValue } from '../protocol/json.js'
import type { RunResult } from '../protocol/result.js'
import type { ConversationState } from '../protocol/tool.js'
import { Scope } from '../support/scope.js'
import { conversationStateOf } from './conversation-state.js'
import type { Dispatch } from './dispatch.js'
import type { ConversationSetup } from './setup.js'
import { checkMessage, runHooksIn } from './when-busy.js'

type Turn = () => Promise<RunResult>

/**
 * Passes an interrupting message through `run` middleware before it stops anything. The call keeps its place in the queue
 * meanwhile, and the middleware's `next` returns the result of its turn, so each hook runs once.
 */
export class InterruptCheck {
  /** The call's wait for the session. It ends when the middleware refuses the message. */
  readonly waiting: Scope
  #result?: Promise<RunResult>
  #proceed?: (turn: Turn) => void

  constructor(
    readonly setup: ConversationSetup,
    readonly call: Dispatch,
    readonly scope: Scope,
  ) {
    this.waiting = new Scope(scope)
  }

  /** Whether the call may stop the running turn now. If not, `onPassed` is called as soon as it may. */
  allows(log: SessionLog, onPassed: () => void): boolean {
    const { setup, call, scope } = this
    if (!call.start || call.passedHooks) return true
    if (this.#result) return false
    setup.session.store?.admit?.(setup.session.id as string)
    const hooks = runHooksIn(setup, log, call)
    if (!hooks.length) return true

    const turn = new Promise<Turn>((resolve) => {
      this.#proceed = resolve
    })
    const changes: (StateSet & { at: number })[] = []
    this.#result = checkMessage(setup, log, call, scope, this.#state(log, changes), async (checked) => {
      call.start = checked
      call.passedHooks = hooks
      onPassed()
      return (await turn)()
    }).finally(() => {
      this.waiting.stop()
      if (call.run || !changes.length) return
      setup.session.amend((open) => void changes.map((entry) => open.record(entry))).catch(() => {})
    })
    return false
  }

  /** Runs `turn` inside the middleware if that has begun, and otherwise directly. Only the first `turn` counts. */
  around(turn: Turn): Promise<RunResult> {
    this.#proceed?.(turn)
    return this.#result ?? turn()
  }

  /** Until the turn starts, what middleware sets joins the call's own `state`. It is also added to `changes`. */
  #state(log: SessionLog, changes: StateSet[]): ConversationState {
    const { call } = this
    const values = { ...log.branch.values, ...call.options.state } as JsonObject
    const early = conversationStateOf({ branch: { values } }, (entry) => {
      values[entry.key] = entry.value as JsonValue
      call.options = { ...call.options, state: { ...call.options.state, [entry.key]: entry.value } }
      changes.push(entry)
    })
    const current = (): ConversationState => call.run?.conversationState ?? early
    return { get: (key) => current().get(key), set: (key, value) => current().set(key, value) }
  }
}
