import type { SessionLog } from '../log/session-log.js'
import type { StateSet } from '../protocol/entries.js'
import { AgentError } from '../protocol/errors.js'
import type { ConversationState } from '../protocol/tool.js'
import { clone } from '../support/objects.js'
import { toJson } from '../support/to-json.js'

const MAX_STATE_CHARS = 1_000_000

/** The durable state of a conversation, as tools and middleware use it. */
export function conversationStateOf(
  log: SessionLog,
  write: (entry: StateSet & { at: number }) => void,
): ConversationState {
  return {
    get: (key) => (Object.hasOwn(log.branch.values, key) ? clone(log.branch.values[key]) : undefined) as never,
    set(key, given) {
      const value = toJson(given)
      const text = JSON.stringify(value)
      if (typeof key !== 'string' || text?.length > MAX_STATE_CHARS) {
        const rule = `The key must be a string, and the value at most ${MAX_STATE_CHARS} characters of JSON.`
        throw new AgentError('invalid_input', `state.set(): ${rule}`)
      }
      const isUnchanged = Object.hasOwn(log.branch.values, key) && JSON.stringify(log.branch.values[key]) === text
      if (!isUnchanged) write({ type: 'stateSet', at: Date.now(), key, value })
    },
  }
}

/** The entries that would set these values, for a caller that does not hold the session. */
export function changesOf(log: SessionLog, values: Record<string, unknown> | undefined): StateSet[] | undefined {
  const changes: StateSet[] = []
  const state = conversationStateOf(log, (entry) => changes.push(entry))
  for (const key in values) state.set(key, values[key])
  return changes.length ? changes : undefined
}
