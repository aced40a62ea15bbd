import type { Store } from '../protocol/store.js'
import type { ConversationState } from '../protocol/tool.js'
import { conversationStateOf } from '../runtime/conversation-state.js'
import { INTERNAL_PREFIX } from '../runtime/reading.js'
import { Session } from '../runtime/session.js'
import { Scope } from '../support/scope.js'

/**
 * Reads and changes durable values that belong to no conversation, such as a counter that a middleware keeps. Updates
 * with the same `name` run one at a time, also across processes. It resolves once the changes are stored.
 */
export function updateSharedState(
  store: Store,
  name: string,
  update: (state: ConversationState) => void,
): Promise<void> {
  return new Session(store, INTERNAL_PREFIX + name).use(new Scope(), async (open) => {
    if (store.readsFromCheckpoints) open.checkpointIfDue()
    update(conversationStateOf(open.log, (entry) => open.record(entry)))
    await open.flush()
  })
}
