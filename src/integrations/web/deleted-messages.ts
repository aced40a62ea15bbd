// A page cannot tell a message that never arrived from one whose chat was deleted since, and may send either again.
// So a deleted chat leaves hashes of its message ids in the store, and nothing else.

import { updateSharedState } from '../../agent/shared-state.js'
import type { ConversationState } from '../../protocol/tool.js'
import { fingerprint } from '../../support/text.js'
import { digestOf } from '../http/digest.js'
import type { Chat } from './chat-turns.js'

const MAX_IDS = 1_000
const KEY = 'messages'

/** Records the latest messages of a chat. Call it before deleting the chat, so that no retry can come in between. */
export async function recordDeletion(chat: Chat): Promise<void> {
  // The queue is read first, so that a message which leaves it meanwhile is among the turns.
  const queued = chat.queue.turns
  const turns = await chat.session.conversation.turns({ last: MAX_IDS })
  const sent = [...turns.flatMap(({ received }) => received), ...queued]
  const hashes = sent.flatMap(({ id }) => (id === undefined ? [] : fingerprint(id)))
  if (hashes.length) await withRecord(chat, (state) => state.set(KEY, [...hashesIn(state), ...hashes].slice(-MAX_IDS)))
}

/** Whether this message was in the chat when that was deleted. */
export async function wasDeleted(chat: Chat, messageId: string): Promise<boolean> {
  let hashes: string[] = []
  await withRecord(chat, (state) => {
    hashes = hashesIn(state)
  })
  return hashes.includes(fingerprint(messageId))
}

const hashesIn = (state: ConversationState): string[] => state.get<string[]>(KEY) ?? []

async function withRecord({ agent, session }: Chat, use: (state: ConversationState) => void): Promise<void> {
  await updateSharedState(agent.store, `expiring:deleted-chat:${await digestOf(session.conversation.sessionId)}`, use)
}
